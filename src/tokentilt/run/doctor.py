"""Checking a machine: its libraries, its device, a tiny training, the methods, and a tiny language model.

Every value is computed twice: as usual on the device, and in the plainest way on the CPU.
"""

import platform
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from packaging.requirements import Requirement
from transformers import BertConfig, BertForSequenceClassification

from tokentilt import methods
from tokentilt.backends.catalogue import classifier_backend
from tokentilt.config.datasets import Cue
from tokentilt.config.models import Training
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.datasets.artificial import planted_cue
from tokentilt.engine.core import Engine
from tokentilt.models import bilstm, devices, training
from tokentilt.models.encoding import Encoder
from tokentilt.models.loading import load_model
from tokentilt.models.quieting import quiet
from tokentilt.run.doctor_of_answers import check_language_model
from tokentilt.run.explaining import explain_shard

TOLERANCE = 1e-3  # of the largest score. float32's rounding stays far below it, and TF32's need not
_FAMILIES = {
    "hidden tokens": ("occlusion", "lime", "partition_shap", "quick_shap"),
    "gradients": ("vanilla_grad", "grad_x_input", "smooth_grad"),
    "paths": ("int_grad_x_input", "grad_shap"),
    "DeepLIFT": ("deeplift", "deep_shap"),
    "attention": ("attention", "attention_rollout", "attention_flow"),
}
_INSTALL_PINNED = "install the tested versions, which constraints.txt lists, in a new environment"


class CheckResult(NamedTuple):
    check: str
    passed: bool
    detail: str
    remedy: str = ""


def check_machine(device: str | None = None) -> Iterator[CheckResult]:
    """Check the libraries, the device, training and each family of methods, and yield each result.

    Without a `device`, CUDA is checked if there is a card, and otherwise the CPU. If the device fails its own
    check, the remaining checks run on the CPU.
    """
    yield _check_libraries()
    cards = devices.cards()
    device = device or ("cuda" if cards or torch.cuda.is_available() else "cpu")
    if reason := devices.problem(device):
        yield CheckResult("device", False, reason)
        device = "cpu"
    else:
        listed = ", ".join(dict.fromkeys(map(str, cards))) or "no NVIDIA card found"
        yield CheckResult("device", True, f"{device}; {devices.build_name()}; {listed}")

    with tempfile.TemporaryDirectory() as folder:
        trial = _Trial(device, Path(folder))
        for kind in trial.builders:
            yield _attempt(f"training {kind}", partial(trial.train, kind), device)
        for family, names in _FAMILIES.items():
            yield _attempt(family, partial(trial.explain, names), device)
        yield _attempt(
            "language model",
            partial(check_language_model, trial.tokenizer, trial.splits.test, device),
            device,
        )


def _attempt(check: str, work: Callable[[], str], device: str) -> CheckResult:
    """Run the check called `check` by calling `work`, and return its result.

    If `work` returns, the check passes, with the returned text as its detail. If it raises an error, the
    check fails, with the error's first line and a remedy that suits `device`.
    """
    try:
        return CheckResult(check, True, work())
    except Exception as error:  # whatever goes wrong is the check's result
        cause = str(error).strip().partition("\n")[0]
        detail = cause if isinstance(error, InputError) else f"{type(error).__name__}: {cause}"
        remedy = _INSTALL_PINNED if device == "cpu" else f"use the device cpu, or {_INSTALL_PINNED}"
        if isinstance(error, torch.OutOfMemoryError):
            remedy = "another process fills the card; choose a free one with CUDA_VISIBLE_DEVICES"
        return CheckResult(check, False, detail, remedy)


def _check_libraries() -> CheckResult:
    """Check that each library that tokentilt requires is installed in a version that it allows."""
    try:
        requirements = [Requirement(line) for line in metadata.requires("tokentilt") or ()]
    except metadata.PackageNotFoundError:  # run from a folder of sources
        requirements = []
    # A requirement with a marker is optional, or for certain platforms only.
    unmet = [needed for needed in requirements if not needed.marker and not _is_met(needed)]
    if unmet:
        found = ", ".join(f"{needed.name} {_version(needed.name) or 'is missing'}" for needed in unmet)
        wanted = " ".join(f"'{needed}'" for needed in unmet)
        return CheckResult("libraries", False, found, f"pip install {wanted}")
    versions = [f"{name} {_version(name)}" for name in ("transformers", "captum", "shap", "snakemake")]
    return CheckResult("libraries", True, ", ".join([f"Python {platform.python_version()}", *versions]))


def _is_met(needed: Requirement) -> bool:
    """Return whether a library is installed in a version that the requirement allows."""
    version = _version(needed.name)
    return version is not None and needed.specifier.contains(version, prereleases=True)


