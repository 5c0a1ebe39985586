"""Generated answers: where they end, which tokens each sentence has, and batches of them."""

import chats
import numpy as np
import pytest
import torch
import transformers as hf
from chats import CASE, PASSAGES, PROMPT, ids_of, rendered
from tokenizers import Tokenizer, decoders, models, normalizers

import tokentilt
from tokentilt.core.progress import Progress
from tokentilt.engine.masks import all_subsets
from tokentilt.run.preparation import ModelRequest, prepare

pytestmark = pytest.mark.filterwarnings("ignore:The model (finds|had not)", "ignore:Read 1 text")


def engine_and_text(model, tokenizer, **options):
    request = ModelRequest.parse(
        {"model": model, "tokenizer": tokenizer, "prompt": PROMPT, "generate": True} | options
    )
    loaded, documents, _ = prepare(request, [CASE], None, ["random"], "predicted", Progress())
    return loaded.engine, loaded.engine.read(documents)[0]


def make_it_write(model, ids):
    """After the first of these tokens, `generate` writes the others."""
    model.generation_config.sequence_bias = [[ids[: end + 1], 100.0 * end] for end in range(1, len(ids))]


def answer_of(model, tokenizer, **options):
    rows = tokentilt.explain(model, [CASE], ["random"], tokenizer, prompt=PROMPT, generate=True, **options)
    return rows["target_name"][0], rows["caveat"].fillna("")[0] if "caveat" in rows else ""


@pytest.mark.parametrize("penalty", [1.0, 1.5])
@pytest.mark.parametrize("form", [*chats.TEMPLATES, "gpt2", "bloom", "t5"])
def test_each_answer_of_a_batch_is_the_one_that_generate_writes_alone(form, penalty):
    model, tokenizer = chats.build(form)
    model.generation_config.repetition_penalty = penalty
    engine, text = engine_and_text(model, tokenizer, max_new_tokens=6)
    keep = all_subsets(text)[::3]
    replies = engine.replies(engine.mask(text, keep, "delete"))
    for kept, reply in zip(keep, replies, strict=True):
        expected = chats.generated(model, ids_of(tokenizer, rendered(tokenizer, np.array(PASSAGES)[kept])), 6)
        assert reply.string == tokenizer.decode(expected, skip_special_tokens=True)
    assert engine.backend.writes_together


@pytest.mark.parametrize("form", ["llama", "t5"])
def test_the_beginning_of_a_reply_is_not_taken_for_the_whole_of_it(form):
    model, tokenizer = chats.build(form)
    model.generation_config.forced_eos_token_id = tokenizer.eos_token_id
    engine, text = engine_and_text(model, tokenizer, max_new_tokens=6)
    request = engine.mask(text, all_subsets(text)[:1], "delete")
    (beginning,), (whole,) = engine.replies(request, 2), engine.replies(request)
    assert beginning.is_cut_off and beginning.token_ids == whole.token_ids[:2] and len(whole.token_ids) == 5


def test_a_model_that_writes_otherwise_in_a_batch_answers_one_prompt_at_a_time():
    model, tokenizer = chats.build("llama")
    model.model.norm.register_forward_hook(lambda _, __, states: states + (states.shape[:2] == (2, 1)))
    engine, text = engine_and_text(model, tokenizer, max_new_tokens=6)
    _, reply = engine.replies(engine.mask(text, all_subsets(text)[-2:], "delete"))
    expected = chats.generated(model, ids_of(tokenizer, rendered(tokenizer, PASSAGES)), 6)
    assert reply.string == tokenizer.decode(expected) and not engine.backend.writes_together


