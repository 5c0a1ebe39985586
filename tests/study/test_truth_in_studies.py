"""A planted shortcut and the search for phrases, through the workflow."""

import pandas as pd
import pytest
from planted import one
from reviews import CLASSES, reviews
from running import planned, small_study, tokentilt, write_study

import tokentilt as package

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("truth")
    texts, labels = reviews(600, seed=0)
    table = pd.DataFrame({"text": texts, "label": [CLASSES[label] for label in labels]})
    table.to_csv(folder / "reviews.csv", index=False)
    data = {"kind": "table", "train": "reviews.csv", "holdout": 0.25, "shortcut": {"copies": 1}}
    lstm = {"kind": "bilstm", "embedding_size": 16, "hidden_size": 16}
    settings = small_study(
        datasets={"reviews": data},
        models={
            "keen": lstm | {"train": {"epochs": 5, "learning_rate": 0.02}},
            "idle": lstm | {"train": {"epochs": 1, "learning_rate": 1e-6}},
        },
        methods={"occlusion": {"output": "logit"}, "random": {}},
        explain={"instances": 40, "stability": 0},
        reliance={"candidates": 6},
    )
    tokentilt("run", write_study(folder, settings))
    return folder, settings, package.load(folder / "results")


def test_methods_are_scored_only_on_a_model_that_follows_the_shortcut(study):
    *_, result = study
    assert result.following.set_index("model")["follows"].to_dict() == {"keen": True, "idle": False}
    (note,) = [note for note in result.metadata.notes if note.code == "shortcut_not_followed"]
    assert (note.values["model"], note.values["seed"]) == ("idle", 0)
    assert set(result.shortcuts["model"]) == {"keen"} and result.about["designs"] == {"reviews": "natural"}
    assert one(result.shortcuts, method="occlusion", metric="precision")["value"] > 0.9
    random = one(result.shortcuts, method="random", metric="precision")
    assert random["ci_low"] < random["chance"] < random["ci_high"]


def test_the_advice_is_the_same_without_the_truth(study):
    from tokentilt.config.study import Analysis
    from tokentilt.reduction import Reduction
    from tokentilt.store import attributions

    folder, settings, result = study
    tests = attributions.read(sorted(folder.glob("results/deletions/*/*/*.parquet")))
    rows = result.attributions.drop(columns="rationale")
    blind = Reduction(Analysis.parse(settings["analysis"]), result.metadata, result.models, tests).of([rows])
    pd.testing.assert_frame_equal(blind.scorecard, result.scorecard)
    assert one(result.scorecard, model="keen", method="occlusion")["advice"] == "use"


def test_the_study_confirms_the_planted_words_and_redoes_only_that(study):
    folder, settings, result = study
    first = result.phrases.query("model == 'keen' and confirmed").head(2)
    assert dict(zip(first["phrase"], first["class_name"], strict=True)) == {"zinc": "bad", "cobalt": "good"}
    changed = write_study(folder, settings | {"reliance": {"candidates": 7}})
    assert planned(changed) == {"reliance": 2, "analyse": 1, "report": 1}
