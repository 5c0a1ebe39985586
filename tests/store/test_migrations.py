"""Results of earlier releases are brought into today's shape once, when they are read."""

import json
import shutil

import pandas as pd
import pytest
from running import ROOT

import tokentilt
from tokentilt.analysis.advice import Code
from tokentilt.report.record import about
from tokentilt.report.summary import summaries
from tokentilt.store import migrations, table_migrations, tables
from tokentilt.store.files import DamagedFileError
from tokentilt.store.metadata import Metadata
from tokentilt.store.results import read_tables, write_tables

STORED = ROOT / "tests/stored"
RESULTS = sorted(file.parents[1] for file in STORED.rglob("analysis.json"))
RELIANCES = sorted(file.parents[1] for file in STORED.rglob("reliance.json"))


def name_of(folder):
    return str(folder.relative_to(STORED))


def stored_about(folder, file="analysis.json"):
    return json.loads((folder / "tables" / file).read_text())["about"]


def assert_holds(loaded, stored):
    """Check that plain data has all of `stored`, beside any keys that were added."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(loaded[key], value)
    elif isinstance(stored, list):
        for own, value in zip(loaded, stored, strict=True):
            assert_holds(own, value)
    else:
        assert loaded == stored


@pytest.mark.parametrize("folder", [*RESULTS, *RELIANCES], ids=name_of)
def test_about_is_plain_data_with_all_that_was_stored(folder):
    stored = stored_about(folder, "analysis.json" if folder in RESULTS else "reliance.json")
    assert_holds(json.loads(json.dumps(tokentilt.load(folder).about)), stored)


@pytest.mark.parametrize("folder", RESULTS, ids=name_of)
def test_an_upgraded_result_is_the_same_when_saved_and_read_again(folder, tmp_path):
    first = read_tables(folder)
    write_tables(first, about(first.metadata), tmp_path)
    second = read_tables(tmp_path)
    assert second.metadata == first.metadata
    for name in tables.COLUMNS:
        pd.testing.assert_frame_equal(getattr(second, name), getattr(first, name), check_dtype=False)


def test_version_1_gets_its_roles_its_unit_and_codes():
    result = read_tables(STORED / "version-1-study/results")
    assert result.metadata.roles.shuffled_control_of("reviews") == "reviews-shuffled"
    assert result.metadata.units == {"reviews": 8, "reviews-shuffled": 8}
    assert {result.metadata.unit, *result.scorecard["unit"]} == {"token"}
    assert set(result.scorecard["advice_code"]) == {Code.UNCODED}
    assert result.scorecard["independent_n"].tolist() == result.scorecard["n"].tolist()


def test_the_examples_of_version_1_get_names_and_places():
    folder = STORED / "version-1-study/audit"
    examples = read_tables(folder).examples
    numbers = pd.read_csv(folder / "tables/examples.csv")["target"]
    assert examples["target"].tolist() == numbers.map({0: "negative", 1: "positive"}).tolist()
    assert examples["algorithm"].tolist() == examples["method"].tolist()
    for _, line in examples.groupby(["dataset", "instance", "method"]):
        assert line["place"].tolist() == list(range(len(line)))


def test_a_study_of_version_1_counts_each_triple_once():
    cells = [{"dataset": "causal", "model": "bert", "seed": 0, "method": "lime", "texts": 60}]
    stored = {"cells": cells, "notes": [], "designs": {"causal": "triples"}, "study": {}}
    assert migrations.upgrade_metadata(stored)["units"] == {"causal": 10}


def test_a_cell_of_version_1_gets_the_options_that_are_not_defaults():
    released = json.loads((STORED / "version-1-study/interface.json").read_text())["methods"]
    of_model = {"head": "softmax", "max_length": 64, "precision": "float32"}
    for name, defaults in released.items():
        options = {key: defaults[key] for key in defaults.keys() - {"instances", "datasets", "models"}}
        settings = options | of_model | {"method": name, "target": "predicted"}
        assert migrations.upgrade_cell({"settings": settings})["argument"] == {"method": name}
        for option in options:
            upgraded = migrations.upgrade_cell({"settings": settings | {option: "other"}})
            assert upgraded["argument"] == {"method": name, option: "other"}


def test_a_failed_check_of_the_model_becomes_a_finding_that_blocks():
    result = read_tables(STORED / "0567889/results")
    finding = result.findings.set_index("kind").loc["not_learned"]
    check = result.checks.query("check == 'learned' and dataset == 'reviews'").iloc[0]
    assert finding["evidence"] == check["detail"]
    assert result.diagnostics.query("blocks")["kind"].tolist() == ["not_learned"]
    assert (result.findings["headline"] + " " + result.findings["evidence"]).equals(result.findings["detail"])


def test_the_class_of_a_bias_is_taken_from_its_old_sentence():
    details = ["in class “very good”, 50% of its top tokens fall on position 1", "no text could be ranked"]
    card = tables.shaped("scorecard", [{"position_detail": detail} for detail in details])
    metadata = read_tables(STORED / "0567889/audit").metadata
    frames = table_migrations.upgrade_tables(
        {"scorecard": card}, metadata, {"format_version": 2, "about": {}}
    )
    assert frames["scorecard"]["skew_class"].tolist() == ["very good", ""]


def test_a_place_is_taken_from_its_old_words():
    words = ["position 1", "the stretch 0-10% of a text", "sentence 2", "the last third of a text"]
    words += ["the first token", "the last sentence", ""]
    places = [("position", "0"), ("position", "0-10%"), ("sentence", "2"), ("third", "last")]
    places += [("first_token", "first"), ("last_token", "last"), ("", "")]
    result = read_tables(STORED / "0567889/audit")
    stored = {
        "scorecard": tables.shaped("scorecard", {"skew_place": words}),
        "findings": tables.shaped("findings", {"kind": ["position", "word"], "subject": ["position 3"] * 2}),
    }
    frames = table_migrations.upgrade_tables(stored, result.metadata, {"format_version": 2, "about": {}})
    assert (
        list(zip(*(frames["scorecard"][name] for name in ("skew_axis", "skew_category")), strict=True))
        == places
    )
    assert frames["findings"][["axis", "category"]].to_numpy().tolist() == [["position", "2"], ["", ""]]


def test_caveats_on_answers_are_taken_from_old_notes():
    result = read_tables(STORED / "0567889/audit")
    notes = [
        "leaky: The model finds 3 of 48 given answers unlikely, and would hardly write them. For those, the "
        "scores explain a stand-in, and not whoever wrote the answer.",
        "other: The model had not finished 5 of 48 answers at their limit of tokens.",
    ]
    stored = stored_about(STORED / "0567889/audit") | {"notes": notes}
    result.metadata = Metadata.model_validate(migrations.upgrade_metadata(stored))
    assert summaries(result)[0].caveats == [notes[0].removeprefix("leaky: ")]
    (caveat,) = result.metadata.caveats_of("data", "other")
    assert (caveat.kind, caveat.count, caveat.total) == ("unfinished", 5, 48)


def test_misspelt_phrases_are_taken_from_old_sentences():
    stored = stored_about(STORED / "0567889/reliance", "reliance.json")
    stored["misspelt"] = ["No text has “tabel”. Did you mean “table”?"]
    assert migrations.upgrade_reliance_metadata(stored)["lookalikes"] == {"tabel": "table"}


def test_options_that_an_audit_only_named_are_marked():
    named_only = stored_about(STORED / "version-2/audit") | {"options": ["prompt"]}
    assert migrations.upgrade_metadata(named_only)["options_without_values"] == ["prompt"]
    assert read_tables(STORED / "0567889/audit").metadata.options_without_values == []


@pytest.mark.parametrize(("key", "value"), [("designs", None), ("units", {"data": "many"})])
def test_a_damaged_record_is_refused_with_its_file_and_key(key, value, tmp_path):
    folder = shutil.copytree(STORED / "version-1", tmp_path / "copy")
    about = stored_about(folder) | {key: value}
    about = {name: part for name, part in about.items() if part is not None}
    (folder / "tables/analysis.json").write_text(json.dumps({"format_version": 1, "about": about}))
    with pytest.raises(DamagedFileError, match=rf"analysis\.json is damaged .*{key}"):
        read_tables(folder)


@pytest.mark.parametrize(
    "scores, design, count",
    [({"n": 60}, "natural", 60), ({"n": 60}, "triples", 10), ({"n": 60, "independent_n": 4}, "triples", 4)],
)
def test_a_checkpoints_test_scores_have_a_count_of_independent_texts(scores, design, count):
    assert migrations.upgrade_test_scores(scores, design) == {"n": 60, "independent_n": count}
