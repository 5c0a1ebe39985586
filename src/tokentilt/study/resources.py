"""What a rule asks of the machine or the cluster for each job. A retry doubles memory and time."""

import re
from collections.abc import Callable
from typing import Any

from tokentilt.config.models import Served
from tokentilt.study import estimates, sharing
from tokentilt.study.board import Board
from tokentilt.study.bridge import Bridge
from tokentilt.study.machine import cores, local_gpus
from tokentilt.study.plan import Plan
from tokentilt.study.steps import Step

_PLAIN_GPU_TYPE = re.compile(r"[\w.]+")  # all that the SLURM plugin takes as a `gpu_model`
_COPYING_MB, _COPYING_MINUTES = 1000, 10


def uses_gpus(plan: Plan, bridge: Bridge) -> bool:
    device = plan.study.compute.device
    return device == "cuda" or (device == "auto" and (bridge.on_cluster or bool(local_gpus())))


class Resources:
    """Of one rule. Snakemake calls each method for one job, once more when the job's inputs are there."""

    def __init__(self, plan: Plan, step_of: Callable[[Any], Step], board: Board, bridge: Bridge) -> None:
        self._plan, self._step, self._board, self._bridge = plan, step_of, board, bridge
        self._compute = plan.study.compute

    @property
    def without_model(self) -> dict[str, Callable[..., Any]]:
        """Where the study gives no value for one of SLURM's names, it is that of the site's profile."""
        return {
            "mem_mb": self._mem_mb,
            "runtime": self._runtime,
            "slurm_account": self._account,
            "slurm_partition": self._partition,
            "slurm_extra": self._extra,
            "gpu_model": self._gpu_model,
        }

    @property
    def with_model(self) -> dict[str, Callable[..., Any]]:
        shared = {"gpu_slots": self._gpu_slots} if self._compute.jobs_per_gpu > 1 else {}
        return {**self.without_model, "gpu": self._gpu, **shared, "real_cores": self.real_cores}

    def _only_copies(self, wildcards: Any) -> bool:
        """Whether another job has computed this one's file."""
        return self._board.ready(self._step(wildcards).file).exists()

    def _can_use_gpu(self, wildcards: Any) -> bool:
        run = self._step(wildcards).run
        is_local_model = run is not None and not isinstance(self._plan.model(run.model), Served)
        return is_local_model and uses_gpus(self._plan, self._bridge)

    def _takes_gpu(self, wildcards: Any) -> bool:
        return self._can_use_gpu(wildcards) and not self._only_copies(wildcards)

    def _shares_gpu(self, wildcards: Any) -> bool:
        return self._compute.jobs_per_gpu > 1 and not self._bridge.on_cluster and self._takes_gpu(wildcards)

    def gpu_source(self, wildcards: Any) -> str:
        return "none" if not self._can_use_gpu(wildcards) else "given" if self._bridge.on_cluster else "claim"

    def threads(self, wildcards: Any) -> int:
        if self._only_copies(wildcards):
            return 1
        if self._shares_gpu(wildcards):
            return self._compute.threads or 1
        wanted = estimates.threads(self._plan, wildcards.model)
        return wanted if self._bridge.on_cluster else min(wanted, cores())

    def real_cores(self, wildcards: Any, threads: int) -> int:
        """Snakemake takes `--cores 4` at its word on 2 cores, so jobs also draw on a pool of real ones.

        Those that share a card do not: their number is the user's choice.
        """
        return 0 if self._bridge.on_cluster or self._shares_gpu(wildcards) else threads

    def _gpu(self, wildcards: Any) -> int:
        """Snakemake counts whole cards, so a job that shares one takes a slot from a pool of ours."""
        return int(self._takes_gpu(wildcards) and not self._gpu_by_extra and not self._shares_gpu(wildcards))

    def _gpu_slots(self, wildcards: Any) -> int:
        return int(self._shares_gpu(wildcards))

    def _mem_mb(self, wildcards: Any, attempt: int) -> int:
        copies = self._only_copies(wildcards)
        first = _COPYING_MB if copies else estimates.memory_mb(self._plan, self._step(wildcards))
        return int(first * 2 ** (attempt - 1))

    def _runtime(self, wildcards: Any, attempt: int) -> int:
        """A job that needs more than `compute.max_minutes` resumes where it stopped."""
        step = self._step(wildcards)
        first = estimates.minutes_to_ask(self._plan, step, self._can_use_gpu(wildcards))
        if self._only_copies(wildcards):
            first = _COPYING_MINUTES
        elif step.rule == "train":
            first += sharing.MINUTES_AHEAD
        return int(min(first * 2 ** (attempt - 1), self._compute.max_minutes))

    def _account(self, wildcards: Any, **context: Any) -> Any:
        return self._compute.account or self._bridge.from_profile("slurm_account", wildcards, context)

    def _partition(self, wildcards: Any, **context: Any) -> Any:
        if self._compute.gpu_partition and self._takes_gpu(wildcards):
            return self._compute.gpu_partition
        given = self._compute.partition or self._bridge.from_profile("slurm_partition", wildcards, context)
        if given or not (self._gpu_by_extra and self._takes_gpu(wildcards)):
            return given
        # The plug-in cannot see a GPU that is asked for in that way, and would choose for a job without one.
        asked: dict[str, Any] = {"gpu": 1, "gpu_model": self._compute.gpu_type}
        asked["mem_mb"] = self._mem_mb(wildcards, context["attempt"])
        asked["runtime"] = self._runtime(wildcards, context["attempt"])
        return self._bridge.partition_for(self.threads(wildcards), asked)

    def _gpu_model(self, wildcards: Any, **context: Any) -> Any:
        if not self._gpu(wildcards):
            return None
        return self._compute.gpu_type or self._bridge.from_profile("gpu_model", wildcards, context)

    @property
    def _gpu_by_extra(self) -> bool:
        """The plugin refuses a type such as a100-80, so that is asked for in sbatch's own words.

        `gpu` must then be 0, as SLURM refuses to be asked both with and without a type.
        """
        name = self._compute.gpu_type
        return bool(name and self._bridge.on_cluster and not _PLAIN_GPU_TYPE.fullmatch(name))

    def _extra(self, wildcards: Any, **context: Any) -> Any:
        extra = self._bridge.from_profile("slurm_extra", wildcards, context)
        if self._gpu_by_extra and self._takes_gpu(wildcards):
            return f"{extra or ''} --gpus-per-node={self._compute.gpu_type}:1".strip()
        return extra
