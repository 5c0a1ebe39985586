"""A prompt's input is that of the user's own call, and its answer is read where it would be written."""

import chats
import numpy as np
import peft
import pytest
import tiny
import torch
import transformers as hf
from chats import by_token, ids_of
from scipy.special import softmax
from tokenizers import processors

import tokentilt

pytestmark = pytest.mark.filterwarnings("ignore:The model (puts little|finds|had not)")

TEXT, CLASSES = "a dull novel", ["bad", "good"]


def probability(pair, prompt, texts=(TEXT,), **options):
    rows = tokentilt.explain(
        pair[0], texts, ["random"], pair[1], prompt=prompt, classes=CLASSES, target="good", **options
    )
    return rows["probability"].iloc[-1]


def plainly(pair, context, answers):
    model, tokenizer = pair
    sums = [by_token(model, ids_of(tokenizer, context), ids_of(tokenizer, one)).sum() for one in answers]
    return pytest.approx(softmax(sums)[1], abs=1e-4)


@pytest.mark.parametrize(
    ("prompt", "context", "space"),
    [
        ("{text} is: ", f"{TEXT} is:", " "),
        ('{text} {"it": "', f'{TEXT} {{"it": "', ""),
        ('it is "{text}"', f'it is "{TEXT}"', " "),
        ("{text} (", f"{TEXT} (", ""),
        ("{text}\n<answer>", f"{TEXT}\n<answer>", ""),
        ("{{text}} is {it}:", f"{TEXT} is {{it}}:", " "),
        ("{{ text }} is:", f"{TEXT} is:", " "),
    ],
)
def test_the_answer_follows_the_prompt_as_in_the_whole_string(prompt, context, space):
    pair = chats.build("gpt2")
    assert probability(pair, prompt) == plainly(pair, context, [space + name for name in CLASSES])


@pytest.mark.parametrize(
    ("template", "context", "space"),
    [
        (chats.TEMPLATES["mistral"], f"<s>[INST] {TEXT} [/INST]", " "),
        ("{{ messages[0].content }}<think>\n\n", f"{TEXT}<think>\n\n</think>\n\n", ""),
        ("{{ strftime_now('%Y') }} {{ messages[0].content }}\n\n", f"2025 {TEXT}\n", ""),
        ("{{ messages[0].content }}", TEXT, " "),
        (
            "{% for m in messages %}{{ m.role }}: {{ m.content }}.{% endfor %}",
            f"user: {TEXT}.assistant:",
            " ",
        ),
    ],
)
def test_the_answer_is_read_in_the_templates_own_turn(template, context, space):
    pair = chats.build("gpt2")
    pair[1].chat_template = template  # Jinja drops a template's last line break
    assert probability(pair, "{text}") == plainly(pair, context, [space + name for name in CLASSES])


def test_a_templates_date_is_the_one_that_is_asked_for_and_is_stored():
    model, tokenizer = chats.build("gpt2")
    tokenizer.chat_template = "{{ strftime_now('%d %b') }} {{ messages[0].content }}"
    rows = tokentilt.explain(
        model, [TEXT], ["random"], tokenizer, generate=True, chat_date="2026-03-09", max_new_tokens=1
    )
    assert rows.attrs["tokentilt"]["methods"]["random"]["settings"]["templated_prompt"] == "09 Mar {text}"


@pytest.mark.parametrize("chat_template", [True, False])
def test_a_tokenizer_adds_no_second_start_token_and_no_end_token(chat_template):
    pair = _, tokenizer = chats.build("llama")
    ends = [(token, tokenizer.convert_tokens_to_ids(token)) for token in ("<s>", "<|end|>")]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A <|end|>", special_tokens=ends
    )
    turn = [{"role": "user", "content": "{text}"}]
    prompt = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    expected = plainly(pair, prompt.replace("{text}", TEXT), CLASSES)
    assert probability(pair, prompt, chat_template=chat_template) == expected


