"""A study that a release stored is current, until something that decides its files really changes."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass

import pytest
import yaml
from running import ROOT, reasons, write_study

from tokentilt.datasets.splits import Splits
from tokentilt.store import key_migrations, layout, parquet
from tokentilt.store.key_migrations import is_current, released_key
from tokentilt.store.keys import REVISIONS
from tokentilt.study.plan import Plan
from tokentilt.study.reasons import write_notes
from tokentilt.study.staleness import Staleness
from tokentilt.study.steps import steps_of

STORED = ROOT / "tests/stored"
KEYS = json.loads((STORED / "0567889-keys/keys.json").read_text())
COSTLY = ("prepare", "train", "attribute")


def steps_by_label(name):
    plan = Plan(KEYS[name]["study"], STORED / "version-2/study.yaml")
    return {step.label: step for step in steps_of(plan).values() if step.key}


def recognised(name):
    """Return the labels of the steps whose released key still counts."""
    steps = steps_by_label(name)
    return {label for label, key in KEYS[name]["keys"].items() if is_current(key, steps[label].recipe)}


@pytest.mark.parametrize("name", KEYS)
def test_the_released_keys_of_every_kind_of_study_are_recognised(name, monkeypatch):
    monkeypatch.setitem(REVISIONS, "strings", 1)
    monkeypatch.setitem(REVISIONS, "generate", 1)
    costly = {label for label in KEYS[name]["keys"] if label.startswith(COSTLY)}
    assert recognised(name) == {label for label in costly if "kernel_shap" not in label}  # it was corrected


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize(
    ("revision", "studies"), [("strings", ["answers", "function", "served"]), ("generate", ["answers"])]
)
def test_a_revision_of_some_scores_outdates_only_those(name, revision, studies, monkeypatch):
    monkeypatch.setitem(REVISIONS, "strings", 1)
    monkeypatch.setitem(REVISIONS, "generate", 1)
    before = recognised(name)
    keys = {label: step.key for label, step in steps_by_label(name).items()}
    monkeypatch.setitem(REVISIONS, revision, 2)
    outdated = {label for label in keys if label.startswith("attribute") and name in studies}
    assert recognised(name) == before - outdated
    costly = [step for step in steps_by_label(name).values() if step.rule in COSTLY]
    assert {step.label for step in costly if step.key != keys[step.label]} == outdated


def test_a_field_that_the_release_lacked_rules_its_key_out_unless_it_is_at_its_default(monkeypatch):
    recipe = steps_by_label("hub")["train d m 1"].recipe

    @dataclass(frozen=True, kw_only=True, eq=False)
    class Later(type(recipe)):
        keep_step: int | None = None

    monkeypatch.setitem(key_migrations._FIELDS, Later, key_migrations._FIELDS[type(recipe)])
    given = {"dataset": recipe.dataset, "model": recipe.model, "seed": recipe.seed}
    assert released_key(Later(**given)) == KEYS["hub"]["keys"]["train d m 1"]
    assert released_key(Later(**given, keep_step=50)) is None


@pytest.fixture
def study(tmp_path):
    """The file of the study that 0567889 stored, with the notes that it left."""
    for name in ("study.yaml", "reviews.csv"):
        shutil.copy(STORED / "0567889" / name, tmp_path)
    notes = shutil.copytree(STORED / "0567889/results", tmp_path / "results") / layout.RECIPES
    notes.parent.mkdir()
    shutil.copy(STORED / "0567889-keys/recipes.json", notes)
    return tmp_path / "study.yaml"


def edit(study, old, new):
    assert old in study.read_text()
    write_study(study.parent, yaml.safe_load(study.read_text().replace(old, new)))


def costly_reasons(study):
    return Counter(words for step, words in reasons(study) if step.rule in COSTLY)


def test_an_upgrade_alone_reruns_only_the_corrected_stages(study):
    assert {words for _, words in reasons(study)} == {
        f"{rule}: this release corrects its numbers" for rule in ("faithfulness", "analyse", "report")
    }


CHANGES = [
    ("samples: 40", "samples: 41", {"lime: samples 40 → 41": 4}),
    ("stability: 2", "stability: 3", {"lime: stability 2 → 3": 4}),
    (
        "instances: 8",
        "unit: word, instances: 8",
        {"lime: unit token → word": 4, "grad_x_input: unit token → word": 4},
    ),
    (
        "epochs: 8",
        "epochs: 3",
        {"lstm: train.epochs 8 → 3": 2, "lime: its model changed": 4, "grad_x_input: its model changed": 4},
    ),
    (
        "shuffle: words",
        "shuffle: sentences",
        {
            "reviews-shuffled: shuffle words → sentences": 1,
            "lime: its dataset changed": 2,
            "grad_x_input: its dataset changed": 2,
        },
    ),
    ("resamples: 100", "resamples: 200", {}),
]


@pytest.mark.parametrize(("old", "new", "expected"), CHANGES, ids=[new for _, new, _ in CHANGES])
@pytest.mark.parametrize("has_run_since", [False, True])
def test_a_change_reruns_exactly_what_it_outdates_and_is_named(study, old, new, expected, has_run_since):
    if has_run_since:
        plan = Plan(yaml.safe_load(study.read_text()), study)
        steps = steps_of(plan)
        stored_keys = {Staleness(plan, steps).record(file)["key"] for file in steps}
        write_notes(plan.study.results, [step.recipe for step in steps.values()], stored_keys)
    edit(study, old, new)
    assert costly_reasons(study) == expected


def test_data_that_was_edited_with_the_upgrade_is_noticed(study):
    data = study.with_name("reviews.csv")
    data.write_text(data.read_text() + "\n")
    assert costly_reasons(study) == {
        "reviews: the content of reviews.csv changed": 1,
        "reviews-shuffled: the content of reviews.csv changed": 1,
        "lstm: its dataset changed": 2,
        "lime: its dataset changed": 4,
        "grad_x_input: its dataset changed": 4,
    }


@pytest.mark.parametrize(
    ("revision", "jobs"),
    [
        ("data", {"prepare": 2, "train": 2, "attribute": 8}),
        ("probe", {"prepare": 1, "attribute": 4}),
        ("train", {"train": 2, "attribute": 8}),
        ("attribute", {"attribute": 8}),
        ("prompt", {}),
    ],
)
def test_a_raised_revision_outdates_released_files_too(study, monkeypatch, revision, jobs):
    monkeypatch.setitem(REVISIONS, revision, REVISIONS[revision] + 1)
    assert Counter(step.rule for step, _ in reasons(study) if step.rule in COSTLY) == jobs


def test_a_function_is_explained_again_only_if_a_text_has_a_line_break(tmp_path):
    study = shutil.copytree(STORED / "version-2", tmp_path / "study") / "study.yaml"
    assert not costly_reasons(study)
    path = study.parent / "results/datasets/reviews.parquet"
    splits = Splits.load(path)
    splits.test[0] = splits.test[0].with_part(0, string="Good\n  soup")
    splits.save(path, parquet.read_record(path)["key"])
    assert [step.label for step, _ in reasons(study) if step.rule in COSTLY] == [
        "attribute reviews words 0 lime"
    ]
