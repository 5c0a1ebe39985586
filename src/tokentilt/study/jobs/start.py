"""A job's command line. A local job only hands itself to the fork server, so this imports little."""

import argparse
import gc
import logging
import os
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

from tokentilt.core.errors import InputError
from tokentilt.store import layout
from tokentilt.store.files import digest, full_disk_message, is_full_disk, read_record
from tokentilt.study.jobs import forking

log = logging.getLogger(__name__)


def main() -> None:
    """Run the job that the command line names, in a fork where that is possible, and exit with its code."""
    arguments = _parse_arguments(sys.argv[1:])
    study = read_record(arguments.results / layout.RUN)
    _set_up_process(arguments.threads)
    if arguments.serve:
        forking.serve(_run_job, study["libraries"], study["process"])
    exit_code = None
    if study["sockets"]:
        # The libraries read their number of threads as they are imported, so each number has its own server.
        address = Path(study["sockets"]) / digest(sys.executable, arguments.threads)[:8]
        exit_code = forking.run_in_fork(address, [sys.executable, *sys.argv, "--serve"])
    if exit_code is None:
        exit_code = _run_job(sys.argv[1:])
    gc.freeze()  # speeds up the exit, by skipping a garbage collection over all of torch's objects
    sys.exit(exit_code)


def _parse_arguments(words: list[str]) -> argparse.Namespace:
    """Return the arguments that a study's rules give to each job."""
    parser = argparse.ArgumentParser()
    parser.add_argument("results", type=Path, help="the results folder, in which the run has left the study")
    parser.add_argument("output", type=Path, help="the file to make")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--serve", action="store_true", help="be the process from which jobs are forked")
    return parser.parse_args(words)


def _run_job(words: list[str]) -> int:
    """Run the job that a command line names, and return its exit code. Any error is logged."""
    arguments = _parse_arguments(words)
    results = arguments.results
    _set_up_log()
    try:
        from tokentilt.study.jobs import frame

        frame.run(read_record(results / layout.RUN), arguments.output.relative_to(results).as_posix())
    except InputError as error:
        log.error("%s", error)
        return 1
    except (Exception, SystemExit) as error:  # a user's code may call sys.exit(0)
        if is_full_disk(error):
            log.error("%s", full_disk_message(results))
        else:
            sys.excepthook(type(error), error, error.__traceback__)
            log.error("%s: %s", type(error).__name__, error)
        return 1
    return 0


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
