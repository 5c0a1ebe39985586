"""What a summary says of the methods, from their rows of the scorecard."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from tokentilt.analysis import reasons
from tokentilt.analysis.advice import Advice, Code
from tokentilt.analysis.checks import CLASS_CHECK, COMPLETENESS, WEIGHT_CHECK
from tokentilt.analysis.skew import Source
from tokentilt.analysis.verdicts import BIASED, CLEAN, INCONCLUSIVE, PREFERENCE
from tokentilt.core.texts import counted_texts
from tokentilt.core.units import LARGE
from tokentilt.report.templating import listing

Row = dict[str, Any]

_NO_ADVICE = {  # the first reason that any method has is the one that is given
    Code.MODEL_FAULT: "no explanation of this model can be trusted yet",
    Code.RANDOM_LABELS: "the labels are random, so these texts test bias, and not faithfulness",
    Code.UNMEASURED: "faithfulness was not measured",
    Code.UNCLEAR_SHARE: "the texts so far do not show which ones come close to the best",
    Code.UNCLEAR_GAIN: "on these few texts, none is clearly more faithful than a random ranking",
    Code.TOO_FEW_TEXTS: "there were too few texts to judge",
    Code.SOME_SEEDS: "none is faithful under every seed",
}


class Group(NamedTuple):
    """Methods that have the same advice for the same reason."""

    rows: list[Row]
    reason: str

    def __str__(self) -> str:
        return f"{listing(row['method'] for row in self.rows)}: {self.reason}"


def grouped(rows: list[Row]) -> list[Group]:
    """Group rows of the scorecard whose advice has the same short reason, so that it is stated once."""
    by_sentence: dict[str, list[Row]] = {}
    for row in rows:
        by_sentence.setdefault(_short_reason(row, "it"), []).append(row)
    return [
        Group(alike, _short_reason(alike[0], "each" if len(alike) > 1 else "it"))
        for alike in by_sentence.values()
    ]


def _short_reason(row: Row, pronoun: str) -> str:
    """Return one sentence on why a method has its advice, with `pronoun` ("it" or "each") as its subject.

    A result of an earlier release may have stored its reason as text only. That text is returned whole.
    """
    if row["advice_code"] == Code.UNCODED:
        return str(row["advice_reason"])
    return f"{pronoun} {reasons.gist(row)}."


def why_none_is_advised(rows: list[Row], has_random_labels: bool, out_of_time: Collection[str]) -> str:
    """Return a sentence or two on why none of the methods in these scorecard rows is advised.

    `out_of_time` names the methods that an audit had no time for.
    """
    rows = [row for row in rows if row["advice"] != Advice.CONTROL]
    if not rows:
        return "Only the random control ran, so there is no method to judge."
    codes = {row["advice_code"] for row in rows}
    if codes == {Code.UNCODED}:
        return "No method is advised."
    untried = [row["method"] for row in rows if row["advice_code"] == Code.TOO_FEW_TEXTS]
    fine = [row["method"] for row in rows if row["advice"] == Advice.FINE]
    if fine and untried:
        lacked = "no time" if set(untried) <= set(out_of_time) else "too few texts"
        best = f"Of the others, {fine[0]} is the most faithful."
        return f"No method is advised yet: {listing(untried)} had {lacked}. {best}"
    if has_random_labels:
        codes.add(Code.RANDOM_LABELS)
    reason = next((reason for code, reason in _NO_ADVICE.items() if code in codes), "each is to be avoided")
    return f"No method is advised: {reason}."


def limits_of_scores(row: Row, failed: Collection[str], explains_answers: bool) -> Iterator[str]:
    """Yield warnings on how to read the scores of a method that is advised or fine, and none for others.

    The warnings are about the scores' size or sign, or about what they respond to. None voids the ranking.
    `row` is the method's row of the scorecard, and `failed` are the checks that it did not pass.
    """
    if row["advice"] not in (Advice.USE, Advice.FINE):
        return
    if COMPLETENESS in failed:
        yield "Read only the order of its scores: they do not add up to the change in output."
    if row["signed"] == "no":
        unit = row["unit"] if row["unit"] in LARGE else "word"
        explained = "answer" if explains_answers else "prediction"
        yield f"Its scores do not show whether a {unit} supports the {explained} or counts against it."
    elif CLASS_CHECK in failed:
        yield "Its scores hardly change with the class that is explained."
    if WEIGHT_CHECK in failed:
        yield "Its scores hardly change when the model's weights are randomised."


def position_of_advised(row: Row, has_random_order: bool) -> str:
    """Return a sentence on whether the advised method has a position bias, from its row of the scorecard.

    `has_random_order` says whether the bias was tested on texts in random order.
    """
    texts = counted_texts(row["n"], row["independent_n"])
    if not row["n"]:
        return "Whether this method favours a position in the text was not tested."
    if row["position"] == CLEAN:
        which = " in shuffled order" if has_random_order else ""
        return f"In {texts}{which}, this method favoured no position within a text."
    if row["position"] == INCONCLUSIVE:
        return f"Whether this method favours a position in the text is still open, after {texts}."
    if row["skew_source"] == Source.MODEL:
        return "Its position bias comes from the model."
    direction = row["skew_direction"] or "favours or shuns"
    place = row["skew_place"] or "some positions"
    return f"It {direction} {place}. {_cause_of_bias(row)}".strip()


def biases(row: Row) -> Iterator[str]:
    """Yield a sentence on a method's position bias, if it was tested, and one on any lexical bias.

    `row` is its row of the scorecard. For sentences and larger units, the second is about their length. The
    random control gets neither.
    """
    if row["advice"] == Advice.CONTROL:
        return
    if row["n"]:
        yield f"Position ({row['position']}): {row['position_detail']}. {_cause_of_bias(row)}".strip()
    if row["lexical"] in (BIASED, PREFERENCE):
        axis = "Length" if row["unit"] in LARGE else "Words"
        yield f"{axis} ({row['lexical']}): {row['lexical_detail']}."


def _cause_of_bias(row: Row) -> str:
    """Return a sentence on whether a position bias is the method's or the model's, from a scorecard row.

    It is empty if no bias was compared with the model's, or if the reason for the advice says this already.
    """
    if row["skew_source"] == Source.UNKNOWN:
        return "Whether the method or the model causes that is not known."
    if np.isnan(row["own_skew"]) or row["advice_code"] == Code.OWN_SKEW:
        return ""
    if row["skew_source"] == Source.MODEL:
        return "That is mostly the model's position bias, and counts against no method."
    return f"That goes {100 * row['own_skew']:.0f} points beyond the model's position bias."
