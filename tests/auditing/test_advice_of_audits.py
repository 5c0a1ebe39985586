"""Whole audits of a model whose true explanation is known."""

import re
from typing import ClassVar

import additive
import numpy as np
import pytest
import tiny
from additive import Planted
from planted import one

import tokentilt
from tokentilt.auditing.gate import gate
from tokentilt.auditing.interim import InterimAnalysis
from tokentilt.methods.scores import Scores

pytestmark = pytest.mark.usefixtures("no_figures", "no_word_search")
QUICK = {"resamples": 200}


def audit(methods, texts=100, recency=0.0, **options):
    tokenizer = tiny.byte_level(True)
    model = additive.build(tokenizer, recency)
    return tokentilt.audit(model, additive.texts(texts), methods, tokenizer, analysis=QUICK, **options)


def advice(result):
    return result.scorecard.set_index("method")["advice"].to_dict()


@pytest.fixture(scope="module")
def result():
    methods = {
        "dear": Planted(cost=500),
        "cheap": Planted(noise=0.2),
        "weak": Planted(noise=1.3, cost=1),
        "unsigned": Planted(unsigned=True, cost=1),
        "skewed": Planted(first=0.3, cost=1),
        "random": {},
    }
    return audit(methods)


@pytest.mark.slow
def test_the_cheapest_method_that_is_about_as_faithful_as_the_best_is_advised(result):
    rulings = advice(result)
    for poor in ("weak", "unsigned"):
        assert rulings.pop(poor) in ("avoid", "not judged")  # it gets no texts merely to settle which
    assert rulings == {"cheap": "use", "dear": "fine", "random": "control", "skewed": "avoid"}
    row = one(result.scorecard, method="cheap")
    share = f"is {row['kept']:.0%} ({row['kept_low']:.0%} to {row['kept_high']:.0%}) as faithful as"
    assert "Use cheap (noise: 0.2)" in result.verdict and share in " ".join(result.verdict.split())
    assert one(result.scorecard, method="cheap")["position"] == "no bias found"


@pytest.mark.slow
def test_a_beaten_method_gets_no_more_texts(result):
    tested = result.scorecard.set_index("method")["gain_n"]
    assert max(tested["unsigned"], tested["weak"]) <= tested["cheap"] and tested["unsigned"] < 96


@pytest.mark.slow
def test_the_line_of_code_and_the_recommendation_apply_the_advice(result, tmp_path):
    tokenizer = tiny.byte_level(True)
    model, texts = additive.build(tokenizer), additive.texts(100)
    result.save(tmp_path)
    audited = result.attributions.query("dataset == 'data' and method == 'cheap' and instance < 100")
    for methods in (result.recommended, tokentilt.load(tmp_path).recommended):
        rows = tokentilt.explain(model, texts, methods, tokenizer)
        rows = rows[rows["instance"].isin(audited["instance"])]
        np.testing.assert_allclose(rows["score"], audited["score"], atol=1e-5)
    assert f"methods={tokentilt.load(tmp_path).recommended!r}" in result.verdict


@pytest.mark.slow
def test_scores_that_ignore_the_class_or_the_weights_are_caught(result):
    passed = result.checks.query("dataset == 'data'").set_index(["method", "check"])["passed"]
    assert passed["dear", "class_sensitivity"] and passed["dear", "weight_sensitivity"]
    assert not passed["unsigned", "class_sensitivity"] and not passed["random", "weight_sensitivity"]
    row = one(result.scorecard, method="unsigned")
    assert (row["signed"], row["failed_checks"]) == ("no", "")


