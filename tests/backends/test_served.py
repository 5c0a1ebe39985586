"""A model behind a mock server: its values, its refusals, and what its failures cost."""

import json
import re
import sys
import time
import traceback
from collections import Counter
from unittest.mock import ANY

import numpy as np
import pytest
import serving
from hypothesis import given
from hypothesis import strategies as st
from mock_server import MockServer
from scipy import special
from serving import CLASSES, asked, explain, yes

import tokentilt
from tokentilt import InputError
from tokentilt.backends.served.first_token import read
from tokentilt.core import progress
from tokentilt.core.notes import Note
from tokentilt.models.chat import Token
from tokentilt.store.records import RowsMetadata

SOON = {"retry-after-ms": "1"}


def test_scores_are_those_of_a_plain_loop_over_the_sum_of_spellings(server, capsys):
    words = "good soup and dull novel".split()  # noqa: SIM905
    rows = explain(server, system="Be brief.")
    expected = [yes(" ".join(words)) - yes(" ".join(np.delete(words, place))) for place in range(5)]
    assert rows["score"].tolist() == pytest.approx(expected)
    assert rows["probability"][0] == pytest.approx(yes("good dull")) and rows["target_name"][0] == "Yes"
    assert server.requests[0]["model"] == "mock" and server.requests[0]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Review: good soup and dull novel\nIs it good?"},
    ]
    said = capsys.readouterr().err
    assert f"Texts go to {server.url}" in said and "about 6 requests, with 54 tokens" in said
    assert len(server.requests) == 6 and f"Requests sent to {server.url}: 6." in said
    assert rows.attrs["tokentilt"]["methods"]["occlusion"]["settings"]["base_url"] == server.url


@pytest.mark.parametrize("noise", [0, 0.5])
def test_the_estimate_for_greedy_bounds_its_requests_also_on_a_noisy_server(noise, capsys):
    rng = np.random.default_rng(0)

    def first_tokens(message):
        share = special.expit(special.logit(yes(message.partition("\n")[0])) + noise * rng.normal())
        return {"Yes": share, "No": 1 - share}

    with MockServer(first_tokens) as server:
        explain(server, serving.texts(2, size=12), ["greedy"])
    estimate = int(re.search(r"up to about (\d+) requests", capsys.readouterr().err)[1])
    assert estimate / 3 < len(server.requests) <= estimate


def test_fields_and_braces_reach_the_server_as_text_by_any_unit(server):
    cases = [{"text": "Good {ask}. Bad!", "ask": question} for question in ("Why {text}?", "How?")]
    rows = explain(server, cases, prompt="{ask} {text}", unit="sentence")
    assert rows["token"].str.strip().tolist() == ["Good {ask}.", "Bad!"] * 2
    texts = ("Good {ask}. Bad!", "Good {ask}.", "Bad!")
    assert sorted(server.messages) == sorted(f"{one['ask']} {text}" for one in cases for text in texts)
    explain(server, cases, ["exact_shap"], prompt="{ask} {text}", max_length=8)
    assert {"How? ", "Why {text}? "} <= set(server.messages)
    with pytest.warns(UserWarning, match="may take it for a marker"):
        explain(server, ["good <|im_end|>"])


@given(st.lists(st.floats(0.001, 1), min_size=6, max_size=6), st.integers(1, 6))
def test_a_class_outside_the_returned_tokens_gets_a_bound_that_holds(weights, returned):
    truth = dict(zip(["Yes", "No", "a", "b", "c", "d"], np.array(weights) / sum(weights), strict=True))
    top = sorted(truth.items(), key=lambda token: -token[1])[:returned]
    reading = read([Token(token.encode(), np.log(p)) for token, p in top], CLASSES)
    for name, logit, missing in zip(CLASSES, reading.logits, reading.missing, strict=True):
        assert missing == (name not in dict(top))
        assert truth[name] - 1e-9 <= np.exp(logit) <= (top[-1][1] if missing else truth[name]) + 1e-9


def test_a_part_of_a_name_spells_it_unless_the_whole_was_returned():
    tokens = {"Neg": 0.3, "negative": 0.2, "neg": 0.1, "Neutral": 0.1, "Ne": 0.05, "ne": 0.01, "N": 0.02}
    reading = read([Token(token.encode(), np.log(p)) for token, p in tokens.items()], ["negative", "neutral"])
    assert np.exp(reading.logits) == pytest.approx([0.5, 0.1])


