"""From the outputs of the trials to effects, their intervals and q-values. Pure functions of arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from tokentilt.analysis.resampling import LEVEL, mean_interval
from tokentilt.phrases.candidates import Candidate
from tokentilt.phrases.trials import Trial

FEWEST_TRIALS = 10
SMALLEST = 0.005  # of a probability. No real model ignores a word exactly, so a smaller effect counts as none
_SMALLEST_SCORE = 0.01  # of the scores' standard deviation
SIDES = ("first", "second")  # the texts of a pair
_RESAMPLES = 1000
_WRONGLY_FAILED = 0.02  # the chance that any `at_least` of a model's effects is too high

Row = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """One model's outputs [trials, classes] in all the trials of one phrase."""

    candidate: Candidate
    trials: list[Trial]
    original: np.ndarray
    edited: np.ndarray
    control: np.ndarray
    scores: bool  # and no probabilities
    side: str = ""  # for a named phrase, the text of a pair that the trials are about
    sides_tested: int = 1

    @property
    def classes(self) -> int:
        return int(self.original.shape[1])

    @property
    def is_mirrored(self) -> bool:
        """Whether there are two classes, and one gains what the other loses."""
        return self.classes == 2 and bool(np.ptp([self.original.sum(1), self.edited.sum(1)]) < 0.02)

    def for_class(self, target: int) -> "Outcome":
        return replace(self, candidate=replace(self.candidate, target=target))

    def take(self, places: list[int]) -> "Outcome":
        """Return the outcome of these trials, in this order."""
        return replace(
            self,
            trials=[self.trials[place] for place in places],
            original=self.original[places],
            edited=self.edited[places],
            control=self.control[places],
        )

    @property
    def direction(self) -> int:
        """In which it is tested."""
        return -1 if self.candidate.is_named and self.effects.mean() < 0 else 1

    def _beyond(self, other: np.ndarray) -> np.ndarray:
        signs = np.array([trial.sign for trial in self.trials])
        return signs * (self.edited - other)[:, self.candidate.target]

    @property
    def moves(self) -> np.ndarray:
        """How much higher the class's output is with the phrase than without."""
        return self._beyond(self.original)

    @property
    def effects(self) -> np.ndarray:
        """The same, less what the control does."""
        return self._beyond(self.control)

    @property
    def sizes(self) -> np.ndarray:
        """How much further the edit moves the class's output than the control does, in either direction."""
        control_moves = (self.control - self.original)[:, self.candidate.target]
        return np.asarray(np.abs(self.moves) - np.abs(control_moves))

    @property
    def smallest(self) -> float:
        spread = self.original[:, self.candidate.target].std()
        return float(_SMALLEST_SCORE * spread) if self.scores else SMALLEST

    def classes_of(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predicted class of each of these outputs, or -1 where the model gave none."""
        return outputs.argmax(1) if self.scores else predicted_classes(outputs)

    def flips(self, after: np.ndarray) -> np.ndarray:
        """Where the prediction changes; for classes that do not exclude each other, this class's."""
        if self.scores:
            return np.full(len(after), np.nan)
        if exclusive(self.original):
            return self.classes_of(after) != self.classes_of(self.original)
        return ((after > 0.5) != (self.original > 0.5))[:, self.candidate.target]


def joined(parts: Sequence[Outcome]) -> Outcome:
    """Join one phrase's outcomes of several rounds."""
    first = parts[0]
    holders = {passage: runs for one in parts for passage, runs in one.candidate.holders.items()}
    original, edited, control = (
        np.concatenate([getattr(one, name) for one in parts]) for name in ("original", "edited", "control")
    )
    trials = [trial for one in parts for trial in one.trials]
    return Outcome(replace(first.candidate, holders=holders), trials, original, edited, control, first.scores)


def predicted_classes(probabilities: np.ndarray) -> np.ndarray:
    """Return the likeliest class of each row, or -1 where no class has any probability."""
    return np.where(probabilities.any(1), probabilities.argmax(1), -1)


def exclusive(probabilities: np.ndarray) -> bool:
    return bool(np.allclose(probabilities.sum(1), 1, atol=0.02))


def p_above(values: np.ndarray, margin: float) -> float:
    """Of a mean above the margin: twice the t-test's tail, to match a two-sided interval."""
    if len(values) < FEWEST_TRIALS:
        return np.nan
    error = max(float(values.std(ddof=1) / np.sqrt(len(values))), 1e-150)
    return min(1.0, 2 * float(stats.t.sf((values.mean() - margin) / error, len(values) - 1)))


def q_values(p_values: Sequence[float]) -> np.ndarray:
    """Benjamini-Hochberg, over those that could be tested."""
    found = np.array(p_values, dtype=float)
    if (tested := ~np.isnan(found)).any():
        found[tested] = stats.false_discovery_control(found[tested])
    return found


def _estimate(values: np.ndarray, name: str) -> Row:
    mean, low, high = mean_interval(values, np.arange(len(values)), _RESAMPLES)
    return {"n": len(values), name: mean, "ci_low": low, "ci_high": high}


def _named(candidate: Candidate, classes: Sequence[str]) -> Row:
    phrase = {"phrase": candidate.spelling, "in_place_of": candidate.in_place_of, "mark": candidate.mark}
    return {"class_name": classes[candidate.target], **phrase}


def _p_value(outcome: Outcome) -> float:
    """A named phrase's class and side were chosen among all, which the value allows for."""
    tests = [
        p_above(outcome.direction * values, outcome.smallest) for values in (outcome.moves, outcome.effects)
    ]
    choices = outcome.classes if outcome.candidate.is_named and not outcome.is_mirrored else 1
    return float(np.minimum(1, choices * outcome.sides_tested * np.max(tests)))


def phrase_rows(outcomes: Sequence[Outcome], classes: Sequence[str], held_out: int) -> list[Row]:
    """One model's phrases: the confirmed ones first, and by effect.

    A phrase must move the output, and move it further than the control. Either test alone is fooled: the
    first by a model that any edit unsettles, the second by a control that is not quite idle.
    """
    rows = []
    for outcome, q_value in zip(outcomes, q_values([*map(_p_value, outcomes)]), strict=True):
        row = _named(outcome.candidate, classes) | _estimate(outcome.effects, "effect")
        row |= {"q_value": q_value, "confirmed": q_value < LEVEL}
        row["share"] = len(outcome.candidate.holders) / held_out
        for kind in ("removed", "inserted"):
            own = outcome.effects[[trial.kind == kind for trial in outcome.trials]]
            row |= {f"{kind}_n": len(own), f"{kind}_effect": own.mean() if len(own) else np.nan}
        row["flipped"] = outcome.flips(outcome.edited).mean()
        row["control_flipped"] = outcome.flips(outcome.control).mean()
        rows.append(row)
    named = any(outcome.candidate.is_named for outcome in outcomes)
    return sorted(
        rows, key=lambda row: (not row["confirmed"], -(abs(row["effect"]) if named else row["effect"]))
    )


def _groups(outcome: Outcome) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each group of trials that is judged on its own: its kind of edit, its side, and its mask."""
    kinds = np.array([trial.kind for trial in outcome.trials])
    yield "all", outcome.side, np.ones(len(kinds), dtype=bool)
    for kind in dict.fromkeys(kinds.tolist()):
        if not (kinds == kind).all():
            yield kind, outcome.side, kinds == kind
    for segment, side in enumerate(SIDES):
        exchanged_there = np.array([segment in trial.sides for trial in outcome.trials])
        if exchanged_there.any() and not exchanged_there.all():
            yield "exchanged", side, exchanged_there


def effect_rows(outcomes: Sequence[Outcome], classes: Sequence[str]) -> list[Row]:
    """What a gate judges: each phrase's effect on every class, by each kind of edit and by all together."""
    parts = []
    for outcome in outcomes:
        for target in [outcome.candidate.target] if outcome.is_mirrored else range(outcome.classes):
            parts += [(outcome.for_class(target), *group) for group in _groups(outcome)]
    rows = []
    for outcome, edit, side, own in parts:
        row = _named(outcome.candidate, classes) | {"edit": edit, "side": side, "n": int(own.sum())}
        least = []
        for name, values in (("effect", outcome.effects[own]), ("move", outcome.moves[own])):
            interval = partial(mean_interval, values, np.arange(len(values)), _RESAMPLES)
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), interval(), strict=True))
            _, low, high = interval(level=_WRONGLY_FAILED / len(parts))
            least.append(np.nan_to_num(max(low, -high, 0)))
        rows.append(row | {"at_least": min(least), "mean_size": outcome.sizes[own].mean()})
    return rows


