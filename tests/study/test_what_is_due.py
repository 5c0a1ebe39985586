"""What each change to a finished study makes Snakemake run, and the reason that it gives."""

import os
import re
import shutil
from collections import Counter

import pytest
import yaml
from running import due, reasons, tokentilt
from small_study import REDUCTIONS, changed

from tokentilt.store.keys import REVISIONS


def test_nothing_runs_when_nothing_changed(finished, folder):
    study = changed(
        folder,
        methods__vanilla_grad={"reduce": "l1", "target": "predicted"},
        analysis__js_base=2,
        models__lstm__train__batch_size=32,
        compute={"partition": "p"},
    )
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()), sort_keys=True))
    for file in ("my reviews.csv", "models/mine/model.safetensors", "counting.py"):
        (folder / file).touch()
    output = tokentilt("run", study, cwd=folder).stdout
    assert "Nothing to be done" in output and "Report: results/report.html" in output


@pytest.mark.parametrize(
    ("changes", "jobs"),
    [
        ({"seeds": [0, 1]}, {"train": 2, "attribute": 6, "faithfulness": 1}),
        ({"methods__occlusion": {}}, {"attribute": 2, "faithfulness": 1}),
        ({"models__mine__twin": True}, {"train": 1, "attribute": 6, "faithfulness": 1}),
        ({"datasets__cue": {"kind": "cue"}}, {"prepare": 1, "train": 2, "attribute": 2, "faithfulness": 1}),
        ({"methods__grad_x_input": {"output": "probability"}}, {"attribute": 2, "faithfulness": 1}),
        ({"analysis__top_k": 2}, {"faithfulness": 1}),
        ({"analysis__js_base": "e"}, {}),
        ({"models__lstm__train__epochs": 2}, {"train": 1}),
        ({"models__mine__max_length": 9}, {"train": 1, "attribute": 6, "faithfulness": 1}),
        ({"models__lstm": None}, {}),
    ],
    ids=str,
)
def test_a_change_runs_its_own_cells_and_the_reductions(folder, changes, jobs):
    assert due(changed(folder, **changes)) == {**jobs, **REDUCTIONS}


@pytest.mark.parametrize(
    ("file", "jobs"),
    [
        ("my reviews.csv", {"prepare": 2, "train": 2, "attribute": 6}),
        ("models/mine/config.json", {"train": 1, "attribute": 6}),
        ("counting.py", {"attribute": 2}),
    ],
)
def test_new_content_under_an_older_date_is_noticed(folder, file, jobs):
    (folder / file).write_text((folder / file).read_text() + "\n")
    os.utime(folder / file, (0, 0))
    assert due(folder / "study.yaml") == {**jobs, "faithfulness": 1, **REDUCTIONS}


@pytest.mark.parametrize(
    ("file", "jobs"),
    [
        ("datasets/reviews.parquet", {"prepare": 1}),
        ("models/reviews/mine/0/tokentilt.json", {"train": 1, "attribute": 6}),
        ("attributions/reviews/mine/0/grad_x_input.parquet", {"attribute": 1}),
    ],
)
def test_a_deleted_file_comes_back_with_only_what_it_could_change(folder, file, jobs):
    (folder / "results" / file).unlink()
    assert due(folder / "study.yaml") == {**jobs, "faithfulness": 1, **REDUCTIONS}


def test_a_dry_run_lists_what_is_due_and_says_why(folder):
    study = changed(folder, methods__grad_x_input={"output": "probability"})
    output = tokentilt(
        "run", study, "-n", "--forcerun", "results/models/reviews/lstm/0/tokentilt.json", cwd=folder
    )
    rules = Counter(re.findall(r"^rule (\w+):", output.stdout, re.MULTILINE))
    assert rules == due(study) + Counter(["train", "all"]) and (rules["attribute"], rules["train"]) == (2, 1)
    assert output.stdout.count("reason: grad_x_input: output logit → probability\n") == 2
    assert "reason: lstm: forced from the command line\n" in output.stdout


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"models__lstm__train__epochs": 2}, "lstm: train.epochs 8 → 2"),
        ({"models__mine__max_length": 9}, "mine: max_length unset → 9"),
        ({"models__mine__max_length": 9}, "count: its model changed"),
        ({"datasets__reviews__holdout": 0.4}, "reviews: holdout 0.3 → 0.4"),
        ({"explain__instances": 25}, "vanilla_grad: instances 20 → 25"),
        ({"analysis__js_base": "e"}, "analyse: js_base 2 → e"),
        ({"methods__occlusion": {}}, "occlusion: not computed yet"),
    ],
    ids=str,
)
def test_a_reason_names_what_changed(folder, changes, reason):
    assert reason in [words for _, words in reasons(changed(folder, **changes))]


def test_a_cells_own_record_gives_the_reason_once_the_work_folder_is_gone(folder):
    shutil.rmtree(folder / "results/.work")
    assert not due(folder / "study.yaml")
    (_, first), *_ = reasons(changed(folder, methods__vanilla_grad={"reduce": "l2"}))
    assert first == "vanilla_grad: reduce l1 → l2"


def test_a_file_deep_in_a_local_hub_folder_is_part_of_the_key(folder):
    (folder / "hub/data").mkdir(parents=True)
    study, keys = changed(folder, datasets__hub={"kind": "hub", "id": "hub"}), set()
    for text in ("one", "two"):
        (folder / "hub/data/train.csv").write_text(text)
        keys |= {step.key for step, _ in reasons(study) if step.label == "train hub mine 0"}
    assert len(keys) == 2


def test_scores_of_other_weights_are_recomputed(folder):
    record = folder / "results/models/reviews/mine/0/tokentilt.json"
    record.write_text(record.read_text().replace('"files": {}', '"files": {"model.safetensors": "0"}'))
    assert due(folder / "study.yaml") == {"attribute": 6, "faithfulness": 1, **REDUCTIONS}


@pytest.mark.parametrize(
    ("stage", "rules"),
    [("attribute", {"attribute", "faithfulness", *REDUCTIONS}), ("analyse", {*REDUCTIONS})],
)
def test_a_release_reruns_only_from_a_stage_whose_revision_it_raises(folder, monkeypatch, stage, rules):
    monkeypatch.setitem(REVISIONS, stage, REVISIONS[stage] + 1)
    assert set(due(folder / "study.yaml")) == rules
    assert reasons(folder / "study.yaml")[0][1].endswith(": this release corrects its numbers")
