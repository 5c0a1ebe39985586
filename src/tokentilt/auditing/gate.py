"""The conditions of `audit --fail-on`: no advice, a finding, or a change since an earlier audit."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tokentilt.analysis.advice import Advice, Code
from tokentilt.analysis.findings import Kind
from tokentilt.analysis.verdicts import CLEAN
from tokentilt.auditing.rounds import PROBES
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.gates import Judgement, Status, worst
from tokentilt.core.units import LARGE
from tokentilt.report import judges
from tokentilt.report.summary import Summary, summaries
from tokentilt.run.examining import FEWEST_ANSWERS, FEWEST_TEXTS
from tokentilt.store.results import Tables, read_tables

_OPEN = {Code.TOO_FEW_TEXTS, Code.UNCLEAR_GAIN, Code.UNCLEAR_SHARE, Code.UNMEASURED}
_MORE = "Give it more texts, --minutes or --instances."


def gate(condition: str, out: Path) -> Callable[[Tables], Judgement]:
    """It refuses a bad condition at once, before any work."""
    name, _, folder = condition.partition(":")
    judge: Callable[[Summary], Judgement]
    if name == "changed" and folder:
        judge = partial(_changed, _earlier(Path(folder).expanduser(), out), folder)
    elif condition in ("no-advice", "finding"):
        judge = _no_advice if condition == "no-advice" else _any_finding
    elif (kind := condition.removeprefix("finding:").replace("-", "_")) in list(Kind):
        judge = partial(_finding, Kind(kind))
    else:
        hint = suggest(condition, ["no-advice", "finding", "changed:FOLDER", *Kind])
        raise InputError(f"--fail-on {condition} is not a condition of `audit`; {hint}")
    return lambda result: judge(_summary(result))


def _summary(result: Tables) -> Summary:
    return summaries(result)[0]


def _earlier(folder: Path, out: Path) -> Summary:
    if folder.resolve() == out.resolve():
        raise InputError(
            f"--out would replace {folder}, which --fail-on compares with. Choose another folder."
        )
    earlier, *more = summaries(read_tables(folder))
    if more:
        raise InputError(f"{folder} covers several datasets or models. Give the folder of one audit.")
    return earlier


def _no_advice(summary: Summary) -> Judgement:
    if summary.advised:
        return Judgement(Status.PASSED, summary.use[0])
    codes = {row["advice_code"] for row in summary.methods}
    if codes & _OPEN and Code.MODEL_FAULT not in codes:
        return Judgement(Status.UNDECIDED, f"{summary.use[0]} {_MORE}")
    return Judgement(Status.FAILED, summary.use[0])


def _any_finding(summary: Summary) -> Judgement:
    """Of the kinds that this audit tests, and of the model's failed checks."""
    if summary.findings:
        return Judgement(Status.FAILED, " ".join(row["detail"] for row in summary.findings))
    judgement = worst(_finding(kind, summary) for kind in Kind if not _why_untested(kind, summary))
    return _no_fault(summary, "fault") if judgement.status == Status.PASSED else judgement


def _no_fault(summary: Summary, what: str) -> Judgement:
    return Judgement(Status.PASSED, f"No {what} was found in the model, on {summary.examined} texts.")


def _finding(kind: Kind, summary: Summary) -> Judgement:
    if rows := [row for row in summary.findings if row.get("kind") == kind]:
        return Judgement(Status.FAILED, " ".join(row["detail"] for row in rows))
    if reason := _why_untested(kind, summary):
        return Judgement(Status.UNDECIDED, f"`{kind}` was not tested: {reason}.")
    if reason := _why_open(kind, summary):
        return Judgement(Status.UNDECIDED, f"`{kind}` is still open: {reason}. {_MORE}")
    return _no_fault(summary, f"fault of the kind `{kind}`")


