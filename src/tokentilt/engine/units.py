"""The engine for units that are larger than tokens. Methods ask it as they ask the one for tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.units import LARGE, Unit
from tokentilt.engine.core import Engine
from tokentilt.engine.masks import Masked, in_groups
from tokentilt.models.tokens import Block, Tokens
from tokentilt.models.units import Spans, Units, Window, as_units
from tokentilt.tasks.base import DELETED, Head, Task

Windows = Literal["mean", "max"]


class UnitEngine(Engine):
    """It turns masks over units into rows of token ids, so all kinds of unit share the memory of answers.

    With `windows`, a class's output is the mean or the largest of its outputs in the text's windows. The
    windows stay as they are for the whole text, so hiding a unit changes only the one that holds it.
    """

    def __init__(self, task: Task, batch_tokens: int | None, unit: Unit, windows: Windows | None) -> None:
        super().__init__(task, batch_tokens)
        self.unit, self.windows = unit, windows

    def for_task(self, task: Task) -> Engine:
        return UnitEngine(task, self.batch_tokens, self.unit, self.windows).against(self.foil)

    def by_token(self) -> Engine:
        """An engine for the model's own inputs, which shares all that this one has computed."""
        engine = Engine(self.task, self.batch_tokens)
        engine.memory, engine._draw, engine._shared, engine._spared = (
            self.memory,
            self._draw,
            self._shared,
            self._spared,
        )
        return engine

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"unit": self.unit} | ({"windows": self.windows} if self.windows else {})

    def _encode_anew(self, texts: Sequence[Document]) -> list[Tokens]:
        return [self._as_units(whole) for whole in self.task.encode(texts)]

    def encode_at(self, text: Document, spans: Spans) -> Units:
        """A text whose units are known already."""
        return self._as_units(self.task.encode([text])[0], spans)

    def _as_units(self, whole: Tokens, spans: Spans | None = None) -> Units:
        return as_units(whole, self.unit, self.task.encode if self.windows else None, spans)

    def _with_input(self, text: Tokens, model_input: Tokens) -> Tokens:
        units = cast(Units, text)
        source = replace(units.source, parts=(*units.source.parts, model_input.source.parts[-1]))
        return replace(units, source=source, windows=(replace(units.windows[0], tokens=model_input),))

    def inputs_of(self, text: Tokens) -> list[Tokens]:
        return [window.tokens for window in cast(Units, text).windows]

    def filler(self, name: str | None) -> int:
        return super().filler(name or ("delete" if self.unit in LARGE else "mask"))

    def predict(self, texts: Sequence[Tokens]) -> np.ndarray:
        whole = [Masked(text, np.ones((1, len(text)), dtype=bool), DELETED) for text in texts]
        return np.concatenate(self.logits(whole))

    def logits(self, requests: Sequence[Masked]) -> list[np.ndarray]:
        parts = (part for request in requests for part in request.parts())
        groups = in_groups(parts, lambda part: part.keep.size)
        return self._by_request([rows for group in groups for rows in self._logits_of(group)], requests)

    def _logits_of(self, requests: list[Masked]) -> Iterator[np.ndarray]:
        plans = [_Plan(request) for request in requests]
        answers = self.answers(
            block
            for plan in plans
            for window, keep in zip(plan.windows, plan.distinct, strict=True)
            for block in self._blocks(window, keep, plan.request.filler)
        )
        for plan, own in zip(
            plans, np.split(answers, np.cumsum([plan.size for plan in plans])), strict=False
        ):
            logits = own[plan.rows]
            yield self._combined(logits, plan.counted) if self.windows else logits[0]

    def _blocks(self, window: Window, keep: np.ndarray, filler: int) -> Iterator[Block]:
        """A text that has lost a large unit is tokenised anew, as the user's own call would do it."""
        as_string = filler == DELETED and self.unit in LARGE and not self.task.deletes_from_string
        for row in keep:
            if as_string and not row.all():
                (tokens,) = self.task.encode([window.remaining(row)])
                yield tokens.ids[None], tokens.type_ids
            else:
                yield from Masked(window.tokens, window.token_masks(row[None]), filler).blocks()

    @property
    def head(self) -> Head:
        """Over windows, each class's logit is its log-odds, since the largest outputs do not add up to 1."""
        return "sigmoid" if self.windows and self.task.head == "softmax" else self.task.head

    def outputs(self, logits: np.ndarray, output: str = "probability") -> np.ndarray:
        if not self.windows or self.task.head == "identity":
            return super().outputs(logits, output)
        return expit(logits) if output == "probability" else logits

    def _combined(self, logits: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """[rows, classes] from logits [windows, rows, classes], of the windows that are `counted`."""
        values, counted = self._comparable(logits), counted[..., None]
        if self.windows == "max":
            return values.max(0, where=counted, initial=-np.inf)
        if self.task.head == "identity":
            return values.mean(0, where=counted)
        for_class, against = (logsumexp(log_expit(sign * values), 0, b=counted) for sign in (1, -1))
        return for_class - against

    def _comparable(self, logits: np.ndarray) -> np.ndarray:
        """Scores as they are, or each class's log-odds."""
        if self.task.head != "softmax":
            return logits
        others = [np.delete(logits, index, -1) for index in range(logits.shape[-1])]
        return logits - np.stack([logsumexp(rivals, -1) for rivals in others], -1)

    def window_weights(self, text: Tokens) -> np.ndarray:
        """The share that each window has in the explained output of the whole text."""
        inputs = self.inputs_of(text)
        if self.windows != "max":
            return np.full(len(inputs), 1 / len(inputs))
        classes = [text.target] if text.foil is None else [text.target, text.foil]
        outputs = self._comparable(super().predict(inputs))[:, classes]
        decides = outputs == outputs.max(0)
        return (decides / decides.sum(0).clip(1)).mean(1)


class _Plan:
    """The distinct masks of each window within one request, and which of them each row needs."""

    def __init__(self, request: Masked) -> None:
        self.request, self.windows = request, cast(Units, request.text).windows
        masks = [request.keep[:, window.units] for window in self.windows]
        # A window whose units are all deleted is gone. Where all are gone, the model gets an empty text.
        self.counted = np.array([keep.any(1) | (request.filler != DELETED) for keep in masks])
        self.counted[0] |= ~self.counted.any(0)
        self.distinct, self.rows, self.size = list[np.ndarray](), np.zeros(self.counted.shape, dtype=int), 0
        for keep, counted, rows in zip(masks, self.counted, self.rows, strict=True):
            numbers: dict[bytes, int] = {}
            rows[counted] = [numbers.setdefault(row.tobytes(), len(numbers)) for row in keep[counted]]
            rows[counted] += self.size
            self.distinct.append(np.frombuffer(b"".join(numbers), dtype=bool).reshape(-1, keep.shape[1]))
            self.size += len(numbers)


def by_unit(engine: Engine, unit: Unit, windows: Windows | None) -> Engine:
    """An engine for the same task, with the same memory."""
    if unit == "token":
        return engine
    if windows and engine.task.has_answers:
        raise InputError("An answer is written from one input, so it cannot have `windows`. Remove that.")
    larger = UnitEngine(engine.task, engine.batch_tokens, unit, windows)
    larger.memory, larger.foil = engine.memory, engine.foil
    return larger
