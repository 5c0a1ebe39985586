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
from tokentilt.phrases.passages import Holders, Passage, key_of
from tokentilt.phrases.trials import Trial

Plan = tuple[Candidate, list[Trial]]


def idle_for(phrases: Sequence[str], passages: list[Passage], outputs: list[np.ndarray]) -> Idle:
    """Find the words that go with no class. `outputs` are each model's for the first passages."""
    associations = [_associations(passages, own) for own in outputs]
    return idle_words(associations, [_candidate(phrase, []) for phrase in phrases])


def edits(phrases: Sequence[str], passages: list[Passage], idle: Idle, seed: int) -> list[Plan]:
    """Plan each phrase for each explained text of a pair: removed where that has it, and else inserted."""
    sides = sorted({word.segment for passage in passages for word in passage.words})
    chosen = []
    for phrase in phrases:
        candidate = _candidate(phrase, passages)
        for side in sides:
            holders = {one: runs for one, runs in candidate.holders.items() if side in one.sides(runs)}
            chosen.append(replace(candidate, segment=side, holders=holders))
    if not chosen:
        return []
    return list(zip(chosen, trials.plan(chosen, passages, idle, 2 * len(passages), seed), strict=True))


def _candidate(phrase: str, passages: list[Passage]) -> Candidate:
    """Find a phrase in these texts. Its class and its mark are left until all have been tested."""
    if not (key := key_of(phrase)):
        raise InputError(f"`phrases` has {phrase!r}, which holds no word or mark. Remove it.")
    holders = {passage: runs for passage in passages if (runs := passage.find(phrase))}
    return Candidate(key, 0, phrase, 0, "", holders, is_named=True)


def _associations(passages: list[Passage], outputs: np.ndarray) -> list[Explained]:
    """In place of attributions: how far the outputs of the texts that have a word lie from those of all."""
    predicted, rows = passages[: len(outputs)], defaultdict[str, set[int]](set)
    for row, passage in enumerate(predicted):
        for word in passage.words:
            rows[word.key].add(row)
    centred = outputs - outputs.mean(0)
    sizes = {key: np.abs(centred[list(own)].mean(0)).max() for key, own in rows.items()}
    return [Explained(one, 0, np.array([sizes[word.key] for word in one.words])) for one in predicted]


def exchanges(members: Sequence[str], passages: list[Passage]) -> tuple[list[Plan], int]:
    """Plan each two members of a set, and count the texts that are left out for having several.

    Each text with one member is written with every member, so all are compared on the same texts. Both texts
    of a pair are rewritten together, so that they still speak of the same thing.
    """
    candidates = [_candidate(member, passages) for member in members]
    holders: Holders = {}
    mixed = 0
    for passage in passages:
        found = [one.holders[passage] for one in candidates if passage in one.holders]
        whole = [runs for runs in found if not any(_lies_within(runs, other) for other in found)]
        holders |= {passage: whole[0]} if len(whole) == 1 else {}
        mixed += len(whole) > 1
    written = {member: {one: _with(member, one, runs) for one, runs in holders.items()} for member in members}
    plans = []
    for first, second in combinations(candidates, 2):
        planned = []
        for passage, runs in holders.items():
            text = passage.text
            before, _ = written[first.spelling][passage]
            after, span = written[second.spelling][passage]
            sides = passage.sides(runs)
            planned.append(Trial("exchanged", text.instance, before, after, before, span, text.fields, sides))
        plans.append((replace(second, holders=holders, in_place_of=first.spelling), planned))
    return plans, mixed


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
