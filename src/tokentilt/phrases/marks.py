"""The kinds of phrase that deserve a look, since they seldom carry a task's meaning."""

from tokentilt.analysis.words import WORD_CLASSES, word_class
from tokentilt.phrases.passages import MARKUP, Holders, Key, Passage

_MOSTLY = 0.8


def mark(key: Key, holders: Holders) -> str:
    """One of markup, punctuation, number, function word and name; or empty."""
    if any(MARKUP.fullmatch(word) for word in key):
        return "markup"
    kinds = {WORD_CLASSES[word_class(word)] for word in key}
    if "content word" not in kinds:
        return next(kind for kind in ("number", "function word", "punctuation") if kind in kinds)
    return "name" if _is_a_name(holders) else ""


def _is_a_name(holders: Holders) -> bool:
    """Whether its words begin with a capital. Places within a sentence decide, where there are any."""
    places = [
        (passage, run)
        for passage, runs in holders.items()
        for run in runs
        if not " ".join(passage.text.segments).isupper()
    ]
    within = [(passage, run) for passage, run in places if not passage.opens_a_sentence(run)]
    capitalised = [_has_capitals(*place) for place in (within if len(within) > 1 else places)]
    return len(capitalised) > 1 and sum(capitalised) >= _MOSTLY * len(capitalised)


def _has_capitals(passage: Passage, run: range) -> bool:
    """The first word of a sentence has one anyway, and before a comma it is seldom a name."""
    initials = [passage.spelling(range(place, place + 1))[0] for place in run]
    following = [word.key for word in passage.words[run.stop : run.stop + 1]]
    if passage.opens_a_sentence(run) and following == [","]:
        return False
    return any(map(str.isupper, initials)) and not any(map(str.islower, initials))
