from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import one, picking, rows_from

from tokentilt.analysis import shortcuts
from tokentilt.config.study import Analysis
from tokentilt.core.cells import Run
from tokentilt.readers.rows import complete


def following(*accuracies):
    records = {
        Run("d", "m", seed): {
            "shortcut": {"whole": whole, "lacking_one": lacking},
            "scores": {"chance": 0.5, "n": 400},
        }
        for seed, (whole, lacking) in enumerate(accuracies)
    }
    return shortcuts.following_rows(records | {Run("plain", "m", 0): {"scores": {}}})


def scored(scores, planted, accuracies=((1, 0.5),), predicted=1):
    rows = rows_from({"a": scores}, dataset="d", model="m", label=1, predicted=predicted)
    rows = complete(rows.assign(rationale=rows["position"].isin(planted).astype(int)), [])
    return pd.DataFrame(shortcuts.shortcut_rows(rows, following(*accuracies), Analysis(resamples=100)))


def test_following_takes_every_word_of_the_shortcut():
    found = following((0.99, 0.53), (0.73, 0.5), (0.95, 0.93))
    assert [row["follows"] for row in found] == [True, False, False]
    assert [note.values["seed"] for note in shortcuts.notes(found)] == [1, 2]


@given(
    st.lists(st.integers(0, 2), min_size=5, max_size=5), st.sets(st.integers(0, 4), min_size=1, max_size=3)
)
def test_precision_and_rank_are_the_means_over_all_ways_to_break_ties(scores, planted):
    def by_lot(scores):
        orders = [sorted(order, key=lambda place: -scores[place]) for order in permutations(range(5))]
        return {
            "precision": np.mean(
                [len(planted & set(order[: len(planted)])) / len(planted) for order in orders]
            ),
            "rank": np.mean([max(map(order.index, planted)) + 1 for order in orders]),
        }

    table = scored([[scores]], planted).set_index("metric")
    assert table["value"].to_dict() == pytest.approx(by_lot(scores))
    assert table["chance"].to_dict() == pytest.approx(by_lot([0] * 5))


def test_only_texts_on_which_the_model_follows_the_shortcut_count():
    scores = picking([[0, 0, 0, 3], [3, 3, 3, 3]], 4)
    table = scored(scores, [0], [(1, 0.5), (0.6, 0.5)], predicted=[1, 1, 1, 0])
    assert one(table, metric="precision")[["value", "n", "seeds"]].tolist() == [1, 3, 1]
    assert scored(scores, [0], [(0.6, 0.5)] * 2).empty
