"""Every architecture that transformers lists as a classifier gives right scores, or a one-line refusal."""

import re
import warnings
from pathlib import Path

import asking
import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES as LISTED

import tokentilt

TEXTS = ["the soup was not good at all", "a dull novel of a cat"]
MUST_WORK = {"bart", "t5", "deberta-v2", "xlm-roberta", "xlnet", "longformer", "llama", "qwen2", "qwen3"}
SMALL = {
    32: "hidden_size d_model n_embd dim emb_dim embedding_size true_hidden_size pooler_hidden_size "
    "intermediate_size d_ff d_inner ffn_dim hidden_dim dff encoder_ffn_dim decoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size intra_bottleneck_size entity_emb_size "
    "entity_vocab_size input_embedding_size output_embedding_size feed_forward_size d_latents "
    "word_embed_proj_dim",
    16: "head_dim d_kv d_head kv_lora_rank q_lora_rank v_head_dim attention_head_size kv_channels",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: "num_experts num_local_experts n_routed_experts attention_window",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers "
    "num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads "
    "num_key_value_heads num_experts_per_tok",
    1: "n_group topk_group",
    0.2: "initializer_range init_std",
    0: "pad_token_id pad_index decoder_start_token_id",
    3: "eos_token_id sep_token_id",
}
SMALL = {key: value for value, keys in SMALL.items() for key in keys.split()} | {
    "bos_token_id": 2,
    "use_cache": False,
}


def shrunk(kind, vocabulary):
    default = kind()
    settings = {
        key: value for key, value in (SMALL | {"vocab_size": vocabulary}).items() if key in vars(default)
    }
    if "qk_rope_head_dim" in settings:  # from which the config derives it
        settings.pop("head_dim", None)
    for name in getattr(kind, "sub_configs", {}):
        if isinstance(part := getattr(default, name, None), hf.PreTrainedConfig):
            settings[name] = shrunk(type(part), vocabulary)
    return kind(**settings)


def built(name, vocabulary):
    """None if it does not build small."""
    try:
        config = shrunk(hf.CONFIG_MAPPING[name], vocabulary)
        if config.is_encoder_decoder and getattr(config, "decoder_start_token_id", None) is None:
            config.decoder_start_token_id = 0
        with torch.device("meta"):
            size = hf.AutoModelForSequenceClassification.from_config(config).num_parameters()
        torch.manual_seed(0)
        return hf.AutoModelForSequenceClassification.from_config(config).eval() if size < 5e6 else None
    except Exception:
        return None


def outcome(name, tokenizer, methods=("occlusion",)):
    if (model := built(name, len(tokenizer))) is None:
        return "not built"

    @torch.no_grad()
    def probabilities(ids):
        ids = torch.tensor([ids])
        return model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits.double().softmax(1)[0]

    try:
        rows = tokentilt.explain(model, TEXTS, methods, tokenizer)
    except tokentilt.InputError as error:
        assert "\n" not in str(error)
        try:  # a refusal is right only where the plain model gives no one answer
            first, again = (probabilities(tokenizer(TEXTS[0])["input_ids"]) for _ in range(2))
        except Exception:
            return "refused"
        assert not torch.allclose(first, again), f"{name} classifies a text: {error}"
        return "refused"
    ids, places = asking.ids_of(rows, tokenizer)
    target = rows["target"][0]
    expected = asking.occlusion(
        lambda ids: probabilities(ids)[target].item(), ids, places, tokenizer.mask_token_id
    )
    tolerance = 1e-3 * np.abs(expected).max() + 1e-6
    np.testing.assert_allclose(tiny.scores(rows, "occlusion"), expected, atol=tolerance, err_msg=name)
    return "right"


@pytest.mark.slow
def test_every_listed_classifier():
    tokenizer = tiny.wordpiece(type_ids=False)
    others = ["occlusion", "grad_x_input", "deeplift", "attention_rollout"]  # these run, or are left out
    with warnings.catch_warnings(action="ignore"):
        outcomes = {
            name: outcome(name, tokenizer, others if name in MUST_WORK else others[:1]) for name in LISTED
        }
    right = {name for name, found in outcomes.items() if found == "right"}
    assert right >= MUST_WORK
    page = (Path(__file__).parents[2] / "docs/validation.md").read_text()
    assert len(right) >= int(re.search(r"(\d+) give the occlusion scores", page)[1])
