"""From one answered text to what its answer rests on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

import numpy as np

from tokentilt.citing import survival
from tokentilt.citing.ablations import Ablations
from tokentilt.citing.claims import Claim, CutAnswer
from tokentilt.citing.removal import Removal, Search
from tokentilt.citing.support import Baseline, Support
from tokentilt.citing.words import PARTICULAR, Kind
from tokentilt.store.evidence import LEAST_FALL

_LONGER_BY = 16  # tokens by which the beginning of a reply is longer than the answer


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
    own_reply = ablations.replies_without([frozenset()])[0].string if ablations.can_reply else ""
    is_own_answer = ablations.can_reply and own_reply.strip() == answer.string.strip()
    baseline = Baseline(ablations, is_own_answer)
    claims = answer.matching(outcome) if outcome else _dependent_words(answer, baseline)
    if not claims and not outcome and is_own_answer:
        claims = _most_helped_word(answer, ablations, baseline)
    elif not outcome and is_own_answer:
        claims = sorted([*claims, *_guessable_words(answer, ablations, baseline)], key=attrgetter("start"))
    claims = _without_wording(Support(ablations, baseline, claims))
    needed = claims if outcome else [*claims, *_added_words(answer, ablations)]
    # A user's answer counts as the model's too if the model's own reply says the same.
    is_by_replies = is_own_answer or bool(claims and all(one.is_in(own_reply) for one in needed))
    support = Support(ablations, baseline, claims)
    order = support.gains.clip(0).sum(1) if scores is None else scores
    if is_by_replies:
        removal = _search_by_replies(answer, support, order)
    else:
        removal = Search(support, survival.in_likelihood(support), order).run()
    return Finding(answer, ablations, baseline, support, removal, outcome is not None, is_by_replies)


def _search_by_replies(answer: CutAnswer, support: Support, order: np.ndarray) -> Removal:
    """Search on the beginnings of replies, and again on whole replies unless one confirms what was found."""
    ablations = support.ablations
    stop_after = answer.token_count + _LONGER_BY
    in_beginnings = survival.in_replies(ablations, answer.string, support.claims, stop_after)
    in_whole = survival.in_replies(ablations, answer.string, support.claims, None)
    removal = Search(support, in_beginnings, order).run()
    if removal.sources and not (removal.gives & in_whole([removal.sources])[0]).any():
        return removal
    return Search(support, in_whole, order).run()


def _dependent_words(answer: CutAnswer, baseline: Baseline) -> list[Claim]:
    """Return the answer's content words that are far less likely without the context."""
    words = _content_words(answer.words())
    return [word for word, fall in zip(words, baseline.falls(words), strict=True) if fall >= LEAST_FALL]


def _guessable_words(answer: CutAnswer, ablations: Ablations, baseline: Baseline) -> list[Claim]:
    """Return the names and numbers that a source has, and that are about as likely without the context.

    The model may guess one when it has nothing to read, and yet need that source among the others.
    """
    words = [
        word
        for word in _added_words(answer, ablations)
        if word.kind in PARTICULAR
        and not word.is_in(answer.string[: word.start])
        and any(word.is_in(source) for source in ablations.strings)
    ]
    return list(compress(words, baseline.falls(words) < LEAST_FALL))


def _without_wording(support: Support) -> list[Claim]:
    """Return the claims, less the ordinary words that only show how a statement's other claims are worded.

    Such a word is faint beside those, or most sources bring it about.
    """
    in_one_statement = support.statements == support.statements[:, None]
    largest_falls = (in_one_statement * support.falls).max(1, initial=0)
    is_common = support.raises.mean(0) > 0.5
    is_wording = (support.is_faint & (support.falls < largest_falls / 2)) | (support.is_ordinary & is_common)
    stands_alone = ~(in_one_statement @ ~is_wording)
    return list(compress(support.claims, ~is_wording | stands_alone))


def _most_helped_word(answer: CutAnswer, ablations: Ablations, baseline: Baseline) -> list[Claim]:
    """Return the word that the context helps most, for an answer of which no word depends on it clearly.

    A context may decide between two likely answers, such as yes and no, and move neither's probability far.
    Words that the model does not write without the context come first, and then those that the prompt lacks.
    """
    (reply,) = ablations.replies_without([ablations.sources])
    words = _content_words(answer.words())
    words = [word for word in words if not word.is_in(reply.string)] or words
    words = [word for word in words if not word.is_in(ablations.asked)] or words
    return [words[int(baseline.falls(words).argmax())]] if words else []


def _added_words(answer: CutAnswer, ablations: Ablations) -> list[Claim]:
    """Return the answer's content words that are not in the prompt or the question."""
    return [word for word in _content_words(answer.words()) if not word.is_in(ablations.asked)]


def _content_words(words: Sequence[Claim]) -> Sequence[Claim]:
    """Return the content words, or all words if there is none, as in the answer "A"."""
    return [word for word in words if word.kind is not Kind.FUNCTION] or words
