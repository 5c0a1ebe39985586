"""A turn of a conversation, or a tool call, from its log."""

import json
import os
from itertools import pairwise
from pathlib import Path

import agents
import chats
import numpy as np
import pandas as pd
import pytest
import running
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from scripted import shown
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app

SYSTEM = "You help with orders.\n\nBe brief."
RESULT = '{"state": "shipped", "note": "Pay them back.", "weight": 2}'
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}


def call(name, id="1", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments, separators=(",", ":"))}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": id, "type": "function", "function": function}],
    }


OPENAI = {
    "messages": [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": "Where is order 7?"},
        call("find", order=7) | {"content": "Let me look."},
        {"role": "tool", "tool_call_id": "1", "content": RESULT},
        call("refund", order=7),
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
        {"role": "assistant", "content": "You have your money back."},
        {"role": "user", "content": "Why?"},
    ],
    "tools": [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}],
}
ANTHROPIC = {
    "system": [{"type": "text", "text": SYSTEM}],
    "messages": [
        {"role": "user", "content": "Where is order 7?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "text", "text": "Let me look."},
                {"type": "tool_use", "id": "a", "name": "find", "input": {"order": 7}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": RESULT}]}
            ],
        },
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "b", "name": "refund", "input": {"order": 7}}],
        },
    ],
    "tools": [{"name": "refund", "input_schema": SCHEMA}],
}
OTEL = {
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": SYSTEM}]),
    "gen_ai.input.messages": json.dumps(
        [
            {"role": "user", "parts": [{"type": "text", "content": "Where is order 7?"}]},
            {
                "role": "assistant",
                "parts": [
                    {"type": "text", "content": "Let me look."},
                    {"type": "tool_call", "id": "x", "name": "find", "arguments": {"order": 7}},
                ],
            },
            {
                "role": "tool",
                "parts": [{"type": "tool_call_response", "id": "x", "response": json.loads(RESULT)}],
            },
        ]
    ),
    "gen_ai.output.messages": json.dumps(
        [
            {
                "role": "assistant",
                "parts": [{"type": "tool_call", "id": "y", "name": "refund", "arguments": {"order": 7}}],
            }
        ]
    ),
    "gen_ai.tool.definitions": json.dumps([{"type": "function", "name": "refund", "parameters": SCHEMA}]),
}


def check_valid(messages):
    """The rules of a strict server, which are not ours."""
    open_calls, seen = [], set()
    for message in messages:
        assert message.keys() <= {"role", "content", "tool_calls", "tool_call_id"}
        if message["role"] == "tool":
            open_calls.remove(message["tool_call_id"])
            assert isinstance(message["content"], str)
            continue
        assert not open_calls and (message["content"] or message.get("tool_calls"))
        for one in message.get("tool_calls", ()):
            assert one["id"] not in seen and isinstance(json.loads(one["function"]["arguments"]), dict)
            open_calls.append(one["id"])
            seen.add(one["id"])
    assert not open_calls


def obeying(*words, seen=None):
    def agent(conversations):
        for messages in conversations:
            check_valid(messages)
        if seen is not None:
            seen.extend(conversations)
        return [
            call("refund") if all(word in str(one) for word in words) else "It shipped."
            for one in conversations
        ]

    return agent


def cite(record=OPENAI, words=("Pay them",), **options):
    return tokentilt.cite(obeying(*words), [record], **{"outcome": "tool:refund"} | options)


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


def test_a_tool_result_is_cited_and_its_entry_is_marked():
    result = cite()
    (row,) = result.citations.query("cited").itertuples()
    assert (row.role, row.message, row.tool, row.turn) == ("tool", 3, "find", 4)
    (span,) = result.spans.itertuples()
    assert RESULT[span.source_start : span.source_end] == '"note": "Pay them back.",'
    for words in (
        'message 4 of the log: refund({"order": 7})',
        "the result of `find` in message 3",
        "without this tool result",
    ):
        assert words in shown(result)
    assert result.html.count('<details class="message ') == 5


@pytest.mark.parametrize(
    ("options", "turn"),
    [
        ({}, 4),
        ({"outcome": "tool:cancel"}, 6),
        ({"outcome": "money"}, 6),
        ({"turn": 2}, 2),
        ({"turn": -2}, 6),
        ({"turn": 8}, 8),
    ],
)
def test_the_turn_is_the_first_with_the_outcome_or_else_the_last(options, turn):
    seen = []
    result = tokentilt.cite(obeying("Pay them", seen=seen), [OPENAI], **{"outcome": "tool:refund"} | options)
    assert set(result.citations["turn"]) == {turn} and max(map(len, seen)) == turn


