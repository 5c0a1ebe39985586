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
    has_model: bool = True  # False for scores that were computed elsewhere

    @classmethod
    def of(cls, traits: Traits, classes: Sequence[str], unit: str, design: str, is_judge: bool) -> Self:
        """Return the setup of a model with these traits, which are stored with every method's scores."""
        return cls(**asdict(traits), classes=classes, unit=unit, design=design, is_judge=is_judge)

    @property
    def fewest_texts(self) -> int:
        """The independent texts that it takes to rule a fault out."""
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
        """What kind of model and data this is."""
        return Setup.of(
            self.engine.traits, self.engine.target.classes, self.engine.unit, self.design, self.is_judge
        )

    @cached_property
    def texts(self) -> list[Document]:
        """One of each set of copies or related texts. To a judge, a pair is the same in either order."""
        return independent(self.given, in_any_order=self.is_judge)

    def predicted(self, count: int) -> list[Features]:
        """Return the first texts, each with the model's logits."""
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
        """A judge's figures from its verdicts in both orders, or None if it was not tested so."""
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
    """Return the conclusion that the model has the fault. With `blocks`, no other result can be trusted."""
    reason = " ".join(finding.detail for finding in findings)
    count = max(finding.n for finding in findings)
    return Conclusion(Status.FOUND, reason, count, remedy=remedy, blocks=blocks, findings=findings)


def ruled_out(reason: str, n: int, limit: float) -> Conclusion:
    """Return the conclusion that `n` texts rule out any such fault larger than `limit`."""
    return Conclusion(Status.RULED_OUT, reason, n, limit)


def undecided(reason: str, n: int, remedy: str = "") -> Conclusion:
    """Return the conclusion that `n` texts neither show the fault nor rule it out."""
    return Conclusion(Status.UNDECIDED, reason, n, remedy=remedy)


def not_run(reason: str = "No text was tested.", remedy: str = "") -> Conclusion:
    """Return the conclusion that the model could have the fault, but was not tested for it."""
    return Conclusion(Status.NOT_RUN, reason, remedy=remedy)


def not_applicable(reason: str) -> Conclusion:
    """Return the conclusion that the test does not apply to this model or to these texts."""
    return Conclusion(Status.NOT_RUN, reason, applies=False)


class Diagnostic(ABC):
    """An experiment on the model, and the conclusion that is drawn from its rows of evidence."""

    kind: ClassVar[str]  # the fault's name, in tables and in --fail-on
    most_texts: ClassVar[int] = USUAL_TEXTS  # that it gets under a time limit
    # Whether its finding means something on a model whose outputs say nothing about the texts.
    needs_sound_outputs: ClassVar[bool] = True
    needs_model: ClassVar[bool] = True
    is_on_demand: ClassVar[bool] = False  # whether it is so expensive that it is measured only once in doubt

    def applies(self, setup: Setup) -> bool:
        """Return whether this kind of model can be tested for the fault."""
        return (setup.has_model or not self.needs_model) and self.why_not(setup) is None

    def why_not(self, setup: Setup) -> str | None:
        """Return the reason why this model cannot have the fault, or None."""
        return None

    def fewest_texts(self, setup: Setup) -> int:
        """Return how many texts it gets, however short the time."""
        return setup.fewest_texts

    def texts_for(self, setup: Setup, instances: int) -> int:
        """Return how many texts it gets where each method gets `instances`."""
        return instances

    def cost(self, subject: Subject, count: int) -> float:
        """Return about how many passes through the model `measure` takes."""
        return 0

    def measure(self, subject: Subject, count: int) -> Iterable[Row]:
        """Run the experiment on `count` texts, and return rows of `store.evidence`."""
        return ()

    @abstractmethod
    def conclude(self, measured: Measured) -> Conclusion:
        """Decide from the evidence alone. It never asks the model."""


def row_of(text: Features, metric: str, **values: Any) -> Row:
    """Return a row of evidence on one text."""
    return {"instance": text.document.instance, "metric": metric, **values}
