"""The thought that a model writes before its answer. It quotes the sources, so each prompt gets its own."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokentilt.backends.network.chat import END_OF_THOUGHT
from tokentilt.core.progress import warn
from tokentilt.core.replies import THOUGHT_END, THOUGHT_START
from tokentilt.features.base import TokenRow

MOST_TOKENS = 4096  # of a thought


class Thoughts:
    """Puts the model's own thought after each prompt. Type ids are 0 for a prompt, and 1 for its answer."""

    def __init__(
        self, generate: Callable[..., Any], tokenizer: Any, end_ids: Collection[int], is_open: bool
    ) -> None:
        """`generate` continues a list of prompts. `is_open` says whether a prompt ends within the thought."""
        self._generate = generate
        self._tokenizer = tokenizer
        self._end_ids = end_ids
        self._opening = THOUGHT_START if is_open else ""
        self._thought = lru_cache(1024)(self._write)

    def added_to(self, row: TokenRow, room: int) -> TokenRow:
        """Return a row with the thought between its prompt and any answer. It has at most `room` tokens."""
        prompt = row.ids[row.type_ids == 0]
        thought = self._thought(tuple(prompt.tolist()), min(room, MOST_TOKENS))
        return TokenRow(
            np.insert(row.ids, len(prompt), thought), np.insert(row.type_ids, len(prompt), [0] * len(thought))
        )

    def _write(self, prompt: tuple[int, ...], room: int) -> list[int]:
        """Return the ids that the model writes before its answer begins. An unfinished thought is closed."""
        closing: list[int] = self._tokenizer(END_OF_THOUGHT, add_special_tokens=False)["input_ids"]

        def is_done(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.tensor([self._has_answer(ids[0, len(prompt) :].tolist())], device=ids.device)

        row = TokenRow(np.array(prompt), np.zeros(len(prompt), dtype=np.int64))
        output = self._generate([row], max(1, room - len(closing)), stopping_criteria=[is_done])
        written: list[int] = output.sequences[0, len(prompt) :].tolist()
        has_ended = written[-1] in self._end_ids
        thought = written[:-1] if has_ended or self._has_answer(written) else written
        text = self._text(thought)
        if THOUGHT_END in text:
            return thought
        if not text.startswith(THOUGHT_START):  # it answered without thinking
            return []
        warn(
            f"A thought did not end within the model's length limit or {MOST_TOKENS:,} tokens. It was closed "
            "there, so the answer after it is not quite the model's own."
        )
        return thought + closing

    def _text(self, written: list[int]) -> str:
        return f"{self._opening}{self._tokenizer.decode(written)}".lstrip()

    def _has_answer(self, written: list[int]) -> bool:
        """Return whether the answer has begun: after the thought, or in place of one."""
        text = self._text(written)
        if text.startswith(THOUGHT_START):
            return bool(text.partition(THOUGHT_END)[2].strip())
        return not THOUGHT_START.startswith(text)
