"""What each release promised: its calls, flags, keys and scores, and the results that it stored.

The files under stored/ were written by those releases, and are never made again. A folder's commands.txt
has the commands behind them, and its interface.json the documented names.
"""

import inspect
import json
import os
import shutil
from importlib import import_module

import pandas as pd
import pytest
import running
import tiny
import typer
from running import ROOT, planned
from study_keys import study_keys
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app
from tokentilt.methods import METHODS

FIRST = ROOT / "tests/stored/version-1-study"
SECOND = ROOT / "tests/stored/version-2"
THIRD = ROOT / "tests/stored/0567889"
RELEASES = [FIRST, SECOND, THIRD]

RELIANCE_TABLES = {
    "phrases.csv": "phrases",
    "phrase_examples.csv": "examples",
    "phrase_changes.csv": "changes",
    "phrase_effects.csv": "effects",
    "flips.csv": "flips",
    "accuracy.csv": "models",
}


def name_of(folder):
    return str(folder.relative_to(ROOT / "tests/stored"))


def interface(stored):
    return json.loads((stored / "interface.json").read_text())


def of_each_release(part):
    released = [item for stored in RELEASES for item in interface(stored)[part].items()]
    return pytest.mark.parametrize(("name", "released"), released, ids=[name for name, _ in released])


