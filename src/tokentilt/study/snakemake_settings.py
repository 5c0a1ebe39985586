"""What a study reads of Snakemake's settings. No other module touches the `workflow` object.

Nothing here changes Snakemake's graph, its records or its log.
"""

import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.logging import logger

from tokentilt.study.machine import local_gpus


class SnakemakeSettings:
    """The settings of one invocation. Those of the executor are known only once the Snakefile is read."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.root = Path(workflow.basedir)
        self.given_config = next(iter(workflow.overwrite_configfiles or ()), None)
        self.has_directory = workflow.overwrite_workdir is not None  # from --directory
        # Snakemake reads the Snakefile again on a cluster's nodes, for one job each time.
        self.is_main = bool(workflow.is_main_process)
        self.uses_conda = any(way.name == "CONDA" for way in workflow.deployment_settings.deployment_method)

    @property
    def on_cluster(self) -> bool:
        """Whether jobs are submitted to a cluster, or would be if this were no dry run."""
        workflow = self._workflow
        if not workflow.dryrun:
            return bool(workflow.non_local_exec or workflow.remote_exec)
        # A dry run hides the executor, but not its traces. For a cluster, Snakemake takes a limit on jobs
        # beside a larger one on cores, and from version 9.27 it also turns to threads.
        jobs = workflow.resource_settings.nodes
        return bool(
            jobs and (jobs < workflow.resource_settings.cores or workflow.execution_settings.use_threads)
        )

    @property
    def schedules_jobs(self) -> bool:
        """False for --report, --summary, --dag and the like."""
        return self._workflow.executor_plugin is not None

    @property
    def touches(self) -> bool:
        """Whether --touch is given."""
        return bool(self._workflow.touch)

    @property
    def runs_jobs(self) -> bool:
        """Whether jobs really run."""
        return self.schedules_jobs and not (self._workflow.dryrun or self.touches)

    def forced(self, files: Iterable[str]) -> set[str]:
        """Return those of the `files` that --forcerun, --force or --forceall force, also by their rule."""
        asked = self._workflow.dag_settings
        if asked.forceall:
            return set(files)
        names = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
        rules = [rule for rule in self._workflow.rules if rule.name in names]
        paths = set(map(os.path.abspath, names))
        return {
            file
            for file in files
            if os.path.abspath(file) in paths or any(rule.is_producer(file) for rule in rules)
        }

    def is_made_by_a_rule(self, file: str) -> bool:
        """Return whether any rule, such as one of the user's, has this file as an output."""
        return any(rule.is_producer(file) for rule in self._workflow.rules)

    def with_prefix(self, path: str) -> str:
        """Return where a rule's output of this name lies, after any `prefix` of a module."""
        return str(self._workflow.modifier.modify_path(path, "output"))

    @property
    def cards(self) -> int:
        """How many of this machine's GPUs the run may use: what --resources gives, or else all."""
        return int(self._workflow.global_resources.get("gpu").value or len(local_gpus()) or 1)

    def add_pool(self, resource: str, size: int) -> None:
        """Limit a resource as --resources would, which a user of plain `snakemake` does not know to give."""
        self._workflow.register_resource(resource, size)

    def from_profile(self, resource: str, wildcards: Any, context: dict[str, Any]) -> Any:
        """Return the value under a profile's `default-resources`, which a rule hides by naming it."""
        defaults = self._workflow.resource_settings._parsed_default_resources
        default = defaults.get(resource)
        return None if default is None else default.evaluate(wildcards, **context).value

    def partition_for(self, threads: int, resources: dict[str, Any]) -> str | None:
        """Return the partition that the SLURM plug-in would choose, where a site describes them to it."""
        file = getattr(self._workflow.executor_settings, "partition_config", None)
        if not (file := file or os.environ.get("SNAKEMAKE_SLURM_PARTITIONS")):
            return None
        from snakemake_executor_plugin_slurm.partitions import get_best_partition, read_partition_file

        job: Any = SimpleNamespace(name="on a GPU", threads=threads, resources=resources)
        return get_best_partition(read_partition_file(Path(file)), job, logger)

    def unlock_command(self, files: Iterable[str]) -> str | None:
        """Return the command that removes Snakemake's lock, if one covers any of these files."""
        locks = Path(".snakemake/locks").glob("*.output.lock")
        locked = {file for lock in locks for file in lock.read_text().splitlines()}
        if locked.isdisjoint(files):
            return None
        snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(self._workflow.main_snakefile)]
        study = ["--configfile", str(Path(self.given_config).absolute())] if self.given_config else []
        return shlex.join([*snakemake, "--directory", os.getcwd(), *study, "--unlock"])
