"""`--logger tokentilt`: the progress bar of `tokentilt run`, in place of Snakemake's lines on the terminal.

Snakemake's log file still gets everything. Snakemake finds a plug-in by this package's name, and imports it
in every run, so tokentilt is imported only once the plug-in is used.
"""

import logging
import os
import sys
from typing import TYPE_CHECKING, Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

if TYPE_CHECKING:
    from tokentilt.study.display import Display
    from tokentilt.study.rules import Rules
    from tokentilt.study.steps import Step

# Snakemake says this of every failed job whose output is marked `update`.
_OF_BACKUPS = ("Cannot restore", "Restored previous version")


class LogHandler(LogHandlerBase):
    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._held: list[str] = []  # shown at the end, unless jobs were to run
        self._errors: list[str] = []
        self._display: Display | None = None  # from the first job on

    def emit(self, record: Any) -> None:
        """Handle one of Snakemake's log records."""
        event = getattr(record, "event", None)
        if record.levelno >= logging.ERROR:
            self._errors.append(record.getMessage())

        if self.common_settings.dryrun:
            if event == LogEvent.JOB_INFO and (step := _step(record)):
                record.reason = _study().session.reason(step) or record.reason  # the record is our own copy
            _show(self.format(record))
        elif event == LogEvent.RUN_INFO and _runs_jobs():
            _silence_jobs()  # before the slow import, during which Snakemake starts the first jobs
            from tokentilt.study.display import Display

            self._display = Display(_study().session, record.stats)
        elif self._display:
            self._pass_on(record, self._display)
        elif record.levelno >= logging.WARNING or record.getMessage().startswith("Creating conda"):
            _show(self.format(record))
        else:
            self._held.append(self.format(record))

    def _pass_on(self, record: Any, display: "Display") -> None:
        """Tell the display of a job's start or end, or of a warning."""
        event = getattr(record, "event", None)
        if event == LogEvent.JOB_INFO and (step := _step(record)):
            display.started(record.jobid, step, _study().folder / record.log[0])
        elif event == LogEvent.JOB_FINISHED:
            display.finished(record.job_id)
        elif event == LogEvent.JOB_ERROR:
            display.failed(record.jobid, record.rule_msg or "")
        elif record.levelno == logging.WARNING and not record.getMessage().startswith(_OF_BACKUPS):
            display.once(self.format(record))

    def close(self) -> None:
        """Say how the run ended."""
        if self._display:
            self._display.stop(self._errors)
            if self._errors:
                _show(f"Snakemake's logs are in {_study().folder / '.snakemake/log'}.")
        elif self._held and not self._errors and sys.exception() is None:
            from tokentilt.study.display import NOTHING_TO_DO

            _show(NOTHING_TO_DO if _runs_jobs() else "\n".join(line for line in self._held if line != "None"))
        self.__post_init__()  # logging closes a handler once more at exit
        super().close()


def _runs_jobs() -> bool:
    """Return whether Snakemake was asked to run a study's jobs, and not for --report, --touch or the like."""
    from tokentilt.study.rules import LOADED

    return None in LOADED and LOADED[None].snakemake.runs_jobs


def _silence_jobs() -> None:
    """Close the standard output, where the jobs would echo their logs over the bar."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _study() -> "Rules":
    """Return the study that `tokentilt run` runs."""
    from tokentilt.study.rules import LOADED

    return LOADED[None]


def _step(record: Any) -> "Step | None":
    """Return the step that the job of a log record makes, or None for the rule `all`."""
    return None if record.rule_name == "all" else _study().step(record.rule_name, record.wildcards)


def _show(line: str) -> None:
    """Print a formatted record on the standard error."""
    if line != "None":  # an event without a message
        print(line, file=sys.stderr, flush=True)
