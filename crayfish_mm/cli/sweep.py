"""`crayfish sweep`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_cfg_options, add_json, given
from crayfish_mm.cli.train import RUN_OPTIONS, add_run_options
from crayfish_mm.common.errors import CrayfishError


def add_to(commands: Any) -> None:
    parser = commands.add_parser("sweep", help="train variants over seeds, here or on a cluster")
    parser.add_argument("sweep", metavar="SWEEP", help="a sweep config, such as configs/sweeps/dhbc_ablation.py")
    parser.add_argument("--work-dir", type=Path, metavar="D", help="default: work_dirs/<sweep name>")
    add_run_options(parser)
    parser.add_argument("--seeds", type=int, nargs="+", metavar="N", help="default: 0 1 2")
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate: K runs for each seed")
    parser.add_argument("--slurm", action="store_true", help="submit the unfinished runs as a job array")
    add_cfg_options(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.config import with_arguments
    from crayfish_mm.experiments.report import report
    from crayfish_mm.experiments.sweep.local import run_here
    from crayfish_mm.experiments.sweep.plan import plan
    from crayfish_mm.experiments.sweep.slurm import submit

    changes = with_arguments(dict(args.cfg_options), **given(args, *RUN_OPTIONS, "seeds", "folds"))
    sweep = plan(args.sweep, changes, args.work_dir)
    waiting = len(sweep.unfinished)
    print(f"{len(sweep.runs)} runs in {sweep.folder}; {len(sweep.runs) - waiting} are finished")
    summary: dict[str, Any] = {"work_dir": str(sweep.folder), "runs": len(sweep.runs), "started": waiting}
    if args.slurm and waiting:
        summary["job"] = submit(sweep)
        print(f"Submitted job array {summary['job']}. Each run writes a train.log in its folder.")
        print(f"When it has finished: crayfish report {sweep.folder}")
        return summary
    failed = run_here(sweep)
    if len(failed) < len(sweep.runs):
        report([sweep.folder])
        print(f"These scores are on val. For the paper, once: crayfish report {sweep.folder} --split test")
    if failed:
        logs = "".join(f"\n  {each.folder / 'train.log'}" for each in failed)
        raise CrayfishError(
            f"{len(failed)} of {len(sweep.runs)} runs failed; the same command tries them again. See{logs}"
        )
    return summary