def copy_of(stored, tmp_path):
    """Copy what a release stored, with the model that all releases were run on."""
    folder = shutil.copytree(stored, tmp_path / "copy")
    shutil.copytree(FIRST / "model", folder / "model")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in a copy of what 0567889 stored."""
    monkeypatch.chdir(copy_of(THIRD, tmp_path))
    return lambda command: CliRunner().invoke(app, command, catch_exceptions=False)


def command_that_wrote(out):
    commands = (THIRD / "commands.txt").read_text().splitlines()
    return next(command for command in commands if f" --out {out} " in f"{command} ")


# Names


@of_each_release("calls")
def test_each_call_keeps_its_arguments_in_their_places(name, released):
    now = inspect.signature(getattr(tokentilt, name)).parameters
    for place, (argument, kind, default) in enumerate(released):
        if kind == "VAR_KEYWORD":  # a caller never writes its name
            continue
        assert now[argument].kind.name in (kind, "POSITIONAL_OR_KEYWORD")
        if kind == "POSITIONAL_OR_KEYWORD":
            assert list(now)[place] == argument
        if default is not None:
            assert repr(now[argument].default) == default
    known = {argument for argument, _, _ in released}
    added = [new for new in now.values() if new.name not in known and new.kind.name != "VAR_KEYWORD"]
    assert all(new.default is not new.empty for new in added)


@pytest.mark.parametrize("stored", RELEASES, ids=name_of)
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


@pytest.mark.parametrize("stored", RELEASES, ids=name_of)
def test_each_method_keeps_its_defaults(stored):
    for name, defaults in interface(stored)["methods"].items():
        assert {key: METHODS[name].model_fields[key].default for key in defaults} == defaults


def test_the_options_of_a_model_are_still_taken():
    """0567889 has every option of the releases before it."""
    options = interface(THIRD)["options"] | {"max_length": 9}
    assert len(tokentilt.explain(FIRST / "model", tiny.TEXTS[:1], ["random"], **options)) == 9


def test_a_study_file_keeps_its_keys():
    """0567889 has every key of the releases before it."""
    assert set(interface(THIRD)["study_keys"]) - study_keys() == set()


def test_the_workflow_keeps_the_names_of_its_rules(tmp_path):
    listed = running.tokentilt("run", copy_of(THIRD, tmp_path) / "study.yaml", "--list-rules").stdout
    assert set(interface(THIRD)["rules"]) <= set(listed.split())


def json_keys(value, path=""):
    """Yield every key by its path, such as `gates.status`."""
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item, path)
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}{key}"
            yield from json_keys(item, f"{path}{key}.")


@pytest.mark.parametrize(("command", "exit_code"), [("audit", 0), ("reliance", 3)])
@pytest.mark.usefixtures("no_figures")
def test_a_command_runs_again_in_its_stored_folder_and_keeps_the_keys_of_its_json(run, command, exit_code):
    done = run(command_that_wrote(command))
    assert done.exit_code == exit_code
    assert set(interface(THIRD)["json"][command]) - set(json_keys(json.loads(done.stdout))) == set()


# Scores


def assert_same_rows(rows, pinned, tolerance):
    exact = [name for name in pinned if pinned[name].dtype.kind != "f"]
    pd.testing.assert_frame_equal(rows[exact], pinned[exact], check_dtype=False)
    for (method, instance), expected in pinned.groupby(["method", "instance"]):
        tiny.assert_close(tiny.scores(rows, method, instance), expected["score"].to_numpy(), tolerance)


@pytest.mark.parametrize("stored", [FIRST, SECOND], ids=name_of)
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
    "file", ["scores-by-token.parquet", "scores-by-sentence.parquet", "scores-with-foil.parquet"]
)
def test_explain_replaces_its_stored_file_with_the_same_scores(run, file):
    pinned = pd.read_parquet(file)
    assert "soup" in tokentilt.show(pinned).html
    assert run(command_that_wrote(file)).exit_code == 0
    rows = pd.read_parquet(file)
    assert set(pinned) <= set(rows)
    assert_same_rows(rows, pinned, 1e-3)


@pytest.mark.filterwarnings("ignore:The model finds 1 of 1 given answers unlikely")
def test_cite_replaces_its_stored_file_and_keeps_its_columns_and_the_scores_of_lasso(run):
    pinned = pd.read_parquet("citations.parquet")
    assert run(command_that_wrote("citations.parquet") + " --methods lasso").exit_code == 0
    written = pd.read_parquet("citations.parquet")[list(pinned)]
    assert written.dtypes.equals(pinned.dtypes)
    of_the_search = ["cited", "drop", "source_drop"]
    pd.testing.assert_frame_equal(
        written.drop(columns=of_the_search), pinned.drop(columns=of_the_search), atol=1e-3
    )


# Stored results


def assert_holds_file(table, file, skipped=()):
    """Check that a loaded table has every cell of its CSV file, be it a number or text."""
    stored = pd.read_csv(file, dtype="str", keep_default_na=False).drop(columns=list(skipped))
    assert len(table) == len(stored), file
    for column, cells in stored.items():
        loaded = table[column]
        if pd.api.types.is_numeric_dtype(loaded) and not pd.api.types.is_bool_dtype(loaded):
            expected = pytest.approx([float(cell or "nan") for cell in cells], nan_ok=True)
            assert loaded.astype(float).tolist() == expected, (file, column)
        else:
            expected = [cell.removeprefix("'") for cell in cells]  # the guard against formulas
            assert ["" if pd.isna(cell) else str(cell) for cell in loaded] == expected, (file, column)


@pytest.mark.parametrize(
    "folder",
    [
        *(stored / name for stored in RELEASES for name in ("results", "audit")),
        SECOND / "audit-of-function",
        THIRD / "audit-of-judge",
    ],
    ids=name_of,
)
@pytest.mark.parametrize(
    "is_drawn", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["page", "figures"]
)
def test_a_stored_study_and_audit_open_whole(folder, is_drawn, request, tmp_path):
    if not is_drawn:
        request.getfixturevalue("no_figures")
    result = tokentilt.load(folder)
    if folder.parent == FIRST:
        names = [file.stem for file in folder.glob("tables/*.csv")]
    else:
        names = json.loads((folder / "tables/analysis.json").read_text())["tables"]
    # Version 1 counted positions from 0, and numbered its classes. store/test_migrations.py checks those.
    upgraded = {"scorecard": ["position_detail"], "examples": ["target"]} if folder.parent == FIRST else {}
    for name in names:
        table = getattr(result, name)
        if name == "findings":  # it was stored as a failed check, which is checked there too
            table = table[table["kind"] != "not_learned"]
        assert_holds_file(table, folder / f"tables/{name}.csv", upgraded.get(name, ()))
    assert len(result.bias) and len(result.faithfulness)
    files = (folder / "attributions").rglob("*.parquet")
    assert len(result.attributions) == sum(len(pd.read_parquet(file)) for file in files)
    assert all(method in result.verdict for method in result.scorecard["method"])
    assert result.save(tmp_path).is_file()


def test_a_stored_audit_still_tells_its_findings():
    assert "“meh”" in tokentilt.load(THIRD / "audit").verdict
    judge = tokentilt.load(THIRD / "audit-of-judge")
    assert "order" in judge.findings["kind"].tolist()
    assert "68%" in judge.verdict  # its accuracy in the order given


@pytest.mark.parametrize(
    "folder", [SECOND / "reliance", SECOND / "reliance-of-network", THIRD / "reliance"], ids=name_of
)
def test_a_stored_reliance_result_opens_whole(folder, tmp_path):
    result = tokentilt.load(folder)
    for file in folder.glob("tables/*.csv"):
        assert_holds_file(getattr(result, RELIANCE_TABLES[file.name]), file)
    strongest = result.phrases["phrase"].iloc[0]
    assert strongest in repr(result)
    assert strongest in result.save(tmp_path).read_text(encoding="utf-8")


def test_a_stored_audit_gives_its_method_and_options_to_like(run):
    assert run("explain functions.py:leaky texts.txt --like audit --out like.parquet").exit_code == 0
    rows = pd.read_parquet("like.parquet")
    assert set(rows["method"]) == {"occlusion"}
    assert set(rows["predicted_name"]) == {"negative", "positive"}


@pytest.mark.parametrize("folder", ["audit", "audit-of-judge"])
@pytest.mark.usefixtures("no_figures")
@pytest.mark.slow
def test_a_stored_audit_serves_as_the_baseline_of_a_gate(run, folder):
    """Whether the gate passes may change, as a later release may test the model for more."""
    command = command_that_wrote(folder).replace(f"--out {folder}", "--out again").removesuffix(" --json")
    done = run(f"{command} --fail-on changed:{folder} --json")
    assert done.exit_code in (0, 3, 4)
    assert [gate["condition"] for gate in json.loads(done.stdout)["gates"]] == [f"changed:{folder}"]


def test_a_study_of_version_1_is_neither_trained_nor_explained_again(tmp_path):
    study = shutil.copytree(FIRST, tmp_path / "study") / "study.yaml"
    jobs = planned(study)  # the probe is made and explained again, as its shuffle was corrected
    assert (jobs["train"], jobs["prepare"]) == (0, 1) and 0 < jobs["attribute"] <= 8
    study.write_text(study.read_text().replace("    shuffle: words\n", ""))
    assert not {"prepare", "train", "attribute"} & set(planned(study))


@pytest.mark.parametrize("stored", [SECOND, THIRD], ids=name_of)
def test_a_later_study_is_neither_trained_nor_explained_again(stored, tmp_path):
    folder = copy_of(stored, tmp_path)
    for file in folder.rglob("*"):  # a reduction also follows dates, and a checkout sets them in any order
        os.utime(file, (0, 0))
    jobs = set(planned(folder / "study.yaml"))
    assert "report" in jobs  # its page is not stored
    assert jobs <= {"faithfulness", "reliance", "analyse", "report"}
