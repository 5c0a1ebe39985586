"""The advice rule, on gains that are planted; and on the bench of models whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_truth import replay
from running import ROOT
from scipy.stats import t as student
from scipy.stats import ttest_1samp

from tokentilt.analysis.advice import Candidate, Code, advise
from tokentilt.analysis.gains import Gains
from tokentilt.analysis.resampling import share_interval

CHEAP, DEAR = Candidate("cheap", passes=10), Candidate("dear", passes=500)


def decision(candidates=(CHEAP, DEAR), holds=None, **methods):
    """Each method is its share of the best gain, its number of texts, and its noise."""
    best = np.random.default_rng(0).uniform(0.2, 0.8, 64)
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
    return advise(candidates, Gains(tests, pd.Series(range(64)), 200))


def advice(*arguments, **methods):
    made = decision(*arguments, **methods)
    return [made.codes[candidate.name].advice for candidate in made.candidates]


@pytest.mark.parametrize(
    ("share", "noise", "expected"),
    [
        (0.92, 0.01, ["use", "fine"]),
        (0.88, 0.01, ["fine", "use"]),
        (0.7, 0.2, ["not judged", "use"]),
        (0.7, 0.01, ["avoid", "use"]),
    ],
)
def test_a_cheap_method_must_keep_nine_tenths_and_is_avoided_only_on_clear_evidence(share, noise, expected):
    assert advice(cheap=(share, 64, noise), dear=(1, 64, 0)) == expected


@pytest.mark.parametrize(("hold", "expected"), [(0.901, ["use", "fine"]), (0.899, ["fine", "use"])])
def test_a_slightly_weaker_hold_is_no_reason_to_avoid_a_method(hold, expected):
    assert (
        advice([CHEAP, DEAR], {"cheap": hold, "dear": 0.85}, cheap=(0.8, 64, 0), dear=(1, 64, 0)) == expected
    )


def test_the_method_with_the_best_gain_yields_to_one_whose_top_tokens_settle_the_prediction():
    made = decision([CHEAP, DEAR], {"cheap": 0.6, "dear": 1}, cheap=(1, 64, 0), dear=(0.85, 64, 0))
    assert (made.best, made.advised) == ("cheap", "dear")


def test_a_method_whose_top_tokens_hold_far_less_is_passed_over_also_where_none_settles():
    made = decision([CHEAP, DEAR], {"cheap": 0.4, "dear": 0.7}, cheap=(1, 64, 0), dear=(0.85, 64, 0))
    assert made.codes == {"cheap": Code.ABOVE_FLOOR, "dear": Code.HOLDS_BETTER} and made.doubts == ["cheap"]


@pytest.mark.parametrize(("texts", "doubts"), [(8, ["dear"]), (64, [])])
def test_advice_is_provisional_until_its_interval_bears_it_out(texts, doubts):
    made = decision(cheap=(0.95, 64, 0.1), dear=(1, texts, 0))
    share = made.shares["cheap"]
    assert (made.advised, made.doubts) == ("cheap", doubts)
    assert share.mean == pytest.approx(0.95) and share.low < 0.95 < share.high
    assert (share.low < 0.85) == bool(doubts)


def test_a_method_that_was_not_tried_leaves_the_advice_provisional_and_a_third_of_them_withhold_it():
    candidates = [CHEAP, DEAR, Candidate("also", passes=600), Candidate("untried")]
    gains = dict.fromkeys(("cheap", "dear", "also"), (1, 64, 0))
    assert decision(candidates, **gains).doubts == ["untried"]
    assert advice(candidates, **gains)[0] == "use"
    assert advice([CHEAP, DEAR, candidates[-1]], **gains) == ["fine", "fine", "not judged"]


def test_a_method_that_is_ruled_out_sets_no_bar_for_the_others():
    skewed = Candidate("dear", passes=500, fault=Code.OWN_SKEW)
    assert advice([CHEAP, skewed], cheap=(0.5, 64, 0), dear=(1, 64, 0)) == ["use", "avoid"]


@pytest.mark.parametrize(("texts", "expected"), [(16, "not judged"), (24, "avoid")])
def test_no_method_is_advised_that_does_not_clearly_beat_a_random_ranking(texts, expected):
    assert advice([CHEAP], cheap=(0.05, texts, 0.3)) == [expected]


@given(st.integers(0, 1000), st.integers(8, 60), st.floats(0.1, 0.9))
def test_the_interval_of_a_share_ends_only_where_students_test_rejects(seed, texts, share):
    rng = np.random.default_rng(seed)
    whole = rng.uniform(0.5, 1, texts)
    part = share * whole + rng.normal(0, 0.1, texts)
    estimate, low, high = share_interval(part, whole, np.arange(texts), 0.02)
    assert estimate == pytest.approx(min(part.sum() / whole.sum(), 1)) and low <= estimate <= high
    assert all(abs(end) == 1 or ttest_1samp(part - end * whole, 0).pvalue < 0.02 for end in (low, high))


def test_methods_that_never_differed_still_leave_room_for_one_text_on_which_they_do():
    low = share_interval(np.ones(20), np.ones(20), np.arange(20), 0.02).low
    assert low == pytest.approx(1 - student.ppf(0.99, 19) / 20, abs=0.01)


def test_on_the_unseen_half_of_the_bench_the_rule_beats_every_constant_one():
    table = replay.summary(replay.outcomes("unseen"))
    rule, constant = table.loc[replay.RULE], table.drop(replay.RULE)
    assert rule["near_best"] > constant["near_best"].max() and rule["worst"] > constant["worst"].max()
    docs = (ROOT / "docs/validation.md").read_text()
    assert (
        f"| {rule['near_best']:.0f} of {rule['cases']:.0f} | {rule['worst']:.0%} | {rule['passes']:.0f} |"
        in docs
    )
    assert (constant["near_best"] < constant["cases"]).all()  # every method loses somewhere


@pytest.mark.slow
def test_the_kept_evidence_of_a_case_is_what_measuring_it_gives():
    from known_truth import collect

    methods, tests = next(collect.of_formula("negation"))
    kept = pd.read_parquet(replay.METHODS_FILE).query("case == 'negation 0'")
    np.testing.assert_allclose(methods["precision"], kept["precision"], atol=0.02)
    assert replay.advised(methods, tests) == replay.advised(
        kept, pd.read_parquet(replay.TESTS_FILE).query("case == 'negation 0'")
    )
