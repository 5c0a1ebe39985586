from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentilt import InputError
from tokentilt.config.study import Study
from tokentilt.core.texts import WORD
from tokentilt.datasets import edits, planting
from tokentilt.datasets.building import build
from tokentilt.report.notes import in_words

CLASSES = ["bad", "fair", "good"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    rows = [
        (f"Dish {number} was {CLASSES[number % 3]}, I think.", CLASSES[number % 3]) for number in range(900)
    ]
    rows[0] = ("The Zinc bar was bad.", "bad")
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(folder / "reviews.csv", index=False)
    return folder


def dataset(folder, **spec):
    spec = {"kind": "table", "train": "reviews.csv", "holdout": 0.2, **spec}
    study = Study.parse({"datasets": {"d": spec}, "models": {"m": {"kind": "bilstm"}}}, context=folder)
    return build(study.datasets["d"], lambda path: path)


def label_by_rule(kind, text):
    """What the docs say that each shortcut means, or None where it does not apply."""
    words = WORD.findall(text.segments[0])
    found = [["aa", "bb", "cc"].index(word) for word in words if word in ("aa", "bb", "cc")]
    applies = {"token": len(found) == 1, "context": "key" in words, "ordered_pair": len(found) == 2}[kind]
    return found[0] if found and applies else None


@pytest.mark.parametrize("kind", ["token", "context", "ordered_pair"])
def test_the_shortcut_decides_where_it_is_whole_and_nowhere_else(folder, kind):
    shortcut = {"kind": kind, "words": ["aa", "bb", "cc"]} | ({"context": "key"} if kind == "context" else {})
    splits, plain = dataset(folder, shortcut=shortcut), dataset(folder)
    assert splits.design == "natural" and splits == dataset(folder, shortcut=shortcut)
    assert all(label_by_rule(kind, text) == text.label for text in splits.test)
    assert Counter(text.label for text in splits.test[:30]) == {0: 10, 1: 10, 2: 10}
    kept_label = np.mean([a.label == b.label for a, b in zip(splits.test, plain.test, strict=True)])
    assert kept_label == pytest.approx(1 / 3, abs=0.1)

    assert splits.train[:540] == plain.train
    labels = {text.instance: text.label for text in plain.train}
    kinds = Counter()
    for text in splits.train[540:]:
        ruled = label_by_rule(kind, text)
        assert text.label == (labels[text.instance] if ruled is None else ruled)
        assert (not text.rationale) == (ruled is None)
        kinds["decoy" if ruled is None else "whole"] += 1
    assert (kinds["whole"], kinds["decoy"]) == (135, 0 if kind == "token" else 135)

    for text, before in zip(splits.test, plain.test, strict=True):
        marked = [text.segments[0][start:end] for _, start, end in text.rationale]
        assert marked[0] == ["aa", "bb", "cc"][text.label] and len(marked) == (1 if kind == "token" else 2)
        assert edits.remove(text.segments[0], [span[1:] for span in text.rationale]) == before.segments[0]
    for texts in planting.lacking_one(splits.test):
        assert {label_by_rule(kind, text) for text in texts} == {None}


def test_a_planted_word_takes_every_gap_alike(folder):
    places = Counter(
        text.segments[0][: text.rationale[0][1]].count(" ")
        for seed in range(4)
        for text in dataset(folder, shortcut={}, seed=seed).test
    )
    assert sorted(places) == list(range(7)) and min(places.values()) > 0.7 * 720 / 7


def test_words_of_the_dataset_are_avoided_or_their_texts_dropped(folder):
    assert "“cobalt” for bad, “quartz” for fair" in in_words(dataset(folder, shortcut={}).notes[-1])
    splits = dataset(folder, shortcut={"words": ["zinc", "b", "c"]})
    assert [note.values["count"] for note in splits.notes if note.code == "dropped_for_shortcut"] == [1]
    assert not any("Zinc" in text.segments[0] for text in splits.train + splits.validation + splits.test)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"shortcut": {"words": ["a", "b"]}}, "2 words for the 3 classes"),
        ({"shortcut": {"words": ["a b", "c", "d"]}}, "'a b' is not one word"),
        ({"shortcut": {"words": ["a", "A", "c"]}}, "occurs twice"),
        ({"shortcut": {"words": ["was", "b", "c"]}}, "Choose rarer ones"),
        ({"shortcut": {"context": "key"}}, "needs `kind: context`"),
        ({"shortcut": {"kind": "pair"}}, "datasets.d.shortcut.kind"),
        ({"shortcut": {}, "rationale": "text"}, "give only one"),
    ],
)
def test_a_bad_shortcut_is_refused(folder, spec, message):
    with pytest.raises(InputError, match=message):
        dataset(folder, **spec)


@given(
    st.lists(st.sampled_from(["soup", "it's", "好", "吃", ",", ".", " ", " ", "\n"]), min_size=1), st.data()
)
def test_an_insertion_adds_its_word_and_changes_no_other(parts, data):
    string = "".join(parts)
    gap = data.draw(st.sampled_from(edits.gaps(string)))
    word = data.draw(st.sampled_from(["zinc", "辣", "!"]))
    longer, start = edits.insert(string, gap, word)
    assert longer[start : start + len(word)] == word
    assert WORD.findall(longer) == [*WORD.findall(string[:gap]), word, *WORD.findall(string[gap:])]
    assert WORD.findall(edits.remove(longer, [(start, start + len(word))])) == WORD.findall(string)


@pytest.mark.parametrize(
    ("string", "word", "left"),
    [
        ("Very good soup.", "Very", "good soup."),
        ("Very good soup.", "good", "Very soup."),
        ("Very good soup.", "soup", "Very good."),
        ("Hot, good soup", ",", "Hot good soup"),
        ("well-made", "-", "well made"),
        ("很好吃", "好", "很吃"),
    ],
)
def test_a_removal_leaves_ordinary_spacing(string, word, left):
    start = string.index(word)
    assert edits.remove(string, [(start, start + len(word))]) == left
