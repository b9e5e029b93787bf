"""The middle line and width of outlines whose true ones are known."""

import numpy as np
import pytest
import shapely

from crayfish_mm.animals.midline import greatest_width, midline
from crayfish_mm.animals.parts import Part


def part(shape):
    return Part.of(0, [[np.array(each.exterior.coords)[:-1]] for each in shapely.get_parts(shape)])


def band(points, width):
    return shapely.LineString(np.c_[points.real, points.imag]).buffer(width / 2, cap_style="flat")


def arc(length, degrees, turn=0):
    steps = np.exp(1j * (turn + np.radians(degrees) * np.linspace(0, 1, 200)))
    return 500 + 500j + np.cumsum(steps) * length / 199


@pytest.mark.parametrize("seed", range(25))
def test_a_bent_band_keeps_its_length_and_width(seed):
    rng = np.random.default_rng(seed)
    length, slenderness = rng.uniform(60, 2000), rng.uniform(6, 14)
    line = midline(part(band(arc(length, rng.uniform(0, 250), rng.uniform(0, 7)), length / slenderness)))
    assert line.length == pytest.approx(length, rel=0.03)
    assert line.width == pytest.approx(length / slenderness, rel=0.12)


def test_legs_and_antennae_add_nothing():
    spine = arc(400, 120)
    inwards = 1j * np.diff(spine) / abs(np.diff(spine))
    legs = [band(np.array([spine[i], spine[i] + 85 * inwards[i]]), 6) for i in range(50, 160, 20)]
    line = midline(part(shapely.union_all([band(spine, 70), *legs])))
    assert (line.length, line.body_area) == pytest.approx((400, 400 * 70), rel=0.04)


def test_a_tapering_tip_counts():
    fish = shapely.Polygon([(0, 0), (100, -30), (300, 0), (100, 30)])
    assert midline(part(fish)).length == pytest.approx(300, rel=0.03)


def test_a_body_in_two_pieces_says_so():
    line = midline(part(shapely.box(0, 0, 100, 30) | shapely.box(140, 0, 220, 30)))
    assert (line.broken, line.length) == (True, pytest.approx(220, abs=1))


@pytest.mark.parametrize("shape", [shapely.Point(9, 9).buffer(50), shapely.box(0, 0, 900, 2), shapely.box(0, 0, 3, 2)])
def test_odd_shapes_get_their_longest_side(shape):
    assert midline(part(shape)).length == pytest.approx(shape.bounds[2] - shape.bounds[0], rel=0.15)


def test_a_claws_width_is_its_palms():
    claw = band(arc(200, 60), 12) | shapely.Point(560, 510).buffer(25)
    assert greatest_width(part(claw)) == pytest.approx(50, rel=0.08)
