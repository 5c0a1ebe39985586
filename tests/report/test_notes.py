"""Notes are codes with values. One module words them, and a result holds both forms."""

import ast
import inspect
import json
from string import Formatter

import pytest
from running import ROOT

import tokentilt
from tokentilt.core.notes import Note
from tokentilt.datasets.splits import Splits
from tokentilt.report import page
from tokentilt.report.notes import WORDINGS, in_words
from tokentilt.store import migrations
from tokentilt.store.metadata import Metadata

STORED = ROOT / "tests/stored/0567889"


def notes_in_the_source():
    """Yield the code of each `Note("code", ...)` in the package, and the names of its values."""
    for file in (ROOT / "src").rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)) if "Note(" in source else ():
            is_note = isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Note"
            if is_note and isinstance(node.args[0], ast.Constant):
                yield node.args[0].value, {keyword.arg for keyword in node.keywords}


def names_in(wording):
    if callable(wording):
        return set(inspect.signature(wording).parameters)
    return {name for _, name, _, _ in Formatter().parse(wording) if name}


def test_every_code_has_a_wording_of_its_values_and_every_wording_is_used():
    made = list(notes_in_the_source())
    assert {code for code, _ in made} == set(WORDINGS)
    for code, names in made:
        assert names == names_in(WORDINGS[code]), code


def test_the_subjects_come_first_from_the_widest():
    note = Note("dropped_empty", count=2).about("train").about("reviews")
    assert in_words(note) == "reviews: train: 2 rows dropped, empty."


@pytest.mark.parametrize(
    ("note", "start", "end"),
    [
        (
            Note("texts_too_long", count=1, total=1, share=0.25, limit=1024, windows_apply=False),
            "The text is longer than the 1,024 tokens",
            "so 25% of it goes unread.",
        ),
        (
            Note("units_too_long", count=2, total=9, share=0.5, limit=64, unit="paragraph"),
            "2 of 9 texts have a paragraph that is longer",
            "on average 50% of such a text goes unread. Windows of a smaller `unit` read it all.",
        ),
        (Note("incomplete_replies", total=9, bounded=2, unsure=0), "In 2 of 9 replies", "1 point."),
        (Note("incomplete_replies", total=9, bounded=0, unsure=3), "In 3 of 9", "begin differently."),
    ],
)
def test_a_wording_follows_its_values(note, start, end):
    assert in_words(note).startswith(start) and in_words(note).endswith(end)


def test_a_result_holds_its_notes_as_sentences_and_as_codes(tmp_path):
    def model(texts):
        return [[0.2, 0.8] if "good" in text else [0.6, 0.4] for text in texts]

    with pytest.warns(UserWarning, match="1 of 3 texts are empty") as caught:
        rows = tokentilt.explain(model, ["good soup", "", "cold soup"], ["occlusion"])
    assert caught[0].filename == __file__
    tokentilt.analyse(rows, resamples=100).save(tmp_path)
    stored = json.loads((tmp_path / "tables/analysis.json").read_text())["about"]
    loaded = tokentilt.load(tmp_path)
    for record in (rows.attrs["tokentilt"], stored, loaded.about):
        assert record["notes"] == ["1 of 3 texts are empty, and were skipped."]
        assert record["coded_notes"] == [{"code": "empty_texts", "values": {"count": 1, "total": 3}}]
    assert loaded.metadata.notes == [Note("empty_texts", count=1, total=3)]


def test_a_released_sentence_becomes_a_note_that_holds_it():
    sentence = "Read 72 texts from the column 'text' of reviews.csv. The first is 'the house was fine.'."
    for result in (tokentilt.load(STORED / "audit"), tokentilt.load(STORED / "reliance")):
        assert result.metadata.notes == [Note("released_sentence", sentence=sentence)]
        assert result.about["notes"] == [sentence]
    (note,) = migrations.notes_of_dataset({"notes": ["train: 2 rows dropped, {empty}"]})
    assert in_words(note.about("reviews")) == "reviews: train: 2 rows dropped, {empty}."


def test_a_datasets_notes_are_stored_with_it(tmp_path):
    splits = Splits.load(STORED / "results/datasets/reviews.parquet")
    splits.notes = [Note("dropped_long", count=2, max_words=9).about("test")]
    splits.save(tmp_path / "a.parquet", "key")
    assert Splits.load(tmp_path / "a.parquet").notes == splits.notes


@pytest.mark.parametrize("code", ["of_a_later_release", "empty_texts"])
def test_a_result_opens_with_a_code_or_values_that_are_not_known(code):
    result = tokentilt.load(STORED / "audit")
    stored = result.about | {"coded_notes": [{"code": code, "values": {"turns": 14}}]}
    result.metadata = Metadata.model_validate(migrations.upgrade_metadata(stored))
    assert result.about["coded_notes"] == stored["coded_notes"]
    assert code in result.about["notes"][0] and code in page.render(result)
