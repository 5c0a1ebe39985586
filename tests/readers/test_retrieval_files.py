"""Passages, answers and their support, in the shapes that retrievers and public datasets write."""

import json
from types import SimpleNamespace
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest
from test_python_inputs import read

from tokentilt import InputError
from tokentilt.core.notes import Note
from tokentilt.core.slots import with_text_slots
from tokentilt.core.units import unit_spans
from tokentilt.readers.columns import Wanted
from tokentilt.readers.tables import Format
from tokentilt.readers.texts import from_file

TITLES = ["Inn", "Mill"]
SENTENCES = [["The inn dates from 1912."], ["Tova's mill is old.", " She built it in 12 days."]]
BODIES = ["".join(sentences) for sentences in SENTENCES]
TITLED = [f"{title}\n{body}" for title, body in zip(TITLES, BODIES, strict=True)]
ASKED = {"prompt": "{text}\n{question}", "answer": "answer"}
CASE = {"question": "Who built it?", "answer": "Tova."}

HOTPOT = [list(passage) for passage in zip(TITLES, SENTENCES, strict=True)]
HUB_HOTPOT = {"title": TITLES, "sentences": SENTENCES}


def objects(key):
    return [{"id": 7, "title": t, key: body, "score": 0.5} for t, body in zip(TITLES, BODIES, strict=True)]


def passages(document):
    return [document.segments[0][start:end] for start, end in unit_spans(document, 0, "passage")]


def marked(document):
    return [document.segments[0][start:end] for _, start, end in document.rationale]


def saved(rows, path):
    """Save rows as pandas does. Through parquet, lists become arrays, which it prints without commas."""
    frame = pd.DataFrame(rows)
    if path.name == "arrays.csv":
        frame.to_parquet(path)
        frame = pd.read_parquet(path)
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return path


@pytest.mark.parametrize("name", [None, "a.jsonl", "a.parquet", "a.csv", "arrays.csv"])
@pytest.mark.parametrize(
    ("context", "expected"),
    [
        (BODIES, BODIES),
        (SENTENCES, BODIES),
        (objects("text"), TITLED),
        (objects("paragraph_text"), TITLED),
        ([{"page_content": body, "metadata": {"page": 1}} for body in BODIES], BODIES),
        (HUB_HOTPOT, TITLED),
        ({"is_selected": [0, 1], "passage_text": BODIES}, BODIES),
    ],
)
def test_each_shape_gives_its_passages_from_any_file(context, expected, name, tmp_path):
    rows = [CASE | {"context": context, "label": "supported", "note": "As we had hoped."}]
    found = read(saved(rows, tmp_path / name) if name else rows, **ASKED)
    (document,) = found.documents
    assert passages(document) == expected
    assert dict(document.fields) == CASE and found.labels is None


def test_objects_of_other_libraries():
    for context in (np.array(BODIES), [SimpleNamespace(page_content=body) for body in BODIES]):
        assert passages(read([{"text": context}]).documents[0]) == BODIES


@pytest.mark.parametrize(
    ("context", "support", "expected"),
    [
        (HOTPOT, [["Mill", 1], ["Inn", 0]], ["She built it in 12 days.", BODIES[0]]),
        (HUB_HOTPOT, {"title": ["Mill"], "sent_id": [0]}, ["Tova's mill is old."]),
        (["", BODIES[0], None, BODIES[1]], 3, [BODIES[1]]),
        ([*BODIES, "More."], [0, 1, 0], [BODIES[1]]),
        (["Filler."] * 12 + BODIES, 12, [BODIES[0]]),
        (BODIES, "12", ["12"]),
        (BODIES, {"text": ["1912"], "answer_start": [19]}, ["1912"]),
    ],
)
def test_support_keeps_its_type(context, support, expected, tmp_path):
    rows = [CASE | {"text": context, "why": support}]
    for given in (rows, saved(rows, tmp_path / "a.jsonl")):
        assert marked(read(given, **ASKED, support="why").documents[0]) == expected


def test_a_number_is_a_passage_in_csv_and_never_a_quote(tmp_path):
    rows = [CASE | {"text": ["Filler."] * 12 + BODIES, "why": 12}]
    assert marked(read(saved(rows, tmp_path / "a.csv"), **ASKED, support="why").documents[0]) == BODIES[:1]
    with pytest.raises(InputError, match="`why` has 12, and the text has 0 passages"):
        read([CASE | {"text": BODIES[0], "why": 12}], **ASKED, support="why")


def test_squad_has_a_row_for_each_question(tmp_path):
    questions = [
        {"id": f"q{n}", "question": "When?", "answers": [{"text": "1912", "answer_start": 19}] * 2}
        for n in range(2)
    ]
    article = {"title": "Inn", "paragraphs": [{"context": BODIES[0], "qas": questions}]}
    (tmp_path / "a.json").write_text(json.dumps({"version": "1.1", "data": [article]}))
    documents = read(tmp_path / "a.json", prompt=ASKED["prompt"], answer="answers").documents
    found = [(one.id, one.segments[0], dict(one.fields)["answers"]) for one in documents]
    assert found == [("q0", BODIES[0], "1912"), ("q1", BODIES[0], "1912")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"answer": " "}, "empty `answer`"),
        ({"answer": ["Tova.", "Ana."]}, "one string"),
        ({"text": [BODIES[0], 3]}, "passage 2 is 3"),
        ({"text": [{"speaker": "Ana", "said": "Hi."}]}, "keys speaker, said"),
    ],
)
def test_a_bad_row_is_skipped_and_counted_unless_most_are_bad(change, cause):
    good = CASE | {"text": ["", *BODIES]}
    found = read([good, good | change, good], **ASKED)
    assert found.kept == {0, 2} and passages(found.documents[2]) == BODIES
    unreadable, blank = found.notes
    assert unreadable == Note("unreadable_rows", count=1, total=3, first=ANY)
    assert cause in unreadable.values["first"] and blank == Note("blank_passages", count=2)
    with pytest.raises(InputError, match=f"Text 1: .*{cause}"):
        read([good, good | change, good | change], **ASKED)


def test_a_printed_list_that_is_cut_off_never_becomes_a_text(tmp_path):
    rows = [CASE | {"text": text} for text in (str(BODIES), str(BODIES), str(BODIES)[:30])]
    assert read(saved(rows, tmp_path / "a.csv"), **ASKED).kept == {0, 1}


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{context}\n{question}", "{text}\n{question}"),
        ('{{ context }} as {"a": 1}', '{{ text }} as {"a": 1}'),
        ("{context} {reply} {context_2}", "{text} {text_pair} {context_2}"),
        ("{text} {context}", "{text} {context}"),
    ],
)
def test_a_slot_may_be_named_after_the_texts_column(prompt, expected):
    assert with_text_slots(prompt, "context", "reply") == expected


def test_the_text_cannot_fill_another_slot_too(tmp_path):
    path = saved([CASE | {"context": BODIES[0]}], tmp_path / "a.jsonl")
    with pytest.raises(InputError, match=r"'context' is the text.*\{text\}"):
        from_file(path, Format(), Wanted("context", fields={"context": "prompt"}))


def test_a_question_that_fills_no_slot_is_not_taken_for_the_context():
    with pytest.raises(InputError, match="any of 'question', 'context'"):
        read([CASE | {"context": BODIES}], generate=True)
