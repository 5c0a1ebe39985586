"""Which method to use. The choice starts from the one that the benches favour, and moves only on evidence.

docs/advice.md gives the rule, and `benchmarks/known_truth` tests it. An audit applies it after every round,
to see which comparisons could still change the choice.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tokentilt.analysis.advice import (
    KEEPS,
    OPEN_CODES,
    SURELY_KEEPS,
    Advice,
    Candidate,
    Code,
    Judged,
    beats_random,
    judge,
)
from tokentilt.analysis.gains import Gains, Measure, Share

STARTING_METHODS = ("greedy", "lime")  # the most faithful on the benches, the best first
CHEAPER = 0.5  # of another method's cost. A smaller saving is not worth the texts that it takes to show
HOLDS = 0.85  # of another method's hold, and of its held-out gain, to be about as good
SETTLES = 0.9  # of a random ranking's slip, prevented: the top tokens then settle the prediction
_SAME_HOLD = 0.99  # of a starting method's
# The levels of the interval for a lower hold: to wait for more texts, and to give a cheaper method up.
_HOLD_LEVEL = 0.1
_GIVING_UP_LEVEL = 0.002
TOO_MANY_UNTRIED = 1 / 3  # of the methods
TESTED = 96  # texts on which an audit under a budget measures faithfulness, at most
_HOPE = 0.25  # of an interval's lower arm: how far a share may lie below its bar, and still be a long shot


@dataclass
class Decision(Judged):
    """The advice on every method, and the choice among them."""

    starting: str | None = None  # the method that the choice started from
    choice: str | None = None  # the one to use, also where that advice is withheld
    is_provisional: bool = False
    holds: dict[str, float] = field(default_factory=dict)  # each fine method's share of their best hold
    # The pairs of methods that more shared texts could tell apart, in a way that changes the advice.
    open_pairs: list[tuple[str, str]] = field(default_factory=list)
    long_shots: list[tuple[str, str]] = field(default_factory=list)  # the same, where that is unlikely

    @property
    def advised(self) -> str | None:
        """The method to use, or None if none was chosen or if too many were untried to advise the choice."""
        return self.choice if self.choice and self.codes[self.choice].advice == Advice.USE else None


def starting_method(candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the candidate that is the most faithful on the benches, or None if they favour none of them."""
    ranked = (one for algorithm in STARTING_METHODS for one in candidates if one.algorithm == algorithm)
    return next(ranked, None)


def advise(candidates: Sequence[Candidate], gains: Gains) -> Decision:
    """Give each method the code of the reason for its advice, and choose the method to use."""
    decision = Decision(**vars(judge(candidates, gains)))
    codes = decision.codes
    fine = [one for one in candidates if codes[one.name] == Code.ABOVE_FLOOR]
    names = [one.name for one in fine]
    decision.holds = {name: gains.hold.share_of_best(name, names).mean for name in names}
    fine = [one for one in fine if one.name not in decision.weak_seeds] or fine

    if starting := _usable_starting_method(decision, fine, gains):
        decision.starting = starting.name
        leader, code = _displaced_or_kept(starting, fine, decision, gains)
    elif fine:
        leader, code = _most_faithful(fine, decision, gains)
    else:
        return decision

    choice = leader
    if as_good := [one for one in fine if _is_cheaper(one, leader) and _is_as_good(one, leader, gains)]:
        choice = _cheapest(as_good, decision)
        code = Code.CHEAPEST
    decision.choice = choice.name
    _note_open_pairs(choice, leader, decision, gains)

    untried = [name for name, own in codes.items() if own == Code.TOO_FEW_TEXTS]
    decision.is_provisional = (
        bool(untried)
        or not beats_random(choice.name, gains)
        or gains.share_of_best(choice.name, decision.rivals).low < SURELY_KEEPS
    )
    # Without a starting method, the best of a few that were tried may be far from the best of all.
    if starting or len(untried) < TOO_MANY_UNTRIED * sum(not one.is_control for one in candidates):
        codes[choice.name] = code
    return decision


def _usable_starting_method(decision: Decision, fine: list[Candidate], gains: Gains) -> Candidate | None:
    """Return the starting method among the candidates that nothing speaks against, or None.

    A lack of texts does not speak against one. Where no faithfulness is measured, there is no advice.
    """
    if gains.is_empty or Code.MODEL_FAULT in decision.codes.values():
        return None
    unrefuted = [
        one
        for one in decision.candidates
        if one in fine or (decision.codes[one.name] in OPEN_CODES - {Code.UNMEASURED} and not one.fault)
    ]
    return starting_method(unrefuted)


def _displaced_or_kept(
    starting: Candidate, fine: list[Candidate], decision: Decision, gains: Gains
) -> tuple[Candidate, Code]:
    """Return a fine method that is clearly better than the `starting` one, or else that one; and the code."""
    if gains.hold.prevented(starting.name) < SETTLES:
        settling = [one for one in fine if gains.hold.prevented(one.name) >= SETTLES]
        if better := [one for one in settling if _is_clearly_better(one, starting, gains.hold)]:
            return _cheapest(better, decision), Code.SETTLES
    better = [
        one
        for one in fine
        if _share(one, starting, gains.hold).mean >= HOLDS
        and any(_is_clearly_better(one, starting, measure) for measure in (gains, gains.held_out))
    ]
    if better:
        return max(better, key=lambda one: decision.shares[one.name].mean), Code.BETTER
    return starting, Code.STARTING


