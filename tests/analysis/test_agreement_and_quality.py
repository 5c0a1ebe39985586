import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import one, picking, rows_from
from running import ROOT
from scipy import stats
from sklearn.metrics import average_precision_score, f1_score

import tokentilt
from tokentilt.analysis.accuracy import classification_scores
from tokentilt.analysis.agreement import agreement_means, agreement_rows
from tokentilt.analysis.panel import build_panel
from tokentilt.core.ranks import rank_ranges
from tokentilt.readers.rows import complete

SCIPY = {
    "kendall_tau": stats.kendalltau,
    "spearman": stats.spearmanr,
    "pearson": stats.pearsonr,
    "weighted_tau": stats.weightedtau,
}


@pytest.mark.filterwarnings("ignore:An input array is constant")
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-9, 9)), min_size=2, max_size=15))
def test_correlations_are_scipys_with_ties(pairs):
    a, b = np.array(pairs, dtype=float).T
    panel = build_panel(complete(rows_from({"a": [[a]], "b": [[b]]}), []))
    found = pd.DataFrame(
        agreement_rows(panel, rank_ranges([1], []), 100, {"a": panel.present("a"), "b": panel.present("b")})
    )
    for measure, function in SCIPY.items():
        row = one(found, measure=measure)
        assert row["value"] == pytest.approx(function(a, b)[0], nan_ok=True, abs=1e-9)
        assert row["undefined"] == np.isnan(row["value"])


def test_mean_spread_overlap_and_undefined_by_hand():
    up, down, flat = [1, 2, 3, 4], [4, 3, 2, 1], [1, 1, 1, 1]
    rows = rows_from({"a": [[up, up, up]] * 2, "b": [[up, up, flat], [up, down, flat]]})
    table = tokentilt.analyse(rows, top_k=2).agreement
    tau, overlap = one(table, measure="kendall_tau"), one(table, measure="top_k_overlap")
    assert tau[["value", "n", "undefined", "ci_low", "ci_high"]].tolist() == [0.5, 4, 2, -1, 1]
    assert tau["seed_sd"] == pytest.approx(np.std([1, 0], ddof=1))
    assert overlap[["value", "chance"]].tolist() == [0.75, 0.5]


def test_the_published_cells_give_the_published_means():
    cells = pd.read_csv(ROOT / "studies/published/neely2021_table2.csv").rename(
        columns={"kendall_tau": "value"}
    )
    means = (
        agreement_means(cells, {"mnli", "quora", "snli"})
        .set_index(["model", "task", "pairs"])["value"]
        .round(4)
    )
    assert [means[model, "all", "between_methods"] for model in ("bilstm", "distilbert")] == [0.4281, 0.1088]
    assert [means[model, "all", "against_attention"] for model in ("bilstm", "distilbert")] == [
        0.1814,
        0.1658,
    ]
    assert [round(means["all", task, "all"], 3) for task in ("single", "pair")] == [0.297, 0.189]


class Noise(tokentilt.Method):
    def explain(self, engine, text, rng):
        return rng.normal(size=len(text))


def test_stability_is_agreement_with_a_rerun_and_catches_noise(bert):
    texts = [
        f"the soup was {word} and not good at all, but i liked it" for word in ("bad", "fine", "dull", "ok")
    ]
    result = tokentilt.audit(bert[0], texts, ["lime", "occlusion", Noise], bert[1])
    own = result.attributions.query("dataset == 'data' and method == 'lime' and not special")
    expected = np.mean(
        [stats.kendalltau(text["score"], text["rerun_score"])[0] for _, text in own.groupby("instance")]
    )
    row = one(result.agreement, dataset="data", method_a="lime", method_b="lime", measure="kendall_tau")
    assert row["value"] == pytest.approx(expected) and expected < 1
    assert result.checks.query("check == 'stability'").set_index("method")["passed"].to_dict() == {
        "Noise": False,
        "lime": True,
    }


