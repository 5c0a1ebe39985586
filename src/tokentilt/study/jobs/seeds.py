"""Explaining a model once where no seed can change the outcome: it is taken as it is, and nothing samples."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokentilt.store import layout
from tokentilt.store.files import digest
from tokentilt.store.locks import locked
from tokentilt.study.jobs.job import Job

log = logging.getLogger(__name__)


@contextmanager
def same_under_another_seed(job: Job) -> Iterator[Path | None]:
    """Yield another seed's finished file that holds this job's outcome, or None if the job must compute it.

    Such jobs take turns, so that the first computes for all. Where a disk has no locks, each computes alone.
    """
    plan = job.plan
    subject = job.step.subject
    spec = plan.model(subject.model, subject.seed)
    seeds = [
        seed for seed in plan.study.seeds if seed != subject.seed and plan.model(subject.model, seed) == spec
    ]
    samples = "method" in subject._fields and plan.methods[subject.method].sampling
    if spec.train or samples or job.is_redone or not seeds:
        yield None
        return
    with locked(plan.study.results / layout.TURNS / digest(subject._replace(seed=None)), timeout=-1):
        for seed in seeds:
            file = layout.of(job.step.output, subject._replace(seed=seed))
            model = layout.of(layout.MODEL, plan.trained(job.step.run or subject)._replace(seed=seed))
            # A head that the checkpoint lacks is drawn anew by each seed.
            if not job.staleness.reason(file) and not (job.staleness.record(model) or {})["untrained_head"]:
                log.info("the seed cannot matter, so this is the same as under seed %d", seed)
                yield plan.study.results / file
                return
        yield None
