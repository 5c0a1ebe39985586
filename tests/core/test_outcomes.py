"""How `outcome` reads a reply, and whether a first token is a reply's verdict."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentilt import InputError
from tokentilt.core.class_names import check_first_token_is_verdict, opening_class
from tokentilt.core.outcomes import Outcome, checked_rule
from tokentilt.core.replies import Reply

VERDICT = Outcome(r"Verdict: (\w+)", ("A", "B"))
GRADE = Outcome("json:grade", is_score=True)


@pytest.mark.parametrize(
    ("outcome", "reply", "value"),
    [
        (Outcome("24 episodes"), "It has 24 episodes.", True),
        (Outcome("24 episodes"), "It has 23 episodes.", False),
        (Outcome("24 episodes"), " ", None),
        (Outcome("24"), "<think>The text says 24.</think>It has 23.", False),
        (Outcome("24"), "<think>The text says 24", None),
        (VERDICT, "Verdict: A is tempting. Verdict: b", "B"),
        (VERDICT, "Verdict: neither", None),
        (VERDICT, "A is better.", None),
        (Outcome("Verdict: (A|B)", ("A", "B")), "Verdict: Assistant B", None),
        (Outcome("(Yes|No)", ("No", "Yes")), "Yes. Nothing else.", "Yes"),
        (Outcome(r"Grade: (\d)", is_score=True), "Grade: 10", None),
        (Outcome("first=(A)|second=(B)", ("A", "B")), "second=B", "B"),
        (GRADE, 'Here:\n```json\n{"why": "a {good}\none", "grade": 4}\n```', 4),
        (GRADE, 'The form is {"grade": 1}. Mine: {"grade": "3.5"}', 3.5),
        (GRADE, '{"grade": null}', None),
        (GRADE, '{"grade": NaN}', None),
        (GRADE, '{"other": {"grade": 4}}', None),
        (Outcome("json:scores.style", is_score=True), '{"scores": {"style": 0}}', 0),
        (Outcome("json:stars", ("1", "2")), '{"stars": 2.0}', "2"),
        (Outcome("json:safe"), '{"safe": false}', False),
        (Outcome("json:safe"), '{"safe": "maybe"}', None),
        (Outcome(len, is_score=True), "four", 4),
    ],
)
def test_a_reply_becomes_a_class_a_number_or_yes_or_no(outcome, reply, value):
    assert outcome.read(Reply.of(reply)) == value


def test_a_reply_that_was_cut_off_is_read_only_where_its_end_cannot_matter():
    cut = Reply("A. Verdict: A, or perhaps", is_cut_off=True)
    assert VERDICT.read(cut) is None and "max-new-tokens" in VERDICT.why_unread(cut)
    assert Outcome(r"(?i)^(a|b)\b", ("A", "B")).read(cut) == "A"


@given(st.text().filter(lambda text: "{" not in text), st.text(), st.integers(-9, 9))
def test_json_is_found_after_any_prose_and_with_any_strings_in_it(prose, reason, grade):
    reply = Reply(prose + json.dumps({"reason": reason, "grade": grade}))
    assert GRADE.read(reply) == grade


def test_a_compiled_pattern_keeps_its_flags():
    assert Outcome(checked_rule(re.compile("vidal", re.IGNORECASE))).read(Reply("VIDAL"))


def test_a_message_is_read_in_either_shape():
    blocks = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Yes"}]
    assert Reply.of({"content": blocks}) == Reply.of({"content": "Yes", "refusal": None}) == Reply("Yes")
    assert Reply.of({"content": None, "refusal": "No."}).text == "No."


@pytest.mark.parametrize(
    ("reply", "opening"), [(" a.", "A"), ("Also B", None), ("10/10", "10"), ("1 star", "1"), ("好的", "好")]
)
def test_a_class_opens_a_reply_only_as_a_whole_word(reply, opening):
    assert opening_class(reply, ["A", "B", "1", "10", "好"]) == opening


@pytest.mark.parametrize("reply", ["A", "A.", "A, since B is wrong about the sum.", "A is the better one."])
def test_a_first_token_that_is_the_verdict_passes(reply):
    assert check_first_token_is_verdict(reply, "A", ["A", "B"]) is None


@pytest.mark.parametrize(
    "reply",
    [
        "A is right and B is wrong. Verdict: A",
        "A.\nWrong.\nB.\nRight.",
        "A, though short, loses. Verdict: B. Done",
    ],
)
def test_a_reply_that_reasons_first_is_refused_with_the_way_out(reply):
    with pytest.raises(InputError, match=r'--outcome .*"Verdict: \(A\|B\)"'):
        check_first_token_is_verdict(reply, "A", ["A", "B"])