@pytest.mark.slow
def test_a_skew_that_the_model_shares_counts_against_no_method():
    result = audit({"exact": Planted(), "skewed": Planted(first=0.3)}, recency=3.0, instances=100)
    exact, skewed = (one(result.scorecard, method=name) for name in ("exact", "skewed"))
    assert exact[["verdict", "skew_source", "advice"]].tolist() == ["biased", "model", "use"]
    assert skewed[["skew_source", "skew_place", "advice"]].tolist() == ["method", "the first token", "avoid"]
    assert skewed[["skew_axis", "skew_category", "skew_class"]].tolist() == ["first_token", "first", ""]
    chance = one(result.skew, dataset="data-shuffled", method="skewed", axis="first_token")["chance"]
    assert skewed["own_skew_low"] < 0.3 * (1 - chance) < skewed["own_skew_high"]
    assert "last" in one(result.findings, kind="position")["subject"]
    assert {cell["texts"] for cell in result.about["cells"]} == {100}


def test_no_rival_wins_because_a_method_had_too_few_texts():
    result = audit({"exact": Planted(instances=3), "rough": Planted(noise=0.7)}, texts=24)
    assert advice(result) == {"exact": "not judged", "rough": "fine"} and result.recommended is None
    assert "exact had too few texts" in " ".join(result.verdict.split())


@pytest.mark.usefixtures("slow_machine")
def test_a_slow_machine_judges_fewer_methods_and_says_which():
    methods = {"a": Planted(), "b": Planted(noise=0.1), "c": Planted(noise=0.2), "dear": Planted(cost=5000)}
    result = audit(methods, texts=48, minutes=1.2)
    card = result.scorecard.set_index("method")
    assert card.loc["dear", ["advice", "gain_n"]].tolist() == ["not judged", 0]
    assert card.loc[card["advice"] == "use", "n"].item() >= 40
    assert "too little time to judge dear" in result.about["budget"] and card["provisional"].any()
    assert [result.about[key] for key in ("minutes", "passes", "ended")] == [1.2, 6264, "the time ran out"]


def test_short_of_passes_the_advice_is_safe_and_the_gate_waits(tmp_path):
    methods = {"search": {"method": "greedy", "filler": "mask"}, "cheap": Planted(cost=1)}
    short, enough = (audit(methods, texts=48, passes=passes) for passes in (10, 6000))
    short.save(tmp_path)
    assert tokentilt.load(tmp_path).recommended == {"search": {"method": "greedy", "filler": "mask"}}
    assert "provisional, as it was not tested on this model" in " ".join(short.verdict.split())
    judge = gate("no-advice", tmp_path)
    assert judge(short).status == "undecided" and "--passes" in judge(short).reason
    assert judge(enough).status == "passed"


def test_a_search_that_fits_a_chaotic_model_is_caught_by_the_held_out_test():
    def chaotic(texts):
        return [[np.random.default_rng(list(text.encode())).uniform(0.02, 0.98)] for text in texts]

    result = tokentilt.audit(
        chaotic, additive.texts(48), ["greedy"], target="1", instances=48, analysis=QUICK
    )
    row = one(result.scorecard, method="greedy")
    assert row["gain_low"] > 0 > row["held_out_low"]
    assert gate("no-advice", None)(result).status != "passed"


@pytest.mark.slow
def test_the_budgets_that_an_audit_asks_for_judge_the_methods_that_it_names():
    methods = {"a": Planted(), "b": Planted(), "dear": Planted(cost=5000), "dearest": Planted(cost=500_000)}
    asked = audit(methods, texts=48, passes=4000).about["budget"]
    assert "For dear alone" in asked and "--max-length" not in asked
    for passes, unjudged in zip(re.findall(r"--passes (\d+)", asked), ([], ["dearest"]), strict=True):
        rulings = advice(audit(methods, texts=48, passes=int(passes)))
        assert [name for name, ruling in rulings.items() if ruling == "not judged"] == unjudged


@pytest.mark.usefixtures("slow_machine")
def test_where_long_texts_leave_no_time_their_openings_are_suggested():
    tokenizer = tiny.byte_level(True)
    model = additive.build(tokenizer)
    model.config.max_position_embeddings = tokenizer.model_max_length = 160
    texts = [" ".join(additive.texts(30, seed)) for seed in range(8)]
    methods = {"a": Planted(), "b": Planted(), "dear": Planted(cost=500_000)}
    result = tokentilt.audit(model, texts, methods, tokenizer, analysis=QUICK, minutes=0.01)
    assert "--max-length 64" in result.about["budget"]


