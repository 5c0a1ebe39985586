"""The share of texts that show something, and the conclusion that several diagnostics draw from it."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

from scipy.stats import binomtest

from tokentilt.analysis.resampling import LEVEL
from tokentilt.diagnostics.base import Conclusion, Finding, Setup, ruled_out, undecided

MANY_TEXTS = 0.05  # the share of texts that must clearly show a fault, for that to be a finding


class Share(NamedTuple):
    """A share of texts with Clopper and Pearson's interval, which holds for few texts and near 0 or 1."""

    hits: int
    n: int
    low: float
    high: float

    @classmethod
    def of(cls, hits: float, n: float) -> Self:
        """Return the share of `hits` among `n` texts, with its interval."""
        low, high = _interval(int(hits), int(n))
        return cls(int(hits), int(n), low, high)

    @property
    def value(self) -> float:
        return self.hits / self.n

    def in_words(self, texts: str = "texts") -> str:
        """Return the counts, the share and its interval, as part of a sentence."""
        return f"{self.hits} of {self.n} {texts} ({self.value:.0%}; {self.low:.0%} to {self.high:.0%})"

    def finding(self, subject: str, headline: str, evidence: str = "", chance: float = 0) -> Finding:
        """Return a finding whose size is this share."""
        return Finding(subject, headline, evidence, self.value, chance, self.n, self.low, self.high)


@lru_cache(maxsize=1024)
def _interval(hits: int, n: int) -> tuple[float, float]:
    """Return the interval. SciPy searches for its ends, and an audit asks for the same ones at every step."""
    return binomtest(hits, n).proportion_ci(1 - LEVEL)


def at_most(share: float) -> int:
    """Return an upper bound in whole percent. It is rounded up, so that it claims no more than it is."""
    return math.ceil(100 * share - 1e-9)


def too_few(n: int, setup: Setup) -> Conclusion:
    """Return the conclusion that `n` texts are too few to rule a fault out."""
    return undecided(f"It was tested on {n} independent texts, and it takes {setup.fewest_texts}.", n)


def short_of_a_finding(share: Share, does: str, setup: Setup) -> Conclusion:
    """Return "undecided" or "ruled out" for a share that is not clearly over `MANY_TEXTS`.

    `does` is the verb of the reason, such as "ignores".
    """
    if share.value > MANY_TEXTS:
        return undecided(f"It {does} {share.in_words()}, which may or may not be over 5%.", share.n)
    if share.n < setup.fewest_texts:
        return too_few(share.n, setup)
    reason = f"It {does} at most {at_most(share.high)}% of texts like yours ({share.hits} of {share.n})."
    return ruled_out(reason, share.n, share.high)