def _most_faithful(fine: list[Candidate], decision: Decision, gains: Gains) -> tuple[Candidate, Code]:
    """Return the fine method with the most gain among those near the best hold, and the code that says why.

    Those whose top tokens settle the prediction come first.
    """
    best_hold = max(decision.holds[one.name] for one in fine)
    holding = [one for one in fine if decision.holds[one.name] >= HOLDS * best_hold]
    settling = [one for one in holding if gains.hold.prevented(one.name) >= SETTLES]
    leader = max(settling or holding, key=lambda one: decision.shares[one.name].mean)
    return leader, Code.MOST_FAITHFUL if decision.shares[leader.name].mean >= KEEPS else Code.HOLDS_BETTER


def _share(own: Candidate, other: Candidate, measure: Measure) -> Share:
    """Return the share of the `other` method's measure that `own` keeps, on the texts that both have."""
    return measure.share_of_best(own.name, [other.name])


def _is_clearly_better(own: Candidate, other: Candidate, measure: Measure) -> bool:
    """Return whether the `other` method keeps under `KEEPS` of `own`'s measure, and clearly not all of it."""
    share = _share(other, own, measure)
    return share.mean < KEEPS and share.high < 1


def _is_as_good(own: Candidate, leader: Candidate, gains: Gains) -> bool:
    """Return whether a method is shown to be about as good as the `leader`."""
    share = _share(own, leader, gains)
    return (
        gains.units(own.name, leader.name) > 0
        and share.mean >= KEEPS
        and share.low >= SURELY_KEEPS
        and all(_share(own, leader, measure).mean >= HOLDS for measure in (gains.held_out, gains.hold))
        and not _misses_deciding_tokens(own, leader, gains, _HOLD_LEVEL)
    )


def _misses_deciding_tokens(own: Candidate, leader: Candidate, gains: Gains, level: float) -> bool:
    """Return whether the `leader` is a starting method, and a method's hold is surely a little lower.

    The gain cannot show such a miss. Once a deciding word is deleted, a model falls back on words that it
    ignores in the whole text, and a method that ranks those high is rewarded.
    """
    if leader.algorithm not in STARTING_METHODS:
        return False
    difference = gains.hold.difference(own.name, leader.name, level)
    return _share(own, leader, gains.hold).mean < _SAME_HOLD and difference.high < 0


def _may_be_as_good(own: Candidate, leader: Candidate, gains: Gains) -> bool:
    """Return whether more texts could still show that a method is as good as the `leader`."""
    for measure, bar in ((gains, KEEPS), (gains.held_out, HOLDS), (gains.hold, HOLDS)):
        share = _share(own, leader, measure)
        if share.mean + _HOPE * (share.mean - share.low) < bar:
            return False
    return not _misses_deciding_tokens(own, leader, gains, _GIVING_UP_LEVEL)


def _is_on_course(own: Candidate, leader: Candidate, gains: Gains) -> bool:
    """Return whether a method's present share would prove it as good as the `leader`, on the most texts."""
    share = _share(own, leader, gains)
    narrowing = math.sqrt(share.independent / TESTED)
    return share.mean >= KEEPS and share.mean - narrowing * (share.mean - share.low) >= SURELY_KEEPS


def _may_be_better(own: Candidate, choice: Candidate, gains: Gains) -> bool:
    """Return whether more texts could show that a method is better than the `choice`, or that it is not."""
    share = _share(choice, own, gains)
    held_out = _share(choice, own, gains.held_out)
    is_gain_open = share.low < SURELY_KEEPS < share.high
    return is_gain_open or (held_out.mean < SURELY_KEEPS and held_out.high == 1)


def _note_open_pairs(choice: Candidate, leader: Candidate, decision: Decision, gains: Gains) -> None:
    """Add to the `decision` the pairs of methods whose comparison could change the advice, or confirm it.

    A rival may be better than the `choice`, or it is cheaper and may be as good as the `leader`.
    """
    for one in decision.candidates:
        if one.name not in decision.rivals or one == choice:
            continue
        if _may_be_better(one, choice, gains):
            decision.open_pairs.append((choice.name, one.name))
        is_avoided = decision.codes[one.name].advice == Advice.AVOID
        if not is_avoided and _is_cheaper(one, choice) and _may_be_as_good(one, leader, gains):
            pairs = decision.open_pairs if _is_on_course(one, leader, gains) else decision.long_shots
            pairs.append((leader.name, one.name))


def _costs(candidates: Sequence[Candidate]) -> list[float]:
    """Return the candidates' forward passes, which are the same on every machine.

    If one of them declares none, return their measured seconds.
    """
    passes = [one.passes for one in candidates]
    return [one.seconds for one in candidates] if any(map(math.isnan, passes)) else passes


def _is_cheaper(own: Candidate, other: Candidate) -> bool:
    """Return whether a method costs at most `CHEAPER` of the `other`."""
    own_cost, other_cost = _costs([own, other])
    return own != other and own_cost <= CHEAPER * other_cost


def _cheapest(candidates: list[Candidate], decision: Decision) -> Candidate:
    """Return the candidate with the lowest cost. The gain breaks ties."""
    costs = dict(zip((one.name for one in candidates), _costs(candidates), strict=True))
    return min(candidates, key=lambda one: (costs[one.name], -decision.shares[one.name].mean))
