"""The engine: it serves many small requests from few large batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.units import Unit
from tokentilt.engine.masks import MOST_CELLS, Masked, in_groups
from tokentilt.engine.memory import Answer, Memory, key_of
from tokentilt.models.tokens import Block, Tokens
from tokentilt.models.units import Units
from tokentilt.tasks.base import DELETED, Head, Need, Output, Task, log_odds

if TYPE_CHECKING:
    from torch import Tensor

    from tokentilt.models.batches import Batch
    from tokentilt.tasks.neural import NeuralTask

T = TypeVar("T")

_FULL_ENOUGH = 0.9  # a row this much shorter than its batch's longest would be mostly padding
_GENERATED = b"generated"  # the draw under which the memory has answers' ids in place of logits
_ROWS_OF_A_TREE = 64
_MOST_TOKENS = 1_000_000  # of the texts whose encoding is kept, which takes about 100 MB


class Engine:
    unit: Unit = "token"
    foil: str | None = None  # as the user names it. It changes no answer of the model

    def __init__(self, task: Task, batch_tokens: int | None = None) -> None:
        self.task = task
        self.batch_tokens = batch_tokens or task.batch_tokens
        self.memory = Memory()
        self._draw = b""
        self._encoded: dict[Hashable, Tokens] = {}
        self._encoded_tokens = 0
        self._shared: dict[Hashable, Any] = {}
        self._spared: dict[bytes, float] = {}  # for each answer in use: the seconds that recalling it saved
        # Once it has freed a block this large, glibc keeps the memory of one batch for the next, where
        # it would otherwise hand it back and fault it in again: a quarter of a small model's time.
        np.empty(31 << 20, np.uint8)

    def for_task(self, task: Task) -> Engine:
        """The same kind of engine for another task, with an empty memory."""
        return Engine(task, self.batch_tokens).against(self.foil)

    def against(self, foil: str | None) -> Engine:
        """The same engine and memory, whose texts are to be explained against this foil."""
        engine = copy(self)
        engine.foil = foil
        return engine

    def settings(self) -> dict[str, Any]:
        """Every choice beneath the methods that moves a score."""
        return self.task.settings()

    @property
    def neural(self) -> NeuralTask:
        """The task, for a method whose needs show that it has a network within."""
        return cast("NeuralTask", self.task)

    @contextmanager
    def working(self) -> Iterator[None]:
        """The span of one shard. It bounds what `shared` and `timed` remember."""
        try:
            with self.task.working():
                yield
        finally:
            self._shared.clear()
            self._spared.clear()

    @contextmanager
    def afresh(self, draw: str) -> Iterator[None]:
        """Within this block, only answers that were given under the same name are recalled."""
        before, self._draw = self._draw, draw.encode()
        try:
            yield
        finally:
            self._draw = before

    def timed(self, work: Callable[[], T]) -> tuple[T, float]:
        """The work's result, and the seconds that it would take if no earlier work had left it answers."""
        self._spared.clear()
        started = time.perf_counter()
        return work(), time.perf_counter() - started + sum(self._spared.values())

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute once what several methods need from one shard."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]  # type: ignore[no-any-return]

    def encode(self, texts: Sequence[Document]) -> list[Tokens]:
        """Each text as an input that the model can be asked about."""
        return [self.answered(text) for text in self.read(texts)]

    def answered(self, text: Tokens) -> Tokens:
        """Where the model writes the answer, it does so once for each prompt, and the memory keeps that."""
        if not self.task.generates or text.source.answer is not None or text.special.all():
            return text
        (prompt,) = self.inputs_of(text)
        asked = prompt.ids.tobytes()
        (written,) = (
            self.memory.recall([key_of(asked, _GENERATED)])
            or self.memory.keep([asked], np.array([self.task.generate(prompt)]), 0, _GENERATED)
        ).values()
        answer_ids = tuple(np.frombuffer(written.logits, np.int64).tolist())
        return self._with_input(text, self.task.with_answer(prompt, answer_ids))

    def _with_input(self, text: Tokens, model_input: Tokens) -> Tokens:
        return model_input

    def read(self, texts: Sequence[Document]) -> list[Tokens]:
        """Each text is tokenised once. Callers get copies, since a plug-in may write to its arrays."""
        if self._encoded_tokens > _MOST_TOKENS:
            self._encoded, self._encoded_tokens = {}, 0
        keys = [text.parts for text in texts]
        new: dict[Hashable, Document] = {}
        for key, text in zip(keys, texts, strict=True):
            if key not in self._encoded:
                new.setdefault(key, text)
        for known_by, tokens in zip(new, self._encode_anew([*new.values()]) if new else (), strict=True):
            self._encoded[known_by] = tokens
            self._encoded_tokens += tokens.token_count
        return [
            replace(self._encoded[key].take(slice(None)), source=text)
            for key, text in zip(keys, texts, strict=True)
        ]

    def _encode_anew(self, texts: Sequence[Document]) -> list[Tokens]:
        return self.task.encode(texts)

    def inputs_of(self, text: Tokens) -> list[Tokens]:
        """The tokens of each input that the model gets for this text."""
        return [text]

    def masked(
        self, text: Tokens, keep: np.ndarray, filler: str | None = None, output: str = "probability"
    ) -> np.ndarray:
        """The explained output for each row of `keep` [rows, tokens].

        Where `keep` is false the token is replaced by the filler. Boundary tokens always stay.
        """
        _check_output(output)
        rows = self.mask(text, np.asarray(keep, dtype=bool).reshape(-1, len(text)), filler)
        return self.explained(text, self.logits([rows])[0], output)

    def embeddings(self, text: Tokens) -> np.ndarray:
        """The word embeddings [tokens, dimensions]."""
        self._require("gradients", text)
        return self.map_batches([text], lambda _, batch: self.neural.embed(batch))[0]

    def gradients(self, text: Tokens, at: np.ndarray | None = None, output: str = "logit") -> np.ndarray:
        """Of the explained output, at the text's embeddings or at others [..., tokens, dimensions]."""
        from tokentilt.engine.gradients import gradients_at

        self._require("gradients", text)
        _check_output(output)
        return self.within_memory(lambda: gradients_at(self, text, at, output))

    def attention_maps(self, text: Tokens) -> np.ndarray:
        """[layers, queries, tokens], averaged over heads."""
        self._require("attention", text)
        return self.attention([text])[0]

    def _require(self, need: Need, text: Tokens) -> None:
        reason = self.task.lacks(need) or (isinstance(text, Units) and "they exist only for tokens")
        if reason:
            raise InputError(f'A method asked for {need}, but {reason}. Set `needs = "{need}"` in its class.')

    def mask(self, text: Tokens, keep: np.ndarray, filler: str | None, mask_special: bool = False) -> Masked:
        return Masked(text, keep, self.filler(filler), mask_special)

    def filler(self, name: str | None) -> int:
        """Without a name, the one that is usual for this kind of unit."""
        return DELETED if name == "delete" else self.task.filler(name or "mask")

    def outputs(self, logits: np.ndarray, output: str = "probability") -> np.ndarray:
        return self.task.outputs(logits, output)

    @property
    def head(self) -> Head:
        """How this engine's logits become probabilities."""
        return self.task.head

    def explained(self, text: Tokens, logits: np.ndarray, output: str = "probability") -> np.ndarray:
        """What is explained of this text, from logits [..., classes]. With a foil, always the log-odds."""
        if text.foil is None:
            return self.outputs(logits, output)[..., text.target]
        return log_odds(logits[..., text.target], logits[..., text.foil], self.head)

    def predict(self, texts: Sequence[Tokens]) -> np.ndarray:
        return self.answers((text.ids[None], text.type_ids) for text in texts)

    def whole_inputs(self, texts: Sequence[Document]) -> list[bytes]:
        """What the memory knows these texts by, with nothing hidden."""
        inputs = (tokens for text in self.encode(texts) for tokens in self.inputs_of(text))
        return [one for tokens in inputs for one in self.task.inputs((tokens.ids[None], tokens.type_ids))]

    def logits(self, requests: Sequence[Masked]) -> list[np.ndarray]:
        """The logits [rows, classes] of each request."""
        blocks = (block for request in requests for block in request.blocks())
        return self._by_request([self.answers(blocks)], requests)

    def _by_request(self, parts: list[np.ndarray], requests: Sequence[Masked]) -> list[np.ndarray]:
        ends = np.cumsum([len(request) for request in requests], dtype=int)
        return np.split(self._stacked(parts), ends)[:-1]

    def _stacked(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, len(self.task.classes))), *parts])

    def answers(self, blocks: Iterable[Block]) -> np.ndarray:
        """The logits [rows, classes] of all rows of token ids. The blocks are taken a few at a time."""
        most = max(MOST_CELLS, self.batch_tokens * self.task.batches_at_once)
        groups = in_groups(blocks, lambda block: block[0].size, most)
        return self._stacked([self._answers(group) for group in groups])

    def _answers(self, blocks: list[Block]) -> np.ndarray:
        """The model is asked only what the memory lacks."""
        parts = [part for block in blocks for part in self._without_deleted(block)]
        keys = [[key_of(one, self._draw) for one in self.task.inputs(part)] for part in parts]
        in_order = [key for keys_of_part in keys for key in keys_of_part]
        answers = self.memory.recall(in_order)
        for key, answer in answers.items():
            self._spared.setdefault(key, answer.seconds)
        self.within_memory(lambda: self._ask(parts, keys, answers))
        logits = np.frombuffer(bytearray().join(answers[key].logits for key in in_order))
        return logits.reshape(len(in_order), len(self.task.classes))

    def _without_deleted(self, block: Block) -> list[Block]:
        """Rows that lose tokens differ in length, so each becomes a block of its own."""
        ids, type_ids = block
        if ids.shape[1] and (ids != DELETED).all():
            return [block]
        nothing = (np.array([[self.task.pad_id]]), np.zeros(1, dtype=np.int64))  # a model needs one token
        return [
            (row[None, kept], type_ids[kept]) if kept.any() else nothing
            for row, kept in zip(ids, ids != DELETED, strict=True)
        ]

    def _ask(self, blocks: list[Block], keys: list[list[bytes]], answers: dict[bytes, Answer]) -> None:
        """Add the rows that `answers` lacks to it and to the memory. A repeated row is evaluated once."""
        new, seen = [], set(answers)
        for (ids, type_ids), keys_of_block in zip(blocks, keys, strict=True):
            if rows := {key: row for row, key in enumerate(keys_of_block) if key not in seen}:
                new.append((ids[list(rows.values())], type_ids))
                seen.update(rows)
        if new and not self._draw:
            self.memory.begin_step(one for block in new for one in self.task.inputs(block))
        if self.task.shares_beginnings:
            plans, step = _by_beginning(new), 1
        else:
            plans, step = self._plan([ids.shape for ids, _ in new]), self.task.batches_at_once
        for start in range(0, len(plans), step):
            batches = [
                [(new[index][0][taken], new[index][1]) for index, taken in plan]
                for plan in plans[start : start + step]
            ]
            inputs = [one for batch in batches for block in batch for one in self.task.inputs(block)]
            started = time.perf_counter()
            for done, logits in self.task.evaluate_in_parts(batches):
                kept = self.memory.keep(inputs[done], logits, time.perf_counter() - started, self._draw)
                answers |= kept
                self._spared |= dict.fromkeys(kept, 0.0)
                started = time.perf_counter()

    def map_batches(
        self, texts: Sequence[Tokens], work: Callable[[list[int], Batch], Tensor], rows_per_text: int = 1
    ) -> list[np.ndarray]:
        """Apply `work` to batches of similar length, and return each text's part without its padding.

        `work` gets the indices of a batch's texts, and returns a tensor [texts, tokens, ...].
        """

        def attempt() -> list[np.ndarray]:
            done = []
            for plan in self._plan([(1, len(text)) for text in texts], rows_per_text):
                indices = [index for index, _ in plan]
                batch = self.neural.batch([texts[index] for index in indices])
                done.append((indices, work(indices, batch).detach()))
            parts = {
                index: part[: len(texts[index])]
                for indices, result in done
                for index, part in zip(indices, result.cpu().double().numpy(), strict=True)
            }
            return [parts[index] for index in range(len(texts))]

        return self.within_memory(attempt)

    def _plan(self, shapes: Sequence[tuple[int, ...]], weight: int = 1) -> list[list[tuple[int, slice]]]:
        """Cut blocks of (rows, tokens) into batches within the token budget, longest first."""
        batches: list[list[tuple[int, slice]]] = []
        width = room = 0
        for index in sorted(range(len(shapes)), key=lambda index: -shapes[index][1]):
            rows, length = shapes[index][0], self._computed(shapes[index][1])
            well_filled = room * width * weight < 0.75 * self.batch_tokens
            if length < width and (not self.task.can_pad or (well_filled and length < _FULL_ENOUGH * width)):
                room = 0
            start = 0
            while start < rows:
                if room == 0:
                    batches.append([])
                    width, room = length, self._rows_within(length * weight)
                taken = min(room, rows - start)
                batches[-1].append((index, slice(start, start + taken)))
                start, room = start + taken, room - taken
        return batches

    def rows_that_fit(self, length: int) -> int:
        return self._rows_within(self._computed(length))

    def _computed(self, length: int) -> int:
        return max(1, length - self.task.free_tokens)

    def _rows_within(self, tokens: int) -> int:
        return max(1, self.batch_tokens // tokens) if self.task.can_batch else 1

    def within_memory(self, attempt: Callable[[], T]) -> T:
        """Try again with half the token budget whenever the device runs out of memory."""
        while True:
            try:
                return attempt()
            except self.task.memory_errors:
                if self.batch_tokens == 1:
                    raise InputError(
                        "One text does not fit the device's memory. Lower `max_length`, or use the CPU."
                    ) from None
            self.batch_tokens //= 2
            self.task.free_memory()

    def attention(self, texts: Sequence[Tokens]) -> list[np.ndarray]:
        """Each text's attention, averaged over heads: [layers, queries, tokens]."""
        by_token = self.map_batches(texts, lambda _, batch: self.neural.attention(batch), rows_per_text=2)
        return [maps.transpose(1, 2, 0)[:, : len(maps)] for maps in by_token]

    def pooling(self, queries: int, target: int) -> np.ndarray:
        """The weight that the head gives each of the last layer's rows."""
        return self.neural.pooling(queries, target)


def _check_output(output: str) -> None:
    if output not in get_args(Output):
        raise InputError(f"A method asked for the output {output!r}; {suggest(output, get_args(Output))}")


def _by_beginning(blocks: Sequence[Block]) -> list[list[tuple[int, slice]]]:
    """Batches of sorted rows, in which those that begin alike are neighbours."""
    rows = [
        (ids.tobytes(), index, row) for index, block in enumerate(blocks) for row, ids in enumerate(block[0])
    ]
    planned = [(index, slice(row, row + 1)) for _, index, row in sorted(rows)]
    return list(in_groups(planned, lambda _: 1, _ROWS_OF_A_TREE))
