"""The jobs that explain a model's texts, and that test those explanations."""

import logging
import shutil
from pathlib import Path

import pyarrow as pa

from tokentilt.core.cells import Cell, Run
from tokentilt.core.texts import Text
from tokentilt.datasets.splits import Splits, sample_size
from tokentilt.methods.reference import REFERENCE, reference_method
from tokentilt.run.evidence import Evidence, reference_evidence
from tokentilt.run.runner import Runner
from tokentilt.store import attributions, layout, parquet
from tokentilt.store.files import digest, if_sound, read_record
from tokentilt.store.keys import tests_key
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.job import Job

log = logging.getLogger(__name__)

_PART = "part.parquet"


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
        lambda: opening.open_model(job).engine,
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
    """Each method's tests are saved under their own key, so that a new method measures only itself."""
    plan, run = job.plan, job.step.subject
    analysis, names = plan.study.analysis, plan.methods_of(run.dataset, run.model)
    texts, _, weights = texts_of(job)
    count, files, tables = sample_size(texts, analysis.faithfulness.instances), {}, []
    for name in names:
        cell = Cell(run.dataset, run.model, run.seed, name)
        key = digest(plan.attribute_key(cell), tests_key(analysis), weights)
        files[name] = only(job.saved_work(layout.DELETION_PARTS, cell) / key) / _PART
    tests = Evidence(
        Runner(lambda: opening.open_model(job).engine, texts[:count], plan.methods, run), analysis, files
    )
    for name, file in zip(names, job.inputs["attributions"], strict=True):
        tests.extend(name, count, attributions.read([file]))
        tables.append(tests.of(name, count))
        job.progress("methods", len(tables), len(names))
    parquet.write(job.output, pa.concat_tables([*tables, _reference(job, run)]), {"key": job.step.key})


def _reference(job: Job, run: Run) -> pa.Table:
    texts, _, weights = texts_of(job, "probe" if job.inputs["probe"] else "dataset")
    folder = only(job.saved_work(layout.REFERENCE, run) / digest(job.plan.reference_key(run), weights))
    if of_version_2 := if_sound(parquet.read, folder / _PART):
        return of_version_2.replace_schema_metadata()
    (probed, count), chosen = (
        job.plan.referenced(run),
        {REFERENCE: reference_method(job.plan.study.explain.target)},
    )
    runner = Runner(
        lambda: opening.open_model(job).engine, texts, chosen, probed, folders={REFERENCE: folder}
    )
    runner.extend({REFERENCE: sample_size(texts, count)}, job.progress)
    return reference_evidence(runner, REFERENCE, sample_size(texts, count))
