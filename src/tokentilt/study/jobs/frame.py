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
    """Compute the study's step that makes `file`, and write it to `output`.

    Then, for a few minutes, use the loaded model to compute other jobs' cheap steps, and leave their files on
    the board. `study` is the plan as JSON data, and `inputs` has the step's input files by name. `gpu` is
    "none", "given" (by a scheduler) or "claim" (a free GPU of this machine).
    """
    plan = Plan.handed_on(study)
    steps = steps_of(plan)
    process = Process(plan, gpu, study.get("cards"))
    own = steps[file]
    with process.resources:
        with _locked(board, own, timeout=-1):
            if board.ready(file).exists():  # another job computed it while we waited for the lock
                return
            progress = _StepProgress(board, own, Clock(None))
            _work(Job(process, own, inputs, output, progress), board)

        clock = Clock(sharing.MINUTES_AHEAD)
        for step in sharing.steps_ahead(plan, steps, own, gpu != "none", study["on_cluster"]):
            # Skip a step that another job has locked.
            with suppress(Timeout), _locked(board, step, timeout=0):
                if clock.left() > 0 and board.is_open(step.file):
                    _work_ahead(process, step, board, clock)


def _work_ahead(process: Process, step: Step, board: Board, clock: Clock) -> None:
    """Compute another job's step with this process's model, and leave the file on the board for that job.

    Do nothing if an input of the step is still to be computed. If the step fails, or the time on `clock` runs
    out, only log that: the step's own job will compute it.
    """
    if any(map(board.is_open, step.needs)):
        return

    def newest(file: str) -> Path:
        """Return an input's path on the board if this run left it there, or else in the results folder."""
        return board.ready(file) if board.ready(file).exists() else process.plan.study.results / file

    inputs = {name: [newest(file) for file in files] for name, files in step.inputs.items()}
    try:
        _work(Job(process, step, inputs, board.ready(step.file), _StepProgress(board, step, clock)), board)
    except (Exception, SystemExit) as error:  # the step's own job will meet it again, and fail alone
        log.info("left to its own job (%s)", type(error).__name__)
        process.drop_model()


def _work(job: Job, board: Board) -> None:
    """Run a step by calling its rule's function, such as `train`, and mark the step done on the board."""
    threading.current_thread().name = job.step.label  # each log line starts with the thread's name
    module = import_module(f"tokentilt.study.jobs.{job.step.module}")
    work: Callable[[Job], None] = getattr(module, job.step.rule)
    model = job.process.model
    if model and not model.may_change:
        # Drop the outputs that earlier steps cached. A network's rounding depends on the batch, and a file
        # must not depend on which job computed it. A server or a function (`may_change`) keeps its cache.
        model.engine.cache.clear()
    work(job)
    board.close(job.step.file)


def _locked(board: Board, step: Step, timeout: float) -> AbstractContextManager[None]:
    """Return the lock that keeps two jobs on one machine from computing the same step.

    `timeout` is how many seconds to wait for it, and -1 waits without a limit.
    """
    return locked(board.lock(step.file), timeout)


class _StepProgress(Progress):
    """The progress of a step. It also tells the board, and ends the step when the clock has run out."""

    def __init__(self, board: Board, step: Step, clock: Clock) -> None:
        super().__init__(show_note=log_note)
        self._board = board
        self._step = step
        self._clock = clock  # the step is stopped when its time runs out
        self._reported_at = -inf  # the clock's seconds at the last report to the board
        self._share = 0.0  # the share of the step that was last reported as done

    def __call__(self, task: str, done: int, total: int, share: float | None = None) -> None:
        """Log that `done` of a task's `total` items are finished, and tell the board every few seconds.

        Raise `_OutOfTimeError`, which stops the step, if the clock has run out and the task is not finished.
        """
        super().__call__(task, done, total, share)
        if self._clock.left() < 0 and done < total:
            raise _OutOfTimeError
        if self._clock.spent - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = self._clock.spent
            # Each task of a step starts from 0 again, and the reported share must never fall.
            self._share = max(self._share, done / max(total, 1))
            self._board.report(self._step.file, self._share)
