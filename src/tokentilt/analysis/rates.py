"""The rate of an outcome among sampled replies, and the difference between two such rates."""

import math
from typing import NamedTuple

from scipy.stats import hypergeom, norm

from tokentilt.analysis.resampling import LEVEL

_Z = float(norm.isf(LEVEL / 2))


class Rate(NamedTuple):
    hits: int
    n: int

    @property
    def value(self) -> float:
        return self.hits / self.n

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        middle = (self.hits + _Z**2 / 2) / (self.n + _Z**2)
        margin = _Z * math.sqrt(self.hits * (1 - self.value) + _Z**2 / 4) / (self.n + _Z**2)
        return max(0, middle - margin), min(1, middle + margin)

    def p_above(self, other: "Rate") -> float:
        """Return the p-value of Fisher's exact test that this rate is higher than the other."""
        return float(hypergeom.sf(self.hits - 1, self.n + other.n, self.hits + other.hits, self.n))

    def most_above(self, other: "Rate") -> float:
        """Return the upper end of Newcombe's 95% interval for this rate less the other."""
        upward = self.interval[1] - self.value
        downward = other.value - other.interval[0]
        return self.value - other.value + math.hypot(upward, downward)