@pytest.mark.parametrize("form", ["llama", "t5"])
def test_a_prompt_that_was_just_answered_is_not_read_again_to_score_the_answer(form):
    model, tokenizer = chats.build(form)
    last = model.encoder.final_layer_norm if form == "t5" else model.model.norm
    tokens = []
    last.register_forward_hook(lambda _, __, states: tokens.append(states.shape[:2].numel()))
    engine, text = engine_and_text(model, tokenizer, max_new_tokens=6)
    text = engine.answered(text)
    tokens.clear()
    (found,) = engine.backend_outputs([text])
    assert sum(tokens) == (0 if form == "t5" else 6)
    expected = chats.by_token(
        model, ids_of(tokenizer, rendered(tokenizer, PASSAGES)), [*text.document.answer.token_ids]
    )
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("told_by", ["tokenizer", "template"])
def test_an_answer_ends_with_its_turn_although_the_generation_config_omits_that_token(told_by):
    model, tokenizer = chats.build("qwen2")
    model.generation_config.eos_token_id = tokenizer.bos_token_id
    if told_by == "template":
        tokenizer.add_special_tokens(
            {"eos_token": "<s>", "additional_special_tokens": ["<|end|>", "<|head|>"]}
        )
    else:
        tokenizer.chat_template = tokenizer.chat_template.replace("<|end|>", "")
    make_it_write(model, ids_of(tokenizer, "\nA cat.<|end|><|head|>user ok<s>"))
    assert answer_of(model, tokenizer) == ("A cat.", "")


def test_an_answer_ends_after_a_stop_string():
    model, tokenizer = chats.build("qwen2")
    model.generation_config.stop_strings = ["##"]
    make_it_write(model, ids_of(tokenizer, "\nA cat ## ok"))
    assert answer_of(model, tokenizer) == ("A cat ##", "")


@pytest.mark.parametrize("form", ["llama", "t5"])
def test_an_end_token_that_was_forced_does_not_hide_the_cut(form):
    model, tokenizer = chats.build(form)
    shorter = answer_of(model, tokenizer, max_new_tokens=5)
    model.generation_config.forced_eos_token_id = tokenizer.eos_token_id
    assert answer_of(model, tokenizer, max_new_tokens=6) == shorter and shorter[1] == "unfinished"


def test_the_bytes_of_a_character_stay_in_its_sentence():
    names = ["</s>", "<unk>", "▁", *map(chr, range(33, 127)), *(f"<0x{byte:02X}>" for byte in range(256))]
    inner = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, [], byte_fallback=True))
    inner.normalizer = normalizers.Replace(" ", "▁")
    inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="</s>")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.LlamaConfig(vocab_size=len(names), eos_token_id=0, initializer_range=0.5, **sizes)
    model = hf.LlamaForCausalLM(config).eval()
    first = "Ana 🎉🌾🐟."
    make_it_write(model, ids_of(tokenizer, f":{first} It is.</s>"))
    rows = tokentilt.cite(model, [{"text": ["x", "y"]}], tokenizer=tokenizer, prompt="{text}:").citations
    whole, empty = (
        chats.by_token(model, ids_of(tokenizer, one), ids_of(tokenizer, first)) for one in ("x\n\ny:", ":")
    )
    assert rows["statement_text"][0] == first
    assert rows["context_drop"][0] == pytest.approx(whole.sum() - empty.sum(), abs=1e-3)


@pytest.mark.parametrize("call", [tokentilt.cite, tokentilt.explain, tokentilt.audit])
@pytest.mark.parametrize("options", [{"generate": True}, {"answer": "reply"}])
def test_a_context_that_the_model_would_cut_is_refused(call, options):
    model, tokenizer = chats.build("llama")
    with pytest.raises(tokentilt.InputError, match=r"limit of 512 tokens.*Text 0 would lose.*--max-length"):
        call(model, [CASE | {"text": PASSAGES * 20}], ["random"], tokenizer, prompt=PROMPT, **options)


def test_a_context_is_cut_where_the_user_set_the_limit():
    model, tokenizer = chats.build("llama")
    with pytest.warns(UserWarning, match="goes unread"):
        result = tokentilt.cite(
            model,
            [CASE | {"text": PASSAGES * 9}],
            None,
            tokenizer,
            prompt=PROMPT,
            answer="reply",
            max_length=150,
        )
    assert "past the model's limit" in repr(result)
