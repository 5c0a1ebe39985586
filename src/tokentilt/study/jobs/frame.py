"""Running a job's own step, and then the steps that it takes on ahead (see sharing.py)."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from math import inf
from pathlib import Path
from typing import Any

from filelock import Timeout

from tokentilt.core.progress import Progress
from tokentilt.run.clock import Clock
from tokentilt.store.locks import locked
from tokentilt.study import sharing
from tokentilt.study.board import Board
from tokentilt.study.jobs.job import Job, Process, log_note
from tokentilt.study.plan import Plan
from tokentilt.study.steps import Step, steps_of

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 2


class _OutOfTimeError(Exception):
    """Ends a step that is computed ahead. What it has saved stays, and its own job goes on from there."""


def run(
    study: dict[str, Any], gpu: str, board: Board, file: str, inputs: dict[str, list[Path]], output: Path
) -> None:
    """Compute the step that makes `file`. Then, for a while, compute other steps on the same model."""
    plan = Plan.handed_on(study)
    steps = steps_of(plan)
    process = Process(plan, gpu, study.get("cards"))
    own = steps[file]
    with process.resources:
        with _locked(board, own, timeout=-1):
            if board.ready(file).exists():  # another job was at it
                return
            progress = _StepProgress(board, own, Clock(None))
            _work(Job(process, own, inputs, output, progress), board)

        clock = Clock(sharing.MINUTES_AHEAD)
        for step in sharing.steps_ahead(plan, steps, own, gpu != "none", study["on_cluster"]):
            with suppress(Timeout), _locked(board, step, timeout=0):
                if clock.left() > 0 and board.is_open(step.file):
                    _work_ahead(process, step, board, clock)


def _work_ahead(process: Process, step: Step, board: Board, clock: Clock) -> None:
    """Compute another job's step into the board, if its inputs are ready. Any failure is left to that job."""
    if any(map(board.is_open, step.needs)):
        return

    def newest(file: str) -> Path:
        """Return an input as another job of this run left it on the board, or else as the results have it."""
        return board.ready(file) if board.ready(file).exists() else process.plan.study.results / file

    inputs = {name: [newest(file) for file in files] for name, files in step.inputs.items()}
    try:
        _work(Job(process, step, inputs, board.ready(step.file), _StepProgress(board, step, clock)), board)
    except (Exception, SystemExit) as error:  # the step's own job will meet it again, and fail alone
        log.info("left to its own job (%s)", type(error).__name__)
        process.drop_model()


def _work(job: Job, board: Board) -> None:
    """Call the function of a job's rule, and take its step off the board."""
    threading.current_thread().name = job.step.label  # which starts each line of the job's log
    module = import_module(f"tokentilt.study.jobs.{job.step.module}")
    work: Callable[[Job], None] = getattr(module, job.step.rule)
    model = job.process.model
    if model and not model.may_change:
        # A network's rounding depends on the batch, and a file must not depend on which job computed it.
        model.engine.cache.clear()
    work(job)
    board.close(job.step.file)


def _locked(board: Board, step: Step, timeout: float) -> AbstractContextManager[None]:
    """Return the lock that keeps two jobs on one machine from computing the same step."""
    return locked(board.lock(step.file), timeout)


class _StepProgress(Progress):
    """The progress of a step. It also tells the board, and ends the step when the clock has run out."""

    def __init__(self, board: Board, step: Step, clock: Clock) -> None:
        super().__init__(show_note=log_note)
        self._board = board
        self._step = step
        self._clock = clock
        self._reported_at = -inf
        self._share = 0.0

    def __call__(self, task: str, done: int, total: int, share: float | None = None) -> None:
        super().__call__(task, done, total, share)
        if self._clock.left() < 0 and done < total:
            raise _OutOfTimeError
        if self._clock.spent - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = self._clock.spent
            self._share = max(self._share, done / max(total, 1))  # a step's second task starts from 0
            self._board.report(self._step.file, self._share)
