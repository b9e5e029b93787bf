"""Grades: a file of rules, of which the first that fits an animal decides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from crayfish_mm.animals.rules import Rule, check_rules, first_outcome
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.text import describe, read_yaml

CHECK, UNGRADED = "check", "ungraded"


class _GradeRule(Rule):
    outcome_key = "grade"


class Grades(BaseModel):
    """`unit` is that of the lengths and areas in the rules."""

    model_config = ConfigDict(extra="forbid")

    unit: Literal["mm", "px"] = "mm"
    grades: list[_GradeRule] = Field(min_length=1)

    @classmethod
    def read(cls, path: Path, blank: Mapping[str, Any], estimated: set[str]) -> Self:
        """`blank` is a record with the fields and the unit that the animals will have."""
        try:
            grades = cls.model_validate(read_yaml(path))
            check_rules(grades.grades, grades.unit, blank, estimated)
        except (ValueError, OSError) as error:
            raise CrayfishError(f"{path}: {describe(error)}") from None
        return grades

    @property
    def names(self) -> list[str]:
        """Every grade that an animal can get."""
        return [*(rule.outcome for rule in self.grades), CHECK, UNGRADED]

    def __call__(self, record: Mapping[str, Any]) -> str:
        return first_outcome(self.grades, record, CHECK, UNGRADED)
