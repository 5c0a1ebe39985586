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


def texts_of(job: Job, dataset: str = "dataset") -> tuple[list[Document], Design]:
    """The test texts in sampling order, labelled by the model's classes."""
    splits = Splits.load(job.input(dataset), only=["test"])
    texts = opening.relabel(splits.test, read_record(job.input("model"))["class_order"])
    return texts, design_by_unit(splits.design, job.plan.unit)


def attribute(job: Job) -> None:
    plan, cell = job.plan, job.step.subject
    if job.inputs["same_as"] and not read_record(job.input("model")).get("seed_matters", True):
        log.info("the seed cannot matter, so the first seed's scores are taken")
        rows, record = parquet.read(job.input("same_as")), parquet.read_record(job.input("same_as"))
        parquet.write(job.output, attributions.fill(rows, seed=cell.seed), record | {"key": job.step.key})
        return

    (texts, design), sharers = texts_of(job), plan.sharers(cell)
    cells = sharers if cell == sharers[0] else [cell]
    chosen = {other.method: plan.methods[other.method] for other in cells}
    folders = {
        one.method: job.keyed_work(layout.SHARDS, one, plan.recipes.attribution(one).scores.key)
        for one in cells
    }
    counts = {other.method: sample_size(texts, plan.instances(other)) for other in cells}
    engine = _engine(job, texts[: max(counts.values())])
    runner = Runner(engine, texts, chosen, cell.run, design, plan.study.explain.stability, folders)
    if runner.shards[cell.method].done < counts[cell.method]:
        check_lengths(runner.engine, texts[: max(counts.values())], chosen, job.progress.note)
    runner.extend(counts, job.progress)
    rows, record = runner.rows(cell.method, counts[cell.method])
    parquet.write(job.output, rows, {**record, "key": job.step.key, "weights": job.weights})


def faithfulness(job: Job) -> None:
    """Each method's tests are saved under their own key, so that a new method measures only itself."""
    plan, run = job.plan, job.step.subject
    analysis, names = plan.study.analysis, plan.methods_of(run.dataset, run.model)
    texts, design = texts_of(job)
    count, files, tables = sample_size(texts, analysis.faithfulness.instances), {}, []
    for cell in (Cell(run.dataset, run.model, run.seed, name) for name in names):
        key = plan.recipes.attribution(cell).key, plan.recipes.evidence.key
        files[cell.method] = job.keyed_work(layout.DELETION_PARTS, cell, *key) / _PART
    tests = Evidence(Runner(_engine(job, texts[:count]), texts[:count], plan.methods, run), analysis, files)
    for name, file in zip(names, job.inputs["attributions"], strict=True):
        tests.extend(name, count, attributions.read([file]))
        tables.append(tests.of(name, count))
        job.progress("methods", len(tables), len(names))
    model = replace(opening.open_model(job), engine=tests.runner.engine)
    subject = Subject(model, texts, run, design, plan.model(run.model).swap, partial(_reference, job))
    for diagnostic in catalogue.routine(subject.setup):
        diagnosed = diagnostic.texts_for(subject.setup, limits.diagnosed(plan, run))
        tables.append(catalogue.measure(diagnostic, subject, diagnosed))
    if referenced := plan.referenced(run)[1]:
        tables.append(catalogue.measure(Position(), subject, referenced))
        if plan.unit != "token":
            tables.append(_best_rankings(job, texts[: min(count, referenced)]))
    parquet.write(job.output, evidence.joined(tables), {"key": job.step.key})


def _best_rankings(job: Job, texts: list[Document]) -> pa.Table:
    plan, run = job.plan, job.step.subject
    folder = job.keyed_work(
        layout.BEST_RANKINGS, run, plan.recipes.reference(run).key, plan.recipes.evidence.key
    )
    method = best_ranking(plan.study.explain.target, plan.study.analysis)
    runner = Runner(_engine(job, texts), texts, {BEST: method}, run, folders={BEST: folder / "scores"})
    runner.extend({BEST: len(texts)}, job.progress)
    tests = Evidence(runner, plan.study.analysis, {BEST: folder / _PART})
    tests.extend(BEST, len(texts), attributions.to_frame([runner.rows(BEST, len(texts))[0]]))
    return tests.of(BEST, len(texts))


def _reference(job: Job, count: int) -> Iterator[Row]:
    run = job.step.subject
    folder = job.keyed_work(layout.REFERENCE, run, job.plan.recipes.reference(run).key)
    texts, _ = texts_of(job, "probe" if job.inputs["probe"] else "dataset")
    probed, _ = job.plan.referenced(run)
    method, count = reference_method(job.plan.study.explain.target, job.plan.unit), sample_size(texts, count)
    runner = Runner(
        _engine(job, texts[:count]), texts, {REFERENCE: method}, probed, folders={REFERENCE: folder}
    )
    runner.extend({REFERENCE: count}, job.progress)
    return reference_rows(runner, count)


def _engine(job: Job, texts: list[Document]) -> Callable[[], Engine]:
    """It is opened once there is work to do on these texts."""

    def opened() -> Engine:
        explain = job.plan.study.explain
        engine = opening.open_model(job).engine.with_options(
            unit=job.plan.unit, windows=explain.windows, foil=explain.foil
        )
        engine.target.check(explain.target)
        if engine.target.generates:
            _share_answers(job, engine, texts)
        return engine

    return opened


def _share_answers(job: Job, engine: Engine, texts: list[Document]) -> None:
    """The first job that needs an answer generates it, so all methods explain the same one on any machine."""
    assert job.step.run is not None
    run = job.plan.trained(job.step.run)
    model_key = read_record(job.input("model"))["key"]  # as it is stored, whichever release wrote it
    folder = job.keyed_work(layout.ANSWERS, run, model_key, job.plan.study.explain.precision)
    own = engine.cache
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / "lock", timeout=-1), closing(open_cache(folder)) as stored:
        engine.cache = stored
        try:
            for done, text in enumerate(texts):
                job.progress("answers", done, len(texts))
                model_inputs(engine, [text])
            own.take_over(stored)
        finally:
            engine.cache = own