def _version(name: str) -> str | None:
    """Return a library's installed version, or None if it is missing."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


class _Trial:
    """Two tiny models, which learn to find a planted word and are then explained."""

    def __init__(self, device: str, folder: Path) -> None:
        """Make a tiny dataset in which one planted word decides the label, and a tokenizer for it.

        The models will run on `device`, and their untrained weights are saved in `folder`.
        """
        self.device = device
        self.folder = folder
        sizes = {"train": 128, "validation": 32, "test": 4}
        self.splits = planted_cue(Cue.parse({"kind": "cue", "length": 6, "sizes": sizes}))
        self.tokenizer = bilstm.build_tokenizer(document.segments[0] for document in self.splits.train)
        self.builders = {"BERT": self._bert, "BiLSTM": self._bilstm}

    def _bert(self) -> Any:
        """Build a tiny untrained BERT, just wide enough for the fast kernels to be used.

        Dropout is off, since its random draws differ between devices, whose results are compared.
        """
        sizes = {
            "hidden_size": 128,
            "intermediate_size": 128,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        }
        dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        config = BertConfig(vocab_size=len(self.tokenizer), initializer_range=0.07, **sizes, **dropout)
        return BertForSequenceClassification(config)

    def _bilstm(self) -> Any:
        """Build a tiny untrained BiLSTM classifier."""
        config = bilstm.BiLSTMConfig(vocab_size=len(self.tokenizer), embedding_size=16, hidden_size=16)
        return bilstm.BiLSTMClassifier(config)

    def _untrained(self, kind: str) -> Any:
        """Return a "BERT" or a "BiLSTM" with seeded random weights.

        It is saved on the first call, and always loaded from that folder, as a user's model would be.
        """
        if not (self.folder / kind).exists():
            torch.manual_seed(0)
            with quiet():
                self.builders[kind]().save_pretrained(self.folder / kind)
        return load_model(self.folder / kind)[0]

    def _history(self, kind: str, device: str) -> list[dict[str, float]]:
        """Train a new model on this device, and return each epoch's loss and accuracy."""
        model = self._untrained(kind).to(device)
        rate = 1e-3 if kind == "BERT" else 2e-2
        settings = Training(epochs=5, batch_size=16, learning_rate=rate, best_by="last")
        with tempfile.TemporaryDirectory() as states:
            return training.fit(
                model,
                Encoder(self.tokenizer, model.config),
                self.splits.train,
                self.splits.validation,
                training.resolve(settings, bilstm=kind == "BiLSTM", pairs=False),
                seed=0,
                state_file=Path(states) / "state.pt",
                progress=Progress(),
            )

    def train(self, kind: str) -> str:
        """Check that a model of this `kind` learns the task, repeatably and with the CPU's first loss.

        Return a line for the report, or raise `InputError` with what went wrong.
        """
        history = self._history(kind, self.device)
        accuracy = history[-1]["accuracy"]
        if accuracy < 0.9:
            raise InputError(f"accuracy {accuracy:.2f} on a task that it should learn fully")
        if self._history(kind, self.device) != history:
            raise InputError("a second run with the same seed gave other losses")
        if self.device != "cpu":  # later epochs drift apart, as rounding adds up
            loss = history[0]["loss"]
            expected = self._history(kind, "cpu")[0]["loss"]
            if abs(loss - expected) > 0.02:
                raise InputError(f"loss {loss:.3f} after one epoch, where the CPU gives {expected:.3f}")
        return f"accuracy {accuracy:.2f}, and the same losses twice"

    def _scores(
        self, model: Any, names: list[str], device: str, batch_tokens: int | None
    ) -> list[np.ndarray]:
        """Return each named method's scores for the test texts.

        `batch_tokens` limits the size of a batch: 1 runs one input at a time, and None keeps the default.
        """
        engine = Engine(classifier_backend(model, self.tokenizer, device=device))
        if batch_tokens:
            engine.backend.batch_tokens = batch_tokens
        tables, _ = explain_shard(engine, self.splits.test, methods.resolve(names), seed=0)
        return [tables[name]["score"].to_numpy() for name in names]

    def explain(self, family: tuple[str, ...]) -> str:
        """Check that the methods named in `family` give the same scores twice, and the same as on the CPU.

        Return a line for the report, or raise `InputError` with what went wrong. The untrained models are
        explained, so that this check does not depend on whether training works.
        """
        worst = 0.0
        for kind in self.builders:
            model = self._untrained(kind)
            names = [
                name for name in family if kind == "BERT" or methods.METHODS[name].needs != "transformer"
            ]
            usual = self._scores(model, names, self.device, None)
            again = self._scores(model, names, self.device, None)
            plain = self._scores(model, names, "cpu", batch_tokens=1)
            for name, found, repeated, expected in zip(names, usual, again, plain, strict=True):
                error = float(abs(found - expected).max() / abs(expected).max())
                if not error <= TOLERANCE:  # written so that NaN fails too
                    raise InputError(f"{name} on {kind} is off by {error:.2%} of its largest score")
                if not np.array_equal(found, repeated):
                    raise InputError(f"{name} on {kind} gave other scores in a second run")
                worst = max(worst, error)
        return f"{', '.join(family)}: the scores differ from the CPU's by at most {worst:.4%}"
