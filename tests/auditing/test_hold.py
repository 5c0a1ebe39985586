"""The hold of a method's top tokens, on models whose logit is a formula."""

import numpy as np
import pytest
from planted import one
from scipy.special import expit

import tokentilt

pytestmark = pytest.mark.usefixtures("no_word_search")
WORDS = [f"w{number}" for number in range(40)]
WEIGHTS = dict(zip(WORDS, np.random.default_rng(0).normal(size=len(WORDS)) * 1.5, strict=True))


def audit(logit, texts, methods):
    def predict(strings):
        logits = np.array([logit(string.split()) for string in strings])
        return expit(np.stack([-logits, logits], 1))

    return tokentilt.audit(predict, texts, methods, instances=len(texts), analysis={"resamples": 200})


def test_a_sum_slips_by_half_of_what_its_top_tokens_leave():
    weights = {"a": 0.1, "b": 0.9, "c": 0.3, "d": 1.2, "e": 0.2, "f": 0.6}
    result = audit(lambda words: sum(weights[word] for word in words), ["a b c d e f"], ["occlusion"])
    left = np.mean([0.6 + 0.3 + 0.2 + 0.1, 0.3 + 0.2 + 0.1])  # beyond the top two, and the top three
    assert one(result.gains, metric="hold")["value"] == pytest.approx(-left / 2, abs=1e-5)


@pytest.mark.slow
def test_the_advised_method_finds_two_words_that_overrule_the_rest():
    def logit(words):
        rest = sum(WEIGHTS.get(word, 0) for word in words)
        sign = ("zinc" in words) - ("cobalt" in words)
        return 7 * sign + rest / 100 if sign and "quartz" in words else 5 * np.tanh(rest / 3) + sign / 10

    rng = np.random.default_rng(1)
    texts = [
        " ".join(rng.permutation([*rng.choice(WORDS, 10, replace=False), word, "quartz"]))
        for word in ("zinc", "cobalt") * 24
    ]
    result = audit(logit, texts, ["occlusion", "quick_shap", "lime"])
    rows = result.attributions.query("dataset == 'data'").sort_values("score")
    top = rows.groupby(["method", "instance"]).tail(2)
    precision = (~top["token"].isin(WORDS)).groupby(top["method"]).mean()
    gains = result.scorecard.set_index("method")["gain"]
    assert precision["occlusion"] == 1 and precision["lime"] < 0.9
    assert gains["occlusion"] < 0.9 * gains.max()  # by the gain alone, it would be passed over
    assert list(result.recommended) == ["occlusion"]
    assert "enough to keep the prediction" in one(result.scorecard, method="occlusion")["advice_reason"]
