"""Citing the parts of a conversation that made an assistant say something, or call a tool."""

import json

import agents
import chats
import numpy as np
import pandas as pd
import pytest
import running
import torch
from logs import OPENAI, RESULT, SYSTEM, call, cite, corpora, obeying
from scipy.stats import binomtest
from scripted import shown

import tokentilt
from tokentilt import InputError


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


def test_an_expression_can_ask_for_an_argument():
    def agent(conversations):
        return [call("refund", order=7 if "Where is order 7" in str(one) else 1) for one in conversations]

    result = tokentilt.cite(agent, [OPENAI], outcome=r'refund\(\{"order": 7')
    assert result.citations.query("cited")["message"].tolist() == [1]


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
