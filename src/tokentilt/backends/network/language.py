"""What all backends on a language model share: a prompt around the text, and logits at chosen places."""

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
from tokentilt.backends.network.route_choice import FIRST, RESIZED
from tokentilt.config.question import Question
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.features.base import DELETED
from tokentilt.features.tokens import Tokens
from tokentilt.models import generation
from tokentilt.models.batches import Batch
from tokentilt.models.copies import frozen_copy
from tokentilt.models.memory import TOO_LONG, told_if_out_of_memory

_TRIAL_TOKENS = 32  # tokens of a text, for all that is tried on the model but for its longest input
_SHORTEST_TOKENS = 4  # tokens of a text. With fewer, a change in how places are told might not show
_LONGEST_DOCUMENTS = 8  # texts with the most characters, of which one probably has the most tokens
_ROUNDING = 0.02  # of the largest logit. It allows for quantised layers
_ROUNDING_IN_HALF_PRECISION = 0.1


class LanguageModel(Network):
    """A causal or sequence-to-sequence model, which gets each text within a prompt."""

    def __init__(self, model: Any, tokenizer: Any, question: Question, **running: Any) -> None:
        """Set up the prompt and copy the model. The subclass then chooses a route."""
        self.is_causal = not model.config.is_encoder_decoder
        self.prompt = Prompt(question, tokenizer, "causal" if self.is_causal else "seq2seq")
        super().__init__(model, tokenizer, **running, more_markers=self.prompt.markers)
        self.encoder.check_spelling("prompt", self.prompt.fixed_strings)
        self.stand_in = self.prompt.stand_in
        self.can_mask = self.encoder.role_ids["mask"] is not None
        self.encoder.uses_type_ids = False  # the model is not passed any
        # Look through any wrapper, such as an adapter's, for the arguments that the model itself takes.
        inner = next((one for one in self.plain.modules() if isinstance(one, PreTrainedModel)), self.plain)
        self._forward_parameters = inspect.signature(type(inner).forward).parameters
        # The name of the key-value cache's argument, which differs between versions of transformers.
        self.cache_argument = "cache" if "cache" in self._forward_parameters else "past_key_values"

    def choose_route_for(self, documents: Sequence[Document], question: Hashable) -> None:
        """Choose a route, testing it also on a very short text and on the longest of the `documents`.

        Some models change their computation beyond a certain length. `question` identifies the task, and is
        part of the key under which the choice is cached.
        """
        by_length = sorted(documents, key=lambda document: len(self.prompt.fill(document).string))
        candidates = by_length[-_LONGEST_DOCUMENTS:] or [self.stand_in]
        longest = max(self.longest_inputs(candidates), key=len)
        if not longest.is_empty:
            self.extreme_inputs = [shortened(longest, _SHORTEST_TOKENS), longest]
        self.choose_route((*self.prompt.settings().values(), question))
        if self.is_causal:
            self.measure_once("generate", self._check_against_generate)  # raises an error on a mismatch

    @cached_property
    def writer(self) -> Any:
        """The copy that writes answers. It computes as the caller's model does, whatever `precision` is."""
        if self.is_as_loaded or self._callers_model.dtype == torch.float32:
            return self.plain
        return frozen_copy(self._callers_model, self.device)

    @property
    def takes_own_masks(self) -> bool:
        """Whether the attention kernel applies any mask that it is given. Flash attention does not."""
        return self.config.get_text_config()._attn_implementation in ("sdpa", "eager")

    def trial_arguments(self) -> dict[str, Any]:
        of_decoder = {} if self.is_causal else {"decoder_input_ids": self.decoder_start[None]}
        return super().trial_arguments() | of_decoder

    def longest_inputs(self, documents: Sequence[Document]) -> list[Tokens]:
        """Tokenise each document at its greatest length. A subclass that generates adds room for that."""
        return self.tokenize(documents)

    def tokenize_for_trial(self, documents: Sequence[Document]) -> list[Tokens]:
        """Return each document's prompt with its text cut short, as a cheap input to test the model on."""
        return [shortened(tokens) for tokens in self.tokenize(documents)]

    def _check_against_generate(self) -> None:
        """Raise an error if our next-token logits differ from those of transformers' `generate`."""
        batch = self.batch(self.trial_inputs[:1])
        (expected,) = generation.greedy(
            self.plain, self.encoder.tokenizer, batch.ids, 1, output_logits=True
        ).logits
        found = self.next_token_logits(batch).float()
        tolerance = _ROUNDING_IN_HALF_PRECISION if self.rounds else _ROUNDING
        if (found - expected).abs().max() > tolerance * expected.abs().max():
            raise InputError(
                f"This {type(self.plain).__name__} does not generate from the logits of its last token, so "
                "its answers cannot be scored. Wrap it in a function from texts to probabilities."
            )

    @cached_property
    def decoder_start(self) -> Tensor:
        """The ids with which the decoder of a sequence-to-sequence model begins every answer."""
        document = self.first_texts[0] if self.first_texts else self.stand_in
        (prompt,) = self.prompt.encode(self.encoder, [document])
        with self.working(), told_if_out_of_memory(TOO_LONG):
            ids = self.batch([shortened(prompt)]).ids
            return generation.decoder_start(self.plain, self.encoder.tokenizer, ids)

    def filler(self, name: str) -> int:
        """Return the id of the token that replaces a hidden one. `name` is "mask", "pad" or "unk".

        For "mask" on a model with no mask token, return `DELETED`, so that hidden tokens are removed. An
        end-of-text token in the middle of a prompt would be no neutral substitute.
        """
        return DELETED if name == "mask" and not self.can_mask else super().filler(name)

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.prompt.settings()

    def lacks(self, need: Need) -> str | None:
        """Return why the model cannot supply `need`, or None. The embedding block is never supported."""
        return "under a prompt, use `layer: word`" if need == "embedding block" else super().lacks(need)

    def trial_indices_to_compare(self) -> list[int]:
        """Return the index of the one trial input whose output is compared with the plain model's.

        A plain pass is expensive, so only the shorter of two inputs is used: in a batch, it is the padded
        one.
        """
        is_first_shorter = len(self.trial_inputs[FIRST]) < len(self.trial_inputs[RESIZED])
        return [FIRST if is_first_shorter else RESIZED]

    @torch.no_grad()
    def next_token_logits(self, batch: Batch) -> Tensor:
        """Return the plain model's logits [1, vocabulary] for the first token after one prompt."""
        no_ids = batch.ids[0, :0]
        return self.plain_steps(batch, no_ids)[:, 0]

    def plain_steps(self, batch: Batch, ids: Tensor) -> Tensor:
        """Run the plain model on one prompt continued by `ids`, and return its next-token logits.

        The shape is [1, len(ids) + 1, vocabulary]: the prediction after the prompt, and after each of `ids`.
        """
        steps = len(ids) + 1
        if self.is_causal:
            batch = batch.with_tail(0, ids, torch.zeros_like(ids))
            more: dict[str, Any] = (
                {"logits_to_keep": steps} if "logits_to_keep" in self._forward_parameters else {}
            )
        else:
            more = {"decoder_input_ids": torch.cat([self.decoder_start, ids])[None]}
        return self.forward_plain(batch, **more).logits[:, -steps:]

    def logits_at(
        self, places: Tensor, embedded: Tensor | None, batch: Batch, module: Any, **more: Any
    ) -> Tensor:
        """Run a causal model, and return its logits [rows, places, vocabulary] at the positions `places`.

        On a route with optimisations, the output layer is applied only at those positions. `embedded`
        replaces the word embeddings and `module` the usual copy of the model, unless they are None.
        """
        rows = torch.arange(len(places), device=self.device)[:, None]
        from_end = places - batch.ids.shape[1]  # negative indices, since prompt tuning may prepend tokens
        is_selected = False

        def select_before_head(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            """Hand the head only the hidden states at `places`."""
            nonlocal is_selected
            is_selected = True
            return (inputs[0].to(self.device)[rows, from_end], *inputs[1:])

        module = self.module if module is None else module
        head = module.get_output_embeddings() if self.route.fast_paths else None
        with ExitStack() as hooks:
            if head is not None:
                hooks.enter_context(head.register_forward_pre_hook(select_before_head))
            logits = self.forward(embedded, batch, module=module, **more).logits
        return logits if is_selected else logits[rows, from_end]


def shortened(text: Tokens, most: int = _TRIAL_TOKENS) -> Tokens:
    """Return a tokenised prompt with the text in it cut to `most` tokens. The prompt's own tokens stay."""
    return text.cut(int(text.special.sum()) + most)
