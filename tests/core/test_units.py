"""Where units lie in a text, and what is left of it without some of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokentilt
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


@pytest.mark.parametrize(
    "marked",
    [
        'The 15" screen is dim. |The keys stick. |My old 13" one was better. |I sent it back.',
        'He said "It is cold. |We left. |Never again." |Then he paid.',
        "In the '90s it was fine. |It broke. |The dogs' bowl fell.",
        "It sank. |(We had paid. |Nobody came.) |We left.",
        "他说：“汤很冷。|我们走了。”|然后付钱。",
        '"Is it cold?" he asked. |We saw "Oh! Soup!" twice.',
        "Customer: my soup came cold\n|Agent: sorry to hear that\n|Customer: I want my money back.",
        "hi\n|my soup was cold\n|thanks",
        "hi\n|my order is late\n|please refund\n|thanks.",
        'if x:\n|    print("Done.")\n|y = 2\n|z = 3',
        "Pros\n|cheap\n|fast\n|I would buy it again.",
        "The Mill\n|Tova built it. |It is old.",
        "We came late in the evening, and the host,\nMr Roig, showed us to a table beside\nTova. |We\nsat.",
        "### 1. Builder\n\n|Tova built it.\n\n|### 2. Year\n|in 1902.",
        "1. Boil it. |2. Eat it.\n|**3.** Pay.\n\n|---\n\nDone.\n***",
        "How many?\n\n|12.",
    ],
)
def test_sentences_are_cut_at_the_bars(marked):
    assert cut(marked.replace("|", ""), "sentence") == [part.strip() for part in marked.split("|")]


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
        ("One.\nTwo.\n\nThree.", [0, 2], "One.\n\nThree."),
        ("One. Two.\r\n\r\nThree. Four.", [0, 3], "One.\r\n\r\nFour."),
        ("- Soups\n    - Leek\n- Cakes", [0, 2], "- Soups\n- Cakes"),
        ("- Soups\n- Cakes\n    - Plum", [0, 2], "- Soups\n    - Plum"),
        ("Menu:\n  - Leek\n  - Plum", [1, 2], "  - Leek\n  - Plum"),
        ("Menu:\n  It is hot. It is good.", [0, 2], "Menu:\n  It is good."),
    ],
)
def test_deleting_leaves_what_a_user_would_be_left_with(string, kept, left):
    pieces = Pieces()
    assert (
        pieces.join(pieces.add(string, unit_spans(Document.of(string), 0, "sentence").tolist())[kept]) == left
    )


@pytest.mark.parametrize("unit", ["token", "sentence"])
def test_the_model_gets_the_other_lines_as_they_were(unit):
    seen = set()

    def predict(texts):
        seen.update(texts)
        return [[0.5, 0.5]] * len(texts)

    tokentilt.explain(predict, ["Soups\n    Leek\nCakes"], ["occlusion"], unit=unit)
    assert {"    Leek\nCakes", "Soups\nCakes", "Soups\n    Leek"} <= seen


@pytest.mark.parametrize(("string", "left"), [("    a b\n    c", "    b\n    c"), ("    a b c", "b c")])
def test_the_first_of_several_lines_keeps_its_indentation(string, left):
    pieces = Pieces()
    assert pieces.join(pieces.add(string, unit_spans(Document.of(string), 0, "word").tolist())[1:]) == left
