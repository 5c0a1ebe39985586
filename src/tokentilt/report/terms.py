"""Which technical terms a summary uses, and their definitions."""

from collections.abc import Mapping
from enum import Flag, auto
from typing import Any

from tokentilt.analysis.advice import Code
from tokentilt.analysis.reasons import WITH_SHARE, is_compared_with_best_ranking, is_unmatched
from tokentilt.core.units import worded

Row = Mapping[str, Any]


class Terms(Flag):
    """A set of terms."""

    NONE = 0
    TOP_TOKENS = auto()
    FAITHFUL = auto()
    RANGE = auto()


# Each definition builds on the one before it.
OF_FAITHFULNESS = Terms.TOP_TOKENS | Terms.FAITHFUL

_DEFINITIONS = {
    Terms.TOP_TOKENS: "A method's top tokens are {those} that it scores highest.",
    Terms.FAITHFUL: "It is faithful if the prediction depends more on them than on random tokens.",
    Terms.RANGE: "A range in brackets shows how far chance could move a figure.",
}
_IN_GIST = {
    Code.BETTER: OF_FAITHFULNESS,
    Code.MOST_FAITHFUL: OF_FAITHFULNESS,
    Code.CHEAPEST: OF_FAITHFULNESS,
    Code.HOLDS_BETTER: Terms.TOP_TOKENS,
    Code.ABOVE_FLOOR: OF_FAITHFULNESS,
    Code.RANDOM_LABELS: OF_FAITHFULNESS,
    Code.UNMEASURED: OF_FAITHFULNESS,
    Code.UNCLEAR_GAIN: OF_FAITHFULNESS,
    Code.UNCLEAR_SHARE: OF_FAITHFULNESS,
    Code.SOME_SEEDS: OF_FAITHFULNESS,
    Code.BEHIND: OF_FAITHFULNESS,
    Code.NO_GAIN: OF_FAITHFULNESS,
}


def in_gist(row: Row) -> Terms:
    """Return the technical terms, such as "faithful", in the short reason for a scorecard row's advice."""
    # An earlier release stored its reason as text only. If it measured a gain, assume that the text uses it.
    if row["advice_code"] == Code.UNCODED and row["gain_n"]:
        return OF_FAITHFULNESS
    return _IN_GIST.get(row["advice_code"], Terms.NONE)


def in_reason(row: Row) -> Terms:
    """Return the technical terms, such as "faithful", in the full reason for the advice in a scorecard row.

    The full reason adds numbers and their intervals to the short one.
    """
    terms = in_gist(row)
    if row["advice_code"] in WITH_SHARE and row["kept_n"]:
        terms |= OF_FAITHFULNESS if is_unmatched(row) else OF_FAITHFULNESS | Terms.RANGE
    if is_compared_with_best_ranking(row):
        terms |= OF_FAITHFULNESS | Terms.RANGE
    if row["advice_code"] == Code.OWN_SKEW:
        terms |= Terms.TOP_TOKENS | Terms.RANGE
    return terms


def definitions(terms: Terms, unit: str) -> str:
    """Return sentences that define these technical terms, with "token" replaced by the result's `unit`."""
    sentences = " ".join(sentence for term, sentence in _DEFINITIONS.items() if term in terms)
    those = "the words, or word pieces," if unit == "token" else "those"
    return worded(sentences, unit).format(those=those)
