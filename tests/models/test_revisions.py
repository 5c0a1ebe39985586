"""One model at two commits, on a mirror of the Hub: by `revision`, by `--against`, and pinned in a study."""

import json
import shutil
from types import SimpleNamespace

import additive
import pandas as pd
import pytest
import tiny
import torch
from jobs import Jobs
from mock_hub import mirrored
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.datasets.splits import Splits
from tokentilt.study.pins import pin

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    model, tokenizer = tiny.build("bert", id2label={0: "bad", 1: "good"})
    monkeypatch.chdir(tmp_path)
    with mirrored(monkeypatch, tmp_path, {"v1": OLD, "main": NEW}) as server:
        for commit in (OLD, NEW):  # the second says the opposite
            for part in (model, tokenizer):
                part.save_pretrained(server.folder / commit)
            with torch.no_grad():
                for weight in model.classifier.parameters():
                    weight.neg_()
        yield server


def scores(model, **options):
    return tokentilt.explain(model, tiny.TEXTS[:1], ["occlusion"], target="good", **options)["score"].tolist()


def test_a_revision_gives_the_scores_of_that_commits_folder(mirror):
    old, new = (scores(mirror.folder / commit) for commit in (OLD, NEW))
    assert (
        old == scores("some/model", revision="v1") == scores("some/model@v1") != scores("some/model") == new
    )


def test_against_names_another_revision_of_the_same_model(mirror):
    pd.DataFrame({"text": additive.texts(30)}).to_csv("texts.csv", index=False)
    command = "reliance some/model texts.csv --revision v1 --against some/model@main --out out --candidates 1"
    for _ in range(2):
        output = CliRunner().invoke(app, command, catch_exceptions=False).output
        assert "between model-v1 and model-main" in output and "differ on 30 of 30 texts" in output
    assert len(tokentilt.reliance("some/model", ["a dull soup"], "some/model", revision="v1").flips) == 1


def test_a_revision_that_cannot_be_had_is_refused(mirror, bert):
    with pytest.raises(InputError, match="did not supply its revision v9"):
        scores("some/model", revision="v9")
    for model in (mirror.folder / OLD, bert[0]):
        with pytest.raises(InputError, match="`revision` is for a model on the Hub"):
            scores(model, revision="v1")


@pytest.mark.parametrize("pinned_by", ["its download", "a later run"])
def test_a_study_keeps_its_first_commit_after_the_cache_is_emptied(mirror, tmp_path, pinned_by):
    mirror.revisions["main"] = OLD
    jobs = Jobs(tmp_path, models={"mine": {"checkpoint": "some/model", "train": False}}).run("download")
    record = jobs.results / jobs.steps["download"].file
    if pinned_by == "a later run":  # as for a study of an earlier release
        shutil.rmtree(jobs.results / "pins")
        pin(jobs.results, jobs.steps["download"].file)
    mirror.revisions["main"] = NEW
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(jobs.results / "downloads")
    jobs.run("download")
    assert json.loads(record.read_text())["folder"].endswith(OLD)


def test_a_study_keeps_the_first_commit_of_a_hub_dataset(tmp_path, monkeypatch):
    import datasets

    head = {"sha": OLD}
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda name, revision: SimpleNamespace(**head))

    def load_dataset(name, subset, revision):
        texts = [f"{revision} {number}" for number in range(20)]
        return {"train": datasets.Dataset.from_dict({"text": texts, "label": ["a", "b"] * 10})}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)

    def commit_read(**options):
        jobs = Jobs(tmp_path, datasets={"d": {"kind": "hub", "id": "some/data", **options}}).run("prepare")
        return Splits.load(jobs.path("prepare d")).test[0].segments[0].split()[0]

    assert commit_read() == OLD
    head["sha"] = NEW
    assert commit_read(seed=1) == OLD and commit_read(revision="main") == NEW


def test_a_study_keeps_the_first_commit_of_an_adapter_s_base(mirror, tmp_path):
    import peft
    from transformers import AutoModelForSequenceClassification

    base = AutoModelForSequenceClassification.from_pretrained(tmp_path / "hub" / OLD)
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=["query"], init_lora_weights=False))
    adapted.peft_config["default"].base_model_name_or_path = "some/model"
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)

    def explained(**options):
        models = {"mine": {"checkpoint": "adapter", "train": False, **options}}
        dataset = {
            "kind": "cue",
            "length": 4,
            "sizes": {"train": 4, "test": 4},
        }
        jobs = Jobs(tmp_path, models=models, datasets={"cue": dataset})
        jobs.run("download", "prepare", "train", "attribute")
        found = jobs.scores("attribute cue mine 0 vanilla_grad")
        for folder in (tmp_path / "cache", jobs.results / "attributions"):
            shutil.rmtree(folder)
        return found

    mirror.revisions["main"] = OLD
    first = explained()
    mirror.revisions["main"] = NEW
    assert explained() == first != explained(base_revision="main")


def test_a_study_refuses_other_content_under_a_url_that_it_has_fetched(tmp_path):
    (tmp_path / "texts.csv").write_text("text,label\nfirst,a\n")
    table = {"kind": "table", "train": {"url": (tmp_path / "texts.csv").as_uri()}}
    jobs = Jobs(tmp_path, datasets={"texts": table}).run("download").run("download")
    (tmp_path / "texts.csv").write_text("text,label\nsecond,a\n")
    shutil.rmtree(jobs.results / "downloads")
    with pytest.raises(InputError, match="set `sha256` to its checksum"):
        jobs.run("download")
