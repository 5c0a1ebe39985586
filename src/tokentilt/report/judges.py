"""What a summary says of a judge, beside any finding on it."""

from collections.abc import Iterator

from tokentilt.analysis.judging import Facts
from tokentilt.analysis.resampling import FEWEST_UNITS

UNTESTED = (
    "Whether the model favours the first or the second text of a pair was not tested. If it is a judge, add "
    "--swap (`swap` in a study or in Python)."
)
_SMALL_LEAN = 0.65  # the share of a side that must be ruled out, before a judge is called even


def is_open(judge: Facts) -> bool:
    """Whether it may yet prove to favour a side."""
    return bool(judge["pairs"] < FEWEST_UNITS or judge["probability"]["ci_high"] > _SMALL_LEAN)


def sentences(judge: Facts) -> Iterator[str]:
    if not judge["is_tilted"]:
        size, followed = judge["probability"], sum(judge["follows_place"].values())
        yield (
            "Whether the judge favours a side is still open; more pairs would tell."
            if is_open(judge)
            else "As a judge, it shows no marked lean to either side."
        )
        yield (
            f"In {followed} of {judge['pairs']} pairs, judged in both orders, the verdict followed the place "
            "and not the text."
        )
        if judge["pairs"] >= FEWEST_UNITS:
            yield (
                f"The {judge['side']} place got {size['value']:.0%} of the probability ({size['ci_low']:.0%} "
                f"to {size['ci_high']:.0%})."
            )
    if accuracy := judge["accuracy"]:
        yield (
            f"Its verdicts match {accuracy['as_given']:.0%} of {accuracy['n']} labels in the order given, "
            f"and {accuracy['averaged']:.0%} when both orders are averaged."
        )
    if (longer := judge["longer"]) and not longer.get("is_tilted"):
        if "balanced" in longer:
            cause = ", and the labels show no bias for length."
        elif accuracy:
            cause = ". Too few labels favour the longer text, or the shorter, to tell whether it deserves to."
        else:
            cause = ". Give labels to tell whether it deserves to."
        yield f"The longer text wins {longer['wins']:.0%} of the verdicts{cause}"
