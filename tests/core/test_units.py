"""Where units lie in a text, and what is left of it without some of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentilt.core.documents import Document
from tokentilt.core.pieces import Pieces
from tokentilt.core.units import unit_spans


def cut(string, unit):
    return [string[start:end] for start, end in unit_spans(Document.of(string), 0, unit)]


@pytest.mark.parametrize(
    ("between", "sentences"),
    [
        (" ", ["Dr. Smith paid $3.50 in the U.S. on Jan. 3.", "It was bad!", "Why?"]),
        ("", ["今日は晴れです。", "明日は雨です。", "そうですか？"]),
        (" ", ["यह पहला है।", "यह दूसरा है।"]),
        (" ", ["هل هو كذلك؟", "هذا جيد."]),
        ("\r\n\r\n", ["A heading", "😀 Émile came."]),
    ],
)
def test_sentences_are_cut_in_any_script(between, sentences):
    assert cut(between.join(sentences), "sentence") == sentences


@pytest.mark.parametrize("between", ["\n\n", "\r\n\r\n", "\n \t\n\n", "\r\r", "\u2029"])
def test_a_blank_line_ends_a_paragraph_and_a_line_break_does_not(between):
    paragraphs = ["One.\r\nStill one.", "Two.\nStill two."]
    assert cut(between.join(paragraphs), "paragraph") == paragraphs


def test_the_line_breaks_of_a_web_page_end_a_paragraph_too():
    assert cut("One.<br /><br />Two.<br>Still.", "paragraph") == ["One.<br /><br />", "Two.<br>Still."]


PARTS = st.sampled_from(
    ["Good", "bad", ". ", "! ", "\n\n", "\n", " ", "。", "雨", "😀", "<br />", '"', "Dr."]
)
STRINGS = st.lists(PARTS | st.text(max_size=3), max_size=20).map("".join)


@given(STRINGS, st.sampled_from(["word", "sentence", "paragraph"]))
def test_the_units_joined_spell_the_text(string, unit):
    spans, pieces = unit_spans(Document.of(string), 0, unit), Pieces()
    assert "".join("".join(cut(string, unit)).split()) == "".join(string.split())
    assert (np.diff(spans.ravel()) >= 0).all() and (spans[:, 1] > spans[:, 0]).all()
    assert pieces.join(pieces.add(string, spans.tolist())) == (string if len(spans) else "")


@pytest.mark.parametrize(
    ("string", "kept", "left"),
    [
        ("One. Two. Three.", [0, 2], "One. Three."),
        ("One. Two. Three.", [1], "Two."),
        ("One. Two.\n\nThree.", [0, 2], "One.\n\nThree."),
        ("One.\n\nTwo. Three.", [0, 2], "One.\n\nThree."),
        ("晴れ。雨。雪。", [0, 2], "晴れ。雪。"),
    ],
)
def test_deleting_leaves_what_a_user_would_be_left_with(string, kept, left):
    pieces = Pieces()
    assert (
        pieces.join(pieces.add(string, unit_spans(Document.of(string), 0, "sentence").tolist())[kept]) == left
    )
