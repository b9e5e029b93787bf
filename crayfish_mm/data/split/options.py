"""How to split: the config's `data.split`."""

import re
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from crayfish_mm.config import Section


class SplitOptions(Section):
    """Settings for `split_dataset`.

    Attributes:
        ratios: Train, val and test, as three numbers or as text such as "8:1:1".
        seed: Apart from the training seed, so that repeated runs are scored on the same images.
        file: A saved split to use. The other settings then play no part.
        resplit: Disregard the splits that the data came with.
        pattern: A regular expression that finds the animal in an image's path: its first group, or all of the match.
        table: A CSV file with a row for each image, or for each animal of `pattern`.
        group_by: The table's column that names the animal. By default `animal`, if there is one.
        stratify: "class", "none", or a column of the table to balance as well as the classes.
        folds: Divide what is not test into this many folds, of which number `fold` (from 0) is val.
        find_copies: Compare the pictures, to keep flipped, rotated, cropped and re-lit copies together.
    """

    ratios: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (7, 2, 1)
    seed: NonNegativeInt = 0
    file: str | None = None
    resplit: bool = False
    pattern: str | None = None
    table: str | None = None
    group_by: str | None = None
    stratify: str = "class"
    folds: int | None = Field(None, ge=2)
    fold: NonNegativeInt = 0
    find_copies: bool = True

    @field_validator("ratios", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        parts = re.split(r"[:：/,]", value) if isinstance(value, str) else value
        if isinstance(parts, list | tuple) and len(parts) != 3:
            raise ValueError(f"{value!r} is not train:val:test, such as 7:2:1, or 8:2:0 for no test")
        return parts

    @field_validator("file", "table", mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return value and str(value)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not (self.ratios[0] and self.ratios[1]):
            raise ValueError("the ratios of train and val must be above 0")
        if self.fold >= (self.folds or 1):
            raise ValueError(f"fold {self.fold} needs folds={self.fold + 1} or more; folds count from 0")
        if not self.table and (column := self.group_by or self.stratify_column):
            raise ValueError(f"the column {column!r} needs a `table`")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"pattern {self.pattern!r} is not a regular expression: {error}") from None
        return self

    @property
    def stratify_column(self) -> str | None:
        return None if self.stratify in ("class", "none") else self.stratify
