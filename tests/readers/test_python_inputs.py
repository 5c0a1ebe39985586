"""Whatever holds the texts, the model gets those texts and nothing else, or the input is refused."""

import json
from collections import UserDict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.config.request import ModelRequest
from tokentilt.core.notes import Note
from tokentilt.readers.columns import Wanted
from tokentilt.readers.tables import Format
from tokentilt.readers.texts import from_file, from_python
from tokentilt.report.notes import in_words

TEXTS = ["The soup was good.", "A dull novel."]
OTHERS = ["We ate it all.", "Nobody read it."]
LABELS = ["pos", "neg"]
SINGLES = [(text,) for text in TEXTS]
PAIRS = list(zip(TEXTS, OTHERS, strict=True))
LETTER = (
    "We came to the inn late in the evening and were\nshown to a table by the door where the soup that\n"
    "they brought us was cold. The next day we left.\n"
)


def read(given, **options):
    return from_python(given, ModelRequest.parse({"model": None, **options}))


def segments(given, **options):
    found = read(given, **options)
    return [document.segments for document in found.documents if document.instance in found.kept]


def predict(texts):
    return [[0.2, 0.8] if "good" in text else [0.7, 0.3] for text in texts]


COLUMNS = [
    ({"review": TEXTS, "label": LABELS}, SINGLES),
    ({"label": [1, 0], "review": TEXTS}, SINGLES),
    ({"text": TEXTS, "mood": LABELS}, SINGLES),
    ({"said": TEXTS, "Sentiment": LABELS}, SINGLES),
    ({"said": TEXTS, "stars": ["5", "1"]}, SINGLES),
    ({"said": TEXTS, "user_id": ["a b", "c d"]}, SINGLES),
    ({"id": ["a", "b"], "Review Text": TEXTS, "shop": ["x", "y"]}, SINGLES),
    ({"hypothesis": OTHERS, "premise": TEXTS, "label": LABELS}, PAIRS),
    ({"text_pair": OTHERS, "text": TEXTS}, PAIRS),
]


@pytest.mark.parametrize(("columns", "expected"), COLUMNS)
def test_every_kind_of_table_gives_the_same_texts(columns, expected, tmp_path):
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_json(tmp_path / "t.json")
    tables = [frame, columns, UserDict(columns), frame.to_dict("records"), frame.to_dict(), pa.table(columns)]
    if not {"stars", "user_id"}.isdisjoint(columns):  # no usual name tells columns from ids
        tables = [frame, frame.to_dict("records"), frame.to_dict(), pa.table(columns)]
    for table in [*tables, frame.to_dict("index"), tmp_path / "t.json"]:
        assert segments(table) == expected
    if "user_id" not in columns:
        assert segments(tmp_path / "t.csv") == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (TEXTS[0], SINGLES[:1]),
        (iter(TEXTS), SINGLES),
        (np.array(TEXTS), SINGLES),
        (np.array(PAIRS), PAIRS),
        (pd.Series(PAIRS), PAIRS),
        (pd.DataFrame(PAIRS), PAIRS),
        (pd.DataFrame({"query": TEXTS, "document": OTHERS, "id": [1, 2]}), PAIRS),
        ([TEXTS[0], PAIRS[1]], [SINGLES[0], PAIRS[1]]),
        ({"text": TEXTS[0], "label": "pos"}, SINGLES[:1]),
        ({"r1": PAIRS[0], "r2": PAIRS[1]}, PAIRS),
        ([" Spaces stay. ", '["So do", "brackets."]'], [(" Spaces stay. ",), ('["So do", "brackets."]',)]),
    ],
)
def test_lists_pairs_and_single_texts(given, expected):
    assert segments(given) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.DataFrame([["good", "bad"]], columns=["text", "text"]), "two columns named 'text'"),
        (pd.DataFrame({"text": TEXTS, "title": OTHERS}), "may be a pair.*`text_pair`"),
        (pd.DataFrame({"said": TEXTS, "mood": LABELS}), "may be a pair.*`text_pair`"),
        (pd.DataFrame({"a": TEXTS, "b": OTHERS, "c": OTHERS}), "any of 'a', 'b', 'c'.*`text`"),
        (pd.Series([str(TEXTS), str(OTHERS)]), "is a list.*--unit passage"),
        (pd.DataFrame({"text": [text.split() for text in TEXTS]}), "is a list.*--unit passage"),
        (list(zip(TEXTS, LABELS, strict=True)), "a class in each.*`labels`"),
        ({"train": TEXTS, "test": OTHERS}, "lists under train, test"),
        ({"train": TEXTS, "test": OTHERS, "label": LABELS}, "splits train, test"),
        ({"train": pd.DataFrame(PAIRS)}, "splits train"),
        ("reviews.csv", r"Path\('reviews.csv'\)"),
        ([1, 2], "Text 0: 1 is .*a number"),
        ([], "no text"),
        ([(TEXTS[0], 1)], "Text 0: 1 is .*`labels`"),
        ([{"text": TEXTS[0], "text_pair": OTHERS}], "Only `text` takes a list"),
        ([pd.DataFrame({"text": TEXTS})], "whole DataFrame"),
        ([{"text": pd.DataFrame(PAIRS)}], "where a text should be"),
        ({"intro": TEXTS[0], "body": TEXTS[1], "outro": OTHERS[0]}, "one record or the ids"),
        (pd.Series(TEXTS, ["review", "review 2"]), "one record or the ids"),
        ({"review": TEXTS[0], "review 2": TEXTS[1]}, "one record or the ids"),
        ({"a": TEXTS[0], "b": PAIRS[1]}, "one record or the ids"),
    ],
)
def test_what_can_be_read_in_two_ways_or_in_none_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        read(given, classes=["neg", "pos"])


