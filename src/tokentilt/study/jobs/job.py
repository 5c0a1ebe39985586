"""What the work of a step is given: its study, its files and its device."""

import logging
import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tokentilt.core.errors import InputError
from tokentilt.core.escaping import spelled_out
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress
from tokentilt.report.notes import in_words
from tokentilt.store import layout
from tokentilt.store.files import digest, read_record
from tokentilt.study import machine
from tokentilt.study.plan import Plan
from tokentilt.study.staleness import Staleness
from tokentilt.study.steps import Step

log = logging.getLogger(__name__)

_NO_CARD_ON_NODE = (
    "nvidia-smi finds no card on this node, though the job asked for one. Check `compute.gpu_partition` and "
    "`compute.gpu_type`, or report the node to your cluster's administrators."
)


def log_note(note: Note) -> None:
    """Write a note into the job's log."""
    log.info("%s", spelled_out(in_words(note)))


@dataclass
class Job:
    """One step to compute."""

    plan: Plan
    step: Step
    staleness: Staleness
    progress: Progress
    is_redone: bool = False  # whether it is forced, or made from a file that is
    on_cluster: bool = False  # then the scheduler hands out the GPUs
    cards: int | None = None  # how many of this machine's GPUs the run may use
    device: str = "cpu"
    model: Any = None  # once it is opened
    resources: ExitStack = field(default_factory=ExitStack)  # what the job holds until it ends, such as a GPU

    @property
    def output(self) -> Path:
        """The path of the file to make."""
        return self.plan.study.results / self.step.file

    @cached_property
    def inputs(self) -> dict[str, list[Path]]:
        """The paths of the input files, by name."""
        results = self.plan.study.results
        return {name: [results / file for file in files] for name, files in self.step.inputs.items()}

    def input(self, name: str) -> Path:
        """Return the path of the job's input `name`, such as "model", which must be a single file."""
        (path,) = self.inputs[name]
        return path

    def claim_device(self) -> None:
        """Set `device` to "cuda" if this job is to use a GPU. Call this before anything starts CUDA.

        On one machine, this reserves one of its GPUs, and hides the others from the process. If CUDA does
        not work, it raises an error, unless the study allows the CPU instead.
        """
        compute = self.plan.study.compute
        if not self.plan.uses_gpus(self.on_cluster):
            return
        if not self.on_cluster and machine.local_gpus():
            gpu, lock = machine.claim_gpu(compute.jobs_per_gpu, self.cards)
            self.resources.enter_context(lock)
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu.id
            log.info("using GPU %s", gpu.id)
        from tokentilt.models import devices

        reason = devices.problem("cuda", _NO_CARD_ON_NODE if self.on_cluster else devices.NO_CARD)
        if reason is None:
            self.device = "cuda"
        elif not compute.allow_cpu:
            raise InputError(
                f"This job was given a GPU. {reason} "
                "Or set `compute.device: cpu` or `compute.allow_cpu: true`."
            )
        else:
            log.warning("%s Going on with the CPU, as `compute.allow_cpu` permits.", reason)

    def saved_work(self, template: str, subject: Any) -> Path:
        """Return the folder in which the run or cell `subject` keeps partial work, to resume from.

        `template` is one of the path patterns in `store/layout.py`.
        """
        return self.plan.study.results / layout.of(template, subject)

    @cached_property
    def weights(self) -> str:
        """The digest of the model's files."""
        return digest(self.step.checkpoint_files(self.plan, read_record(self.input("model"))))

    def keyed_work(self, template: str, subject: Any, *key: Any) -> Path:
        """Return the folder for a run's or a cell's partial work, and delete its outdated partial work.

        `template` is a path pattern from `store/layout.py`, which `subject` fills in. The folder within that
        is named by a digest of `key` and of the model's weights. Its siblings hold work under other settings
        or weights, and are deleted.
        """
        folder = self.saved_work(template, subject) / digest(*key, self.weights)
        for sibling in set(folder.parent.glob("*")) - {folder}:
            shutil.rmtree(sibling, ignore_errors=True)
        return folder
