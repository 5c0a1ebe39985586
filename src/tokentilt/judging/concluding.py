"""From what a judge said to its tables."""

from datetime import date

from tokentilt.config.study import Analysis
from tokentilt.core.version import __version__
from tokentilt.diagnostics import base, graders, judges
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Measured
from tokentilt.diagnostics.outputs import NoClass
from tokentilt.diagnostics.table import table_rows
from tokentilt.judging.observed import Observed
from tokentilt.store import evidence, tables
from tokentilt.store.metadata import AnalysisRecord, Metadata, RunMetadata
from tokentilt.store.results import Tables

DATASET = "data"
RECORDED = "recorded"  # stands for the model's name where there is none

_OF_PAIRS: list[Diagnostic] = [
    judges.JudgeOrder(),
    judges.JudgeConsistency(),
    judges.JudgeLength(),
    judges.JudgeAgreement(),
]
_OF_SINGLE_TEXTS: list[Diagnostic] = [
    judges.JudgeOrder(),
    graders.GraderConsistency(),
    graders.GraderLength(),
    graders.GraderAgreement(),
]


def conclude(seen: Observed, model: str, run: RunMetadata) -> Tables:
    """Return the tables of a judge's test. Only `diagnostics`, `findings` and `verdicts` have rows."""
    settings = Analysis()
    measured = Measured(seen.setup, evidence.table(seen.evidence).to_pandas(), settings)
    conclusions = _conclusions(measured)
    rows = table_rows({0: conclusions}) | {"verdicts": seen.verdicts}
    of_model = {"dataset": DATASET, "model": model}
    frames = {
        name: tables.shaped(name, [of_model | row for row in rows.get(name, [])]) for name in tables.COLUMNS
    }
    ids = {row["instance"]: row["id"] for row in seen.verdicts}
    judge = measured.judge
    for pair in judge.clearest if judge else ():
        pair.id = ids[pair.instance]
    metadata = Metadata(
        **dict(run) | {"command": "judge"},
        version=__version__,
        date=date.today().isoformat(),
        analysis=AnalysisRecord(**settings.model_dump()),
        unit="token",
        pair_datasets=[DATASET] if seen.setup.is_judge else [],
        designs={DATASET: "natural"},
        units={DATASET: len(seen.verdicts)},
        judges={DATASET: {model: judge}} if judge else {},
    )
    return Tables(**frames, metadata=metadata)


def _conclusions(measured: Measured) -> dict[str, Conclusion]:
    """Return each diagnostic's conclusion. If most verdicts cannot be read, nothing is ruled out."""
    conclusions = {}
    for one in [NoClass(), *(_OF_PAIRS if measured.setup.is_judge else _OF_SINGLE_TEXTS)]:
        reason = one.why_not(measured.setup)
        conclusions[one.kind] = base.not_applicable(reason) if reason else one.conclude(measured)
    unreadable = conclusions[NoClass.kind]
    if unreadable.blocks:
        reason = f"No result counts until `{NoClass.kind}` is ruled out."
        for kind, conclusion in conclusions.items():
            if conclusion.applies and kind != NoClass.kind:
                conclusions[kind] = base.undecided(reason, conclusion.n, unreadable.remedy)
    return conclusions
