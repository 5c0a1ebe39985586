"""The jobs that reduce a study's files to tables, figures and the report."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.config.models import Served
from tokentilt.core.cells import Run
from tokentilt.core.notes import Note, distinct
from tokentilt.report.papers import write_paper_tables
from tokentilt.store import attributions, layout, ledger, migrations
from tokentilt.store.files import write_record
from tokentilt.store.metadata import Limits, RunMetadata, StudyRecord
from tokentilt.store.records import CellRecord
from tokentilt.store.request_counter import Event, RequestCounter, counter_in
from tokentilt.store.results import read_tables, write_tables
from tokentilt.store.tables import shaped
from tokentilt.study.jobs.job import Job
from tokentilt.study.limits import limits
from tokentilt.study.pins import pin
from tokentilt.study.plan import Plan
from tokentilt.study.table_files import table_files


def _stored_record(job: Job, path: Path) -> dict[str, Any]:
    """Return the metadata stored in an input, without its key and the digest of its model's weights."""
    record = job.staleness.record(path.relative_to(job.plan.study.results).as_posix())
    assert record is not None  # it was read when the inputs were found to be up to date
    return {name: value for name, value in record.items() if name not in ("key", "weights")}


def analyse(job: Job) -> None:
    """Compute a study's result tables from its models' records, scores and evidence, and write them.

    For datasets with a planted shortcut, two more tables say whether each model follows the shortcut, and
    whether each method finds it.
    """
    from tokentilt.analysis import shortcuts
    from tokentilt.reduction import Reduction
    from tokentilt.report.record import about

    plan = job.plan
    runs = zip(plan.trainings, job.inputs["models"], strict=True)
    trained = {run: _stored_record(job, path) for run, path in runs}
    following = shortcuts.following_rows(trained)
    prepared = sorted(zip(plan.datasets, job.inputs["datasets"], strict=True))
    dataset_records = {dataset: _stored_record(job, path) for dataset, path in prepared}
    metadata = _metadata(job, dataset_records)
    metadata.notes += [*shortcuts.notes(following), *_cautions_of_reliance(job)]
    found_shortcuts: list[dict[str, Any]] = []

    def parts() -> Iterator[pd.DataFrame]:
        """Yield the scores of one dataset and model at a time.

        On the way, add rows to `found_shortcuts` on how well each method finds any planted shortcut.
        """
        for rows in _attributions(job):
            found_shortcuts.extend(shortcuts.shortcut_rows(rows, following, plan.study.analysis))
            yield rows

    models = _models(plan, trained, dataset_records)
    result = Reduction(plan.study.analysis, metadata, models, _evidence(job)).of(parts())
    # The tables on planted shortcuts are ground truth. They are added only now, so that no verdict or advice
    # can depend on them.
    result.following = shaped("following", following)
    result.shortcuts = shaped("shortcuts", found_shortcuts)
    if plan.reliances:
        result.phrases = shaped("phrases", attributions.read(job.inputs["phrases"]))
    with ledger.replacing(job.output.parents[1], ledger.TABLES) as draft:
        declared = table_files(plan)
        write_paper_tables(result, draft / "tables", even_if_empty=declared)
        write_tables(result, about(result.metadata), draft, job.step.key, even_if_empty=declared)


def _attributions(job: Job) -> Iterator[pd.DataFrame]:
    """Yield the scores of one dataset and model at a time, so that a large study fits into memory."""
    files = dict(zip(job.plan.cells, job.inputs["attributions"], strict=True))
    done = 0
    for _, cells in groupby(files, lambda cell: (cell.dataset, cell.model)):
        paths = [files[cell] for cell in cells]
        job.progress("files", done, len(files))
        done += len(paths)
        rows = attributions.read(paths)
        if len(rows):
            yield rows


def _evidence(job: Job) -> pd.DataFrame | None:
    """Return all runs' evidence (deletion tests, diagnostics) as one table, or None if the study has none."""
    files = job.inputs["deletions"]
    return attributions.read(files) if files else None


