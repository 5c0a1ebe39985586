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
from tokentilt.core.notes import Note
from tokentilt.core.texts import join, split_at
from tokentilt.datasets.splits import SPLITS, Splits, grouped
from tokentilt.readers.decoding import SAVE_AS_UTF8, read_text

_SIZES = {"train": 5400, "validation": 600, "test": 600}
_HELD_OUT = {"validation": 0.1, "test": 0.25}  # shares of the sentences; the rest is for training


def triples(spec: Triples, sentences: list[Document], classes: list[str], notes: list[Note]) -> Splits:
    spellings = grouped(sentences, lambda text: " ".join(text.segments[0].casefold().split()))
    distinct = [copies[0] for copies in spellings if len({copy.label for copy in copies}) == 1]
    if len(distinct) < len(sentences):
        notes.append(Note("dropped_sentences", count=len(sentences) - len(distinct)))

    rng = np.random.default_rng(spec.seed)
    pools: dict[str, list[list[str]]] = {split: [] for split in SPLITS}
    for label, name in enumerate(classes):
        pool = [text.segments[0].strip() for text in distinct if text.label == label]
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
    if spec.share_sentences:
        notes.append(Note("shared_sentences"))

    train, validation, test = (_orderings(spec, split, pools[split], notes) for split in SPLITS)
    return Splits(train, validation, test, classes, "triples", notes)


def _orderings(spec: Triples, split: str, pools: list[list[str]], notes: list[Note]) -> list[Document]:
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
    """Attach published sentence lengths. Also says whether all texts form whole groups of six orders."""
    content = read_text(path, remedy=SAVE_AS_UTF8)
    try:
        bounds = [[int(length) for length in row] for row in json.loads(content)]
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise InputError(
            f"{path} must be a JSON list with a list of sentence lengths for each text."
        ) from None
    if len(bounds) != rows:
        raise InputError(f"{path} has {len(bounds)} rows for {rows} texts. Give it one for each.")
    bounded = []
    for text in texts:
        lengths = bounds[text.instance]
        if min(lengths, default=0) < 0 or sum(lengths) + len(lengths) - 1 != len(text.segments[0]):
            raise InputError(
                f"{path}, row {text.instance + 1}: the lengths {lengths}, joined by single spaces, do not "
                f"add up to the text's {len(text.segments[0])} characters. Correct the row."
            )
        bounded.append(text.with_part(0, sentences=join([" " * length for length in lengths])[1]))
    groups = grouped(bounded, lambda text: tuple(sorted(sentences_of(text))))
    complete = all(len(group) == 6 == len({text.segments for text in group}) for group in groups)
    complete &= all(len(text.parts[0].sentences or ()) == 3 for text in bounded)
    regrouped = [
        dataclasses.replace(text, group=number) for number, group in enumerate(groups) for text in group
    ]
    return sorted(regrouped, key=lambda text: text.instance), complete


def sentences_of(text: Document) -> list[str]:
    return split_at(text.segments[0], text.parts[0].sentences or (0,))
