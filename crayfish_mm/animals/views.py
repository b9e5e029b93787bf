"""One animal from its several photographs, such as one from above and one from below."""

from collections.abc import Sequence
from dataclasses import replace

from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.sexing import SexRule, combine_views, with_sex_of


def join_views(views: Sequence[Animal], rule: SexRule | None) -> tuple[int, Animal]:
    """The animal, and which view its measurements and points are from. The sex is from all of them.

    That view is the one with the fewest doubts. Of two alike, one from above is chosen, where left is left and the
    legs hide nothing: it is the one that shows no gonad.
    """
    sexed = combine_views(views, rule) if rule else None
    if sexed and not any(view.length for view in views):
        return next(place for place, view in enumerate(views) if view.box == sexed.box), sexed

    def merit(place: int) -> tuple[float, ...]:
        view = views[place]
        return view.length is not None, -len(view.doubts), view.sex not in ("female", "male"), view.score

    best = max(range(len(views)), key=merit)
    return best, replace(with_sex_of(views[best], sexed), gonad=views[best].gonad) if sexed else views[best]
