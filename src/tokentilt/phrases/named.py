"""The trials of named phrases: each is removed and inserted, and the members of a set are exchanged."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import combinations

import numpy as np

from tokentilt.core.errors import InputError
from tokentilt.core.progress import Show
from tokentilt.core.texts import Segments
from tokentilt.phrases import marks, trials
from tokentilt.phrases.candidates import Candidate, Explained, idle_words
from tokentilt.phrases.effects import Outcome
from tokentilt.phrases.passages import Holders, Passage, key_of
from tokentilt.phrases.trials import Trial

Plan = tuple[Candidate, list[Trial]]

_ALIKE = 0.8  # by difflib's measure


def plans(
    named: Sequence[Sequence[str]], passages: list[Passage], outputs: list[np.ndarray], seed: int, note: Show
) -> list[Plan]:
    """On all the texts. `outputs` are each model's for the first of them."""
    singles = [_candidate(members[0], passages) for members in named if len(members) == 1]
    planned = list[Plan]()
    if singles:
        idle = idle_words([_associations(passages, own) for own in outputs], singles)
        planned += zip(singles, trials.plan(singles, passages, idle, 2 * len(passages), seed), strict=True)
    for members in named:
        planned += _exchanges(members, passages, note) if len(members) > 1 else ()
    return planned


def misspelt(named: Sequence[Sequence[str]], passages: list[Passage]) -> list[str]:
    """A sentence on each phrase that no text has, while one has a phrase much like it."""
    sentences = []
    for phrase in (member for members in named for member in members):
        if not any(passage.find(phrase) for passage in passages):
            length = len(key_of(phrase))
            alike = {
                one.spelling(run).casefold(): one.spelling(run)
                for one in passages
                for run in one.runs(length)
            }
            nearest = get_close_matches(phrase.casefold(), alike.keys() - {phrase.casefold()}, 1, _ALIKE)
            sentences += [f"No text has “{phrase}”. Did you mean “{alike[one]}”?" for one in nearest]
    return sentences


def _candidate(phrase: str, passages: list[Passage]) -> Candidate:
    if not (key := key_of(phrase)):
        raise InputError(f"`phrases` has {phrase!r}, which holds no word or mark. Remove it.")
    holders = {passage: runs for passage in passages if (runs := passage.find(phrase))}
    segments = Counter(passage.span(runs[0])[0] for passage, runs in holders.items())
    segment = max(segments, key=segments.__getitem__, default=passages[0].words[0].segment)
    return Candidate(key, 0, phrase, segment, marks.mark(key, holders), holders, is_named=True)


def _associations(passages: list[Passage], outputs: np.ndarray) -> list[Explained]:
    """In place of attributions: how far the outputs of the texts that have a word lie from those of all."""
    predicted, rows = passages[: len(outputs)], defaultdict[str, set[int]](set)
    for row, passage in enumerate(predicted):
        for word in passage.words:
            rows[word.key].add(row)
    centred = outputs - outputs.mean(0)
    sizes = {key: np.abs(centred[list(own)].mean(0)).max() for key, own in rows.items()}
    return [Explained(one, 0, np.array([sizes[word.key] for word in one.words])) for one in predicted]


def _exchanges(members: Sequence[str], passages: list[Passage], note: Show) -> list[Plan]:
    """Each text with one member is written with every member, so all pairs are compared on the same texts."""
    candidates = [_candidate(member, passages) for member in members]
    holders: Holders = {}
    mixed = 0
    for passage in passages:
        found = [one.holders[passage] for one in candidates if passage in one.holders]
        whole = [runs for runs in found if not any(_lies_within(runs, other) for other in found)]
        holders |= {passage: whole[0]} if len(whole) == 1 else {}
        mixed += len(whole) > 1
    if mixed:
        note(f"{mixed} texts have more than one of {', '.join(members)}, and were left out of that exchange.")
    written = {member: [_with(member, *holder) for holder in holders.items()] for member in members}
    return [
        (
            replace(second, holders=holders, in_place_of=first.spelling),
            [
                Trial("exchanged", passage.text.instance, before, after, before, span)
                for passage, (before, _), (after, span) in zip(
                    holders, written[first.spelling], written[second.spelling], strict=True
                )
            ],
        )
        for first, second in combinations(candidates, 2)
    ]


def _lies_within(runs: list[range], others: list[range]) -> bool:
    """As “Mary” does within “Mary Ann”."""
    return all(any(set(run) < set(other) for other in others) for run in runs)


def _with(member: str, passage: Passage, runs: list[range]) -> tuple[Segments, tuple[int, int, int]]:
    """The text with this member at each of the places, and where it first stands."""
    segments, is_lower = list(passage.text.segments), " ".join(passage.text.segments).islower()
    for run in reversed(runs):
        (segment, start, end), old = passage.span(run), passage.spelling(run)
        new = member
        if old.casefold() == member.casefold():
            new = old
        elif is_lower:
            new = member.lower()
        elif old.isupper() and len(old) > 1 and segments[segment].isupper():
            new = member.upper()
        elif old[0].isupper() and passage.opens_a_sentence(run):
            new = member[0].upper() + member[1:]
        segments[segment] = segments[segment][:start] + new + segments[segment][end:]
    return tuple(segments), (segment, start, start + len(new))


def with_strongest_class(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """One phrase's outcome in each model, for the class that it moves most in any of them.

    Between two classes, what speaks against one speaks for the other, and that one is taken.
    """
    means = np.array(
        [[one.for_class(index).effects.mean() for index in range(one.classes)] for one in outcomes]
    )
    sizes = means if outcomes[0].is_mirrored else np.abs(means)
    return [one.for_class(int(sizes.max(0).argmax())) for one in outcomes]
