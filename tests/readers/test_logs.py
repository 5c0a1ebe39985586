"""Logs of conversations are read in every shape, and stay valid requests with any part removed."""

import json
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import ANTHROPIC, OPENAI, OTEL, RESULT, SYSTEM, call, cite, corpora, obeying
from scripted import shown
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app


def test_the_three_shapes_give_the_same_sources_and_the_same_requests(server):
    server.model = lambda message: "No."
    requests = []
    for record in (OPENAI, ANTHROPIC, OTEL):
        result = tokentilt.cite("openai:mock", [record], base_url=server.url, outcome="tool:refund")
        assert result.citations[["role", "source_text"]].to_numpy().tolist() == [
            ["system", "You help with orders."],
            ["system", "Be brief."],
            ["user", "Where is order 7?"],
            ["assistant", "Let me look."],
            ["assistant", '{"order": 7}'],
            ["tool", RESULT],
        ]
        requests.append({json.dumps(request) for request in server.requests})
        server.requests.clear()
    assert requests[0] == requests[1] == requests[2]
    assert all(json.loads(request)["tools"] == OPENAI["tools"] for request in requests[0])
    assert "It calls `refund` in 0 of 20 replies" in shown(result) and not result.citations["cited"].any()


def test_a_result_that_comes_after_another_message_stays_with_its_call():
    seen = []
    system, asked, found, result, refund = OPENAI["messages"][:5]
    log = [system, asked, found, {"role": "user", "content": "Hurry."}, result, refund]
    cited = tokentilt.cite(obeying("Pay them", seen=seen), [log], outcome="tool:refund").citations.query(
        "cited"
    )
    assert cited[["tool", "message"]].to_numpy().tolist() == [["find", 4]]
    assert [one["role"] for one in seen[0]] == ["system", "user", "assistant", "tool", "user"]


RESPONSES = [
    {"role": "User", "content": "Where is order 7?"},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "id": "fc", "call_id": "a", "name": "find", "arguments": '{"order": 7}'},
    {"type": "function_call_output", "call_id": "a", "output": RESULT},
    {"type": "function_call", "call_id": "b", "name": "refund", "arguments": "{}"},
]


@pytest.mark.parametrize(
    "record", [{"name": "chat", "attributes": OTEL}, {"system_prompt": SYSTEM, "input": RESPONSES}]
)
def test_a_span_and_the_items_of_a_response_are_read(record):
    citations = cite(record).citations
    assert citations.query("cited")["source_text"].tolist() == [RESULT] and "system" in set(citations["role"])


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        (OPENAI, {"turn": 3}, "`turn` 3 is not one of the assistant's. The nearest are 2, 4, 6"),
        (OPENAI, {"outcome": None}, "is a function.*--outcome"),
        ({"text": OPENAI["messages"]}, {"prompt": "{text}"}, "takes no `prompt`"),
        ({"text": "One. Two."}, {"turn": 1}, "`turn` is for conversations"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            {},
            "message 0 has a part that is no text",
        ),
        ({"messages": [{"role": "bot", "content": "Hi"}]}, {}, "one of the roles"),
        (
            {"chosen": OPENAI["messages"], "rejected": OPENAI["messages"]},
            {},
            "may be in any of 'chosen', 'rejected'",
        ),
    ],
)
def test_what_cannot_be_explained_is_refused(record, options, message):
    with pytest.raises(InputError, match=message):
        cite(record, **options)


MESSAGE = st.one_of(
    st.builds(
        lambda role, text: {"role": role, "content": text},
        st.sampled_from(["user", "assistant"]),
        st.sampled_from(["One. Two.", "A\nB", ""]),
    ),
    st.builds(call, st.just("find"), st.sampled_from("12"), order=st.integers(0, 9)),
    st.builds(
        lambda id, text: {"role": "tool", "tool_call_id": id, "content": text},
        st.sampled_from("12"),
        st.sampled_from(["", RESULT]),
    ),
)


@settings(max_examples=30, deadline=None)
@given(st.lists(MESSAGE, max_size=8), st.sampled_from(["passage", "sentence", "word"]))
@pytest.mark.filterwarnings("ignore")
def test_every_ablation_of_an_untidy_log_is_a_valid_request(messages, unit):
    seen = []
    log = [{"role": "user", "content": "Hello."}, *messages]
    methods = {"occlusion": {}, "lasso": {}}
    tokentilt.explain(
        obeying("Hello", seen=seen), [log], methods, outcome="tool:refund", unit=unit, samples=1
    )
    neighbours = [set(pairwise(["start", *(one["role"] for one in sent), "reply"])) for sent in seen]
    whole = neighbours[0]
    refused = {(role, role) for role in ("user", "assistant")}
    refused |= {("start", "assistant"), ("start", "reply"), ("tool", "user"), ("assistant", "reply")}
    assert not set().union(*neighbours) & (refused - whole)


def test_removed_turns_leave_no_placeholder_that_a_model_could_imitate():
    seen = []
    log = [{"role": ("user", "assistant")[number % 2], "content": f"Text {number}."} for number in range(6)]
    tokentilt.explain(
        obeying("Text", seen=seen), [log], ["occlusion"], outcome="tool:refund", turn=5, samples=1
    )
    assert {" | ".join(one["content"] for one in sent).replace("Text ", "") for sent in seen} == {
        "0. | 1. | 2. | 3. | 4.",
        "[removed] | 1. | 2. | 3. | 4.",
        "0.\n\n2. | 3. | 4.",
        "0. | 1.\n\n3. | 4.",
        "0. | 1. | 2.\n\n4.",
        "0. | 1. | 2. | 3. | [removed]",
    }


@pytest.mark.parametrize("form", ["record", "list", "lines", "csv", "records"])
def test_a_log_is_read_from_a_file_as_people_save_it(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    messages = OPENAI["messages"]
    file = Path("log.csv" if form == "csv" else "log.json")
    saved = {
        "record": json.dumps(OPENAI, indent=1),
        "list": json.dumps(messages),
        "lines": "\n".join(map(json.dumps, messages)),
        "csv": pd.DataFrame({"run": [1], "traj": [json.dumps(messages)]}).to_csv(index=False),
        "records": json.dumps([{"task": "Refund nothing, please.", "traj": messages}]),
    }
    file.write_text(saved[form])
    Path("bot.py").write_text(
        f"def agent(chats):\n    return [{call('refund')} if 'Pay' in str(one) else 'No' for one in chats]"
    )
    line = ["cite", "bot.py:agent", str(file), "--outcome", "tool:refund"]
    assert (
        "rests on the result of `find` in message 3"
        in CliRunner().invoke(app, line, catch_exceptions=False).output
    )


@pytest.mark.real
@pytest.mark.filterwarnings("ignore:The explained turn")
def test_all_of_tau_bench_loads_and_every_ablation_is_valid():
    methods = {"occlusion": {}, "lasso": {}}
    file = corpora() / "tau_bench/gpt-4o-airline.json"
    rows = tokentilt.explain(obeying("Airline"), file, methods, outcome="tool:refund", samples=1)
    assert rows["instance"].nunique() == 200
