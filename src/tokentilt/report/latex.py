"""LaTeX tables that fit a page, with no package beyond booktabs and xcolor.

pandas writes each table and pylatexenc spells its text. Neither knows the page, so here a table that is too
wide or too long is set in parts, and a long cell in several lines.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import pandas as pd
from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from tokentilt.report.cells import FAILED, Cell

# Widths are in points, at \footnotesize. The page is the article class's, which is narrower than a journal's.
_PAGE = 340
_COLUMN = 215
_GAP = 6
# The most for each kind of cell. Three keys and a value still fit.
_KEY = 70
_TITLE = 82
_VALUE = 88
_NARROWINGS = (1, 0.8, 0.65, 0.5)
_LOOK = rf"smallskip\footnotesize\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}"
_LINES_ON_A_PAGE = 46
_EM = 8.5
_EMS = dict.fromkeys("iljtfr.,:;!'()[] -", 0.4) | dict.fromkeys("mw%&#@+±<>=", 0.85) | {"M": 1, "W": 1.05}

_INTERVAL = re.compile(r"\[[-\d.e+, ]+\]")

# pdflatex stops at a letter that its fonts lack, such as a Cyrillic one, whatever pylatexenc makes of it.
_NOT_IN_THE_FONTS = re.compile(f"[^ -~À-žα-ωΑ-ΡΣ-Ω–—‘’“”±°{FAILED}]|[ĦħĸĿŀŉŦŧ]")
_ONLY_IN_T1 = re.compile(r"\\k\{\w\}|\\(?:DH|dh|DJ|dj|NG|ng|TH|th)\{\}")  # as in Wałęsa
_OWN_SPELLINGS = {
    "|": r"\textbar",
    "[": "{[}",
    "*": "{*}",
    FAILED: r"$^\dagger$",
    "ű": r"\H{u}",
    "Ű": r"\H{U}",
}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(key): value for key, value in _OWN_SPELLINGS.items()}),
        "defaults",
    ],
    replacement_latex_protection="braces-after-macro",
)


def latex(name: str, caption: str, header: list[str], body: list[list[Cell]], keys: int) -> str:
    """Return the LaTeX source of a table, split into several tables if it does not fit a page.

    The first `keys` columns name the rows, and every part repeats them. `name` goes into the LaTeX label.
    """
    # Narrower cells are used only where they keep the table in fewer parts.
    parts = min((list(_parts(*_boxes(header, body, keys, share), keys)) for share in _NARROWINGS), key=len)
    sources = ["% Needs the packages booktabs and xcolor.\n"]
    for number, (width, part) in enumerate(parts, 1):
        sides = "l" * keys + "r" * (len(part[0]) - keys)
        head, *cells = ([box.source(side) for box, side in zip(row, sides, strict=True)] for row in part)
        text = caption if number == 1 else "Continued."
        if len(parts) > 1:
            text += f" Part {number} of {len(parts)}."
        table = pd.DataFrame(cells, columns=head).style.hide(axis="index")
        # pandas writes a selector as a LaTeX command, which is how the font size and spacing get in.
        table.set_table_styles([{"selector": _LOOK, "props": [("", "")]}])
        source = table.to_latex(
            column_format=sides,
            environment="table*" if width > _COLUMN else "table",  # across both columns, where there are two
            position="tp",
            position_float="centering",
            hrules=True,
            caption=_escape(_settable(text)),
            label=f"tab:{name}" if number == 1 else f"tab:{name}-{number}",
        )
        # LaTeX fails if too many tables wait for a place, so they are flushed after every twelfth.
        sources.append(source + "\\clearpage\n" if number % 12 == 0 else source)
    return "".join(sources)


def _boxes(
    header: list[str], body: list[list[Cell]], keys: int, share: float
) -> tuple[list["_Box"], list[list["_Box"]]]:
    """Return the titles and the rows, with each cell broken into lines in this `share` of its room."""
    titles = [
        _Box(Cell(title), share * _TITLE if place >= keys else _KEY) for place, title in enumerate(header)
    ]
    rows = [
        [_Box(cell, share * _VALUE if place >= keys else _KEY) for place, cell in enumerate(row)]
        for row in body
    ]
    return titles, rows


class _Box:
    """A cell, broken into lines that fit `room`."""

    def __init__(self, cell: Cell, room: float) -> None:
        """Break a table cell into lines of at most `room` points, and estimate the width that it needs."""
        self.lines = _lines(_settable(cell.text), room)
        self.grey = cell.grey
        self.count = "" if cell.n is None else str(cell.n)  # of texts, set as a smaller subscript
        self.width = max(map(_width, self.lines)) + 0.85 * _width(self.count) + _GAP

    def source(self, side: str) -> str:
        """Return this table cell as LaTeX, with its lines aligned left or right by `side`, "l" or "r"."""
        lines = [_escape(line) for line in self.lines]
        if self.count:
            lines[-1] += f"$_{{{self.count}}}$"
        if self.grey:
            lines = [rf"\textcolor{{gray}}{{{line}}}" for line in lines]
        if len(lines) == 1:
            return lines[0]
        return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _parts(titles: list[_Box], body: list[list[_Box]], keys: int) -> Iterator[tuple[float, list[list[_Box]]]]:
    """Split a table by columns and then by rows into parts that fit a page, and yield their width and rows.

    Every part repeats the row of titles and the first `keys` columns. A row without a value in a part's
    columns is left out of that part.
    """
    widths = [max(box.width for box in column) for column in zip(titles, *body, strict=True)]
    for values in _batches(widths[keys:], _PAGE - sum(widths[:keys])):
        head, *rows = (row[:keys] + row[keys:][values] for row in (titles, *body))
        rows = [row for row in rows if any(box.lines[0] for box in row[keys:])]
        heights = [max(len(box.lines) for box in row) for row in (head, *rows)]
        for some in _batches(heights[1:], _LINES_ON_A_PAGE - heights[0]):
            yield sum(widths[:keys] + widths[keys:][values]), [head, *rows[some]]


def _batches(sizes: Sequence[float], room: float) -> Iterator[slice]:
    """Split `sizes` into consecutive slices that each add up to at most `room`, or hold a single item."""
    start = 0
    for end in range(1, len(sizes) + 1):
        if end == len(sizes) or sum(sizes[start : end + 1]) > room:
            yield slice(start, end)
            start = end


def _lines(text: str, room: float) -> list[str]:
    """Break a text into lines of at most `room` points.

    Lines break after spaces, underscores and hyphens, but not within an interval.
    A word that is wider than a line breaks at any letter.
    """
    lines = [""]
    for word in re.split(r"(?<=[ _])(?![-\d.e+]+\])|(?<=[^\W\d]{2}-)", text):
        for part in [word] if _width(word) <= max(room, _KEY) or _INTERVAL.fullmatch(word.strip()) else word:
            if lines[-1] and _width(lines[-1] + part.rstrip()) > room:
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines]


def _width(text: str) -> float:
    """Estimate the width of a text, in points."""
    return _EM * sum(_EMS.get(letter, 0.8 if letter.isupper() else 0.54) for letter in text)


def _settable(text: str) -> str:
    """Return a text on one line, with a code such as "U+0416" for each letter that LaTeX's fonts lack."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    return _NOT_IN_THE_FONTS.sub(lambda letter: f"U+{ord(letter[0]):04X}", line)


def _escape(text: str) -> str:
    """Return the LaTeX that prints a text as it is, with a minus sign before each negative number."""
    source = _ENCODER.unicode_to_latex(re.sub(r"(?<![\w-])-(?=\d)", "\N{MINUS SIGN}", text))
    # A few letters, such as ę, exist only in the T1 font encoding, so switch to it around them.
    return _ONLY_IN_T1.sub(r"{\\fontencoding{T1}\\selectfont\g<0>}", source)
