import hashlib
import http.server
import json
import threading
from collections import Counter
from functools import partial
from itertools import permutations

import pandas as pd
import pytest
from running import ROOT

from tokentilt import InputError
from tokentilt.config.fields import Download
from tokentilt.config.study import Study
from tokentilt.core.notes import Note
from tokentilt.datasets.building import build
from tokentilt.datasets.download import download
from tokentilt.datasets.splits import Splits, sample_size
from tokentilt.datasets.triples import sentences_of

SMALL = {"train": 60, "validation": 12, "test": 24}


def dataset(folder=ROOT, **spec):
    study = Study.parse({"datasets": {"d": spec}, "models": {"m": {"kind": "bilstm"}}}, context=folder)
    return build(study.datasets["d"], lambda path: path)


@pytest.mark.parametrize(
    ("preset", "items"), [("noun-det-period", 3), ("period-comma", 2), ("unique-punctuation", 20)]
)
def test_presets_are_seeded_and_balanced(preset, items):
    splits = dataset(kind="artificial", preset=preset, sizes=SMALL)
    words = [text.segments[0].split(" ") for text in splits.train]
    assert {len(text) for text in words} == {20} and len({word for text in words for word in text}) == items
    assert items < 20 or all(len(set(text)) == 20 for text in words)
    assert Counter(text.label for text in splits.train) == {0: 30, 1: 30}
    assert splits == dataset(kind="artificial", preset=preset, sizes=SMALL)
    assert splits.test != dataset(kind="artificial", preset=preset, sizes=SMALL, seed=1).test


def test_own_vocabulary_and_length():
    splits = dataset(kind="artificial", vocabulary=["x", "y", 3], length=3, unique=True, sizes=SMALL)
    assert {tuple(text.segments[0].split()) for text in splits.train} == set(permutations("xy3"))


def test_each_cue_takes_every_place_equally_often():
    texts = dataset(kind="cue", length=4, sizes={**SMALL, "test": 24}).test
    places = [(text.label, text.segments[0][: text.rationale[0][1]].count(" ")) for text in texts]
    assert sorted(places) == sorted([(label, place) for label in (0, 1) for place in range(4)] * 3)


def test_the_cue_decides_the_label_and_is_the_rationale():
    splits = dataset(kind="cue", length=4, sizes=SMALL)
    for text in splits.train:
        ((_, start, end),) = text.rationale
        assert text.segments[0][start:end] == splits.classes[text.label]
    assert {text.segments[0].split().index(splits.classes[text.label]) for text in splits.train} == {
        0,
        1,
        2,
        3,
    }


def test_triples_have_six_orders_one_class_and_no_shared_sentence(tmp_path):
    splits = dataset(kind="triples", sentences="data/causal/sentences.csv")
    classes = pd.read_csv(ROOT / "data/causal/sentences.csv").set_index("text")["label"].to_dict()
    assert [len(split) for split in (splits.train, splits.validation, splits.test)] == [5400, 600, 600]
    for start in range(0, 600, 6):
        group = splits.test[start : start + 6]
        assert {tuple(sentences_of(text)) for text in group} == set(permutations(sentences_of(group[0])))
        assert {classes[sentence] for sentence in sentences_of(group[0])} == {splits.classes[group[0].label]}
    train, validation, test = (
        {s for text in split for s in sentences_of(text)}
        for split in (splits.train, splits.validation, splits.test)
    )
    assert not (train & test or train & validation or validation & test)
    assert [sample_size(splits.test, wanted) for wanted in (1, 36, 41, 10**6)] == [6, 36, 36, 600]
    splits.save(tmp_path / "d.parquet", "key")
    assert Splits.load(tmp_path / "d.parquet") == splits
    shared = dataset(kind="triples", sentences="data/causal/sentences.csv", share_sentences=True)
    assert set(sentences_of(shared.test[0])) <= {s for text in shared.train for s in sentences_of(text)}


def test_published_bounds_are_found_beside_the_test_file(tmp_path):
    orders = [
        (order, label)
        for label, triple in enumerate(["A. Bb. Ccc.", "D. Ee. Fff."])
        for order in permutations(triple.split())
    ]
    (tmp_path / "test.json").write_text(
        json.dumps([{"text": " ".join(order), "label": label} for order, label in orders])
    )
    bounds = tmp_path / "test_sentence_bounds.json"
    bounds.write_text(json.dumps([list(map(len, order)) for order, _ in orders]))
    splits = dataset(tmp_path, kind="table", train="test.json", test="test.json", validation="test.json")
    assert splits.design == "triples" and splits.notes == [
        Note("test_sentences_in_training", count=6, total=6)
    ]
    assert all(tuple(sentences_of(text)) == orders[text.instance][0] for text in splits.test)
    assert len({text.group for text in splits.test[:6]}) == 1
    bounds.write_text(json.dumps([[1, 1, 1]] * 12))
    with pytest.raises(InputError, match="row 1: the lengths"):
        dataset(tmp_path, kind="table", test="test.json")