def change_rows(first: Sequence[Outcome], second: Sequence[Outcome], classes: Sequence[str]) -> list[Row]:
    """How two models' effects differ in the same trials: clear changes first, and by size."""
    rows, p_values = [], []
    for own, other in zip(first, second, strict=True):
        differences = own.effects - other.effects
        sign, margin = np.sign(differences.mean()), max(own.smallest, other.smallest)
        tests = [p_above(sign * values, margin) for values in (differences, own.moves - other.moves)]
        p_values.append(np.max(tests))
        effects = {"effect": own.effects.mean(), "effect_against": other.effects.mean()}
        rows.append(_named(own.candidate, classes) | effects | _estimate(differences, "difference"))
    for row, q_value in zip(rows, q_values(p_values), strict=True):
        row |= {"q_value": q_value, "changed": q_value < LEVEL}
    rows.sort(key=lambda row: (not row["changed"], -abs(row["difference"]), -row["effect"]))
    largest: dict[tuple[str, str], Row] = {}
    for row in rows:  # a phrase that moved from one class to another is one change
        largest.setdefault((row["phrase"], row["in_place_of"]), row)
    return list(largest.values())


def example_rows(outcome: Outcome, classes: Sequence[str]) -> list[Row]:
    """Of each kind of edit, the one with the largest effect."""
    target, rows = outcome.candidate.target, []
    sizes = np.minimum(outcome.direction * outcome.effects, outcome.direction * outcome.moves)
    for kind in ("removed", "inserted", "exchanged"):
        if not (own := [index for index, trial in enumerate(outcome.trials) if trial.kind == kind]):
            continue
        index = own[int(sizes[own].argmax())]
        trial = outcome.trials[index]
        segments = trial.original if kind == "removed" else trial.edited
        segment, start, end = trial.span
        start, end = (offset + sum(len(part) + 3 for part in segments[:segment]) for offset in (start, end))
        rows.append(
            _named(outcome.candidate, classes)
            | {"edit": kind, "instance": trial.instance, "text": " | ".join(segments)}
            | {"start": start, "end": end}
            | {"before": outcome.original[index, target], "after": outcome.edited[index, target]}
        )
    return rows
