"""Which method to use: the cheapest sound one that is about as faithful as the best.

docs/metrics.md gives the rule in words. An audit applies it after every step, to see who is still running.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from tokentilt.analysis.gains import Gains
from tokentilt.analysis.resampling import FEWEST_UNITS

KEEPS = 0.9  # of a rival's gain over a random ranking: "about as faithful"
PRECISE = 16  # with fewer units, a method that keeps 90% cannot be told from one that keeps 70%
_FAR_BEHIND = 0.7
_SETTLED = 0.9  # of the slip, prevented: the top tokens then settle the prediction, whatever else is there
ENOUGH_TO_TELL = 24  # units after which a gain that has not shown is too small to matter
_AS_CHEAP = 2  # costs within this factor count as equal, and the more faithful method is taken


class Advice(StrEnum):
    USE = "use"
    FINE = "fine"
    NOT_JUDGED = "not judged"
    AVOID = "avoid"
    CONTROL = "control"


@dataclass(frozen=True)
class Entrant:
    """What is known of a method beside its faithfulness."""

    name: str
    control: bool = False
    units: int = 0  # independent texts that it explained
    fault: str = ""  # a failed check, or a skew of its own, as a sentence
    class_blind: str = ""  # why its scores cannot tell one class from another, as a sentence
    probed: int = 0  # texts on which it was tested for a skew
    suspect: bool = False  # it shows a skew that may be its own, and too large
    passes: float = np.nan  # forward passes a text, if it declares them
    seconds: float = np.nan


class Ruling(NamedTuple):
    advice: Advice
    reason: str


@dataclass
class Decision:
    rulings: dict[str, Ruling] = field(default_factory=dict)
    best: str | None = None  # the most faithful sound method, at any cost
    choice: str | None = None  # the one to use, also where that advice is withheld
    awaited: list[str] = field(default_factory=list)  # methods that must be judged before any is advised
    ahead: list[str] = field(default_factory=list)  # methods whose lead the choice makes up for by its hold


def advise(entrants: Sequence[Entrant], gains: Gains, random_labels: bool = False) -> Decision:
    decision, contenders = Decision(), []
    for entrant in entrants:
        if ruling := _before_comparing(entrant, gains, random_labels):
            decision.rulings[entrant.name] = ruling
        else:
            contenders.append(entrant)
    sound = [one.name for one in contenders if not one.class_blind and gains.over_random(one.name).low > 0]
    leads = _unsettled_leads(sound, gains)
    sound = [name for name in sound if name not in leads]
    if sound:
        decision.best = max(sound, key=lambda name: _least_kept(name, sound, gains))
    for entrant in contenders:
        ruling = leads.get(entrant.name) or _beside_rivals(entrant, sound, decision.best, gains)
        decision.rulings[entrant.name] = ruling
    if decision.best is None:
        return decision

    able = {name for name in sound if all(_keeps_up(name, rival, gains) for rival in sound)}
    if not any(_holds_less(decision.best, name, gains) for name in able):
        able.add(decision.best)
    good_enough = [entrant for entrant in contenders if entrant.name in able]
    # Too few texts to convict a suspect are no reason to prefer it to a method that was tested as well.
    best_probed = max((one.probed for one in good_enough if not one.suspect), default=-1)
    suspects = [one.name for one in good_enough if one.suspect and one.probed <= best_probed]
    if suspects:
        good_enough = [one for one in good_enough if not one.suspect and one.probed == best_probed]
    choice = max(
        _cheapest(good_enough),
        key=lambda name: (max(gains.hold.prevented(name), _SETTLED), _least_kept(name, sound, gains)),
    )
    decision.choice, decision.awaited = choice, _awaited(choice, entrants, decision.rulings, gains)
    decision.ahead = [rival for rival in sound if _makes_up(choice, rival, gains)]
    if not decision.awaited:
        decision.rulings[choice] = Ruling(Advice.USE, _why_chosen(choice, decision.best, suspects, gains))
    return decision


def _before_comparing(entrant: Entrant, gains: Gains, random_labels: bool) -> Ruling | None:
    if entrant.control:
        return Ruling(Advice.CONTROL, "It shows what chance looks like.")
    units = gains.units(entrant.name) if entrant.name in gains else entrant.units
    if not units:
        return Ruling(Advice.NOT_JUDGED, "It explained no text.")
    if units < FEWEST_UNITS:
        return Ruling(
            Advice.NOT_JUDGED, f"It has too few independent texts: {units}, where {FEWEST_UNITS} are needed."
        )
    if entrant.fault:
        return Ruling(Advice.AVOID, entrant.fault)
    if random_labels:
        return Ruling(Advice.NOT_JUDGED, "The labels are random, so there is nothing to be faithful to.")
    if entrant.name not in gains:
        return Ruling(Advice.NOT_JUDGED, "Its faithfulness was not measured.")
    return None


def _least_kept(name: str, sound: list[str], gains: Gains) -> float:
    return min((gains.kept(name, rival) for rival in sound if rival != name), default=1)


def _keeps_up(name: str, rival: str, gains: Gains) -> bool:
    enough_gain = gains.kept(name, rival) >= KEEPS and not _holds_less(name, rival, gains)
    return enough_gain or _makes_up(name, rival, gains)


def _holds_less(name: str, rival: str, gains: Gains) -> bool:
    return gains.hold.prevented(rival) >= _SETTLED and gains.hold.kept(name, rival) < KEEPS


def _makes_up(name: str, rival: str, gains: Gains) -> bool:
    """Whether a method lacks some of its rival's gain, but its top tokens settle the prediction.

    The rest of the gain is then paid for words that the model falls back on once the deciding ones are
    gone. A ranking with a planted shortcut on top, and nothing useful below it, lacks up to a quarter.
    """
    settles = gains.hold.prevented(name) >= _SETTLED and gains.hold.kept(name, rival) >= 1
    return settles and _FAR_BEHIND <= gains.kept(name, rival) < KEEPS


def _clearly_behind(name: str, rival: str, gains: Gains) -> bool:
    return gains.difference(name, rival, KEEPS).high < 0 and not _makes_up(name, rival, gains)


def _unsettled_leads(sound: list[str], gains: Gains) -> dict[str, Ruling]:
    """Methods with few texts whose lead over those with many would decide the advice, and may be luck."""
    precise = [name for name in sound if gains.units(name) >= PRECISE]
    if not precise:
        return {}
    leader = max(precise, key=lambda name: _least_kept(name, precise, gains))
    return {
        name: Ruling(
            Advice.NOT_JUDGED,
            f"It leads {leader} on the {gains.texts(name, leader)} texts that they share, which are too few "
            "to tell whether it is better.",
        )
        for name in sound
        if name not in precise
        and _FAR_BEHIND <= gains.kept(leader, name) < KEEPS
        and not _clearly_behind(leader, name, gains)
        and not _makes_up(leader, name, gains)
    }


def _beside_rivals(entrant: Entrant, sound: list[str], best: str | None, gains: Gains) -> Ruling:
    name, blind = entrant.name, entrant.class_blind
    rivals = sorted(set(sound) - {name}, key=lambda rival: (rival != best, -gains.units(rival), rival))
    ahead = next((rival for rival in rivals if _clearly_behind(name, rival, gains)), None)
    if ahead and name != best:
        reason = f"It is clearly less faithful than {ahead}: {_keeps(name, ahead, gains)}. {blind}"
        return Ruling(Advice.AVOID, reason.strip())
    if not gains.over_random(name).low > 0:
        texts = gains.texts(name)
        if gains.units(name) >= ENOUGH_TO_TELL:
            reason = f"On {texts} texts it is not clearly more faithful than a random ranking. {blind}"
            return Ruling(Advice.AVOID, reason.strip())
        if blind:
            return Ruling(Advice.AVOID, blind)
        return Ruling(Advice.NOT_JUDGED, f"Its {texts} texts are too few to tell it from a random ranking.")
    if best is None:
        return Ruling(Advice.FINE, f"It is more faithful than a random ranking. {blind}")
    if name == best:
        return Ruling(Advice.FINE, "It is the most faithful of the sound methods.")
    if blind and gains.kept(name, best) < KEEPS:
        return Ruling(Advice.AVOID, f"{blind} Beside {best}, {_keeps(name, best, gains)}.")
    if gains.kept(name, best) < _FAR_BEHIND:
        return Ruling(
            Advice.NOT_JUDGED, f"It trails {best}: {_keeps(name, best, gains)}, which may yet be chance."
        )
    reason = f"It beats a random ranking. Beside {best}, {_keeps(name, best, gains)}. {blind}"
    return Ruling(Advice.FINE, reason.strip())


def _keeps(name: str, rival: str, gains: Gains) -> str:
    kept = gains.kept(name, rival)
    share = f"{kept:.0%}" if kept > 0.005 else "none"
    words = f"on the same {gains.texts(name, rival)} texts it has {share} of that method's gain over random"
    if _makes_up(name, rival, gains):
        return f"{words}, and its top few tokens settle the prediction, so the rest count for little"
    if _holds_less(name, rival, gains) and kept >= KEEPS:
        return f"{words}, but its top few tokens hold the prediction less well"
    return words


def _cheapest(entrants: list[Entrant]) -> list[str]:
    """By declared passes, which are the same on every machine; by the clock where one declares none."""
    for costs in ([one.passes for one in entrants], [one.seconds for one in entrants]):
        if not np.isnan(costs).any():
            return [
                one.name for one, cost in zip(entrants, costs, strict=True) if cost <= _AS_CHEAP * min(costs)
            ]
    return [one.name for one in entrants]


def _awaited(choice: str, entrants: Sequence[Entrant], rulings: dict[str, Ruling], gains: Gains) -> list[str]:
    """No method wins because its rivals had too few texts: not if many had, nor if one was far ahead."""
    explainers = [one for one in entrants if not one.control]
    unjudged = [one for one in explainers if rulings[one.name].advice == Advice.NOT_JUDGED]
    untried = [one.name for one in unjudged if gains.units(one.name) < FEWEST_UNITS]
    if 3 * len(untried) >= len(explainers):
        return untried
    return [one.name for one in unjudged if not one.fault and gains.kept(choice, one.name) < _FAR_BEHIND]


def _why_chosen(choice: str, best: str, suspects: list[str], gains: Gains) -> str:
    if suspects:
        standing = "the most faithful" if choice == best else f"about as faithful as {best}"
        return f"It is {standing}, and shows no skew that may be its own, unlike {', '.join(suspects)}."
    if choice == best:
        return "It is the most faithful of the sound methods, and no much cheaper one is about as faithful."
    return (
        f"It is the cheapest sound method that is about as faithful as {best}: {_keeps(choice, best, gains)}."
    )
