"""Putting a text's tokens in random order, so that position means nothing.

It is the ids that move. A shuffled string would be tokenised anew, and then a word's id would depend on
its place: the first has no leading space, and a later piece of a word is never first.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokentilt.core.documents import Document
from tokentilt.core.texts import join, sentence_starts, split_at
from tokentilt.features.base import Features


class _Blocks(NamedTuple):
    """The stretches of one text that move as a whole."""

    strings: list[str]
    of_token: np.ndarray  # the block that each token is in
    offsets: np.ndarray  # each token's start and end within its block


def shuffle_tokens(text: Features, rng: np.random.Generator) -> tuple[np.ndarray, Document, np.ndarray]:
    """Return a random order of each segment's explained tokens, and the document and offsets that go with it.

    If the document's `shuffle` is by sentences, whole sentences move instead. Boundary and fixed tokens stay
    in place. The ids are moved, not tokenised anew, and the document's strings and the offsets are rewritten
    to match.
    """
    document = text.document
    by_sentence = document.shuffle is not None and document.shuffle.by == "sentences"
    order = np.arange(len(text))
    offsets = text.offsets.copy()
    in_focus = text.in_focus
    for segment in range(len(document.texts)):
        if not len(text.places_in(segment)):
            continue
        places = np.flatnonzero((text.segment == segment) & (~text.special | in_focus))
        # A block is what moves as a whole: one sentence, or one token.
        blocks = _sentences(text, places) if by_sentence else _single_tokens(text, places)
        staying = [] if by_sentence else blocks.of_token[in_focus[places]]
        block_order = permutation(len(blocks.strings), staying, rng)
        string, starts = join([blocks.strings[block] for block in block_order])
        new_block_of_token = np.argsort(block_order)[blocks.of_token]
        offsets[places] = blocks.offsets + np.array(starts)[new_block_of_token, None]
        order[places] = places[np.argsort(new_block_of_token, kind="stable")]
        sentences = starts if by_sentence and segment == 0 else None
        document = document.with_part(segment, string=string, sentences=sentences, passages=None)
        if document.focus and document.focus.segment == segment:
            start, end = int(offsets[in_focus].min()), int(offsets[in_focus].max())
            document = document.with_focus(replace(document.focus, start=start, end=end))
    return order, replace(document, shuffle=None), offsets[order]


def permutation(count: int, staying: ArrayLike, rng: np.random.Generator) -> np.ndarray:
    """Return the numbers below `count` in random order, with the `staying` ones in their own places."""
    order = np.arange(count)
    moving = np.setdiff1d(order, staying)
    order[moving] = rng.permutation(moving)
    return order


def _single_tokens(text: Features, places: np.ndarray) -> _Blocks:
    """Return some tokens of one segment as blocks to shuffle. Each token is a block, and so is a whole focus.

    A token's string is its characters. Where those are only white space, it is the token's spelling in the
    vocabulary, or else "_".
    """
    string = text.document.segments[text.segment[places[0]]]
    in_focus = text.in_focus
    strings: list[str] = []
    of_token = []
    offsets = []
    for place in places:
        if in_focus[place]:
            start, end = text.offsets[in_focus].min(), text.offsets[in_focus].max()
            strings += [] if in_focus[:place].any() else [string[start:end]]
            offsets.append(text.offsets[place] - start)
        else:
            strings.append(string[slice(*text.offsets[place])].strip() or text.tokens[place].strip() or "_")
            offsets.append(np.array([0, len(strings[-1])]))
        of_token.append(len(strings) - 1)
    return _Blocks(strings, np.array(of_token), np.array(offsets))


def _sentences(text: Features, places: np.ndarray) -> _Blocks:
    """Return the sentences of one segment, whose tokens are at `places`, as blocks to shuffle.

    The result has each sentence's string, the sentence that each explained token is in, and the token's
    offsets within that sentence. Sentences with no token, such as those past the model's limit, are left out.
    """
    part = text.document.parts[text.segment[places[0]]]
    starts = part.sentences or sentence_starts(part.string)
    offsets = text.offsets[places]
    # A token is assigned by its end offset, as it may begin with the space before its sentence.
    sentence_of_token = (np.searchsorted(starts, offsets[:, 1]) - 1).clip(0)
    with_tokens, block_of_token = np.unique(sentence_of_token, return_inverse=True)
    sentences = split_at(part.string, starts)
    strings = [sentences[index] for index in with_tokens]
    begins = np.array([part.string.index(sentences[index], starts[index]) for index in with_tokens])
    lengths = np.array([len(one) for one in strings])
    within = (offsets - begins[block_of_token, None]).clip(0, lengths[block_of_token, None])
    return _Blocks(strings, block_of_token, within)
