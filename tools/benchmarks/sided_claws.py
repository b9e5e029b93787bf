"""Draw the synthetic sample with each claw labelled by its side, to see that mirrored pictures teach the right one.

python tools/benchmarks/sided_claws.py sided/
crayfish train configs/dhbc/dhbc_fast_demo.py --data sided/
"""

import argparse
from pathlib import Path

import numpy as np

from crayfish_mm.data.sample.labels import part_shapes, write_labelled
from crayfish_mm.data.sample.scenes import draw_scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    out.mkdir(parents=True)
    for index in range(200):
        shapes = part_shapes(scene := draw_scene(0, index))
        claws = [shape for shape in shapes if shape["label"] == "claw"]
        for claw in claws:
            points = np.concatenate([each["points"] for each in claws if each["group_id"] == claw["group_id"]])
            animal = scene.animals[claw["animal"]]
            across = ((complex(*points.mean(axis=0)) - animal.origin) / animal.heading).imag
            claw["label"] = "left_claw" if across < 0 else "right_claw"
        write_labelled(out / f"synthetic_{index:04d}.jpg", scene.pixels, shapes)


if __name__ == "__main__":
    main()
