"""How often a whole audit errs, under real WordPiece, byte-level and SentencePiece tokenizers."""

import os

import additive
import documents
import pandas as pd
import pytest
from additive import Planted
from planted import one
from transformers import AutoTokenizer

import tokentilt

TOKENIZERS = ("google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base", "google/flan-t5-small")
METHODS = {
    "exact": Planted(),
    "first": Planted(first=0.15),
    "equal_1": Planted(noise=0.5, stream=1),
    "equal_2": Planted(noise=0.5, stream=2),
}


@pytest.mark.real
@pytest.mark.parametrize(("unit", "count"), [("token", 12), ("sentence", 30)])
def test_error_rates_through_the_whole_audit(unit, count):
    tokenizers = [AutoTokenizer.from_pretrained(name) for name in TOKENIZERS]
    seeds = range(5000, 5000 + int(os.environ.get("TRIALS", count)))
    trials = pd.DataFrame(trial(tokenizers[seed % 3], 2.0 * (seed % 2), seed, unit) for seed in seeds)
    print(f"\nOf {len(trials)} trials:\n{trials.sum()}")
    rates = trials.mean()
    assert rates["exact blamed"] <= 0.07 and rates["noisy blamed"] <= 0.07
    assert rates["first token blamed"] >= 0.9
    assert rates["finding without a lean"] <= 0.07 / 2  # half of the trials have none
    assert rates["equal called better"] <= 0.07 and rates["best dropped"] <= 0.05


def trial(tokenizer, recency, seed, unit):
    model = additive.build(tokenizer, recency, seed)
    texts = additive.texts(192, seed) if unit == "token" else documents.reviews(192, seed, (5, 9), (2, 5))
    # Deleting a sentence moves the others. A model with a lean is then not additive, nor occlusion exact.
    exact = {"exact": {"method": "exact_shap", "output": "logit"}} if unit == "sentence" and recency else {}
    result = tokentilt.audit(
        model, texts, METHODS | exact, tokenizer, seed=seed, unit=unit, analysis={"resamples": 200}
    )
    card = result.scorecard.set_index("method")
    blamed = card["skew_source"] == "method"
    pair = one(result.comparisons, metric="gain", method_a="equal_1", method_b="equal_2")
    return {
        "exact blamed": blamed["exact"],
        "noisy blamed": blamed["equal_1"],
        "first token blamed": blamed["first"],
        "equal called better": pair["ci_low"] > 0 or pair["ci_high"] < 0,
        "finding without a lean": not recency and "position" in set(result.findings["kind"]),
        "best dropped": card.loc["exact", "advice"] == "avoid",
    }