def _models(
    plan: Plan, trained: dict[Run, dict[str, Any]], dataset_records: dict[str, dict[str, Any]]
) -> pd.DataFrame:
    """Return the `models` table, with each run's test scores, from the records of the `train` jobs."""
    rows = []
    for run, record in trained.items():
        kind = {"untrained_head": record["untrained_head"], "attention": plan.model(run.model).attention}
        scores = migrations.upgrade_test_scores(record["scores"], dataset_records[run.dataset]["design"])
        rows.append(run._asdict() | scores | kind)
    return pd.DataFrame(rows)


def _metadata(job: Job, dataset_records: dict[str, dict[str, Any]]) -> RunMetadata:
    """Collect a study's metadata for its report: settings, cell records, notes and counts of requests."""
    plan = job.plan
    files = zip(plan.cells, job.inputs["attributions"], strict=True)
    cells = [CellRecord.from_file(path, _stored_record(job, path) | cell._asdict()) for cell, path in files]
    notes = plan.left_out()
    for dataset, record in dataset_records.items():
        notes += [note.about(dataset) for note in migrations.notes_of_dataset(record)]
    counters = _request_counters(plan)
    for name, counter in counters.items():
        for incomplete in counter.notes():
            notes.append(incomplete.about(name))
    study = plan.study.model_dump(mode="json", include=set(StudyRecord.model_fields), exclude_none=True)
    return RunMetadata(
        title=plan.file.name,
        cells=cells,
        notes=notes,
        study=StudyRecord(**study),
        swapped=[name for name in plan.models if plan.model(name).swap],
        requests={name: counter.counts[Event.SENT] for name, counter in counters.items()},
        limits=_limits(plan, dataset_records),
        roles=plan.roles,
        revisions={model: commits for model in plan.study.models if (commits := _commits(plan, model))},
    )


def _commits(plan: Plan, model: str) -> str:
    """Return the commit of a model on the Hub, or those of its seeds' checkpoints; "" for a local model."""
    files = dict.fromkeys(plan.checkpoint_file(model, seed) for seed in plan.study.seeds)
    return ", ".join(filter(None, (pin(plan.study.results, file) for file in files if file)))


def _request_counters(plan: Plan) -> dict[str, RequestCounter]:
    """Return the stored count of requests for each served model, by its name."""
    counters = {}
    for name, spec in plan.study.models.items():
        if isinstance(spec, Served):
            folder = plan.study.results / layout.SERVED.format(model=name)
            counters[name] = counter_in(folder, spec.checkpoint, spec)
    return counters


def _cautions_of_reliance(job: Job) -> list[Note]:
    """Return the warnings that the `reliance` jobs stored, such as that a search was cut short, as notes.

    A warning that several models or seeds of a dataset share is given once.
    """
    notes = []
    for path, run in zip(job.inputs["phrases"], job.plan.reliances, strict=True):
        cautions = _stored_record(job, path)["cautions"]
        notes += [Note("reliance_caution", dataset=run.dataset, caution=caution) for caution in cautions]
    return distinct(notes)


def _limits(plan: Plan, dataset_records: dict[str, dict[str, Any]]) -> dict[str, dict[str, Limits]]:
    """Return, by dataset and model, the settings that a user should raise to run the tests on more texts.

    `dataset_records` has the stored metadata of each prepared dataset, by name.
    """
    found: dict[str, dict[str, Limits]] = {}
    for run in plan.trainings:
        record = dataset_records[run.dataset]
        of_run = limits(plan, run, record["sizes"]["test"], record["design"])
        found.setdefault(run.dataset, {})[run.model] = of_run
    return found


def report(job: Job) -> None:
    """Write the figures, the page and the summary from a study's stored tables."""
    from tokentilt.report.page import write_report
    from tokentilt.report.text import as_text

    result = read_tables(job.input("analysis").parents[1])
    with ledger.replacing(job.output.parent, ledger.REPORT) as draft:
        write_report(result, draft)
        write_record(draft / layout.REPORT, {"key": job.step.key, "summary": as_text(result, brief=True)})
