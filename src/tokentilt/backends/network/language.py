"""What all tasks on a language model share: a prompt around the text, and logits at chosen places."""

import inspect
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tokentilt.backends.base import Need
from tokentilt.backends.network.base import Network
from tokentilt.backends.network.prompts import Prompt
from tokentilt.config.request import Question
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.features.base import DELETED
from tokentilt.features.tokens import Tokens
from tokentilt.models import generation
from tokentilt.models.batches import Batch

_TRIED = 32  # tokens of a text, for all that is tried on the model but for its longest input
_SHORTEST = 4  # tokens of a text. With fewer, a change in how places are told might not show
_LONGEST = 8  # texts with the most characters, of which one probably has the most tokens
_ROUNDING = 0.02  # of the largest logit. It allows for bfloat16


class LanguageModel(Network):
    def __init__(self, model: Any, tokenizer: Any, question: Question, **running: Any) -> None:
        self.is_causal = not model.config.is_encoder_decoder
        self.prompt = Prompt(question, tokenizer, "causal" if self.is_causal else "seq2seq")
        super().__init__(model, tokenizer, **running, more_markers=self.prompt.markers)
        self.stand_in, self.can_mask = self.prompt.stand_in, self.encoder.role_ids["mask"] is not None
        self.encoder.uses_type_ids = False
        inner = next((one for one in self.plain.modules() if isinstance(one, PreTrainedModel)), self.plain)
        self._arguments = inspect.signature(type(inner).forward).parameters
        # Recent versions of transformers have renamed it.
        self.cache_argument = "cache" if "cache" in self._arguments else "past_key_values"

    def settle_on(self, texts: Sequence[Document], question: Hashable) -> None:
        """Some models change their function at a length, so the route must hold for the longest text too."""
        by_length = sorted(texts, key=lambda text: len(self.prompt.fill(text).string))
        longest = max(self.longest_inputs(by_length[-_LONGEST:] or [self.stand_in]), key=len)
        if not longest.is_empty:
            self.extremes = [shortened(longest, _SHORTEST), longest]
        self.settle((*self.prompt.settings().values(), question))
        if self.is_causal:
            self.finding("generate", self._hold_to_generate)

    def longest_inputs(self, texts: Sequence[Document]) -> list[Tokens]:
        """The texts at the greatest length that they can come to."""
        return self.tokenize(texts)

    def trial(self, texts: Sequence[Document]) -> list[Tokens]:
        return [shortened(text) for text in self.tokenize(texts)]

    def _hold_to_generate(self) -> None:
        """The logits that we read for a first word must be those from which `generate` chooses it."""
        batch = self.batch(self.probes[:1])
        (expected,) = generation.greedy(self.plain, batch.ids, 1, output_logits=True).logits
        with torch.no_grad():
            found = self.plain_steps(batch, batch.ids[0, :0])[:, 0].float()
        if (found - expected).abs().max() > _ROUNDING * expected.abs().max():
            raise InputError(
                f"This {type(self.plain).__name__} does not generate from the logits of its last token, so "
                "its answers cannot be scored. Wrap it in a function from texts to probabilities."
            )

    @cached_property
    def decoder_start(self) -> Tensor:
        first = shortened(self.prompt.encode(self.encoder, [*self.first_texts, self.stand_in][:1])[0])
        with self.working():
            return generation.decoder_start(self.plain, self.encoder.tokenizer, self.batch([first]).ids)

    def filler(self, name: str) -> int:
        """An end-of-text token in the middle of a prompt would be no neutral stand-in for a mask."""
        return DELETED if name == "mask" and not self.can_mask else super().filler(name)

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.prompt.settings()

    def lacks(self, need: Need) -> str | None:
        return "under a prompt, use `layer: word`" if need == "embedding block" else super().lacks(need)

    def checked_probes(self) -> list[int]:
        """A plain pass over a long prompt is dear: only the shorter of two texts, which is the padded one."""
        return [0 if len(self.probes[0]) < len(self.probes[2]) else 2]

    def plain_steps(self, batch: Batch, ids: Tensor) -> Tensor:
        """The plain model's logits [1, steps, vocabulary] for what follows the prompt and each of `ids`."""
        steps = len(ids) + 1
        if self.is_causal:
            batch = batch.with_tail(0, ids, torch.zeros_like(ids))
            more: dict[str, Any] = {"logits_to_keep": steps} if "logits_to_keep" in self._arguments else {}
        else:
            more = {"decoder_input_ids": torch.cat([self.decoder_start, ids])[None]}
        return self.forward_plain(batch, **more).logits[:, -steps:]

    def logits_at(
        self, places: Tensor, embedded: Tensor | None, batch: Batch, module: Any, **more: Any
    ) -> Tensor:
        """A causal model's logits [rows, places, vocabulary]. A fast route applies its head only there."""
        rows = torch.arange(len(places), device=self.device)[:, None]
        from_end, taken = places - batch.ids.shape[1], []  # virtual tokens may come before the first

        def take_early(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            taken.append(True)
            return (inputs[0][rows, from_end], *inputs[1:])

        module = self.module if module is None else module
        with ExitStack() as hooks:
            if self.route.fast_paths and (head := module.get_output_embeddings()) is not None:
                hooks.enter_context(head.register_forward_pre_hook(take_early))
            logits = self.forward(embedded, batch, module=module, **more).logits
        return logits if taken else logits[rows, from_end]


def shortened(text: Tokens, most: int = _TRIED) -> Tokens:
    return text.cut(int(text.special.sum()) + most)
