"""How much more faithful than a random ranking each method is, and methods compared on the same texts.

A text's gain is the mean of four: in sufficiency and in comprehensiveness, with tokens deleted and with
tokens masked. So no method wins by hiding tokens in the way that one test does. Sentences and larger units
are only deleted.

Its held-out gain is the mean of the same two, with the hidden tokens replaced by those of other texts. No
method has asked the model about those inputs, so no search can have fitted its ranking to them.

A text's hold is how much less the prediction slips, while the top tokens stay, than for a random ranking.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.faithfulness import beside_chance

# Stricter than the usual 5%, as an audit looks at its comparisons after every round.
DECISIVE = 0.02

# Each part: its sign, and the metrics that it is taken from, of which the first that was measured counts.
Parts = dict[str, tuple[int, tuple[str, ...]]]

_GAIN: Parts = {
    "deleted_sufficiency": (-1, ("aopc_sufficiency", "sufficiency")),
    "deleted_comprehensiveness": (1, ("aopc_comprehensiveness", "comprehensiveness")),
    "masked_sufficiency": (-1, ("masked_aopc_sufficiency", "masked_sufficiency")),
    "masked_comprehensiveness": (1, ("masked_aopc_comprehensiveness", "masked_comprehensiveness")),
}
_HELD_OUT: Parts = {
    "replaced_sufficiency": (-1, ("replaced_aopc_sufficiency", "replaced_sufficiency")),
    "replaced_comprehensiveness": (1, ("replaced_aopc_comprehensiveness", "replaced_comprehensiveness")),
}
HELD_OUT = "held_out_gain"  # its name in the tables
_HOLD: Parts = {"deleted_hold": (-1, ("slip",)), "masked_hold": (-1, ("masked_slip",))}
_ROUNDING = 1e-9


class Share(NamedTuple):
    mean: float = np.nan
    low: float = np.nan
    high: float = np.nan
    texts: int = 0  # that the method shares with its strongest rival
    independent: int = 0  # of those texts


class Measure:
    """From the evidence on one dataset and model. `units` gives each instance's unit of resampling."""

    def __init__(self, name: str, made_of: Parts, tests: pd.DataFrame, units: pd.Series, draws: int) -> None:
        self._name = name
        self._draws, self._instances, self._units = draws, units.index, units.to_numpy()
        # By method and part: the signed value and chance level [2, texts], as means over seeds.
        self._parts: dict[str, dict[str, np.ndarray]] = {}
        self._intervals: dict[str, rs.Interval] = {}
        self._behind: dict[tuple[str, str], bool] = {}
        wanted = [metric for _, metrics in made_of.values() for metric in metrics]
        measured = tests[tests["metric"].isin(wanted)].dropna(subset=["value", "chance"])
        means = measured.groupby(["method", "metric", "instance"])[["value", "chance"]].mean()
        by_metric = dict(list(means.groupby(["method", "metric"])))
        for method in measured["method"].unique():
            for part, (sign, metrics) in made_of.items():
                if found := [by_metric[method, one] for one in metrics if (method, one) in by_metric]:
                    aligned = found[0].droplevel(["method", "metric"]).reindex(self._instances)
                    self._parts.setdefault(method, {})[part] = sign * aligned.to_numpy().T
        for parts in self._parts.values():
            parts[name] = np.mean([*parts.values()], axis=0)

    def __contains__(self, method: str) -> bool:
        return method in self._parts

    @property
    def is_empty(self) -> bool:
        """Whether no method was tested."""
        return not self._parts

    def _gain(self, method: str) -> np.ndarray:
        if method not in self:
            return np.full(len(self._units), np.nan)
        value, chance = self._parts[method][self._name]
        return value - chance

    def _shared(self, *methods: str) -> np.ndarray:
        return ~np.isnan(np.sum([self._gain(method) for method in methods], axis=0))

    def texts(self, *methods: str) -> int:
        """How many texts all these methods were tested on."""
        return int(self._shared(*methods).sum())

    def units(self, *methods: str) -> int:
        return len(set(self._units[self._shared(*methods)]))

    def over_random(self, method: str) -> rs.Interval:
        """Return a method's mean gain, with its interval."""
        if method not in self._intervals:
            gain = self._gain(method)
            self._intervals[method] = rs.mean_interval(gain, self._units, self._draws, level=DECISIVE)
        return self._intervals[method]

    def is_small(self, method: str) -> bool:
        """Return whether a method's mean gain is clearly at most half its standard deviation over texts."""
        return bool(self.over_random(method).high <= np.nanstd(self._gain(method)) / 2 + _ROUNDING)

    def difference(self, method: str, rival: str, level: float = DECISIVE) -> rs.Interval:
        """The method's gain less the rival's, text by text."""
        return rs.mean_interval(self._gain(method) - self._gain(rival), self._units, self._draws, level=level)

    def share_of_best(self, method: str, rivals: Sequence[str]) -> Share:
        """The least share that the method keeps of any rival's gain, on the texts that both were tested on.

        Each end of the interval is the least over the rivals too. A rival that is clearly behind another
        cannot be the best, so it does not set the lower end.
        """
        others = [rival for rival in rivals if rival != method and self.texts(method, rival)]
        shares = [Share(1, 1, 1, self.texts(method), self.units(method))]
        for rival in others:
            shared = self._shared(method, rival)
            own, rivals_own = self._gain(method)[shared], self._gain(rival)[shared]
            mean, low, high = rs.share_interval(own, rivals_own, self._units[shared], DECISIVE)
            if any(self._is_behind(rival, other) for other in others):
                low = mean
            shares.append(Share(mean, low, high, len(own), self.units(method, rival)))
        mean, low, high, *_ = map(float, np.min(shares, axis=0))
        deciding = min(shares[1:] or shares, key=lambda share: share.mean if mean < 1 else share.low)
        return Share(mean, low, high, deciding.texts, deciding.independent)

    def _is_behind(self, method: str, rival: str) -> bool:
        """Return whether a method's gain is clearly below the rival's."""
        if (method, rival) not in self._behind:
            self._behind[method, rival] = self.difference(method, rival).high < 0
        return self._behind[method, rival]

    def prevented(self, method: str) -> float:
        """Of a loss: the share of a random ranking's that the method avoids, or 0 if it was not measured."""
        if method not in self:
            return 0
        loss, at_random = -np.nansum(self._parts[method][self._name], axis=1)
        return float(1 - loss / at_random) if at_random > 0 else 0

    def rows(self) -> Iterator[dict[str, Any]]:
        """For the `gains` table. Signs are turned, so that higher is better throughout."""
        for method, parts in self._parts.items():
            for metric, (value, chance) in parts.items():
                summary = beside_chance(value, chance, self._units, self._draws, level=DECISIVE)
                yield {"method": method, "metric": metric, "n": self.texts(method), **summary}

    def comparisons(self) -> Iterator[dict[str, Any]]:
        for first, second in combinations(sorted(self._parts), 2):
            if texts := self.texts(first, second):
                difference, low, high = self.difference(first, second)
                pair = {"method_a": first, "method_b": second, "metric": self._name, "n": texts}
                yield {**pair, "difference": difference, "ci_low": low, "ci_high": high}


