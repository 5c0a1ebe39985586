"""Which sources make which claims likely, from the log-probabilities of the answer's tokens.

These only say which sources to try first. Removing them decides what is cited.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tokentilt.citing.ablations import Ablations
from tokentilt.citing.claims import Claim
from tokentilt.citing.context import Sources
from tokentilt.citing.words import PARTICULAR, Kind
from tokentilt.store.evidence import LEAST_FALL

_OF_THE_FALL = 0.5  # that a source alone must make up for, to support a claim
_CLEAR_FALL = 3 * LEAST_FALL  # below which an ordinary word is faint
_TO_LEAD = 0.75  # of the best source's gain, for a source to be removed first
_OF_THE_BEST = 0.6  # of the best source's gain, for a source to count as a claim's origin


class Baseline:
    """The log-probability of the answer's tokens: with all sources, with none, and with each alone."""

    def __init__(self, ablations: Ablations, is_own_answer: bool) -> None:
        (self.whole,) = ablations.without([()])
        (self.empty,) = ablations.with_only([()])
        self.alone = ablations.with_only([[source] for source in sorted(ablations.sources)])
        self._unrelated = ablations.with_unrelated_context()
        self._is_own_answer = is_own_answer

    def without_context(self, tokens: np.ndarray) -> np.ndarray:
        """Return the log-probability of each set of tokens [sets, tokens] when the context says nothing."""
        # Words such as "according to the text" need a context, but any will do.
        silent = np.maximum(tokens @ self.empty, tokens @ self._unrelated)
        if self._is_own_answer:
            return silent
        # Passages draw a model away from words that it would not choose itself, which hides what one gives.
        return np.minimum(silent, np.median(self.alone @ tokens.T, 0))

    def falls(self, claims: Sequence[Claim]) -> np.ndarray:
        """Return how far each claim's log-probability falls when the context says nothing."""
        tokens = self.tokens_of(claims)
        return tokens @ self.whole - self.without_context(tokens)

    def tokens_of(self, claims: Sequence[Claim]) -> np.ndarray:
        """Return a mask [claims, tokens] of each claim's tokens."""
        return np.array([claim.tokens for claim in claims]).reshape(len(claims), len(self.whole))


