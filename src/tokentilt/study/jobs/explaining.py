"""The jobs that explain a model's texts, and that test those explanations."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tokentilt.core.cells import Cell
from tokentilt.core.documents import Document, Focus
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
from tokentilt.run.instances import with_each_focus
from tokentilt.run.lengths import check_lengths
from tokentilt.run.resuming import open_cache
from tokentilt.run.runner import Runner
from tokentilt.store import attributions, evidence, layout, parquet
from tokentilt.store.files import read_record
from tokentilt.store.locks import locked
from tokentilt.study import limits
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.job import Job
from tokentilt.study.jobs.seeds import same_under_another_seed

log = logging.getLogger(__name__)

_PART = "part.parquet"


def documents_of(job: Job, dataset: str = "dataset") -> tuple[list[Document], Design]:
    """Return the test documents of a job's dataset in the order in which they are sampled, and their design.

    `dataset` names the job's input: "dataset", or "probe" for the shuffled control. The labels are converted
    from the dataset's class numbers to the model's. A text with several instances is returned once for each.
    """
    splits = Splits.load(job.input(dataset), only=["test"])
    record = read_record(job.input("model"))
    documents = opening.relabel(splits.test, record["class_order"])
    if found := record.get("instances"):
        spans = [[Focus.from_json(stored) for stored in of_text] for of_text in found]
        documents = with_each_focus(documents, spans)
    return documents, design_by_unit(splits.design, job.plan.unit)


def attribute(job: Job) -> None:
    """Write one cell's attribution file."""
    with same_under_another_seed(job) as same:
        if same is None:
            _explain_cell(job)
        else:
            rows = attributions.fill(parquet.read(same), seed=job.step.subject.seed)
            parquet.write(job.output, rows, parquet.read_record(same) | {"key": job.step.key})


def _explain_cell(job: Job) -> None:
    """Compute one cell's scores, resuming from any saved shards, and write its attribution file."""
    plan = job.plan
    cell = job.step.subject
    name = cell.method
    documents, design = documents_of(job)
    count = sample_size(documents, plan.instances(cell))
    chosen = {name: plan.methods[name]}
    folder = job.keyed_work(layout.SHARDS, cell, plan.recipes.attribution(cell).scores.key)
    opener = _engine_opener(job, documents[:count])
    runner = Runner(opener, documents, chosen, cell.run, design, plan.study.explain.stability, {name: folder})
    # This check loads the model, so it is skipped if all the scores are saved already.
    if runner.shards[name].done < count:
        check_lengths(runner.engine, documents[:count], chosen, job.progress.note)
    runner.extend({name: count}, job.progress)
    rows, record = runner.rows(name, count)
    parquet.write(job.output, rows, {**record, "key": job.step.key, "weights": job.weights})


def faithfulness(job: Job) -> None:
    """Measure one run's evidence, and write it to one parquet file.

    The evidence is each method's deletion and sanity tests, the diagnostics of the model, and its reference
    Shapley values. For units above tokens, it also has the deletion tests of the best possible ranking.
    """
    plan = job.plan
    run = job.step.subject
    documents, design = documents_of(job)
    sample = documents[: sample_size(documents, plan.study.analysis.faithfulness.instances)]
    runner = Runner(_engine_opener(job, sample), sample, plan.methods, run)
    tables = _tests_of_methods(job, runner)

    model = replace(opening.open_model(job), engine=runner.engine)
    subject = Subject(model, documents, run, design, plan.model(run.model).swap, partial(_reference, job))
    for diagnostic in catalogue.routine(subject.setup):
        text_count = diagnostic.texts_for(subject.setup, limits.diagnosed(plan, run))
        tables.append(catalogue.measure(diagnostic, subject, text_count))
    _, reference_texts = plan.referenced(run)
    if reference_texts:
        # The diagnostic of position is what computes the reference, by calling `_reference`.
        tables.append(catalogue.measure(Position(), subject, reference_texts))
        if plan.unit != "token":
            tables.append(_tests_of_best_rankings(job, sample[:reference_texts]))
    parquet.write(job.output, evidence.joined(tables), {"key": job.step.key})


def _tests_of_methods(job: Job, runner: Runner) -> list[pa.Table]:
    """Run the sanity and deletion tests on the runner's documents, and return a table for each method.

    Each method's results are saved under its own key, so adding a method does not repeat the others' tests.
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
    """Compute the reference, which is the model's own Shapley values, and return a row for each token.

    It uses about `wanted` documents, since a group is never split. They come from the dataset's shuffled
    control if it has one, and else from the dataset itself.
    """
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
    """Return a function that opens the job's engine, so that the model is loaded only if there is work."""
    return partial(_open_engine, job, documents)


def _open_engine(job: Job, documents: list[Document]) -> Engine:
    """Load the job's model, and return its engine with the study's unit, windows and foil.

    If the model generates the answers that are explained, its answers to `documents` are put into the cache.
    """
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