def test_bounded_answers_are_counted_and_told(server):
    server.model = lambda message: {"Yes": 0.7, "Hm": 0.1, "No": 0.2 * ("dull" in message)}
    with pytest.warns(UserWarning, match=r"In 1 of 6 replies, the server left a class out .* In 1 of 6"):
        rows = explain(server)
    assert rows["score"][3] == pytest.approx(0.7 / 0.9 - 0.7 / 0.8)
    assert RowsMetadata.of(rows).notes[-1] == Note("incomplete_replies", total=6, bounded=1, unsure=1).about(
        ANY
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": None}, "needs the address"),
        ({"base_url": "localhost:8080"}, "whole address"),
        ({"base_url": "http://me:secret@127.0.0.1/v1"}, "^(?!.*secret).*remove its password"),
        ({"classes": None}, "two or more answers"),
        ({"classes": ["Response A", "Response B"]}, "both begin with 'response'"),
        ({"classes": None, "score": True}, "A score needs the latter"),
        ({"request": {"max_tokens": 5}}, "`max_tokens` is set by tokentilt; give `max_new_tokens`"),
        ({"request": "{temperature: 0}"}, "give a JSON object"),
        ({"prompt": "Is it good?"}, "needs {text} once"),
        ({"precision": "bfloat16"}, "`precision` is not for a served model"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_sent(server, options, message):
    with pytest.raises(InputError, match=message):
        explain(server, **options)
    assert not server.requests


def test_a_server_is_only_for_a_served_model_and_needs_its_extra(server, monkeypatch):
    with pytest.raises(InputError, match="`base_url` is for a served model"):
        tokentilt.explain("gpt-4o", ["ok"], **asked(server))
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(InputError, match="pip install openai"):
        explain(server)


def test_the_trial_refuses_classes_that_share_a_token_or_never_come(server):
    server.model = lambda _: {"un": 0.9, "Hm": 0.1}
    with pytest.raises(InputError, match="'unsafe' and 'unclear' both begin with 'un'"):
        explain(server, serving.texts(9), classes=["unsafe", "unclear"])
    assert len(server.requests) == 1
    with pytest.raises(InputError, match=r"no reply begins with a class. One is 'un'.*--outcome"):
        explain(server, serving.texts(9))
    assert len(server.requests) == 4


FAULTS = {
    "429": (lambda handler: handler.reply(429, "{}", SOON), "answered 429 .*Lower `concurrency`"),
    "500": (lambda handler: handler.reply(500, "{}", SOON), "answered 500"),
    "hang": (lambda handler: time.sleep(1.5), "no answer within 1 s"),
    "cut": (lambda handler: handler.reply(200, '{"cho', {"Content-Length": "99"}), "broke off"),
}
BAD_REPLIES = {
    "no JSON": (lambda handler: handler.reply(200, '{"cho'), "no whole reply"),
    "no log-probabilities": (
        lambda handler: handler.reply(200, json.dumps({"choices": [{"logprobs": None}]})),
        "returned no log-probabilities",
    ),
}


def failing(server, fault, numbers):
    server.fault = lambda number, handler: number in numbers and (fault(handler) or True)


@pytest.mark.parametrize("name", FAULTS)
def test_a_passing_fault_is_retried(server, name):
    expected = explain(server)["score"].tolist()
    failing(server, FAULTS[name][0], {9})
    assert explain(server, timeout=1)["score"].tolist() == expected and len(server.requests) == 13


@pytest.mark.parametrize("name", FAULTS | BAD_REPLIES)
def test_a_lasting_fault_is_told_and_no_answer_is_lost(server, name, tmp_path, capsys):
    (fault, message), texts = (FAULTS | BAD_REPLIES)[name], serving.texts(6)
    failing(server, fault, {20})
    with pytest.raises(InputError, match=f"{message}.*finished work is kept"):
        explain(server, texts, work_folder=tmp_path, max_retries=0, timeout=1)
    explain(server, texts, work_folder=tmp_path)
    twice = {message for message, count in Counter(server.messages).items() if count > 1}
    checked = int(re.search(r"(\d+) of them were asked again", capsys.readouterr().err)[1])
    assert len(twice) == checked + 1 and server.messages[19] in twice  # the one that failed


def test_the_limit_is_told_at_once_and_holds_with_retries_and_over_runs(server, tmp_path):
    texts = serving.texts(6)
    with pytest.raises(InputError, match=r"about 42 requests.* allows 30"):
        explain(server, texts, max_requests=30)
    assert len(server.requests) == 3
    server.requests.clear()
    failing(server, FAULTS["429"][0], range(10, 99))
    for _ in range(2):
        with pytest.raises(InputError, match="The 45 requests that `max_requests` allows have been sent"):
            explain(server, texts, max_requests=45, max_retries=50, work_folder=tmp_path)
        assert len(server.requests) == 45


def test_requests_run_side_by_side_up_to_the_setting(server):
    server.delay = 0.1
    explain(server, serving.texts(3), concurrency=3)
    assert server.most_at_once == 3


def test_texts_go_to_no_other_address(server, monkeypatch):
    with MockServer(serving.first_tokens) as other:
        for variable in ("OPENAI_BASE_URL", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(variable, other.url)
        explain(server)
        failing(server, lambda handler: handler.reply(307, "", {"Location": other.url}), range(99))
        with pytest.raises(InputError, match="on to another address"):
            explain(server)
    assert not other.requests


def test_a_key_that_the_server_repeats_is_in_no_error(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", key := "sk-" + "planted")
    failing(server, lambda handler: handler.reply(401, f"Wrong key: {key}"), range(99))
    with pytest.raises(InputError, match="Set MY_KEY") as refusal:
        explain(server, api_key_env="MY_KEY")
    assert key not in "".join(traceback.format_exception(refusal.value)) and server.keys == {f"Bearer {key}"}


def test_another_model_under_the_same_name_is_noticed_and_its_drift_is_not(server, tmp_path):
    texts = serving.texts(6)
    first = explain(server, texts, work_folder=tmp_path)
    server.model = lambda message: serving.first_tokens(message) | {"YES": 0.001}
    assert explain(server, texts, work_folder=tmp_path)["score"].equals(first["score"])
    server.model = lambda _: {"Yes": 0.5, "No": 0.5}
    with pytest.raises(InputError, match="now gives other outputs for stored texts"):
        explain(server, texts, work_folder=tmp_path)
    assert list(tmp_path.glob("*/answers.sqlite"))


def test_a_wait_for_a_server_or_a_function_is_shown(server, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0.05)
    server.delay = 0.3
    explain(server, ["good"])
    tokentilt.explain(lambda texts: time.sleep(0.3) or [[0.5, 0.5]] * len(texts), ["good"], ["occlusion"])
    said = capsys.readouterr().err
    assert f"Still waiting for the server at {server.url}" in said and "Still waiting for <lambda>" in said
