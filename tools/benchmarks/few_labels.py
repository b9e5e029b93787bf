"""What a teacher adds to a few labels, beside training on them alone for as many steps.

python tools/benchmarks/few_labels.py shrimp|carparts|seedlings|crayfish WORK_DIR [--runs taught alone all] [--steps N]

The labelled photographs are spread evenly through the sorted train split, and the rest of it has no labels. The
crayfish have none at all: 30 teach through the starter, and tools/benchmarks/starter.py scores the 13 in `unseen`.
"""

import argparse
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from crayfish_mm import train
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.formats.labelme import write_labelme
from crayfish_mm.data.split import split_dataset

DATA = Path(os.environ.get("CRAYFISH_DATA", "../shared/data"))
LABELS_AND_SIZE = {"shrimp": (10, 320), "carparts": (20, 320), "seedlings": (5, 640), "crayfish": (0, 320)}
NEAR_COPIES = ("01", "23", "44", "48", "51", "53", "54")
CONFIG = "configs/dhbc/dhbc_fast.py"


def lay_out(name: str, folder: Path) -> int:
    """Write the folder as a user would have it, and return the number of training photographs."""
    if name == "crayfish":
        photos = sorted((DATA / "crayfish/photos").iterdir())
        unseen = [photo for photo in photos if photo.stem[-2:] not in NEAR_COPIES][1::2][:13]
        for photo in photos:
            (place := folder.with_name("unseen") if photo in unseen else folder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photo, place / photo.name)
        return len(photos) - len(unseen)
    dataset = split_dataset(read_dataset(DATA / name))
    pool = sorted(dataset.subset("train"), key=lambda record: record.name)
    labelled = pool[:: -(-len(pool) // LABELS_AND_SIZE[name][0])]
    for record in (*pool, *dataset.subset("val")):
        (image := folder / record.split / Path(record.name).name).parent.mkdir(parents=True, exist_ok=True)
        if not image.exists():
            shutil.copyfile(record.source, image)
        if record in labelled or record.split == "val":
            write_labelme(replace(record, source=image), image.with_suffix(".json"))
    return len(pool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=LABELS_AND_SIZE)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--runs", nargs="+", default=["taught", "alone", "all"])
    parser.add_argument("--steps", type=int, help="of each run; by default, as many as the taught run has")
    args = parser.parse_args()
    count, size = lay_out(args.name, data := args.work_dir / "data"), LABELS_AND_SIZE[args.name][1]
    steps = {"schedule.min_steps": args.steps or max(count * 30 // 4, 2000), "schedule.usual_epochs": 10}
    runs = {
        "taught": dict(data=data, teacher="starter" if args.name == "crayfish" else "auto"),
        "alone": dict(data=data, cfg_options=steps),
        "all": dict(data=DATA / args.name, cfg_options=steps),
    }
    if args.steps:
        runs["taught"]["cfg_options"] = steps
    for name in args.runs:
        started = time.perf_counter()
        metrics = train(CONFIG, img_size=size, work_dir=args.work_dir / name, **runs[name]).metrics
        scores = {key: metrics.get(key) for key in ("segm_mAP", "segm_mAP_50", "threshold", "teacher_agreement")}
        print(f"RESULT {args.name} {name}: {scores}, {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
