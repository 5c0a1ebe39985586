"""The one module that knows Snakemake's internals. All others use only what a Snakefile may.

Snakemake judges a file by its date, and a study judges it by its key. The trick that joins them has
two halves: `force` tells Snakemake what is due, and `only_orders` keeps it from finding more.

A run is watched through Snakemake's log events, since `--no-hooks` turns off `onstart`.
"""

import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.io import ancient
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from tokentilt.core.errors import InputError

_INTERNALS = (
    "dag",
    "dryrun",
    "is_main_process",
    "non_local_exec",
    "register_resource",
    "remote_exec",
    "touch",
)


class Watcher(Protocol):
    def reason(self, outputs: list[str]) -> str | None:
        """Why the job with these outputs is due."""

    def begin(self, outputs: list[str]) -> None:
        """These files are about to be computed. No job has started yet."""

    def job_finished(self, outputs: list[str], log: str) -> None: ...

    def job_failed(self, outputs: list[str], log: str, message: str) -> None: ...


class Bridge:
    def __init__(self, workflow: Any) -> None:
        if lacking := [name for name in _INTERNALS if not hasattr(type(workflow), name)]:
            sys.exit(
                f"Error: Snakemake {version('snakemake')} lacks `workflow.{lacking[0]}`, which tokentilt "
                "needs. Install the tested one: pip install 'snakemake~=9.27.2'"
            )
        self._workflow = workflow
        self.root = Path(workflow.basedir)
        self.study_file = Path((workflow.overwrite_configfiles or [self.root / "config.yaml"])[0])
        # Snakemake reads the Snakefile again on a cluster's nodes, for one job each time.
        self.is_main = bool(workflow.is_main_process)
        self.uses_conda = any(way.name == "CONDA" for way in workflow.deployment_settings.deployment_method)
        self._jobs: dict[int, tuple[list[str], str]] = {}
        self.errors: list[str] = []  # all that Snakemake has logged
        self.found_nothing_to_do = False

    # Known only once the Snakefile has been read

    @property
    def on_cluster(self) -> bool:
        return bool(self._workflow.non_local_exec or self._workflow.remote_exec)

    @property
    def schedules_jobs(self) -> bool:
        """False for --report, --dag and the like."""
        return self._workflow.executor_plugin is not None

    @property
    def runs_jobs(self) -> bool:
        return self.schedules_jobs and not (self._workflow.dryrun or self._workflow.touch)

    @property
    def log_file(self) -> str:
        return str(next(iter(self._workflow.logger_manager.get_logfile()), ""))

    def forced(self) -> set[str]:
        """The rules and files that the command line forces."""
        dag = self._workflow.dag
        return {rule.name for rule in dag.forcerules} | set(map(str, dag.forcefiles))

    def force(self, files: Iterable[str]) -> None:
        """Call this from an input function: by then the graph exists, and is not yet judged."""
        self._workflow.dag.forcefiles.update(files)

    @staticmethod
    def only_orders(file: str) -> Any:
        """An input whose date makes nothing due. It must not be missing, which would do so after all."""
        return ancient(file)

    # Resources

    def add_pool(self, resource: str, size: int) -> None:
        self._workflow.register_resource(resource, size)

    def from_profile(self, resource: str, wildcards: Any, context: dict[str, Any]) -> Any:
        """The value under a profile's `default-resources`, which a rule hides by naming the resource."""
        default = self._workflow.resource_settings._parsed_default_resources.get(resource)
        return None if default is None else default.evaluate(wildcards, **context).value

    # Snakemake's own lock

    def unlock_command(self, files: Iterable[str]) -> str | None:
        """The command that removes Snakemake's lock, if one covers any of these files."""
        locks = Path(".snakemake/locks").glob("*.output.lock")
        locked = {file for lock in locks for file in lock.read_text().splitlines()}
        if "--unlock" in sys.argv or locked.isdisjoint(files):
            return None
        snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(self._workflow.main_snakefile)]
        study = ["--directory", os.getcwd(), "--configfile", str(self.study_file.absolute())]
        return shlex.join([*snakemake, *study, "--unlock"])

    # Log events

    def watch(self, watcher: Watcher) -> None:
        def pass_on(record: Any) -> bool:
            event = getattr(record, "event", None)
            if record.levelno >= logging.ERROR:
                self.errors.append(record.getMessage())
            self.found_nothing_to_do |= record.msg is NOTHING_TO_BE_DONE_MSG
            if event == LogEvent.JOB_INFO:
                record.reason = watcher.reason(record.output) or record.reason
                self._jobs[record.jobid] = record.output, next(iter(record.log), "")
            elif event == LogEvent.RUN_INFO:  # the table of jobs, just before they start
                self._begin(watcher)
            elif event == LogEvent.JOB_FINISHED and record.job_id in self._jobs:
                watcher.job_finished(*self._jobs[record.job_id])
            elif event == LogEvent.JOB_ERROR:
                watcher.job_failed(record.output, next(iter(record.log), ""), record.rule_msg or "")
            return bool(record.funcName != "print_reasons")  # that summary calls all due jobs "forced"

        logger.addFilter(pass_on)

    def _begin(self, watcher: Watcher) -> None:
        dag = self._workflow.dag
        # --until has cut the graph by now. Left in place, it would also drop, in silence, each job that
        # waits for another of the same rule.
        dag.untilrules.clear()
        dag.untilfiles.clear()
        outputs = [str(file) for job in dag.needrun_jobs() for file in job.output]
        self.found_nothing_to_do = not outputs
        try:
            if self.runs_jobs and outputs:
                watcher.begin(outputs)
        except InputError as error:
            sys.exit(f"Error: {error}")

    def hush(self, has_begun: Callable[[], bool], warn: Callable[[str], None]) -> None:
        """Keep all but warnings off the terminal in a run of jobs. The log file still gets everything."""

        def shown(record: logging.LogRecord) -> bool:
            if record.levelno >= logging.WARNING and has_begun():
                if record.levelno == logging.WARNING:
                    warn(record.getMessage())
                return False
            if record.levelno >= logging.WARNING or self._workflow.output_settings.dryrun:
                return True
            # A few lines come before Snakemake has noted its executor.
            return not self.runs_jobs and record.funcName not in ("execute_workflow", "execute")

        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler":
                handler.addFilter(shown)