def _why_untested(kind: Kind, summary: Summary) -> str | None:
    if kind == Kind.ORDER and not (summary.judge or (summary.explains_answers and summary.unit in LARGE)):
        return "it is tested on a judge with --swap, and on generated answers by sentence or passage"
    if kind == Kind.LENGTH and not (summary.judge and summary.judge["accuracy"]):
        return "that takes --swap and labels"
    if kind == Kind.IGNORES_CONTEXT and not summary.explains_answers:
        return "that is for answers"
    if kind in (Kind.ONE_CLASS, Kind.WORD) and len(summary.result.about["cells"][0]["classes"]) < 2:
        return "the model has no classes"
    if kind == Kind.NOISY and summary.explains_answers:
        return "that is not for answers"
    return None


def _why_open(kind: Kind, summary: Summary) -> str | None:
    about, fewest = summary.result.about, FEWEST_ANSWERS if summary.explains_answers else FEWEST_TEXTS
    if kind == Kind.UNREAD:  # a cut is certain
        return None
    if any(row["advice_code"] == Code.MODEL_FAULT for row in summary.methods):
        return "another fault of the model hides it"
    if summary.judge and kind == Kind.ORDER:
        return "the judge's interval allows a marked lean" if judges.is_open(summary.judge) else None
    if summary.judge and kind == Kind.LENGTH:
        return None if "balanced" in (summary.judge["longer"] or {}) else "too few labels favour each length"
    if summary.examined < fewest:
        return f"the model was tested on {summary.examined} texts, and it takes {fewest}"
    if kind in about["suspected"]:
        return "there are signs of it, on too few texts to be sure"
    # The model's own lean is measured where a method shows a skew. A faithful method would show it.
    fine = [row for row in summary.methods if row["advice"] in (Advice.USE, Advice.FINE)]
    is_cleared = about["referenced"] >= PROBES[0] or any(row["position"] == CLEAN for row in fine)
    return "too few shuffled texts were explained" if kind == Kind.POSITION and not is_cleared else None


def _changed(earlier: Summary, folder: str, summary: Summary) -> Judgement:
    same = Judgement(Status.PASSED, f"The advice and the kinds of finding are those of {folder}.")
    changes = [*_changed_advice(earlier, folder, summary), *_changed_findings(earlier, folder, summary)]
    status = worst([same, *changes]).status
    reasons = dict.fromkeys(one.reason for one in changes or [same] if one.status == status)
    remedy = [f"If that is as it should be, make this audit the new {folder}."] * (status == Status.FAILED)
    return Judgement(status, " ".join([*reasons, *remedy]))


def _changed_findings(earlier: Summary, folder: str, summary: Summary) -> Iterator[Judgement]:
    """A failed check of the model has no kind, and is known by its first sentence."""
    if not earlier.examined:
        yield Judgement(Status.UNDECIDED, f"{folder} holds no tests of the model. Run that audit again.")
        return
    before, now = (
        {row.get("kind") or row["detail"].partition(".")[0]: row["detail"] for row in one.findings[::-1]}
        for one in (earlier, summary)
    )
    yield from (
        Judgement(Status.FAILED, f"New since {folder}: {now[key]}") for key in now if key not in before
    )
    for key in sorted(before.keys() - now.keys()):
        unsure = _finding(Kind(key), summary) if key in list(Kind) else None
        gone = Judgement(Status.FAILED, f"{folder} has the finding `{key}`, and this audit does not.")
        yield unsure if unsure and unsure.status == Status.UNDECIDED else gone
    if summary.examined < min(earlier.examined, FEWEST_TEXTS):
        yield Judgement(Status.UNDECIDED, f"The model was tested on only {summary.examined} texts. {_MORE}")


def _changed_advice(earlier: Summary, folder: str, summary: Summary) -> Iterator[Judgement]:
    before, now = (one.advised["method"] if one.advised else None for one in (earlier, summary))
    if not now and (unsure := _no_advice(summary)).status == Status.UNDECIDED:
        yield unsure
    elif before != now:
        told = f"{folder} advised {before or 'no method'}, and this audit advises {now or 'none'}"
        is_still_fine = any(
            (row["method"], row["advice"]) == (before, Advice.FINE) for row in summary.methods
        )
        if is_still_fine and summary.advised and summary.advised["provisional"]:
            yield Judgement(Status.UNDECIDED, f"{told}, but only provisionally. {_MORE}")
        else:
            yield Judgement(Status.FAILED, f"{told}.")
