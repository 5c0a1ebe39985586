"""The kinds of phrase that deserve a look, since they seldom carry a task's meaning."""

from tokentilt.analysis.words import WORD_CLASSES, word_class
from tokentilt.phrases.word_sequences import MARKUP, Holders, Key, WordSequence

_MOSTLY = 0.8


def mark(key: Key, holders: Holders) -> str:
    """Return a phrase's kind: "markup", "punctuation", "number", "function word", "name", or else "".

    These kinds seldom carry a task's meaning, so a report points them out. `key` is the phrase's words in
    lower case. `holders` are the texts that contain it, whose capitals show whether it is a name.
    """
    if any(MARKUP.fullmatch(word) for word in key):
        return "markup"
    kinds = {WORD_CLASSES[word_class(word)] for word in key}
    if "content word" not in kinds:
        return next(kind for kind in ("number", "function word", "punctuation") if kind in kinds)
    return "name" if _is_a_name(holders) else ""


def _is_a_name(holders: Holders) -> bool:
    """Return whether a phrase looks like a name: it is capitalised in most of its occurrences.

    `holders` are the texts that contain it, with its positions. Texts in all capitals are ignored. So are the
    starts of sentences, if it occurs at least twice elsewhere.
    """
    places = [
        (sequence, run)
        for sequence, runs in holders.items()
        for run in runs
        if not " ".join(sequence.text.segments).isupper()
    ]
    within = [(sequence, run) for sequence, run in places if not sequence.opens_a_sentence(run)]
    capitalised = [_has_capitals(*place) for place in (within if len(within) > 1 else places)]
    return len(capitalised) > 1 and sum(capitalised) >= _MOSTLY * len(capitalised)


def _has_capitals(sequence: WordSequence, run: range) -> bool:
    """Return whether the words at the indices `run` of a text begin with capitals, as a name's do.

    At the start of a sentence and before a comma, as in "However, ...", the capital does not count.
    """
    initials = [sequence.spelling(range(place, place + 1))[0] for place in run]
    following = [word.key for word in sequence.words[run.stop : run.stop + 1]]
    if sequence.opens_a_sentence(run) and following == [","]:
        return False
    return any(map(str.isupper, initials)) and not any(map(str.islower, initials))
