"""Checkpoints as models of the grid: those that a training keeps, and a user's own for each seed."""

import pandas as pd
import pytest
import tiny
import torch
from jobs import Jobs
from planted import one
from safetensors.torch import load_file, save_file

import tokentilt
from tokentilt import InputError
from tokentilt.report.figures.training import training_pictures

RULES = ("prepare", "train", "evaluate", "attribute", "faithfulness", "analyse")
STEPS_IN_AN_EPOCH = 2


def lstm(**train):
    settings = {"epochs": 4, "learning_rate": 0.05, "schedule": "constant", "best_by": "last", **train}
    return {"lstm": {"kind": "bilstm", "embedding_size": 8, "hidden_size": 8, "train": settings}}


def weights(jobs, model):
    return load_file(jobs.results / f"models/cue/{model}/0/model.safetensors")


def scale_head(folder, factor):
    stored = load_file(folder / "model.safetensors")
    scaled = {name: part * (factor if "classifier" in name else 1) for name, part in stored.items()}
    save_file(scaled, folder / "model.safetensors", {"format": "pt"})


def are_equal(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_a_kept_step_has_the_weights_of_a_training_that_ends_there_and_changes_no_other(tmp_path):
    kept = Jobs(tmp_path / "kept", models=lstm(keep_steps=[0, 2 * STEPS_IN_AN_EPOCH])).run(*RULES[:3])
    short, whole = (Jobs(tmp_path / str(n), models=lstm(epochs=n)).run(*RULES[:2]) for n in (2, 4))
    assert are_equal(weights(kept, "lstm-step4"), weights(short, "lstm"))
    assert kept.record("evaluate cue lstm-step4 0")["scores"] == short.record("train cue lstm 0")["scores"]
    assert are_equal(weights(kept, "lstm"), weights(whole, "lstm"))
    assert not are_equal(weights(kept, "lstm-step0"), weights(kept, "lstm-step4"))
    label = "attribute cue lstm 0 vanilla_grad"
    assert kept.steps[label].key == whole.steps[label].key


def test_an_interrupted_training_keeps_the_steps_of_its_earlier_epochs(tmp_path, monkeypatch):
    from tokentilt.models import training

    models = lstm(keep_steps=[1, 7])
    undisturbed = Jobs(tmp_path / "undisturbed", models=models).run(*RULES[:3])
    jobs = Jobs(tmp_path / "stopped", models=models).run("prepare")
    rate = training._learning_rate
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training, "_learning_rate", lambda *given: 1 / 0 if given[1] == 5 else rate(*given))
        jobs.run("train")
    jobs.run("train", "evaluate")
    for model in ("lstm-step1", "lstm-step7", "lstm"):
        assert are_equal(weights(jobs, model), weights(undisturbed, model))


def test_a_step_that_is_added_later_is_trained_for_and_the_other_scores_stay(tmp_path):
    jobs = Jobs(tmp_path, models=lstm(keep_steps=3)).run(*RULES[:4])
    files = sorted(jobs.results.glob("attributions/**/*.parquet"))
    before = [file.stat().st_mtime_ns for file in files]
    jobs = Jobs(tmp_path, models=lstm(keep_steps=[3, 5])).run(*RULES[:4])
    assert jobs.scores("attribute cue lstm-step5 0 vanilla_grad")
    assert len(files) == 2 and [file.stat().st_mtime_ns for file in files] == before


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"keep_steps": 9}, "after 8 steps .*`train.epochs`"),
        ({"keep_steps": 5, "patience": 1}, "after 4 .*patience"),
    ],
)
def test_a_step_that_the_training_may_not_reach_is_refused(tmp_path, train, message):
    with pytest.raises(InputError, match=message):
        Jobs(tmp_path, models=lstm(**train)).run(*RULES[:2])


def test_an_unfinished_checkpoint_is_plotted_and_not_told_to_train_more(tmp_path, no_word_search):
    jobs = Jobs(tmp_path, models=lstm(keep_steps=[0, 3], epochs=12), explain={"instances": 16})
    result = tokentilt.load(jobs.run(*RULES).results)
    assert (
        one(result.models, model="lstm-step0")["accuracy"]
        < 0.7
        < one(result.models, model="lstm")["accuracy"]
    )
    untrained = result.diagnostics.query("model == 'lstm-step0'").set_index("kind")
    assert not untrained.loc["not_learned", "applies"] and not untrained["remedy"].any()
    assert "learned" not in one(result.scorecard, model="lstm-step0")["failed_checks"]
    assert "Next" not in result.verdict.partition("lstm-step0 on cue")[2]

    pictures = {picture.key[2]: picture for picture in training_pictures(result)}
    order = ["lstm-step0", "lstm-step3", "lstm"]
    tables = {
        "gain": result.gains.query("metric == 'gain'"),
        "position": result.bias.query("metric == 'agg' and axis == 'position' and subset == 'all'"),
    }
    for name, table in tables.items():
        (axes,) = pictures[name].figure.axes
        assert list(axes.lines[0].get_ydata()) == table.set_index("model")["excess"][order].tolist()
        assert [tick.get_text().split()[0] for tick in axes.get_xticklabels()] == ["0", "3", "final"]


def test_each_seed_is_the_users_checkpoint_of_that_number(tmp_path):
    for seed in (3, 4):
        folder = tiny.save(tmp_path / f"runs/seed-{seed}", id2label={0: "bad", 1: "good"})
        scale_head(folder, seed)
    models = {"mine": {"checkpoint": "runs/seed-{seed}", "train": False}}
    jobs = Jobs(tmp_path, seeds=[3, 4], models=models).run(*RULES[:4])
    for seed in (3, 4):
        stored = pd.read_parquet(jobs.path(f"attribute cue mine {seed} vanilla_grad"))
        texts = stored.groupby("instance")["surface"].sum()
        direct = tokentilt.explain(tmp_path / f"runs/seed-{seed}", texts, ["vanilla_grad"])
        tiny.assert_close(stored["score"].to_numpy(), direct["score"].to_numpy())

    scale_head(tmp_path / "runs/seed-4", 2)
    edited = Jobs(tmp_path, seeds=[3, 4], models=models).steps
    assert [
        edited[f"train cue mine {seed}"].key == jobs.steps[f"train cue mine {seed}"].key for seed in (3, 4)
    ] == [True, False]
    with pytest.raises(InputError, match=r"no folder runs/seed-5\. Add it, or take 5 out of `seeds`"):
        Jobs(tmp_path, seeds=[3, 5], models=models)


def test_each_seed_of_a_hub_checkpoint_is_downloaded(tmp_path):
    jobs = Jobs(tmp_path, seeds=[0, 1], models={"m": {"checkpoint": "lab/bert-seed_{seed}"}})
    for seed in (0, 1):
        (download,) = jobs.steps[f"train cue m {seed}"].inputs["downloads"]
        assert f"lab--bert-seed_{seed}-" in download
