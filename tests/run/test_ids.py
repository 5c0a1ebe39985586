"""A user's own ids come back on every row, whatever was skipped or stored."""

import pandas as pd
import pytest
from reviews import WEIGHTS, counting
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app

TEXTS = ["fine0x soup", "", "poor0x soup"]


@pytest.mark.parametrize(
    ("texts", "ids"),
    [
        (pd.Series(TEXTS, [7, 3, 5]), ["7", "5"]),
        (pd.DataFrame({"text": TEXTS}, ["a", "b", "c"]), ["a", "c"]),
        (pd.DataFrame({"review": TEXTS, "id": ["007", "x", "NA"]}, [4, 5, 6]), ["007", "NA"]),
        (pd.Series(TEXTS, pd.MultiIndex.from_product([["shop"], [1, 2, 3]])), ["shop/1", "shop/3"]),
        ([{"text": text, "id": 10 + number} for number, text in enumerate(TEXTS)], ["10", "12"]),
    ],
)
def test_from_an_index_or_a_column(texts, ids):
    with pytest.warns(UserWarning, match="1 of 3 texts are empty"):
        rows = tokentilt.explain(counting(WEIGHTS), texts, ["occlusion"])
    assert rows["id"].tolist() == tokentilt.by_word(rows)["id"].tolist() == [ids[0], ids[0], ids[1], ids[1]]
    assert f"Text {ids[1]}: predicted" in repr(tokentilt.show(rows))


def test_stored_scores_get_the_ids_of_the_call_that_reuses_them(bert_folder, tmp_path, monkeypatch):
    tokentilt.explain(bert_folder, pd.Series(["the soup"], ["old"]), ["occlusion"], work_folder=tmp_path)
    monkeypatch.setattr("tokentilt.run.explaining.explain_shard", None)
    rows = tokentilt.explain(
        bert_folder, pd.Series(["the soup"], ["new"]), ["occlusion"], work_folder=tmp_path
    )
    assert set(rows["id"]) == {"new"}


def test_the_flag_and_the_page_s_title(bert_folder, tmp_path):
    (tmp_path / "t.csv").write_text("ticket,body\n<T-1>,the soup was dull\nT-2,the novel was good\n")
    command = ["explain", bert_folder, tmp_path / "t.csv", "--id", "Ticket", "--out", tmp_path / "page.html"]
    CliRunner().invoke(app, [*map(str, command)], catch_exceptions=False)
    page = (tmp_path / "page.html").read_text()
    assert "Text &lt;T-1&gt;" in page and "tiny-bert on t.csv" in page