def test_a_row_that_cannot_be_read_is_counted_and_the_others_keep_their_labels_and_ids():
    texts = {"a": TEXTS[0], "b": 7, "c": None, "d": TEXTS[1]}
    labels = {"d": "neg", "c": "neg", "b": "neg", "a": "pos"}
    with pytest.warns(UserWarning) as caught:
        rows = tokentilt.explain(predict, texts, ["occlusion"], labels=labels, classes=["neg", "pos"])
    assert [str(one.message)[:27] for one in caught] == [
        "1 of 4 rows cannot be read,",
        "1 of 4 texts are empty, and",
    ]
    found = rows[["instance", "id", "label"]].drop_duplicates().to_numpy().tolist()
    assert found == [[0, "a", 1], [3, "d", 0]]


@pytest.mark.parametrize(("names", "expected"), [(["pos", "neg"], [1, 0]), (["no", "yes"], [0, 1])])
def test_a_hugging_face_dataset_names_its_labels_if_the_model_has_those_names(names, expected):
    import datasets

    features = datasets.Features(sentence=datasets.Value("string"), label=datasets.ClassLabel(names=names))
    dataset = datasets.Dataset.from_dict({"sentence": TEXTS, "label": [0, 1]}, features)
    rows = tokentilt.explain(predict, dataset, ["occlusion"], classes=["neg", "pos"])
    assert rows.groupby("instance")["label"].first().tolist() == expected
    assert segments(dataset["sentence"]) == SINGLES
    with pytest.raises(InputError, match="splits test"):
        read(datasets.DatasetDict(test=dataset))


@pytest.fixture
def explain_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text("def predict(texts):\n    return [[0.5, 0.5]] * len(texts)\n")

    def run(*words):
        command = ["explain", "model.py:predict", *words, "--unit", "sentence", "--out", "rows.csv"]
        CliRunner().invoke(app, command, catch_exceptions=False)
        return pd.read_csv("rows.csv")

    return run


def test_a_folder_is_its_documents(explain_command):
    Path("tickets/old").mkdir(parents=True)
    Path("tickets/a.txt").write_text(LETTER)
    Path("tickets/old/b.md").write_text(TEXTS[1], "utf-16")
    Path("tickets/.hidden.txt").write_text(TEXTS[0])
    Path("tickets/logo.png").write_bytes(b"\x89PNG")
    assert explain_command("tickets")["id"].tolist() == ["a.txt", "a.txt", "old/b.md"]
    assert segments(Path("tickets")) == [(LETTER.strip(),), (TEXTS[1],)]
    assert read(Path("tickets")).notes == [Note("other_files", count=1, first="logo.png")]
    Path("tickets/train.jsonl").write_text(json.dumps({"text": TEXTS[0]}))
    with pytest.raises(InputError, match=r"holds a table.*train.jsonl"):
        read(Path("tickets"))


def test_a_wrapped_document_is_not_read_line_by_line_unasked(explain_command):
    Path("letter.txt").write_text(LETTER)
    with pytest.raises(InputError, match=r"--separator.*`document`.*`lines`"):
        read(Path("letter.txt"))
    assert explain_command("letter.txt", "--separator", "document")["instance"].tolist() == [0, 0]
    assert explain_command("letter.txt", "--separator", "lines")["instance"].tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize("name", ["review", "feedback", None])
@pytest.mark.parametrize("index", [[0, 1, 2, 3], [7, 2, 5, 0], ["r1", "r2", "r3", "r4"]])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_the_index_that_pandas_writes_is_no_text_and_its_header_no_title(name, index, suffix, tmp_path):
    series = pd.Series(TEXTS + OTHERS, index, name=name)
    path = tmp_path / f"t.{suffix}"
    series.to_csv(path) if suffix == "csv" else series.to_excel(path)
    for form, wanted in [(Format(), Wanted()), (Format(header=True), Wanted(text=name or "0"))]:
        found = from_file(path, form, wanted)
        assert [document.segments[0] for document in found.documents] == TEXTS + OTHERS
        assert [note.code for note in found.shown_notes] == ["file_read"]


def test_a_numbered_header_keeps_its_names_beside_an_index(tmp_path):
    pd.DataFrame(PAIRS).to_csv(tmp_path / "t.csv")
    found = from_file(tmp_path / "t.csv", Format(), Wanted(text="0", text_pair="1"))
    assert [document.segments for document in found.documents] == PAIRS


