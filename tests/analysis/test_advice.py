"""The advice rule, on gains that are planted; and on the bench of models whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_truth import replay
from running import ROOT
from scipy.stats import t as student
from scipy.stats import ttest_1samp

from tokentilt.analysis.advice import Candidate, Code
from tokentilt.analysis.choice import advise
from tokentilt.analysis.gains import Gains
from tokentilt.analysis.resampling import share_interval

CHEAP, DEAR = Candidate("cheap", passes=10), Candidate("dear", passes=500)
GREEDY = Candidate("greedy", "greedy", passes=100)


def decision(candidates=(CHEAP, DEAR), holds=None, held_out=None, **methods):
    """Each method is its share of the best gain, its number of texts, and its noise."""
    best = np.random.default_rng(0).uniform(0.2, 0.8, 64)
    measured = {"aopc_comprehensiveness": methods, "replaced_aopc_comprehensiveness": held_out or {}}
    tests = pd.concat(
        pd.DataFrame(
            {"method": name, "metric": metric, "instance": range(texts), "chance": 0.0}
            | {"value": share * best[:texts] + noise * np.tile([1, -1], texts // 2)}
        )
        for metric, own in measured.items()
        for name, (share, texts, noise) in own.items()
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
    assert made.codes == {"cheap": Code.ABOVE_FLOOR, "dear": Code.HOLDS_BETTER} and made.is_provisional


@pytest.mark.parametrize(
    ("texts", "advised", "open_pairs"), [(8, "greedy", [("greedy", "cheap")]), (64, "cheap", [])]
)
def test_a_cheaper_method_is_advised_only_once_its_interval_bears_that_out(texts, advised, open_pairs):
    made = decision([GREEDY, CHEAP], cheap=(0.95, 64, 0.1), greedy=(1, texts, 0))
    assert made.advised == advised and {*made.open_pairs, *made.long_shots} == set(open_pairs)
    assert made.shares["cheap"].mean == pytest.approx(0.95)
    assert made.is_provisional == (made.shares[advised].low < 0.85)


@pytest.mark.parametrize(("hold", "advised"), [(0.975, "cheap"), (0.96, "greedy")])
def test_a_cheaper_method_may_not_have_a_surely_lower_hold_than_the_starting_one(hold, advised):
    holds = {"greedy": 0.98, "cheap": hold}
    assert decision([GREEDY, CHEAP], holds, cheap=(1, 64, 0), greedy=(1, 64, 0)).advised == advised


def test_a_beaten_rival_with_few_texts_does_not_widen_the_share_of_the_best():
    methods = {"cheap": (0.8, 64, 0.5), "greedy": (1, 64, 0)}
    alone = decision([GREEDY, CHEAP], **methods).shares["cheap"]
    beside = decision([GREEDY, CHEAP, DEAR], **methods, dear=(0.05, 8, 0)).shares["cheap"]
    assert 0.3 < alone.low == beside.low


@pytest.mark.parametrize(("share", "expected"), [(0.4, "not judged"), (0, "avoid")])
def test_a_gain_that_has_not_shown_counts_against_a_method_only_if_it_is_clearly_small(share, expected):
    assert advice([CHEAP], cheap=(share, 40, 0.6)) == [expected]


def test_a_small_saving_is_no_reason_to_leave_the_starting_method():
    made = decision([GREEDY, Candidate("near", passes=60)], near=(1, 64, 0), greedy=(1, 64, 0))
    assert (made.advised, made.open_pairs, made.is_provisional) == ("greedy", [], False)


def test_a_cheaper_method_that_is_well_behind_gets_no_more_texts():
    made = decision([GREEDY, CHEAP], cheap=(0.78, 16, 0.05), greedy=(1, 16, 0))
    assert (made.advised, made.open_pairs, made.long_shots) == ("greedy", [], [])


@pytest.mark.parametrize(("share", "kind"), [(0.91, "long_shots"), (1, "open_pairs")])
def test_a_cheaper_method_that_even_all_texts_would_hardly_prove_is_a_long_shot(share, kind):
    made = decision([GREEDY, CHEAP], cheap=(share, 16, 0.15), greedy=(1, 16, 0))
    assert ("greedy", "cheap") in getattr(made, kind) and len(made.long_shots) == (share < 1)


@pytest.mark.parametrize(("texts", "code"), [(8, {"greedy": Code.STARTING}), (64, {"dear": Code.BETTER})])
def test_a_method_that_looks_better_is_advised_only_once_that_is_clear(texts, code):
    made = decision([GREEDY, DEAR], dear=(1, texts, 0), greedy=(0.8, 64, 0.1))
    assert {made.advised: made.codes[made.advised]} == code and made.is_provisional == (texts == 8)


def test_the_starting_method_is_advised_untried_and_provisionally():
    made = decision([GREEDY, CHEAP], cheap=(1, 64, 0))
    assert (made.advised, made.is_provisional) == ("greedy", True)


@pytest.mark.parametrize("fault", [Code.FAILED_CHECK, Code.OWN_SKEW])
def test_a_fault_moves_the_start_to_the_next_method_of_the_benches(fault):
    candidates = [replace(GREEDY, fault=fault), CHEAP, Candidate("mine", "lime", passes=400)]
    made = decision(candidates, greedy=(1, 8, 0), cheap=(1, 8, 0.1), mine=(0.95, 8, 0))
    assert (made.starting, made.advised) == ("mine", "mine")


def test_a_gain_that_vanishes_in_the_held_out_test_is_avoided_and_sets_no_bar():
    held_out = {"greedy": (0, 64, 0.1), "dear": (0.5, 64, 0)}
    made = decision([GREEDY, DEAR], held_out=held_out, greedy=(1, 64, 0), dear=(0.5, 64, 0))
    assert made.codes == {"greedy": Code.OVERFITS, "dear": Code.MOST_FAITHFUL}


def test_a_method_that_is_clearly_better_in_the_held_out_test_wins_whatever_the_gain():
    held_out = {"greedy": (0.3, 64, 0), "dear": (0.6, 64, 0)}
    made = decision([GREEDY, DEAR], held_out=held_out, greedy=(1, 64, 0), dear=(0.6, 64, 0))
    assert made.codes["dear"] == Code.BETTER


def test_a_method_that_was_not_tried_leaves_the_advice_provisional_and_a_third_of_them_withhold_it():
    candidates = [CHEAP, DEAR, Candidate("also", passes=600), Candidate("untried")]
    gains = dict.fromkeys(("cheap", "dear", "also"), (1, 64, 0))
    assert decision(candidates, **gains).is_provisional
    assert advice(candidates, **gains)[0] == "use"
    assert advice([CHEAP, DEAR, candidates[-1]], **gains) == ["fine", "fine", "not judged"]


def test_a_method_that_is_ruled_out_sets_no_bar_for_the_others():
    skewed = Candidate("dear", passes=500, fault=Code.OWN_SKEW)
    assert advice([CHEAP, skewed], cheap=(0.5, 64, 0), dear=(1, 64, 0)) == ["use", "avoid"]


@pytest.mark.parametrize(("texts", "expected"), [(16, "not judged"), (24, "not judged"), (64, "avoid")])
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


def test_on_the_unseen_half_of_the_bench_the_advice_and_greedy_are_near_the_best():
    table = replay.summary(replay.outcomes("unseen"))
    rule, greedy = table.loc[replay.RULE], table.loc["always greedy"]
    assert rule["cases"] >= 36 and min(rule["near_best"], greedy["near_best"]) >= 0.9 * rule["cases"]
    assert rule["passes"] < greedy["passes"]
    docs = (ROOT / "docs/validation.md").read_text()
    assert (
        f"| {rule['near_best']:.0f} of {rule['cases']:.0f} | {rule['worst']:.0%} | {rule['passes']:.0f} |"
        in docs
    )


@pytest.mark.slow
def test_the_kept_evidence_of_a_case_is_what_measuring_it_gives():
    from known_truth import collect

    methods, tests = next(collect.of_formula("negation"))
    kept = pd.read_parquet(replay.METHODS_FILE).query("case == 'negation 0'")
    np.testing.assert_allclose(methods["precision"], kept["precision"], atol=0.02)
    assert replay.advised(methods, tests) == replay.advised(
        kept, pd.read_parquet(replay.TESTS_FILE).query("case == 'negation 0'")
    )
