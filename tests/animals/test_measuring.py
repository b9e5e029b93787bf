"""Parts to animals: a worked animal made of rectangles, and drawn ones whose truth is known."""

from collections import defaultdict

import numpy as np
import pytest

from crayfish_mm.animals.measuring import animals_from_parts
from crayfish_mm.animals.parts import part_roles
from crayfish_mm.animals.scale import Scale, in_millimetres
from crayfish_mm.data.sample.labels import part_shapes
from crayfish_mm.data.sample.scenes import HEIGHT, WIDTH, draw_scene

# From start to end, and the half-width. The head is towards +x and the cut at 0, so left is -y.
BLOCKS = {
    "thorax": ("cephalothorax", 0, 100, 24),
    "abdomen": ("abdomen", 0, -90, 20),
    "left": ("claw", 65 - 24j, 161 - 96j, 8),
    "right": ("claw", 65 + 24j, 161 + 96j, 8),
    "leg": ("leg", 25 + 24j, 25 + 84j, 3),
}


def animal(at=300 + 300j, turn=1, without=()):
    return [
        block(role, at + turn * a, at + turn * b, half)
        for name, (role, a, b, half) in BLOCKS.items()
        if name not in without
    ]


def block(role, start, end, half):
    side = (end - start) / abs(end - start) * 1j * half
    corners = np.array([start + side, end + side, end - side, start - side])
    return role, [[np.c_[corners.real, corners.imag]]]


def bodies(parts, **options):
    return animals_from_parts(
        [role for role, _ in parts], [0.9] * len(parts), [shape for _, shape in parts], 800, 600, **options
    )


@pytest.mark.parametrize("turn", [1, -1, 1j, np.exp(2.2j)])
def test_the_worked_animal(turn):
    (body,) = bodies(animal(turn=turn))
    assert (body.parts, body.doubts, body.legs, body.missing_claws) == ((0, 1, 2, 3, 4), (), 1, 0)
    points = [*body.axis, *body.cut, body.left_claw.joint, body.right_claw.joint]
    expected = [100, 0, -42, -90, -24j, 24j, 65 - 24j, 65 + 24j]
    assert [(complex(*point) - 300 - 300j) / turn for point in points] == pytest.approx(expected, abs=3)
    record = in_millimetres(body, Scale.uniform(0.5)).to_dict()
    measures = [
        "length",
        "cephalothorax_length",
        "abdomen_length",
        "left_claw_length",
        "abdomen_area",
        "left_claw_area",
    ]
    assert [record[name] for name in measures] == pytest.approx([95, 50, 45, 60, 900, 480], rel=0.02)
    assert (record["unit"], record["cut"]) == ("mm", body.to_dict()["cut"])


def test_a_claw_is_missing_only_where_it_would_show():
    def states(parts, **options):
        body = next(body for body in bodies(parts, **options) if 0 in body.parts)
        return body.left_claw.state, body.right_claw.state

    maimed = animal(without=["left"])
    assert states(maimed) == ("missing", "present")
    assert states(animal(300 + 40j, without=["left"])) == ("unknown", "present")
    assert states([*maimed, block("abdomen", 340 + 250j, 430 + 250j, 20)]) == ("unknown", "present")
    assert states(animal(without=["left", "right"]), knows_claws=False) == ("unknown", "unknown")


def test_a_leg_between_two_animals_is_given_to_neither():
    pair = [*animal(without=["leg", "right"]), *animal(300 + 408j, without=["leg", "left"])]
    found = bodies([*pair, block("leg", 325 + 324j, 325 + 384j, 3)])
    assert [(body.parts, body.doubtful_parts) for body in found] == [((0, 1, 2), (6,)), ((3, 4, 5), (6,))]


def test_an_abdomen_that_fits_two_heads_is_marked():
    found = bodies([*animal(without=["left", "right", "leg"]), block("cephalothorax", 210 + 300j, 110 + 300j, 24)])
    assert sorted(body.doubts for body in found) == [("ambiguous pairing",), ("no abdomen",)]


def test_halves_strays_and_the_edge():
    (head,) = bodies(animal(turn=-1j, without=["abdomen"]))
    assert (head.doubts, head.cut, head.length, head.parts) == (("no abdomen",), None, None, (0, 1, 2, 3))
    assert bodies(animal(90 + 300j))[0].doubts == ("at the edge",)
    assert bodies([*animal(without=["left"]), block("claw", 600 + 100j, 700 + 50j, 8)])[0].parts == (0, 1, 2, 3)
    assert len(bodies([*animal(), block("abdomen", 280 + 302j, 205 + 302j, 19)])) == 1
    assert bodies([]) == bodies(animal(without=["thorax", "abdomen"])) == bodies([("abdomen", [])]) == []


def legs(count):
    sides = [(45 - 9 * (n // 2), 1j * (-1) ** n) for n in range(count)]
    return [block("leg", 300 + 300j + x + 24 * side, 300 + 300j + x + 84 * side, 3) for x, side in sides]


@pytest.mark.parametrize(
    ("without", "added", "doubts"),
    [
        (["leg"], legs(8), ()),
        (["leg"], legs(10), ("too many legs",)),
        ([], [block("claw", 365 + 324j, 430 + 425j, 8)], ("too many claws",)),
        ([], [block("claw", 367 + 325j, 455 + 392j, 8)], ()),  # One claw, outlined twice.
        (["abdomen"], [block("abdomen", 300 + 300j, 50 + 300j, 20)], ("impossible proportions",)),
        (["abdomen"], [block("abdomen", 300 + 300j, 275 + 300j, 10)], ("impossible proportions",)),
        (["left"], [block("claw", 365 + 276j, 461 + 204j, 35)], ("impossible proportions",)),
    ],
)
def test_an_impossible_animal_gets_a_doubt(without, added, doubts):
    (body,) = bodies([*animal(without=without), *added])
    assert body.doubts == doubts


def test_names():
    assert list(part_roles(["头胸部", "腹部", "螯足", "步足", "尺"]).values()) == [
        "cephalothorax",
        "abdomen",
        "claw",
        "leg",
    ]
    assert part_roles(["Head", "Tail", "Walking-Leg"])["Walking-Leg"] == "leg"
    assert part_roles(["shrimp"]) == part_roles(["claw", "abdomen"]) == part_roles(["head", "abdomen", "tail"]) == {}


def test_drawn_animals_get_their_own_parts_and_cut():
    roles = part_roles(["cephalothorax", "abdomen", "claw", "walking_leg"])
    right = total = 0
    for index in range(8):
        scene, shapes = draw_scene(77, index), defaultdict(list)
        for shape in part_shapes(scene):
            shapes[shape["group_id"], roles[shape["label"]], shape["animal"]].append([np.array(shape["points"])])
        _, kinds, owners = zip(*shapes, strict=True)
        found = animals_from_parts(kinds, [1] * len(kinds), list(shapes.values()), WIDTH, HEIGHT)
        assert len(found) == len(scene.animals)
        total += len(owners)
        for body in found:
            number = min(range(len(found)), key=lambda n: abs(scene.animals[n].origin - complex(*body.axis[1])))
            true = scene.animals[number]
            assert complex(*body.axis[1]) == pytest.approx(true.origin, abs=0.03 * abs(true.heading))
            right += sum(owners[part] == number for part in body.parts)
    assert right >= 0.97 * total
