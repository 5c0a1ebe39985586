"""The jobs that explain a model's texts, and that test those explanations."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tokentilt.core.cells import Cell
from tokentilt.core.documents import Document
from tokentilt.core.texts import Design
from tokentilt.datasets.shuffle import design_by_unit
from tokentilt.datasets.splits import Splits, sample_size
from tokentilt.diagnostics import catalogue
from tokentilt.diagnostics.base import Row, Subject
from tokentilt.diagnostics.position import Position
from tokentilt.engine.core import Engine
from tokentilt.methods.best import BEST, best_ranking
from tokentilt.methods.reference import REFERENCE, reference_method
from tokentilt.run.evidence import Evidence, reference_rows
from tokentilt.run.explaining import model_inputs
from tokentilt.run.lengths import check_lengths
from tokentilt.run.resuming import open_cache
from tokentilt.run.runner import Runner
from tokentilt.store import attributions, evidence, layout, parquet
from tokentilt.store.files import read_record
from tokentilt.store.locks import locked
from tokentilt.study import limits
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.job import Job

log = logging.getLogger(__name__)

_PART = "part.parquet"


def documents_of(job: Job, dataset: str = "dataset") -> tuple[list[Document], Design]:
    """Return an input's test documents in sampling order, with the model's labels, and their design."""
    splits = Splits.load(job.input(dataset), only=["test"])
    documents = opening.relabel(splits.test, read_record(job.input("model"))["class_order"])
    return documents, design_by_unit(splits.design, job.plan.unit)


def attribute(job: Job) -> None:
    """Store one cell's scores: those of the first seed if the seed cannot matter, or else new ones."""
    if job.inputs["same_as"] and not read_record(job.input("model")).get("seed_matters", True):
        _copy_first_seed(job)
    else:
        _explain_cell(job)


def _copy_first_seed(job: Job) -> None:
    """Store the first seed's scores under this cell's seed and key."""
    log.info("the seed cannot matter, so the first seed's scores are taken")
    rows = attributions.fill(parquet.read(job.input("same_as")), seed=job.step.subject.seed)
    record = parquet.read_record(job.input("same_as"))
    parquet.write(job.output, rows, record | {"key": job.step.key})


def _explain_cell(job: Job) -> None:
    """Compute and store a cell's scores. The first of some cells that share work saves the others' too."""
    plan = job.plan
    cell = job.step.subject
    documents, design = documents_of(job)
    sharers = plan.sharers(cell)
    cells = sharers if cell == sharers[0] else [cell]
    chosen = {one.method: plan.methods[one.method] for one in cells}
    folders = {
        one.method: job.keyed_work(layout.SHARDS, one, plan.recipes.attribution(one).scores.key)
        for one in cells
    }
    counts = {one.method: sample_size(documents, plan.instances(one)) for one in cells}
    sample = documents[: max(counts.values())]
    reruns = plan.study.explain.stability
    runner = Runner(_engine_opener(job, sample), documents, chosen, cell.run, design, reruns, folders)
    if runner.shards[cell.method].done < counts[cell.method]:
        check_lengths(runner.engine, sample, chosen, job.progress.note)
    runner.extend(counts, job.progress)
    rows, record = runner.rows(cell.method, counts[cell.method])
    parquet.write(job.output, rows, {**record, "key": job.step.key, "weights": job.weights})


def faithfulness(job: Job) -> None:
    """Measure and store one run's evidence: the tests of its methods, and those of the model itself."""
    plan = job.plan
    run = job.step.subject
    documents, design = documents_of(job)
    sample = documents[: sample_size(documents, plan.study.analysis.faithfulness.instances)]
    runner = Runner(_engine_opener(job, sample), sample, plan.methods, run)
    tables = _tests_of_methods(job, runner)

    model = replace(opening.open_model(job), engine=runner.engine)
    subject = Subject(model, documents, run, design, plan.model(run.model).swap, partial(_reference, job))
    for diagnostic in catalogue.routine(subject.setup):
        diagnosed = diagnostic.texts_for(subject.setup, limits.diagnosed(plan, run))
        tables.append(catalogue.measure(diagnostic, subject, diagnosed))
    _, referenced = plan.referenced(run)
    if referenced:
        tables.append(catalogue.measure(Position(), subject, referenced))
        if plan.unit != "token":
            tables.append(_tests_of_best_rankings(job, sample[:referenced]))
    parquet.write(job.output, evidence.joined(tables), {"key": job.step.key})


