"""Generated datasets, in which position carries no information."""

from collections.abc import Iterator

import numpy as np

from tokentilt.config.datasets import Artificial, Cue
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.texts import join
from tokentilt.datasets.splits import SPLITS, Splits

PRESETS = {
    "noun-det-period": ["table", "the", "."],
    "period-comma": [".", ","],
    "unique-punctuation": list(".,;:!?-_()[]{}/*#'\"`"),
}
_SIZES = {"train": 8000, "validation": 1000, "test": 1000}


def _balanced_labels(
    spec: Artificial | Cue, split: str, classes: int
) -> Iterator[tuple[int, int, np.random.Generator]]:
    """Yield the index and a random label for each text of a split, and the random generator for its words.

    Labels are dealt in rounds of one of each of the `classes`, so the first n texts are balanced for any n.
    They are also the same whatever the split's size.
    """
    rng = np.random.default_rng([spec.seed, SPLITS.index(split)])
    for instance in range(getattr(spec.sizes, split) or _SIZES[split]):
        if instance % classes == 0:
            labels = rng.permutation(classes)
        yield instance, int(labels[instance % classes]), rng


def artificial(spec: Artificial) -> Splits:
    """Generate a dataset whose texts are random sequences of vocabulary items, with random binary labels."""
    items = spec.vocabulary or PRESETS[str(spec.preset)]
    unique = spec.unique or spec.preset == "unique-punctuation"
    if unique and spec.length > len(items):
        raise InputError(f"{len(items)} unique items cannot fill a `length` of {spec.length}. Lower it.")

    def texts(split: str) -> Iterator[Document]:
        """Yield the texts of one split."""
        for instance, label, rng in _balanced_labels(spec, split, 2):
            drawn = rng.choice(len(items), spec.length, replace=not unique)
            yield Document.of(" ".join(items[index] for index in drawn), instance=instance, label=label)

    train, validation, test = (list(texts(split)) for split in SPLITS)
    return Splits(train, validation, test, ["0", "1"], "artificial")


def planted_cue(spec: Cue) -> Splits:
    """Generate a dataset of texts with random filler words and one cue word, which determines the label.

    Each cue takes every position in turn, in random order, so a method that always finds the cue shows no
    position bias.
    """

    def texts(split: str) -> Iterator[Document]:
        """Yield the texts of one split, with the cue marked as the rationale."""
        unused_places: list[list[int]] = [[] for _ in spec.cues]
        for instance, label, rng in _balanced_labels(spec, split, len(spec.cues)):
            words = [spec.vocabulary[i] for i in rng.integers(len(spec.vocabulary), size=spec.length)]
            if not unused_places[label]:
                unused_places[label] = rng.permutation(spec.length).tolist()
            place = unused_places[label].pop()
            words[place] = spec.cues[label]
            joined, starts = join(words)
            span = (0, starts[place], starts[place] + len(words[place]))
            yield Document.of(joined, instance=instance, label=label).with_rationale([span])

    train, validation, test = (list(texts(split)) for split in SPLITS)
    return Splits(train, validation, test, list(spec.cues), "cue")


def follows_a_preset(texts: list[Document]) -> bool:
    """Return whether these texts use exactly the vocabulary of one of the artificial presets.

    This recognises the published artificial datasets when they are read from files.
    """
    items = {item for text in texts for segment in text.segments for item in segment.split()}
    return any(items == set(preset) for preset in PRESETS.values())
