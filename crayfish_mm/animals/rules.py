"""Ordered rules on an animal's fields, of which the first that fits decides. Grades and lanes are both such rules."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from crayfish_mm.animals.record import LISTS, TEXT_FIELDS, size_power
from crayfish_mm.common.errors import suggest
from crayfish_mm.common.names import value_key

_UNKNOWN = (None, "unknown", "undetermined")
_CLAW_STATES = ("present", "missing", "unknown")
_WORDS = {"sex": ("female", "male", "undetermined"), "left_claw": _CLAW_STATES, "right_claw": _CLAW_STATES}


class _Band(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    min: float | None = None
    max: float | None = None
    below: float | None = None

    def holds(self, value: float) -> bool:
        too_low = self.min is not None and value < self.min
        too_high = (self.max is not None and value > self.max) or (self.below is not None and value >= self.below)
        return not too_low and not too_high


class Rule(BaseModel):
    """In a file, the key `outcome_key` names the outcome, and every other key is a field with its condition."""

    outcome_key: ClassVar[str]
    outcome: str = Field(min_length=1)
    when: dict[str, _Band | list[str]]

    @model_validator(mode="before")
    @classmethod
    def _conditions(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if cls.outcome_key not in values:
            raise ValueError(f"each rule needs a {cls.outcome_key}")
        when = {key: [each] if isinstance(each, str) else each for key, each in values.items()}
        del when[cls.outcome_key]
        return {"outcome": values[cls.outcome_key], "when": when}


def check_rules(rules: Sequence[Rule], unit: str, blank: Mapping[str, Any], estimated: Collection[str]) -> None:
    """`unit` is that of the rules' sizes. `blank` is a record with the animals' fields and unit."""
    for rule in rules:
        for name, condition in rule.when.items():
            _check(name, condition, blank)
            if size_power(name) and name not in estimated and unit != blank["unit"]:
                raise ValueError(f"its {name} is in {unit}, but the animals are in {blank['unit']}")


def first_outcome(rules: Sequence[Rule], record: Mapping[str, Any], in_doubt: str, otherwise: str) -> str:
    """`in_doubt` if the animal has doubts, or if something that is not known would decide."""
    if record["doubts"]:
        return in_doubt
    for rule in rules:
        verdicts = {_holds(name, condition, record) for name, condition in rule.when.items()}
        if False not in verdicts:
            return in_doubt if None in verdicts else rule.outcome
    return otherwise


def _check(name: str, condition: _Band | list[str], blank: Mapping[str, Any]) -> None:
    if name not in blank:
        raise ValueError(f"the animals have no field {name!r}. {suggest(name, blank)}")
    if name in LISTS:
        raise ValueError(f"{name} is a list, which a rule cannot test")
    if isinstance(condition, _Band):
        if name in TEXT_FIELDS:
            raise ValueError(f"{name} is a word, so it has no min or max")
    elif name in _WORDS:
        for word in {*map(value_key, condition)} - {*_WORDS[name]}:
            raise ValueError(f"{name} is {' or '.join(_WORDS[name])}, not {word!r}")
    elif name not in TEXT_FIELDS and not all(each.isdecimal() for each in condition):
        raise ValueError(f"{name} takes whole numbers, or a band such as {{min: 20, below: 30}}, not {condition[0]!r}")


def _holds(name: str, condition: _Band | list[str], record: Mapping[str, Any]) -> bool | None:
    """None if it depends on what is not known."""
    value = record[name]
    if name == "missing_claws":  # A claw that is out of sight may be missing too.
        possible = range(value, value + [record["left_claw"], record["right_claw"]].count("unknown") + 1)
        verdicts = {_matches(condition, each) for each in possible}
        return verdicts.pop() if len(verdicts) == 1 else None
    if value in _UNKNOWN:
        return True if isinstance(condition, list) and value in map(value_key, condition) else None
    return _matches(condition, value)


def _matches(condition: _Band | list[str], value: Any) -> bool:
    return (
        condition.holds(value) if isinstance(condition, _Band) else value_key(str(value)) in map(value_key, condition)
    )