def _tests_of_methods(job: Job, runner: Runner) -> list[pa.Table]:
    """Return each method's sanity and deletion tests on the runner's documents.

    They are saved under the method's own key, so that a new method measures only itself.
    """
    plan = job.plan
    run = job.step.subject
    names = plan.methods_of(run.dataset, run.model)
    files = {}
    for name in names:
        cell = Cell(run.dataset, run.model, run.seed, name)
        keys = (plan.recipes.attribution(cell).key, plan.recipes.evidence.key)
        files[name] = job.keyed_work(layout.DELETION_PARTS, cell, *keys) / _PART
    tests = Evidence(runner, plan.study.analysis, files)
    count = len(runner.documents)
    tables = []
    for name, scores_file in zip(names, job.inputs["attributions"], strict=True):
        tests.extend(name, count, attributions.read([scores_file]))
        tables.append(tests.of(name, count))
        job.progress("methods", len(tables), len(names))
    return tables


def _tests_of_best_rankings(job: Job, documents: list[Document]) -> pa.Table:
    """Find the best possible ranking of each document's units, and return its deletion tests."""
    plan = job.plan
    run = job.step.subject
    keys = (plan.recipes.reference(run).key, plan.recipes.evidence.key)
    folder = job.keyed_work(layout.BEST_RANKINGS, run, *keys)
    method = best_ranking(plan.study.explain.target, plan.study.analysis)
    opener = _engine_opener(job, documents)
    runner = Runner(opener, documents, {BEST: method}, run, folders={BEST: folder / "scores"})
    count = len(documents)
    runner.extend({BEST: count}, job.progress)
    rows, _ = runner.rows(BEST, count)
    tests = Evidence(runner, plan.study.analysis, {BEST: folder / _PART})
    tests.extend(BEST, count, attributions.to_frame([rows]))
    return tests.of(BEST, count)


def _reference(job: Job, wanted: int) -> Iterator[Row]:
    """Return the model's own Shapley values on about `wanted` documents, of any shuffled control."""
    plan = job.plan
    run = job.step.subject
    folder = job.keyed_work(layout.REFERENCE, run, plan.recipes.reference(run).key)
    documents, _ = documents_of(job, "probe" if job.inputs["probe"] else "dataset")
    referenced_run, _ = plan.referenced(run)
    method = reference_method(plan.study.explain.target, plan.unit)
    count = sample_size(documents, wanted)
    opener = _engine_opener(job, documents[:count])
    runner = Runner(opener, documents, {REFERENCE: method}, referenced_run, folders={REFERENCE: folder})
    runner.extend({REFERENCE: count}, job.progress)
    return reference_rows(runner, count)


def _engine_opener(job: Job, documents: list[Document]) -> Callable[[], Engine]:
    """Return the function that a runner calls for its engine, once there is work on these documents."""
    return partial(_open_engine, job, documents)


def _open_engine(job: Job, documents: list[Document]) -> Engine:
    """Return the job's engine with the study's options, and with any generated answers to the documents."""
    explain = job.plan.study.explain
    model = opening.open_model(job)
    engine = model.engine.with_options(unit=job.plan.unit, windows=explain.windows, foil=explain.foil)
    engine.target.check(explain.target)
    if engine.target.generates:
        _share_answers(job, engine, documents)
    return engine


def _share_answers(job: Job, engine: Engine, documents: list[Document]) -> None:
    """Put the model's answers to these documents into the engine's cache, from a store that all jobs share.

    The first job that needs an answer generates it, so all methods explain the same one on any machine.
    """
    assert job.step.run is not None
    run = job.plan.trained(job.step.run)
    model_key = read_record(job.input("model"))["key"]  # as it is stored, whichever release wrote it
    folder = job.keyed_work(layout.ANSWERS, run, model_key, job.plan.study.explain.precision)
    own_cache = engine.cache
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / "lock", timeout=-1), closing(open_cache(folder)) as shared_cache:
        engine.cache = shared_cache
        try:
            for done, document in enumerate(documents):
                job.progress("answers", done, len(documents))
                model_inputs(engine, [document])  # which generates its answer, unless that is cached
            own_cache.take_over(shared_cache)
        finally:
            engine.cache = own_cache
