"""From attributions to the phrases that are worth a test, and to the idle words that serve as controls."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from tokentilt.phrases import marks
from tokentilt.phrases.passages import Holders, Key, Passage

FEWEST_TEXTS = 3  # held-out texts that must have a phrase; a rarer one does not matter overall
_FEWEST_SIGHTINGS = 2  # explained texts that must have a phrase of several words


class Explained(NamedTuple):
    passage: Passage
    target: int
    scores: np.ndarray  # one for each word, in units of the model's mean absolute score


@dataclass(frozen=True, eq=False)
class Candidate:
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
    spellings: list[str]  # idle words, each as often as it occurs

    def weight(self, key: Key) -> float:
        return max(self.weights.get(word, math.inf) for word in key)


def by_word(rows: pd.DataFrame, passages: Sequence[Passage]) -> list[Explained]:
    """One model's token scores, summed into words. A text with a score that is not finite is left out."""
    by_instance = {passage.text.instance: passage for passage in passages}
    found = []
    for instance, tokens in rows.groupby("instance"):
        passage, scores = by_instance[instance], tokens["score"].to_numpy()
        segment, start, end = tokens[["segment", "start", "end"]].to_numpy(int).T
        words = np.array([word[1:] for word in passage.words])
        shared = (words[:, :1] == segment) & (words[:, 1:2] < end) & (start < words[:, 2:])
        if np.isfinite(scores).all():
            summed = shared @ (scores / shared.sum(0).clip(1))
            found.append(Explained(passage, int(tokens["target"].iloc[0]), summed))
    scale = np.abs(np.concatenate([one.scores for one in found])).mean() if found else 0
    return [one._replace(scores=one.scores / (scale or 1)) for one in found]


def strongest(
    models: Sequence[list[Explained]], held_out: Sequence[Passage], classes: int, limit: int
) -> list[Candidate]:
    """Return the strongest phrases that enough held-out texts have."""
    return list(islice(ranked(models, held_out, classes), limit))


def ranked(
    models: Sequence[list[Explained]],
    held_out: Sequence[Passage],
    classes: int,
    fewest_texts: int = FEWEST_TEXTS,
    most_texts: float = math.inf,
) -> Iterator[Candidate]:
    """Yield phrases from the strongest down, taken in turn for each class of each model."""
    strengths = [_strengths(explained, classes) for explained in models]
    holders: dict[Key, Holders] = {key: {} for own in strengths for _, key in own}
    for passage in held_out:
        for key in holders.keys() & passage.phrases.keys():
            holders[key][passage] = passage.phrases[key]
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
    """A phrase's credit over the root of its count, so that neither a common nor a lucky one wins by that.

    A phrase is credited as if each word scored like its weakest, or any neighbour of a strong word would do.
    """
    credits = defaultdict(list)
    for passage, target, scores in explained:
        # Between two classes, what speaks against one speaks for the other.
        views = {target: scores, 1 - target: -scores} if classes == 2 else {target: scores}
        for view, signed in views.items():
            values = signed.tolist()
            for key, runs in passage.phrases.items():
                credits[view, key].append(sum(len(run) * min(values[run.start : run.stop]) for run in runs))
    return {
        (target, key): sum(own) / math.sqrt(len(own))
        for (target, key), own in credits.items()
        if len(key) == 1 or len(own) >= _FEWEST_SIGHTINGS
    }


def _candidate(key: Key, target: int, holders: Holders) -> Candidate:
    places = [(passage, run) for passage, runs in holders.items() for run in runs]
    within = [(passage, run) for passage, run in places if not passage.opens_a_sentence(run)]
    spelling = Counter(passage.spelling(run) for passage, run in within or places).most_common(1)[0][0]
    segment = Counter(passage.span(run)[0] for passage, run in places).most_common(1)[0][0]
    return Candidate(key, target, spelling, segment, marks.mark(key, holders), holders)


def idle_words(models: Sequence[list[Explained]], chosen: Sequence[Candidate]) -> Idle:
    """A word is idle if it scores low for every model. A candidate is no control, while there are others."""
    weights: dict[str, float] = {}
    for explained in models:
        sizes = defaultdict(list)
        for passage, _, scores in explained:
            for word, score in zip(passage.words, scores, strict=True):
                sizes[word.key].append(abs(score))
        weights |= {word: max(weights.get(word, 0), sum(own) / len(own)) for word, own in sizes.items()}
    occurrences = [
        (word.key, passage.spelling(range(place, place + 1)))
        for passage, _, _ in max(models, key=len)
        for place, word in enumerate(passage.words)
    ]
    limit = float(np.median([weights[word] for word, _ in occurrences]))
    idle = [(word, spelling) for word, spelling in occurrences if weights[word] <= limit]
    tested = {candidate.key for candidate in chosen}
    others = [(word, spelling) for word, spelling in idle if (word,) not in tested]
    return Idle(weights, limit, [spelling for _, spelling in others or idle])
