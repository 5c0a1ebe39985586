"""The job that finds the phrases that one model relies on."""

import dataclasses

import pyarrow as pa

from tokentilt.phrases.options import search_options
from tokentilt.relying import cautions
from tokentilt.relying.search import search
from tokentilt.run.preparation import Prepared, applicable
from tokentilt.store import layout, parquet
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.explaining import texts_of
from tokentilt.study.jobs.job import Job


def reliance(job: Job) -> None:
    """It has no time limit, so that a study's table does not depend on the machine."""
    plan, run, model = job.plan, job.step.subject, opening.open_model(job)
    texts, _ = texts_of(job)
    unlabelled = [dataclasses.replace(text, label=None) for text in texts]  # the accuracy is known already
    options = search_options(dict(plan.study.reliance or ()), job.progress.notes)
    if options.phrases and model.server:  # a verdict takes no reply that the study's other runs have stored
        model = dataclasses.replace(
            model, engine=model.engine.for_backend(model.engine.backend), work_folder=None
        )
    prepared = Prepared(model, unlabelled, applicable(model.engine, plan.finders, job.progress.notes))
    folder = job.keyed_work(layout.RELIANCE_PARTS, run, plan.recipes.training(run).key)
    result = search([prepared], options, job.progress, folder)
    phrases = pa.Table.from_pandas(result.phrases.assign(**run._asdict()), preserve_index=False)
    record = {"key": job.step.key, "weights": job.weights, "about": result.about}
    parquet.write(job.output, phrases, record | {"cautions": list(cautions.cautions(result))})
