"""Verdicts, the page, and what a result stores."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from planted import one, picking, rows_from
from running import ROOT

import tokentilt
from tokentilt import InputError
from tokentilt.config.study import Analysis
from tokentilt.reduction import Reduction
from tokentilt.report.summary import summaries
from tokentilt.store import tables
from tokentilt.store.metadata import RunMetadata

HOSTILE = "=cmd|<b>&$x^_{\\}%#"


def planted(texts=300, **columns):
    rng = np.random.default_rng(0)
    tilted = np.where(rng.random((2, texts)) < 0.4, 0, rng.integers(10, size=(2, texts)))
    scores = {
        "fair": rng.random((2, texts, 10)),
        "tilted": picking(tilted, 10) + 0.1 * rng.random((2, texts, 10)),
    }
    scores |= {"noise": rng.random((2, texts, 10)), "random": rng.random((2, texts, 10))}
    rows = rows_from(scores, list(rng.choice(list("abcdef"), (texts, 10))), **columns)
    return rows.assign(magnitude=np.where(rows["method"] == "noise", 1e8, 1))


def verdicts(result):
    return result.scorecard.set_index("method")["verdict"].to_dict()


def test_a_skew_is_bias_where_order_means_nothing_and_else_a_preference():
    expected = {"fair": "no bias found", "noise": "fails checks", "random": "control"}
    assert verdicts(tokentilt.analyse(planted(design="artificial"))) == {**expected, "tilted": "biased"}
    assert verdicts(tokentilt.analyse(planted())) == {**expected, "tilted": "preference"}


def test_a_summary_tells_a_favoured_distance_from_a_favoured_position():
    rng = np.random.default_rng(0)
    span = rng.integers(20, size=300)
    beside = picking([span ^ 1], 20) + 0.1 * rng.random((1, 300, 20))
    rows = rows_from({"beside": beside, "first": picking([np.where(span, 0, 19)], 20)})
    rows["distance"] = np.abs(rows["position"] - span[rows["instance"]])
    rows["special"] = rows["distance"] == 0
    assert summaries(tokentilt.analyse(rows))[0].position_biases == (
        "The top tokens of beside favour some distances from the explained span. "
        "The top tokens of first favour some positions in the text."
    )


def test_opposite_skews_in_two_classes_do_not_cancel():
    label = np.arange(200) % 2
    picks = np.arange(200) // 2 % 5 + 5 * label  # each class keeps to its own half, and the total is even
    result = tokentilt.analyse(
        rows_from({"halves": picking([picks], 10)}, label=label, design="shuffled_words")
    )
    assert one(result.bias, axis="position", metric="agg")["value"] == 0
    row = one(result.scorecard, method="halves")
    assert row["verdict"] == "biased" and row["position_detail"].startswith("in class")


def test_a_bias_of_one_class_names_it_also_beside_the_models_own():
    label = np.arange(200) % 2
    picks = np.arange(200) // 2 % 5 + 5 * label
    rows = rows_from({"halves": picking([picks], 10)}, label=label, design="shuffled_words")
    even = rows_from({"": picking([np.arange(200) // 2 % 10], 10)}, dataset="data", model="model")
    reference = even.rename(columns={"score": "value"}).assign(metric="reference")
    result = Reduction(Analysis(resamples=500), RunMetadata(), tests=reference).of([rows])
    row = one(result.scorecard, method="halves")
    assert row["skew_axis"] == "third"  # and not the position that the test of bias alone names
    assert row[["skew_class", "skew_direction", "skew_category"]].tolist() == ["0", "favours", "first"]
    assert row["position_detail"].startswith("in class “0”, 60%")


@pytest.mark.slow
def test_the_probe_decides_and_the_twin_names_the_cause():
    natural, probe = (
        planted(dataset="d", model="model"),
        planted(dataset="d-shuffled", model="model", design="shuffled_words"),
    )
    swapped = probe.replace({"method": {"fair": "tilted", "tilted": "fair"}})
    result = tokentilt.analyse(pd.concat([natural.assign(design="natural"), swapped]))
    assert (verdicts(result)["tilted"], verdicts(result)["fair"]) == ("no bias found", "biased")
    assert "may be real signal" in one(result.scorecard, method="tilted")["position_detail"]
    for twin, cause in ((probe, "the method's own"), (swapped, "comes from the model")):
        card = tokentilt.analyse(pd.concat([probe, twin.assign(model="model-blind")])).scorecard
        assert cause in one(card, model="model", method="tilted")["position_detail"]


def test_no_bias_found_comes_with_its_power_and_too_few_texts_are_inconclusive():
    many, few = (one(tokentilt.analyse(planted(texts)).scorecard, method="fair") for texts in (300, 12))
    assert 0 < many["detectable"] < 0.15 and f"{many['detectable']:.2f}" in many["position_detail"]
    assert few["verdict"] == "inconclusive"


@pytest.mark.parametrize(("gain", "advice"), [(0.49, "fine"), (0.1, "avoid")])
def test_faithfulness_decides_between_methods_and_agreement_does_not(gain, advice):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 1, 200, 8))
    rows = rows_from({"a": first, "b": second, "copy-of-b": second})
    cell = {
        "dataset": "data",
        "model": "model",
        "metric": "aopc_comprehensiveness",
        "chance": 0.0,
        "instance": range(200),
    }
    gains = {"a": 0.5, "b": gain, "copy-of-b": 0}
    deletions = pd.concat(
        pd.DataFrame({**cell, "method": m, "value": g + np.tile([-0.2, 0.2], 100)}) for m, g in gains.items()
    )
    result = Reduction(Analysis(), RunMetadata(), None, deletions).of([rows])
    assert summaries(result)[0].use[0] == "Use a."
    assert one(result.scorecard, method="b")["advice"] == advice


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rows = planted(60, label=np.tile(["NA", "007"], 30), model="../..")
    rows = rows.replace(
        {"method": {"fair": HOSTILE}, "token": {"a": "<script>alert(1)</script>", "b": "-", "c": "'"}}
    )
    result, folder = tokentilt.analyse(rows, js_base="e"), tmp_path_factory.mktemp("saved") / "out"
    result.save(folder)
    return result, folder


def test_a_saved_result_loads_whole(saved, tmp_path):
    result, folder = saved
    loaded = tokentilt.load(folder)
    for name in tables.COLUMNS:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name), obj=name)
    assert len(loaded.attributions) == len(result.attributions) and loaded.verdict == result.verdict
    assert len(list((folder / "attributions").rglob("*.parquet"))) == 8 and os.listdir(folder.parent) == [
        "out"
    ]
    assert set(loaded.bias["subset"]) == {"all", "NA", "007"}
    assert loaded._repr_html_().startswith('<iframe srcdoc="')


def test_a_failed_check_stands_beside_every_number(saved):
    result, folder = saved
    for table in (result.bias, result.distributions, result.scorecard):
        assert ((table["method"] == "noise") == (table["failed_checks"] == "numerical_noise")).all()
    involved = result.agreement[["method_a", "method_b"]].eq("noise").any(axis=1)
    assert (involved == (result.agreement["failed_checks"] == "noise: numerical_noise")).all()
    for line in (folder / "tables/kamp_table1.md").read_text().splitlines():
        assert "| noise |" not in line or "†" in line
    assert "no measure of quality" in (folder / "tables/neely_table2.tex").read_text()


def test_users_text_stays_text(saved):
    folder = saved[1]
    assert "<script" not in (folder / "report.html").read_text()
    unbroken = (folder / "tables/kamp_table1.tex").read_text().replace("\\\\", "")
    assert (
        r"=cmd\textbar{}\ensuremath{<}b\ensuremath{>}\&\$x\textasciicircum{}\_\{\textbackslash{}\}\%\#"
        in unbroken
    )
    for file in (folder / "tables").glob("*.csv"):
        cells = pd.read_csv(file, dtype=str, header=None, keep_default_na=False).stack()
        assert not cells.str.match(r"\s*([=+@]|-(?![\d.]))").any(), file


def test_output_that_is_not_ours_is_never_overwritten(saved, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="tokentilt did not write it"):
        saved[0].save(tmp_path)
    assert os.listdir(tmp_path) == ["report.html"] and (tmp_path / "report.html").read_text() == "mine"


def test_a_later_format_is_refused(saved, tmp_path):
    record = shutil.copytree(saved[1], tmp_path / "copy") / "tables/analysis.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": 99}))
    with pytest.raises(InputError, match="Upgrade tokentilt"):
        tokentilt.load(tmp_path / "copy")


def test_what_format_version_1_stored_still_opens():
    result = tokentilt.load(ROOT / "tests/stored/version-1")
    again = tokentilt.analyse(result.attributions, resamples=100)
    np.testing.assert_allclose(again.bias["value"], result.bias["value"], atol=1e-9)
    assert len(result.bias) and "vanilla_grad" in result.verdict
