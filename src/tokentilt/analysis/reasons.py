"""The reason for a method's advice in words, from its row of the scorecard."""

from collections.abc import Mapping
from typing import Any

from tokentilt.analysis.advice import FLOOR, SURELY_KEEPS, Code, is_above_random
from tokentilt.analysis.checks import CAUSES, voiding
from tokentilt.analysis.resampling import FEWEST_UNITS
from tokentilt.core.texts import counted_texts
from tokentilt.core.units import worded

Row = Mapping[str, Any]

_GISTS = {
    Code.STARTING: "did best of these methods in our tests on models whose true explanation is known",
    Code.MOST_FAITHFUL: "has no rival that is clearly more faithful, or as faithful at half the cost",
    Code.CHEAPEST: "is the cheapest method that has proved about as faithful as the best",
    Code.HOLDS_BETTER: "is best at finding a few top tokens that suffice for the prediction",
    Code.SETTLES: "is the cheapest method whose top two or three tokens are enough to keep the prediction",
    Code.ABOVE_FLOOR: "is clearly more faithful than a random ranking",
    Code.MODEL_FAULT: "cannot be judged until the model is fixed",
    Code.TOO_FEW_TEXTS: f"was tested on fewer than {FEWEST_UNITS} independent texts",
    Code.RANDOM_LABELS: "has nothing to be faithful to, as the labels are random",
    Code.UNMEASURED: "was not tested for faithfulness",
    Code.UNCLEAR_GAIN: "is not yet clearly more faithful than a random ranking, on too few independent texts",
    Code.UNCLEAR_SHARE: f"seems less than {FLOOR:.0%} as faithful as the best method, but that may be chance",
    Code.SOME_SEEDS: "is among the less faithful methods in some seeds, but not in all",
    Code.WORD_BIAS: "favours some words more than the model does",
    Code.BEHIND: f"is clearly less than {FLOOR:.0%} as faithful as the best method",
    Code.NO_GAIN: "is not clearly more faithful than a random ranking",
    Code.OVERFITS: "beats a random ranking when tokens are deleted or masked, but not when they are replaced",
    Code.CONTROL: "shows what chance looks like",
}
WITH_SHARE = (  # the codes whose reason gives the share of the best gain
    Code.STARTING,
    Code.BETTER,
    Code.MOST_FAITHFUL,
    Code.CHEAPEST,
    Code.SETTLES,
    Code.HOLDS_BETTER,
    Code.ABOVE_FLOOR,
    Code.UNCLEAR_SHARE,
    Code.SOME_SEEDS,
    Code.BEHIND,
)


def failed_checks(row: Row) -> list[str]:
    """Return the names of the checks that a method failed, from its row of the scorecard."""
    return [name for name in row["failed_checks"].split(", ") if name]


def gist(row: Row) -> str:
    """Return the short reason for a method's advice, from its row of the scorecard.

    The reason has no subject and no numbers, as in "was not tested for faithfulness". So it can follow "it"
    or "each", and several methods can share one sentence.
    """
    if row["advice_code"] == Code.FAILED_CHECK:
        failed = voiding(failed_checks(row))
        return " and ".join(
            f"fails the {name} check ({worded(CAUSES[name], row['unit'])})" for name in failed
        )
    if row["advice_code"] == Code.OWN_SKEW:
        return f"{row['skew_direction']} {row['skew_place']} more than the model does"
    if row["advice_code"] == Code.BETTER:
        return f"is clearly more faithful on this model than {row['starting_method']}, the usual choice"
    return worded(_GISTS[row["advice_code"]], row["unit"])


def is_unmatched(row: Row) -> bool:
    """Return whether the whole interval of a method's share of the best gain rounds to 100%."""
    return bool(row["kept_low"] >= 0.995)


def kept(row: Row) -> str:
    """Return a sentence that gives a method's gain as a share of the best method's, with its interval."""
    texts = counted_texts(row["kept_n"], row["kept_independent_n"])
    if row["kept"] <= 0:
        return f"It ranks {row['unit']}s no better than chance ({texts})."
    if is_unmatched(row):
        return f"On {texts}, no method was more faithful."
    share = f"{row['kept']:z.0%} ({row['kept_low']:z.0%} to {row['kept_high']:z.0%})"
    return f"On {texts} it is {share} as faithful as the best method."


def is_compared_with_best_ranking(row: Row) -> bool:
    """Return whether a method has a share of the best possible gain, with an interval that bounds it."""
    return bool(row["of_possible_n"] and row["of_possible_low"] > -1)


def of_possible(row: Row) -> str:
    """Return a sentence that gives a method's gain as a share of the best possible ranking's."""
    share = f"{row['of_possible']:z.0%} ({row['of_possible_low']:z.0%} to {row['of_possible_high']:z.0%})"
    texts = counted_texts(row["of_possible_n"], row["of_possible_independent_n"])
    return (
        f"On {texts} that are short enough to try every ranking of their {row['unit']}s, "
        f"it is {share} as faithful as the best ranking."
    )


def sentence(row: Row) -> str:
    """Return the full reason for a method's advice, with its numbers, from its row of the scorecard."""
    code = row["advice_code"]
    sentences = [f"It {gist(row)}."]
    if code == Code.STARTING and row["kept_n"]:
        sentences.append("On this model, no other method was better, or equally good at half the cost.")
    if code in WITH_SHARE and row["kept_n"]:
        sentences.append(kept(row))
    if code == Code.OWN_SKEW:
        size, low, high = (100 * row[name] for name in ("own_skew", "own_skew_low", "own_skew_high"))
        texts = counted_texts(row["own_skew_n"], row["own_skew_independent_n"])
        sentences.append(
            f"The difference is {size:.0f} ({low:.0f} to {high:.0f}) in 100 of its top {row['unit']}s, "
            f"on {texts}."
        )
    if row["provisional"]:
        sentences.append(why_provisional(row))
    if is_compared_with_best_ranking(row):
        sentences.append(of_possible(row))
    return " ".join(sentences)


def has_beaten_random(row: Row) -> bool:
    """Return whether a method clearly beat a random ranking, also in the held-out test if it had that."""
    return is_above_random(row["gain_low"], row["held_out_low"])


def why_unproven(row: Row) -> str:
    """Return a clause that says on how many texts a method has not yet beaten a random ranking."""
    if not row["gain_n"]:
        return "it was not tested on this model"
    texts = counted_texts(row["gain_n"], row["gain_independent_n"])
    return f"it has not clearly beaten a random ranking on this model, after {texts}"


def why_provisional(row: Row) -> str:
    """Return a sentence on why the advice to use a method may yet change, from its row of the scorecard."""
    if not has_beaten_random(row):
        return f"The advice is provisional, as {why_unproven(row)}."
    # `kept_low` is the lower end of the interval of its share of the best method's gain.
    if row["kept_low"] < SURELY_KEEPS:
        return f"The advice is provisional, as that range reaches below {SURELY_KEEPS:.0%}."
    return "The advice is provisional, as a method that had too few texts may be better."
