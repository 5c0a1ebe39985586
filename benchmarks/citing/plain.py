"""A language model as its user would call it. It is the judge of every method, and uses no code of ours."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "flan-t5": "google/flan-t5-small"}
PROMPT = "Context:\n{text}\n\nQuestion: {question}"
MAX_NEW_TOKENS = 128  # as in `cite`


class PlainModel:
    def __init__(self, name: str) -> None:
        """Load one of `MODELS`, with a hook that counts the tokens which its layers read."""
        self.has_encoder = AutoConfig.from_pretrained(MODELS[name]).is_encoder_decoder
        kind = AutoModelForSeq2SeqLM if self.has_encoder else AutoModelForCausalLM
        self.model = kind.from_pretrained(MODELS[name], dtype="float32").eval()
        self.tokenizer = AutoTokenizer.from_pretrained(MODELS[name])
        self.options = {"tokenizer": self.tokenizer, "prompt": PROMPT, "max_length": 4096}
        counts: list[int] = []
        self._counts = counts
        if self.has_encoder:
            last_layers = [self.model.encoder.final_layer_norm, self.model.decoder.final_layer_norm]
        else:
            last_layers = [self.model.model.norm]
        for layer in last_layers:
            layer.register_forward_hook(lambda _, __, states: counts.append(states.shape[:2].numel()))

    @contextmanager
    def counting(self) -> Iterator[list[int]]:
        """Yield a list of the tokens of each forward pass: prompts, answers and padding alike."""
        self._counts.clear()
        yield self._counts

    def prompt_ids(self, question: str, passages: Sequence[str]) -> list[int]:
        """Return the tokens of the prompt, in the chat template if there is one."""
        message = PROMPT.format(text="\n\n".join(passages), question=question)
        if self.has_encoder:
            return list(self.tokenizer(message, verbose=False)["input_ids"])
        turns = [{"role": "user", "content": message}]
        return list(self.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"])

    def reply(self, question: str, passages: Sequence[str]) -> str:
        """Return what `generate` writes without sampling."""
        ids = torch.tensor([self.prompt_ids(question, passages)])
        options: dict[str, Any] = {"attention_mask": torch.ones_like(ids), "max_new_tokens": MAX_NEW_TOKENS}
        (written,) = self.model.generate(ids, do_sample=False, **options)
        new = written[1:] if self.has_encoder else written[ids.shape[1] :]
        return str(self.tokenizer.decode(new, skip_special_tokens=True))
