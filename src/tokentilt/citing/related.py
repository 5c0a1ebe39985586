"""The sources that belong with a cited one: its copies, and those that lead the model to it."""

import numpy as np

from tokentilt.citing.context import Sources
from tokentilt.citing.support import Support
from tokentilt.citing.words import Kind, has_word, words_of

_SLIGHT_FALL = 0.2  # in log-probability. It may yet tip the model to a close rival


def _asked_words_in(support: Support, source: int) -> list[str]:
    """Return the content words of the prompt and the question that a source has."""
    asked = {word.string for word in words_of(support.ablations.asked) if word.kind is not Kind.FUNCTION}
    return [word for word in asked if has_word(support.ablations.strings[source], word)]


def copies_of(support: Support, source: int, claims: np.ndarray) -> np.ndarray:
    """Return a mask of the sources that say what one source does about some `claims`.

    A copy has the claims' words, and leads in supporting them. It also has half of the question's words that
    the source has, which a passage that uses a word in another sense does not.
    """
    strings = support.ablations.strings
    topic = _asked_words_in(support, source)
    shared = np.array([sum(has_word(string, word) for word in topic) for string in strings])
    is_on_topic = shared >= max(1, len(topic) / 2)
    return (support.leads & support.has_word)[:, claims].all(1) & is_on_topic  # type: ignore[no-any-return]


def bridges_to(support: Support, cited: Sources, among: Sources) -> dict[int, np.ndarray]:
    """Return the sources `among` these that claims are less likely without, with a mask of those claims.

    The first of two hops has a word of the question, and shares a name with a cited source. Only such
    sources are tried, as each costs a pass over the context.
    """
    ablations = support.ablations
    strings = ablations.strings

    def has_a_name_of(source: int, other: int) -> bool:
        """Return whether a source has a name from another source, which is not in the question."""
        names = [word.string for word in words_of(strings[other]) if word.kind is Kind.NAME]
        return any(has_word(strings[source], name) and not has_word(ablations.asked, name) for name in names)

    tried = [
        source
        for source in sorted(among)
        if _asked_words_in(support, source)
        and any(has_a_name_of(source, other) or has_a_name_of(other, source) for other in cited)
    ]
    if not tried:
        return {}
    losses = support.falls - support.gains_of(ablations.without([[source] for source in tried]))
    return {source: lost for source, lost in zip(tried, losses >= _SLIGHT_FALL, strict=True) if lost.any()}
