"""What the advice needs to know of a method, from its checks, its skew and its stored record."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from tokentilt.analysis.checks import CAUSES, CLASS_CHECK, Check
from tokentilt.analysis.skew import Source


def check_fault(failed: Iterable[str]) -> str:
    return " ".join(f"It fails the {name} check: {CAUSES[name]}." for name in failed)


def skew_fault(row: Mapping[str, Any], margin: float) -> str:
    """From a row of the scorecard."""
    if row.get("skew_source") != Source.METHOD or not row.get("own_skew", 0) >= margin:
        return ""
    size, low, high = (100 * row[name] for name in ("own_skew", "own_skew_low", "own_skew_high"))
    return (
        f"It has a position skew of its own: its share of picks on {row['skew_place']} is {size:.0f} points "
        f"({low:.0f} to {high:.0f}) beyond the model's own; the margin is {100 * margin:g}."
    )


def is_suspect(row: Mapping[str, Any], margin: float) -> bool:
    return row.get("skew_source") == Source.UNKNOWN and row.get("own_skew", 0) >= margin


def class_blindness(checks: Iterable[Check], signed: bool) -> str:
    if not signed:
        return "It is unsigned: it scores a word that speaks against the class like one that speaks for it."
    if any(check.check == CLASS_CHECK and not check.passed for check in checks):
        return "Its scores hardly change with the class that is explained."
    return ""


def costs(cells: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The passes and the seconds for a text, from the records of one method's cells."""
    table = pd.DataFrame(cells).reindex(columns=["passes", "seconds_per_text"]).astype(float)
    return {"passes": table["passes"].mean(), "seconds": table["seconds_per_text"].median()}
