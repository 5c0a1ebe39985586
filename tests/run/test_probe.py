"""The shuffle probe leaves every id equally likely at every position."""

from collections import Counter

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from tokentilt.backends.network.classifier import Classifier
from tokentilt.core.documents import Document
from tokentilt.datasets.shuffle import shuffle
from tokentilt.run.explaining import shuffled_if_marked

BACKENDS = {name: Classifier(*tiny.build(name, positions=128)) for name in ("bert", "roberta", "gpt2")}


def probes(backend, segments, unit, seeds):
    marked = [shuffle([Document.of(*segments)], unit, seed)[0][0] for seed in seeds]
    return [shuffled_if_marked(text) for text in backend.tokenize(marked)]


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("text", ["Unputdownable novel, not bad", "好吃的汤", "อร่อย"])
def test_every_id_is_equally_likely_at_every_position(name, text):
    (plain,) = BACKENDS[name].tokenize([Document.of(text)])
    ids = np.array([probe.ids for probe in probes(BACKENDS[name], (text,), "words", range(600))])
    assert (ids[:, plain.special] == plain.ids[plain.special]).all()
    expected = Counter(plain.ids[~plain.special])
    for column in ids[:, ~plain.special].T[[0, -1]] if len(expected) > 1 else ():
        seen = [np.sum(column == token) for token in expected]
        assert chisquare(seen, 600 * np.array([*expected.values()]) / expected.total()).pvalue > 1e-3


def test_sentences_move_whole_with_their_own_ids():
    backend, text = BACKENDS["roberta"], "It is first. Then the cat comes. Last!"
    (plain,), places = backend.tokenize([Document.of(text)]), Counter()
    for probe in probes(backend, (text,), "sentences", range(300)):
        assert sorted(probe.ids) == sorted(plain.ids)
        spelled = probe.document.segments[0]
        assert "".join(spelled[a:b] for a, b in probe.offsets).replace(" ", "") == spelled.replace(" ", "")
        places[probe.document.parts[0].sentences.index(spelled.index("It is first."))] += 1
    assert set(places) == {0, 1, 2} and min(places.values()) > 75


@given(
    st.lists(st.text("ab .!好\u0301\n", min_size=1, max_size=12).filter(str.strip), min_size=1, max_size=2)
)
def test_each_text_of_a_pair_keeps_its_own_ids(segments):
    for unit in ("words", "sentences"):
        (plain,) = BACKENDS["roberta"].tokenize([Document.of(*segments)])
        (probe,) = probes(BACKENDS["roberta"], tuple(segments), unit, [0])
        for segment, string in enumerate(probe.document.segments):
            own = (plain.segment == segment) & ~plain.special
            assert sorted(probe.ids[own]) == sorted(plain.ids[own])
            assert (probe.offsets[own] <= len(string)).all()
