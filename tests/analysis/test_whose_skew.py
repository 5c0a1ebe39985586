"""Whose skew it is, where the picks of the method and of the model are planted."""

import numpy as np
import pandas as pd
import pytest
from planted import picking, rows_from

from tokentilt.analysis.axes import find_axes
from tokentilt.analysis.panel import build_panel
from tokentilt.analysis.picks import rank
from tokentilt.analysis.seeds import BySeed
from tokentilt.analysis.skew import skew_rows, whose
from tokentilt.readers.rows import complete

TEXTS, LENGTH = 4000, 9
EVEN = np.full(LENGTH, 1 / LENGTH)
LATE = np.array([0, 0, 0, 1, 1, 2, 3, 5, 8]) / 20


def table(lean, share, instead):
    """The method follows the model, but in a `share` of the texts draws its pick from `instead`."""
    rng = np.random.default_rng(0)
    models = rng.choice(LENGTH, TEXTS, p=lean)
    own = np.where(rng.random(TEXTS) < share, rng.choice(LENGTH, TEXTS, p=instead), models)
    rows = complete(rows_from({"method": picking([own], LENGTH)}), [])
    panel = build_panel(rows.assign(reference_score=picking(models, LENGTH).ravel()), False)
    rankings = {"method": rank(panel.scores["method"], panel.text)}
    return pd.DataFrame(skew_rows(panel, rankings, find_axes(panel, 10), top_k=1, shown=[]))


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_noise_that_flattens_the_models_lean_is_no_skew(share):
    rows = table(LATE, share, EVEN)
    last = rows.query("axis == 'last_token'").iloc[0]
    assert last["blurred"] == pytest.approx((1 - share) * LATE[-1] + share / LENGTH, abs=0.015)
    found = whose(rows, None, 0.05, "token", BySeed([]))
    assert found["skew_source"] == "model" and abs(found["own_skew"]) < 0.02


@pytest.mark.parametrize("lean", [EVEN, LATE])
def test_a_liking_for_the_first_token_is_found_also_where_it_stays_below_chance(lean):
    found = whose(table(lean, 0.1, np.eye(LENGTH)[0]), None, 0.05, "token", BySeed([]))
    assert found["skew_source"] == "method" and found["skew_place"] in ("the first token", "position 1")
    assert found["own_skew_low"] < 0.1 * (1 - 1 / LENGTH) < found["own_skew_high"]


def test_shunning_a_place_is_a_skew_too():
    found = whose(
        table(EVEN, 0.8, np.append(np.full(LENGTH - 1, 1 / (LENGTH - 1)), 0)), None, 0.05, "token", BySeed([])
    )
    assert found["skew_source"] == "method" and found["skew_place"] in ("the last token", "position 9")
    assert found["own_skew_low"] < 0.8 / LENGTH < found["own_skew_high"]
