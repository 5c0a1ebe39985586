"""A model that thinks: its thought is written anew for each context, and only what follows it is judged."""

import pytest
import torch
import transformers as hf
from scripted import cited
from tokenizers import Tokenizer, models, pre_tokenizers

import tokentilt
from tokentilt import InputError

WORDS = "<pad> <end> <unk> <think> </think> user bot the code is red blue inn old mill hm none".split()  # noqa: SIM905
PASSAGES = ["the inn is old", "the code is red", "the mill is old"]
_ASKED = (
    "{% for one in messages %}{{ 'user' if one.role == 'user' else 'bot' }} {{ one.content }} {% endfor %}"
)
_IF_OFF = "{% if enable_thinking is defined and not enable_thinking %}<think> </think> {% endif %}"
TEMPLATES = {
    "opens its own": _ASKED + "{% if add_generation_prompt %}bot " + _IF_OFF + "{% endif %}",
    "opened by the template": _ASKED + "{% if add_generation_prompt %}bot <think> {% endif %}",
}


def next_word(words):
    """It copies the code into a thought of 13 words, and answers from the thought alone."""
    if "bot" not in words:
        return "hm"
    start = words.index("bot") + 1
    context, written = words[:start], words[start:]
    if "</think>" in written:
        thought, answer = written[: written.index("</think>")], written[written.index("</think>") + 1 :]
        return "<end>" if answer else next((one for one in thought if one in ("red", "blue")), "none")
    code = [one for one in context if one in ("red", "blue")][:1] or ["hm"]
    return ["<think>", *code, *["hm"] * 10, "</think>"][min(len(written), 12)]


class Thinker(hf.LlamaForCausalLM):
    def forward(self, input_ids, attention_mask=None, **_):
        assert attention_mask is None or attention_mask.ndim == 2
        rows = [[WORDS[one] for one in row] for row in input_ids.tolist()]
        ids = [[WORDS.index(next_word(row[: end + 1])) for end in range(len(row))] for row in rows]
        logits = 10.0 * torch.nn.functional.one_hot(torch.tensor(ids), len(WORDS))
        return hf.modeling_outputs.CausalLMOutputWithPast(logits=logits)

    def prepare_inputs_for_generation(self, input_ids, attention_mask=None, **_):
        return {"input_ids": input_ids}


def thinker(template="opens its own", positions=128):
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")
    tokenizer.chat_template = TEMPLATES[template]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = hf.LlamaConfig(vocab_size=len(WORDS), eos_token_id=1, max_position_embeddings=positions, **sizes)
    return {"model": Thinker(config).eval(), "tokenizer": tokenizer}


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize(
    "options", [{}, {"outcome": "red"}, {"answer": "reply"}, {"outcome": lambda text: "red" in text}]
)
def test_the_source_that_a_thought_copies_is_cited(template, options):
    cases = [{"text": PASSAGES, "reply": "red"}]
    result = tokentilt.cite(texts=cases, max_new_tokens=3, **thinker(template), **options)
    assert result.answers == {0: "red"} and cited(result) == [1]
    assert result.changes["reply_without"].tolist() == ["none"]


@pytest.mark.parametrize("template", TEMPLATES)
def test_thinking_can_be_turned_off(template):
    assert tokentilt.cite(texts=[{"text": PASSAGES}], thinking=False, **thinker(template)).answers == {
        0: "none"
    }


@pytest.mark.parametrize("template", TEMPLATES)
def test_classes_are_read_at_once_and_an_outcome_after_the_thought(template):
    asked = {
        "texts": ["the code is red"],
        "methods": ["occlusion"],
        "prompt": "{text}",
        "classes": ["red", "none"],
    }
    assert tokentilt.explain(**asked, **thinker(template))["predicted_name"][0] == "none"
    assert tokentilt.explain(**asked, **thinker(template), outcome=r"\w+")["predicted_name"][0] == "red"


def test_no_gradient_is_taken_past_a_thought():
    with pytest.raises(InputError, match="writes its thought anew"):
        tokentilt.explain(texts=["the code is red"], methods=["grad_x_input"], generate=True, **thinker())


def test_a_thought_that_does_not_fit_is_closed_with_a_warning():
    with pytest.warns(UserWarning, match="A thought did not end"):
        result = tokentilt.cite(texts=[{"text": PASSAGES}], max_new_tokens=2, **thinker(positions=22))
    assert result.answers == {0: "red"}
