"""The two tests of whether claims survive the removal of sources."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from tokentilt.citing.ablations import Ablations
from tokentilt.citing.claims import Claim
from tokentilt.citing.context import Sources
from tokentilt.citing.support import Support
from tokentilt.citing.words import PARTICULAR, Kind, has_word, is_negated, words_of
from tokentilt.store.evidence import LEAST_FALL

# From sets of removed sources to a mask [sets, claims] of the claims that survive.
Survival = Callable[[Sequence[Sources]], np.ndarray]

_MOST_LOST = 0.5  # of its gain, by a claim that survives


def in_replies(
    ablations: Ablations, answer: str, claims: Sequence[Claim], stop_after: int | None
) -> Survival:
    """Return the test for an answer that the model writes: a claim survives if the new reply makes it.

    Only the first `stop_after` tokens of a reply may be read, or all of it for None.
    """
    said_before = f"{answer}\n{ablations.asked}"

    def survives(removed: Sequence[Sources]) -> np.ndarray:
        replies = ablations.replies_without(removed, stop_after)
        return np.array(
            [_made_by(reply.string, answer, claims, said_before) for reply in replies], dtype=bool
        )

    return survives


def _made_by(reply: str, answer: str, claims: Sequence[Claim], said_before: str) -> list[bool]:
    """Return for each claim whether a reply makes it.

    A reply that has other numbers or names in place of a statement's says something else. So "23 episodes"
    does not keep the "episodes" of "24 episodes". `said_before` has the words that are not new.
    """
    is_in_reply = [claim.is_in(reply) or _affirms(reply, answer, claim) for claim in claims]
    new_kinds = {word.kind for word in words_of(reply) if not has_word(said_before, word.string)}
    kept = {(claim.statement, claim.kind) for claim in compress(claims, is_in_reply)}
    contradicted = {
        claim.statement
        for claim in claims
        if claim.kind in PARTICULAR and claim.kind in new_kinds and (claim.statement, claim.kind) not in kept
    }
    return [
        is_in and (claim.kind in PARTICULAR or claim.statement not in contradicted)
        for claim, is_in in zip(claims, is_in_reply, strict=True)
    ]


def _affirms(reply: str, answer: str, claim: Claim) -> bool:
    """Return whether the claim is "yes", and the reply states the rest of the answer without that word."""
    if claim.outcome or claim.string.lower() != "yes" or is_negated(reply):
        return False
    rest = [word for word in words_of(answer[claim.end :]) if word.kind is not Kind.FUNCTION]
    return bool(rest) and all(has_word(reply, word.string) for word in rest)


def in_likelihood(support: Support) -> Survival:
    """Return the test for an answer that the model would not write: a claim survives if it stays likely.

    A statement's claims that came from one source stand or fall together. So another source that only
    shares a name with that one does not stand in for it.
    """
    ablations = support.ablations
    origins = support.origins(ablations.sources, np.ones(len(support.claims), dtype=bool))
    are_together = (origins == origins[:, None]) & (support.statements == support.statements[:, None])
    allowed = np.maximum(LEAST_FALL, _MOST_LOST * support.falls)

    def survives(removed: Sequence[Sources]) -> np.ndarray:
        is_lost = support.falls - support.gains_of(ablations.without(removed)) >= allowed
        return ~(is_lost @ are_together)

    return survives
