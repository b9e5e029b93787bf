"""`crayfish train`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_cfg_options, add_json, given
from crayfish_mm.cli.tables import print_scores, print_unscored

RUN_OPTIONS = ("data", "epochs", "img_size", "batch_size", "devices", "num_nodes")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="P", help="a labelled folder or file; or sample, sample-sex (synthetic)")
    parser.add_argument(
        "--epochs", type=int, metavar="N", help="default: the config's, which may suit itself to the data"
    )
    parser.add_argument("--img-size", type=int, metavar="N", help="the input's long side, a multiple of 32")
    parser.add_argument("--batch-size", type=int, metavar="N", help="images per batch, over all devices together")
    parser.add_argument("--devices", type=int, metavar="N", help="GPUs, or CPU processes, per node")
    parser.add_argument("--num-nodes", type=int, metavar="N")


def add_to(commands: Any) -> None:
    parser = commands.add_parser("train", help="train a model, score it on val and draw its results")
    parser.add_argument("config", metavar="CONFIG", help="a config file, such as configs/dhbc/dhbc_fast.py")
    parser.add_argument("--work-dir", metavar="D", help="where results go (default: work_dirs/<config name>)")
    add_run_options(parser)
    parser.add_argument("--seed", type=int, metavar="N", help="for weights and augmentation; the split has its own")
    parser.add_argument("--load-from", metavar="CKPT", help="start from these weights; the classes may differ")
    parser.add_argument(
        "--teacher", metavar="starter|auto|MODEL", help="also learn from the unlabelled photographs, with its labels"
    )
    parser.add_argument("--resume", action="store_true", help="go on from the work directory's last.ckpt, if any")
    add_cfg_options(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    options = given(args, *RUN_OPTIONS, "work_dir", "seed", "load_from", "teacher", "resume")
    return train_and_print(args.config, cfg_options=dict(args.cfg_options), **options)


def train_and_print(config: str | Path, **options: Any) -> dict[str, Any] | None:
    from crayfish_mm.workflows.train import train

    run = train(config, **options)
    if run.metrics:
        (print_scores if run.metrics["split"] else print_unscored)(run.metrics)
        print(f"\nModel:    {run.best} (epoch {run.metrics['best_epoch']})\nOverlays: {run.work_dir / 'overlays'}")
    return run.metrics or None
