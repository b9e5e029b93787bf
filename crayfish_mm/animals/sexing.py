"""From boxes of animals and gonads to one answer for each animal: female, male or undetermined.

The detector is a DETR without NMS, so one object may have several boxes, and one gonad boxes of both sexes.
Boxes are x1, y1, x2, y2 in pixels.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crayfish_mm.animals.parts import part_roles, plain_name
from crayfish_mm.animals.record import SEX_FIELDS, Animal
from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.detection.boxes import Floats, as_box, best_matching, box_areas, box_intersections, box_iou
from crayfish_mm.detection.card import ModelCard

_USUAL_NAMES = (
    {"cray", "crayfish", "crawfish", "procambarus clarkii", "animal", "螯虾", "小龙虾", "克氏原螯虾", "虾"},
    {"female", "female gonad", "雌", "雌性", "母", "♀"},
    {"male", "male gonad", "雄", "雄性", "公", "♂"},
)
_SAME_SPOT = 0.5  # Two gonad boxes are one gonad when this share of the smaller lies in the other.
_CONTAINED = 0.7  # The share of a gonad's box that must lie in its animal's.
_NOISE = 0.2  # Below this share of the evidence that decides, a box is not even reported as weak evidence.
_Z_95 = 1.959964


@dataclass(frozen=True)
class SexRule:
    """Class names and thresholds. `SexRule(**dataclasses.asdict(rule))` restores a stored one.

    Attributes:
        animal_score: The lowest score that counts as an animal.
        gonad_score: The least evidence that can decide a sex. Training raises it to suit the model.
        conflict: Evidence conflicts when the other sex scores at least this share of the leading one.
        duplicate_iou: An animal's box that overlaps a better one by more than this is the same animal.
        max_offset: How far a gonad may be from the middle of its animal's box, where 1 reaches the box's sides.
        owner_margin: How much worse every other way of sharing out the gonads must fit, in squared offsets.
        add_scores: Whether the evidence for a sex is the sum of its two best scores on one spot, instead of the best.
            A DETR learns to give each object one box, so when two of its queries find a gonad they share its score.
        second_look: Whether a picture with weak evidence is run again, mirrored. See inference/second_look.py.
        abdomen: That class, if `animal` is only the cephalothorax. The gonad lies where the two meet.
    """

    animal: str = "cray"
    female: str = "female"
    male: str = "male"
    animal_score: float = 0.5
    gonad_score: float = 0.4
    conflict: float = 0.6
    duplicate_iou: float = 0.6
    max_offset: float = 0.85
    owner_margin: float = 0.2
    add_scores: bool = False
    second_look: bool = False
    abdomen: str | None = None

    def __post_init__(self) -> None:
        if len({self.animal, self.female, self.male}) < 3:
            raise CrayfishError(f"sexing needs three different classes, not {[self.animal, self.female, self.male]}")
        for name in ("animal_score", "gonad_score", "conflict", "duplicate_iou", "max_offset", "owner_margin"):
            if isinstance(getattr(self, name), str) or not 0 <= getattr(self, name) <= 1:
                raise CrayfishError(f"sexing: {name} must be between 0 and 1, not {getattr(self, name)}")

    @property
    def lowest_score(self) -> float:
        """Detections below this cannot change any answer."""
        return min(self.animal_score, self.gonad_noise)

    @property
    def gonad_noise(self) -> float:
        """Gonad boxes up to this score are passed over. Raising `gonad_score` leaves it, and so the evidence, alone."""
        return _NOISE * min(self.gonad_score, SexRule.gonad_score)

    @classmethod
    def for_card(cls, card: ModelCard) -> "SexRule | None":
        """The rule for a trained model, or None if it does not sex animals."""
        return cls.for_model(card.classes, card.threshold, card.sexing)

    @classmethod
    def for_model(cls, classes: Sequence[str], threshold: float, settings: Mapping[str, Any]) -> "SexRule | None":
        """The rule for a model, or None if it does not sex animals. `settings` is `ModelCard.sexing`.

        The model's `threshold` can only lower the bar for animals. It has no say about gonads: a poor model's is low,
        which would turn weak evidence into answers, and a good model's is needlessly high.
        """
        usual = cls.for_classes(classes)
        if not usual and settings.keys() <= {"second_look"}:  # A shipped config sets that one, whatever the data.
            return None
        known = [field.name for field in fields(cls)]
        for key in settings.keys() - known:
            raise CrayfishError(f"config.sexing: unknown key {key!r}. {suggest(key, known)}")
        scores = {"animal_score": min(threshold, cls.animal_score)}
        rule = replace(usual or cls(), **{**scores, **settings})
        for name in {rule.animal, rule.female, rule.male} - set(classes):
            raise CrayfishError(f"config.sexing: the data has no class {name!r}. {suggest(str(name), classes)}")
        return rule

    @classmethod
    def for_classes(cls, classes: Iterable[str]) -> "SexRule | None":
        """The default rule, if exactly one class has a usual name for each of animal, female and male.

        In a model of parts with no class of whole animals, the trunk stands for the animal.
        """
        plain = {name: plain_name(name) for name in classes}
        animal, female, male = ([name for name in plain if plain[name] in usual] for usual in _USUAL_NAMES)
        if len(female) != 1 or len(male) != 1:
            return None
        if not animal and (parts := {role: name for name, role in part_roles(plain).items()}):
            return cls(parts["cephalothorax"], female[0], male[0], abdomen=parts["abdomen"])
        return cls(animal[0], female[0], male[0]) if len(animal) == 1 else None


@dataclass(frozen=True)
class SexRatio:
    """Counts, and the females' share of the determined animals with its Wilson 95% interval: None without any."""

    female: int
    male: int
    undetermined: int
    female_share: float | None
    interval: tuple[float, float] | None


