"""The search: remove sources until the claims are gone, and put back each one that need not go."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokentilt.citing.context import Sources
from tokentilt.citing.related import bridges_to, copies_of
from tokentilt.citing.support import Support, smallest_part
from tokentilt.citing.survival import Survival

_MOST_AT_ONCE = 8  # sources that are put back in the batch which also tests their removal


class Removal(NamedTuple):
    sources: Sources  # those to cite
    gives: np.ndarray  # [sources, claims]: whether the claim rests on the source
    needs_no_context: np.ndarray  # [claims]: whether it was seen to survive the removal of all sources


class Search:
    """One search over the sources of one answer."""

    def __init__(self, support: Support, survives: Survival, scores: np.ndarray) -> None:
        """`scores` ranks the sources. Those with a positive score are tried before the others."""
        self._support = support
        self._survives = survives
        self._best_first: list[int] = np.argsort(-scores, kind="stable").tolist()
        self._all: Sources = frozenset(self._best_first)
        self._proposed = _sources(scores > 0)
        # [sources, claims]: whether the source may be what gives the claim.
        self._may_give = support.supports | support.has_word
        self._weak_alone: Sources = frozenset()  # those that were removed although they support no claim
        self._needs_no_context = np.zeros(len(support.claims), dtype=bool)

    def run(self) -> Removal:
        """Return the sources that give a claim, and those that they need with them."""
        removed, gone = self._remove_until_gone()
        gives = self._put_back(removed, gone)
        # A source that gives a claim alone would hide that another needs a partner for it.
        for source in sorted(_sources(gives) & self._weak_alone):
            self._add_partners(gives, frozenset([source]))
        self._add_partners(gives, _sources(gives))
        self._add_bridges(gives)
        cited = _sources(gives)
        if cited:
            gives &= ~self._survives([cited])[0]
        return Removal(cited if gives.any() else frozenset(), gives, self._needs_no_context)

    def _remove_until_gone(self) -> tuple[Sources, np.ndarray]:
        """Remove more and more sources. Return them, and a mask of the claims that are then gone.

        The last removals are undone if they ended no further claim.
        """
        removed: Sources = frozenset()
        useful = removed
        surviving = np.ones(len(self._support.claims), dtype=bool)
        while more := self._next_sources(removed, surviving):
            is_first = not removed
            removed |= more
            # The first guess is mostly right, and one batch is quicker than two.
            put_back = _each_put_back(removed) if is_first and len(removed) <= _MOST_AT_ONCE else []
            surviving_before = surviving
            surviving = self._survives([removed, *put_back])[0]
            if (surviving != surviving_before).any():
                useful = removed
        return useful, ~surviving

    def _next_sources(self, removed: Sources, surviving: np.ndarray) -> Sources:
        """Return the sources to remove next, or none if the surviving claims do not come from the context."""
        support = self._support
        left = self._all - removed
        # The first guess leaves out weak supporters, as most of those only have a word in another sense.
        supporters = _sources((support.supports if removed else support.leads) & surviving) & left
        supporters = supporters or _sources(support.hints & surviving) & left
        if supporters:
            return supporters & self._proposed or supporters
        # A statement that has lost no claim may rest on sources that do nothing alone.
        unchanged = surviving & ~np.isin(support.statements, support.statements[~surviving])
        unchanged &= ~support.is_guessable  # the sources with its word have been tried
        if not surviving.all():  # the answer has changed, and a faint word is not worth a blind search
            unchanged &= ~support.is_faint
        if unchanged.any():
            self._needs_no_context = self._survives([self._all])[0]
            if guarding := self._guarding(unchanged & self._needs_no_context, removed):
                return guarding
            unchanged &= ~self._needs_no_context
        if not (left and unchanged.any()):
            return frozenset()
        lacking = support.lacking(frozenset(), unchanged)
        more = support.completing(frozenset(), left, lacking) if lacking.any() else frozenset()
        more = more or frozenset([one for one in self._best_first if one in left][: max(1, len(removed))])
        self._may_give[list(more)] |= unchanged
        self._weak_alone |= more
        return more

    def _guarding(self, claims: np.ndarray, removed: Sources) -> Sources:
        """Return the sources to try for `claims` that the model also makes without any context.

        That may be a lucky guess, which the other sources would overturn if these were gone.
        """
        if not claims.any():
            return frozenset()
        sources = _sources(self._support.has_word & claims) or frozenset(
            [int(self._support.gains[:, claims].sum(1).argmax())]
        )
        self._may_give[list(sources)] |= claims
        return sources - removed

    def _put_back(self, removed: Sources, gone: np.ndarray) -> np.ndarray:
        """Put back the sources that need not be removed. Return what the rest give [sources, claims]."""
        gives = np.zeros_like(self._may_give)
        if not gone.any():
            return gives
        returned = self._survives(_each_put_back(removed))
        gives[sorted(removed)] = returned & gone & self._may_give[sorted(removed)]
        self._add_copies(gives)
        support = self._support
        # One missing source may turn the reply elsewhere, so that the words of another are gone as well.
        unexplained = gone & ~gives.any(0) & ~support.supports[list(_sources(gives))].any(0)
        _mark(gives, support.origins(removed, unexplained))
        needed = _sources(gives)

        def is_enough(more: Sources) -> bool:
            """Return whether the claims stay gone with only these sources removed beside the needed ones."""
            back = list(removed - needed - more)
            return not (self._survives([needed | more])[0] & gone & self._may_give[back].any(0)).any()

        if needed != removed and not is_enough(frozenset()):
            spare = [one for one in self._best_first if one in removed - needed]
            more = list(smallest_part(spare, is_enough))
            gives[more] = self._survives([needed])[0] & gone & self._may_give[more]
        self._add_copies(gives)
        _mark(gives, support.origins(_sources(gives), gone))
        return gives

    def _add_copies(self, gives: np.ndarray) -> None:
        """Mark in `gives` each copy of a marked source, even one that the sound sources outweigh."""
        for source, claims in [(one, gives[one].copy()) for one in _sources(gives)]:
            gives[copies_of(self._support, source, claims)] |= claims

    def _add_bridges(self, gives: np.ndarray) -> None:
        """Mark in `gives` each source that leads the model to a cited one, and away from its rivals."""
        # A claim that several sources give does not hang on the way to one of them.
        has_one_source = (gives.sum(0) == 1) & ~self._support.is_faint
        bridges = bridges_to(self._support, _sources(gives & has_one_source), self._all - _sources(gives))
        for source, claims in bridges.items():
            if (given := claims & has_one_source).any():
                gives[source] = given & ~self._survives([frozenset([source])])[0]

    def _add_partners(self, gives: np.ndarray, group: Sources) -> None:
        """Mark in `gives` the further sources that a group of cited ones needs to give its claims."""
        claims = gives[list(group)].sum(0) > 0
        while (lacking := self._support.lacking(group, claims)).any():
            partners, gone = self._partners(group, _sources(gives) - group, lacking)
            if not partners:
                return
            gives[list(partners)] = gone
            group |= partners

    def _partners(self, group: Sources, others: Sources, claims: np.ndarray) -> tuple[Sources, np.ndarray]:
        """Return few sources that complete a group, and the `claims` that are gone without them.

        The `others`, which are cited already, are removed throughout, as they might stand in for the group.
        """
        removed: Sources = frozenset()
        gone = np.zeros_like(claims)
        while not gone.any():
            more = self._support.completing(group, self._all - group - others - removed, claims)
            if not more:
                return frozenset(), gone
            removed |= more
            gone = claims & ~self._survives([others | removed])[0]

        def is_enough(some: Sources) -> bool:
            return not self._survives([others | some])[0][gone].any()

        return smallest_part([one for one in self._best_first if one in removed], is_enough), gone


def _sources(mask: np.ndarray) -> Sources:
    """Return the sources for which a mask [sources] or [sources, claims] has any true entry."""
    return frozenset(np.nonzero(mask)[0].tolist())


def _each_put_back(removed: Sources) -> Sequence[Sources]:
    """Return for each removed source, in order, the set of the others."""
    return [removed - {source} for source in sorted(removed)]


def _mark(gives: np.ndarray, origins: np.ndarray) -> None:
    """Mark in `gives` [sources, claims] each claim's origin. A claim with none has -1."""
    claims = np.flatnonzero(origins >= 0)
    gives[origins[claims], claims] = True
