"""Make the starter's weights again: python tools/starter.py DATA WORK_DIR

DATA holds the public `seedlings` and `bccd` sets, whose training photographs serve as grounds and as pictures with
nothing to find. configs/starter/README.md gives their sources.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from crayfish_mm import train
from crayfish_mm.config import load_config, override
from crayfish_mm.data.sample import write_sample
from crayfish_mm.training.checkpoints import Checkpoint, write_contents
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.starter import own_weights, starter_file

CONFIG = "crayfish_mm::starter/starter.py"
THRESHOLD = 0.2
"""Lower than the best on drawings, since the model is less sure of real animals."""


def draw(data: Path, out: Path) -> None:
    cells = sorted((data / "bccd/ImageSets/Main/train.txt").read_text().split())[:40]
    grounds = [*sorted((data / "seedlings/train").glob("*.jpg")), *(data / f"bccd/JPEGImages/{n}.jpg" for n in cells)]
    for split, images, seed in (("train", 4200, 0), ("val", 60, 1)):
        if not (out / split).exists():
            write_sample(out / split, images, seed, varied=True, grounds=grounds)


def pack(best: Path) -> None:
    """Leave out DINOv2's own weights, and the record of the drawings, which nobody will score it on."""
    trained = Checkpoint.read(best)
    config = Settings.of(override(load_config(CONFIG), {"model.backbone.cache_gb": 0})).plain()
    card = replace(trained.card, config=config, images={}, threshold=THRESHOLD)
    write_contents(starter_file(), Checkpoint(best, card, own_weights(trained.weights)).contents())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_dir", type=Path)
    args = parser.parse_args()
    draw(args.data, args.work_dir / "drawings")
    pack(train(CONFIG, args.work_dir / "drawings", work_dir=args.work_dir / "run", resume=True).best)
    print(f"Written to {starter_file()}")


if __name__ == "__main__":
    main()