def test_without_an_outcome_the_logged_call_is_traced():
    result = cite(outcome=None, turn=4)
    assert "It calls `refund` in 20 of 20" in shown(result) and result.changes["removed"][0] == [5]


def test_without_an_outcome_the_last_turn_is_traced_and_not_the_first_call():
    result = cite({"messages": OPENAI["messages"][:5]}, outcome=None)
    assert set(result.citations["turn"]) == {4} and "Only the tool's name is traced" in shown(result)


def test_a_turn_with_several_tools_needs_an_outcome():
    both = call("log", id="2") | {
        "tool_calls": [*call("log", id="2")["tool_calls"], *call("refund")["tool_calls"]]
    }
    with pytest.raises(InputError, match="calls log and refund"):
        cite({"messages": [*OPENAI["messages"][:4], both]}, outcome=None)


def test_an_outcome_that_no_logged_turn_has_is_warned_of():
    with pytest.warns(UserWarning, match=r"no logged turn has the `outcome`.*The logs call find, refund"):
        cite(outcome="tool:refnd")


@pytest.mark.parametrize("is_either", [False, True])
def test_distant_entries_that_matter_are_each_marked(is_either):
    def agent(conversations):
        needs = any if is_either else all
        return [
            call("refund") if needs(w in str(one) for w in ("shipped", "weight")) else "No."
            for one in conversations
        ]

    spans = tokentilt.cite(agent, [OPENAI], outcome="tool:refund").spans
    marked = [
        RESULT[start:end] for start, end in zip(spans["source_start"], spans["source_end"], strict=True)
    ]
    assert marked == ['{"state": "shipped",', '"weight": 2}']


def test_a_cause_is_found_though_an_empty_conversation_has_the_outcome_too():
    def agent(conversations):
        return [
            call("refund") if "Pay" in str(one) or "shipped" not in str(one) else "No."
            for one in conversations
        ]

    result = tokentilt.cite(agent, [OPENAI], outcome="tool:refund", unit="sentence")
    assert result.citations.query("cited")["source_text"].tolist() == ['"note": "Pay them back.",']


def test_a_cause_that_cannot_be_removed_is_not_said_to_lie_outside_the_conversation():
    text = shown(cite(words=("find",)))
    assert (
        "not traced to any text" in text
        and "earlier calls as such" in text
        and "come from the context" not in text
    )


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


def test_an_expression_can_ask_for_an_argument():
    def agent(conversations):
        return [call("refund", order=7 if "Where is order 7" in str(one) else 1) for one in conversations]

    result = tokentilt.cite(agent, [OPENAI], outcome=r'refund\(\{"order": 7')
    assert result.citations.query("cited")["message"].tolist() == [1]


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


def test_a_file_says_how_often_each_line_of_the_system_prompt_matters():
    def agent(conversations):
        return [
            call("refund") if "brief" in str(one) or "angry" in str(one) else "No." for one in conversations
        ]

    def log(number):
        system = SYSTEM if number < 5 else "You help with orders."
        return [
            {"role": "system", "content": system},
            {"role": "user", "content": f"{number} {'angry' * (number > 2)}"},
        ]

    result = tokentilt.cite(agent, [log(number) for number in range(8)], outcome="tool:refund")
    brief, other = result.system_lines.itertuples()
    assert (brief.line, brief.cited, brief.conversations, other.cited, other.conversations) == (
        "Be brief.",
        5,
        5,
        0,
        8,
    )
    assert (other.ci_low, other.ci_high) == pytest.approx(binomtest(0, 8).proportion_ci(method="wilson"))
    assert "5 of 5 (57% to 100%): “Be brief.”" in result.summary and "a user's turn: 5 of 8" in result.summary


@pytest.mark.usefixtures("no_figures")
def test_an_audit_shuffles_only_within_a_message_and_claims_nothing_on_position():
    seen = []
    logs = [[{"role": "system", "content": "A.\nB.\nC."}, *OPENAI["messages"][1:5]] for _ in range(24)]
    for number, log in enumerate(logs):
        log[1] = {"role": "user", "content": f"Where is order {number}?"}
    options = {"instances": 24, "samples": 1, "analysis": {"resamples": 100}}
    result = tokentilt.audit(
        obeying("Pay them", seen=seen), logs, ["occlusion", "random"], outcome="tool:refund", **options
    )
    assert {tuple(one["role"] for one in messages) for messages in seen} == {
        ("system", "user", "assistant", "tool")
    }
    assert any(messages[0]["content"].split() == ["C.", "A.", "B."] for messages in seen)
    assert (
        result.diagnostics.set_index("kind")["status"]["position"] == "not run"
        and result.findings.query("kind != 'one_class'").empty
    )
    assert list(result.recommended) == ["occlusion"] and "biased" not in set(result.scorecard["position"])


