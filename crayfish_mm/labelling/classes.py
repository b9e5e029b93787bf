"""A model's classes under the names that a user has for them."""

from collections.abc import Sequence

from crayfish_mm.animals.parts import plain_name, role_of


def matching_classes(own: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """For each of a model's `own` classes that is `wanted`, the name that it has there.

    Names match whatever their case, and so do the usual names of one body part, such as `head` and `cephalothorax`.
    A part that either side divides further, as into left and right claws, matches only by name.
    """
    matches = {}
    for name in own:
        same = [other for other in wanted if plain_name(other) == plain_name(name)]
        ours, theirs = ([each for each in names if role_of(each) == role_of(name)] for names in (own, wanted))
        alike = theirs if role_of(name) and len(ours) == len(theirs) == 1 else []
        if same or alike:
            matches[name] = (same or alike)[0]
    return matches
