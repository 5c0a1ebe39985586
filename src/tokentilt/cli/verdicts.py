"""How `audit`, `judge` and `reliance` end: the summary or its JSON, each gate, and the exit code."""

import json
from collections.abc import Callable
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd
import typer

from tokentilt.analysis.recommending import options_of
from tokentilt.core.escaping import inert
from tokentilt.core.gates import Judgement, worst
from tokentilt.core.progress import say, tell
from tokentilt.core.version import __version__
from tokentilt.judging.wording import JudgeSummary
from tokentilt.relying.cautions import cautions
from tokentilt.report.notes import in_words
from tokentilt.report.summary import summaries

SCHEMA_VERSION = 1  # docs/gates.md has the schema. A later release may add keys
Gates = dict[str, Callable[[Any], Judgement]]

_OF_METHOD = [
    "method",
    "advice",
    "advice_code",
    "advice_reason",
    "provisional",
    "kept",
    "kept_low",
    "kept_high",
]


def _rows(table: pd.DataFrame) -> Any:
    """Return a table's rows as plain data, with null for a missing value."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def of_audit(result: Any) -> dict[str, Any]:
    """Return an audit's part of the --json output: its advice, findings, diagnostics and next steps."""
    summary = summaries(result)[0]
    advice = None
    recommended = None
    if summary.advised:
        method = summary.advised["method"]
        advice = {"method": method, "provisional": summary.advised["provisional"]}
        recommended = {method: options_of(result, summary.dataset, summary.model, method)}
    return {
        "command": "audit",
        "advice": advice,
        "recommended": recommended,
        "findings": _rows(result.findings.drop(columns=["dataset", "model"])),
        "diagnostics": _rows(result.diagnostics.drop(columns=["dataset", "model"])),
        "next_steps": summary.next.all(),
        "methods": _rows(pd.DataFrame(summary.methods)[_OF_METHOD]),
    }


def of_judge(result: Any) -> dict[str, Any]:
    """Return the part of the --json output that is particular to `judge`: its tests and what to do."""
    summary = JudgeSummary(result)
    return {
        "command": "judge",
        "findings": _rows(result.findings.drop(columns=["dataset", "model"])),
        "diagnostics": _rows(result.diagnostics.drop(columns=["dataset", "model"])),
        "next_steps": summary.advice,
        "judge": summary.judge and summary.judge.model_dump(),
    }


def of_reliance(result: Any) -> dict[str, Any]:
    """Return the part of the --json output that is particular to `reliance`: its tables and cautions."""
    tables = {name: _rows(getattr(result, name)) for name in ("phrases", "changes")}
    return {"command": "reliance", **tables, "cautions": list(cautions(result))}


def conclude(
    result: Any,
    summary: str,
    page: Path | None,
    gates: Gates,
    as_json: Callable[[Any], dict[str, Any]] | None,
) -> None:
    """Print the summary and each gate's outcome, and exit with the code of the worst outcome.

    `as_json` is None, or for --json the function that returns the command's own part of the JSON. The
    standard output then has only the JSON, and the summary goes to the standard error.
    """
    judged = {condition: gate(result) for condition, gate in gates.items()}
    lines = [f"--fail-on {condition}: {status}. {reason}" for condition, (status, reason) in judged.items()]
    wrapped = [fill(inert(line), 100, subsequent_indent="  ", break_on_hyphens=False) for line in lines]
    write = say if as_json else tell
    write("\n\n".join([summary, *wrapped]))
    status = worst(judged.values()).status if judged else None
    exit_code = status.exit_code if status else 0
    if as_json:
        verdict: dict[str, Any] = {
            "schema_version": SCHEMA_VERSION,
            "version": __version__,
            "status": status,
            "exit_code": exit_code,
        }
        verdict["gates"] = [{"condition": condition, **one._asdict()} for condition, one in judged.items()]
        verdict |= as_json(result)
        verdict |= result.metadata.model_dump(include={"record"})
        verdict["notes"] = [in_words(note) for note in result.metadata.notes]
        print(json.dumps(verdict | {"page": page and str(page)}, indent=1, allow_nan=False))
    raise typer.Exit(exit_code)
