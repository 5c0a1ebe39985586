"""Triples: three sentences of one class, in all six orders."""

import dataclasses
import json
from itertools import permutations
from math import comb
from pathlib import Path

import numpy as np

from tokentilt.config.datasets import Triples
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.grouping import grouped
from tokentilt.core.notes import Note
from tokentilt.core.texts import join, split_at
from tokentilt.datasets.splits import SPLITS, Splits
from tokentilt.readers.decoding import SAVE_AS_UTF8, read_text

_SIZES = {"train": 5400, "validation": 600, "test": 600}
_HELD_OUT = {"validation": 0.1, "test": 0.25}  # shares of the sentences; the rest is for training


def triples(spec: Triples, sentences: list[Document], classes: list[str], notes: list[Note]) -> Splits:
    """Make a dataset in which each text is three sentences of one class, and occurs in all six orders.

    Repeats of a sentence are dropped, and so is a sentence that occurs with different labels. Notes on that
    are appended to `notes`, which become the dataset's.
    """
    spellings = grouped(sentences, lambda text: " ".join(text.segments[0].casefold().split()))
    distinct = [copies[0] for copies in spellings if len({copy.label for copy in copies}) == 1]
    if len(distinct) < len(sentences):
        notes.append(Note("dropped_sentences", count=len(sentences) - len(distinct)))

    pools = _sentence_pools(spec, distinct, classes)
    if spec.share_sentences:
        notes.append(Note("shared_sentences"))

    train, validation, test = (_orderings(spec, split, pools[split], notes) for split in SPLITS)
    return Splits(train, validation, test, classes, "triples", notes)


def _sentence_pools(
    spec: Triples, sentences: list[Document], classes: list[str]
) -> dict[str, list[list[str]]]:
    """Divide the sentences at random among the splits. Return for each split a list of them for each class.

    With `spec.share_sentences`, every split gets all the sentences.
    """
    rng = np.random.default_rng(spec.seed)
    pools: dict[str, list[list[str]]] = {split: [] for split in SPLITS}
    for label, name in enumerate(classes):
        pool = [text.segments[0].strip() for text in sentences if text.label == label]
        if len(pool) < 9:
            raise InputError(
                f"Class '{name}' has {len(pool)} distinct sentences. Three splits need 9 or more."
            )
        rest = [pool[index] for index in rng.permutation(len(pool))]
        for split, share in _HELD_OUT.items():
            size = max(3, round(share * len(pool)))
            pools[split].append(pool if spec.share_sentences else rest[:size])
            rest = rest[size:]
        pools["train"].append(pool if spec.share_sentences else rest)
    return pools


def _orderings(spec: Triples, split: str, pools: list[list[str]], notes: list[Note]) -> list[Document]:
    """Return one split's texts: distinct random triples of sentences, each joined in all six orders.

    `pools` has the sentences of each class, and the classes take turns. The six orders of a triple form a
    group. If there are too few sentences for the split's size, a note is appended to `notes`.
    """
    wanted = max(len(pools), (getattr(spec.sizes, split) or _SIZES[split]) // 6)
    count = min(wanted, len(pools) * min(comb(len(pool), 3) for pool in pools))
    if count < wanted:
        notes.append(Note("too_few_triples", count=count, wanted=wanted).about(split))
    rng = np.random.default_rng([spec.seed, SPLITS.index(split)])
    texts: list[Document] = []
    used: set[frozenset[str]] = set()
    decks: list[list[str]] = [[] for _ in pools]  # dealing from a deck uses all sentences before any twice
    while len(used) < count:
        label = len(used) % len(pools)
        if len(decks[label]) < 3:
            decks[label] = [pools[label][index] for index in rng.permutation(len(pools[label]))]
        triple = [decks[label].pop() for _ in range(3)]
        if frozenset(triple) not in used:
            for order in permutations(triple):
                joined, starts = join(list(order))
                text = Document.of(joined, instance=len(texts), label=label, group=len(used))
                texts.append(text.with_part(0, sentences=starts))
            used.add(frozenset(triple))
    return texts


def with_bounds(texts: list[Document], path: Path, rows: int) -> tuple[list[Document], bool]:
    """Return the texts with their sentence starts marked, and whether they form a dataset of triples.

    `path` is a JSON file with the sentence lengths for each of the table's `rows` rows. Texts with the same
    sentences in any order are put in one group. They are triples if every group is three sentences in all six
    orders.
    """
    lengths_by_row = _read_sentence_lengths(path, rows)
    bounded = []
    for text in texts:
        lengths = lengths_by_row[text.instance]
        if min(lengths, default=0) < 0 or sum(lengths) + len(lengths) - 1 != len(text.segments[0]):
            raise InputError(
                f"{path}, row {text.instance + 1}: the lengths {lengths}, joined by single spaces, do not "
                f"add up to the text's {len(text.segments[0])} characters. Correct the row."
            )
        # Join placeholders of these lengths, to get the offset at which each sentence starts.
        _, starts = join([" " * length for length in lengths])
        bounded.append(text.with_part(0, sentences=starts))
    groups = grouped(bounded, lambda text: tuple(sorted(sentences_of(text))))
    has_six_orders = all(len(group) == 6 == len({text.segments for text in group}) for group in groups)
    has_three_sentences = all(len(text.parts[0].sentences or ()) == 3 for text in bounded)
    regrouped = [
        dataclasses.replace(text, group=number) for number, group in enumerate(groups) for text in group
    ]
    return sorted(regrouped, key=lambda text: text.instance), has_six_orders and has_three_sentences


def _read_sentence_lengths(path: Path, rows: int) -> list[list[int]]:
    """Read a JSON file that has a list of sentence lengths for each of a table's `rows`."""
    content = read_text(path, remedy=SAVE_AS_UTF8)
    try:
        lengths = [[int(length) for length in row] for row in json.loads(content)]
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise InputError(
            f"{path} must be a JSON list with a list of sentence lengths for each text."
        ) from None
    if len(lengths) != rows:
        raise InputError(f"{path} has {len(lengths)} rows for {rows} texts. Give it one for each.")
    return lengths


def sentences_of(text: Document) -> list[str]:
    """Return the sentences of a text's first segment, as its dataset marks them."""
    return split_at(text.segments[0], text.parts[0].sentences or (0,))
