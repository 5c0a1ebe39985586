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
    parser = argparse.ArgumentParser()
    parser.add_argument("--study", type=json.loads, required=True, help="its settings, as JSON")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpu", choices=("none", "given", "claim"), default="none")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--input", nargs="+", action="append", default=[], metavar=("NAME", "FILE"))
    arguments = parser.parse_args()
    results = Path(arguments.study["results"])
    board = Board(results / layout.BOARDS / arguments.study["run"])
    file = arguments.output.relative_to(results).as_posix()
    _set_up(arguments.threads)
    try:
        if not board.ready(file).exists():
            from tokentilt.study.jobs import frame

            files = {name: [*map(Path, paths)] for name, *paths in arguments.input}
            frame.run(arguments.study, arguments.gpu, board, file, files, arguments.output)
        if board.ready(file).exists():
            with atomic(arguments.output) as scratch:
                shutil.copyfile(board.ready(file), scratch)
            log.info("computed by an earlier job on the same model, whose log has the details")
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
    gc.freeze()  # spares the interpreter a last sweep over all that torch has imported


def _set_up(threads: int) -> None:
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = str(threads)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # needed for repeatable results on CUDA
    gc.set_threshold(200_000, 50, 100)  # collecting during imports costs a tenth of their time
    threading.current_thread().name = "job"
    handler = logging.StreamHandler()
    handler.setFormatter(_LogLines())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tokentilt").setLevel(logging.INFO)
    show = warnings.showwarning

    def log_ours(message: Warning | str, category: type[Warning], filename: str, *others: Any) -> None:
        if category is UserWarning and Path(filename).is_relative_to(Path(__file__).parents[2]):
            log.warning("%s", message)
        else:
            show(message, category, filename, *others)

    warnings.showwarning = log_ours  # type: ignore[assignment]


class _LogLines(logging.Formatter):
    """Such as "[train news bert 0] Warning: ...". The display finds warnings and errors by this form."""

    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.partition(".")[0] == "tokentilt"
        level = f"{record.levelname.title()}: " if ours and record.levelno >= logging.WARNING else ""
        return f"[{record.threadName}] {level}{record.getMessage()}"
