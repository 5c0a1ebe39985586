"""Running one step: deciding what earlier work it may use, and calling its rule's function."""

import logging
import shutil
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from tokentilt.config.models import BiLSTM, Transformer
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.store import layout, ledger
from tokentilt.store.files import digest, write_text
from tokentilt.study.jobs.job import Job, log_note
from tokentilt.study.plan import Plan
from tokentilt.study.staleness import Staleness
from tokentilt.study.steps import Step, steps_of
from tokentilt.study.studyfile import short

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30  # of progress, at most. The bar of `tokentilt run` reads them


def run(study: dict[str, Any], file: str) -> None:
    """Make a step's `file`, which is named as under the results folder. `study` is what the run handed on.

    Snakemake may start a job whose file is up to date, as after a user's rule wrote the same data again.
    That file is kept, unless the job summarises other files, or it or one of its inputs was forced.
    """
    plan = Plan.handed_on(study)
    steps = steps_of(plan)
    step = steps[file]
    threading.current_thread().name = step.label  # each log line starts with the thread's name
    staleness = Staleness(plan, steps)
    _check_inputs(plan, steps, step, staleness)
    is_redone = file in study["redone"]
    if not (is_redone or step.is_reduction or staleness.reason(file)):
        log.info("it is up to date, and is kept")
        return

    output = plan.study.results / file
    if step.key and output.exists() and staleness.record(file) is None:
        log.warning("%s is damaged. It is kept as %s.", short(output), ledger.set_aside(output).name)
    mark = _begin(plan.study.results, step, study["id"], is_forced=file in study["forced"])
    progress = Progress(show_note=log_note, longest_silence=_SECONDS_BETWEEN_LINES)
    job = Job(plan, step, staleness, progress, is_redone, study["on_cluster"], study["cards"])
    work: Callable[[Job], None] = getattr(import_module(f"tokentilt.study.jobs.{step.module}"), step.rule)
    with job.resources:
        if step.run and isinstance(plan.model(step.run.model), Transformer | BiLSTM):
            job.claim_device()
        work(job)
    mark.unlink()


def _check_inputs(plan: Plan, steps: dict[str, Step], step: Step, staleness: Staleness) -> None:
    """Raise an error if one of a step's inputs is out of date.

    Snakemake takes a stored file as it is where it cannot run that file's rule, or is told not to.
    """
    for file in filter(staleness.reason, step.sources):
        source = steps[file]
        if missing := [path for path in source.users_files(plan) if not path.exists()]:
            raise InputError(
                f"datasets.{source.subject}: {short(missing[0])} is missing, and cannot be made."
            )
        where = short(plan.study.results / file)
        raise InputError(f"{where} is out of date ({staleness.reason(file)}). Run the whole study again.")


def _begin(results: Path, step: Step, run_id: str, is_forced: bool) -> Path:
    """Delete the earlier work that a step must not use. Return a file that marks the step as unfinished.

    Saved work serves a step that was interrupted, or whose output is being updated. It must not bring back
    an output that the user deleted or forced. A retry of a forced job, in the same run, does resume.
    """
    mark = results / layout.UNFINISHED / digest(step.file)
    began_in = mark.read_text() if mark.exists() else None
    output = results / step.file
    if is_forced:
        may_resume = began_in == run_id
        if step.key:  # a download stays, since its job first pins what is on disk
            output.unlink(missing_ok=True)
    else:
        may_resume = began_in is not None or output.exists()
    if not may_resume:
        for folder in step.saved_work():
            shutil.rmtree(results / folder, ignore_errors=True)
    write_text(mark, run_id)
    return mark
