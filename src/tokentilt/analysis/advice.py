"""Whether each method is fine, is to be avoided, or cannot be judged yet. `choice.py` then picks one to use.

docs/advice.md gives the rule. It gives codes, which `reasons.py` puts into words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np

from tokentilt.analysis.gains import Gains, Measure, Share
from tokentilt.analysis.panel import CONTROL
from tokentilt.analysis.resampling import FEWEST_UNITS
from tokentilt.store import tables

# Shares of the best gain.
KEEPS = 0.9  # to be advised for the gain
SURELY_KEEPS = 0.85  # until the whole interval reaches this, the advice is provisional
FLOOR = 0.75  # not to be avoided. A ranking with a whole shortcut on top can lack up to a quarter

ENOUGH_TO_TELL = 24  # independent texts, the fewest on which a method is said to have no gain
_CARRIES_OVER = 0.25  # of a method's gain. A held-out gain that is clearly smaller shows a fitted ranking


class Advice(StrEnum):
    USE = "use"
    FINE = "fine"
    NOT_JUDGED = "not judged"
    AVOID = "avoid"
    CONTROL = "control"


class Code(StrEnum):
    """Why a method gets its advice."""

    STARTING = auto()
    BETTER = auto()
    MOST_FAITHFUL = auto()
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
    OVERFITS = auto()
    CONTROL = auto()
    UNCODED = tables.UNCODED  # the rule never gives it: a stored result has its reason in words alone

    @property
    def advice(self) -> Advice:
        """What to do with a method that has this reason code: use it, avoid it, and so on."""
        if self in _TO_AVOID:
            return Advice.AVOID
        if self in _TO_USE:
            return Advice.USE
        return {Code.ABOVE_FLOOR: Advice.FINE, Code.CONTROL: Advice.CONTROL}.get(self, Advice.NOT_JUDGED)


_TO_USE = {Code.STARTING, Code.BETTER, Code.MOST_FAITHFUL, Code.CHEAPEST, Code.SETTLES, Code.HOLDS_BETTER}
_TO_AVOID = {Code.FAILED_CHECK, Code.OWN_SKEW, Code.WORD_BIAS, Code.BEHIND, Code.NO_GAIN, Code.OVERFITS}
# The reasons for no advice that more texts could lift.
OPEN_CODES = {Code.TOO_FEW_TEXTS, Code.UNCLEAR_GAIN, Code.UNCLEAR_SHARE, Code.UNMEASURED}


@dataclass(frozen=True)
class Candidate:
    """What is known of a method beside its faithfulness."""

    name: str
    algorithm: str = ""  # such as "lime", whatever the user calls it
    units: int = 0  # independent texts that it explained
    fault: Code | None = None  # what voids its ranking, or leaves nothing to rank
    passes: float = np.nan  # forward passes a text, if it declares them
    seconds: float = np.nan

    @property
    def is_control(self) -> bool:
        """Whether it gives random scores, as a baseline for the real methods."""
        return self.algorithm == CONTROL


@dataclass
class Judged:
    """Each method's advice, before one is chosen."""

    candidates: Sequence[Candidate]
    codes: dict[str, Code]
    rivals: list[str]  # the methods whose gains are compared with each other
    shares: dict[str, Share] = field(default_factory=dict)  # of the best gain
    best: str | None = None  # the method with the best gain, at any cost
    # The methods that are less faithful under some seeds only, and under how many.
    weak_seeds: dict[str, int] = field(default_factory=dict)


def judge(candidates: Sequence[Candidate], gains: Gains) -> Judged:
    """Give each method the code of the reason for its advice. None is yet the one to use.

    A method is "fine" if it clearly beats a random ranking and has enough of the best method's gain.
    """
    codes = {one.name: code for one in candidates if (code := _why_not_comparable(one, gains))}
    rivals = [one.name for one in candidates if one.name not in codes]
    judged = Judged(candidates, codes, rivals)
    if with_gain := [name for name in rivals if gains.over_random(name).low > 0]:
        tested = [
            one.name for one in candidates if one.name in gains and codes.get(one.name) != Code.TOO_FEW_TEXTS
        ]
        judged.shares = {name: gains.share_of_best(name, rivals) for name in tested}
        judged.best = max(with_gain, key=lambda name: judged.shares[name].mean)
    # Judge each comparable method by its gain. It is avoided only if it is weak under every seed.
    for name in rivals:
        codes[name] = _code_by_gain(name, judged, gains)
        weak = sum(_is_weak(codes[name], name, rivals, of_seed) for of_seed in gains.by_seed)
        if weak < len(gains.by_seed) and codes[name].advice == Advice.AVOID:
            codes[name] = Code.SOME_SEEDS
        if weak and codes[name] in (Code.SOME_SEEDS, Code.ABOVE_FLOOR):
            judged.weak_seeds[name] = weak
    return judged


def beats_random(name: str, gains: Gains) -> bool:
    """Return whether a method clearly beats a random ranking, also in the held-out test if it had that."""
    return is_above_random(gains.over_random(name).low, gains.held_out_over_random(name).low)


def is_above_random(gain_low: float, held_out_low: float) -> bool:
    """Return whether the lower ends of both gains' intervals lie above 0. `held_out_low` may be NaN."""
    return bool(gain_low > 0 and not held_out_low <= 0)


def _why_not_comparable(candidate: Candidate, gains: Gains) -> Code | None:
    """Return the code of the reason why a method's gain cannot be compared with others', or None if it can.

    The method may be the random control, have too few independent texts, have a fault, lack faithfulness
    tests, or have a gain that vanishes in the held-out test. A fault of the model is named before a lack of
    texts.
    """
    name = candidate.name
    if candidate.is_control:
        return Code.CONTROL
    units = gains.units(name) if name in gains else candidate.units
    if units < FEWEST_UNITS and candidate.fault != Code.MODEL_FAULT:
        return Code.TOO_FEW_TEXTS
    if candidate.fault or name not in gains:
        return candidate.fault or Code.UNMEASURED
    gain = gains.over_random(name)
    held_out = gains.held_out_over_random(name)
    vanishes = gain.low > 0 and held_out.low <= 0 and held_out.high < _CARRIES_OVER * gain.mean
    return Code.OVERFITS if vanishes and units >= ENOUGH_TO_TELL else None


def _code_by_gain(name: str, judged: Judged, gains: Gains) -> Code:
    """Return the reason code for a method, by whether it has at least `FLOOR` of the best method's gain.

    A search may have raised the best gain by fitting the tests. So a method that is near the best in the
    held-out test is not behind.
    """
    share = judged.shares.get(name)  # None if no method beats a random ranking
    is_held_out_tested = gains.held_out_over_random(name).low > 0
    held_out = gains.held_out.share_of_best(name, judged.rivals) if is_held_out_tested else Share()
    if share and share.high < FLOOR and not held_out.mean >= KEEPS:
        return Code.BEHIND
    if not (share and gains.over_random(name).low > 0):
        is_settled = gains.units(name) >= ENOUGH_TO_TELL and gains.is_small(name)
        return Code.NO_GAIN if is_settled else Code.UNCLEAR_GAIN
    if not beats_random(name, gains):
        return Code.UNCLEAR_GAIN
    return Code.ABOVE_FLOOR if share.mean >= FLOOR or held_out.low >= KEEPS else Code.UNCLEAR_SHARE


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
