"""Putting a text in random order, so that position means nothing.

It is token ids that move. A shuffled string would be tokenised anew, and then a word's id depends on
its place: the first has no leading space, and a later piece of a word is never first. Larger units move as
strings, as they are deleted as strings too.
"""

from dataclasses import replace

import numpy as np

from tokentilt.core.texts import join, sentence_starts, split_at
from tokentilt.core.units import BLANK_LINE
from tokentilt.engine.core import Engine
from tokentilt.engine.units import UnitEngine
from tokentilt.models.tokens import Tokens
from tokentilt.store.files import digest


def shuffled(text: Tokens, engine: Engine) -> Tokens:
    """Each text of a pair is shuffled on its own, and fixed tokens stay. The source spells the new order."""
    source = text.source
    assert source.shuffle
    rng = np.random.default_rng(int(digest(source.shuffle.seed, source.segments), 16))
    if isinstance(engine, UnitEngine):
        segments_apart = (np.flatnonzero(text.segment == one) for one in np.unique(text.segment))
        return reordered(text, engine, np.concatenate([rng.permutation(own) for own in segments_apart]))
    order, offsets = np.arange(len(text)), text.offsets.copy()
    segments, sentences = list(source.segments), None
    for segment in range(len(segments)):
        places = np.flatnonzero((text.segment == segment) & ~text.special)
        if not len(places):
            continue
        split = _tokens_apart if source.shuffle.by == "words" else _sentences
        parts, part_of_token, within = split(text, segment, places)
        new_order = rng.permutation(len(parts))
        segments[segment], starts = join([parts[part] for part in new_order])
        new_part = np.argsort(new_order)[part_of_token]
        offsets[places] = within + np.array(starts)[new_part, None]
        order[places] = places[np.argsort(new_part, kind="stable")]
        if source.shuffle.by == "sentences" and segment == 0:
            sentences = starts
    return replace(
        text,
        source=replace(
            source, parts=source.with_segments(segments).with_part(0, sentences=sentences).parts, shuffle=None
        ),
        ids=text.ids[order],
        offsets=offsets[order],
        tokens=[text.tokens[place] for place in order],
    )


def reordered(text: Tokens, engine: UnitEngine, order: np.ndarray) -> Tokens:
    """The units that were read, in this order. They keep their bounds, whatever their new neighbours."""
    between = " " if engine.unit in ("word", "sentence") else BLANK_LINE
    lead = " " if between == " " and _spells_first_word_otherwise(text, engine) else ""
    segments, spans = list(text.source.segments), {}
    for segment in np.unique(text.segment).tolist():
        parts = [text.tokens[place] for place in order if text.segment[place] == segment]
        string, starts = join(parts, between)
        segments[segment] = lead + string
        spans[segment] = len(lead) + np.column_stack([starts, np.add(starts, [*map(len, parts)])])
    source = replace(text.source, parts=text.source.with_segments(segments).parts, shuffle=None)
    units = engine.encode_at(source, spans)
    return replace(units, unread=units.unread + text.unread)


def _spells_first_word_otherwise(text: Tokens, engine: Engine) -> bool:
    """Then a space before the first unit gives each unit the same tokens in every place."""
    (twice,) = engine.task.encode([text.source.with_segments(["a a"] * len(text.source.segments))])
    return len({twice.tokens[place] for place in np.flatnonzero(~twice.special)[:2]}) > 1


# The strings that move as one, the part that each token is in, and its offsets within that part.
_Parts = tuple[list[str], np.ndarray, np.ndarray]


def _tokens_apart(text: Tokens, segment: int, places: np.ndarray) -> _Parts:
    string = text.source.segments[segment]
    parts = [
        string[slice(*text.offsets[place])].strip() or text.tokens[place].strip() or "_" for place in places
    ]
    return parts, np.arange(len(parts)), np.array([(0, len(part)) for part in parts])


def _sentences(text: Tokens, segment: int, places: np.ndarray) -> _Parts:
    string = text.source.segments[segment]
    starts = text.source.parts[segment].sentences or sentence_starts(string)
    # By its end, as a token may begin with the space before its sentence.
    sentence = (np.searchsorted(starts, text.offsets[places, 1]) - 1).clip(0)
    seen, part_of_token = np.unique(sentence, return_inverse=True)  # a text that was cut lacks some
    whole = split_at(string, starts)
    parts = [whole[index] for index in seen]
    begins = np.array([string.index(whole[index], starts[index]) for index in seen])
    within = text.offsets[places] - begins[part_of_token, None]
    return parts, part_of_token, within.clip(0, np.array(list(map(len, parts)))[part_of_token, None])
