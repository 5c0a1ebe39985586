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
from tokentilt.readers.texts import from_python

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
