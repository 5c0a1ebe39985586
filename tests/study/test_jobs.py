"""A study's jobs, run in this process: what earlier work they use, and what they must not."""

import shutil
import sys

import pandas as pd
import pytest
import tiny
from jobs import Jobs
from reviews import reviews
from running import ROOT
from safetensors.torch import load_file, save_file

from tokentilt import InputError

TRAIN = "train d lstm 0"
LSTM = {"kind": "bilstm", "embedding_size": 8, "hidden_size": 8}


@pytest.fixture
def trainings(monkeypatch):
    """A list that gains an entry for each training."""
    from tokentilt.models import training

    calls = []
    fit = training.fit
    monkeypatch.setattr(training, "fit", lambda *arguments: calls.append(1) or fit(*arguments))
    return calls


def on_files(folder, **changes):
    """Return the jobs of a study on a training file and a test file. Missing files are written."""
    for seed, name in enumerate(("train", "test")):
        if not (folder / f"{name}.csv").exists():
            texts, labels = reviews(40, seed=seed)
            pd.DataFrame({"text": texts, "label": labels, "topic": "food"}).to_csv(
                folder / f"{name}.csv", index=False
            )
    dataset = {"kind": "table", "train": "train.csv", "test": "test.csv", "text": "text"}
    return Jobs(folder, datasets={"d": dataset}, **changes)


def edit_a_text(file):
    rows = pd.read_csv(file)
    rows.loc[3, "text"] += " indeed"
    rows.to_csv(file, index=False)


def test_a_training_depends_only_on_what_it_reads(tmp_path, trainings):
    before = on_files(tmp_path).run("prepare", "train").record(TRAIN)
    shutil.rmtree(tmp_path / "results/.work")
    edit_a_text(tmp_path / "test.csv")
    after = on_files(tmp_path).run("prepare", "train").record(TRAIN)
    assert len(trainings) == 1 and after["files"] == before["files"] and after["key"] != before["key"]

    asked = {"checkpoint": "openai:m", "prompt": "{topic}: {text}", "classes": ["a", "b"]}
    asked["base_url"] = "http://127.0.0.1:1/v1"  # it is never asked
    jobs = on_files(tmp_path, models={"lstm": LSTM, "asked": asked})
    del jobs.steps["train d asked 0"]
    assert jobs.run("prepare", "train").record(TRAIN)["key"] != after["key"] and len(trainings) == 1

    edit_a_text(tmp_path / "train.csv")
    assert on_files(tmp_path).run("prepare", "train").record(TRAIN)["files"] != before["files"]


def test_a_model_is_not_trained_again_when_its_job_was_stopped_while_testing_it(
    tmp_path, trainings, monkeypatch
):
    jobs = on_files(tmp_path).run("prepare")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tokentilt.study.jobs.training._test", lambda *_: 1 / 0)
        jobs.run("train")
    assert jobs.run("train").record(TRAIN)["scores"] and len(trainings) == 1


def test_a_deleted_or_forced_model_is_trained_again_and_a_users_file_stays(tmp_path, trainings):
    jobs = on_files(tmp_path).run("prepare", "train", "train")
    before = jobs.record(TRAIN)
    notes = jobs.path(TRAIN).with_name("notes.txt")
    notes.write_text("mine")
    jobs.path(TRAIN).unlink()
    assert jobs.run("train").record(TRAIN) == before and len(trainings) == 2
    jobs.force(TRAIN)
    assert jobs.run("train").record(TRAIN) == before and len(trainings) == 3 and notes.read_text() == "mine"


def test_saved_scores_serve_a_retry_of_a_forced_job_but_bring_no_deleted_file_back(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "counting", raising=False)
    monkeypatch.setenv("COUNTING_LOG", str(log := tmp_path / "log"))
    shutil.copy(ROOT / "tests/counting.py", tmp_path)
    jobs = Jobs(tmp_path, methods={"count": {"method": "counting:Counting"}}).run(
        "prepare", "train", "attribute"
    )
    cell = "attribute cue lstm 0 count"
    jobs.path(cell).unlink()
    jobs.run("attribute")
    assert len(log.read_text().split()) == 2 * 4

    jobs.force(cell)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tokentilt.study.jobs.job.Job.output", property(lambda _: 1 / 0))
        jobs.run("attribute")
    assert jobs.run("attribute").scores(cell) and len(log.read_text().split()) == 3 * 4


def test_a_job_refuses_an_input_that_is_out_of_date(tmp_path):
    on_files(tmp_path).run("prepare", "train")
    slower = {"lstm": LSTM | {"train": {"epochs": 1}}}
    with pytest.raises(InputError, match=r"tokentilt\.json is out of date"):
        on_files(tmp_path, models=slower).run("attribute")


HELPED = {
    "a module": ("import helper", "helper.py"),
    "a module of a module": ("from between import helper", "helper.py"),
    "a package": ("from tools import helper", "tools/helper.py"),
    "a relative import": ("from tools.inner import helper", "tools/helper.py"),
}


@pytest.mark.parametrize(("statement", "helper"), HELPED.values(), ids=HELPED)
def test_a_module_that_a_plug_in_or_a_function_imports_is_part_of_its_key(tmp_path, statement, helper):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/inner.py").write_text("from . import helper")
    (tmp_path / "between.py").write_text("import helper")
    (tmp_path / "unused.py").write_text("")
    (tmp_path / "mine.py").write_text(
        f"import tokentilt\n{statement}\n"
        "class Mine(tokentilt.Method):\n"
        "    def explain(self, engine, text, rng): return [helper.SIGN] * len(text)\n"
    )
    models = {"lstm": LSTM, "f": {"kind": "function", "function": "mine.py:predict"}}

    def keys():
        steps = Jobs(tmp_path, models=models, methods={"mine": {"method": "mine.py:Mine"}}).steps
        return {steps[label].key for label in ("attribute cue lstm 0 mine", "train cue f 0")}

    (tmp_path / helper).write_text("SIGN = 1")
    before = keys()
    (tmp_path / "unused.py").write_text("x = 1")
    assert keys() == before
    (tmp_path / helper).write_text("SIGN = -1")
    assert not keys() & before
    for name in ("tools", "tools.inner", "tools.helper", "helper", "between"):
        sys.modules.pop(name, None)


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
