"""The form of a job's log."""

import logging
import sys
from pathlib import Path


class LogLines(logging.Formatter):
    """Such as "[train news bert 0] Warning: ...". The display finds warnings and errors by this form."""

    label = Path(sys.argv[0]).stem  # of the step at hand

    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.partition(".")[0] == "tokentilt"
        level = f"{record.levelname.title()}: " if ours and record.levelno >= logging.WARNING else ""
        return f"[{self.label}] {level}{record.getMessage()}"
