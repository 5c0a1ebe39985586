"""The record of a judge: what its verdicts follow, when each pair is judged in both orders."""

from collections.abc import Sequence

from pydantic import Field

from tokentilt.core.documents import Document
from tokentilt.store.records import Record


class Estimate(Record):
    """A share with its 95% interval."""

    value: float
    ci_low: float
    ci_high: float


class VerdictChanges(Estimate):
    """The share of pairs whose verdict changes with the order, beyond those that noise changes."""

    hits: int  # pairs whose verdict changes with the order
    by_noise: int  # pairs whose verdict changes when the same order is asked again


class Wins(Record):
    """The share of the verdicts on `n` pairs that one side wins, such as the longer text."""

    n: int
    wins: float


class JudgeAccuracy(Record):
    """The share of `n` labels that the verdicts match."""

    n: int
    as_given: float  # in the order given
    averaged: float  # with the probabilities of both orders averaged
    # An earlier release did not measure these.
    swapped: float | None = None  # with the two texts exchanged
    mean: Estimate | None = None  # of the two orders
    in_both: float | None = None  # the share that both orders get right
    if_consistent: Wins | None = None  # among the pairs that get the same verdict in both orders


class LengthEffect(Wins):
    """How often the longer text wins. The last four fields take enough labels for each side."""

    if_better: Wins | None = None  # where the labels prefer the longer text
    if_worse: Wins | None = None  # where they prefer the shorter one
    balanced: Estimate | None = None  # the mean of those two, which is a half for a fair judge
    is_tilted: bool = False


class MovingSentence(Record):
    """A sentence that makes a verdict turn with the order."""

    segment: int  # 0 if it is in the pair's first text
    text: str
    fall: float  # in the favoured place's probability, without it
    ends_it: bool  # whether the same text then wins in both orders


class ShownPair(Record):
    """A pair that the favoured place wins in both orders."""

    instance: int
    texts: list[str]
    probabilities: list[float]  # of the favoured place, in each order
    id: str | None = None  # the user's own
    fields: dict[str, str] = Field(default_factory=dict)  # what fills the prompt, such as the question
    tried: int = 0  # sentences, which were deleted in turn
    sentences: list[MovingSentence] = Field(default_factory=list)


class PlaceEffect(Record):
    """How far the verdicts follow the place of a text in its pair."""

    pairs: int
    side: str  # the place that gets more of the probability: "first" or "second"
    follows_place: dict[str, int]  # by side: the pairs that it wins in both orders
    follows_interval: list[float]  # of the share of pairs that either side wins in both orders
    probability: Estimate  # the share of it that `side` gets
    verdicts: float  # the share of them that `side` wins
    is_tilted: bool


class JudgeRecord(PlaceEffect):
    """All that was measured on a judge."""

    classes: list[str]
    changes: VerdictChanges | None = None  # None where it was not measured
    accuracy: JudgeAccuracy | None  # None without labels
    longer: LengthEffect | None  # None where the two texts of each pair are equally long
    clearest: list[ShownPair]
    unreadable: int = 0  # pairs with no verdict in some order. They are not among `pairs`
    consistent: int | None = None  # pairs with one and the same verdict in both orders
    ties: int = 0  # pairs that neither text wins in the order given
    asked_again: int = 0  # pairs with a second verdict in the order given
    has_probabilities: bool = True  # and not only verdicts

    def describe_pairs(self, documents: Sequence[Document]) -> None:
        """Give the example pairs the ids and the fields of the user's documents."""
        by_instance = {document.instance: document for document in documents}
        for pair in self.clearest:
            pair.id = by_instance[pair.instance].id
            pair.fields = dict(by_instance[pair.instance].fields)
