"""What a rule asks of the machine or the cluster for each job. A retry doubles memory and time."""

import re
from collections.abc import Callable
from typing import Any

from tokentilt.config.models import Served
from tokentilt.study import estimates
from tokentilt.study.machine import cores
from tokentilt.study.plan import Plan
from tokentilt.study.snakemake_settings import SnakemakeSettings
from tokentilt.study.steps import Step

_PLAIN_GPU_TYPE = re.compile(r"[\w.]+")  # all that the SLURM plugin takes as a `gpu_model`

Function = Callable[..., Any]  # of a job's wildcards, and of what else Snakemake offers, such as `attempt`


class Resources:
    """The Snakefile's `needs`. Snakemake calls its functions for each job, with that job's wildcards."""

    def __init__(self, plan: Plan, step_of: Callable[[str, Any], Step], settings: SnakemakeSettings) -> None:
        self._plan = plan
        self._step = step_of  # from a rule's name and a job's wildcards
        self._settings = settings
        self._compute = plan.study.compute

    def threads(self, wildcards: Any) -> int:
        """Return the threads of a job on a model: `compute.threads`, or else 1 or 4 by the model's size."""
        if self._shares_gpu(wildcards):
            return self._compute.threads or 1
        wanted = estimates.threads(self._plan, wildcards.model)
        return wanted if self._settings.on_cluster else min(wanted, cores())

    def gpu(self, wildcards: Any) -> int:
        """Return 1 if a job takes a whole GPU. Snakemake counts whole cards, so one that shares gets 0."""
        return int(self._uses_gpu(wildcards) and not self._gpu_by_extra and not self._shares_gpu(wildcards))

    def mem_mb(self, rule: str) -> Function:
        """Return the function for the memory of a rule's jobs."""

        def of_job(wildcards: Any, attempt: int) -> int:
            return int(estimates.memory_mb(self._plan, self._step(rule, wildcards)) * 2 ** (attempt - 1))

        return of_job

    def runtime(self, rule: str) -> Function:
        """Return the function for the minutes of a rule's jobs. One that needs more than the most resumes."""

        def of_job(wildcards: Any, attempt: int) -> int:
            step = self._step(rule, wildcards)
            first = estimates.minutes_to_ask(self._plan, step, self._uses_gpu(wildcards))
            return int(min(first * 2 ** (attempt - 1), self._compute.max_minutes))

        return of_job

    def placement(self, rule: str) -> dict[str, Function]:
        """Return the resources that say where a job runs: SLURM's names, and the pools of this machine.

        Where the study gives no value for one of SLURM's names, it is that of the site's profile.
        """

        def partition(wildcards: Any, **context: Any) -> Any:
            return self._partition(rule, wildcards, context)

        shared = {"gpu_slots": self._gpu_slots} if self._compute.jobs_per_gpu > 1 else {}
        return {
            "slurm_account": self._account,
            "slurm_partition": partition,
            "slurm_extra": self._extra,
            "gpu_model": self._gpu_model,
            "real_cores": self.real_cores,
            **shared,
        }

    def real_cores(self, wildcards: Any, threads: int) -> int:
        """Return a job's share of this machine's cores. Snakemake takes `--cores 4` at its word on 2 cores.

        Jobs that share a card take none: their number is the user's choice.
        """
        return 0 if self._settings.on_cluster or self._shares_gpu(wildcards) else threads

    def _uses_gpu(self, wildcards: Any) -> bool:
        """Return whether a job loads a model, and runs it on a GPU."""
        model = wildcards.get("model")
        is_local_model = model is not None and not isinstance(self._plan.model(model), Served)
        return is_local_model and self._plan.uses_gpus(self._settings.on_cluster)

    def _shares_gpu(self, wildcards: Any) -> bool:
        """Return whether a job takes a slot on one of this machine's cards, and not the whole card."""
        return self._compute.jobs_per_gpu > 1 and not self._settings.on_cluster and self._uses_gpu(wildcards)

    def _gpu_slots(self, wildcards: Any) -> int:
        """Return 1 if a job shares a card, and else 0."""
        return int(self._shares_gpu(wildcards))

    def _account(self, wildcards: Any, **context: Any) -> Any:
        """Return a job's SLURM account, or None."""
        return self._compute.account or self._settings.from_profile("slurm_account", wildcards, context)

    def _partition(self, rule: str, wildcards: Any, context: dict[str, Any]) -> Any:
        """Return a job's SLURM partition, or None to let the SLURM plug-in choose."""
        if self._compute.gpu_partition and self._uses_gpu(wildcards):
            return self._compute.gpu_partition
        given = self._compute.partition or self._settings.from_profile("slurm_partition", wildcards, context)
        if given or not (self._gpu_by_extra and self._uses_gpu(wildcards)):
            return given
        # The plug-in cannot see a GPU that is asked for in that way, and would choose for a job without one.
        asked = {
            "gpu": 1,
            "gpu_model": self._compute.gpu_type,
            "mem_mb": self.mem_mb(rule)(wildcards, context["attempt"]),
            "runtime": self.runtime(rule)(wildcards, context["attempt"]),
        }
        return self._settings.partition_for(self.threads(wildcards), asked)

    def _gpu_model(self, wildcards: Any, **context: Any) -> Any:
        """Return the type of a job's GPU, or None."""
        if not self.gpu(wildcards):
            return None
        return self._compute.gpu_type or self._settings.from_profile("gpu_model", wildcards, context)

    @property
    def _gpu_by_extra(self) -> bool:
        """Whether the GPU is asked for in sbatch's own words, as the plug-in refuses a type such as a100-80.

        `gpu` must then be 0, as SLURM refuses to be asked both with and without a type.
        """
        name = self._compute.gpu_type
        return bool(name and self._settings.on_cluster and not _PLAIN_GPU_TYPE.fullmatch(name))

    def _extra(self, wildcards: Any, **context: Any) -> Any:
        """Return a job's further options for sbatch, or None."""
        extra = self._settings.from_profile("slurm_extra", wildcards, context)
        if self._gpu_by_extra and self._uses_gpu(wildcards):
            return f"{extra or ''} --gpus-per-node={self._compute.gpu_type}:1".strip()
        return extra