def sex_animals(boxes: ArrayLike, scores: ArrayLike, labels: Sequence[str], rule: SexRule) -> list[Animal]:
    """The animals in one picture, best score first, from (n, 4) boxes with their scores and class names.

    Pass detections below the rule's thresholds too: a weaker box of the other sex is what reveals a conflict.
    """
    boxes, scores, names = np.asarray(boxes, float).reshape(-1, 4), np.asarray(scores, float), np.asarray(labels, str)
    if not len(boxes) == len(scores) == len(names):
        raise CrayfishError(f"sexing got {len(boxes)} boxes, {len(scores)} scores and {len(names)} labels")
    usable = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1) & np.isfinite(scores)
    ranked = np.flatnonzero(usable)[np.argsort(-scores[usable], kind="stable")]
    boxes, scores, names = boxes[ranked], scores[ranked], names[ranked]

    bodies = np.flatnonzero((names == rule.animal) & (scores >= rule.animal_score))
    bodies = bodies[_distinct_boxes(boxes[bodies], rule.duplicate_iou)]
    if not bodies.size:
        return []
    if rule.abdomen:
        boxes[bodies] = _trunks(boxes[bodies], boxes[(names == rule.abdomen) & (scores >= rule.animal_score)])
    gonads = np.isin(names, [rule.female, rule.male]) & (scores > rule.gonad_noise)
    sites, evidence = _sites(boxes[gonads], scores[gonads], names[gonads] == rule.male, rule.add_scores)
    owners, ambiguous = _share_out(_fit(boxes[bodies], sites, rule), evidence, rule)

    animals = []
    for number, body in enumerate(bodies):
        box, score, place = as_box(boxes[body]), float(scores[body]), int(ranked[body])
        animal = Animal(box=box, score=score, label=rule.animal, parts=(place,), sex="undetermined")
        own = np.flatnonzero(owners == number)
        if ambiguous[number] or not own.size:
            animals.append(replace(animal, reason="ambiguous owner" if ambiguous[number] else "no gonad"))
        else:
            female, male = evidence[own].max(axis=0).tolist()
            animals.append(_judged(replace(animal, female=female, male=male, gonad=as_box(sites[own[0]])), rule))
    return animals


def with_sex_of(animal: Animal, sexed: Animal | None) -> Animal:
    if sexed is None:
        return replace(animal, sex="undetermined", reason="no animal found")
    return replace(animal, **{name: getattr(sexed, name) for name in SEX_FIELDS})


def sex_named(text: str) -> str | None:
    """`female` or `male`, for the usual ways to write them in a sheet."""
    name = plain_name(text)
    return "female" if name in {*_USUAL_NAMES[1], "f"} else "male" if name in {*_USUAL_NAMES[2], "m"} else None


def combine_views(animals: Sequence[Animal], rule: SexRule) -> Animal:
    """One answer from several views of one animal. Its boxes are those of the most telling view.

    The most confident view decides, unless another that leans to the other sex conflicts with it. Evidence is not
    added up: views of one animal tend to make the same mistake, so several weak ones are still weak.
    """
    if not animals:
        raise CrayfishError("there are no views to combine")
    best = max(animals, key=lambda view: (view.confidence, max(view.female, view.male), view.score))
    if best.sex == "undetermined":
        return best
    female = max([best.female, *(view.female for view in animals if view.female > view.male)])
    male = max([best.male, *(view.male for view in animals if view.male > view.female)])
    combined = _judged(replace(best, female=female, male=male), rule)
    if combined.sex != best.sex or any(view.sex not in (best.sex, "undetermined") for view in animals):
        return replace(combined, sex="undetermined", confidence=0.0, reason="views disagree")
    return combined


