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
        """Format the share for a sentence, as in "3 of 40 texts (8%; 2% to 20%)". `texts` is the noun."""
        return f"{self.hits} of {self.n} {texts} ({self.value:.0%}; {self.low:.0%} to {self.high:.0%})"

    def finding(self, subject: str, headline: str, evidence: str = "", chance: float = 0) -> Finding:
        """Return a `Finding` with this share as its value, and with this share's interval and count.

        `subject` is what the finding is about, such as a word. `headline` and `evidence` are its sentences,
        and `chance` is the share that a model without the fault would have.
        """
        return Finding(subject, headline, evidence, self.value, chance, self.n, self.low, self.high)


@lru_cache(maxsize=1024)
def _interval(hits: int, n: int) -> tuple[float, float]:
    """Return the Clopper-Pearson confidence interval for `hits` successes in `n` trials.

    It is cached, since SciPy finds its ends by a search, and an audit asks for the same ones at every step.
    """
    return binomtest(hits, n).proportion_ci(1 - LEVEL)


def at_most(share: float) -> int:
    """Convert an upper bound from a share to whole percent, rounded up so that it stays a bound."""
    return math.ceil(100 * share - 1e-9)  # 1e-9 keeps a float error from adding a percent


def too_few(n: int, setup: Setup) -> Conclusion:
    """Return the conclusion that `n` texts are too few to rule a fault out."""
    return undecided(f"The test had {n} independent texts, and needs {setup.fewest_texts}.", n)


def short_of_a_finding(share: Share, does: str, setup: Setup, texts: str = "texts") -> Conclusion:
    """Return the conclusion for a `share` of faulty texts that is not clearly above `MANY_TEXTS`.

    It is "undecided" if the estimate is above that threshold or the texts are too few, and otherwise "ruled
    out". `does` is the verb for the message, such as "ignores", and `texts` its noun.
    """
    if share.value > MANY_TEXTS:
        return undecided(f"It {does} {share.in_words(texts)}, which may or may not be over 5%.", share.n)
    if share.n < setup.fewest_texts:
        return too_few(share.n, setup)
    bound = f"at most {at_most(share.high)}% of {texts} like yours"
    reason = f"It {does} {share.hits} of {share.n} {texts}, so {bound}."
    return ruled_out(reason, share.n, share.high)
