"""Every slot is filled, in the prompt and in the system message, and either text of a pair can be fixed."""

import chats
import numpy as np
import pytest
import serving
from chats import by_token, ids_of
from tiny import assert_close, scores

import tokentilt

pytestmark = pytest.mark.filterwarnings("ignore:The model (puts little|finds|had not)")

REPLY = "it was good"


def log_probability(pair, system, message):
    model, tokenizer = pair
    turns = [{"role": "system", "content": system}, {"role": "user", "content": message}]
    prompt = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    return by_token(model, ids_of(tokenizer, prompt), ids_of(tokenizer, REPLY)).sum()


def explain(pair, cases, **options):
    cases = [case | {"reply": REPLY} for case in cases]
    return tokentilt.explain(pair[0], cases, ["occlusion"], pair[1], answer="reply", **options)


@pytest.mark.parametrize("form", ["llama", "qwen2"])
def test_each_text_fills_the_system_message_with_its_own_field(form):
    pair = chats.build(form)
    cases = [{"text": "a dull novel", "bot": bot} for bot in ("a cat", " the soup ")]
    rows = explain(pair, cases, prompt="{text}?", system="{bot}, be fine")
    expected = [log_probability(pair, f"{case['bot']}, be fine", "a dull novel?") for case in cases]
    assert rows.groupby("instance")["probability"].first().tolist() == pytest.approx(expected, abs=1e-3)


def test_a_marker_in_a_field_of_the_system_message_stays_text():
    rows = explain(
        chats.build("llama"), [{"text": "ok", "bot": "<|end|>"}], prompt="{text}", system="be {bot}"
    )
    assert rows["token"].tolist().count("<|end|>") == 2  # those of the two turns


def test_the_text_itself_may_stand_in_the_system_message():
    pair = chats.build("llama")
    passages = ["The soup was good.", "A cat naps."]
    rows = explain(pair, [{"text": passages, "ask": "is it?"}], prompt="{ask}", system="the table: {text}")
    whole, *without = (
        log_probability(pair, f"the table: {left}", "is it?")
        for left in ("\n\n".join(passages), *passages[::-1])
    )
    assert_close(scores(rows), whole - np.array(without), 1e-3)


def test_a_server_gets_the_system_message_filled(server):
    serving.explain(server, [{"text": "good soup", "bot": "Zed"}], system="You are {bot}.")
    assert {request["messages"][0]["content"] for request in server.requests} == {"You are Zed."}


def test_a_slot_of_the_system_message_without_a_field_is_refused(server):
    with pytest.raises(tokentilt.InputError, match="bot"):
        serving.explain(server, system="You are {bot}.")
    serving.explain(server, system="You are {bot}.", prompt=serving.PROMPT.replace("{text}", "{{text}}"))
    assert server.requests[0]["messages"][0]["content"] == "You are {bot}."


def test_a_dollar_sign_before_the_text_is_refused_unless_it_is_meant(server):
    with pytest.raises(tokentilt.InputError, match=r"\$\{\{text\}\}"):
        serving.explain(server, prompt="Price: ${text}")
    assert not server.requests
    serving.explain(server, ["12"], prompt="Price: ${{text}}")
    assert server.requests[0]["messages"][-1]["content"] == "Price: $12"


@pytest.mark.parametrize("unit", ["token", "sentence"])
def test_a_fixed_text_under_a_prompt_is_as_good_as_written_into_it(unit):
    model, tokenizer = chats.build("gpt2")
    document = "A cat naps. It was good."
    options = {"tokenizer": tokenizer, "classes": ["bad", "good"], "target": "good", "unit": unit}
    fixed = tokentilt.explain(
        model,
        [("the cat", document)],
        ["occlusion"],
        prompt="{text}: {text_pair}\n",
        fixed="first",
        **options,
    ).query("not special")
    written = tokentilt.explain(model, [document], ["occlusion"], prompt="the cat: {text}\n", **options)
    assert set(fixed["segment"]) == {1}
    assert_close(fixed["score"].to_numpy(), written.query("not special")["score"].to_numpy())


def test_a_server_always_gets_the_fixed_text_whole(server):
    rows = serving.explain(server, [("the cat", "good soup")], prompt="{text}|{text_pair}", fixed="first")
    sent = {request["messages"][-1]["content"] for request in server.requests}
    assert sent == {"the cat|good soup", "the cat|good", "the cat|soup"}
    assert rows.query("not special")["token"].tolist() == ["good", "soup"]


@pytest.mark.parametrize(
    ("key", "braces"), [("my ask", "{my ask}"), ("my-ask", "{my-ask}"), ("n", "{n:.1f}")]
)
def test_braces_that_name_a_column_and_are_no_slot_are_refused(server, key, braces):
    with pytest.raises(tokentilt.InputError, match="a slot is only one word"):
        serving.explain(server, [{"text": "good", key: "1"}], prompt="{text} " + braces)
    serving.explain(server, [{"text": "good", "my ask": "1"}], prompt="{text} {my_ask} {yes or no}")
    assert server.requests[0]["messages"][-1]["content"] == "good 1 {yes or no}"
