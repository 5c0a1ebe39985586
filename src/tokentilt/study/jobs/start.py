"""A job's command line. Many jobs only copy a file that another has computed, so this imports little."""

import argparse
import gc
import json
import logging
import os
import shutil
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

from tokentilt.core.errors import InputError
from tokentilt.store import layout
from tokentilt.store.files import atomic, full_disk_message, is_full_disk
from tokentilt.study.board import Board

log = logging.getLogger(__name__)


def main() -> None:
    """Run the job that the command line names. On any error, log it and exit with 1."""
    arguments = _parse_arguments()
    results = Path(arguments.study["results"])
    board = Board(results / layout.BOARDS / arguments.study["run"])
    file = arguments.output.relative_to(results).as_posix()
    _set_up_process(arguments.threads)
    _set_up_log()
    try:
        _make_output(arguments, board, file)
    except InputError as error:
        log.error("%s", error)
        sys.exit(1)
    except (Exception, SystemExit) as error:  # a user's code may call sys.exit(0)
        if is_full_disk(error):
            log.error("%s", full_disk_message(results))
        else:
            sys.excepthook(type(error), error, error.__traceback__)
            log.error("%s: %s", type(error).__name__, error)
        sys.exit(1)
    gc.freeze()  # speeds up the exit, by skipping a garbage collection over all of torch's objects


def _parse_arguments() -> argparse.Namespace:
    """Return the arguments that a study's rules give to each job."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--study", type=json.loads, required=True, help="its settings, as JSON")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpu", choices=("none", "given", "claim"), default="none")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--input", nargs="+", action="append", default=[], metavar=("NAME", "FILE"))
    return parser.parse_args()


def _make_output(arguments: argparse.Namespace, board: Board, file: str) -> None:
    """Compute the job's output file, or copy it from the board if another job has computed it already.

    `file` is the output's path relative to the results folder, by which the board knows it.
    """
    if not board.ready(file).exists():
        from tokentilt.study.jobs import frame

        inputs = {name: [Path(path) for path in paths] for name, *paths in arguments.input}
        frame.run(arguments.study, arguments.gpu, board, file, inputs, arguments.output)
    if board.ready(file).exists():  # by now, another job may have finished it
        with atomic(arguments.output) as scratch:
            shutil.copyfile(board.ready(file), scratch)
        log.info("computed by an earlier job on the same model, whose log has the details")


def _set_up_process(threads: int) -> None:
    """Limit the numerical libraries to `threads` threads, make CUDA repeatable, and speed up imports."""
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = str(threads)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # needed for repeatable results on CUDA
    gc.set_threshold(200_000, 50, 100)  # rarer garbage collection saves a tenth of the import time


def _set_up_log() -> None:
    """Send log messages and tokentilt's own warnings to the standard error, as "[step] message" lines."""
    threading.current_thread().name = "job"  # each log line starts with the thread's name
    handler = logging.StreamHandler()
    handler.setFormatter(_LogLines())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tokentilt").setLevel(logging.INFO)
    show = warnings.showwarning

    def log_ours(message: Warning | str, category: type[Warning], filename: str, *others: Any) -> None:
        """Send a warning from tokentilt's own code to the log, and show any other as Python normally does."""
        if category is UserWarning and Path(filename).is_relative_to(Path(__file__).parents[2]):
            log.warning("%s", message)
        else:
            show(message, category, filename, *others)

    warnings.showwarning = log_ours  # type: ignore[assignment]


class _LogLines(logging.Formatter):
    """Writes lines such as "[train news bert 0] Warning: ...", by which the display finds problems."""

    def format(self, record: logging.LogRecord) -> str:
        """Return a log line such as "[train news bert 0] Warning: ...", starting with the thread's name.

        Only tokentilt's own warnings and errors get their level, since the progress display searches for it.
        """
        is_ours = record.name.partition(".")[0] == "tokentilt"
        level = f"{record.levelname.title()}: " if is_ours and record.levelno >= logging.WARNING else ""
        return f"[{record.threadName}] {level}{record.getMessage()}"
