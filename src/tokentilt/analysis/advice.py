"""Which method to use: the cheapest whose top tokens settle the prediction, or else that keeps the gain.

docs/advice.md gives the rule in nine lines, and `benchmarks/known_truth` tests it. It gives codes, which
`reasons.py` puts into words. An audit applies it after every step, to see who is still running.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np

from tokentilt.analysis.gains import Gains, Measure, Share
from tokentilt.analysis.resampling import FEWEST_UNITS
from tokentilt.store import tables

# Shares of the best gain.
KEEPS = 0.9  # to be advised for the gain
SURELY_KEEPS = 0.85  # until the whole interval reaches this, the advice is provisional
FLOOR = 0.75  # not to be avoided. A ranking with a whole shortcut on top can lack up to a quarter

HOLDS = 0.85  # of the best hold
SETTLES = 0.9  # of a random ranking's slip, prevented: the top tokens then settle the prediction
ENOUGH_TO_TELL = 24  # independent texts, after which a gain that has not shown is too small to matter
TOO_MANY_UNTRIED = 1 / 3  # of the methods


class Advice(StrEnum):
    USE = "use"
    FINE = "fine"
    NOT_JUDGED = "not judged"
    AVOID = "avoid"
    CONTROL = "control"


class Code(StrEnum):
    """Why a method gets its advice."""

    CHEAPEST = auto()
    SETTLES = auto()
    HOLDS_BETTER = auto()
    ABOVE_FLOOR = auto()
    MODEL_FAULT = auto()
    TOO_FEW_TEXTS = auto()
    RANDOM_LABELS = auto()
    UNMEASURED = auto()
    UNCLEAR_GAIN = auto()
    UNCLEAR_SHARE = auto()
    SOME_SEEDS = auto()
    FAILED_CHECK = auto()
    OWN_SKEW = auto()
    WORD_BIAS = auto()
    BEHIND = auto()
    NO_GAIN = auto()
    CONTROL = auto()
    UNCODED = tables.UNCODED  # the rule never gives it: a stored result has its reason in words alone

    @property
    def advice(self) -> Advice:
        """What to do with a method that has this reason code: use it, avoid it, and so on."""
        if self in (Code.FAILED_CHECK, Code.OWN_SKEW, Code.WORD_BIAS, Code.BEHIND, Code.NO_GAIN):
            return Advice.AVOID
        if self in (Code.CHEAPEST, Code.SETTLES, Code.HOLDS_BETTER):
            return Advice.USE
        return {Code.ABOVE_FLOOR: Advice.FINE, Code.CONTROL: Advice.CONTROL}.get(self, Advice.NOT_JUDGED)


# The reasons for no advice that more texts could lift.
OPEN_CODES = {Code.TOO_FEW_TEXTS, Code.UNCLEAR_GAIN, Code.UNCLEAR_SHARE, Code.UNMEASURED}


@dataclass(frozen=True)
class Candidate:
    """What is known of a method beside its faithfulness."""

    name: str
    control: bool = False
    units: int = 0  # independent texts that it explained
    fault: Code | None = None  # what voids its ranking, or leaves nothing to rank
    passes: float = np.nan  # forward passes a text, if it declares them
    seconds: float = np.nan


@dataclass
class Decision:
    candidates: Sequence[Candidate]
    codes: dict[str, Code] = field(default_factory=dict)
    shares: dict[str, Share] = field(default_factory=dict)  # of the best gain
    holds: dict[str, float] = field(default_factory=dict)  # each fine method's share of their best hold
    best: str | None = None  # the method with the best gain, at any cost
    choice: str | None = None  # the one to use, also where that advice is withheld
    # The methods that are less faithful under some seeds only, and under how many.
    weak_seeds: dict[str, int] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # methods of whose gain the choice may keep too little

    @property
    def advised(self) -> str | None:
        """The method to use, or None if none was chosen or if too many were untried to advise the choice."""
        return self.choice if self.choice and self.codes[self.choice].advice == Advice.USE else None


def advise(candidates: Sequence[Candidate], gains: Gains) -> Decision:
    """Give each method the code of the reason for its advice, and choose the method to use.

    A method is "fine" if it clearly beats a random ranking and has enough of the best method's gain. The
    choice is made among the fine methods. docs/advice.md has the whole rule.
    """
    decision = Decision(candidates)
    codes = {one.name: code for one in candidates if (code := _why_not_comparable(one, gains))}
    decision.codes = codes
    untried = [name for name, code in codes.items() if code == Code.TOO_FEW_TEXTS]
    rivals = [one.name for one in candidates if one.name not in codes]
    if beat_random := [name for name in rivals if gains.over_random(name).low > 0]:
        tested = [one.name for one in candidates if one.name in gains and one.name not in untried]
        decision.shares = {name: gains.share_of_best(name, rivals) for name in tested}
        decision.best = max(beat_random, key=lambda name: decision.shares[name].mean)
    # Judge each comparable method by its gain. It is avoided only if it is weak under every seed.
    for name in rivals:
        codes[name] = _code_by_gain(decision.shares.get(name), name in beat_random, gains.units(name))
        weak = sum(_is_weak(codes[name], name, rivals, of_seed) for of_seed in gains.by_seed)
        if weak < len(gains.by_seed) and codes[name].advice == Advice.AVOID:
            codes[name] = Code.SOME_SEEDS
        if weak and codes[name] in (Code.SOME_SEEDS, Code.ABOVE_FLOOR):
            decision.weak_seeds[name] = weak

    if not (fine := [one for one in candidates if codes[one.name] == Code.ABOVE_FLOOR]):
        return decision
    # A method's hold is how well its top two or three tokens preserve the prediction, beyond random ones.
    decision.holds = {
        one.name: gains.hold.share_of_best(one.name, [other.name for other in fine]).mean for one in fine
    }
    fine_in_every_seed = [one for one in fine if one.name not in decision.weak_seeds]
    choice, code = _choose(fine_in_every_seed or fine, decision.shares, decision.holds, gains)
    decision.choice = choice
    # The methods that may yet prove better than the choice, which make the advice provisional.
    decision.doubts = [
        name for name in rivals if gains.share_of_best(choice, [name]).low < SURELY_KEEPS
    ] + untried
    # If too many methods had too few texts, the choice stays merely "fine", and no method is advised.
    if len(untried) < TOO_MANY_UNTRIED * sum(not one.control for one in candidates):
        codes[choice] = code
    return decision


def _why_not_comparable(candidate: Candidate, gains: Gains) -> Code | None:
    """Return the code of the reason why a method's gain cannot be compared with others', or None if it can.

    The method may be the random control, have too few independent texts, have a fault, or lack faithfulness
    tests. A fault of the model is named before a lack of texts.
    """
    if candidate.control:
        return Code.CONTROL
    units = gains.units(candidate.name) if candidate.name in gains else candidate.units
    if units < FEWEST_UNITS and candidate.fault != Code.MODEL_FAULT:
        return Code.TOO_FEW_TEXTS
    return candidate.fault or (None if candidate.name in gains else Code.UNMEASURED)


def _code_by_gain(share: Share | None, beats_random: bool, units: int) -> Code:
    """Return the reason code for a method, by whether it has at least `FLOOR` of the best method's gain.

    `share` is its share of that gain with an interval, or None if no method beats a random ranking. `units`
    is the number of independent texts that it was tested on.
    """
    if share and share.high < FLOOR:
        return Code.BEHIND
    if not (share and beats_random):
        return Code.NO_GAIN if units >= ENOUGH_TO_TELL else Code.UNCLEAR_GAIN
    return Code.ABOVE_FLOOR if share.mean >= FLOOR else Code.UNCLEAR_SHARE


def _is_weak(code: Code, name: str, rivals: list[str], of_seed: Measure) -> bool:
    """Return whether the method `name` does badly under one seed, whose gains are `of_seed`.

    `code` is the method's reason code with all seeds pooled, and sets the test. For `NO_GAIN`, the method
    must fail to clearly beat a random ranking. For `BEHIND`, its share of the best of the `rivals`' gains
    must be under `FLOOR`. For any other code, the whole interval of that share must be.
    """
    if code == Code.NO_GAIN:
        return not of_seed.over_random(name).low > 0
    share = of_seed.share_of_best(name, rivals)
    return (share.mean if code == Code.BEHIND else share.high) < FLOOR


def _choose(
    fine: list[Candidate], shares: dict[str, Share], holds: dict[str, float], gains: Gains
) -> tuple[str, Code]:
    """Return the name of the method to use among the `fine` ones, and the code that says why.

    `shares` is each method's share of the best gain. `holds` is its share of the best hold, which measures
    how well the top two or three tokens preserve the prediction when half of the others are hidden.

    Only methods near the best hold are considered. Those whose top tokens prevent nearly all of the
    prediction's fall come first; if there are none, those near the highest gain. The cheapest of them wins,
    and the gain breaks ties.
    """
    best_hold = max(holds[one.name] for one in fine)
    holding = [one for one in fine if holds[one.name] >= HOLDS * best_hold]
    settling = [one for one in holding if gains.hold.prevented(one.name) >= SETTLES]
    most_gain = max(shares[one.name].mean for one in holding)
    able = settling or [one for one in holding if shares[one.name].mean >= KEEPS * most_gain]
    choice = max(_cheapest(able), key=lambda name: shares[name].mean)
    if settling:
        return choice, Code.SETTLES
    return choice, Code.CHEAPEST if shares[choice].mean >= KEEPS else Code.HOLDS_BETTER


def _cheapest(candidates: list[Candidate]) -> list[str]:
    """Return the names of the candidates that tie for the lowest cost.

    The cost is in forward passes, which are the same on every machine. If a candidate declares none, it is in
    measured seconds. If a candidate lacks those too, all names are returned.
    """
    for costs in ([one.passes for one in candidates], [one.seconds for one in candidates]):
        if not np.isnan(costs).any():
            return [one.name for one, cost in zip(candidates, costs, strict=True) if cost == min(costs)]
    return [one.name for one in candidates]
