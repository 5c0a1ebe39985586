"""The templates that all pages share. Whatever is put into one is escaped."""

import base64
import html
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2
import regex
from markupsafe import Markup

from tokentilt.core.texts import counted_texts
from tokentilt.core.version import __version__
from tokentilt.report.judges import effect_of

_LETTER = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
# A quoted phrase with such a letter, or else a run of such words.
_RIGHT_TO_LEFT = regex.compile(
    rf"((?<=“)[^”]*{_LETTER}[^”]*(?=”)|{_LETTER}(?:[\p{{M}} ]*{_LETTER})*\p{{M}}*)"
)


def number(value: Any, digits: int = 2, signed: bool = False) -> str:
    """With `digits` decimals, or as many more as it takes to show that many significant ones."""
    if value is None or math.isnan(value):
        return "n/a"
    sign = "+" if signed and value else ""
    if value == 0 or math.isinf(value):
        return f"{value:{sign}z.{digits}f}"
    if abs(value) < 1e-4:
        return f"{value:{sign}.1e}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:{sign}.{max(digits, digits - 1 - exponent)}f}"


def percent(share: float) -> str:
    """Short of certainty is never rounded to it."""
    if 0.9995 <= share < 1:
        return ">99.9%"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def seconds(amount: float) -> str:
    if math.isnan(amount):
        return "n/a"
    return f"{amount:.0f} s" if amount >= 10 else f"{amount:.2g} s" if amount >= 0.001 else "under 0.001 s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listing(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def shorten(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[:characters] + "…"


def direction(text: str) -> str:
    """Return "rtl" if most of a text's letters are written from right to left, and otherwise "ltr"."""
    kinds = Counter(map(unicodedata.bidirectional, text))
    return "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"


def isolated(sentence: str) -> Markup:
    """Return a sentence as HTML in which no right-to-left stretch can draw the numbers after it along."""
    parts = _RIGHT_TO_LEFT.split(sentence)
    return Markup("").join(
        Markup("<bdi>{}</bdi>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def svg_address(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def framed(page: str, title: str) -> str:
    """A page for a notebook. The frame keeps its styles in, and the base keeps its links inside it."""
    document = html.escape(page.replace("<head>", '<head><base href="about:srcdoc">', 1))
    return f'<iframe srcdoc="{document}" title="{title}" style="width:100%;height:720px;border:0"></iframe>'


@cache
def _environment(package: str) -> jinja2.Environment:
    loaders = [jinja2.PackageLoader(package, "."), jinja2.PackageLoader("tokentilt.report", "templates")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "number": number,
        "seconds": seconds,
        "percent": percent,
        "counted": counted,
        "texts": counted_texts,
        "svg": svg_address,
        "effect": effect_of,
        "direction": direction,
        "isolated": isolated,
    }
    environment.globals["version"] = __version__
    return environment


def render(template: str, package: str = "tokentilt.report", **context: Any) -> str:
    """Fill in a template of `package`, which may extend or import those of report/templates."""
    return _environment(package).get_template(template).render(**context)
