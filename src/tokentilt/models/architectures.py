"""All that we know of particular architectures, in one table.

An architecture needs no entry to be explained: a backend finds by measurement how a model must be run, and
what it can give. An entry holds what no forward pass shows, or a faster route that is then checked.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal


@dataclass(frozen=True)
class LastAttention:
    """The parts of the last layer's self-attention, in an encoder whose head reads the first token only."""

    layers: str  # a path from the base model; the others start at the last of these layers
    attention: str
    after: str  # the first module that adds the residual or follows it
    heads: str  # these three are attributes of the attention module
    query_key_value: tuple[str, str, str]
    output: str | None = None


@dataclass(frozen=True)
class InlineActivation:
    """An activation that the head calls as a function between two modules, out of DeepLIFT's sight."""

    before: str
    function: Literal["relu", "tanh"]
    after: str


@dataclass(frozen=True)
class Architecture:
    takes_type_ids: bool = True
    positions_follow_pad_id: bool = False  # so that it holds fewer tokens than it has positions
    self_attention: bool = True
    gradients_tested: bool = False  # by the suite, so that a model of stock modules needs no trial
    last_attention: LastAttention | None = None
    inline_activation: InlineActivation | None = None
    embedding_blocks: tuple[str, ...] = ("embeddings", "drop")  # in the base model; the first that exists
    queries_and_keys: tuple[str, ...] = ("query", "key", "q_lin", "k_lin", "q_proj", "k_proj")
    fused_query_key_value: str = "Wqkv"
    windows_and_rotations: bool = False  # positions come from local attention and rotary embeddings


_BERT = Architecture(
    gradients_tested=True,
    last_attention=LastAttention(
        "encoder.layer",
        "attention.self",
        "attention.output",
        "num_attention_heads",
        ("query", "key", "value"),
    ),
)
_AFTER_PAD = Architecture(positions_follow_pad_id=True)
_ROBERTA_HEAD = InlineActivation("classifier.dense", "tanh", "classifier.out_proj")
_ROBERTA = replace(_BERT, positions_follow_pad_id=True, inline_activation=_ROBERTA_HEAD)

ARCHITECTURES = {
    "bert": _BERT,
    "camembert": replace(_BERT, positions_follow_pad_id=True),
    "data2vec-text": _AFTER_PAD,
    "distilbert": Architecture(
        takes_type_ids=False,
        gradients_tested=True,
        last_attention=LastAttention(
            "transformer.layer",
            "attention",
            "sa_layer_norm",
            "n_heads",
            ("q_lin", "k_lin", "v_lin"),
            "out_lin",
        ),
        inline_activation=InlineActivation("pre_classifier", "relu", "classifier"),
    ),
    "electra": _BERT,
    "esm": _AFTER_PAD,
    "ibert": _AFTER_PAD,
    "lilt": _AFTER_PAD,
    "longformer": _AFTER_PAD,
    "luke": _AFTER_PAD,
    "markuplm": _AFTER_PAD,
    "modernbert": Architecture(gradients_tested=True, windows_and_rotations=True),
    "mpnet": _AFTER_PAD,
    "roberta": _ROBERTA,
    "roberta-prelayernorm": replace(_AFTER_PAD, inline_activation=_ROBERTA_HEAD),
    "tokentilt-bilstm": Architecture(self_attention=False, gradients_tested=True),
    "xlm-roberta": _ROBERTA,
    "xlm-roberta-xl": replace(_AFTER_PAD, inline_activation=_ROBERTA_HEAD),
    "xmod": _AFTER_PAD,
}


def architecture(config: Any) -> Architecture:
    """Return what our table records about a model's architecture, looked up by the config's `model_type`.

    The types of the config's base classes are tried next. An unknown architecture gets the defaults.
    """
    names = (getattr(kind, "model_type", None) for kind in (config, *type(config).__mro__))
    return next((ARCHITECTURES[name] for name in names if name in ARCHITECTURES), Architecture())
