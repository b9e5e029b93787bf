"""The sheet of markers to print."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from crayfish_mm.animals.markers import CELLS, DICTIONARY
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import replacing
from crayfish_mm.detection.draw import font_path

_DOTS = 24  # Per millimetre, so that the cells of a marker of whole millimetres are whole dots.
_A4 = (210, 297)
_LEFT, _TOP, _RIGHT, _BOTTOM = 15, 18, 195, 262  # What also prints on US Letter.
_TITLE = "crayfish_mm marker sheet"


def sheet_image(side_mm: float) -> Image.Image:
    """An A4 page with a marker in each corner, or with one in the middle if four do not fit."""
    if not 10 <= side_mm <= 150:
        raise CrayfishError(f"--mm must be from 10 to 150, not {side_mm:g}")
    page, side = Image.new("1", (_A4[0] * _DOTS, _A4[1] * _DOTS), 1), round(side_mm * _DOTS)
    right, bottom = _RIGHT - side_mm, _BOTTOM - side_mm
    corners = [(_LEFT, _TOP), (right, _TOP), (right, bottom), (_LEFT, bottom)]
    for number, (x, y) in enumerate(corners if side_mm <= 70 else [((_A4[0] - side_mm) / 2, 30)]):
        marker = Image.fromarray(DICTIONARY.generateImageMarker(number, CELLS))
        page.paste(marker.resize((side, side), Image.Resampling.NEAREST), (round(x * _DOTS), round(y * _DOTS)))
    draw, font = ImageDraw.Draw(page), ImageFont.truetype(font_path(), 3 * _DOTS)
    top = 140 if side_mm <= 70 else 215
    draw.rectangle([55 * _DOTS, top * _DOTS, 155 * _DOTS - 1, (top + 1) * _DOTS], 0)
    lines = [
        "Print at 100%, not 'fit to page'. This bar must be 100 mm long.",
        f"Each black square is {side_mm:g} mm wide: give --marker-mm {side_mm:g}",
        "You may cut the markers out. Leave a white margin around each, and lay them flat.",
    ]
    draw.multiline_text((105 * _DOTS, (top + 3) * _DOTS), "\n".join(lines), 0, font, "ma", align="center")
    return page


def write_sheet(path: Path, side_mm: float) -> None:
    """Only such a sheet is replaced."""
    if path.suffix.lower() != ".pdf":
        raise CrayfishError(f"{path}: the sheet is a PDF, which keeps its size in print; give a name that ends in .pdf")
    if path.exists() and (path.stat().st_size > 2**22 or _TITLE.encode("utf-16-be") not in path.read_bytes()):
        raise CrayfishError(f"{path}: was not written by this command, and would be lost; give another --out")
    page = sheet_image(side_mm)
    with replacing(path) as partial:
        page.save(partial, "PDF", resolution=_DOTS * 25.4, title=_TITLE)
