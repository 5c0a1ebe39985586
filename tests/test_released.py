"""What each release promised: its calls, flags, keys and scores, and the work that it stored.

The results under stored/version-1-study and stored/version-2 were written by those releases, and are never
made again. stored/version-2/commands.txt has the commands behind its audits and its reliance results.
"""

import inspect
import json
import os
import shutil
from importlib import import_module

import pandas as pd
import pytest
import tiny
import typer
from running import ROOT, planned

import tokentilt
from tokentilt.cli import app
from tokentilt.methods import METHODS

FIRST, SECOND = ROOT / "tests/stored/version-1-study", ROOT / "tests/stored/version-2"
each_release = pytest.mark.parametrize("stored", [FIRST, SECOND], ids=["version 1", "version 2"])


def interface(stored):
    return json.loads((stored / "interface.json").read_text())


def of_each_release(part):
    released = [item for stored in (FIRST, SECOND) for item in interface(stored)[part].items()]
    return pytest.mark.parametrize(("name", "released"), released, ids=[name for name, _ in released])


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A copy of what the second release stored, as the working directory."""
    shutil.copytree(FIRST / "model", tmp_path / "copy/model")
    monkeypatch.chdir(shutil.copytree(SECOND, tmp_path / "copy", dirs_exist_ok=True))
    return tmp_path / "copy"


@of_each_release("calls")
def test_each_call_keeps_its_arguments_in_their_places(name, released):
    now = list(inspect.signature(getattr(tokentilt, name)).parameters.values())
    by_name = {parameter.name: parameter for parameter in now}
    for place, (argument, kind, default) in enumerate(released):
        parameter = by_name[argument]
        assert parameter.kind.name == kind
        assert kind != "POSITIONAL_OR_KEYWORD" or now[place] is parameter
        assert default is None or repr(parameter.default) == default
    known = {argument for argument, _, _ in released}
    assert all(new.default is not new.empty for new in now if new.name not in known)


@each_release
def test_the_public_names_stay_what_they_are_once_every_module_is_loaded(stored):
    """A folder of the package named like one of its functions would take that function's place."""
    for module in (ROOT / "src/tokentilt").iterdir():
        if module.name[0] != "_" and module.suffix in ("", ".py"):
            import_module(f"tokentilt.{module.stem}")
    assert set(interface(stored)["names"]) <= set(tokentilt.__all__)
    assert all(callable(getattr(tokentilt, name)) for name in tokentilt.__all__)


@of_each_release("flags")
def test_each_command_keeps_its_flags(name, released):
    parameters = typer.main.get_command(app).commands[name].params
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(released) <= flags


@each_release
def test_a_study_file_keeps_its_keys_and_each_method_its_defaults(stored):
    for place, keys in interface(stored)["keys"].items():
        module, section = place.split(".")
        assert set(keys) <= set(getattr(import_module(f"tokentilt.config.{module}"), section).model_fields)
    for name, defaults in interface(stored)["methods"].items():
        assert {key: METHODS[name].model_fields[key].default for key in defaults} == defaults


@each_release
def test_the_options_of_a_model_are_still_taken(stored):
    options = {"max_length": 9, "device": "cpu", "precision": "float32", "batch_tokens": 64}
    options |= {"classes": ["a", "b"], "allow_pickle": False, "trust_remote_code": False}
    options |= {"prompt": None, "chat_template": True, "hypothesis": None}
    options |= {"multi_label": True, "score": False, "fixed": None}
    released = {name: options[name] for name in interface(stored)["options"]}
    assert len(tokentilt.explain(FIRST / "model", tiny.TEXTS[:1], ["random"], **released)) == 9


def assert_same_rows(rows, pinned, tolerance):
    exact = [name for name in pinned if pinned[name].dtype.kind != "f"]
    pd.testing.assert_frame_equal(rows[exact], pinned[exact], check_dtype=False)
    for (method, instance), expected in pinned.groupby(["method", "instance"]):
        tiny.assert_close(tiny.scores(rows, method, instance), expected["score"].to_numpy(), tolerance)


@each_release
@pytest.mark.parametrize(("texts", "first"), [(tiny.TEXTS[:2], 0), (tiny.PAIRS[:1], 2)])
def test_every_method_keeps_its_scores_and_columns(stored, texts, first):
    rows = tokentilt.explain(FIRST / "model", texts, list(interface(stored)["methods"]))
    rows["instance"] += first
    pinned = pd.read_parquet(stored / "scores.parquet")
    assert_same_rows(rows, pinned[pinned["instance"].isin(rows["instance"])].reset_index(drop=True), 1e-3)


def test_a_function_keeps_its_scores():
    pinned = pd.read_parquet(SECOND / "scores-of-function.parquet")
    rows = tokentilt.explain(f"{SECOND}/words.py:predict", tiny.TEXTS, list(pinned["method"].unique()))
    pd.testing.assert_frame_equal(rows[list(pinned)], pinned, atol=1e-9)


@pytest.mark.parametrize(
    "folder",
    [FIRST / "results", FIRST / "audit", SECOND / "results", SECOND / "audit", SECOND / "audit-of-function"],
    ids=lambda folder: f"{folder.parent.name}/{folder.name}",
)
def test_a_stored_study_and_audit_open_whole(folder, tmp_path):
    result = tokentilt.load(folder)
    names = ["bias", "agreement", "faithfulness", "checks", "models", "scorecard"]
    if folder.parent == SECOND:
        names = json.loads((folder / "tables/analysis.json").read_text())["tables"]
    for name in names:
        stored = pd.read_csv(folder / "tables" / f"{name}.csv")
        assert len(stored) == len(getattr(result, name)) and set(stored) <= set(getattr(result, name))
        numbers = stored.dropna(axis=1, how="all").select_dtypes("number")
        pd.testing.assert_frame_equal(
            getattr(result, name)[list(numbers)].astype(float), numbers.astype(float)
        )
    assert len(result.bias) and len(result.faithfulness)
    files = (folder / "attributions").rglob("*.parquet")
    assert len(result.attributions) == sum(len(pd.read_parquet(file)) for file in files)
    assert all(method in result.verdict for method in result.scorecard["method"])
    assert result.save(tmp_path).is_file()


def test_a_study_of_version_1_is_neither_trained_nor_explained_again(tmp_path):
    study = shutil.copytree(FIRST, tmp_path / "study") / "study.yaml"
    jobs = planned(study)  # the probe is made and explained again, as its shuffle was corrected
    assert (jobs["train"], jobs["prepare"]) == (0, 1) and 0 < jobs["attribute"] <= 8
    study.write_text(study.read_text().replace("    shuffle: words\n", ""))
    assert not {"prepare", "train", "attribute"} & set(planned(study))


def test_a_study_of_version_2_is_not_computed_again(copy):
    for file in copy.rglob("*"):  # a reduction also follows dates, and a checkout sets them in any order
        os.utime(file, (0, 0))
    assert set(planned(copy / "study.yaml")) == {"faithfulness", "analyse", "report"}
