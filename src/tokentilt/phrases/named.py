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
    """Find unimportant words to use as controls, when the user names the `phrases` and nothing is explained.

    These are the words whose presence is least associated with the models' outputs, other than the `phrases`.
    `sequences` are the texts as lists of words, and `outputs` has each model's outputs for the first of them.
    """
    associations = [_associations(sequences, own) for own in outputs]
    return idle_words(associations, [_candidate(phrase, []) for phrase in phrases])


def edits(phrases: Sequence[str], sequences: list[WordSequence], idle: Idle, seed: int) -> list[Plan]:
    """Plan the trials of named phrases: each is removed from the texts that have it, and put into the rest.

    Return (candidate, its trials) for each phrase. With pairs there is one for each explained segment, so the
    phrase is tested in the first and the second text separately. `sequences` are the texts as lists of words,
    and `idle` has the unimportant words for the control edits.
    """
    sides = sorted({word.segment for sequence in sequences for word in sequence.words})
    chosen = []
    for phrase in phrases:
        candidate = _candidate(phrase, sequences)
        for side in sides:
            holders = {one: runs for one, runs in candidate.holders.items() if side in one.sides(runs)}
            chosen.append(replace(candidate, segment=side, holders=holders))
    if not chosen:
        return []
    # `plan` allows half as many removals as its count, so twice the number of texts sets no limit.
    return list(zip(chosen, trials.plan(chosen, sequences, idle, 2 * len(sequences), seed), strict=True))


def _candidate(phrase: str, sequences: list[WordSequence]) -> Candidate:
    """Return a phrase that the user named as a candidate, with its occurrences in these texts.

    Its class, segment and kind (`mark`) are placeholders, which callers fill in later.
    """
    if not (key := key_of(phrase)):
        raise InputError(f"`phrases` has {phrase!r}, which holds no word or mark. Remove it.")
    holders = {sequence: runs for sequence in sequences if (runs := sequence.find(phrase))}
    return Candidate(key, 0, phrase, 0, "", holders, is_named=True)


def _associations(sequences: list[WordSequence], outputs: np.ndarray) -> list[Explained]:
    """Return a score for each word of each text, to stand in for attributions.

    A word's score is how far the mean output of the texts that contain it is from the mean of all texts, for
    the class where that is largest. `outputs` [texts, classes] are for the first of the `sequences`, and only
    those are scored.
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
    """Plan the trials that swap the `members` of a set, such as "he" and "she", for each other.

    Return (candidate, its trials) for each two members, and the number of texts that are skipped because they
    contain several members. Each text with exactly one member is rewritten with every member, so all are
    compared on the same texts. Both texts of a pair are rewritten together, so that they still speak of the
    same thing.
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
            # An exchange has no control edit, so the text before it serves as the control too.
            planned.append(Trial("exchanged", text.instance, before, after, before, span, text.fields, sides))
        plans.append((replace(second, holders=holders, in_place_of=first.spelling), planned))
    return plans, mixed


def _lies_within(runs: list[range], others: list[range]) -> bool:
    """Return whether each range of words in `runs` lies inside a longer range in `others`.

    That is so where “Mary” occurs only as part of “Mary Ann”.
    """
    return all(any(set(run) < set(other) for other in others) for run in runs)


def _with_member(
    member: str, sequence: WordSequence, runs: list[range]
) -> tuple[Segments, tuple[int, int, int]]:
    """Return a text's segments with the phrase `member` in place of each range of words in `runs`.

    Also return (segment, start, end) of the first replacement. The phrase's letter case is adapted to its
    surroundings, as with a capital at the start of a sentence.
    """
    segments = list(sequence.text.segments)
    is_lower = " ".join(segments).islower()
    for run in reversed(runs):  # from the end, so that the earlier offsets stay valid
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
    """Return one phrase's `outcomes`, one for each model, all set to the class that it affects most.

    That is the class with the largest absolute mean effect in any model. With two classes whose outputs
    mirror each other, the two effects are equally large, so the class that the phrase raises is taken.
    """
    means = np.array(
        [[one.for_class(index).effects.mean() for index in range(one.classes)] for one in outcomes]
    )
    sizes = means if outcomes[0].is_mirrored else np.abs(means)
    return [one.for_class(int(sizes.max(0).argmax())) for one in outcomes]
