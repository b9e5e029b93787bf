"""`crayfish data`: check, convert and split a folder of labels, or draw the sample."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crayfish_mm.common.errors import CrayfishError

if TYPE_CHECKING:
    from crayfish_mm.data.formats import ReadOptions
    from crayfish_mm.data.records import Dataset
    from crayfish_mm.data.split import SplitOptions

_LISTED_OF_A_KIND = 20
_LISTED_NOTES = 3


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    data = commands.add_parser("data", help="check, convert or split labelled images")
    verbs = data.add_subparsers(required=True, metavar="VERB")

    check = verbs.add_parser("check", help="list every problem, and write a page of overlays")
    check.add_argument("--out", type=Path, metavar="FILE", help="the HTML page (default: in the cache folder)")
    check.add_argument("--pictures", type=_count, default=48, metavar="N", help="overlays on the page (default: 48)")
    check.add_argument("--split", dest="file", metavar="FILE", help="audit this saved split")
    _add_grouping(check)

    convert = verbs.add_parser("convert", help="write a copy in another format")
    convert.add_argument("--to", required=True, choices=("coco", "yolo", "labelme"))
    convert.add_argument("--out", type=Path, required=True, metavar="D", help="a new or empty folder")
    convert.add_argument("--split", dest="file", metavar="FILE", help="lay the images out by this saved split")

    split = verbs.add_parser("split", help="split without leaks, as train does, and save the result")
    split.add_argument("--out", type=Path, required=True, metavar="FILE", help="JSON, for data.split.file")
    split.add_argument("--ratios", metavar="7:2:1", help="train:val:test (default: 7:2:1)")
    split.add_argument("--seed", type=int, metavar="N")
    split.add_argument("--resplit", action="store_true", help="disregard the splits that the data came with")
    split.add_argument("--stratify", metavar="COLUMN", help="class (default), none, or a column of --table")
    split.add_argument("--folds", type=int, metavar="K", help="cross-validation: write K files, FILE-0 and so on")
    split.add_argument("--fold", type=int, metavar="I", help="write only this fold, to FILE")
    _add_grouping(split)

    for parser, run in ((check, _check), (convert, _convert), (split, _split)):
        _add_reading(parser)
        parser.set_defaults(run=run)

    sample = verbs.add_parser("sample", help="draw labelled crayfish to try things on")
    sample.add_argument(
        "--out", type=Path, required=True, metavar="D", help="a folder for the pictures and LabelMe files"
    )
    sample.add_argument("--images", type=_count, metavar="N", help="default: 200, or 400 with --sex")
    sample.add_argument("--seed", type=_count, default=0, metavar="N", help="default: 0")
    sample.add_argument("--sex", action="store_true", help="from below, with gonads")
    sample.add_argument("--varied", action="store_true", help="any build, colour and view, among clutter")
    sample.add_argument("--video", action="store_true", help="a conveyor video and its truth, for `crayfish stream`")
    sample.add_argument(
        "--hard", nargs="+", default=(), metavar="NAME", help="with --video: crawling, heaps, blur, uneven or plain"
    )
    sample.add_argument(
        "--pairs", action="store_true", help="each animal from above and below, with a marker and a sheet"
    )
    sample.add_argument("--animals", type=_count, metavar="N", help="in the video or the pairs (default: 20)")
    sample.set_defaults(run=_sample)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="PATH", help="a folder or label file, or `sample` or `sample-sex`")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    group = parser.add_argument_group("reading (data.read in a config)")
    group.add_argument("--format", choices=("labelme", "coco", "voc", "visdrone", "yolo"), help="default: recognised")
    group.add_argument("--group-id", choices=("part", "animal"), help="what LabelMe's group_id numbers (default: part)")
    group.add_argument("--classes", nargs="+", metavar="NAME", help="the classes, in order; others are errors")
    group.add_argument("--aliases", nargs="+", type=_alias, metavar="LABEL=CLASS", help="`LABEL=` leaves a label out")
    group.add_argument("--frame", choices=("auto", "upright", "raw", "scaled"), help="what the points were drawn on")
    group.add_argument("--unlabelled", choices=("skip", "empty"), help="images without a label file (default: skip)")
    group.add_argument("--empty", choices=("auto", "keep", "skip"), help="images whose label file has no shapes")
    group.add_argument("--boxes", choices=("auto", "sizes", "corners"), help="what a box's last two values are")
    group.add_argument("--crowds", choices=("auto", "ignore", "instances"), help="shapes marked iscrowd or difficult")
    group.add_argument("--outside", choices=("auto", "clip"), help="shapes that reach beyond their image")
    group.add_argument("--keypoints", nargs=2, type=_count, metavar=("N", "VALUES"), help="after each YOLO box")
    group.add_argument("--exclude", nargs="+", metavar="PATTERN", help="files to leave out, such as 'blurred/*'")


def _add_grouping(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what stays together (data.split in a config)")
    group.add_argument("--pattern", metavar="REGEX", help=r"finds the animal in a file's name, such as '^(\d+)_'")
    group.add_argument("--table", metavar="CSV", help="a row for each image or animal")
    group.add_argument("--group-by", metavar="COLUMN", help="the table's column of animals (default: animal)")
    group.add_argument("--no-find-copies", dest="find_copies", action="store_false", help="do not compare pictures")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _alias(text: str) -> tuple[str, str | None]:
    label, equals, name = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not LABEL=CLASS")
    return label, name or None


def _inputs(args: argparse.Namespace) -> "tuple[Path, ReadOptions, SplitOptions]":
    from crayfish_mm.config import parse
    from crayfish_mm.data.formats import ReadOptions
    from crayfish_mm.data.sample import locate
    from crayfish_mm.data.split import SplitOptions

    path = locate(args.data)
    if args.out and args.out.resolve().is_relative_to(path.resolve()):
        raise CrayfishError(f"{args.out}: is inside {path}, and data is never written to. Give another --out.")
    given = {key: value for key, value in vars(args).items() if value is not None} | {
        "aliases": dict(args.aliases or ())
    }
    read = parse(ReadOptions, {key: given[key] for key in ReadOptions.model_fields if key in given})
    return path, read, parse(SplitOptions, {key: given[key] for key in SplitOptions.model_fields if key in given})


def _check(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.data.check import check_dataset, describe_dataset
    from crayfish_mm.data.check.page import default_page, write_page

    path, read, split = _inputs(args)
    page = args.out or default_page(path)
    if page.suffix.lower() not in (".html", ".htm"):
        page /= "check.html"
    dataset = check_dataset(path, read, split)
    document = describe_dataset(dataset)
    write_page(dataset, document, page, args.pictures)
    _print_problems(dataset)
    print(dataset.summary(examples=False))
    for name, size in list(document["sizes"].items())[:_LISTED_OF_A_KIND]:
        print(f"  size of {name} at 640 px: median {size['median']}, 5% to 95% {size['p5']} to {size['p95']}")
    if any("data.read." in each.message or "data.split." in each.message for each in dataset.problems):
        print("A setting such as data.read.frame=raw is `--frame raw` here, and goes after --cfg-options in train.")
    print(f"Findings and overlays: {page}")
    return {**document, "page": str(page)}


def _print_problems(dataset: "Dataset") -> None:
    """Every error, since each must be fixed. The page has the rest of the warnings and notes."""
    for (level, kind), found in dataset.problems_by_kind().items():
        listed = found if level == "error" else found[: _LISTED_NOTES if level == "note" else _LISTED_OF_A_KIND]
        for problem in listed:
            print(f"{level}: {problem}")
        if more := len(found) - len(listed):
            print(f"{level}: {more:,} more of the kind {kind}; --json lists them all")


def _convert(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.data.convert import convert_dataset
    from crayfish_mm.data.formats import read_dataset
    from crayfish_mm.data.split import split_dataset

    path, read, split = _inputs(args)
    dataset = read_dataset(path, read)
    dataset = split_dataset(dataset, split) if split.file else dataset
    print(dataset.summary())
    changes = convert_dataset(dataset, args.to, args.out)
    for what, number in changes.items():
        print(f"warning: {number:,} {what}")
    print(f"Wrote {args.to} to {args.out}")
    return {"out": str(args.out), "images": len(dataset.records), "instances": dataset.count(), "changes": changes}


def _split(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.data.formats import read_dataset
    from crayfish_mm.data.split import save_split, split_dataset
    from crayfish_mm.data.split.saved import spare_other_split

    path, read, options = _inputs(args)
    dataset = read_dataset(path, read)
    files = {options.fold: args.out}
    if options.folds and args.fold is None:
        files = {fold: args.out.with_stem(f"{args.out.stem}-{fold}") for fold in range(options.folds)}
    if any(record.split for record in dataset.records) and not options.resplit:
        print("The data has splits of its own, which are kept; --resplit makes new ones.")
    results = {file: split_dataset(dataset, options.model_copy(update={"fold": fold})) for fold, file in files.items()}
    for file, result in results.items():
        spare_other_split(result, file)
    sizes = {}
    for file, result in results.items():
        save_split(result, file)
        print(f"{result.summary()}\nWrote {file}; train on it with --cfg-options data.split.file={file}")
        sizes[str(file)] = {split: len(records) for split, records in result.by_split().items() if split}
    return {"files": sizes}


def _sample(args: argparse.Namespace) -> None:
    from crayfish_mm.data.sample import write_sample

    if (args.images if args.video or args.pairs else args.animals) is not None:
        raise CrayfishError("--animals goes with --video or --pairs, and --images without them")
    if args.hard and not args.video:
        raise CrayfishError("--hard goes with --video")
    if args.pairs:
        from crayfish_mm.data.sample.pairs import write_pairs

        if args.video or args.varied or args.sex:
            raise CrayfishError("--pairs does not go with --video, --varied or --sex")
        write_pairs(args.out, 20 if args.animals is None else args.animals, args.seed)
        print(f"Wrote the pairs and sheet.csv to {args.out}")
        return
    if args.video and args.varied:
        raise CrayfishError("--varied is for pictures, not for --video")
    if args.video:
        from crayfish_mm.data.sample.conveyor import write_conveyor

        video = write_conveyor(args.out, 20 if args.animals is None else args.animals, args.seed, args.sex, args.hard)
        print(f"Wrote {video} and its truth, {video.with_suffix('.json')}")
        return
    write_sample(args.out, args.images, args.seed, args.sex, varied=args.varied)
    print(f"Wrote the sample to {args.out}")
