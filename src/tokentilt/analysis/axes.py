"""The axes along which picks are counted: each puts every token into one category."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tokentilt.analysis.panel import Panel
from tokentilt.analysis.words import WORD_CLASSES, word_classes, word_types
from tokentilt.core.units import LARGE
from tokentilt.readers.rows import has

_MOST_PLACES = 64  # beyond this, even texts of one length are measured in bins
_MOST_WORDS = 5000  # rarer word types share one category


@dataclass(frozen=True)
class Axis:
    name: str
    labels: list[str]
    category: np.ndarray  # of each token
    block: np.ndarray  # of each token: the stretch within which a random pick could have fallen

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.block)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def _axis(name: str, labels: Sequence[str], category: np.ndarray, block: np.ndarray) -> Axis:
    used, category = np.unique(category.astype(int), return_inverse=True)
    return Axis(name, [labels[index] for index in used], category, block)


def _runs(*columns: np.ndarray) -> np.ndarray:
    """Number the stretches over which all columns stay the same."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.cumsum(np.append(False, changes))


def _places(unit: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each token: the place of its unit in its block, and how many units the block has."""
    starts = np.flatnonzero(np.diff(block, prepend=-1))
    place = unit - unit[starts][block]
    return place, np.maximum.reduceat(place, starts)[block] + 1


def _binned(place: np.ndarray, count: np.ndarray, bins: int, first: int) -> tuple[list[str], np.ndarray]:
    if count.min() == count.max() <= _MOST_PLACES:
        return [str(index + first) for index in range(count[0])], place
    labels = [f"{100 * index // bins}–{100 * (index + 1) // bins}%" for index in range(bins)]
    return labels, (2 * place + 1) * bins // (2 * count)


def _column(panel: Panel, name: str) -> np.ndarray:
    tokens = panel.tokens
    return tokens[name].ffill().bfill().to_numpy() if has(tokens, name) else np.zeros(len(tokens), dtype=int)


def _positions(panel: Panel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each token: its block, its place there, and how many places the block has."""
    # Each text of a pair has its own positions, so that favouring one text is no position bias.
    block = _runs(panel.text, _column(panel, "segment"))
    # Where whole words were shuffled, only a word's place is random: a later piece is never first.
    by_word = panel.design == "shuffled_words" and has(panel.tokens, "word")
    return block, *_places(_runs(block, _column(panel, "word")) if by_word else np.arange(len(block)), block)


def thirds(panel: Panel) -> Axis:
    """Coarse enough to hold a lean that is spread over many positions."""
    block, place, count = _positions(panel)
    return _axis("third", ["first", "middle", "last"], (2 * place + 1) * 3 // (2 * count), block)


def find_axes(panel: Panel, bins: int) -> dict[str, Axis]:
    tokens, text = panel.tokens, panel.text
    segment = pd.factorize(_column(panel, "segment"), sort=True)[0]
    block, place, count = _positions(panel)
    axes = [
        _axis("position", *_binned(place, count, bins, first=0), block),
        _axis("first_token", ["first", "other"], place != 0, block),
        _axis("last_token", ["last", "other"], place != count - 1, block),
    ]
    if panel.unit_kind not in LARGE and has(tokens, "distance"):
        # The other text of a pair has no distance, and counts as far.
        band = np.digitize(tokens["distance"].to_numpy(float, na_value=np.inf), [2, 4])
        axes.append(_axis("distance", ["1", "2–3", "4 or more"], band, block))
    if panel.unit_kind not in LARGE:
        axes.append(_axis("lexical", *_types(tokens), text))
        if panel.design not in ("artificial", "cue"):
            axes.append(_axis("word_class", WORD_CLASSES, word_classes(tokens, text), text))
    if panel.unit_kind != "token":
        axes.append(_length(panel))
    if segment.any():
        axes.append(_axis("segment", [str(index + 1) for index in range(segment.max() + 1)], segment, text))
    elif has(tokens, "sentence"):
        axes.append(
            _axis(
                "sentence",
                *_binned(*_places(_runs(text, _column(panel, "sentence")), text), 3, first=1),
                text,
            )
        )
    return {axis.name: axis for axis in axes}


def _length(panel: Panel) -> Axis:
    """Each text's units in thirds, by their characters. Units of one length share a third."""
    ranks = panel.tokens["token"].str.len().groupby(panel.text).rank().to_numpy()
    third = (2 * ranks - 1) * 3 // (2 * panel.lengths[panel.text])
    return _axis("length", ["shortest", "middle", "longest"], third, panel.text)


def _types(tokens: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    types = word_types(tokens)
    counts = types.value_counts()
    if len(counts) > _MOST_WORDS:
        types = types.where(types.isin(counts.index[counts > counts.iloc[_MOST_WORDS]]), "(rarer words)")
    category, labels = pd.factorize(types, sort=True)
    return list(labels), category
