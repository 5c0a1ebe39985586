"""`cite` on pretrained models. All passages are model-written."""

import json
import re

import pytest
from running import ROOT
from scripted import cited, shown

import tokentilt

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore:Read . text")]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Context:\n{text}\n\nQuestion: {question}"


def test_the_readme_shows_what_the_model_says_and_what_is_cited():
    (case,) = re.findall(r'^\{"question".*', (ROOT / "docs/answers.md").read_text(), re.MULTILINE)
    (printed,) = re.findall(r"```text\n(  question: .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert " ".join(printed.split()) in shown(tokentilt.cite(SMOL, [json.loads(case)], prompt=PROMPT))


@pytest.mark.parametrize("outcome", [None, "Osei"])
def test_five_copies_among_ten_passages_are_all_cited(outcome):
    copies = [
        "Ibrahim Osei built the bridge.",
        "The bridge was built by Ibrahim Osei.",
        "Ibrahim Osei built the bridge in one summer.",
        "The man who built the bridge was Ibrahim Osei.",
        "Old maps say that Ibrahim Osei built the bridge.",
    ]
    sound = [
        "The ferry is slow.",
        "Tova Lind built the bridge.",
        "It rains a lot.",
        "Hats are sold.",
        "Go west.",
    ]
    case = {
        "question": "Who built the bridge?",
        "text": [one for pair in zip(sound, copies, strict=True) for one in pair],
    }
    result = tokentilt.cite("google/flan-t5-small", [case], prompt=PROMPT, outcome=outcome)
    assert cited(result) == [1, 3, 5, 7, 9] and result.changes["reply_without"].tolist() == ["Tova Lind"]


def test_a_passage_that_only_shares_a_name_with_a_given_answer_is_not_cited():
    passages = ["The ferry is slow.", "Tova Lind built the bridge in 1838.", "Tova Lind was born in Visby."]
    case = {"question": "When was the bridge built?", "text": passages, "reply": passages[1]}
    assert cited(tokentilt.cite(SMOL, [case], prompt=PROMPT, answer="reply")) == [1]


def test_a_fact_from_an_early_turn_is_traced_through_the_models_own_template():
    texts = ["The meeting is in room 417.", "Noted.", "It rained.", "I see.", "Which room is the meeting in?"]
    log = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    log.append({"role": "assistant", "content": "The meeting is in room 417."})
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    for options in ({}, {"outcome": "417"}):
        result = tokentilt.cite(model, [log], max_new_tokens=12, **options)
        assert set(result.citations.query("cited")["message"]) - {4} == {0}  # the question may count too
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": "{}"}}]}
    with pytest.raises(tokentilt.InputError, match="drops the tool calls"):
        tokentilt.cite(model, [[log[0], call, {"role": "tool", "content": "417"}, log[-1]]])
