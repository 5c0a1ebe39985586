"""A model's rows of the `diagnostics` table, in words."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tokentilt.core.diagnostics import Status
from tokentilt.report.templating import counted, listing

Row = dict[str, Any]


def headline(rows: list[Row]) -> str:
    """Count the outcomes of the diagnostics that apply."""
    counts = Counter(row["status"] for row in rows)
    if counts[Status.RULED_OUT] == len(rows):
        return f"{counted(len(rows), 'kind')} of fault tested, and each ruled out above the size given"
    first, *others = (status for status in Status if counts[status])
    outcomes = [f"{counted(counts[first], 'kind')} of fault {first}"]
    return listing([*outcomes, *(f"{counts[status]} {status}" for status in others)])


def lines(rows: list[Row]) -> Iterator[str]:
    """Yield a line for each outcome. Kinds with the same status and reason share one."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        kinds.setdefault((row["status"], row["reason"]), []).append(row["kind"])
    for (status, reason), names in kinds.items():
        yield f"{listing(names)}: {status}. {reason}"
