"""The job that finds the phrases that one model relies on."""

import dataclasses

import pyarrow as pa

from tokentilt.phrases import wording
from tokentilt.phrases.models import line_up
from tokentilt.phrases.search import search
from tokentilt.run.inputs import applicable
from tokentilt.run.opening import LoadedModel
from tokentilt.store import layout, parquet
from tokentilt.store.files import digest
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.explaining import only, texts_of
from tokentilt.study.jobs.job import Job


def reliance(job: Job) -> None:
    """It has no time limit, so that a study's table does not depend on the machine."""
    plan, run, notes = job.plan, job.step.subject, list[str]()
    assert plan.study.reliance
    texts, _, weights = texts_of(job)
    engine = opening.open_engine(job)
    folder = only(job.saved_work(layout.RELIANCE_PARTS, run) / digest(plan.train_key(run), weights))
    entry = LoadedModel(engine, run.model, False, []), applicable(engine.task, plan.finders, notes)
    compared, classes = line_up([entry], notes, folder)
    found = search(
        compared,
        classes,
        [dataclasses.replace(text, label=None) for text in texts],  # the accuracy is known already
        plan.study.reliance,
        seed=run.seed,
        minutes=None,
        notes=notes,
        progress=job.progress,
        work_folder=folder,
    )
    phrases = pa.Table.from_pandas(found.phrases.assign(**run._asdict()), preserve_index=False)
    record = {"key": job.step.key, "weights": weights, "about": found.about}
    parquet.write(job.output, phrases, record | {"cautions": list(wording.cautions(found))})