def ratio_of(counts: Counter[Any]) -> SexRatio:
    """The sex ratio, from how many there are of each answer.

    The interval covers sampling error only: it assumes right answers, and both sexes undetermined equally often.
    """
    female, male = counts["female"], counts["male"]
    if not (total := female + male):
        return SexRatio(0, 0, counts["undetermined"], None, None)
    middle = (female + _Z_95**2 / 2) / (total + _Z_95**2)
    reach = _Z_95 * math.sqrt(female * male / total + _Z_95**2 / 4) / (total + _Z_95**2)
    interval = (middle - reach if female else 0.0, middle + reach if male else 1.0)
    return SexRatio(female, male, counts["undetermined"], female / total, interval)


def _trunks(fronts: Floats, abdomens: Floats) -> Floats:
    """Each cephalothorax's box, widened to take in the abdomen that it touches."""
    margins = 0.1 * np.sqrt(box_areas(fronts))[:, None] * [-1, -1, 1, 1]
    trunks = fronts.copy()
    for front, back in best_matching(box_iou(fronts + margins, abdomens))[0]:
        both = np.array([fronts[front], abdomens[back]])
        trunks[front] = *both[:, :2].min(axis=0), *both[:, 2:].max(axis=0)
    return trunks


def _distinct_boxes(boxes: Floats, iou: float) -> NDArray[np.intp]:
    """Of boxes given best first, those that overlap no better one by more than `iou`."""
    return np.unique(_leaders(box_iou(boxes, boxes) > iou))


def _judged(animal: Animal, rule: SexRule) -> Animal:
    """The animal with the verdict on its evidence."""
    weaker, stronger = sorted((animal.female, animal.male))
    if stronger < rule.gonad_score:
        return replace(animal, sex="undetermined", confidence=0.0, reason="weak evidence")
    if weaker > 0 and weaker >= rule.conflict * stronger:
        return replace(animal, sex="undetermined", confidence=0.0, reason="conflicting evidence")
    return replace(animal, sex="female" if animal.female > animal.male else "male", confidence=stronger * (1 - weaker))


def _sites(boxes: Floats, scores: Floats, is_male: NDArray[np.bool_], add_scores: bool) -> tuple[Floats, Floats]:
    """Merge gonad boxes, given best first, into spots: each spot's best box, and its (female, male) evidence."""
    areas = box_areas(boxes)
    leaders = _leaders(box_intersections(boxes, boxes) >= _SAME_SPOT * np.minimum(areas[:, None], areas))
    best, site = np.unique(leaders, return_inverse=True)
    evidence, added = np.zeros((len(best), 2)), Counter[tuple[int, int]]()
    for cell, score in zip(zip(site.tolist(), is_male.astype(int).tolist(), strict=True), scores, strict=True):
        # Never more than two, or the many faint boxes of a poorly trained model would add up to an answer.
        if added[cell] < (2 if add_scores else 1):
            evidence[cell] += score
            added[cell] += 1
    return boxes[best], evidence.clip(max=1)


def _leaders(same: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For boxes given best first and an (n, n) table of which are alike, the best box that stands for each."""
    leaders = np.full(len(same), -1)
    for index in range(len(same)):
        if leaders[index] < 0:
            leaders[same[index] & (leaders < 0)] = index
            leaders[index] = index
    return leaders


def _fit(bodies: Floats, sites: Floats, rule: SexRule) -> Floats:
    """(animals, sites): 1 for a site in the middle of the animal, less further out, 0 where it cannot be its gonad."""
    middles, halves = (bodies[:, None, :2] + bodies[:, None, 2:]) / 2, (bodies[:, None, 2:] - bodies[:, None, :2]) / 2
    offsets = np.linalg.norm(((sites[:, :2] + sites[:, 2:]) / 2 - middles) / halves, axis=-1)
    possible = (offsets <= rule.max_offset) & (box_intersections(bodies, sites) >= _CONTAINED * box_areas(sites))
    return np.where(possible, 1 - offsets**2, 0)


def _share_out(fit: Floats, evidence: Floats, rule: SexRule) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Each site's animal (-1 for none), and for each animal whether its gonad might be another's.

    Sites strong enough to decide are matched one to an animal, for the best total fit. An animal is in doubt when a
    matching that is nearly as good gives it no gonad of that sex. The remaining sites go to the animal they fit best,
    where they can only cast doubt.
    """
    strong, sexes = evidence.max(axis=1) >= rule.gonad_score, evidence.argmax(axis=1)
    owners = np.where(fit.max(axis=0) > 0, fit.argmax(axis=0), -1)
    ambiguous = np.zeros(len(fit), bool)
    pairs, total = best_matching(fit * strong)
    for animal, site in pairs:
        owners[site] = animal
        otherwise = fit * strong
        otherwise[animal, sexes == sexes[site]] = 0
        other_pairs, other_total = best_matching(otherwise)
        rivals = [rival for rival, taken in other_pairs if taken == site]
        if rivals and total - other_total <= rule.owner_margin:
            ambiguous[[animal, *rivals]] = True
    return owners, ambiguous
