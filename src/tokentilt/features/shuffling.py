"""Putting a text's tokens in random order, so that position means nothing.

It is the ids that move. A shuffled string would be tokenised anew, and then a word's id would depend on
its place: the first has no leading space, and a later piece of a word is never first.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tokentilt.core.texts import join, sentence_starts, split_at
from tokentilt.features.base import Features


class _Blocks(NamedTuple):
    """The stretches of one text that move as a whole."""

    strings: list[str]
    of_token: np.ndarray  # the block that each token is in
    offsets: np.ndarray  # each token's start and end within its block


def shuffle_tokens(text: Features, rng: np.random.Generator) -> Features:
    """Return the features with the explained tokens of each segment in random order.

    If the document's `shuffle` is by sentences, whole sentences move instead. Boundary and fixed tokens stay
    in place. The ids are moved, not tokenised anew, and the document's strings and the offsets are rewritten
    to match.
    """
    document = text.document
    by_sentence = document.shuffle is not None and document.shuffle.by == "sentences"
    order = np.arange(len(text))
    offsets = text.offsets.copy()
    for segment in range(len(document.texts)):
        places = text.places_in(segment)
        if not len(places):
            continue
        # A block is what moves as a whole: one sentence, or one token.
        blocks = _sentences(text, segment) if by_sentence else _single_tokens(text, segment)
        block_order = rng.permutation(len(blocks.strings))
        string, starts = join([blocks.strings[block] for block in block_order])
        new_block_of_token = np.argsort(block_order)[blocks.of_token]
        offsets[places] = blocks.offsets + np.array(starts)[new_block_of_token, None]
        order[places] = places[np.argsort(new_block_of_token, kind="stable")]
        sentences = starts if by_sentence and segment == 0 else None
        document = document.with_part(segment, string=string, sentences=sentences, passages=None)
    return replace(
        text,
        document=replace(document, shuffle=None),
        ids=text.ids[order],
        offsets=offsets[order],
        tokens=[text.tokens[place] for place in order],
    )


def _single_tokens(text: Features, segment: int) -> _Blocks:
    """Return a segment's explained tokens as blocks to shuffle, with one token in each block.

    A block's string is the token's characters. Where those are only white space, it is the token's spelling
    in the vocabulary, or else "_".
    """
    string = text.document.segments[segment]
    strings = [
        string[slice(*text.offsets[place])].strip() or text.tokens[place].strip() or "_"
        for place in text.places_in(segment)
    ]
    return _Blocks(strings, np.arange(len(strings)), np.array([(0, len(one)) for one in strings]))


def _sentences(text: Features, segment: int) -> _Blocks:
    """Return a segment's sentences as blocks to shuffle.

    The result has each sentence's string, the sentence that each explained token is in, and the token's
    offsets within that sentence. Sentences with no token, such as those past the model's limit, are left out.
    """
    part = text.document.parts[segment]
    starts = part.sentences or sentence_starts(part.string)
    offsets = text.offsets[text.places_in(segment)]
    # A token is assigned by its end offset, as it may begin with the space before its sentence.
    sentence_of_token = (np.searchsorted(starts, offsets[:, 1]) - 1).clip(0)
    with_tokens, block_of_token = np.unique(sentence_of_token, return_inverse=True)
    sentences = split_at(part.string, starts)
    strings = [sentences[index] for index in with_tokens]
    begins = np.array([part.string.index(sentences[index], starts[index]) for index in with_tokens])
    lengths = np.array([len(one) for one in strings])
    within = (offsets - begins[block_of_token, None]).clip(0, lengths[block_of_token, None])
    return _Blocks(strings, block_of_token, within)
