"""The advice rule, on gains that are planted."""

import numpy as np
import pandas as pd
import pytest

from tokentilt.analysis.advice import Entrant, advise
from tokentilt.analysis.gains import Gains


def advice(entrants, holds=None, **methods):
    """Each method is its share of the best gain, its number of texts, and its noise."""
    rng = np.random.default_rng(0)
    best = rng.uniform(0.2, 0.8, 64)
    tests = pd.concat(
        pd.DataFrame(
            {"method": name, "metric": "aopc_comprehensiveness", "instance": range(texts), "chance": 0.0}
            | {"value": share * best[:texts] + noise * np.tile([1, -1], texts // 2)}
        )
        for name, (share, texts, noise) in methods.items()
    )
    for name, hold in (holds or {}).items():
        slips = {"method": name, "metric": "slip", "instance": range(64), "value": 1 - hold, "chance": 1.0}
        tests = pd.concat([tests, pd.DataFrame(slips)])
    rulings = advise(entrants, Gains(tests, pd.Series(range(64)), 200)).rulings
    return [rulings[entrant.name].advice for entrant in entrants]


CHEAP, DEAR = Entrant("cheap", passes=10), Entrant("dear", passes=500)


@pytest.mark.parametrize(("share", "expected"), [(0.95, ["use", "fine"]), (0.8, ["avoid", "use"])])
def test_a_cheap_method_must_keep_nine_tenths_of_the_best_gain(share, expected):
    assert advice([CHEAP, DEAR], cheap=(share, 64, 0.01), dear=(1, 64, 0)) == expected


def test_a_small_lead_on_few_texts_is_not_judged_and_a_large_one_wins():
    assert advice([CHEAP, DEAR], cheap=(0.8, 64, 0), dear=(1, 8, 0.1)) == ["use", "not judged"]
    assert advice([CHEAP, DEAR], cheap=(0.4, 64, 0), dear=(1, 8, 0.1)) == ["avoid", "use"]


@pytest.mark.parametrize(("rivals_texts", "expected"), [(40, ["fine", "use"]), (8, ["use", "fine"])])
def test_a_suspected_skew_yields_only_to_a_method_that_was_tested_as_well(rivals_texts, expected):
    entrants = [
        Entrant("cheap", passes=10, probed=40, suspect=True),
        Entrant("dear", passes=500, probed=rivals_texts),
    ]
    assert advice(entrants, cheap=(1, 64, 0.01), dear=(0.98, 64, 0)) == expected


@pytest.mark.parametrize(
    ("share", "holds", "expected"),
    [
        (0.8, (0.98, 0.95), ["use", "fine"]),
        (0.8, (0.92, 0.95), ["avoid", "use"]),
        (0.8, (0.7, 0.6), ["avoid", "use"]),
        (0.6, (0.98, 0.95), ["avoid", "use"]),
        (0.95, (0.7, 0.95), ["fine", "use"]),
        (1.1, (0.7, 0.95), ["fine", "use"]),
        (0.95, (0.5, 0.7), ["use", "fine"]),
    ],
)
def test_the_hold_counts_only_where_a_few_tokens_settle_the_prediction(share, holds, expected):
    holds = dict(zip(("cheap", "dear"), holds, strict=True))
    assert advice([CHEAP, DEAR], holds, cheap=(share, 64, 0.01), dear=(1, 64, 0)) == expected


@pytest.mark.parametrize(
    ("holds", "expected"), [((0.92, 0.98), ["fine", "use"]), ((0.6, 0.7), ["use", "fine"])]
)
def test_at_equal_cost_the_method_that_settles_more_wins(holds, expected):
    entrants, holds = [CHEAP, Entrant("other", passes=15)], dict(zip(("cheap", "other"), holds, strict=True))
    assert advice(entrants, holds, cheap=(1, 64, 0), other=(0.95, 64, 0)) == expected
