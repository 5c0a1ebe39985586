"""A study and the command line take every kind of model."""

import json

import asking
import pandas as pd
import pytest
import running
import tiny
import yaml
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app
from tokentilt.core.notes import Note
from tokentilt.study.plan import Plan

PROMPT = "it: {text}\ntype:"
FUNCTION = (
    "def predict(texts):\n    return [[0.2, 0.8] if 'good' in text else [0.6, 0.4] for text in texts]\n"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    for part in asking.language_model("llama"):
        part.save_pretrained(folder / "llm")
    tiny.save(folder / "nli", id2label={0: "entailment", 1: "contradiction"})
    tiny.save(folder / "ranker", num_labels=1)
    (folder / "mine.py").write_text(FUNCTION)
    pd.DataFrame({"text": tiny.TEXTS, "label": ["good", "bad", "good", "good", "bad"]}).to_csv(
        folder / "texts.csv", index=False
    )
    return folder


def study(**models):
    return {
        "seeds": [0],
        "datasets": {"texts": {"kind": "table", "test": "texts.csv"}},
        "models": models,
        "methods": ["occlusion", "grad_x_input"],
        "analysis": {"resamples": 100},
    }


MODELS = {
    "llm": {"checkpoint": "llm", "prompt": PROMPT, "classes": ["good", "bad"]},
    "nli": {"checkpoint": "nli", "hypothesis": "it is {label}.", "classes": ["good", "bad"]},
    "ranker": {"checkpoint": "ranker", "score": True},
    "mine": {"kind": "function", "function": "mine.py:predict", "classes": ["bad", "good"]},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_study_gives_the_scores_of_explain(folder):
    running.tokentilt("run", running.write_study(folder, study(**MODELS)))
    for name, spec in MODELS.items():
        stored = pd.read_parquet(folder / f"results/attributions/texts/{name}/0/occlusion.parquet")
        options = {key: value for key, value in spec.items() if key not in ("checkpoint", "kind", "function")}
        model = folder / (spec.get("checkpoint") or spec["function"])
        expected = tokentilt.explain(model, tiny.TEXTS, ["occlusion"], **options)
        tiny.assert_close(*(rows["score"].sort_values().to_numpy() for rows in (stored, expected)))
    assert set(tokentilt.load(folder / "results").scorecard["model"]) == set(MODELS)


def test_the_question_and_a_functions_source_are_in_the_key(folder):
    def plan(**changes):
        config = study(**{name: spec | changes.get(name, {}) for name, spec in MODELS.items()})
        return Plan(yaml.safe_load(yaml.safe_dump(config)), folder / "study.yaml")

    def keys(plan):
        return {run.model: plan.recipes.training(run).key for run in plan.trainings}

    (folder / "other.py").write_text(FUNCTION.replace("0.2, 0.8", "0.1, 0.9"))
    before = keys(plan())
    after = keys(
        plan(
            llm={"prompt": "{text}"}, nli={"classes": ["bad", "good"]}, mine={"function": "other.py:predict"}
        )
    )
    assert {name for name in before if before[name] == after[name]} == {"ranker"}
    assert plan().left_out() == [
        Note(
            "method_left_out_for_model",
            method="grad_x_input",
            model="mine",
            reason="a plain function gives no gradients",
        )
    ]
    with pytest.raises(tokentilt.InputError, match="is for a checkpoint as it is"):
        plan(llm={"train": {"epochs": 1}})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_command_line_takes_a_prompt_as_text_or_as_a_file(folder):
    (folder / "prompt.txt").write_text(PROMPT + "\n")
    expected = tokentilt.explain(
        folder / "llm", ["a dull novel"], ["greedy"], prompt=PROMPT, classes=["good", "bad"]
    )
    for prompt in (str(folder / "prompt.txt"), PROMPT.replace("\n", "\\n")):
        words = ["explain", folder / "llm", "a dull novel", "--prompt", prompt, "--classes", "good,bad"]
        done = CliRunner().invoke(
            app, [*map(str, words), "--out", str(folder / "rows.parquet")], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        tiny.assert_close(tiny.scores(pd.read_parquet(folder / "rows.parquet")), tiny.scores(expected))


def test_an_adapters_base_is_in_the_key(folder, tmp_path):
    (tmp_path / "lora").mkdir()
    (tmp_path / "lora/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(tmp_path)}))
    keys = set()
    for weights in ("old", "new"):
        (tmp_path / "model.safetensors").write_text(weights)
        plan = Plan(study(lora={"checkpoint": str(tmp_path / "lora"), "train": False}), folder / "study.yaml")
        keys.add(plan.recipes.training(plan.trainings[0]).key)
    assert len(keys) == 2
