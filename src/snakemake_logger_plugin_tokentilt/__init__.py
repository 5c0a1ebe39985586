"""`--logger tokentilt`: it keeps Snakemake's lines off the terminal while `tokentilt run` shows its bar.

Snakemake's log file still gets everything. Snakemake finds a plug-in by this package's name, and imports it
in every run, so nothing of tokentilt is imported here.
"""

import logging
import sys

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

_MOST_WARNINGS = 5


class LogHandler(LogHandlerBase):
    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._held: list[str] = []  # until it is clear that no jobs will run, as under --report or --unlock
        self._warnings: set[str] = set()
        self._executes = self._has_begun = False

    def emit(self, record: logging.LogRecord) -> None:
        event, line = getattr(record, "event", None), self.format(record)
        self._executes |= event == LogEvent.WORKFLOW_STARTED
        self._has_begun |= event == LogEvent.RUN_INFO
        if self.common_settings.dryrun or (record.levelno >= logging.WARNING and not self._has_begun):
            _show(line)
        elif record.levelno == logging.WARNING:  # many jobs may give the same. Errors are told by tokentilt
            if line not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
                self._warnings.add(line)
                _show(line)
        elif not self._executes:
            self._held.append(line)

    def close(self) -> None:
        for line in () if self._executes else self._held:
            _show(line)
        self._held = []
        super().close()


def _show(line: str) -> None:
    if line != "None":  # an event without a message
        print(line, file=sys.stderr, flush=True)
