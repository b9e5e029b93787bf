"""Lanes: a file of rules that says where each animal goes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from crayfish_mm.animals.grades import CHECK
from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.animals.rules import Rule, check_rules, first_outcome
from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.names import value_key
from crayfish_mm.common.text import describe, read_yaml

REJECT = "reject"
"""Its number is always 0, which is also what a PLC reads where there is no fresh decision."""


class _LaneRule(Rule):
    outcome_key = "lane"


class Lanes(BaseModel):
    """`lanes` gives each name its number for the PLC. `unit` is that of the lengths and areas in the rules."""

    model_config = ConfigDict(extra="forbid")

    unit: Literal["mm", "px"] = "mm"
    lanes: dict[str, Annotated[int, Field(ge=1, le=32767)]]
    rules: list[_LaneRule] = Field(min_length=1)

    @classmethod
    def accepting_all(cls) -> Self:
        return cls.model_validate({"lanes": {"accept": 1}, "rules": [{"lane": "accept"}]})

    @classmethod
    def read(cls, path: Path, measurer: Measurer) -> Self:
        try:
            lanes = cls.model_validate(read_yaml(path))
            if REJECT in lanes.lanes:
                raise ValueError(f"the lane {REJECT} always has the number 0, so leave it out of `lanes`")
            check_rules(lanes.rules, lanes.unit, measurer.blank.to_dict(), measurer.blank.estimates)
            grades = {value_key(name) for name in measurer.grade_names}
            for rule in lanes.rules:
                if rule.outcome not in (*lanes.lanes, REJECT):
                    raise ValueError(f"{rule.outcome!r} is not among `lanes`. {suggest(rule.outcome, lanes.lanes)}")
                asked = rule.when.get("grade")
                for name in {*map(value_key, asked if isinstance(asked, list) else ())} - grades:
                    raise ValueError(f"there is no grade {name!r}. {suggest(name, grades)}")
        except (ValueError, OSError) as error:
            raise CrayfishError(f"{path}: {describe(error)}") from None
        return lanes

    def __call__(self, record: Mapping[str, Any]) -> str:
        """An animal in doubt is rejected, and so is one that no rule fits."""
        return REJECT if record.get("grade") == CHECK else first_outcome(self.rules, record, REJECT, REJECT)

    def number(self, lane: str) -> int:
        return self.lanes.get(lane, 0)
