"""From attributions to the phrases that are worth a test, and to the neutral words that serve as controls."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from tokentilt.phrases import marks
from tokentilt.phrases.word_sequences import Holders, Key, WordSequence

FEWEST_TEXTS = 3  # held-out texts that must have a phrase; a rarer one does not matter overall
_FEWEST_SIGHTINGS = 2  # explained texts that must have a phrase of several words


class Explained(NamedTuple):
    """A text, the class that was explained, and the scores of its words."""

    sequence: WordSequence
    target: int
    scores: np.ndarray  # one for each word, in units of the model's mean absolute score


@dataclass(frozen=True, eq=False)
class Candidate:
    """A phrase that is to be tested."""

    key: Key
    target: int  # the class that it seems to speak for
    spelling: str
    segment: int  # where it usually stands, in a pair
    mark: str
    holders: Holders  # among the held-out texts
    is_named: bool = False  # then its class is chosen after the test, and it may speak against that
    in_place_of: str = ""  # the member of its set that it is compared with


@dataclass(frozen=True)
class Idle:
    """How little each word seems to matter."""

    weights: dict[str, float]  # mean absolute score
    limit: float  # half of all words in the texts weigh no more than this
    spellings: list[str]  # neutral words, each as often as it occurs

    def weight(self, key: Key) -> float:
        """Return the largest mean absolute score among a phrase's words, `key`.

        A word that was never scored counts as infinite, so that it is not taken for an unimportant one.
        """
        return max(self.weights.get(word, math.inf) for word in key)


def by_word(rows: pd.DataFrame, sequences: Sequence[WordSequence]) -> list[Explained]:
    """Turn one model's token attributions, `rows`, into a score for each word of each text.

    `sequences` are the texts as lists of words. A token's score is split equally among the words that it
    overlaps. All scores are then divided by the mean absolute word score, so that models can be compared. A
    text with a score that is not finite is left out.
    """
    by_instance = {sequence.text.instance: sequence for sequence in sequences}
    found = []
    for instance, tokens in rows.groupby("instance"):
        sequence = by_instance[instance]
        scores = tokens["score"].to_numpy()
        if not np.isfinite(scores).all():
            continue
        segment, start, end = tokens[["segment", "start", "end"]].to_numpy(int).T
        word_spans = np.array([(word.segment, word.start, word.end) for word in sequence.words])
        word_segment, word_start, word_end = np.hsplit(word_spans, 3)
        overlaps = (word_segment == segment) & (word_start < end) & (start < word_end)  # [words, tokens]
        summed = overlaps @ (scores / overlaps.sum(0).clip(1))
        found.append(Explained(sequence, int(tokens["target"].iloc[0]), summed))
    scale = np.abs(np.concatenate([one.scores for one in found])).mean() if found else 0
    return [one._replace(scores=one.scores / (scale or 1)) for one in found]


def strongest(
    models: Sequence[list[Explained]], held_out: Sequence[WordSequence], classes: int, limit: int
) -> list[Candidate]:
    """Return up to `limit` phrases to test: those with the highest attributions towards some class.

    `models` has each model's word scores, and `classes` is the number of classes. A phrase must also occur in
    a few of the `held_out` texts, on which it will be tested.
    """
    return list(islice(ranked(models, held_out, classes), limit))


def ranked(
    models: Sequence[list[Explained]],
    held_out: Sequence[WordSequence],
    classes: int,
    fewest_texts: int = FEWEST_TEXTS,
    most_texts: float = math.inf,
) -> Iterator[Candidate]:
    """Yield the phrases worth testing, those with the highest attributions towards a class first.

    `models` has each model's word scores, and `classes` is the number of classes. The top phrase of every
    class of every model comes first, then each one's second, and so on. A phrase must occur in between
    `fewest_texts` and `most_texts` of the `held_out` texts.
    """
    strengths = [_strengths(explained, classes) for explained in models]
    # For each phrase, the held-out texts that contain it, and where.
    holders: dict[Key, Holders] = {key: {} for own in strengths for _, key in own}
    for sequence in held_out:
        for key in holders.keys() & sequence.phrases.keys():
            holders[key][sequence] = sequence.phrases[key]
    turns = []
    for own in strengths:
        taken: Counter[int] = Counter()
        for (target, key), strength in sorted(own.items(), key=lambda item: (-item[1], item[0])):
            if strength > 0 and fewest_texts <= len(holders[key]) <= most_texts:
                turns.append((taken[target], -strength, target, key))
                taken[target] += 1
    for target, key in dict.fromkeys((target, key) for *_, target, key in sorted(turns)):
        yield _candidate(key, target, holders[key])


def _strengths(explained: Iterable[Explained], classes: int) -> dict[tuple[int, Key], float]:
    """Return how strongly the word scores tie each phrase to each class, by (class, the phrase's words).

    In one text, a phrase scores its length times its lowest word score, for each occurrence. The lowest is
    used since otherwise any neighbour of a strong word would make a strong phrase. These scores are summed
    over the texts, and divided by the square root of the number of texts, so that neither a merely common
    phrase nor a lucky rare one wins. A phrase of several words that only one text has is left out.
    """
    credits = defaultdict(list)
    for sequence, target, scores in explained:
        # Between two classes, what speaks against one speaks for the other.
        views = {target: scores, 1 - target: -scores} if classes == 2 else {target: scores}
        for view, signed in views.items():
            values = signed.tolist()
            for key, runs in sequence.phrases.items():
                credits[view, key].append(sum(len(run) * min(values[run.start : run.stop]) for run in runs))
    return {
        (target, key): sum(own) / math.sqrt(len(own))
        for (target, key), own in credits.items()
        if len(key) == 1 or len(own) >= _FEWEST_SIGHTINGS
    }


def _candidate(key: Key, target: int, holders: Holders) -> Candidate:
    """Return the phrase with the words `key` as a candidate to be tested for the class `target`.

    `holders` are the texts that contain it, with its positions. From them come its commonest segment and its
    commonest spelling. For the spelling, the starts of sentences are ignored if it also occurs elsewhere.
    """
    places = [(sequence, run) for sequence, runs in holders.items() for run in runs]
    within = [(sequence, run) for sequence, run in places if not sequence.opens_a_sentence(run)]
    spelling = Counter(sequence.spelling(run) for sequence, run in within or places).most_common(1)[0][0]
    segment = Counter(sequence.span(run)[0] for sequence, run in places).most_common(1)[0][0]
    return Candidate(key, target, spelling, segment, marks.mark(key, holders), holders)


def idle_words(models: Sequence[list[Explained]], chosen: Sequence[Candidate]) -> Idle:
    """Find the unimportant words, which are inserted or removed as the control for editing a phrase.

    `models` has each model's word scores. A word's weight is its mean absolute score, in the model where that
    is largest. It is idle if that is at most the median over all occurrences of words. The `chosen` phrases,
    which are to be tested, are not used as controls unless no other word is idle.
    """
    weights: dict[str, float] = {}
    for explained in models:
        sizes = defaultdict(list)
        for sequence, _, scores in explained:
            for word, score in zip(sequence.words, scores, strict=True):
                sizes[word.key].append(abs(score))
        weights |= {word: max(weights.get(word, 0), sum(own) / len(own)) for word, own in sizes.items()}
    occurrences = [
        (word.key, sequence.spelling(range(place, place + 1)))
        for sequence, _, _ in max(models, key=len)
        for place, word in enumerate(sequence.words)
    ]
    limit = float(np.median([weights[word] for word, _ in occurrences]))
    idle = [(word, spelling) for word, spelling in occurrences if weights[word] <= limit]
    tested = {candidate.key for candidate in chosen}
    others = [(word, spelling) for word, spelling in idle if (word,) not in tested]
    return Idle(weights, limit, [spelling for _, spelling in others or idle])