def test_sufficiency_and_comprehensiveness_against_deleting_by_hand(bert):
    model, tokenizer = bert
    text = "the soup was not good but i liked it ."
    result = tokentilt.audit(model, [text], ["grad_x_input"], tokenizer)
    rows = result.attributions.query("dataset == 'data' and not special")
    words, order = np.array(text.split()), np.argsort(-rows["score"].to_numpy())

    def fall(kept):
        with torch.no_grad():
            outputs = [
                model(**tokenizer(t, return_tensors="pt")).logits.softmax(-1)[0]
                for t in (text, " ".join(words[sorted(kept)]))
            ]
        return float((outputs[0] - outputs[1])[rows["target"].iloc[0]])

    sizes = [1, 1, 1, 2, 5]  # 1, 5, 10, 20 and 50% of ten tokens, rounded up
    expected = {
        "sufficiency": fall(order[:1]),
        "comprehensiveness": fall(order[1:]),
        "aopc_sufficiency": np.mean([fall(order[:size]) for size in sizes]),
        "aopc_comprehensiveness": np.mean([fall(order[size:]) for size in sizes]),
    }
    assert result.faithfulness.set_index("metric")["value"].to_dict() == pytest.approx(expected, abs=1e-5)


def test_rationale_metrics_against_sklearn_and_their_chance_levels():
    rng = np.random.default_rng(0)
    marked = rng.permuted(np.tile([1, 1, 1, 0, 0, 0, 0, 0], (600, 1)), axis=1)
    scores = {"tied": [rng.integers(3, size=marked.shape) + marked], "blind": [rng.random(marked.shape)]}
    rows = rows_from(scores).assign(rationale=np.tile(marked.ravel(), 2))
    table = tokentilt.analyse(rows, resamples=100).faithfulness
    expected = np.mean(
        [average_precision_score(*pair) for pair in zip(marked, scores["tied"][0], strict=True)]
    )
    assert one(table, method="tied", metric="auprc")["value"] == pytest.approx(expected)
    top = scores["blind"][0].argsort(1).argsort(1) >= 5
    assert one(table, method="blind", metric="token_f1")["value"] == pytest.approx(
        f1_score(marked, top, average="samples")
    )
    assert one(table, method="blind", metric="iou")["value"] == pytest.approx(
        ((top & marked).sum(1) / (top | marked).sum(1)).mean()
    )
    assert table.query("method == 'blind'")["excess"].abs().max() < 0.025


@pytest.mark.parametrize(("texts", "clear"), [(2, False), (5, False), (6, True)])
def test_a_few_texts_show_no_clear_gain_over_chance(texts, clear):
    rows = rows_from({"a": picking([[0] * texts], 3)}).assign(rationale=lambda rows: rows["position"] == 0)
    found = one(tokentilt.analyse(rows, resamples=100).faithfulness, metric="iou")
    assert found["value"] == 1 and (found["excess_low"] > 0) == clear


def test_cue_hit_rate_by_position():
    places = [0, 0, 1, 1, 2, 2]
    rows = rows_from({"a": picking([[0, 0, 1, 0, 0, 0]], 3)}, design="cue").assign(
        rationale=picking(places, 3).ravel()
    )
    cues = tokentilt.analyse(rows).cues
    assert cues.set_index("cue_position")["value"].to_dict() == {"all": 0.5, "0": 1, "1": 0.5, "2": 0}
    np.testing.assert_allclose(cues["chance"], 1 / 3)
    assert one(cues, cue_position="2")["ci_high"] == pytest.approx(0.667, abs=1e-3)  # Jeffreys, for 0 of 2


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_macro_f1_is_sklearns(pairs):
    gold, predicted = np.array(pairs).T
    assert classification_scores(gold, predicted, range(len(gold)))["f1"] == pytest.approx(
        f1_score(gold, predicted, average="macro")
    )


@pytest.mark.parametrize("families, worth", [("abcdef", 6), ("aabbcc", 3), ("aaaaab", 1), ("aaaaaa", 1)])
def test_copies_lower_the_number_of_texts_that_an_accuracy_rests_on(families, worth):
    labels = np.array([0, 1] * 3)
    scores = classification_scores(labels, labels, families)
    assert (scores["n"], scores["independent_n"]) == (6, worth)
