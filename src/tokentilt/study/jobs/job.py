"""What the work of a step is given: the process that it runs in, and its own files."""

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
from tokentilt.study.steps import Step

log = logging.getLogger(__name__)


def log_note(note: Note) -> None:
    """Write a note into the job's log."""
    log.info("%s", spelled_out(in_words(note)))


@dataclass
class Process:
    """What all steps of one job share."""

    plan: Plan
    gpu: str  # "none"; "given" by a scheduler; or "claim" one of this machine's
    cards: int | None = None  # how many of this machine's the run may use
    model: Any = None  # they all explain one model, which is opened once
    resources: ExitStack = field(default_factory=ExitStack)  # what that model needs until it is dropped
    _gpu_lock: Any = field(default=None, init=False)

    def drop_model(self) -> None:
        """Forget the shared model, and release its lock and its cache."""
        self.model = None
        self.resources.close()

    @cached_property
    def device(self) -> str:
        """The device of this job: "cuda" or "cpu". Read this before anything initialises CUDA.

        If `gpu` is "claim", this reserves one of the machine's GPUs, and hides the others from the process.
        If CUDA does not work, it raises an error, unless the study allows the CPU instead.
        """
        if self.gpu == "none":
            return "cpu"
        if self.gpu == "claim" and machine.local_gpus():
            gpu, self._gpu_lock = machine.claim_gpu(self.plan.study.compute.jobs_per_gpu, self.cards)
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu.id
            log.info("using GPU %s", gpu.id)
        from tokentilt.models import devices

        reason = devices.problem("cuda")
        if reason is None:
            return "cuda"
        if not self.plan.study.compute.allow_cpu:
            raise InputError(
                f"This job was given a GPU. {reason} "
                "Or set `compute.device: cpu` or `compute.allow_cpu: true`."
            )
        log.warning("%s Going on with the CPU, as `compute.allow_cpu` permits.", reason)
        return "cpu"


@dataclass
class Job:
    """One step to compute, with its input files by name."""

    process: Process
    step: Step
    inputs: dict[str, list[Path]]
    output: Path
    progress: Progress

    @property
    def plan(self) -> Plan:
        return self.process.plan

    def input(self, name: str) -> Path:
        """Return the path of the job's input `name`, such as "model", which must be a single file."""
        # This happens when Snakemake reruns a job that was killed, and the job's input was deleted since.
        if not self.inputs[name]:
            raise InputError(f"The {name} of this job is being made again. Run the study once more.")
        return self.inputs[name][0]

    def saved_work(self, template: str, subject: Any) -> Path:
        """Return the folder in which the run or cell `subject` keeps partial work, to resume from.

        `template` is one of the path patterns in `store/layout.py`.
        """
        return self.plan.study.results / layout.of(template, subject)

    @cached_property
    def weights(self) -> str:
        """The digest of the model's files."""
        return digest(read_record(self.input("model"))["files"])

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
