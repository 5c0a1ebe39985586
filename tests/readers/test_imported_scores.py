"""Scores computed elsewhere are checked alike in a CSV file, a parquet file and a DataFrame."""

import numpy as np
import pandas as pd
import pytest
from planted import rows_from

import tokentilt
from tokentilt import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.importing import describe_scores, read_attributions
from tokentilt.readers.rows import complete
from tokentilt.readers.tables import Format
from tokentilt.store.attributions import SCHEMA
from tokentilt.store.records import RowsMetadata


def scores(texts=12, **columns):
    return rows_from({"theirs": np.random.default_rng(0).random((1, texts, 4))}, **columns)


@pytest.fixture(params=["csv", "parquet", "frame"])
def imported(request, tmp_path):
    def load(rows):
        if request.param == "frame":
            return complete(rows, [])
        getattr(rows, f"to_{request.param}")(tmp_path / f"a.{request.param}", index=False)
        return read_attributions([tmp_path / f"a.{request.param}"], Format())

    return load


@pytest.mark.parametrize(
    ("label", "predicted"),
    [
        (["negative", "positive"], ["NEGATIVE", " Positive"]),
        ([0, 1], ["LABEL_0", "LABEL_1"]),
        (["0.0", "1.0"], [False, True]),
    ],
)
def test_classes_are_matched_as_labels_are(imported, label, predicted):
    rows = imported(scores(label=label * 6, predicted=predicted * 5 + predicted[::-1]))
    assert (rows["label"] == rows["predicted"]).mean() == 10 / 12 and rows["label"].nunique() == 2


def test_accuracy_ignores_spelling_and_unlabelled_texts():
    rows = scores(label=["no", "yes", "-1"] * 4, predicted=["NO", "YES", "NO"] * 4)
    result = tokentilt.analyse(rows, resamples=100)
    assert result.models[["accuracy", "n"]].to_numpy().tolist() == [[1, 8]]
    assert set(result.bias["subset"]) == {"all", "no", "yes"}


@pytest.mark.parametrize(("label", "predicted"), [(["neg", "pos"], [0, 1]), ([1, 2], [0, 1])])
def test_classes_that_cannot_be_matched_are_refused(imported, label, predicted):
    with pytest.raises(InputError, match="Name the classes alike"):
        imported(scores(24, label=label * 12, predicted=predicted * 12))


def test_one_wrong_prediction_is_no_mismatch(imported):
    assert imported(scores(1, label=0, predicted=1))[["label", "predicted"]].iloc[0].tolist() == [0, 1]


def test_every_column_of_numbers_or_flags_is_checked(imported):
    names = {"instance", "seed", "group", "segment", "label", "predicted", "target"}
    for name in [field.name for field in SCHEMA if field.type != "string" and field.name not in names]:
        with pytest.raises(InputError, match=f"row [12]: the {name} 'soup' is no"):
            imported(scores().assign(**{name: "soup"}))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"design": "shuffled"}, "the design 'shuffled' is none of natural"),
        ({"word": 0.5}, "the word '0.5' is no whole number"),
        ({"special": 2}, "the special '2' is not true or false"),
        ({"completeness_gap": 0.1}, "output_change"),
        ({"method": ["theirs"] * 47 + [" "]}, "the method '.?' is missing"),
    ],
)
def test_other_faults_of_a_column_are_named(imported, columns, message):
    with pytest.raises(InputError, match=message):
        imported(scores().assign(**columns))


def test_false_written_as_text_is_false(imported):
    assert not imported(scores(special="False"))["special"].any()


def test_a_total_is_no_method(tmp_path):
    clean = scores().drop(columns="seed").to_csv(index=False)
    (tmp_path / "a.csv").write_text(clean + "Total,264,72,,25.1\n")
    read = read_attributions([tmp_path / "a.csv"], Format())
    assert (
        describe_scores(read)
        == "Read 48 scores of 12 texts, by 'theirs'. The first starts 'w0x0 w0x1 w0x2 w0x3'."
    )
    total = Note("title_row", row=50, content="Total, 264, 72, 25.1")
    assert RowsMetadata.of(read).notes == [total.about("a.csv")]
    (tmp_path / "a.csv").write_text(clean + "Gesamt,264,72,,25.1\n")
    with pytest.raises(InputError, match=r"Gesamt.*seems to be a total"):
        read_attributions([tmp_path / "a.csv"], Format())


def test_the_limit_on_classes_holds():
    assert complete(scores(1000, label=range(1000)), [])["label"].nunique() == 1000
    with pytest.raises(InputError, match="1001 classes, and the limit is 1,000"):
        tokentilt.analyse(scores(1001, label=range(1001)))


def test_among_many_classes_only_large_ones_get_rows_and_these_are_as_on_their_own():
    rows = scores(100, label=[0] * 20 + [1 + n // 2 for n in range(80)])  # 400 word types: a sparse axis
    bias = tokentilt.analyse(rows, resamples=100).bias
    alone = tokentilt.analyse(rows[rows["label"] == 0], resamples=100).bias
    assert set(bias["subset"]) == {"all", "0"}
    values = ["value", "chance", "excess", "ci_low", "ci_high", "p_value"]
    pd.testing.assert_frame_equal(
        *(table.loc[table["subset"] == "0", values].reset_index(drop=True) for table in (bias, alone))
    )
