"""A study's jobs, run in this process: what they share, and what they must not."""

import sys

import pandas as pd
import pytest
import tiny
from jobs import Jobs
from safetensors.torch import load_file, save_file

from tokentilt import InputError
from tokentilt.study import sharing


def test_work_done_ahead_is_what_each_job_gives_alone(tmp_path):
    methods = {"lime": {"samples": 20}, "occlusion": {}, "int_grad": {}, "int_grad_x_input": {}}
    shared = Jobs(tmp_path / "shared", methods=methods).post().run("prepare", "train")
    alone = Jobs(tmp_path / "alone", methods=methods).run("prepare", "train", "attribute", "faithfulness")
    assert len(shared.ready()) == 4 + 1 and not alone.ready()
    for file in (shared.steps[label].file for label in shared.ready()):
        expected = pd.read_parquet(alone.results / file)
        pd.testing.assert_frame_equal(pd.read_parquet(shared.board.ready(file)), expected, check_exact=True)


def test_a_cell_that_fails_is_left_to_its_own_job_and_so_is_what_needs_it(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTING_FAILS", "1")
    monkeypatch.delitem(sys.modules, "counting", raising=False)
    jobs = Jobs(tmp_path, methods={"count": {"method": "counting:Counting"}, "occlusion": {}})
    assert jobs.post().run("prepare", "train").ready() == {"attribute cue lstm 0 occlusion"}
    with pytest.raises(RuntimeError, match="asked to fail"):
        jobs.run("attribute")


def test_a_job_stops_working_ahead_when_its_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "MINUTES_AHEAD", 0)
    assert not Jobs(tmp_path).post().run("prepare", "train").ready()


def test_a_model_is_not_trained_again_when_its_job_was_stopped_while_working_ahead(tmp_path, monkeypatch):
    jobs = Jobs(tmp_path).run("prepare", "train")
    record = jobs.results / jobs.steps["train cue lstm 0"].file
    before = record.read_text()
    record.unlink()  # as Snakemake does
    with monkeypatch.context() as patch:
        patch.setattr("tokentilt.models.training.fit", lambda *_: pytest.fail("it trains again"))
        jobs.run("train")
    assert record.read_text() == before

    (record.parent / "notes.txt").write_text("mine")
    (record.parent / "model.safetensors").write_text("damaged")
    jobs.run("train")
    assert record.read_text() == before and (record.parent / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("has_head", [True, False])
@pytest.mark.filterwarnings("ignore")
def test_the_seed_matters_to_a_method_that_samples_and_to_a_head_drawn_at_random(tmp_path, has_head):
    weights = tiny.save(tmp_path / "model", id2label={0: "bad", 1: "good"}) / "model.safetensors"
    kept = {name: part for name, part in load_file(weights).items() if has_head or "classifier" not in name}
    save_file({name: part.clone() for name, part in kept.items()}, weights, {"format": "pt"})
    models = {"mine": {"checkpoint": "model", "train": False}}
    jobs = Jobs(tmp_path, seeds=[0, 1], models=models, methods=["occlusion", "random"])
    jobs.run("prepare", "train", "attribute")
    for method, same in (("occlusion", has_head), ("random", False)):
        first, second = (jobs.scores(f"attribute cue mine {seed} {method}") for seed in (0, 1))
        assert (first == second) == same


def test_a_target_that_is_no_class_is_refused_before_training(tmp_path):
    jobs = Jobs(tmp_path, methods={"occlusion": {"target": "goood"}})
    with pytest.raises(InputError, match=r"'goood' is no class of datasets.cue; did you mean 'good'"):
        jobs.run("prepare")


def test_a_dataset_with_no_row_left_is_refused_with_the_notes_on_its_rows(tmp_path):
    (tmp_path / "long.csv").write_text("text,label\na b c,x\nd e f,y\n")
    dataset = {"kind": "table", "train": str(tmp_path / "long.csv"), "max_words": 2}
    with pytest.raises(
        InputError, match=r"datasets\.long: .* \(train: 2 rows dropped, longer than 2 words\)"
    ):
        Jobs(tmp_path / "study", datasets={"long": dataset}).run("prepare")
