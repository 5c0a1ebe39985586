"""A result's summaries laid out as plain text, for a terminal."""

from textwrap import fill

from tokentilt.core.diagnostics import Status
from tokentilt.core.escaping import inert
from tokentilt.report import diagnostics
from tokentilt.report.summary import Summary, summaries
from tokentilt.report.terms import Terms, definitions
from tokentilt.store.results import Tables

_BRIEF = 6  # the terminal shows this many runs of a large study
_WIDTH = 100


def as_text(result: Tables, brief: bool = False, command: str = "") -> str:
    """Return a result as plain text for a terminal, with a paragraph on each dataset and model.

    With `brief`, only the first few paragraphs are given, and methods are named in groups. Otherwise each
    method has its reasons and its verdict. `command` is a command line that applies the advice, to be shown
    in place of the line of Python.
    """
    runs = summaries(result)
    finished = [run for run in runs if run.model not in result.metadata.roles.steps]
    shown = finished[:_BRIEF] if brief else runs
    terms = Terms.NONE
    for summary in shown:
        terms |= summary.terms(brief)
    defined = definitions(terms, result.metadata.unit)
    # The technical terms are defined once, in the first paragraph.
    paragraphs = [_paragraph(one, brief, command, defined if one is shown[0] else "") for one in shown]
    if len(shown) < len(finished):
        paragraphs.append(f"The report has {len(finished) - len(shown)} more.")
    if brief and len(finished) < len(runs):
        paragraphs.append("The report also has the kept checkpoints, with plots under “During training”.")
    return "\n\n".join(paragraphs)


def _paragraph(summary: Summary, brief: bool, command: str, defined: str) -> str:
    """Return the text on one dataset and model: its faults, the advice, the next steps, and the evidence.

    `defined` has the definitions of technical terms to include, or is empty. `brief` groups the methods, and
    `command`, if given, is shown in place of the line of Python that applies the advice.
    """
    lines = [inert(summary.title)]
    if summary.on_model:
        lines.append(_wrapped(f"The model: {summary.on_model}."))
    for fault in summary.faults:
        lines += [_wrapped(diagnostics.finding_line(one), indent=4) for one in summary.findings_of(fault)]
    lines += map(_wrapped, summary.lines(with_methods=not brief))
    lines += [_wrapped(f"Next: {step}") for step in summary.next.all()]
    if summary.code:
        lines.append(inert(f"  Apply it: {command or summary.code}"))
    if others := [row for row in summary.diagnostics if row["status"] != Status.FOUND]:
        lines += ["  Other tests of the model:" if summary.faults else "  Tests of the model:"]
        lines += [_wrapped(line, indent=4) for line in diagnostics.lines(others)]
    if defined:
        lines.append(_wrapped(f"Terms: {defined}"))
    return "\n".join(lines)


def _wrapped(line: str, indent: int = 2) -> str:
    """Wrap a line to the terminal's width, and indent its later parts further than its first."""
    first = " " * indent
    return fill(
        inert(line), _WIDTH, initial_indent=first, subsequent_indent=f"{first}  ", break_on_hyphens=False
    )
