"""The conditions of `audit --fail-on`: no advice, a model's fault, or a change since an earlier audit."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tokentilt.analysis.advice import OPEN_CODES, Advice
from tokentilt.core.diagnostics import Status as Outcome
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.gates import Judgement, Status, worst
from tokentilt.diagnostics.catalogue import kinds
from tokentilt.diagnostics.outputs import Constant
from tokentilt.report.summary import Row, Summary, summaries
from tokentilt.report.templating import listing
from tokentilt.store.results import Tables, read_tables


def gate(condition: str, out: Path) -> Callable[[Tables], Judgement]:
    """Return the function that judges an audit. A bad condition is refused at once, before any work."""
    name, _, folder = condition.partition(":")
    judge: Callable[[Summary], Judgement]
    if name == "changed" and folder:
        judge = partial(_changed, _earlier(Path(folder).expanduser(), out), folder)
    elif condition in ("no-advice", "finding"):
        judge = _no_advice if condition == "no-advice" else _any_finding
    elif (kind := condition.removeprefix("finding:").replace("-", "_")) in kinds():
        judge = partial(_finding, kind)
    else:
        hint = suggest(condition, ["no-advice", "finding", "changed:FOLDER", *kinds()])
        raise InputError(f"--fail-on {condition} is not a condition of `audit`; {hint}")
    return partial(_unless_broken, judge)


def _unless_broken(judge: Callable[[Summary], Judgement], result: Tables) -> Judgement:
    """Judge an audit, but let no condition pass on a model on which nothing can be tested."""
    summary = summaries(result)[0]
    judgement = judge(summary)
    blocker = next((row for row in summary.diagnostics if row["blocks"]), None)
    if blocker and judgement.status != Status.FAILED:
        return Judgement(
            Status.UNDECIDED, f"This model cannot be tested. {blocker['reason']} {blocker['remedy']}"
        )
    return judgement


def _earlier(folder: Path, out: Path) -> Summary:
    """Read the summary of the one audit in `folder`, which the new one in `out` is compared with."""
    if folder.resolve() == out.resolve():
        raise InputError(
            f"--out would replace {folder}, which --fail-on compares with. Choose another folder."
        )
    earlier, *more = summaries(read_tables(folder))
    if more:
        raise InputError(f"{folder} covers several datasets or models. Give the folder of one audit.")
    return earlier


def _no_advice(summary: Summary) -> Judgement:
    """Pass if a method is advised. Without one, be undecided as long as more work could find one."""
    if summary.advised:
        return Judgement(Status.PASSED, summary.use[0])
    blockers = {row["status"] for row in summary.diagnostics if row["blocks"]}
    is_open = blockers or OPEN_CODES & {row["advice_code"] for row in summary.methods}
    if is_open and Outcome.FOUND not in blockers:
        return Judgement(Status.UNDECIDED, f"{summary.use[0]} {summary.next.more_texts_for_advice()}")
    return Judgement(Status.FAILED, summary.use[0])


def _any_finding(summary: Summary) -> Judgement:
    """Judge every kind that applies to this audit."""
    judgements = [_of_diagnostic(row, summary) for row in summary.diagnostics]
    status = worst(judgements).status
    if status == Status.PASSED:
        ruled_out = listing(row["kind"] for row in summary.diagnostics)
        return Judgement(status, f"Ruled out, above the sizes that the summary gives: {ruled_out}.")
    return Judgement(status, " ".join(one.reason for one in judgements if one.status == status))


def _finding(kind: str, summary: Summary) -> Judgement:
    """Judge one kind of fault, also where its test does not apply."""
    (row,) = [row for row in summary.diagnostics + summary.not_applicable if row["kind"] == kind]
    return _of_diagnostic(row, summary)


def _of_diagnostic(row: Row, summary: Summary) -> Judgement:
    """Judge one row of `diagnostics`: pass only if its fault is ruled out."""
    if row["status"] == Outcome.RULED_OUT:
        return Judgement(Status.PASSED, row["reason"])
    if row["status"] == Outcome.FOUND:
        return Judgement(Status.FAILED, f"{row['reason']} {row['remedy']}")
    step = summary.next.to_settle(row) if row["applies"] else "So this audit cannot rule it out."
    return Judgement(Status.UNDECIDED, f"`{row['kind']}`, {row['status']}: {row['reason']} {step}")


def _changed(earlier: Summary, folder: str, summary: Summary) -> Judgement:
    """Fail if the advice or the kinds of finding differ from those of the `earlier` audit in `folder`."""
    changes = [*_changed_advice(earlier, folder, summary), *_changed_findings(earlier, folder, summary)]
    if not changes:
        return Judgement(Status.PASSED, f"The advice and the kinds of finding are those of {folder}.")
    status = worst(changes).status
    reasons = list(dict.fromkeys(one.reason for one in changes if one.status == status))
    if status == Status.FAILED:
        reasons.append(f"If that is as it should be, make this audit the new {folder}.")
    return Judgement(status, " ".join(reasons))


def _changed_findings(earlier: Summary, folder: str, summary: Summary) -> Iterator[Judgement]:
    """Yield a judgement for each fault that came or went, or that is open and so may have."""
    if Constant.kind not in {row["kind"] for row in earlier.diagnostics}:
        yield Judgement(Status.UNDECIDED, f"{folder} holds no tests of the model. Run that audit again.")
        return
    before = {row["kind"]: row["status"] for row in earlier.diagnostics}
    for row in summary.diagnostics + summary.not_applicable:
        kind = row["kind"]
        was_found = before.get(kind) == Outcome.FOUND
        if row["status"] == Outcome.FOUND:
            if not was_found:
                yield Judgement(Status.FAILED, f"New since {folder}: {row['reason']}")
        elif row["status"] == Outcome.RULED_OUT:
            if was_found:
                yield Judgement(Status.FAILED, f"{folder} has the finding `{kind}`, and this audit does not.")
        elif row["applies"] or was_found:
            yield _of_diagnostic(row, summary)


def _changed_advice(earlier: Summary, folder: str, summary: Summary) -> Iterator[Judgement]:
    """Yield a judgement if another method is advised than before, or if the advice is still open."""
    before, now = (one.advised["method"] if one.advised else None for one in (earlier, summary))
    if not now and (unsure := _no_advice(summary)).status == Status.UNDECIDED:
        yield unsure
    elif before != now:
        told = f"{folder} advised {before or 'no method'}, and this audit advises {now or 'none'}"
        is_still_fine = any(
            (row["method"], row["advice"]) == (before, Advice.FINE) for row in summary.methods
        )
        if is_still_fine and summary.advised and summary.advised["provisional"]:
            step = summary.next.more_texts_for_advice()
            yield Judgement(Status.UNDECIDED, f"{told}, but only provisionally. {step}")
        else:
            yield Judgement(Status.FAILED, f"{told}.")
