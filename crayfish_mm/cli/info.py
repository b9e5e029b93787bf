"""`crayfish info`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_cfg_options, add_json
from crayfish_mm.common.errors import CrayfishError


def add_to(commands: Any) -> None:
    parser = commands.add_parser("info", help="count a model's parameters and operations")
    parser.add_argument("source", type=Path, metavar="CONFIG|MODEL")
    parser.add_argument("--num-classes", type=int, metavar="N", help="for a config (default: the 4 crayfish parts)")
    parser.add_argument("--img-size", type=int, metavar="N", help="count operations at this size")
    add_cfg_options(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.runtime.backends.base import is_export

    facts = _stored(args) if is_export(args.source) else _counted(args)
    for name, value in facts.items():
        print(f"{name:14}{value:,}" if type(value) is int else f"{name:14}{value}")
    return facts


def _stored(args: argparse.Namespace) -> dict[str, Any]:
    """What was counted when the model was exported, with the size of its files."""
    from crayfish_mm.runtime.backends import open_export

    if args.num_classes is not None or args.img_size is not None or args.cfg_options:
        raise CrayfishError("an export's network and size are fixed; to try changes, give its checkpoint or config")
    network = open_export(args.source)
    card, size = network.card, round(sum(file.stat().st_size for file in network.files) / 2**20, 2)
    stored = {"classes": card.classes, "threshold": card.threshold, "int8": card.export["int8"]}
    return card.export["complexity"] | {"size_mb": size, "num_classes": len(card.classes), **stored}


def _counted(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.config import load_config, override, with_arguments
    from crayfish_mm.mmdet_config.translate import stated_class_count
    from crayfish_mm.models.complexity import complexity
    from crayfish_mm.models.detectors.base import build_network
    from crayfish_mm.training.checkpoints import Checkpoint
    from crayfish_mm.training.settings import Settings

    changes = with_arguments(dict(args.cfg_options), img_size=args.img_size)
    if args.source.suffix == ".py":
        config = load_config(args.source, changes)
        classes, stored = stated_class_count(config) or 4, {}
    else:
        checkpoint = Checkpoint.read(args.source)
        config, card = override(checkpoint.settings().plain(), changes), checkpoint.card
        classes, stored = len(card.classes), {"classes": card.classes, "threshold": card.threshold}
    classes = classes if args.num_classes is None else args.num_classes
    if not 0 < classes <= 10_000:
        raise CrayfishError(f"--num-classes must be from 1 to 10,000, not {classes}")
    settings = Settings.of(config)
    if args.source.suffix == ".py":
        settings.custom_imports.load()
    detector = build_network(settings.model, classes)
    detector.check_parts(losses=False)
    return complexity(detector, settings.data.img_size) | {"num_classes": classes, **stored}
