"""What a diagnostic is: one test of the model itself, whatever method explains it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from tokentilt.analysis.judging import measure_judge
from tokentilt.config.study import Analysis
from tokentilt.core.cells import Run
from tokentilt.core.diagnostics import Status
from tokentilt.core.documents import Document, independent
from tokentilt.core.traits import Traits
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.run import explaining
from tokentilt.run.model import LoadedModel
from tokentilt.store.judges import JudgeRecord

Row = dict[str, Any]

TURNS_KEEP_THEIR_ORDER = (
    "The turns of a conversation keep their order, so a place cannot be told from its content."
)
USUAL_TEXTS = 96  # that a diagnostic gets where there is time
FEWEST_TEXTS = 40  # on which a fault can be ruled out
FEWEST_ANSWERS = 24  # the same, for a model whose answers are explained


@dataclass(frozen=True)
class Setup(Traits):
    """What kind of model and data this is. It decides which diagnostics apply."""

    classes: Sequence[str] = ()
    unit: str = "token"
    design: str = "natural"
    is_judge: bool = False
    grades_alone: bool = False  # a judge that gets one text at a time
    has_model: bool = True  # False for scores that were computed elsewhere
    is_unfinished: bool = False  # a checkpoint that was kept during a training

    @classmethod
    def of(cls, traits: Traits, classes: Sequence[str], unit: str, design: str, is_judge: bool) -> Self:
        """Return a `Setup` that combines a model's `traits` with its classes and the facts of the run."""
        return cls(**asdict(traits), classes=classes, unit=unit, design=design, is_judge=is_judge)

    @property
    def fewest_texts(self) -> int:
        """The fewest independent texts on which a diagnostic may rule its fault out."""
        return FEWEST_ANSWERS if self.has_answers else FEWEST_TEXTS


@dataclass
class Subject:
    """The model under test, and its texts in random order."""

    model: LoadedModel
    given: Sequence[Document]
    run: Run
    design: str = "natural"
    is_judge: bool = False
    # Gives the rows of the model's own Shapley values, for so many of the shuffled texts.
    reference: Callable[[int], Iterable[Row]] = lambda count: ()

    @property
    def engine(self) -> Engine:
        return self.model.engine

    @cached_property
    def setup(self) -> Setup:
        """The kind of model and data under test, which decides which diagnostics apply."""
        return Setup.of(
            self.engine.traits, self.engine.target.classes, self.engine.unit, self.design, self.is_judge
        )

    @cached_property
    def texts(self) -> list[Document]:
        """The given documents without duplicates, and with only the first of each group.

        They are thus statistically independent. For a judge, a pair and the same pair swapped are duplicates.
        """
        return independent(self.given, in_any_order=self.is_judge)

    def predicted(self, count: int) -> list[Features]:
        """Run the model on the first `count` independent texts, and return their features with the logits."""
        with self.engine.working():
            return explaining.encode(self.engine, self.texts[:count])


@dataclass
class Measured:
    """All that is known of one model, under one seed, on one dataset."""

    setup: Setup
    evidence: pd.DataFrame  # the rows that the diagnostics measured
    settings: Analysis
    scores: Row = field(default_factory=dict)  # its row of the `models` table
    is_study: bool = False
    leans: pd.DataFrame | None = None  # rows of `analysis.skew.leans`, where places are random
    faithful_method: str | None = None  # one that passed the faithfulness tests, and has no fault
    skew_is_traced_to_model: bool = False  # whether some method's position bias was put down to the model

    def rows(self, metric: str) -> pd.DataFrame:
        """Return the rows of evidence for one metric."""
        return self.evidence[self.evidence["metric"] == metric]

    @cached_property
    def judge(self) -> JudgeRecord | None:
        """The statistics of a model that judged pairs of texts in both orders, or None if it did not."""
        return measure_judge(self.evidence, self.settings.resamples)


