"""A model's rows of the `diagnostics` table, in words."""

from collections.abc import Iterator
from typing import Any

from tokentilt.core.diagnostics import Status
from tokentilt.report.templating import counted, listing

Row = dict[str, Any]


def headline(rows: list[Row]) -> str:
    """Name the kinds that are not ruled out, and count those that are."""
    kinds = {status: [row["kind"] for row in rows if row["status"] == status] for status in Status}
    ruled_out = kinds.pop(Status.RULED_OUT)
    outcomes = [
        f"{counted(len(names), 'fault' if status == Status.FOUND else 'test')} {status} ({', '.join(names)})"
        for status, names in kinds.items()
        if names
    ]
    if ruled_out:
        seeds = min(row["seeds"] for row in rows if row["status"] == Status.RULED_OUT)
        each_seed = " in every seed" if seeds > 1 else ""
        outcomes.append(f"{counted(len(ruled_out), 'test')} passed{each_seed}, within the listed limits")
    return "; ".join(outcomes)


def finding_line(finding: Row) -> str:
    """Return the line for a row of the `findings` table: its kind, what was found, and the evidence."""
    return f"{finding['kind']}: {Status.FOUND}. {finding['headline']} {finding['evidence']}".strip()


def lines(rows: list[Row]) -> Iterator[str]:
    """Yield a line for each outcome. Kinds with the same status and reason share one."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        kinds.setdefault((row["status"], row["reason"]), []).append(row["kind"])
    for (status, reason), names in kinds.items():
        yield f"{listing(names)}: {status}. {reason}"