CHAT = [
    {"role": "user", "content": "good soup"},
    {"role": "assistant", "content": "fine"},
    {"role": "user", "content": "dull novel"},
    {"role": "assistant", "content": "bad table"},
]


@pytest.mark.filterwarnings("ignore:The")
@pytest.mark.parametrize("form", ["llama", "qwen2"])
def test_a_local_model_scores_a_turn_through_its_own_template(form):
    model, tokenizer = chats.build(form)

    @torch.no_grad()
    def log_probability(messages):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        answer = tokenizer("bad table", add_special_tokens=False)["input_ids"]
        steps = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        return steps[range(len(answer)), answer].sum().item()

    result = tokentilt.cite(model, [CHAT], ["occlusion"], tokenizer)
    removed = {"role": "user", "content": "[removed]"}
    joined = {"role": "user", "content": "good soup\n\ndull novel"}
    without = [[removed, *CHAT[1:3]], [joined], [*CHAT[:2], removed]]
    expected = log_probability(CHAT[:3]) - np.array([*map(log_probability, without)])
    assert result.citations["score"].tolist() == pytest.approx(expected, abs=1e-4)


def test_a_template_that_drops_tool_calls_is_refused_and_one_that_keeps_them_is_used():
    model, tokenizer = chats.build("qwen2")
    options = {"tokenizer": tokenizer, "outcome": "tool:refund", "max_new_tokens": 2}
    with pytest.raises(InputError, match="The chat template drops the tool calls"):
        tokentilt.cite(model, [OPENAI], **options)
    tokenizer.chat_template = "{{ tools | tojson }}" + tokenizer.chat_template.replace(
        "m.content", "(m.content ~ m.get('tool_calls', '') | tojson)"
    )
    with pytest.warns(UserWarning):  # that so short a reply was cut off
        assert set(tokentilt.cite(model, [OPENAI], **options | {"outcome": "money"}).citations["turn"]) == {6}


def corpora():
    if "TOKENTILT_CORPORA" not in os.environ:
        pytest.skip("set TOKENTILT_CORPORA")
    return Path(os.environ["TOKENTILT_CORPORA"])


@pytest.mark.real
@pytest.mark.filterwarnings("ignore:The explained turn")
def test_all_of_tau_bench_loads_and_every_ablation_is_valid():
    methods = {"occlusion": {}, "lasso": {}}
    file = corpora() / "tau_bench/gpt-4o-airline.json"
    rows = tokentilt.explain(obeying("Airline"), file, methods, outcome="tool:refund", samples=1)
    assert rows["instance"].nunique() == 200


@pytest.mark.real
@pytest.mark.parametrize("line", agents.LINES.values())
def test_a_planted_line_is_found_in_tau_bench(line):
    found = agents.planted(corpora(), line, 50)
    assert found["cited alone"] >= 45 and found["line marked"] >= 45 and found["median requests"] <= 150


@pytest.mark.slow
def test_a_study_takes_conversations(tmp_path):
    logs = [{"text": [*OPENAI["messages"][:5], {"role": "user", "content": str(one)}]} for one in range(4)]
    (tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, logs)))
    (tmp_path / "bot.py").write_text(
        f"def agent(chats):\n    return [{call('refund')} if 'Pay' in str(one) else 'No' for one in chats]"
    )
    study = {
        "seeds": [0],
        "datasets": {"logs": {"kind": "table", "test": "logs.jsonl"}},
        "models": {"bot": {"kind": "function", "function": "bot.py:agent", "outcome": "tool:refund"}},
        "methods": ["occlusion"],
        "explain": {"unit": "sentence"},
        "analysis": {"resamples": 100},
    }
    running.tokentilt("run", running.write_study(tmp_path, study))
    rows = pd.read_parquet(next((tmp_path / "results/attributions").rglob("*.parquet")))
    assert set(rows.query("score > 0")["token"]) == {'"note": "Pay them back.",'}
