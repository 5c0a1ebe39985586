"""The jobs that explain a model's texts, and that test those explanations."""

import logging
import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pyarrow as pa

from tokentilt.core.cells import Cell, Run
from tokentilt.core.texts import Text
from tokentilt.datasets.splits import Splits, sample_size
from tokentilt.run import deletion
from tokentilt.run.reference import reference
from tokentilt.run.runner import Runner
from tokentilt.run.sanity import SanityTests
from tokentilt.store import attributions, layout, parquet
from tokentilt.store.files import DamagedFileError, digest, read_record
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.job import Job

log = logging.getLogger(__name__)


def texts_of(job: Job, dataset: str = "dataset") -> tuple[list[Text], Splits, str]:
    """The test texts in sampling order, their dataset, and the digest of the model's weights."""
    splits, record = Splits.load(job.input(dataset), only=["test"]), read_record(job.input("model"))
    return opening.relabel(splits.test, record["class_order"]), splits, digest(record["files"])


def only(folder: Path) -> Path:
    """A folder of saved work, rid of the siblings that earlier settings left."""
    for sibling in folder.parent.glob("*"):
        if sibling != folder:
            shutil.rmtree(sibling, ignore_errors=True)
    return folder


def attribute(job: Job) -> None:
    plan, cell = job.plan, job.step.subject
    if job.inputs["same_as"] and not read_record(job.input("model")).get("seed_matters", True):
        log.info("the seed cannot matter, so the first seed's scores are taken")
        rows, record = parquet.read(job.input("same_as")), parquet.read_record(job.input("same_as"))
        return parquet.write(
            job.output, attributions.fill(rows, seed=cell.seed), record | {"key": job.step.key}
        )

    texts, splits, weights = texts_of(job)
    sharers = plan.sharers(cell)
    cells = sharers if cell == sharers[0] else [cell]
    runner = Runner(
        lambda: opening.open_engine(job),
        texts,
        {other.method: plan.methods[other.method] for other in cells},
        cell.run,
        splits.design,
        plan.study.explain.stability,
        {
            other.method: only(job.saved_work(layout.SHARDS, other) / digest(plan.scores_key(other), weights))
            for other in cells
        },
    )
    counts = {other.method: sample_size(texts, plan.instances(other)) for other in cells}
    runner.extend(counts, job.progress)
    rows, record = runner.rows(cell.method, counts[cell.method])
    parquet.write(job.output, rows, {**record, "key": job.step.key, "weights": weights})


def faithfulness(job: Job) -> None:
    """Each part is saved under its own key, so that a new method measures only itself."""
    plan, run = job.plan, job.step.subject
    analysis = plan.study.analysis
    texts, _, weights = texts_of(job)
    texts = texts[: sample_size(texts, analysis.faithfulness.instances)]
    sanity = cache(lambda: SanityTests(opening.open_engine(job), texts[: analysis.sanity], run.seed))

    def method_tests(cell: Cell, file: Path) -> pa.Table:
        rows = attributions.read([file])
        tables = [deletion.deletion_tests(opening.open_engine(job), texts, rows, analysis, cell)]
        if analysis.sanity:
            tables.append(sanity().of(plan.methods[cell.method], cell))
        return pa.concat_tables(tables)

    names, tables = plan.methods_of(run.dataset, run.model), []
    for name, file in zip(names, job.inputs["attributions"], strict=True):
        cell = Cell(run.dataset, run.model, run.seed, name)
        key = digest(plan.attribute_key(cell), plan.deletion_settings(), weights)
        tables.append(
            _saved(job.saved_work(layout.DELETION_PARTS, cell) / key, partial(method_tests, cell, file))
        )
        job.progress("methods", len(tables), len(names))
    folder = job.saved_work(layout.REFERENCE, run) / digest(plan.reference_key(run), weights)
    tables.append(_saved(folder, partial(_reference, job, run)))
    parquet.write(job.output, pa.concat_tables(tables), {"key": job.step.key})


def _reference(job: Job, run: Run) -> pa.Table:
    texts, _, _ = texts_of(job, "probe" if job.inputs["probe"] else "dataset")
    probed, count = job.plan.referenced(run)
    texts, target = texts[: sample_size(texts, count)], job.plan.study.explain.target
    return reference(opening.open_engine(job), texts, probed, target, job.progress)


def _saved(folder: Path, compute: Callable[[], pa.Table]) -> pa.Table:
    file = only(folder) / "part.parquet"
    try:
        return parquet.read(file).replace_schema_metadata()
    except DamagedFileError:  # or not there yet
        table = compute()
        parquet.write(file, table, {})
        return table
