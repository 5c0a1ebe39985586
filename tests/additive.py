"""A model whose true explanation is known, and methods that depart from it in planted ways."""

import numpy as np
import torch
import transformers as hf
from transformers.modeling_outputs import SequenceClassifierOutput

import tokentilt

NOUNS = "soup novel table house water cat movie garden window letter morning river unputdownable"
OTHERS = "the a of and not but it was is at all good bad dull fine lovely rude wrong barely edible liked"


class Config(hf.PreTrainedConfig):
    model_type = "additive"

    vocab_size: int = 2
    recency: float = 0.0
    max_position_embeddings: int = 128


class Additive(hf.PreTrainedModel):
    """The logit is a sum of one weight for each token. With `recency`, later tokens count for more."""

    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.embeddings = torch.nn.Embedding(config.vocab_size, 1)
        self.post_init()

    def get_input_embeddings(self):
        return self.embeddings

    def forward(self, input_ids=None, attention_mask=None, inputs_embeds=None, **_):
        terms = (self.embeddings(input_ids) if inputs_embeds is None else inputs_embeds)[..., 0]
        present = torch.ones_like(terms) if attention_mask is None else attention_mask.to(terms)
        place = present.cumsum(1) / present.sum(1, keepdim=True)
        logit = (terms * present * torch.exp(self.config.recency * (place - 1))).sum(1)
        return SequenceClassifierOutput(logits=torch.stack([-logit, logit], 1) / 2)


def build(tokenizer, recency=0.0, seed=0):
    model = Additive(Config(vocab_size=len(tokenizer), recency=recency, pad_token_id=tokenizer.pad_token_id))
    weights = np.random.default_rng(seed).normal(size=(len(tokenizer), 1)) * (0.6 + recency / 3)
    weights[tokenizer.all_special_ids] = 0
    model.embeddings.weight.data = torch.tensor(weights, dtype=torch.float32)
    return model.eval()


def texts(count, seed=0, words=(6, 11)):
    rng, vocabulary = np.random.default_rng(seed), f"{NOUNS} {OTHERS}".split()
    return [" ".join(rng.choice(vocabulary, rng.integers(*words), replace=False)) for _ in range(count)]


class Planted(tokentilt.Method):
    """The exact explanation; with noise, with the first token on top in some texts, or without its sign."""

    noise: float = 0
    first: float = 0
    unsigned: bool = False
    stream: int = 0  # tells apart the draws of two equally good methods
    cost: float = 10

    def explain_many(self, engine, texts, rngs):
        blocks = [engine.mask(text, ~np.eye(len(text) + 1, len(text), dtype=bool), None) for text in texts]
        found = []
        for text, logits, rng in zip(texts, engine.logits(blocks), rngs, strict=True):
            rng = np.random.default_rng([self.stream, rng.integers(2**32)])
            scores = logits[-1, text.target] - logits[:-1, text.target]
            scores = scores + self.noise * scores.std() * rng.normal(size=len(text))
            if rng.random() < self.first:
                scores[np.argmin(text.special)] = 1.1 * abs(scores).max()
            found.append(abs(scores) if self.unsigned else scores)
        return found

    def passes(self, tokens):
        return self.cost
