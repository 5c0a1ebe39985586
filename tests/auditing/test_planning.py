"""The steps that an audit takes next, as a table of cases; and that they depend on no clock."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import leaks
import numpy as np
import pytest
from additive import Planted
from hypothesis import given
from hypothesis import strategies as st

import tokentilt
from tokentilt.auditing.costs import NATURAL, SHUFFLED, Costs, after
from tokentilt.auditing.gate import gate
from tokentilt.auditing.planning import Standing, lacking, next_round
from tokentilt.auditing.state import AuditState
from tokentilt.methods import resolve
from tokentilt.methods.reference import REFERENCE

METHODS = {"start": Planted(cost=100), "cheap": Planted(cost=20), "dear": Planted(cost=1000)}
COSTS = Costs(METHODS | {REFERENCE: Planted(cost=500)}, sizes=np.full(200, 20))
STANDING = Standing(list(METHODS), choice="start")
COMPARED = {(NATURAL, "start"): 16, (NATURAL, "cheap"): 8, (NATURAL, "dear"): 8}
PROBED = COMPARED | {(SHUFFLED, "start"): 40}
CASES = {  # the standing's changes, the work done, the passes left, and the steps
    "all start": ({}, {}, 30_000, [(NATURAL, "start", 8), (NATURAL, "cheap", 8), (NATURAL, "dear", 8)]),
    "the expensive one sits out": ({}, {}, 10_000, [(NATURAL, "start", 8), (NATURAL, "cheap", 8)]),
    "the starting method comes first": ({}, {}, 1700, [(NATURAL, "start", 8)]),
    "the cheapest runs in any case": ({}, {}, 10, [(NATURAL, "cheap", 8)]),
    "the choice gets 16 texts": ({}, COMPARED | {(NATURAL, "start"): 8}, 9000, [(NATURAL, "start", 16)]),
    "the one behind catches up": (
        {"open_pairs": [("start", "cheap")]},
        COMPARED,
        9000,
        [(NATURAL, "cheap", 16)],
    ),
    "an open pair goes on together": (
        {"open_pairs": [("start", "cheap")]},
        COMPARED | {(NATURAL, "cheap"): 16},
        9000,
        [(NATURAL, "start", 24), (NATURAL, "cheap", 24)],
    ),
    "a long shot is taken where it costs little": (
        {"long_shots": [("start", "cheap")]},
        PROBED,
        9000,
        [(NATURAL, "cheap", 16)],
    ),
    "and not otherwise": ({"long_shots": [("start", "dear")]}, PROBED, 9000, []),
    "the cheaper comparison is first": (
        {"open_pairs": [("start", "dear"), ("start", "cheap")]},
        COMPARED,
        30_000,
        [(NATURAL, "cheap", 16)],
    ),
    "the shuffled texts keep their room": (
        {"open_pairs": [("start", "dear")]},
        COMPARED,
        9000,
        [(SHUFFLED, "start", 40)],
    ),
    "fewer shuffled texts fit": ({}, COMPARED, 2500, [(SHUFFLED, "start", 24)]),
    "an open bias gets more": ({"bias_open": ["start"]}, PROBED, 9000, [(SHUFFLED, "start", 64)]),
    "a bias is set beside the model's": ({"biased": ["start"]}, PROBED, 17_000, [(SHUFFLED, REFERENCE, 32)]),
    "a large budget tests the choice closely": ({}, PROBED, 80_000, [(SHUFFLED, "start", 128)]),
    "an unclear method's bias is tested where that is nearly free": (
        {"unclear": ["cheap"], "avoided": ["dear"]},
        {(NATURAL, name): 16 for name in METHODS}
        | {(SHUFFLED, name): 40 for name in METHODS}
        | {(SHUFFLED, "start"): 200},
        3_000_000,
        [(SHUFFLED, "cheap", 200)],
    ),
    "a beaten method gets nothing": ({"avoided": ["cheap", "dear"]}, PROBED, 9000, []),
    "settled advice leaves the rest unspent": ({}, PROBED, 9000, []),
    "a fault of the model ends it": ({"is_blocked": True}, COMPARED, 30_000, []),
    "without a choice the unclear go on": (
        {"choice": None, "unclear": ["dear", "cheap"]},
        COMPARED,
        9000,
        [(NATURAL, "cheap", 16)],
    ),
}


@pytest.mark.parametrize(("changes", "work", "left", "expected"), CASES.values(), ids=CASES)
def test_the_next_round(changes, work, left, expected):
    assert next_round(replace(STANDING, **changes), work, COSTS, COSTS.total(work) + left) == expected


def test_what_is_lacking_is_what_could_change_the_advice():
    assert lacking(STANDING, PROBED, COSTS) == []
    assert lacking(replace(STANDING, open_pairs=[("start", "dear")]), PROBED, COSTS) == [
        (NATURAL, "dear", 16)
    ]


names = st.lists(st.sampled_from(list(METHODS)), unique=True)


@given(st.integers(1000, 500_000), names, names, names)
def test_whatever_stays_open_the_rounds_end_within_the_budget(budget, rivals, unclear, biased):
    pairs = [("start", name) for name in rivals]
    standing = replace(STANDING, open_pairs=pairs, unclear=unclear, biased=biased, bias_open=list(METHODS))
    work = {}
    while steps := next_round(standing, work, COSTS, budget):
        assert after(work, steps) != work
        work = after(work, steps)
    assert COSTS.total(work) <= budget


def test_a_short_text_costs_no_more_than_its_masks():
    costs = Costs(resolve(["lime", "kernel_shap"]), sizes=np.full(10, 4))
    assert costs.total({(SHUFFLED, "lime"): 10, (SHUFFLED, "kernel_shap"): 5}) == 10 * 2**4


@pytest.mark.usefixtures("no_word_search")
def test_the_same_passes_give_the_same_steps_under_a_fast_and_a_slow_clock(monkeypatch):
    predict, texts = leaks.leaky(0, markers=0, count=60)[:2]
    steps, asked, take = [], [], AuditState.take
    monkeypatch.setattr(AuditState, "take", lambda state, step: steps[-1].append(step) or take(state, step))
    seconds = []
    for tick in (1e-6, 1e3):
        fake = SimpleNamespace(perf_counter=itertools.count(0, tick).__next__)
        monkeypatch.setattr("tokentilt.engine.evaluator.time", fake)
        steps.append([])
        asked.clear()
        result = tokentilt.audit(
            lambda texts: asked.extend(texts) or predict(texts),
            texts,
            passes=9000,
            analysis={"resamples": 100},
        )
        seconds.append(result.about["cells"][0]["seconds_per_text"])
    assert steps[0] == steps[1] and len(steps[0]) > 4 and seconds[1] > 1e6 * seconds[0]
    assert 9000 / 3 < len(asked) <= 9000 and result.about["passes"] == 9000


@pytest.mark.usefixtures("no_word_search")
def test_the_one_budget_that_a_short_audit_names_tests_its_advice_and_the_position():
    predict, texts = leaks.leaky(0, markers=0, count=60)[:2]
    short = tokentilt.audit(predict, texts, passes=100, analysis={"resamples": 100})
    limits = short.metadata.limits_of("data", "predict")
    (flag,) = {*limits.advice, *limits.position}
    again = tokentilt.audit(predict, texts, passes=int(flag.split()[1]), analysis={"resamples": 100})
    assert flag in short.about["budget"] and gate("no-advice", None)(again).status == "passed"
    assert again.diagnostics.set_index("kind").loc["position", "status"] != "not run"
