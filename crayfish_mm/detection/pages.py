"""HTML pages that need no other file."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from crayfish_mm.common.files import explaining_full_disk, replacing
from crayfish_mm.detection.draw import class_colour, font_path

_FIRST_CJK = "\u2e80"


def write_html(
    path: Path, template: str, kind: str, words: Sequence[str], classes: Sequence[str], /, **values: Any
) -> None:
    """Fill the package's template at that path. `kind` ends the title, and `words` are all the user's own text."""
    environment = Environment(
        loader=PackageLoader("crayfish_mm", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    colours = {name: "#{:02x}{:02x}{:02x}".format(*class_colour(index)) for index, name in enumerate(classes)}
    text = environment.get_template(template).render(
        values, page_kind=kind, colours=colours, font=_font_for("".join(words))
    )
    with explaining_full_disk(path), replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def _font_for(text: str) -> str | None:
    """Base64 of a font with just the Chinese, Japanese and Korean letters of `text`: servers often have none."""
    if not (letters := [ord(letter) for letter in set(text) if letter >= _FIRST_CJK]):
        return None
    from fontTools import subset

    options = subset.Options(layout_features=[], drop_tables=["GSUB", "GPOS", "GDEF", "BASE", "DSIG"], hinting=False)
    font, subsetter = subset.load_font(font_path(), options, dontLoadGlyphNames=True), subset.Subsetter(options)
    subsetter.populate(unicodes=letters)
    subsetter.subset(font)
    font.save(buffer := io.BytesIO())
    return base64.b64encode(buffer.getvalue()).decode()