def test_a_first_text_without_its_label_is_no_header(tmp_path):
    (tmp_path / "t.csv").write_text(",Great\n1,It was cold.\n0,It was hot.\n1,We left.\n0,We sat.\n")
    assert segments(tmp_path / "t.csv")[0] == ("Great",)


def test_a_row_is_a_record():
    frame = pd.DataFrame({"text": TEXTS, "label": LABELS}, ["a", "b"])
    for rows in ([row for _, row in frame.iterrows()], frame.itertuples()):
        found = read(rows)
        assert [(one.id, *one.segments) for one in found.documents] == list(zip("ab", TEXTS, strict=True))
        assert found.labels == LABELS
    assert segments(frame.itertuples(index=False)) == SINGLES
    assert segments(pd.DataFrame(PAIRS).itertuples(index=False)) == PAIRS
    assert segments(frame.iloc[0]) == SINGLES[:1] and read(frame.iloc[0]).labels == LABELS[:1]


DATES = ["2024-01-01 00:00:00", "2024-01-02 10:30:00"]


@pytest.mark.parametrize("more", [{}, {"label": LABELS}, {"label": [0, 1], "id": ["a", "b"]}])
@pytest.mark.parametrize(
    ("columns", "chosen", "is_told"),
    [
        ({"query": TEXTS, "document": OTHERS}, ["query", "document"], True),
        ({"query": TEXTS, "document": OTHERS, "score": [0.5, 2]}, ["query", "document"], True),
        ({"q1": TEXTS, "q2": OTHERS}, ["q1", "q2"], True),
        ({"feedback": TEXTS, "created_at": DATES}, ["feedback"], True),
        ({"评论": ["汤很冷", "很好吃"], "created_at": DATES}, ["评论"], True),
        ({"text": TEXTS, "title": OTHERS, "stars": [1, 5]}, ["text"], True),
        ({"text": TEXTS, "stars": [1, 5]}, ["text"], False),
        ({"text": TEXTS, "text_pair": OTHERS}, ["text", "text_pair"], False),
        ({"review": TEXTS}, ["review"], False),
        ({"text": TEXTS, "hypothesis": OTHERS}, None, False),
        ({"review": TEXTS, "title": OTHERS}, None, False),
        ({"query": ["soup", "soup"], "document": OTHERS}, None, False),
        ({"feedback": TEXTS, "product": ["Blue kettle", "Red pan"]}, None, False),
        ({"评论": ["汤很冷", "很好吃"], "user": ["Ana Roig", "Tova Berg"]}, None, False),
    ],
)
def test_a_pair_needs_evidence_and_a_guess_is_told(columns, chosen, is_told, more):
    frame = pd.DataFrame(columns | more)
    if chosen is None:
        with pytest.raises(InputError, match="may be a pair"):
            read(frame)
        return
    assert segments(frame) == list(frame[chosen].itertuples(index=False, name=None))
    notes = read(frame).notes
    assert [note.values["columns"] for note in notes] == ([chosen] if is_told else [])
    assert all(repr(chosen[0]) in in_words(note) for note in notes)


def test_a_dataset_in_the_format_of_a_table_is_read_as_any_other():
    import datasets

    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": [0, 1]})
    assert segments(dataset.with_format("pandas")) == segments(dataset.with_format("arrow")) == SINGLES


def test_a_row_with_no_value_for_a_slot_is_skipped_and_counted():
    frame = pd.DataFrame({"text": TEXTS + OTHERS, "topic": ["soup", None, "", np.nan]})
    found = read(frame, prompt="{topic}: {text}", classes=LABELS)
    assert found.kept == {0, 2}
    assert [(note.code, note.values["count"]) for note in found.notes] == [("unreadable_rows", 2)]


def labels_of(texts, labels, classes=("neg", "pos")):
    rows = tokentilt.explain(predict, texts, ["occlusion"], labels=labels, classes=list(classes))
    return rows.groupby("instance")["label"].first().tolist()


def test_labels_whose_index_has_another_order_are_refused():
    texts = pd.Series(TEXTS).sort_values()
    labels = pd.Series(LABELS)
    with pytest.raises(InputError, match="another order"):
        labels_of(texts, labels)
    assert labels_of(texts, labels.loc[texts.index]) == [0, 1]
    assert labels_of(texts, labels.to_numpy()) == [1, 0]


def test_true_is_the_second_of_two_classes_unless_their_names_say_otherwise():
    assert labels_of(TEXTS, [True, False]) == [1, 0]
    assert labels_of(TEXTS, [True, False], ["true", "false"]) == [0, 1]
    for classes in (["yes", "no"], ["toxic", "not toxic"]):
        with pytest.raises(InputError, match="none of the classes"):
            labels_of(TEXTS, [True, False], classes)


@pytest.mark.parametrize("flag", ["text", "text_pair", "label"])
def test_a_flag_that_names_a_column_says_what_python_has_instead(flag):
    with pytest.raises(InputError, match=f"only a flag.*in Python.*`{flag}`"):
        read(TEXTS, **{flag: "context"})
