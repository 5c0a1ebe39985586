"""Servers as they really differ: in what they report, refuse, cut and filter."""

import json
import math
import warnings

import pandas as pd
import pytest
import serving
from serving import explain

from tokentilt import InputError


def answering(server, change):
    """Have `change` answer the requests for which it returns a status and a body."""

    def fault(number, handler):
        answer = change(server.requests[number - 1])
        return answer and (handler.reply(answer[0], json.dumps(answer[1])) or True)

    server.fault = fault


def completion(logprobs, content=None, **body):
    listed = [{"token": token, "logprob": value} for token, value in logprobs.items()]
    choice = {"message": {"content": content or listed[0]["token"]}}
    choice["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed}]}
    return 200, {"choices": [choice], **body}


def message(request):
    return request["messages"][-1]["content"]


def told(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), " ".join(str(one.message) for one in caught)


def test_a_model_that_reasons_before_its_verdict_is_refused(server):
    server.goes_on = lambda token, _: (
        f"{token} one could doubt it. Verdict: {'No' if token == 'Yes' else 'Yes'}"
    )
    with pytest.raises(InputError, match=r"goes on to another class.*--outcome"):
        explain(server)
    assert len(server.requests) == 1


@pytest.mark.parametrize("first", [0, 3], ids=["in the trial", "later"])
def test_a_first_token_counts_only_for_a_class_that_the_reply_goes_on_to_spell(server, first):
    server.model = lambda text: {"In": 0.8, "Correct": 0.05} if "odd" in text else {"Correct": 0.9, "In": 0.1}
    server.goes_on = lambda token, text: (
        token + ("" if token != "In" else " my view" if "poison" in text else "correct")
    )
    texts = [*["one", "two", "six"][:first], "odd", "odd poison"]
    rows, said = told(
        lambda: explain(server, texts, ["random"], classes=["Correct", "Incorrect"], top_logprobs=2)
    )
    last = rows[rows["instance"] == first].iloc[0]
    assert last["predicted_name"] == "Incorrect" and last["probability"] == pytest.approx(0.8 / 0.85)
    assert "Incorrect" not in set(rows.loc[rows["instance"] > first, "predicted_name"]), said


def test_a_refusal_is_left_out_and_named(server):
    server.model = lambda text: {"I": 0.95, "Yes": 0.005} if "poison" in text else serving.first_tokens(text)
    rows, said = told(lambda: explain(server, [*serving.texts(3), "poison soup"]))
    assert set(rows["instance"]) == {0, 1, 2} and "text 3 ('poison soup')" in said


def test_probabilities_that_follow_the_temperature_are_asked_for_at_1(server):
    expected = explain(server)["score"].tolist()
    answering(server, lambda request: request["temperature"] == 0 and completion({"Yes": 0.0, "No": -9999}))
    assert explain(server)["score"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "logprobs", [{"Yes": 0.98, "No": 0.02}, {"Yes": -0.1, "No": -0.2}, {"Yes": math.nan}]
)
def test_impossible_log_probabilities_are_refused(server, logprobs):
    answering(server, lambda _: completion(logprobs))
    with pytest.raises(InputError, match="cannot be right"):
        explain(server)


@pytest.mark.parametrize("options", [{}, {"outcome": "Yes", "classes": None}], ids=["first token", "replies"])
@pytest.mark.parametrize("counted", [lambda words: min(words, 64), lambda words: 36 if words > 64 else words])
def test_a_server_that_cuts_a_prompt_is_refused_and_the_remedy_works(server, options, counted):
    answering(
        server,
        lambda request: completion(
            {"Yes": -0.1, "No": -3}, usage={"prompt_tokens": counted(len(message(request).split()))}
        ),
    )
    texts = [*serving.texts(3), "Then we sat by the old table. " * 30]
    with pytest.raises(InputError, match=r"prompt with text 3, and drops the rest.*--max-length"):
        explain(server, texts, ["random"], **options)
    assert (
        told(lambda: explain(server, texts, ["random"], max_length=40, **options))[0]["instance"].nunique()
        == 4
    )


def test_a_long_prompt_that_is_read_whole_passes(server):
    assert len(explain(server, ["Then we sat by the old table. " * 30], ["random"])) == 240


BLOCKED = {
    "request": (400, {"error": {"code": "content_filter", "message": "Blocked."}}),
    "reply": (200, {"choices": [{"finish_reason": "content_filter", "message": {"content": None}}]}),
}


@pytest.mark.parametrize("options", [{}, {"outcome": "(Yes|No)"}], ids=["first token", "replies"])
@pytest.mark.parametrize("blocked", BLOCKED)
def test_a_filtered_text_is_named_and_the_others_are_explained(server, blocked, options):
    texts = pd.DataFrame({"text": ["a brawl", *serving.texts(3)], "id": ["r1", "r2", "r3", "r4"]})
    expected, _ = told(lambda: explain(server, texts[1:], **options))
    answering(server, lambda request: "brawl" in message(request) and BLOCKED[blocked])
    rows, said = told(lambda: explain(server, texts, **options))
    assert rows["score"].tolist() == pytest.approx(expected["score"].tolist())
    assert "text 0 ('r1')" in said and "A content filter blocked" in said


@pytest.mark.parametrize(
    "body", [{"error": {"code": 502}}, {"choices": [{"message": {"content": "Yes"}, "logprobs": None}]}]
)
def test_a_fault_with_status_200_is_asked_again(server, body):
    expected = explain(server)["score"].tolist()
    answering(server, lambda _: len(server.requests) == 9 and (200, body))
    assert explain(server, concurrency=1)["score"].tolist() == expected and len(server.requests) == 13


def test_parameters_that_a_model_rejects_are_replaced_once(server):
    expected = explain(server)["score"].tolist()
    server.requests.clear()

    def as_newer_models(request):
        if "max_tokens" in request:
            return 400, {"error": {"message": "Use 'max_completion_tokens' instead of 'max_tokens'."}}
        return "temperature" in request and (400, {"error": {"message": "'temperature' does not support 0."}})

    answering(server, as_newer_models)
    assert explain(server)["score"].tolist() == expected and len(server.requests) == 6 + 2
    assert server.requests[-1]["max_completion_tokens"] == 1


def test_a_class_may_begin_another(server):
    stars = [str(number) for number in range(1, 11)]
    server.model = lambda _: {"1": 0.6, "10": 0.3, "2": 0.1}
    rows, _ = told(lambda: explain(server, classes=stars))
    assert rows["predicted_name"][0] == "1" and rows["probability"][0] == pytest.approx(0.6, abs=1e-4)
    server.model = lambda _: {"1": 0.9, "9": 0.1}  # a tokenizer with a token for each digit
    server.goes_on = lambda token, _: "10"
    assert told(lambda: explain(server, classes=stars))[0]["predicted_name"][0] == "10"


def test_part_of_a_character_counts_for_the_class_that_its_bytes_begin(server):
    status, body = completion({"\ufffd": math.log(0.9), "好": math.log(0.1)}, content="糟")
    first = body["choices"][0]["logprobs"]["content"][0]
    first["bytes"] = first["top_logprobs"][0]["bytes"] = list("糟".encode()[:2])
    answering(server, lambda _: (status, body))
    rows = explain(server, classes=["好", "糟"])
    assert rows["predicted_name"][0] == "糟" and rows["probability"][0] == pytest.approx(0.9)


def test_more_keys_reach_every_request_and_are_stored(server):
    rows = explain(server, request={"reasoning_effort": "none"})
    assert {request["reasoning_effort"] for request in server.requests} == {"none"}
    assert rows.attrs["tokentilt"]["methods"]["occlusion"]["settings"]["request"] == {
        "reasoning_effort": "none"
    }
