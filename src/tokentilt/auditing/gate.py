"""The conditions of `audit --fail-on`: no advice, a model's fault, or a change since an earlier audit."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tokentilt.analysis import reasons
from tokentilt.analysis.advice import OPEN_CODES, Advice
from tokentilt.core import conditions
from tokentilt.core.diagnostics import Status as Outcome
from tokentilt.core.errors import InputError
from tokentilt.core.gates import Judgement, Status, of_all_diagnostics, of_diagnostic, worst
from tokentilt.diagnostics.outputs import Constant
from tokentilt.report.summary import Row, Summary, summaries
from tokentilt.store.results import Tables, read_tables


def gate(condition: str, out: Path) -> Callable[[Tables], Judgement]:
    """Return a function that judges an audit's tables by one `--fail-on` condition.

    The condition is "no-advice", "finding", one kind of fault, or "changed:FOLDER". Any other raises an error
    at once, before any work. `out` is the new audit's folder, which must not be FOLDER.
    """
    name, folder = conditions.of_audit(condition)
    judge: Callable[[Summary], Judgement]
    if name == "changed":
        judge = partial(_judge_changes, _read_earlier_audit(Path(folder).expanduser(), out), folder)
    elif name == "no-advice":
        judge = _judge_advice
    elif name == "finding":
        judge = _judge_all_faults
    else:
        judge = partial(_judge_named_fault, name)
    return partial(_judge_audit, judge)


def _judge_audit(judge: Callable[[Summary], Judgement], result: Tables) -> Judgement:
    """Apply the gate's condition `judge` to the summary of an audit's `result`.

    If a diagnostic shows that no result on this model can be trusted, the gate cannot pass: it is undecided,
    unless it has failed.
    """
    summary = summaries(result)[0]
    judgement = judge(summary)
    blocker = next((row for row in summary.diagnostics if row["blocks"]), None)
    if blocker and judgement.status != Status.FAILED:
        return Judgement(
            Status.UNDECIDED, f"This model cannot be tested. {blocker['reason']} {blocker['remedy']}"
        )
    return judgement


def _read_earlier_audit(folder: Path, out: Path) -> Summary:
    """Return the summary of the earlier audit in `folder`, for a new audit to be compared with.

    Raise an error if the new audit's folder `out` is the same, or if `folder` has more than one audit.
    """
    if folder.resolve() == out.resolve():
        raise InputError(
            f"--out would replace {folder}, which --fail-on compares with. Choose another folder."
        )
    earlier, *more = summaries(read_tables(folder))
    if more:
        raise InputError(f"{folder} covers several datasets or models. Give the folder of one audit.")
    return earlier


def _judge_advice(summary: Summary) -> Judgement:
    """Judge `--fail-on no-advice`: pass if the audit advises a method that clearly beat a random ranking.

    Otherwise the gate is undecided if more texts could still lead to that. It fails if they could not, or
    if the model was found to have a fault that makes all results untrustworthy.
    """
    if summary.advised:
        if reasons.has_beaten_random(summary.advised):
            return Judgement(Status.PASSED, summary.use[0])
        unproven = f"{summary.advised['method']} is advised, but {reasons.why_unproven(summary.advised)}."
        return Judgement(Status.UNDECIDED, f"{unproven} {summary.next.more_texts_for_advice()}")
    blockers = {row["status"] for row in summary.diagnostics if row["blocks"]}
    is_open = blockers or OPEN_CODES & {row["advice_code"] for row in summary.methods}
    if is_open and Outcome.FOUND not in blockers:
        return Judgement(Status.UNDECIDED, f"{summary.use[0]} {summary.next.more_texts_for_advice()}")
    return Judgement(Status.FAILED, summary.use[0])


def _judge_all_faults(summary: Summary) -> Judgement:
    """Judge `--fail-on finding`, on every diagnostic that applies."""
    rows = summary.diagnostics + summary.not_applicable
    return of_all_diagnostics(rows, partial(_judge_diagnostic, summary=summary))


def _judge_named_fault(kind: str, summary: Summary) -> Judgement:
    """Judge a gate on one `kind` of fault: pass if it is ruled out, and fail if it was found.

    Otherwise the gate is undecided, which includes a diagnostic that does not apply to this model.
    """
    (row,) = [row for row in summary.diagnostics + summary.not_applicable if row["kind"] == kind]
    return _judge_diagnostic(row, summary)


def _judge_diagnostic(row: Row, summary: Summary) -> Judgement:
    """Turn one row of the `diagnostics` table into a gate's judgement, with the audit's next step."""
    is_open = row["applies"] and row["status"] not in (Outcome.FOUND, Outcome.RULED_OUT)
    return of_diagnostic(row, summary.next.to_settle(row) if is_open else "So this audit cannot rule it out.")


def _judge_changes(earlier: Summary, folder: str, summary: Summary) -> Judgement:
    """Judge `--fail-on changed`: compare an audit's `summary` with the `earlier` one from `folder`.

    The gate fails if the advised method or the kinds of fault found differ, is undecided if the new audit
    cannot tell, and otherwise passes.
    """
    changes = [*_changed_advice(earlier, folder, summary), *_changed_findings(earlier, folder, summary)]
    if not changes:
        return Judgement(Status.PASSED, f"The advice and the kinds of finding are those of {folder}.")
    status = worst(changes).status
    sentences = list(dict.fromkeys(one.reason for one in changes if one.status == status))
    if status == Status.FAILED:
        sentences.append(f"If that is as it should be, make this audit the new {folder}.")
    return Judgement(status, " ".join(sentences))


def _changed_findings(earlier: Summary, folder: str, summary: Summary) -> Iterator[Judgement]:
    """Compare the model's faults with those of the `earlier` audit in `folder`, and yield judgements.

    A fault that is newly found, or was found and is now ruled out, yields a failure. One that the new audit
    neither finds nor rules out yields "undecided". An unchanged fault yields nothing.
    """
    # This diagnostic applies to every model, so an audit without it ran no diagnostics.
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
            yield _judge_diagnostic(row, summary)


def _changed_advice(earlier: Summary, folder: str, summary: Summary) -> Iterator[Judgement]:
    """Yield a judgement unless the advised method is the same as in the `earlier` audit in `folder`.

    A change is a failure. It is only "undecided" if more texts could still lead to advice that beats a
    random ranking, or if the new advice is provisional and the earlier method is still rated fine.
    """
    before, now = (one.advised["method"] if one.advised else None for one in (earlier, summary))
    if (unsure := _judge_advice(summary)).status == Status.UNDECIDED:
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
