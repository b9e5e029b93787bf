"""How well a model trained on `sample-sex` sexes synthetic animals that it has never seen, and whether it abstains.

    crayfish train configs/scm_detr/scm_detr_fast.py --data sample-sex --img-size 320 --epochs 32
    python tools/benchmarks/sexing.py work_dirs/scm_detr_fast/best.ckpt

The same pictures are drawn twice, the second time without gonads.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from crayfish_mm import Predictor, evaluate
from crayfish_mm.data.sample import write_sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=3000, help="`sample-sex` itself is seed 0")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        shown, bare = (
            write_sample(Path(scratch, str(gonads)), args.images, args.seed, sex=True, gonads=gonads)
            for gonads in (True, False)
        )
        for model in args.models:
            predictor, metrics = Predictor(model), evaluate(model, shown)
            print(f"{model}, which asks for evidence of {predictor.card.sex_threshold}")
            print("With gonads:", {name: value for name, value in metrics.items() if name.startswith("sex_")})
            answers = Counter(animal.sex for result in predictor.predict(bare) for animal in result.animals)
            print("Without gonads:", dict(answers))


if __name__ == "__main__":
    main()
