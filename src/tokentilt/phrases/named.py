"""The trials of named phrases: each is removed and inserted, and the members of a set are exchanged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from tokentilt.core.errors import InputError
from tokentilt.core.texts import Segments
from tokentilt.phrases import trials
from tokentilt.phrases.candidates import Candidate, Explained, Idle, idle_words
from tokentilt.phrases.effects import Outcome
from tokentilt.phrases.trials import Trial
from tokentilt.phrases.word_sequences import Holders, WordSequence, key_of

Plan = tuple[Candidate, list[Trial]]


def idle_for(phrases: Sequence[str], sequences: list[WordSequence], outputs: list[np.ndarray]) -> Idle:
    """Find the words that go with no class. `outputs` are each model's for the first sequences."""
    associations = [_associations(sequences, own) for own in outputs]
    return idle_words(associations, [_candidate(phrase, []) for phrase in phrases])


def edits(phrases: Sequence[str], sequences: list[WordSequence], idle: Idle, seed: int) -> list[Plan]:
    """Plan each phrase for each explained text of a pair: removed where that has it, and else inserted."""
    sides = sorted({word.segment for sequence in sequences for word in sequence.words})
    chosen = []
    for phrase in phrases:
        candidate = _candidate(phrase, sequences)
        for side in sides:
            holders = {one: runs for one, runs in candidate.holders.items() if side in one.sides(runs)}
            chosen.append(replace(candidate, segment=side, holders=holders))
    if not chosen:
        return []
    return list(zip(chosen, trials.plan(chosen, sequences, idle, 2 * len(sequences), seed), strict=True))


def _candidate(phrase: str, sequences: list[WordSequence]) -> Candidate:
    """Find a phrase in these texts. Its class and its mark are left until all have been tested."""
    if not (key := key_of(phrase)):
        raise InputError(f"`phrases` has {phrase!r}, which holds no word or mark. Remove it.")
    holders = {sequence: runs for sequence in sequences if (runs := sequence.find(phrase))}
    return Candidate(key, 0, phrase, 0, "", holders, is_named=True)


def _associations(sequences: list[WordSequence], outputs: np.ndarray) -> list[Explained]:
    """Score each word by how far the outputs of the texts that have it lie from those of all.

    These scores stand in for attributions.
    """
    predicted = sequences[: len(outputs)]
    rows: dict[str, set[int]] = defaultdict(set)
    for row, sequence in enumerate(predicted):
        for word in sequence.words:
            rows[word.key].add(row)
    centred = outputs - outputs.mean(0)
    sizes = {key: np.abs(centred[list(own)].mean(0)).max() for key, own in rows.items()}
    return [Explained(one, 0, np.array([sizes[word.key] for word in one.words])) for one in predicted]


def exchanges(members: Sequence[str], sequences: list[WordSequence]) -> tuple[list[Plan], int]:
    """Plan each two members of a set, and count the texts that are left out for having several.

    Each text with one member is written with every member, so all are compared on the same texts. Both texts
    of a pair are rewritten together, so that they still speak of the same thing.
    """
    candidates = [_candidate(member, sequences) for member in members]
    holders: Holders = {}
    mixed = 0
    for sequence in sequences:
        found = [one.holders[sequence] for one in candidates if sequence in one.holders]
        whole = [runs for runs in found if not any(_lies_within(runs, other) for other in found)]
        if len(whole) == 1:
            holders[sequence] = whole[0]
        elif whole:
            mixed += 1
    written = {
        member: {one: _with_member(member, one, runs) for one, runs in holders.items()} for member in members
    }
    plans = []
    for first, second in combinations(candidates, 2):
        planned = []
        for sequence, runs in holders.items():
            text = sequence.text
            before, _ = written[first.spelling][sequence]
            after, span = written[second.spelling][sequence]
            sides = sequence.sides(runs)
            planned.append(Trial("exchanged", text.instance, before, after, before, span, text.fields, sides))
        plans.append((replace(second, holders=holders, in_place_of=first.spelling), planned))
    return plans, mixed


def _lies_within(runs: list[range], others: list[range]) -> bool:
    """Return whether each run is part of a longer one among `others`, as “Mary” is of “Mary Ann”."""
    return all(any(set(run) < set(other) for other in others) for run in runs)


def _with_member(
    member: str, sequence: WordSequence, runs: list[range]
) -> tuple[Segments, tuple[int, int, int]]:
    """Return the text with `member` written in place of each run, and the span of the first one.

    The member takes the letter case of its surroundings.
    """
    segments = list(sequence.text.segments)
    is_lower = " ".join(segments).islower()
    for run in reversed(runs):
        segment, start, end = sequence.span(run)
        old = sequence.spelling(run)
        new = member
        if old.casefold() == member.casefold():
            new = old
        elif is_lower:
            new = member.lower()
        elif old.isupper() and len(old) > 1 and segments[segment].isupper():
            new = member.upper()
        elif old[0].isupper() and sequence.opens_a_sentence(run):
            new = member[0].upper() + member[1:]
        segments[segment] = segments[segment][:start] + new + segments[segment][end:]
    return tuple(segments), (segment, start, start + len(new))


def with_strongest_class(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Return one phrase's outcome in each model, for the class that it moves most in any of them.

    Between two classes, what speaks against one speaks for the other, and that one is taken.
    """
    means = np.array(
        [[one.for_class(index).effects.mean() for index in range(one.classes)] for one in outcomes]
    )
    sizes = means if outcomes[0].is_mirrored else np.abs(means)
    return [one.for_class(int(sizes.max(0).argmax())) for one in outcomes]
