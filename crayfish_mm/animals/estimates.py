"""What `crayfish fit` saves: a formula that gives a lab's value, such as weight, from an animal's measurements."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.text import describe, read_json

_RANGE_MARGIN = 0.05  # Of the fitted range. Among a few dozen animals, the next is often a little beyond the last.


class Term(BaseModel):
    """One measurement in the formula, with the range that the fitted animals had."""

    model_config = ConfigDict(allow_inf_nan=False)

    field: str
    log: bool
    low: float
    high: float


class Estimate(BaseModel):
    """A linear model of the value or, with `log`, of its logarithm.

    Attributes:
        unit: Of the measurements, px or mm. `value_unit` is the sheet's, if it gave one.
        coefficients: The constant, and then one for each term. `covariance` is theirs.
        residual_sd: With `t`, the quantile of Student's distribution, it gives the 95% interval for a new animal.
        validation: The errors in cross-validation, for the record.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    kind: Literal["crayfish estimate"]
    version: Literal[1]
    name: str = Field(min_length=1)
    unit: Literal["px", "mm"]
    value_unit: str | None
    log: bool
    terms: list[Term]
    coefficients: list[float]
    covariance: list[list[float]]
    residual_sd: float
    t: float
    validation: dict[str, Any] = {}

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if {len(self.coefficients), len(self.covariance), *map(len, self.covariance)} != {len(self.terms) + 1}:
            raise ValueError("the terms, coefficients and covariance differ in length")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path))
        except OSError as error:
            raise CrayfishError(f"{path}: {describe(error)}") from None
        except ValueError as error:
            raise CrayfishError(
                f"{path}: not a file that this release's `crayfish fit` writes: {describe(error)}"
            ) from None

    @property
    def fields(self) -> tuple[str, str, str]:
        return self.name, f"{self.name}_low", f"{self.name}_high"

    def __call__(self, record: Mapping[str, Any]) -> tuple[float, float, float] | None:
        """The value and the ends of its interval, or None if a measurement is lacking."""
        values = [record[term.field] for term in self.terms]
        if any(value is None or (term.log and value <= 0) for term, value in zip(self.terms, values, strict=True)):
            return None
        x = np.array([1, *(math.log(v) if term.log else v for term, v in zip(self.terms, values, strict=True))])
        reach = self.t * math.sqrt(self.residual_sd**2 + max(x @ np.array(self.covariance) @ x, 0))
        ends = x @ np.array(self.coefficients) + np.array([0, -reach, reach])
        value, low, high = (np.exp(ends) if self.log else ends).tolist()
        return value, low, high

    def covers(self, record: Mapping[str, Any]) -> bool:
        """Whether the animal is within the sizes that the formula was fitted to."""
        margins = [_RANGE_MARGIN * (term.high - term.low) for term in self.terms]
        return all(t.low - m <= record[t.field] <= t.high + m for t, m in zip(self.terms, margins, strict=True))
