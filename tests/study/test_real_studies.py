"""Reduced studies on pretrained models and public corpora, through the workflow."""

import runpy

import pandas as pd
import pytest
import yaml
from planted import one
from running import ROOT, tokentilt, write_study

import tokentilt as package

pytestmark = pytest.mark.real
TINY = "google/bert_uncased_L-2_H-128_A-2"
SIX = {"partition_shap", "lime", "vanilla_grad", "grad_x_input", "int_grad", "int_grad_x_input"}
FEW = {"train": 16, "validation": 8, "test": 8}


def run(folder, **study):
    quick = {"resamples": 100, "faithfulness": {"instances": 0}, **study.pop("analysis", {})}
    study = {"seeds": [0], "analysis": quick, "compute": {"threads": 1}, **study}
    tokentilt("run", write_study(folder, study))
    return package.load(folder / "results")


def table(folder, train, test, **keys):
    return {"kind": "table", "train": str(folder / train), "test": str(folder / test), **keys}


def test_six_methods_on_bert_and_modernbert(corpora, tmp_path):
    data = table(corpora / "kamp/unique-punctuation", "train.json", "test.json", sizes=FEW)
    checkpoints = {"bert": "google-bert/bert-base-uncased", "modernbert": "answerdotai/ModernBERT-base"}
    result = run(
        tmp_path,
        datasets={"marks": data},
        models={name: {"checkpoint": source, "train": {"epochs": 1}} for name, source in checkpoints.items()},
        methods={name: {} for name in SIX}
        | {"partition_shap": {"evaluations": 80}, "lime": {"samples": 80}}
        | {"summed": {"method": "int_grad", "reduce": "sum"}},
        explain={"instances": 2, "stability": 0, "target": "gold"},
    )
    assert result.attributions.query("not special").groupby(["model", "method"]).size().tolist() == [40] * 14
    noise = result.checks.query("check == 'numerical_noise'")
    assert len(noise) == 14 and noise.loc[~noise["passed"], "method"].tolist() == ["summed"] * 2


def test_six_methods_on_the_authors_triples_and_on_triples_of_news(corpora, tmp_path):
    sizes = {"train": 240, "validation": 24, "test": 24}
    result = run(
        tmp_path,
        datasets={
            "theirs": table(corpora / "kamp/causal", "train.json", "test.json", sizes=sizes),
            "news": {
                "kind": "triples",
                "sentences": str(corpora / "causal_news/train_subtask1.csv"),
                "sizes": sizes,
            },
        },
        models={"tiny": {"checkpoint": TINY, "train": {"epochs": 1}}},
        methods={name: {} for name in SIX} | {"lime": {"samples": 100}},
        explain={"instances": 12, "stability": 0},
    )
    by_sentence = result.bias.query("axis == 'sentence' and metric == 'agg' and subset == 'all'")
    assert by_sentence["n"].tolist() == [12] * 12 and by_sentence["value"].notna().all()
    assert set(result.attributions.query("not special")["sentence"]) == {0, 1, 2}
    assert result.about["notes"] == ["theirs: 234 of 234 test sentences also occur in training."]


def test_a_twin_loses_the_position_bias(tmp_path):
    result = run(
        tmp_path,
        datasets={"marks": {"kind": "artificial", "preset": "period-comma", "sizes": {**FEW, "test": 200}}},
        models={"tiny": {"checkpoint": TINY, "twin": True}},
        methods=["vanilla_grad"],
    )
    key = {"axis": "position", "metric": "agg"}
    assert one(result.bias, model="tiny", **key)["p_value"] < 0.001
    assert one(result.bias, model="tiny-blind", **key)["p_value"] > 0.05


def five_tasks(corpora):
    """Development sets stand in for the training sets of MultiNLI and IMDb."""
    return {
        "sst2": table(corpora / "sst2", "train.txt", "test.txt"),
        "snli": table(corpora / "snli", "train.tsv", "test.tsv"),
        "imdb": table(corpora / "imdb", "dev.csv", "test.csv", max_words=240),
        "mnli": table(
            corpora / "xnli_en",
            "my.genre.dev.tsv",
            "my.genre.test.tsv",
            text="sentence1_en",
            text_pair="sentence2_en",
        ),
        "quora": {"kind": "table", "train": str(corpora / "qqp/quora-dev.csv"), "max_words": 199},
    }


@pytest.mark.parametrize(
    ("model", "tasks", "train"),
    [("bilstm", ("sst2", "snli", "imdb", "mnli", "quora"), 256), ("distilbert", ("sst2", "snli"), 32)],
)
def test_the_disagreement_study(corpora, tmp_path, model, tasks, train, capsys):
    """The paper's conventions: three methods on every task, and all of them on SNLI."""
    paper = yaml.safe_load((ROOT / f"studies/neely2021-{model}.yaml").read_text())
    paper["methods"]["lime"]["samples"] = 60
    for name in set(paper["methods"]) - {"attention", "attention_rollout", "lime", "deeplift"}:
        paper["methods"][name] = {**paper["methods"][name], "datasets": ["snli"]}
    paper["models"][model]["train"]["epochs"] = 1
    result = run(
        tmp_path,
        datasets={name: {**five_tasks(corpora)[name], "sizes": {**FEW, "train": train}} for name in tasks},
        models={model: paper["models"][model]},
        methods=paper["methods"],
        explain={"instances": 3, "stability": 1},
        analysis=paper["analysis"],
    )
    cells = pd.read_csv(tmp_path / "results/tables/neely_table2.csv")
    assert (
        set(cells["dataset"]) == set(tasks) and cells["value"].between(-1, 1).all() and cells["n"].eq(3).all()
    )
    assert set(result.bias.query("axis == 'segment'")["dataset"]) == set(tasks) - {"sst2", "imdb"}
    assert set(result.agreement_means["task"]) == {"all", "single", "pair"}
    if model == "bilstm":
        runpy.run_path(str(ROOT / "scripts/lime_in_batches.py"))["main"](tmp_path / "results", batch=2)
        assert "and numbered through the batch" in capsys.readouterr().out


def test_human_rationales_and_a_planted_cue(corpora, tmp_path):
    marked = {"rationale": "Sentence1_Highlighted", "rationale_pair": "Sentence2_Highlighted"}
    file = str(corpora / "esnli_rationales/annotations_esnli.jsonl")
    sizes = {"train": 600, "validation": 50, "test": 100}
    result = run(
        tmp_path,
        datasets={
            "esnli": {"kind": "table", "train": file, "sizes": sizes, **marked},
            "cue": {"kind": "cue", "sizes": sizes},
        },
        models={"tiny": {"checkpoint": TINY, "train": {"epochs": 2, "learning_rate": 5e-4}}},
        methods=["occlusion", "random"],
    )
    for metric in ("auprc", "token_f1", "iou"):
        control = one(result.faithfulness, dataset="esnli", method="random", metric=metric)
        assert control["n"] > 50 and control["value"] == pytest.approx(control["chance"], abs=0.05)
    assert one(result.cues, method="occlusion", cue_position="all")["value"] > 0.9
    assert one(result.cues, method="random", cue_position="all")["value"] < 0.15
