"""The page that lists a folder's pre-labels in the order worth checking."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from crayfish_mm.data.check.page import overlay
from crayfish_mm.data.records import Record
from crayfish_mm.data.thumbnails import in_threads
from crayfish_mm.detection.pages import write_html

TITLE = "what to check"

_PICTURES = 60


def write_review_page(
    path: Path, root: Path, records: Sequence[Record], reasons: Mapping[str, Sequence[str]], classes: Sequence[str]
) -> None:
    """`records` are in order, and `reasons` are by their names."""
    shown = records[:_PICTURES]
    overlays = in_threads(lambda record: overlay(record, classes), shown)
    values = {"root": str(root), "title": root.name, "reasons": reasons, "others": records[_PICTURES:]}
    words = [root.name, *classes, *(record.name for record in records)]
    write_html(
        path,
        "data/check/review.html",
        TITLE,
        words,
        classes,
        pictures=list(zip(shown, overlays, strict=True)),
        **values,
    )