class Support:
    """A claim's gain is its log-probability with some sources, less that when the context says nothing."""

    def __init__(self, ablations: Ablations, baseline: Baseline, claims: Sequence[Claim]) -> None:
        self.ablations = ablations
        self.claims = claims
        self._tokens = baseline.tokens_of(claims)
        self._base = baseline.without_context(self._tokens)
        self.falls = baseline.falls(claims)  # the gain of the whole context
        self.gains = self.gains_of(baseline.alone)  # [sources, claims]
        self.statements = np.array([claim.statement for claim in claims])

    def gains_of(self, log_probabilities: np.ndarray) -> np.ndarray:
        """Return each claim's gain [..., claims], from the log-probabilities [..., tokens]."""
        return log_probabilities @ self._tokens.T - self._base

    @cached_property
    def has_word(self) -> np.ndarray:
        """[sources, claims]: whether the source has the claim's own word."""
        return np.array(
            [[one.is_in(string) for one in self.claims] for string in self.ablations.strings], dtype=bool
        )

    @cached_property
    def supports(self) -> np.ndarray:
        """[sources, claims]: whether the source alone gives the claim much of its gain.

        Where any source has an ordinary word itself, the sources without that word do not count for it.
        """
        return self.raises & (self.has_word | ~(self.is_ordinary & self.has_word.any(0)))

    @cached_property
    def raises(self) -> np.ndarray:
        """[sources, claims]: whether the claim has much of its gain with only this source, for any reason."""
        return (self.gains >= _OF_THE_FALL * self.falls) & (self.gains >= LEAST_FALL * _OF_THE_FALL)

    @cached_property
    def is_ordinary(self) -> np.ndarray:
        """[claims]: whether it is a content word that is neither a number nor a name."""
        return np.array([one.kind is Kind.CONTENT and not one.outcome for one in self.claims], dtype=bool)

    @cached_property
    def is_faint(self) -> np.ndarray:
        """[claims]: whether it is an ordinary word that depends on the context only a little."""
        return self.is_ordinary & (self.falls < _CLEAR_FALL)

    @cached_property
    def is_guessable(self) -> np.ndarray:
        """[claims]: whether it is a name or number that, unlike another claim, is likely with no context."""
        is_particular = np.array([one.kind in PARTICULAR for one in self.claims], dtype=bool)
        is_dependent = self.falls >= LEAST_FALL
        return is_particular & ~is_dependent & is_dependent.any()

    @cached_property
    def hints(self) -> np.ndarray:
        """[sources, claims]: whether the source has the word of a clear claim, and makes it any likelier.

        A guessable claim can hardly be made likelier, so there the word is enough.
        """
        is_likelier = self.gains >= LEAST_FALL * _OF_THE_FALL
        return self.has_word & ~self.is_faint & (is_likelier | self.is_guessable)

    @cached_property
    def leads(self) -> np.ndarray:
        """[sources, claims]: whether the source supports the claim nearly as much as any does."""
        return self.supports & (self.gains >= _TO_LEAD * np.minimum(self.gains.max(0), self.falls))

    def origins(self, among: Sources, claims: np.ndarray) -> np.ndarray:
        """Return for each claim the one source that it most likely came from, or -1.

        Only the sources `among` these, and the mask `claims`, are considered.
        A statement gets few origins: the source that supports most of it takes each claim for which it is
        nearly the best, and so on.
        """
        is_candidate = self.supports & claims & np.isin(np.arange(len(self.gains)), list(among))[:, None]
        gains = np.where(is_candidate, np.minimum(self.gains, self.falls.clip(LEAST_FALL)), 0)
        gains[gains < _OF_THE_BEST * gains.max(0)] = 0
        origins = np.full(len(self.claims), -1)
        for statement in np.unique(self.statements):
            open_gains = gains * (self.statements == statement)
            while open_gains.any():
                # Of sources that each give the whole gain, the one that exceeds it most is taken.
                beyond = (self.gains * (open_gains > 0)).sum(1)
                source = np.lexsort([beyond, open_gains.sum(1)])[-1]
                taken = open_gains[source] > 0
                origins[taken] = source
                open_gains[:, taken] = 0
        return origins

    def lacking(self, kept: Sources, claims: np.ndarray) -> np.ndarray:
        """Return a mask of the `claims` that are far less likely with the `kept` sources than with all."""
        allowed = np.maximum(2 * LEAST_FALL, _OF_THE_FALL * self.falls)
        best_alone = self.gains[list(kept)].max(0, initial=0)
        unclear = claims & (self.falls - best_alone >= allowed)
        if len(kept) > 1 and unclear.any():
            return unclear & (self.falls - self.gains_of(self.ablations.with_only([kept])[0]) >= allowed)
        return unclear

    def completing(self, kept: Sources, among: Sources, claims: np.ndarray) -> Sources:
        """Return few sources `among` these that, with the `kept` ones, give `claims` most of their gain.

        Return none if all of them together do not, or if the gain is a sum of small effects.
        """
        needed = _OF_THE_FALL * (self.falls[claims].sum() + self.gains_with(kept)[claims].sum())

        def suffice(added: Sources) -> bool:
            return bool(self.gains_with(kept | added)[claims].sum() >= needed)

        if not among or not suffice(among):
            return frozenset()
        best_first = sorted(among, key=lambda source: -self.gains[source, claims].sum())
        added = smallest_part(best_first, suffice)
        together = self.gains_with(kept | added)[claims].sum()
        losses = [together - self.gains_with(kept | added - {one})[claims].sum() for one in added]
        return added if min(losses) >= LEAST_FALL else frozenset()

    def gains_with(self, kept: Sources) -> np.ndarray:
        """Return each claim's gain, with these sources as the whole context."""
        return self.gains_of(self.ablations.with_only([kept])[0])


def smallest_part(
    items: Sequence[int], suffice: Callable[[Sources], bool], given: Sources = frozenset()
) -> Sources:
    """Return a part of `items` that suffices with those `given`, and has none to spare.

    This is Junker's QuickXplain. All of them must suffice, and the `given` alone must not.
    Earlier items are preferred.
    """
    if len(items) == 1:
        return frozenset(items)
    early = items[: len(items) // 2]
    late = items[len(items) // 2 :]
    if suffice(given.union(early)):
        return smallest_part(early, suffice, given)
    of_late = smallest_part(late, suffice, given.union(early))
    if suffice(given | of_late):
        return of_late
    return of_late | smallest_part(early, suffice, given | of_late)
