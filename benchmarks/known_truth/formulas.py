"""Models whose logit is a formula. A few cue words decide the class, and all other words add a little."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers.modeling_outputs import SequenceClassifierOutput

KINDS = ("redundant", "and", "saturation", "negation", "noise")
TEXTS = 64
_CUES = [["zinc", "iron", "tin"], ["oak", "elm", "ash"]]  # of each class
_OTHERS = [f"w{number}" for number in range(200)]
_VOCABULARY = ["[PAD]", "[UNK]", "[MASK]", *_CUES[0], *_CUES[1], *_OTHERS]

# From how far each cue of one class is present [texts, cues], how strongly they speak for that class.
_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "redundant": lambda cues: 1 - (1 - cues).prod(1),
    "and": lambda cues: cues.prod(1),
    "saturation": lambda cues: torch.tanh(2.5 * cues.sum(1)),
    "negation": lambda cues: cues[:, 0] * (2 * cues[:, 1] - 1),  # the second turns the first around
    "noise": lambda cues: cues.mean(1),
}
_CUE_COUNTS = {"redundant": [3], "and": [2, 3], "saturation": [1, 2], "negation": [2], "noise": [1, 2]}


class Config(hf.PreTrainedConfig):
    model_type = "formula"

    kind: str = "and"
    cues: int = 2
    strength: float = 4.0
    overrules: bool = False  # whether the other words count only while the cues are silent
    vocab_size: int = len(_VOCABULARY)
    max_position_embeddings: int = 64


class Formula(hf.PreTrainedModel):
    """A word's embedding holds its own weight, and then which of the six cues it is."""

    config_class = Config

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.embeddings = torch.nn.Embedding(config.vocab_size, 7)
        self.post_init()

    def get_input_embeddings(self) -> torch.nn.Embedding:
        return self.embeddings

    def forward(
        self, input_ids: Any = None, attention_mask: Any = None, inputs_embeds: Any = None, **_: Any
    ) -> Any:
        embedded = self.embeddings(input_ids) if inputs_embeds is None else inputs_embeds
        total = (embedded if attention_mask is None else embedded * attention_mask[..., None]).sum(1)
        config = self.config
        first, second = (_FORMULAS[config.kind](total[:, start : start + config.cues]) for start in (1, 4))
        others = total[:, 0] * (1 - (first**2 + second**2) * config.overrules)
        logit = config.strength * (second - first) + others
        return SequenceClassifierOutput(logits=torch.stack([-logit, logit], 1) / 2)


class Case(NamedTuple):
    model: Any
    tokenizer: Any
    texts: list[str]
    cues: set[str]


def case(kind: str, seed: int) -> Case:
    """The seed draws the number of cues, their strength, that of the other words, and the texts' length."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    cues, length = int(rng.choice(_CUE_COUNTS[kind])), int(rng.integers(8, 25))
    overrules = kind == "and" and bool(rng.integers(2))
    network = Formula(
        Config(kind=kind, cues=cues, strength=rng.uniform(3, 6), overrules=overrules, pad_token_id=0)
    )
    weights = np.zeros((len(_VOCABULARY), 7))
    weights[3:9, 1:] = np.eye(6)
    spread = rng.uniform(2, 4) if overrules else rng.uniform(0.5, 1.5)  # of the other words' sum
    weights[9:, 0] = rng.normal(size=len(_OTHERS)) * spread / np.sqrt(length)
    network.embeddings.weight.data = torch.tensor(weights, dtype=torch.float32)
    texts = [
        " ".join(
            rng.permutation([*_CUES[number % 2][:cues], *rng.choice(_OTHERS, length + rng.integers(-3, 4))])
        )
        for number in range(TEXTS)
    ]
    truth = {cue for own in _CUES for cue in own}
    if kind == "noise":
        return Case(_with_noise(network.eval(), rng.uniform(2, 4), rng), None, texts, truth)
    return Case(network.eval(), _tokenizer(), texts, truth)


def _with_noise(network: Formula, size: float, rng: np.random.Generator) -> Callable[[list[str]], Any]:
    """A function, since a network that does not repeat itself is refused."""
    ids = {word: number for number, word in enumerate(_VOCABULARY)}

    def predict(texts: list[str]) -> Any:
        rows = [[ids.get(word, 1) for word in text.split()] for text in texts]
        padded = torch.tensor([row + [0] * (40 - len(row)) for row in rows])
        logit = 2 * network(padded).logits[:, 1].detach().numpy() + size * rng.normal(size=len(texts))
        return 1 / (1 + np.exp(np.stack([logit, -logit], 1)))

    return predict


def _tokenizer() -> Any:
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(_VOCABULARY)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "mask")}
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=["input_ids", "attention_mask"], **names
    )