@dataclass(frozen=True)
class Finding:
    """A row of the `findings` table."""

    subject: str
    headline: str  # one sentence that says what is wrong
    evidence: str  # any further sentences, with the figures
    value: float
    chance: float
    n: int
    ci_low: float = np.nan
    ci_high: float = np.nan
    axis: str = ""  # these two, where the subject is a place in the text
    category: str = ""

    @property
    def detail(self) -> str:
        """The headline and its supporting sentences, as one text."""
        return f"{self.headline} {self.evidence}".strip()


@dataclass(frozen=True)
class Conclusion:
    """A row of the `diagnostics` table, with any findings behind it."""

    status: Status
    reason: str
    n: int = 0
    limit: float = np.nan  # the size of the fault that is ruled out
    remedy: str = ""  # without one, what is undecided needs more texts
    applies: bool = True
    blocks: bool = False  # whether no other result on this model can be trusted
    findings: Sequence[Finding] = ()


def found(findings: Sequence[Finding], remedy: str, blocks: bool = False) -> Conclusion:
    """Return the conclusion that the model has the fault, with its `findings` and the `remedy` to suggest.

    `blocks` means that the fault makes every other result on this model untrustworthy.
    """
    reason = " ".join(finding.detail for finding in findings)
    count = max(finding.n for finding in findings)
    return Conclusion(Status.FOUND, reason, count, remedy=remedy, blocks=blocks, findings=findings)


def ruled_out(reason: str, n: int, limit: float) -> Conclusion:
    """Return the conclusion that `n` texts rule out any such fault larger than `limit`."""
    return Conclusion(Status.RULED_OUT, reason, n, limit)


def undecided(reason: str, n: int, remedy: str = "") -> Conclusion:
    """Return the conclusion that `n` texts neither show the fault nor rule it out.

    `remedy` tells the user how to settle it. If it is empty, more texts are what is needed.
    """
    return Conclusion(Status.UNDECIDED, reason, n, remedy=remedy)


def not_run(reason: str = "No text was tested.", remedy: str = "") -> Conclusion:
    """Return the conclusion that the model could have the fault, but was not tested for it."""
    return Conclusion(Status.NOT_RUN, reason, remedy=remedy)


def not_applicable(reason: str) -> Conclusion:
    """Return the conclusion that the test does not apply to this model or to these texts."""
    return Conclusion(Status.NOT_RUN, reason, applies=False)


class Diagnostic(ABC):
    """An experiment on the model, and the conclusion that is drawn from its rows of evidence."""

    kind: ClassVar[str]  # the fault's name, in tables and in --fail-on: one of `core.diagnostics.KINDS`
    most_texts: ClassVar[int] = USUAL_TEXTS  # that it gets under a time limit
    # Whether its finding means something on a model whose outputs say nothing about the texts.
    needs_sound_outputs: ClassVar[bool] = True
    needs_model: ClassVar[bool] = True
    is_on_demand: ClassVar[bool] = False  # whether it is so expensive that it is measured only once in doubt

    def applies(self, setup: Setup) -> bool:
        """Return whether this kind of model can be tested for the fault."""
        return (setup.has_model or not self.needs_model) and self.why_not(setup) is None

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply to the model or data, or None if it does."""
        return None

    def fewest_texts(self, setup: Setup) -> int:
        """Return the fewest texts that this diagnostic gets, however short the time budget is."""
        return setup.fewest_texts

    def texts_for(self, setup: Setup, instances: int) -> int:
        """Return how many texts this diagnostic gets when the user gives each method `instances` texts."""
        return instances

    def cost(self, subject: Subject, count: int) -> float:
        """Estimate the forward passes of `measure` on `count` texts, beyond the predictions for them."""
        return 0

    def measure(self, subject: Subject, count: int) -> Iterable[Row]:
        """Run the experiment on `count` texts, and return its rows for the evidence table.

        By default there are none, which suits a diagnostic that reads what was measured elsewhere.
        """
        return ()

    @abstractmethod
    def conclude(self, measured: Measured) -> Conclusion:
        """Decide whether the fault is found, ruled out or undecided, from the stored evidence alone."""


def row_of(text: Features, metric: str, **values: Any) -> Row:
    """Return a row of the evidence table for one text and `metric`, with `values` as more columns."""
    return {"instance": text.document.instance, "metric": metric, **values}
