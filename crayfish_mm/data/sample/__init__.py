"""The built-in synthetic sample: drawn crayfish with exact labels, so that everything runs without a download.

`plates` holds the shell's rigid pieces and `anatomy` joins them into a posed animal. `relief`, `painting` and
`backgrounds` make pixels. `scenes` lays animals out and `labels` says what can be seen of them; `conveyor` films them
on a belt, and `varied` widens them all. They are imported only when something has to be drawn.
"""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import cache_folder
from crayfish_mm.common.staging import new_folder

DRAWING_VERSION = 2
"""Raise this whenever the pictures or labels change, so that sets cached by an older version are not used."""

_BUILT_IN: dict[str, dict[str, Any]] = {
    "sample": {},
    "sample-sex": {"sex": True},
    "sample-varied": {"varied": True, "images": 300},
}

_README = """\
Synthetic data: these {images} pictures of crayfish were drawn by crayfish_mm (drawing version {version}, seed {seed}).
They are for trying the software. Scores on them say nothing about real animals.

Each picture has a LabelMe file. {labels}
A shape's "animal" is the number of the animal that it belongs to.
"""
_PART_LABELS = "Polygons outline what is visible of each body part; the pieces of one part share a group_id."
_SEX_LABELS = "Rectangles mark each animal (cray) and, if gonads were drawn, its gonad (female or male)."


def write_sample(
    out: Path,
    images: int | None = None,
    seed: int = 0,
    sex: bool = False,
    gonads: bool = True,
    varied: bool = False,
    grounds: Sequence[Path] = (),
) -> Path:
    """Draw JPEG pictures and their LabelMe files into the new or empty folder `out`, and return it.

    Args:
        images: 200 by default, or 400 with `sex`. A smaller set is the start of a larger one with the same seed.
        sex: Show the animals from below, with boxes for animals and gonads, instead of from above with part outlines.
        gonads: False leaves the gonads and their boxes out of otherwise identical pictures.
        varied: Draw animals of any build, colour and view among clutter, as the starter learnt them.
        grounds: Photographs without crayfish, for varied animals to lie on.
    """
    if varied and sex:
        raise CrayfishError("the varied drawings have no gonads; leave out --varied or --sex")
    if images is None:
        images = 400 if sex else 200
    if images < 1:
        raise CrayfishError(f"the number of images must be at least 1, not {images}")
    if seed < 0:
        raise CrayfishError(f"the seed must be 0 or more, not {seed}")

    from crayfish_mm.data.sample.labels import gonad_shapes, part_shapes, write_labelled
    from crayfish_mm.data.sample.scenes import draw_scene
    from crayfish_mm.data.sample.varied import draw_varied_scene

    def write(folder: Path, index: int) -> None:
        scene = draw_varied_scene(seed, index, grounds) if varied else draw_scene(seed, index, sex, gonads)
        shapes = gonad_shapes(scene) if sex else part_shapes(scene)
        write_labelled(folder / f"synthetic_{index:04d}.jpg", scene.pixels, shapes)

    readme = _README.format(
        images=images, version=DRAWING_VERSION, seed=seed, labels=_SEX_LABELS if sex else _PART_LABELS
    )
    try:
        # More than two threads only queue for the interpreter.
        with new_folder(out) as folder, ThreadPoolExecutor(min(os.cpu_count() or 1, 2)) as pool:
            (folder / "README.txt").write_text(readme, encoding="utf-8")
            list(pool.map(partial(write, folder), range(images)))
    except OSError as error:
        raise CrayfishError(f"{out}: cannot write the sample: {error}") from error
    return out


def locate(data: str | Path) -> Path:
    """`data` as a path. The name of a built-in sample, unless such a path exists, gives that set from the cache."""
    name = str(data)
    if name not in _BUILT_IN or Path(name).exists():
        return Path(data)
    folder = cache_folder(f"{name}-v{DRAWING_VERSION}")
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".drawing-", dir=folder.parent) as scratch:
            write_sample(Path(scratch) / name, **_BUILT_IN[name]).rename(folder)
    except OSError as error:
        if not folder.is_dir():  # Otherwise another process finished the same drawing first.
            raise CrayfishError(f"{folder}: cannot write the sample: {error}. Set CRAYFISH_CACHE.") from error
    return folder
