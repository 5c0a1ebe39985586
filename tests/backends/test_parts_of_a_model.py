"""No part of a model is guessed or lost."""

import asking
import pytest
import tiny
import torch
import transformers as hf

import tokentilt
from tokentilt import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The model puts little probability")
ASKED = {"prompt": "Is it good? {text}", "classes": ["no", "yes"]}


@pytest.mark.parametrize("as_object", [False, True])
def test_a_random_head_is_refused_unless_it_is_allowed(tmp_path, as_object):
    model, tokenizer = tiny.build("bert")
    for part in (model.bert, tokenizer):
        part.save_pretrained(tmp_path)
    torch.manual_seed(0)
    given = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path) if as_object else tmp_path
    with pytest.raises(InputError, match=r"head is untrained.*--allow-untrained"):
        tokentilt.explain(given, ["good soup"], ["occlusion"])
    with pytest.warns(UserWarning, match="explanations of random weights"):
        assert len(tokentilt.explain(given, ["good soup"], ["occlusion"], allow_untrained=True)) == 4


def test_a_head_that_was_trained_after_loading_is_taken(tmp_path):
    model, tokenizer = tiny.build("bert")
    model.bert.save_pretrained(tmp_path)
    model = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    model(**tokenizer("good soup", return_tensors="pt"), labels=torch.tensor([1])).loss.backward()
    torch.optim.SGD(model.parameters(), 1e-5).step()
    assert len(tokentilt.explain(model, ["good soup"], ["occlusion"], tokenizer)) == 4


def test_max_length_may_exceed_the_tokenizers_limit_up_to_the_models():
    model, tokenizer = asking.language_model("llama")
    tokenizer.model_max_length = 32
    text = "good soup " * 200
    with pytest.warns(UserWarning, match="goes unread"):
        lengths = [
            len(tokentilt.explain(model, [text], ["random"], tokenizer, max_length=limit, **ASKED))
            for limit in (None, 100, 500)
        ]
    assert [length - lengths[0] + 32 for length in lengths] == [32, 100, 128]


def test_a_folder_of_a_vision_language_model_is_explained_on_text(tmp_path):
    _, tokenizer = asking.language_model("llama")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.Mistral3Config(
        text_config=hf.MistralConfig(vocab_size=len(tokenizer), num_key_value_heads=1, head_dim=16, **sizes),
        vision_config=hf.PixtralVisionConfig(image_size=28, patch_size=14, **sizes),
        image_token_index=len(tokenizer) - 1,
    )
    model = hf.Mistral3ForConditionalGeneration(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    found, expected = (
        tokentilt.explain(given, ["good soup"], ["occlusion"], tokenizer, **ASKED)
        for given in (tmp_path, model)
    )
    tiny.assert_close(found["score"], expected["score"])


def test_weights_in_eight_bits_are_never_run_without_their_scales():
    from transformers.integrations.finegrained_fp8 import FP8Linear

    model, tokenizer = asking.language_model("llama")
    weight = model.model.layers[0].mlp.up_proj.weight.detach()
    packed = FP8Linear(32, 32, block_size=(128, 128))
    packed.weight.data = (weight * 448).to(torch.float8_e4m3fn)
    packed.weight_scale_inv.data = torch.full((1, 1), 1 / 448)
    model.model.layers[0].mlp.up_proj = packed
    with pytest.raises(InputError, match="quantised"):  # its kernel needs a GPU
        tokentilt.explain(model, ["good soup"], ["occlusion"], tokenizer, **ASKED)
