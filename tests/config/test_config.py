import copy
import re

import pytest
import yaml
from running import ROOT

from tokentilt import InputError
from tokentilt.core.notes import Note
from tokentilt.store import ownership
from tokentilt.study.plan import Plan
from tokentilt.study.studyfile import check_yaml

DEFAULT = yaml.safe_load((ROOT / "config.yaml").read_text())


def plan(key=None, value=None):
    config = section = copy.deepcopy(DEFAULT)
    if key:
        *parents, last = key.split(".")
        for parent in parents:
            section = section[parent]
        section[last] = value
    return Plan(config, ROOT / "config.yaml")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("seed", [1], "seed: unknown key; did you mean 'seeds'?"),
        ("seeds", [1, 1], "seeds: a seed occurs twice"),
        ("analysis.topk", 2, "analysis.topk: unknown key; did you mean 'top_k'?"),
        ("analysis.top_k", 0, "analysis.top_k.0: input should be greater than 0"),
        ("analysis.js_base", 10, "analysis.js_base: '10' is not valid; choose from: 2, e"),
        ("explain.target", "golden", "explain.target: 'golden' is not valid; did you mean 'gold'?"),
        (
            "models.bert-tiny.train.epoch",
            1,
            "models.bert-tiny.train.epoch: unknown key; did you mean 'epochs'?",
        ),
        ("models.bert-tiny.checkpoint", "./nowhere", "models.bert-tiny.checkpoint: there is no folder"),
        ("models.other", {}, "models.other.checkpoint: this key is required"),
        ("models.a/b", {"kind": "bilstm"}, "models.a/b: a name becomes a file name"),
        (
            "datasets.causal.kind",
            "triple",
            "datasets.causal: kind 'triple' is not valid; did you mean 'triples'?",
        ),
        ("datasets.causal.sentences", "no.csv", "datasets.causal.sentences: there is no file"),
        ("datasets.x", {"knid": "cue"}, "datasets.x: unknown key 'knid'; did you mean 'kind'?"),
        (
            "datasets.x",
            {"kind": "table", "test": "config.yaml"},
            "datasets.x.train: model 'bert-tiny' needs training",
        ),
        ("datasets.period-comma.preset", "period_comma", "did you mean 'period-comma'?"),
        ("methods.lime.sampels", 5, "methods.lime.sampels: unknown key; did you mean 'samples'?"),
        (
            "methods.lime.models",
            ["bert"],
            "methods.lime.models: 'bert' is not in this study; did you mean 'bert-tiny'?",
        ),
        ("methods.vanila_grad", {}, "did you mean 'vanilla_grad'?"),
    ],
)
def test_a_mistake_gets_one_line(key, value, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        plan(key, value)
    assert "\n" not in str(error.value)


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("methods:\n  lime: {}\n  lime: {samples: 3}\n")
    with pytest.raises(InputError, match="line 3: the key 'lime' occurs twice"):
        check_yaml(tmp_path / "a.yaml")


def test_a_method_that_does_not_apply_is_left_out_with_its_reason():
    config = {**DEFAULT, "models": {"lstm": {"kind": "bilstm"}}, "methods": ["attention", "attention_flow"]}
    found = Plan(config, ROOT / "config.yaml")
    assert {cell.method for cell in found.cells} == {"attention"}
    assert found.left_out() == [
        Note(
            "method_left_out_for_model",
            method="attention_flow",
            model="lstm",
            reason="it needs a transformer's layers of self-attention",
        )
    ]


def test_each_shipped_study_is_valid_and_has_its_own_folder():
    files = [ROOT / "config.yaml", *(ROOT / "studies").glob("*.yaml")]
    plans = {file.stem: Plan(yaml.safe_load(file.read_text()), file) for file in files}
    assert len({found.study.results.resolve() for found in plans.values()}) == len(files)
    assert len(plans["kamp2026"].cells) == 4 * 2 * 10 * 6
    assert len(plans["neely2021"].trainings) == 5 * 4 * 3


def test_a_folder_belongs_to_one_study_and_survives_a_move(tmp_path):
    (tmp_path / "p").mkdir()
    for name in ("p/a.yaml", "p/b.yaml", "a.yaml"):
        (tmp_path / name).touch()
    ownership.claim(tmp_path / "p/results", tmp_path / "p/a.yaml")
    for other in ("p/b.yaml", "a.yaml"):
        with pytest.raises(InputError, match=r"belongs to the study .*Set `results`"):
            ownership.check(tmp_path / "p/results", tmp_path / other)
    with pytest.raises(InputError, match="--out"):
        ownership.check(tmp_path / "p/results")
    (tmp_path / "p").rename(tmp_path / "q")
    ownership.check(tmp_path / "q/results", tmp_path / "q/a.yaml")


def test_the_conda_environment_has_the_tested_versions():
    environment = yaml.safe_load((ROOT / "envs/tokentilt.yaml").read_text())
    assert set(environment["dependencies"][-1]["pip"]) <= set(
        (ROOT / "constraints.txt").read_text().splitlines()
    )
