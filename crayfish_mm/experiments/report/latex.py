"""Tables as LaTeX that a bare pdfLaTeX with booktabs compiles, whatever the names are."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextPath

from crayfish_mm.evaluation.figures import plain_text
from crayfish_mm.experiments.report.tables import Table

_SPELT = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # After \\ they would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "‘": "{`}",
    "’": "{'}",
    "“": "{``}",
    "”": "{''}",
}

_PREAMBLE = r"""% What the tables need.
\usepackage{booktabs,graphicx,iftex}
"""
_GLYPHS = r"""% pdfLaTeX has no font for these characters, so they are drawn. With ctex or the like, delete the rest.
\ifPDFTeX
\newcommand\crayfishglyph[2]{\resizebox{!}{0.88em}{%
  \hbox to #1bp{\vrule width 0pt height 880bp\pdfliteral{#2}\hss}}\allowbreak}
"""
_DOCUMENT = r"""\documentclass[a4paper]{article}
\usepackage[margin=2cm]{geometry}
\input{preamble}
\begin{document}
"""
_USUAL_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u0327"


def latex_text(text: str) -> str:
    """Text that prints as it was typed."""
    letters = unicodedata.normalize("NFC", " ".join(text.split()))
    spelt = "".join(_SPELT.get(letter, letter) for letter in letters if letter.isprintable())
    return re.sub(r"-(?=-)", "-{}", spelt)  # Two would join into a dash.


def latex_table(table: Table) -> str:
    """A float that shrinks to the width of the line if it must."""

    def line(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    def raised(mark: str) -> str:
        return rf"\textsuperscript{{{mark}}}" if mark else ""

    rows = (line(latex_text(r.name) + raised(r.mark), *(latex_text(cell.text) for cell in r.cells)) for r in table.rows)
    notes = [
        latex_text(" ".join(table.remarks)),
        *(raised(m) + latex_text(note) for m, note in table.footnotes.items()),
    ]
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption[]{{{latex_text(table.caption)}}}",
        rf"\label{{tab:{table.name}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(table.headings)}}}",
        r"\toprule",
        line("Model", *map(latex_text, table.headings)),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        *(rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {note}}}" for note in notes if note),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_preamble(text: str) -> str:
    """The packages that the tables use, and an outline for each character of `text` that LaTeX's own fonts lack."""
    foreign = sorted(letter for letter in set(text) if not _in_latex_fonts(letter))
    glyphs = (
        rf"\DeclareUnicodeCharacter{{{ord(letter):04X}}}{{\crayfishglyph{_outline(letter)}}}" for letter in foreign
    )
    return _PREAMBLE + (_GLYPHS + "\n".join([*glyphs, "\\fi\n"]) if foreign else "")


def _in_latex_fonts(letter: str) -> bool:
    """ASCII, and the accented letters of Western Europe."""
    return ord(letter) < 256 and unicodedata.normalize("NFD", letter).rstrip(_USUAL_ACCENTS).isascii()


def _outline(letter: str) -> str:
    """The glyph's width and a PDF path that fills it, at 1000 units to the em."""
    with plain_text():
        rings = list(map(np.asarray, TextPath((0, 0), letter, 1000, FontProperties()).to_polygons()))
    right = max((ring[:, 0].max() for ring in rings), default=0)
    width = 1000 if unicodedata.east_asian_width(letter) in "WF" else right + 60
    path = (f"{x:.0f} {y:.0f} {'l' if i else 'm'}" for ring in rings for i, (x, y) in enumerate(ring))
    return f"{{{max(width, 1):.0f}}}{{{' '.join([*path, 'f']) if rings else ''}}}"


def latex_document(tables: Sequence[str], figures: Sequence[tuple[str, str]], remarks: Sequence[str]) -> str:
    """A document of the tables' files, the figures' files with their captions, and the remarks."""
    lines = [latex_text(remark) + r"\par" for remark in remarks]
    for number, name in enumerate(tables, 1):
        # LaTeX can hold back only so many floats.
        lines += [rf"\input{{{name}}}", *([r"\clearpage"] if number % 12 == 0 else [])]
    lines.append(r"\clearpage")
    for number, (name, caption) in enumerate(figures, 1):
        picture = rf"\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{{{name}}}"
        lines.append(rf"\begin{{figure}}[htbp]\centering{picture}\caption[]{{{latex_text(caption)}}}\end{{figure}}")
        lines += [r"\clearpage"] if number % 12 == 0 else []
    return _DOCUMENT + "\n".join([*lines, "\\end{document}\n"])