class Steady(Planted):
    """It claims not to sample, so that its noise is not caught by a second run."""

    sampling: ClassVar[bool] = False


def test_where_nothing_beats_random_that_is_said():
    result = audit({"noise": Steady(noise=1e3), "random": {}}, texts=96, instances=96)
    assert result.recommended is None
    assert "not clearly more faithful than a random" in " ".join(result.verdict.split())


@pytest.mark.slow
def test_comparisons_are_paired_means_of_the_gains():
    result = audit({"dear": Planted(cost=500), "cheap": Planted(noise=0.2)}, instances=96)
    pair = one(result.comparisons, metric="gain", method_a="cheap", method_b="dear")
    gains = result.gains[result.gains["metric"].str.contains("sufficiency|comprehensiveness")]
    gains = gains.groupby("method")["excess"].mean()
    assert pair["difference"] == pytest.approx(gains["cheap"] - gains["dear"]) and pair["n"] == 96
    assert one(result.scorecard, method="cheap")["kept"] == pytest.approx(gains["cheap"] / gains["dear"])
    alone = one(result.gains, method="dear", metric="gain")
    assert pair["ci_high"] - pair["ci_low"] < (alone["excess_high"] - alone["excess_low"]) / 3


@pytest.mark.parametrize("analysis", [{}, {"by_word": "max"}], ids=str)
@pytest.mark.slow
def test_the_advice_between_two_steps_is_the_final_advice_on_the_same_work(monkeypatch, analysis):
    compared, full_analysis = [], InterimAnalysis.tables

    def and_the_interim(standings):
        tables = full_analysis(standings)
        final = tables.scorecard.set_index("method")[["advice", "advice_reason"]].apply(tuple, axis=1)
        interim = {
            name: (row["advice"], row["advice_reason"]) for name, row in standings.decision()[1].items()
        }
        compared.append((interim, final.to_dict()))
        return tables

    monkeypatch.setattr(InterimAnalysis, "tables", and_the_interim)
    tokenizer = tiny.byte_level(True)
    methods = {"exact": Planted(), "skewed": Planted(first=0.4, cost=1), "weak": Planted(noise=1.3)}
    tokentilt.audit(
        additive.build(tokenizer), additive.texts(48), methods, tokenizer, analysis=QUICK | analysis
    )
    assert compared and all(interim == final for interim, final in compared)
    assert "more than the model does" in compared[-1][1]["skewed"][1]


class Incomplete(Planted):
    """Its ranking is exact, and its scores miss the sum that it promises."""

    def explain_many(self, engine, texts, rngs):
        return [
            Scores(scores, output_change=2 * scores.sum())
            for scores in super().explain_many(engine, texts, rngs)
        ]


def test_scores_that_do_not_add_up_get_a_caveat_and_are_still_advised():
    result = audit({"incomplete": Incomplete(cost=1), "dear": Planted()}, texts=40, instances=40)
    row = one(result.scorecard, method="incomplete")
    assert row[["advice", "failed_checks", "verdict"]].tolist() == ["use", "completeness", "no bias found"]
    assert "Read only the order of its scores" in " ".join(result.verdict.split())


class TiedAtFirst(Planted):
    """Its top score is tied in three of the first eight texts that it sees, and in no other."""

    sampling: ClassVar[bool] = False
    seen: ClassVar[list] = []

    def explain_many(self, engine, texts, rngs):
        results = super().explain_many(engine, texts, rngs)
        for text, scores in zip(texts, results, strict=True):
            if len(texts) == 8 and len(self.seen) < 3:
                self.seen.append(text)
                scores[np.argsort(scores)[-2]] = scores.max()
        return results


@pytest.mark.slow
def test_ties_that_may_be_luck_do_not_end_a_methods_rounds(capsys):
    result = audit({"tied": TiedAtFirst(cost=1), "dear": Planted(cost=500)}, texts=48)
    assert len(TiedAtFirst.seen) == 3 and advice(result)["tied"] == "use"
    assert "is out" not in capsys.readouterr().err
