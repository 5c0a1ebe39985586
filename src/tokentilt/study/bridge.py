"""The one module that knows Snakemake's internals. All others use only what a Snakefile may.

Snakemake judges a file by its date, and a study judges it by its key. The trick that joins them has
two halves: `force` tells Snakemake what is due, and `only_orders` keeps it from finding more.

Each use of an internal says why no public means would do.
"""

import logging
import os
import shlex
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

from snakemake.io import IOFile, ancient, local, strip_wildcard_constraints
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from tokentilt.core.errors import InputError

_INTERNALS = (
    "dag",
    "dryrun",
    "is_main_process",
    "modifier",
    "non_local_exec",
    "persistence",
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
        self.given_config = next(iter(workflow.overwrite_configfiles or ()), None)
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
        files = (
            handler.baseFilename for handler in logger.handlers if isinstance(handler, logging.FileHandler)
        )
        return next(files, "")

    def is_made_by_a_rule(self, file: str) -> bool:
        return any(rule.is_producer(file) for rule in self._workflow.rules)

    # What is due

    def forced(self) -> set[str]:
        """The files that the command line forces. No job is told that, and a forced one must not resume.

        A rule is given by the patterns of its outputs, since a module may rename it.
        """
        dag = self._workflow.dag
        patterns = (strip_wildcard_constraints(output) for rule in dag.forcerules for output in rule.output)
        return {*map(str, patterns), *map(str, dag.forcefiles)}

    def force(self, files: Iterable[str]) -> None:
        """Call this from an input function: by then the graph exists, and is not yet judged.

        A key in `params` would not do. Snakemake compares that with its own records, so a stale file would
        pass wherever .snakemake/ is gone. Nor would --forcerun, as plain `snakemake` has no launcher.
        """
        self._workflow.dag.forcefiles.update(files)

    @staticmethod
    def only_orders(file: str) -> Any:
        """An input whose date makes nothing due. It must not be missing, which would do so after all."""
        return ancient(file)

    def forget(self, files: Iterable[str]) -> None:
        """Drop Snakemake's records of these, by which adding a dataset would train every model again.

        Our profile turns such triggers off. A module runs under its user's profile, and no rule can opt out.
        """
        for file in files:
            self._workflow.persistence.cleanup_metadata(IOFile(file, next(iter(self._workflow.rules))))

    # A module's `prefix`

    def with_prefix(self, path: str) -> str:
        """Where a rule's output of this name would lie. The keys are needed before any rule is defined."""
        return str(self._workflow.modifier.modify_path(path, "output"))

    @staticmethod
    def without_prefix(file: str) -> Any:
        """An input that is the user's own, and so gets no prefix."""
        return local(file)

    # Resources

    def pool(self, resource: str) -> int | None:
        """What --resources gives."""
        return self._workflow.global_resources.get(resource).value  # type: ignore[no-any-return]

    def add_pool(self, resource: str, size: int) -> None:
        """As --resources would, which a user of plain `snakemake` does not know to give."""
        self._workflow.register_resource(resource, size)

    def from_profile(self, resource: str, wildcards: Any, context: dict[str, Any]) -> Any:
        """The value under a profile's `default-resources`, which a rule hides by naming the resource."""
        default = self._workflow.resource_settings._parsed_default_resources.get(resource)
        return None if default is None else default.evaluate(wildcards, **context).value

    def partition_for(self, threads: int, resources: dict[str, Any]) -> str | None:
        """What the SLURM plug-in would choose for such a job, where a site describes its partitions to it."""
        file = getattr(self._workflow.executor_settings, "partition_config", None)
        if not (file := file or os.environ.get("SNAKEMAKE_SLURM_PARTITIONS")):
            return None
        from snakemake_executor_plugin_slurm.partitions import get_best_partition, read_partition_file

        job: Any = SimpleNamespace(name="on a GPU", threads=threads, resources=resources)
        return get_best_partition(read_partition_file(Path(file)), job, logger)

    # Snakemake's own lock

    def unlock_command(self, files: Iterable[str]) -> str | None:
        """The command that removes Snakemake's lock, if one covers any of these files."""
        locks = Path(".snakemake/locks").glob("*.output.lock")
        locked = {file for lock in locks for file in lock.read_text().splitlines()}
        if "--unlock" in sys.argv or locked.isdisjoint(files):
            return None
        snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(self._workflow.main_snakefile)]
        study = ["--configfile", str(Path(self.given_config).absolute())] if self.given_config else []
        return shlex.join([*snakemake, "--directory", os.getcwd(), *study, "--unlock"])

    # Log events

    def watch(self, watcher: Watcher) -> None:
        """Follow the run by the events that Snakemake publishes for logger plug-ins.

        A plug-in gets them later, on another thread, and the results folder must be locked before a job
        starts. `onstart` is turned off by --no-hooks, and in a module it would replace the user's own.
        """

        def pass_on(record: Any) -> bool:
            event, text = getattr(record, "event", None), str(record.msg)
            if record.levelno >= logging.ERROR:
                self.errors.append(record.getMessage())
            self.found_nothing_to_do |= text.startswith("Nothing to be done")
            if event == LogEvent.JOB_INFO:
                record.reason = watcher.reason(record.output) or record.reason
                self._jobs[record.jobid] = record.output, next(iter(record.log), "")
            elif event == LogEvent.RUN_INFO:  # the table of jobs, just before they start
                self._begin(watcher)
            elif event == LogEvent.JOB_FINISHED and record.job_id in self._jobs:
                watcher.job_finished(*self._jobs[record.job_id])
            elif event == LogEvent.JOB_ERROR:
                watcher.job_failed(record.output, next(iter(record.log), ""), record.rule_msg or "")
            return not text.startswith("Reasons:")  # that summary calls all due jobs "forced"

        logger.addFilter(pass_on)

    def _begin(self, watcher: Watcher) -> None:
        """The event counts the jobs, and only the graph names their files."""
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
