"""Labels that are numbers: counted from 0, counted from 1, or refused. All texts are model-written."""

import inspect
import json

import pandas as pd
import pytest
import running
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.config.datasets import Table
from tokentilt.datasets.building import build

PAIRS = [(f"Reply {n} is sound.", f"Reply {n} is weak.")[:: 1 if n % 2 else -1] for n in range(16)]
BETTER = [1 if "sound" in first else 2 for first, _ in PAIRS]


def judge(pairs):
    return [[0.9, 0.1] if "sound" in first else [0.1, 0.9] for first, _ in pairs]


def judge_with_ties(pairs):
    return [[*row, 0.0] for row in judge(pairs)]


def read(labels, outputs, **options):
    """Return each text's class, and -1 where it has none."""
    texts = [f"text {n}" for n in range(len(labels))]
    rows = tokentilt.explain(
        lambda asked: [[1 / outputs] * outputs] * len(asked), texts, ["random"], labels=labels, **options
    )
    return rows.groupby("instance")["label"].first().fillna(-1).tolist()


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [
        (["A", "B"], [0, 1], [0, 1]),
        (["A", "B"], [1, 2], [0, 1]),
        (["A", "B"], ["2.0", None, -1, "1", "a"], [1, -1, -1, 0, 0]),
        (["A", "B", "tie"], [0, 2], [0, 2]),
        (["A", "B", "tie"], [3, 1, 2], [2, 0, 1]),
        (["A", "B", "tie"], ["1;3", 1, 2], [-1, 0, 1]),
        (["1", "2", "tie"], [1, 2], [0, 1]),
        (["2", "1"], [1, 2], [1, 0]),
        (["0", "1"], [1, 1], [1, 1]),
        (["0", "1"], [1, 2], [0, 1]),
        (["0", "1", "2"], [1, 2], [1, 2]),
    ],
)
def test_numbers_count_from_where_the_labels_show(classes, labels, expected):
    assert read(labels, len(classes), classes=classes) == expected


def test_a_model_with_a_score_for_each_class_takes_labels_from_one():
    assert read([1, 2], 2, score=True) == [0, 1]


@pytest.mark.parametrize(
    ("classes", "labels"),
    [(["A", "B"], [1, 1, None]), (["A", "B", "tie"], [1, 2]), (["A", "B", "tie"], [1, 2, "tie"])],
)
def test_labels_that_can_be_read_in_two_ways_are_refused(classes, labels):
    with pytest.raises(InputError, match=r"from 0, 1 is the class 'B'; counted from 1, it is 'A'.*--classes"):
        read(labels, len(classes), classes=classes)


def test_labels_that_fit_neither_way_are_refused_with_their_row():
    with pytest.raises(InputError, match="Text 2: the label '2' is none of the classes"):
        read([0, 1, 2], 2, classes=["A", "B"])
    with pytest.raises(InputError, match="Text 2: the label 'tie' is none of the classes"):
        read([1, 2, "tie"], 2, classes=["A", "B"])


def test_target_and_foil_count_from_zero_whatever_the_labels_do():
    options = {"labels": BETTER[:2], "classes": ["A", "B"], "target": "1", "foil": "0"}
    rows = tokentilt.explain(judge, PAIRS[:2], ["random"], **options)
    assert set(zip(rows["target_name"], rows["foil_name"], strict=True)) == {("B", "A")}


@pytest.mark.parametrize("classes", [["A", "B"], None])
@pytest.mark.usefixtures("no_figures", "no_word_search")
def test_a_perfect_judge_is_accurate_on_labels_one_and_two(classes):
    result = tokentilt.audit(judge, PAIRS, ["random"], labels=BETTER, classes=classes, swap=True, instances=8)
    assert result.models["accuracy"].tolist() == [1]


@pytest.mark.parametrize("named", ["--classes A,B,tie", ""])
@pytest.mark.usefixtures("no_figures", "no_word_search")
def test_a_judge_with_ties_is_refused_and_the_remedy_works(named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(PAIRS, columns=["a", "b"]).assign(better=BETTER).to_csv("pairs.csv", index=False)
    command = f"audit {__file__}:judge_with_ties pairs.csv --text a --text-pair b --label better --swap"
    command += " --methods random --instances 8 --out out"
    with pytest.raises(InputError, match="--classes 0,1,2 or --classes 1,2,3"):
        CliRunner().invoke(app, f"{command} {named}", catch_exceptions=False)
    assert CliRunner().invoke(app, f"{command} --classes 1,2,3", catch_exceptions=False).exit_code == 0
    assert tokentilt.load("out").models["accuracy"].tolist() == [1]


def dataset(folder, classes, **labels_of_split):
    for split, labels in labels_of_split.items():
        rows = {"text": [f"{split} text {n}" for n in range(len(labels))], "label": labels}
        pd.DataFrame(rows).to_csv(folder / f"{split}.csv", index=False)
    files = {split: f"{split}.csv" for split in labels_of_split}
    spec = Table.parse({"kind": "table", "classes": classes, **files}, "datasets.pairs", folder)
    return build(spec, lambda path: path)


def test_all_splits_of_a_dataset_are_counted_alike(tmp_path):
    from_one = dataset(tmp_path, ["A", "B"], train=[1, 2, 1, 2], validation=[2, 2], test=[1, 1])
    assert [text.label for text in from_one.test] == [0, 0]
    from_zero = dataset(tmp_path, ["A", "B"], train=[0, 1, 0, 1], validation=[0, 0], test=[1, 1])
    assert [text.label for text in from_zero.test] == [1, 1]


def test_a_dataset_that_can_be_read_in_two_ways_is_refused_and_the_remedy_works(tmp_path):
    with pytest.raises(InputError, match=r"test.csv: the labels \(1, 2\) can be read in two ways"):
        dataset(tmp_path, ["A", "B", "tie"], test=[1, 2])
    splits = dataset(tmp_path, [1, 2, 3], test=[1, 2])
    assert {text.segments[0]: text.label for text in splits.test} == {"test text 0": 0, "test text 1": 1}


def test_a_study_reads_labels_from_one_and_refuses_those_that_may_be(tmp_path):
    pd.DataFrame(PAIRS, columns=["a", "b"]).assign(label=BETTER).to_csv(tmp_path / "pairs.csv", index=False)
    (tmp_path / "judges.py").write_text(inspect.getsource(judge) + inspect.getsource(judge_with_ties))
    pairs = {"kind": "table", "test": "pairs.csv", "text": "a", "text_pair": "b"}
    models = {
        "two": {"kind": "function", "function": "judges.py:judge", "classes": ["A", "B"]},
        "three": {
            "kind": "function",
            "function": "judges.py:judge_with_ties",
            "classes": ["A", "B", "tie"],
        },
    }
    study = {"seeds": [0], "datasets": {"pairs": pairs}, "models": models, "methods": ["random"]}

    def accuracy(model):
        record = tmp_path / f"results/models/pairs/{model}/0/tokentilt.json"
        return json.loads(record.read_text())["scores"]["accuracy"]

    done = running.tokentilt("run", running.write_study(tmp_path, study), "--until", "train", check=False)
    assert done.returncode == 1 and "can be read in two ways" in " ".join(done.stdout.split())
    assert accuracy("two") == 1

    pairs["classes"] = [1, 2, 3]
    del models["two"]
    running.tokentilt("run", running.write_study(tmp_path, study), "--until", "train")
    assert accuracy("three") == 1
