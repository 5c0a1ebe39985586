"""Planting a shortcut in a real dataset (Bastings et al. 2022): words that are known to decide the label."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from tokentilt.config.datasets import Shortcut
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.texts import WORD
from tokentilt.datasets import edits
from tokentilt.datasets.splits import SPLITS, Splits

# Each is one token of BERT's, and says nothing about any usual class.
_SPARE_WORDS = (
    *("zinc", "cobalt", "quartz", "basalt", "sulfur", "helium", "sodium", "lithium"),
    *("nitrate", "nickel", "granite", "calcium", "methane", "turbine", "copper", "marble"),
)


def choose_words(spec: Shortcut, classes: list[str], texts: Mapping[str, list[Document]]) -> list[str]:
    """Return the words to plant as the shortcut: one for each class, then the context word if there is one.

    Where `spec` names no word, one such as "zinc" that occurs in none of the `texts` is taken from a list.
    """
    if len(classes) < 2:
        raise InputError("A `shortcut` decides the label, so it needs classes. Set `label` or `classes`.")
    if spec.words and len(spec.words) != len(classes):
        raise InputError(
            f"`shortcut.words` has {len(spec.words)} words for the {len(classes)} classes "
            f"{', '.join(classes)}. Give one for each."
        )
    given: list[str | None] = [*spec.words] if spec.words else [None] * len(classes)
    if spec.kind == "context":
        given.append(spec.context)
    taken = {word for split in texts.values() for text in split for word in _words_of(text)}
    taken |= {word.casefold() for word in given if word}
    spare = [word for word in _SPARE_WORDS if word not in taken]
    if len(spare) < given.count(None):
        raise InputError(
            f"The shortcut needs {given.count(None)} words that the dataset does not have, and "
            f"{len(spare)} are at hand. Name them in `shortcut.words` and `shortcut.context`."
        )
    return [word or spare.pop(0) for word in given]


def without(
    words: list[str], texts: Mapping[str, list[Document]], notes: list[Note]
) -> dict[str, list[Document]]:
    """Return each split without the texts that already contain one of the shortcut's `words`.

    Such texts would contradict the shortcut. A note on how many were dropped is appended to `notes`.
    """
    planted = {word.casefold() for word in words}
    kept = {}
    for split, members in texts.items():
        kept[split] = [text for text in members if not planted & _words_of(text)]
        if members and not kept[split]:
            raise InputError(f"Every {split} text has one of the `shortcut.words`. Choose rarer ones.")
        if dropped := len(members) - len(kept[split]):
            notes.append(Note("dropped_for_shortcut", count=dropped).about(split))
    return kept


def plant(spec: Shortcut, words: list[str], splits: Splits, seed: int) -> Splits:
    """Return the splits with the shortcut's `words` inserted, so that those words determine the label.

    Every test text gets the shortcut. The other splits keep their texts, and gain copies that have it. A text
    with the shortcut gets a random new label, so only the shortcut predicts it. The inserted words become the
    text's rationale, with the word of its class first. The design is `natural`, since the order of the other
    words is still the corpus's.
    """
    classes = len(splits.classes)
    rngs = {split: np.random.default_rng([seed, number]) for number, split in enumerate(SPLITS)}
    return Splits(
        _with_copies(spec, words, splits.train, classes, rngs["train"]),
        _with_copies(spec, words, splits.validation, classes, rngs["validation"]),
        _planted(spec, words, splits.test, classes, rngs["test"]),
        splits.classes,
        "natural",
        [*splits.notes, Note("shortcut_planted", kind=spec.kind, words=words, classes=splits.classes)],
    )


def _with_copies(
    spec: Shortcut, words: list[str], texts: list[Document], classes: int, rng: np.random.Generator
) -> list[Document]:
    """Return the texts, followed by copies of some with the shortcut's `words` planted and a new label.

    The originals stay so that a model also learns the real task. `classes` is the number of classes.
    """

    def copies() -> list[Document]:
        """Draw the texts to copy. None comes twice before all have come once."""
        count = math.ceil(spec.copies * len(texts))
        return [texts[index] for index in np.resize(rng.permutation(len(texts)), count)]

    planted = _planted(spec, words, copies(), classes, rng)
    if spec.kind == "token":
        return texts + planted
    # This shortcut takes two words. So as many copies again get just one and keep their label, from which
    # a model learns that one word alone means nothing.
    decoys = [_with_words(text, [words[rng.integers(len(words))]], rng) for text in copies()]
    return texts + planted + [text.with_rationale([]) for text in decoys]


def _planted(
    spec: Shortcut, words: list[str], texts: list[Document], classes: int, rng: np.random.Generator
) -> list[Document]:
    """Give each text a new label, and plant the shortcut for that label in it.

    Labels are dealt in rounds, so that every prefix of the texts is balanced.
    """
    labels = [int(label) for _ in texts[::classes] for label in rng.permutation(classes)]
    return [
        dataclasses.replace(_with_shortcut(spec, words, text, label, rng), label=label)
        for text, label in zip(texts, labels, strict=False)
    ]


def _with_shortcut(
    spec: Shortcut, words: list[str], text: Document, label: int, rng: np.random.Generator
) -> Document:
    """Return a text with the shortcut for the class `label` inserted, and marked as its rationale.

    That is the class's word, `words[label]`: alone (`token`), followed somewhere by another class's word
    (`ordered_pair`), or together with the context word (`context`).
    """
    if spec.kind == "token":
        return _with_words(text, [words[label]], rng)
    if spec.kind == "ordered_pair":
        other = (label + rng.integers(1, len(words))) % len(words)
        return _with_words(text, [words[label], words[other]], rng)
    # The context word, which is the last of `words`, stands before or after the class's word.
    if rng.random() < 0.5:
        return _with_words(text, [words[label], words[-1]], rng)
    planted = _with_words(text, [words[-1], words[label]], rng)
    return planted.with_rationale(planted.rationale[::-1])  # the class's word is always listed first


def _with_words(text: Document, words: list[str], rng: np.random.Generator) -> Document:
    """Return a text with `words` inserted, in order, at random word boundaries of its first segment.

    The inserted words become its rationale, and any marked sentence starts are shifted to match.
    """
    string = text.segments[0]
    sentences = text.parts[0].sentences
    places = np.sort(rng.choice(edits.gaps(string), len(words)))
    spans = []
    added_so_far = 0
    for word, place in zip(words, places, strict=True):
        gap = int(place) + added_so_far
        longer, start = edits.insert(string, gap, word)
        added = len(longer) - len(string)
        spans.append((0, start, start + len(word)))
        if sentences:
            sentences = tuple(first + added if first > gap else first for first in sentences)
        string = longer
        added_so_far += added
    return text.with_part(0, string=string, sentences=sentences).with_rationale(spans)


def lacking_one(texts: list[Document]) -> list[list[Document]]:
    """Return one version of the planted texts for each word of the shortcut, with that word removed.

    The planted words are the spans of each text's rationale.
    """
    return [
        [_without_span(text, text.rationale[part]) for text in texts]
        for part in range(len(texts[0].rationale))
    ]


def _without_span(text: Document, span: tuple[int, int, int]) -> Document:
    """Return a text with one span of its first segment removed."""
    _, start, end = span
    first = edits.remove(text.segments[0], [(start, end)])
    return Document.of(first, *text.segments[1:], instance=text.instance, label=text.label)


def _words_of(text: Document) -> set[str]:
    """Return the distinct words of a text, without letter case."""
    return {word for segment in text.segments for word in WORD.findall(segment.casefold())}