def test_virtual_tokens_do_not_move_the_place_of_the_answer():
    base, tokenizer = chats.build("llama")
    tokenizer.chat_template = None
    model = peft.get_peft_model(
        base, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5)
    ).eval()
    assert probability((model, tokenizer), "{text} is") == plainly(
        (model, tokenizer), f"{TEXT} is", [" bad", " good"]
    )
    rows = tokentilt.explain(model, [{"text": TEXT, "a": "a cat"}], ["occlusion"], tokenizer, answer="a")
    expected = by_token(model, ids_of(tokenizer, TEXT), ids_of(tokenizer, " a cat")).sum()
    assert rows["probability"][0] == pytest.approx(expected, abs=1e-4)


def test_a_model_that_turns_at_a_length_is_right_on_a_late_long_text():
    factors = {"short_factor": [1.0] * 8, "long_factor": [2.0**power for power in range(8)]}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 32, **factors}
    pair = model, tokenizer = chats.build("phi3", rope_parameters=rope, original_max_position_embeddings=32)
    texts = ["ok", "meh", "bad", " ".join(tiny.TEXTS)]
    context = f"the type of it is {texts[-1]} then"
    assert probability(pair, "the type of it is {text} then", texts) == plainly(
        pair, context, [" bad", " good"]
    )
    cases = [{"text": text, "a": "ok"} for text in texts]
    rows = tokentilt.explain(model, cases, ["random"], tokenizer, answer="a")
    expected = [by_token(model, ids_of(tokenizer, text), ids_of(tokenizer, " ok")).sum() for text in texts]
    assert rows.groupby("instance")["probability"].first().tolist() == pytest.approx(expected, abs=1e-4)


def test_a_decoder_starts_as_in_generate():
    tokenizer = chats.tokenizer_of("t5")
    part = {"vocab_size": len(tokenizer), "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    part |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2}
    config = hf.T5GemmaConfig(encoder=part, decoder=dict(part), vocab_size=len(tokenizer))
    model = hf.T5GemmaForConditionalGeneration(config).eval()
    output = model.generate(
        torch.tensor([ids_of(tokenizer, TEXT)]),
        max_new_tokens=1,
        output_logits=True,
        return_dict_in_generate=True,
    )
    rows = tokentilt.explain(
        model, [TEXT], ["random"], tokenizer, prompt="{text}", classes=["a", "b"], target="b"
    )
    expected = output.logits[0][0, tokenizer.convert_tokens_to_ids(["a", "b"])].softmax(-1)[1]
    assert rows["probability"][0] == pytest.approx(float(expected), abs=1e-4)


def test_an_answer_is_read_after_the_start_token_that_bart_has_learned():
    tokenizer, texts = tiny.byte_level(boundaries=True), ["the cat", "the soup"]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    torch.manual_seed(0)
    model = hf.BartForConditionalGeneration(
        hf.BartConfig(vocab_size=len(tokenizer), d_model=32, **sizes)
    ).eval()
    batch, labels = (
        tokenizer(texts, return_tensors="pt"),
        tokenizer(["a", "b"], return_tensors="pt")["input_ids"],
    )
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(40):
        optimiser.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimiser.step()
    expected = model(**batch, labels=labels).logits[:, 1, labels[:, 1]].softmax(-1)[:, 1].tolist()
    rows = tokentilt.explain(
        model, texts, ["random"], tokenizer, prompt="{text}", classes=["a", "b"], target="b"
    )
    assert rows.groupby("instance")["probability"].first().tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_reward_model_gets_its_frame(by_name, tmp_path):
    language_model, tokenizer = chats.build("qwen2", num_labels=1)
    model = hf.AutoModelForSequenceClassification.from_config(language_model.config).eval()
    turns = [{"role": "user", "content": "{question}"}, {"role": "assistant", "content": "{text}"}]
    frame = tokenizer.apply_chat_template(turns, tokenize=False)
    if by_name:
        model.save_pretrained(tmp_path)
    texts = [{"question": "is it good?", "text": ["Not bad.", "I liked it."]}]
    rows = tokentilt.explain(
        tmp_path if by_name else model, texts, ["occlusion"], tokenizer, prompt=frame, score=True
    )
    whole, *rest = (
        model(
            torch.tensor([ids_of(tokenizer, frame.format(question="is it good?", text=text))])
        ).logits.item()
        for text in ("Not bad.\n\nI liked it.", "I liked it.", "Not bad.")
    )
    tiny.assert_close(tiny.scores(rows), whole - np.array(rest))
