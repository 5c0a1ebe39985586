"""The bias metrics against cases worked out by hand, and against scipy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import one, picking, rows_from
from scipy.spatial.distance import jensenshannon
from scipy.stats import false_discovery_control

import tokentilt
from tokentilt.analysis.picks import rank
from tokentilt.analysis.resampling import js_distance

# JS((1, 0), (1/2, 1/2)) in bits: the mixture (3/4, 1/4) has entropy 0.8113, the two a mean of 0.5.
ONE_AGAINST_TWO = np.sqrt(2 - 0.75 * np.log2(3) - 0.5)


def position(result, method="a", metric="agg", axis="position", **key):
    return one(result.bias, method=method, metric=metric, axis=axis, **key)


def test_the_three_metrics_by_hand():
    picks = {"a": [[0, 0], [0, 0]], "b": [[0, 0], [1, 1]], "c": [[1, 1], [1, 1]]}
    result = tokentilt.analyse(rows_from({name: picking(own, 2) for name, own in picks.items()}))
    found = result.bias[result.bias["axis"] == "position"].pivot(
        index="metric", columns="method", values="value"
    )
    assert found.loc["agg"].tolist() == pytest.approx([ONE_AGAINST_TWO, 0, ONE_AGAINST_TWO])
    assert found.loc["cons"].tolist() == pytest.approx([0, 1, 0])
    assert found.loc["attr"].tolist() == pytest.approx(
        [(ONE_AGAINST_TWO + 1) / 2, ONE_AGAINST_TWO, (ONE_AGAINST_TWO + 1) / 2]
    )


def test_the_log_base_scales_every_distance():
    rows = rows_from({"a": picking([[0] * 30], 2)})
    bits, nats = (position(tokentilt.analyse(rows, js_base=base)) for base in (2, "e"))
    for name in ("value", "chance", "excess", "ci_low", "ci_high", "detectable"):
        assert nats[name] == pytest.approx(bits[name] * np.sqrt(np.log(2)))
    assert (bits["js_base"], nats["js_base"], bits["p_value"]) == (2, "e", nats["p_value"])


def test_metrics_that_need_two_are_not_available():
    result = tokentilt.analyse(rows_from({"a": picking([[0, 1, 2]], 3)}))
    assert result.bias.groupby("metric")["value"].count().to_dict() == {"agg": 5, "attr": 0, "cons": 0}
    assert result.agreement.empty


def test_the_baseline_is_these_texts_or_uniform():
    tokens = [["x", "x", "x", "y"], ["x", "y", "x", "x"]]
    rows = rows_from({"a": picking([[3, 0]], 4)}, tokens)
    assert position(tokentilt.analyse(rows), axis="lexical")["value"] == pytest.approx(
        jensenshannon([1, 1], [3, 1], 2)
    )
    assert position(tokentilt.analyse(rows, baseline="uniform"), axis="lexical")["value"] == 0


def test_top_k_ranks_signs_and_classes():
    rows = rows_from({"a": [[[4, 3, -9, 1], [1, 4, 3, -9]]]}, label=[0, 1])
    result = tokentilt.analyse(rows, top_k=[2, 1], ranks=[[2, 3]])
    for key, counts in [
        ({"top_k": 2}, [1, 2, 1, 0]),
        ({"top_k": 1}, [1, 1, 0, 0]),
        ({"top_k": 2, "subset": "1"}, [0, 1, 1, 0]),
        ({"axis": "position_ranks_2_3"}, [1, 1, 1, 1]),
    ]:
        assert position(result, **key)["value"] == pytest.approx(jensenshannon(counts, [1] * 4, 2), abs=1e-7)
    shares = tokentilt.analyse(rows, absolute=True).distributions.query(
        "axis == 'position' and subset == 'all'"
    )
    assert shares["share"].tolist() == [0, 0, 0.5, 0.5]


def test_boundary_tokens_count_only_when_asked():
    rows = rows_from(
        {"a": [[[9, 1, 2, 9]] * 2]}, [["[CLS]", "x", "y", "[SEP]"], ["[CLS]", "y", "x", "[SEP]"]]
    )
    assert position(tokentilt.analyse(rows))["value"] == pytest.approx(ONE_AGAINST_TWO)
    assert position(tokentilt.analyse(rows, special=True))["value"] == pytest.approx(
        jensenshannon([1, 0, 0, 1], [1] * 4, 2)
    )


def test_unequal_lengths_use_bins_and_the_ends():
    result = tokentilt.analyse(rows_from({"a": [[np.eye(2)[0], np.eye(4)[3]]]}), bins=2)
    shares = result.distributions.set_index(["axis", "category"])
    assert shares.loc["position", "share"].to_dict() == {"0–50%": 0.5, "50–100%": 0.5}
    assert shares.loc[("first_token", "first"), ["share", "chance"]].tolist() == [0.5, (1 / 2 + 1 / 4) / 2]


def test_word_types_and_classes():
    tokens = [["The", "Ġcat", "s", "Ġ3", "Ġ.", "Ġthe"]]
    shares = tokentilt.analyse(rows_from({"a": picking([[0]], 6)}, tokens)).distributions.set_index(
        ["axis", "category"]
    )
    assert shares.loc[("lexical", "the"), ["share", "chance"]].tolist() == pytest.approx([1, 2 / 6])
    expected = {"punctuation": 1, "function word": 2, "number": 1, "content word": 1, "word piece": 1}
    assert (6 * shares.loc["word_class", "chance"]).to_dict() == pytest.approx(expected)


def test_favouring_one_text_of_a_pair_is_no_position_bias():
    rows = rows_from({"a": picking([np.tile(np.arange(15, 20), 60)], 20)})
    result = tokentilt.analyse(rows.assign(segment=(rows["position"] >= 15).astype(int)))
    assert position(result, axis="segment")["value"] == pytest.approx(jensenshannon([0, 1], [3, 1], 2))
    assert (
        min(position(result, axis=axis)["p_value"] for axis in ("position", "first_token", "last_token"))
        > 0.05
    )


def test_favouring_word_pieces_is_no_position_bias_on_shuffled_words():
    rng = np.random.default_rng(0)
    rows = rows_from({"a": picking([2 * rng.integers(5, size=400) + 1], 10)}, design="shuffled_words")
    assert position(tokentilt.analyse(rows.assign(word=rows["position"] // 2)))["p_value"] > 0.05


def test_tied_scores_create_no_position_bias():
    rng = np.random.default_rng(0)
    tied = rows_from({"a": [[np.ones(n) for n in rng.integers(3, 30, 100)]]})
    result = tokentilt.analyse(tied)
    assert (position(result)["value"], position(result)["p_value"]) == (0, 1)
    assert not one(result.checks, check="ties")["passed"]
    assert result.scorecard.loc[0, ["verdict", "position"]].tolist() == ["fails checks", "inconclusive"]
    partly = rows_from({"a": [rng.integers(2, size=(300, 20))]})
    assert position(tokentilt.analyse(partly))["p_value"] > 0.05


@pytest.mark.parametrize(("texts", "expected"), [(50, 0.33), (100, 0.22), (1000, 0.07)])
def test_chance_level_and_the_papers_test_for_random_picks(texts, expected):
    rng = np.random.default_rng(0)
    row = position(
        tokentilt.analyse(rows_from({"a": rng.random((10, texts, 20))}), js_base="e"), metric="cons"
    )
    simulated = np.mean([jensenshannon(*rng.multinomial(texts, [0.05] * 20, 2)) for _ in range(2000)])
    assert row["chance"] == pytest.approx(expected, abs=0.015)
    assert row["paper_effect_size"] == pytest.approx(row["value"] / simulated, rel=0.02)
    assert row["paper_p_value"] > 0.01 and row["p_value"] > 0.01


def test_the_control_is_in_no_other_methods_mean():
    rng = np.random.default_rng(0)
    methods = {name: rng.random((1, 40, 6)) for name in ("a", "b", "random")}
    alone, beside = (tokentilt.analyse(rows_from(dict(list(methods.items())[:n]))) for n in (2, 3))
    assert position(beside, metric="attr")["value"] == position(alone, metric="attr")["value"]
    assert position(beside, "random", "attr")["value"] > 0
    pd.testing.assert_frame_equal(alone.agreement_means, beside.agreement_means)


def test_q_values_adjust_the_whole_table_and_keys_are_unique():
    rng = np.random.default_rng(0)
    bias = tokentilt.analyse(rows_from({"a": rng.random((2, 40, 6)), "b": picking([[0] * 40] * 2, 6)})).bias
    np.testing.assert_allclose(bias["q_value"], false_discovery_control(bias["p_value"]))
    assert not bias.duplicated(list(bias.loc[:, :"js_base"])).any()
    assert (bias["ci_low"] <= bias["excess"]).all() and (bias["excess"] <= bias["ci_high"]).all()


def test_copies_of_a_text_count_once():
    rng = np.random.default_rng(0)
    tokens = [[f"a{text}", "b", "c", "d", "e"] for text in range(3)] * 50
    rows = rows_from({"a": picking([np.tile(rng.integers(5, size=3), 50)], 5)}, tokens)
    assert position(tokentilt.analyse(rows))["p_value"] >= 0.25


@pytest.mark.parametrize("source", ["method", "model", "seed", "interaction", "shared"])
def test_a_planted_cause_gets_its_share(source):
    rng, frames = np.random.default_rng(0), []
    for model in (0, 1):

        def picks(method, seed, model=model):
            side = {
                "method": method,
                "model": model,
                "seed": seed,
                "interaction": method ^ model,
                "shared": 0,
            }[source]
            return np.where(rng.random(300) < 0.6, side, rng.integers(2, size=300))

        scores = {f"m{method}": picking([picks(method, seed) for seed in (0, 1)], 2) for method in (0, 1)}
        frames.append(rows_from(scores, model=f"model{model}"))
    causes = tokentilt.analyse(pd.concat(frames), resamples=100).causes
    assert one(causes, axis="position", source=source)["share"] > 0.97


@given(
    st.lists(st.lists(st.integers(-2, 2), min_size=1, max_size=8), min_size=1, max_size=5), st.integers(1, 9)
)
def test_credit_sums_to_one_and_follows_the_scores(texts, top_k):
    text = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    scores = np.concatenate(texts).astype(float)
    credit = rank(scores[None], text).credit(1, top_k)[0]
    np.testing.assert_allclose(np.bincount(text, credit), 1)
    same_text = text[:, None] == text
    assert (credit[:, None] >= credit - 1e-12)[same_text & (scores[:, None] >= scores)].all()


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=12))
def test_the_distance_is_scipys(counts):
    p, q = np.array([(1, 0), (0, 1), *counts], dtype=float).T
    assert js_distance(p, q) == pytest.approx(jensenshannon(p, q), abs=1e-6)
