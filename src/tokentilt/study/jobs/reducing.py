"""The jobs that reduce a study's files to tables, figures and the report."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.config.models import Served
from tokentilt.core.errors import InputError
from tokentilt.report.papers import write_paper_tables
from tokentilt.store import attributions, key_migrations, layout, ledger, parquet
from tokentilt.store.files import digest, read_record, write_record
from tokentilt.store.keys import Recipe
from tokentilt.store.metadata import Limits, RunMetadata, StudyRecord
from tokentilt.store.records import CellRecord
from tokentilt.store.results import read_tables, write_tables
from tokentilt.store.tables import shaped
from tokentilt.store.tally import Event, tally_in
from tokentilt.study.jobs.job import Job
from tokentilt.study.limits import limits
from tokentilt.study.pins import pin
from tokentilt.study.plan import Plan


def _current(path: Path, recipe: Recipe, results: Path | None = None) -> dict[str, Any]:
    """The last guard against a stale or foreign file, such as one that changed during the run."""
    record = parquet.read_record(path) if path.suffix == ".parquet" else read_record(path)
    if not key_migrations.is_current(record.pop("key", None), recipe, results):
        raise InputError(f"{path} was not computed from the study as it is now. Run again to recompute it.")
    return record


def analyse(job: Job) -> None:
    from tokentilt.analysis import shortcuts
    from tokentilt.reduction import Reduction

    plan = job.plan
    runs = zip(plan.trainings, job.inputs["models"], strict=True)
    trained = {run: _current(path, plan.recipes.training(run)) for run, path in runs}
    files = dict(zip(plan.cells, job.inputs["attributions"], strict=True))
    models = [
        {**run._asdict(), **record["scores"], "untrained_head": record["untrained_head"]}
        | {"attention": plan.model(run.model).attention}
        for run, record in trained.items()
    ]
    cells = []
    for cell, path in files.items():
        record = _current(path, plan.recipes.attribution(cell), plan.study.results)
        if record.pop("weights") != digest(trained[plan.trained(cell.run)]["files"]):
            raise InputError(
                f"{path} explains other weights than the stored model has. Delete it and run again."
            )
        cells.append(CellRecord.from_file(path, record | cell._asdict()))
    notes = plan.left_out()
    of_datasets = {}
    for dataset, path in sorted(zip(plan.datasets, job.inputs["datasets"], strict=True)):
        record = of_datasets[dataset] = _current(path, plan.recipes.dataset(dataset))
        notes += [f"{dataset}: {note}." for note in record["notes"]]
    requests = {}
    for name, spec in plan.study.models.items():
        if isinstance(spec, Served):
            tally = tally_in(plan.study.results / layout.SERVED.format(model=name), spec.checkpoint, spec)
            requests[name] = tally.counts[Event.SENT]
            notes += [f"{name}: {note}" for note in [tally.note()] if note]
    following, finders = shortcuts.following_rows(trained), list[dict[str, Any]]()
    notes += shortcuts.warnings(following)
    for path, run in zip(job.inputs["phrases"], plan.reliances, strict=True):
        cautions = _current(path, plan.recipes.reliance(run))["cautions"]
        notes += [line for text in cautions if (line := f"{run.dataset}, reliance: {text}") not in notes]
    deletions = job.inputs["deletions"]
    for path, run in zip(deletions, plan.deletions, strict=True):
        _current(path, plan.recipes.faithfulness(run))

    def parts() -> Iterator[pd.DataFrame]:
        done = 0
        for _, group in groupby(plan.cells, lambda cell: (cell.dataset, cell.model)):
            paths = [files[cell] for cell in group]
            job.progress("files", done, len(plan.cells))
            done += len(paths)
            if len(rows := attributions.read(paths)):
                finders.extend(shortcuts.shortcut_rows(rows, following, plan.study.analysis))
                yield rows

    study = plan.study.model_dump(
        mode="json", include={"seeds", "datasets", "models", "explain"}, exclude_none=True
    )
    from_hub = {model: plan.checkpoint_file(model) for model in plan.study.models}
    metadata = RunMetadata(
        title=plan.file.name,
        cells=cells,
        notes=notes,
        study=StudyRecord(**study),
        swapped=[name for name in plan.models if plan.model(name).swap],
        requests=requests,
        limits=_limits(plan, of_datasets),
        roles=plan.roles,
        revisions={model: pin(plan.study.results, file) for model, file in from_hub.items() if file},
    )
    deleted = attributions.read(deletions) if deletions else None
    result = Reduction(plan.study.analysis, metadata, pd.DataFrame(models), deleted).of(parts())
    # The truth is added only now, so that no verdict or advice can depend on it.
    result.following, result.shortcuts = shaped("following", following), shaped("shortcuts", finders)
    if plan.reliances:
        result.phrases = shaped("phrases", attributions.read(job.inputs["phrases"]))
    with ledger.replacing(job.output.parents[1], ledger.TABLES) as draft:
        write_paper_tables(result, draft / "tables")
        write_tables(result, draft, job.step.key)


def _limits(plan: Plan, of_datasets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Limits]]:
    """Return by dataset and model the settings that would give each claim more texts."""
    found: dict[str, dict[str, Limits]] = {}
    for run in plan.trainings:
        record = of_datasets[run.dataset]
        of_run = limits(plan, run, record["sizes"]["test"], record["design"])
        found.setdefault(run.dataset, {})[run.model] = of_run
    return found


def report(job: Job) -> None:
    from tokentilt.report.page import write_report
    from tokentilt.report.text import as_text

    _current(job.input("analysis"), job.plan.recipes.analysis())
    result = read_tables(job.input("analysis").parents[1])
    with ledger.replacing(job.output.parent, ledger.REPORT) as draft:
        write_report(result, draft)
        write_record(draft / layout.REPORT, {"key": job.step.key, "summary": as_text(result, brief=True)})
