"""Which class a mirror turns each class into: in a mirrored picture, a left claw is a right claw."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from crayfish_mm.common.errors import CrayfishError, suggest

_SIDE_WORDS = (("left", "right"), ("左", "右"), ("sinistral", "dextral"))
_SIDE_LETTERS = (("l", "r"), ("lt", "rt"), ("lh", "rh"))
_WORDS = {word: side for pair in _SIDE_WORDS for side, word in enumerate(pair)}
_LETTERS = {word: side for pair in _SIDE_LETTERS for side, word in enumerate(pair)}
_OPPOSITE = {word: pair[1 - side] for pair in _SIDE_WORDS + _SIDE_LETTERS for side, word in enumerate(pair)}

_CAPITAL_STARTS_WORD = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[\u3400-\u9fff]|\d+|[^\W\d_\u3400-\u9fff]+")  # Each Chinese character counts as a word.
_BOTH_SIDES = re.compile("左 右|left (and |or )?right")
_ABBREVIATED_NAME = re.compile(r"\b[LR]\.(\s|$)")  # as in L. vannamei
_SERIES_LETTER = re.compile("[a-z]|x+[sl]")  # as in the sizes S, M, L and XL
_JOINED_SIDE = re.compile("(left|right)")


@dataclass(frozen=True)
class Sides:
    """The classes that a mirror changes.

    Attributes:
        partners: Each class of a pair to the other one.
        unpaired: Classes of one side whose other side is no class. Then no picture may be mirrored, not even one
            without them: its unlabelled right claw would become an unlabelled left claw.
    """

    partners: Mapping[str, str]
    unpaired: Sequence[str]

    @classmethod
    def of(cls, classes: Sequence[str], named_pairs: Iterable[Sequence[str]] = ()) -> "Sides":
        """`named_pairs` come first, and the other classes are paired by their names."""
        partners = _checked(named_pairs, classes)
        words = {name: _words(name) for name in classes}
        # Many other letters in the same place make an alphabet, in which L and R are no pair.
        left = [name for name in classes if name not in partners and len(_series(words[name], words.values())) < 3]
        for keys in (_same_wording, _same_letters, _same_meaning):
            partners |= _matched({name: words[name] for name in left if name not in partners}, keys)
        unpaired = [name for name in classes if name not in partners and _has_a_side(name, words)]
        return cls({name: partners[name] for name in classes if partners.get(name, name) != name}, unpaired)

    def summary(self) -> str | None:
        """One line for the start of training, if any class has a side."""
        if self.unpaired:
            return (
                f"Pictures are not mirrored, because no class is the other side of {', '.join(self.unpaired)}. "
                "To mirror them, name each partner in data.mirror_pairs; a class with no side is its own partner"
            )
        order = list(self.partners)
        pairs = [f"{a} and {b}" for a, b in self.partners.items() if order.index(a) < order.index(b)]
        return f"In mirrored pictures these classes are swapped: {'; '.join(pairs)}" if pairs else None


def _checked(pairs: Iterable[Sequence[str]], classes: Sequence[str]) -> dict[str, str]:
    partners: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2:
            raise CrayfishError(f"data.mirror_pairs: a pair is a list of two class names, not {pair!r}")
        for name, partner in (pair, pair[::-1]):
            if name not in classes:
                raise CrayfishError(f"data.mirror_pairs: the data has no class {name!r}. {suggest(name, classes)}")
            if (earlier := partners.setdefault(name, partner)) != partner:
                raise CrayfishError(f"data.mirror_pairs: {name!r} is paired with both {earlier!r} and {partner!r}")
    return partners


def _words(name: str) -> list[str]:
    """In lower case, whatever separates them: `LeftClaw2` and `left-claw 2` both give left, claw and 2."""
    return _WORD.findall(_CAPITAL_STARTS_WORD.sub(" ", unicodedata.normalize("NFKC", name)).casefold())


_Keys = tuple[Hashable, Hashable]
"""What identifies a name, and what would identify its partner."""


def _same_wording(words: Sequence[str]) -> _Keys:
    """Pairs `front_left_door` with `Front Right Door`, and `claw_L` with `claw_R`."""
    return tuple(words), tuple(_OPPOSITE.get(word, word) for word in words)


def _same_letters(words: Sequence[str]) -> _Keys:
    """Pairs `leftclaw` with `rightclaw`. It leaves `bright` alone, since no class is named `bleft`."""
    joined = "".join(words)
    return joined, _JOINED_SIDE.sub(lambda found: _OPPOSITE[found[0]], joined)


def _same_meaning(words: Sequence[str]) -> _Keys:
    """Pairs `left_claw` with `claw_R`."""
    known = _WORDS | _LETTERS
    rest, sides = tuple(word for word in words if word not in known), [known[word] for word in words if word in known]
    return (rest, tuple(sides)), (rest, tuple(1 - side for side in sides))


def _matched(words: Mapping[str, Sequence[str]], keys: Callable[[Sequence[str]], _Keys]) -> dict[str, str]:
    """Only names that are each other's single candidate are paired."""
    names: dict[_Keys, list[str]] = defaultdict(list)
    for name, own in words.items():
        names[keys(own)].append(name)
    return {
        found[0]: others[0]
        for (key, opposite), found in names.items()
        if key != opposite and len(found) == len(others := names.get((opposite, key), [])) == 1
    }


def _series(words: Sequence[str], every_name: Iterable[Sequence[str]]) -> set[str]:
    """The letters other than L and R that some class has where this one has an L or an R."""
    places = [place for place, word in enumerate(words) if word in _LETTERS]
    there = {other[place] for place in places for other in every_name if place < len(other)}
    return set(filter(_SERIES_LETTER.fullmatch, there - _LETTERS.keys()))


def _has_a_side(name: str, words: Mapping[str, Sequence[str]]) -> bool:
    """Whether a name without a partner still says left or right. An L may also be a size, a stage or a genus."""
    own = _BOTH_SIDES.sub("", " ".join(words[name])).split()
    if _WORDS.keys() & own:
        return True
    names_a_thing = any(word not in _LETTERS and not word.isdigit() for word in own)
    means_something_else = _ABBREVIATED_NAME.search(name) or _series(own, words.values())
    return bool(_LETTERS.keys() & own) and names_a_thing and not means_something_else
