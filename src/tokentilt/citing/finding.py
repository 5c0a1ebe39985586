"""From one answered text to what its answer rests on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokentilt.citing import survival
from tokentilt.citing.ablations import Ablations
from tokentilt.citing.claims import Claim, CutAnswer
from tokentilt.citing.removal import Removal, Search
from tokentilt.citing.support import Baseline, Support
from tokentilt.citing.words import Kind
from tokentilt.store.evidence import LEAST_FALL


@dataclass(frozen=True)
class Finding:
    answer: CutAnswer
    ablations: Ablations
    baseline: Baseline
    support: Support
    removal: Removal
    has_outcome: bool
    is_by_replies: bool  # whether the model answered anew. Otherwise the claims' log-probability decided


def find(
    ablations: Ablations, answer: CutAnswer, outcome: re.Pattern[str] | None, scores: np.ndarray | None
) -> Finding:
    """Find the sources that an answer's claims rest on.

    The one claim is what `outcome` matches. Without that, they are the words that depend on the context.
    `scores` are a method's for the sources, which then decide the order in which those are tried.
    """
    baseline = Baseline(ablations)
    own_reply = ablations.replies_without([()])[0].string if ablations.can_reply else None
    claims = answer.matching(outcome) if outcome else _dependent_words(answer, baseline)
    is_own_answer = own_reply is not None and own_reply.strip() == answer.string.strip()
    if not claims and not outcome and is_own_answer:
        claims = _words_not_written_without_context(answer, ablations, baseline)
    is_by_replies = is_own_answer or bool(
        own_reply and claims and all(one.is_in(own_reply) for one in claims)
    )
    support = Support(ablations, baseline, claims)
    if is_by_replies:
        survives = survival.in_replies(ablations, answer.string, claims)
    else:
        survives = survival.in_likelihood(ablations, support)
    order = support.gains.clip(0).sum(1) if scores is None else scores
    removal = Search(support, survives, order).run()
    return Finding(answer, ablations, baseline, support, removal, outcome is not None, is_by_replies)


def _dependent_words(answer: CutAnswer, baseline: Baseline) -> list[Claim]:
    """Return the answer's content words that are far less likely without the context."""
    words = _content_words(answer.words())
    return [word for word, fall in zip(words, baseline.falls(words), strict=True) if fall >= LEAST_FALL]


def _words_not_written_without_context(
    answer: CutAnswer, ablations: Ablations, baseline: Baseline
) -> list[Claim]:
    """Return the word that the context helps most, of those that the model does not write without it.

    A context may decide between two likely answers, such as yes and no, and move neither's probability far.
    """
    (reply,) = ablations.replies_without([ablations.sources])
    words = [word for word in _content_words(answer.words()) if not word.is_in(reply.string)]
    falls = baseline.falls(words)
    return [words[falls.argmax()]] if words and falls.max() > 0 else []


def _content_words(words: Sequence[Claim]) -> Sequence[Claim]:
    """Return the content words, or all words if there is none, as in the answer "A"."""
    return [word for word in words if word.kind is not Kind.FUNCTION] or words
