"""The job that finds the phrases that one model relies on."""

from dataclasses import replace

import pyarrow as pa

from tokentilt.phrases.options import search_options
from tokentilt.relying import cautions
from tokentilt.relying.search import search
from tokentilt.run.preparation import Prepared, applicable
from tokentilt.store import layout, parquet
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.explaining import documents_of
from tokentilt.study.jobs.job import Job


def reliance(job: Job) -> None:
    """Find and test the phrases that one run's model relies on, and store their table.

    It has no time limit, so that a study's table does not depend on the machine.
    """
    plan = job.plan
    run = job.step.subject
    model = opening.open_model(job)
    documents, _ = documents_of(job)
    # Labels would only serve to measure the accuracy, which the `train` job has done already.
    unlabelled = [replace(document, label=None) for document in documents]
    options = search_options(dict(plan.study.reliance or ()), job.progress.notes)
    # A verdict on phrases that the user named must rest on the server's present replies. So it does not use
    # the cache that the study's other jobs have filled.
    if options.phrases and model.server:
        with_empty_cache = model.engine.for_backend(model.engine.backend)
        model = replace(model, engine=with_empty_cache, work_folder=None)
    prepared = Prepared(model, unlabelled, applicable(model.engine, plan.finders, job.progress.notes))
    folder = job.keyed_work(layout.RELIANCE_PARTS, run, plan.recipes.training(run).key)
    result = search([prepared], options, job.progress, folder)
    phrases = pa.Table.from_pandas(result.phrases.assign(**run._asdict()), preserve_index=False)
    record = {
        "key": job.step.key,
        "weights": job.weights,
        "about": result.about,
        "cautions": list(cautions.cautions(result)),
    }
    parquet.write(job.output, phrases, record)
