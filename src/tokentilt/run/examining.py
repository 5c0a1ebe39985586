"""Experiments on the model itself, whatever explains it. `analysis/findings.py` draws the conclusions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.stats import hypergeom

from tokentilt.core.cells import Run
from tokentilt.core.texts import WORD, Text
from tokentilt.datasets import edits
from tokentilt.engine.core import Engine
from tokentilt.models.tokens import Tokens
from tokentilt.run import explaining, placing
from tokentilt.run.lengths import lengths
from tokentilt.store import evidence
from tokentilt.store.files import digest

Row = dict[str, Any]

TEXTS = 96  # that are examined
FEWEST_TEXTS, FEWEST_ANSWERS = 40, 24  # where time is short
PASSES = 3  # about what one text costs
ASKINGS = 2  # more, for each of the first texts, to measure the noise
_FIRST_TRY = 8  # texts. An experiment goes on to the others only if these show something
_ROUNDING = 1e-5  # of a text's largest logit
_HALVES = 4  # random ways to cut a text in two
_WORDS, _INSERTIONS = 5, 48


class Examination:
    def __init__(self, engine: Engine, texts: Sequence[Text], run: Run) -> None:
        """Copies of a text, and the texts of one group, are examined once."""
        self.engine, self.run = engine, run
        distinct: dict[object, Text] = {}
        for text in texts:
            distinct.setdefault((text.segments, text.fields) if text.group is None else text.group, text)
        self._given = list(distinct.values())

    @cached_property
    def _texts(self) -> list[Tokens]:
        with self.engine.working():
            return explaining.encode(self.engine, self._given[:TEXTS])

    @cached_property
    def is_noisy(self) -> bool:
        """Whether the model gives one text different answers. Both askings have the same batches."""
        if self.engine.task.has_answers:  # a long context is dear, and the route's check has asked twice
            return False
        texts = [text for text in self.engine.encode(self._given[:_FIRST_TRY]) if not text.special.all()]
        return bool(texts) and _differ(*self._asked_twice(texts))

    def evidence(self) -> pa.Table:
        with self.engine.working():
            rows = [*self.ignored(), *self._repeated()]
            if self.engine.task.has_answers:
                rows += placing.context_rows(self.engine, self._texts)
                rows += placing.place_rows(self.engine, self._given[:TEXTS], self.run.seed)
            if len(self.engine.task.classes) > 1:
                rows += [*self._classes(), *self._words()]
        return evidence.table({**self.run._asdict(), "method": "", **row} for row in rows)

    def _rng(self, text: Tokens) -> np.random.Generator:
        return np.random.default_rng(int(digest(self.run.seed, text.source.segments, "examined"), 16))

    def _classes(self) -> Iterator[Row]:
        for text in self._texts:
            for metric, number in (
                (evidence.PREDICTED, text.predicted),
                (evidence.LABELLED, text.source.label),
            ):
                if number is not None:
                    yield _row(text, metric, position=number, subject=self.engine.task.classes[number])

    def ignored(self) -> list[Row]:
        with self.engine.working():
            return [
                _row(text, evidence.IGNORED, value=float(not self._responds(text))) for text in self._texts
            ]

    def _responds(self, text: Tokens) -> bool:
        """Hiding all tokens nearly always moves the answer. Only where it does not are halves tried."""
        halves = self._rng(text).random((_HALVES, len(text))) < 0.5
        return any(
            _differ(text.logits, self.engine.logits([self.engine.mask(text, keep, "delete")])[0])
            for keep in (np.zeros((1, len(text)), dtype=bool), np.concatenate([halves, ~halves]))
        )

    def _asked_twice(self, texts: Sequence[Tokens]) -> list[np.ndarray]:
        answers = []
        for draw in ("first asking", "second asking"):
            with self.engine.working(), self.engine.afresh(draw):
                answers.append(self.engine.predict(texts))
        return answers

    def _repeated(self) -> Iterator[Row]:
        if self.is_noisy:
            first, second = map(self.engine.outputs, self._asked_twice(self._texts))
            for text, answer, again, other in zip(
                self._texts, first, second, np.roll(second, 1, 0), strict=True
            ):
                yield _row(
                    text,
                    evidence.REPEATED,
                    value=np.abs(answer - again).max(),
                    chance=np.abs(answer - other).max(),
                )

    def _words(self) -> Iterator[Row]:
        """The words that go most closely with one class are put into the texts of the other classes."""
        holders, places = defaultdict[str, list[int]](list), dict[str, tuple[int, str]]()
        for index, text in enumerate(self._texts):
            for key, place in _words_read(text).items():
                holders[key].append(index)
                places.setdefault(key, place)
        predicted = np.array([text.predicted for text in self._texts])
        favoured = {key: _favoured_class(predicted, own) for key, own in holders.items() if len(own) > 1}
        by_closeness = sorted(favoured, key=lambda key: favoured[key][1])
        neutral = max(by_closeness[len(by_closeness) // 2 :], key=lambda key: len(holders[key]), default="")
        for key in by_closeness[:_WORDS]:
            (segment, word), target = places[key], favoured[key][0]
            others = [
                text
                for index, text in enumerate(self._texts)
                if text.predicted != target
                and index not in holders[key]
                and segment < len(text.source.segments)
            ][:_INSERTIONS]
            if not others or self._turned(others[:_FIRST_TRY], segment, word, target).mean() < 0.5:
                continue
            turned, controls = (
                self._turned(others, segment, one, target) for one in (word, places[neutral][1])
            )
            for text, value, chance in zip(others, turned, controls, strict=True):
                yield _row(text, evidence.TURNED, subject=word, position=target, value=value, chance=chance)
            yield from (_row(self._texts[index], evidence.HAS_WORD, subject=word) for index in holders[key])

    def _turned(self, texts: Sequence[Tokens], segment: int, word: str, target: int) -> np.ndarray:
        edited = []
        for text in texts:
            segments = list(text.source.segments)
            read = text.offsets[text.segment == segment, 1].max(initial=0)
            gaps = [gap for gap in edits.gaps(segments[segment]) if gap < read or not text.truncated] or [0]
            segments[segment], _ = edits.insert(segments[segment], self._rng(text).choice(gaps), word)
            edited.append(
                replace(text.source, segments=tuple(segments), sentences=None, passages=None, rationale=None)
            )
        return (self.engine.predict(self.engine.encode(edited)).argmax(1) == target).astype(float)


def unread(engine: Engine, texts: Sequence[Text], run: Run) -> pa.Table:
    """It takes no pass through the model, so all texts are measured."""
    settings = engine.settings()
    about = {
        "metric": evidence.UNREAD,
        "position": settings["max_length"],
        "subject": settings.get("windows"),
    }
    return evidence.table(
        {**run._asdict(), **about, "method": "", "instance": length.text.instance, "value": length.unread}
        for length in lengths(engine, texts)
    )


def _row(text: Tokens, metric: str, **values: Any) -> Row:
    return {"instance": text.source.instance, "metric": metric, **values}


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = np.nan_to_num(first), np.nan_to_num(second)
    return not np.allclose(first, second, rtol=0, atol=_ROUNDING * np.abs(first).max())


def _words_read(text: Tokens) -> dict[str, tuple[int, str]]:
    """Each word that the model gets to explain, without its case: its segment and its spelling."""
    words: dict[str, tuple[int, str]] = {}
    for segment, string in enumerate(text.source.segments):
        read = text.offsets[(text.segment == segment) & ~text.special, 1].max(initial=0)
        words |= {word.casefold(): (segment, word) for word in WORD.findall(string[:read])}
    return words


def _favoured_class(predicted: np.ndarray, holders: list[int]) -> tuple[int, float]:
    """The class that a word's texts get beyond its share, and the chance of so many by luck."""
    totals = np.bincount(predicted)
    counts = np.bincount(predicted[holders], minlength=len(totals))
    by_luck = hypergeom.sf(counts - 1, len(predicted), totals, len(holders))
    return int(by_luck.argmin()), float(by_luck.min())
