"""The files that `crayfish predict` writes. To add a format, subclass `Writer` in a file here and list it below."""

from pkgutil import resolve_name
from typing import Any

# Named as text, since some are slow to import and `crayfish --help` lists them all.
FORMATS = {
    "jsonl": "jsonl:JsonLinesWriter",
    "coco": "coco:CocoWriter",
    "labelme": "labelme:PrelabelWriter",
    "csv": "csv:CsvWriter",
    "overlay": "overlay:OverlayWriter",
}
DEFAULT_FORMATS = ("jsonl", "csv", "overlay")


def writer_for(name: str) -> Any:
    """The `Writer` class of one of the `FORMATS`."""
    return resolve_name(f"{__name__}.{FORMATS[name]}")