class Gains(Measure):
    def __init__(self, tests: pd.DataFrame, units: pd.Series, draws: int) -> None:
        super().__init__("gain", _GAIN, tests, units, draws)
        self.hold = Measure("hold", _HOLD, tests, units, draws)
        self.held_out = Measure(HELD_OUT, _HELD_OUT, tests, units, draws)
        # Each seed on its own, where there are several.
        has_seeds = "seed" in tests and tests["seed"].nunique() > 1
        seeds = tests.groupby("seed") if has_seeds else ()
        self.by_seed = [Measure("gain", _GAIN, of_seed, units, draws) for _, of_seed in seeds]

    def held_out_over_random(self, method: str) -> rs.Interval:
        """Return a method's held-out gain; or NaN if too few texts had that test, as in a tiny vocabulary."""
        is_tested = self.held_out.units(method) >= rs.FEWEST_UNITS
        return self.held_out.over_random(method) if is_tested else rs.Interval()

    def all_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the `gains` table: the gain and the hold with their parts, and the held-out gain."""
        yield from self.rows()
        yield from self.hold.rows()
        yield from (row for row in self.held_out.rows() if row["metric"] == HELD_OUT)

    def all_comparisons(self) -> Iterator[dict[str, Any]]:
        """Yield the `comparisons` table: each pair's difference in gain, in hold and in held-out gain."""
        for measure in (self, self.hold, self.held_out):
            yield from measure.comparisons()