def test_dropped_rows_are_counted_and_missing_splits_are_held_out(tmp_path):
    rows = [(f"text {n}", ["1.0", "0", " 2 "][n % 3]) for n in range(100)] + [
        ("no label", ""),
        ("hidden", "-1"),
        ("", "1"),
        ("a b c d", "1"),
    ]
    pd.DataFrame(rows, columns=["Review", "Stars"]).to_csv(tmp_path / "a.csv", index=False)
    splits = dataset(tmp_path, kind="table", train="a.csv", text="review", label="stars", max_words=3)
    assert splits.classes == ["0", "1", "2"]
    assert [len(split) for split in (splits.train, splits.validation, splits.test)] == [80, 10, 10]
    assert len({text.segments for text in splits.train + splits.validation + splits.test}) == 100
    assert splits.notes == [
        Note("dropped_unlabelled", count=2).about("train"),
        Note("dropped_empty", count=1).about("train"),
        Note("dropped_long", count=1, max_words=3).about("train"),
    ]


def test_a_sample_is_balanced_also_when_the_file_is_sorted_and_minus_one_can_be_a_class(tmp_path):
    pd.DataFrame({"text": [f"text {n}" for n in range(100)], "label": [-1] * 50 + [1] * 50}).to_csv(
        tmp_path / "a.csv"
    )
    splits = dataset(tmp_path, kind="table", test="a.csv")
    assert splits.classes == ["-1", "1"] and Counter(text.label for text in splits.test[:10]) == {0: 5, 1: 5}


def test_line_aligned_files_and_rationales(tmp_path):
    for name, content in {
        "a": "one two\nthree\n",
        "b": "four\nfive\n",
        "y": "yes\nno\n",
        "short": "yes\n",
    }.items():
        (tmp_path / name).write_text(content)
    splits = dataset(tmp_path, kind="table", test={"text": "a", "text_pair": "b", "label": "y"})
    assert {(text.segments, text.label) for text in splits.test} == {
        (("one two", "four"), 1),
        (("three", "five"), 0),
    }
    with pytest.raises(InputError, match="equally long"):
        dataset(tmp_path, kind="table", test={"text": "a", "label": "short"})
    (tmp_path / "r.jsonl").write_text(
        '{"premise": "a bb c", "hypothesis": "dd e", "p": "1,2", "h": "{}", "note": NaN, "label": 1}'
    )
    assert dataset(tmp_path, kind="table", test="r.jsonl", rationale="p", rationale_pair="h").test[
        0
    ].rationale == [(0, 2, 4), (0, 5, 6)]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Two datasets in the Hub's layout, which number their classes differently."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    layouts = {
        "nli": (["yes", "no"], {"train": [0, 1, -1] * 10, "validation": [0, 1], "test": [-1, -1]}),
        "other": (["no", "yes"], {"test": [1]}),
    }
    for name, (classes, splits) in layouts.items():
        for split, numbers in splits.items():
            columns = {
                "premise": [f"{split} {n}" for n in range(len(numbers))],
                "hypothesis": ["NA"] * len(numbers),
                "label": numbers,
            }
            table = datasets.Dataset.from_dict(columns).cast_column(
                "label", datasets.ClassLabel(names=classes)
            )
            table.to_parquet(tmp_path / name / f"{split}.parquet")
    return tmp_path


def test_the_hub_loader_through_datasets(hub):
    with pytest.raises(InputError, match="labels of the test split are hidden"):
        dataset(hub, kind="hub", id="nli")
    splits = dataset(hub, kind="hub", id="nli", test={"id": str(hub / "other"), "split": "test"})
    assert len(splits.train) == 20 and splits.notes == [Note("dropped_unlabelled", count=10).about("train")]
    assert (splits.test[0].segments, splits.classes[splits.test[0].label]) == (("test 0", "NA"), "yes")
    with pytest.raises(InputError, match="no split 'valid'; did you mean 'validation'"):
        dataset(hub, kind="hub", id="nli", test="valid")


def test_a_download_is_checked_and_leaves_nothing_when_wrong(tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    (tmp_path / "served" / "a.csv").write_bytes(b"text\nfine\n")
    checksum, target = hashlib.sha256(b"text\nfine\n").hexdigest(), tmp_path / "out" / "a.csv"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TOKENTILT_MIRROR", raising=False)
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        for name, expected, message in (
            ("a.csv", "0" * 64, f"has the checksum {checksum}"),
            ("b.csv", checksum, "404"),
        ):
            with pytest.raises(InputError, match=message):
                download(Download(url=url + name, sha256=expected), target)
            assert not list(target.parent.iterdir())
        download(Download(url=url + "a.csv", sha256=checksum), target)
        monkeypatch.setenv("TOKENTILT_MIRROR", str(tmp_path / "served"))
        download(Download(url=url + "b.csv", sha256=checksum), tmp_path / "mirrored")
        server.shutdown()
    assert target.read_bytes() == (tmp_path / "mirrored").read_bytes() == b"text\nfine\n"
