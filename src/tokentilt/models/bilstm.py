"""The BiLSTM with additive attention (Jain and Wallace 2019), as Neely et al. use it.

It has the interface of a Hugging Face classifier, so that it is stored, loaded and explained by the
same code as the transformers.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)
from transformers.modeling_outputs import SequenceClassifierOutput


class BiLSTMConfig(PreTrainedConfig):
    model_type = "tokentilt-bilstm"

    vocab_size: int = 2
    embedding_size: int = 300
    hidden_size: int = 128
    pairs: bool = False
    uniform: bool = False
    max_position_embeddings: int = 8192
    pad_token_id: int = 0


class _LSTM(nn.LSTM):
    """Stays in training mode, outside which cuDNN refuses a backward pass. It has no dropout."""

    def train(self, mode: bool = True) -> Self:
        return super().train(True)


class BiLSTMClassifier(PreTrainedModel):
    config_class = BiLSTMConfig

    def __init__(self, config: BiLSTMConfig) -> None:
        super().__init__(config)
        size = config.hidden_size
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size, config.pad_token_id)
        self.rightward = _LSTM(config.embedding_size, size, batch_first=True)
        self.leftward = _LSTM(config.embedding_size, size, batch_first=True)
        self.attention = nn.Sequential(nn.Linear(2 * size, size), nn.Tanh(), nn.Linear(size, 1, bias=False))
        self.classifier = nn.Linear((8 if config.pairs else 2) * size, config.num_labels)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Keep torch's own initial values, but for word vectors, which start as small as fastText's."""
        if isinstance(module, nn.Embedding) and not getattr(module.weight, "_is_hf_initialized", False):
            with torch.no_grad():
                module.weight.normal_(std=0.1)[self.config.pad_token_id] = 0

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_attentions: bool = False,
        **_: Any,
    ) -> SequenceClassifierOutput:
        vectors = self.embeddings(input_ids) if inputs_embeds is None else inputs_embeds
        real = torch.ones_like(vectors[..., 0]).bool() if attention_mask is None else attention_mask.bool()
        second = real & (False if token_type_ids is None else token_type_ids.bool())
        segments = [real & ~second, second] if self.config.pairs else [real]

        states = torch.stack([self._encode(vectors, segment) for segment in segments]).sum(0)
        energy = self.attention(states)[..., 0]
        if self.config.uniform:
            energy = torch.zeros_like(energy)
        weights = [energy.masked_fill(~segment, -1e30).softmax(-1) * segment for segment in segments]
        contexts = [(weight[..., None] * states).sum(1) for weight in weights]
        if self.config.pairs:
            contexts += [(contexts[0] - contexts[1]).abs(), contexts[0] * contexts[1]]
        return SequenceClassifierOutput(
            logits=self.classifier(torch.cat(contexts, -1)),
            # Shaped like a transformer's: one layer, one head, one query.
            attentions=(torch.stack(weights).sum(0)[:, None, None],) if output_attentions else None,
        )

    def _encode(self, vectors: Tensor, segment: Tensor) -> Tensor:
        """Both directions' states at one segment's tokens, and zero elsewhere.

        Each direction reads a copy with the segment moved to the front, so padding comes last and
        changes nothing. Packed sequences would do the same, several times slower on a CPU.
        """
        length = segment.sum(1, keepdim=True)
        start = segment.int().argmax(1, keepdim=True)
        places = torch.arange(segment.shape[1], device=segment.device)
        steps = places[: max(int(length.max()), 1)] if self.config.pairs else places
        last = start + length - 1
        states = [
            _take(self.rightward(_take(vectors, start + steps))[0], places - start),
            _take(self.leftward(_take(vectors, last - steps))[0], last - places),
        ]
        return torch.cat(states, -1) * segment[..., None]


def _take(sequences: Tensor, places: Tensor) -> Tensor:
    rows, length, size = sequences.shape
    flat = places.clamp(0, length - 1) + length * torch.arange(rows, device=places.device)[:, None]
    return sequences.reshape(-1, size).index_select(0, flat.flatten()).view(rows, -1, size)


def build_tokenizer(texts: Iterable[str], min_count: int = 1) -> Any:
    """A lower-casing word tokenizer over the training texts. It adds no boundary tokens."""
    normalizer = normalizers.Lowercase()
    splitter = pre_tokenizers.Split(Regex(r"\w+(?:['’-]\w+)*|'\w+|[^\w\s]+"), "removed", invert=True)
    counts = Counter(
        word for text in texts for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))
    )
    words = ["[PAD]", "[UNK]", *sorted(word for word, count in counts.items() if count >= min_count)]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor = processors.TemplateProcessing(single="$A:0", pair="$A:0 $B:1")
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="[PAD]",
        unk_token="[UNK]",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )


def register() -> None:
    """Let transformers' Auto classes open a stored BiLSTM."""
    AutoConfig.register(BiLSTMConfig.model_type, BiLSTMConfig, exist_ok=True)
    AutoModelForSequenceClassification.register(BiLSTMConfig, BiLSTMClassifier, exist_ok=True)
