"""How often a whole audit blames or advises the wrong method."""

import math
from functools import cache, partial

import additive
import documents
import faulty
import numpy as np
from additive import Planted
from planted import one
from scipy.special import expit
from transformers import AutoTokenizer

import tokentilt
from validation.simulation import Bound, Simulation

# WordPiece, byte-level and SentencePiece.
TOKENIZERS = ("google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base", "google/flan-t5-small")
METHODS = {
    "exact": Planted(),
    "first": Planted(first=0.15),
    "equal_1": Planted(noise=0.5, stream=1),
    "equal_2": Planted(noise=0.5, stream=2),
}
load_tokenizer = cache(AutoTokenizer.from_pretrained)


def whole_audit(unit, seed):
    """Audit an additive model, which under an odd seed has a position bias of its own."""
    tokenizer = load_tokenizer(TOKENIZERS[seed % 3])
    recency = 2.0 * (seed % 2)
    model = additive.build(tokenizer, recency, seed)
    texts = additive.texts(192, seed) if unit == "token" else documents.reviews(192, seed, (5, 9), (2, 5))
    # Deleting a sentence moves the others. A model with a bias is then not additive, nor occlusion exact.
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
        "finding without a bias": None if recency else "position" in set(result.findings["kind"]),
        "best dropped": card.loc["exact", "advice"] == "avoid",
    }


BOUNDS = {
    "exact blamed": Bound(at_most=0.07),
    "noisy blamed": Bound(at_most=0.07),
    "first token blamed": Bound(at_least=0.9),
    "equal called better": Bound(at_most=0.07),
    "finding without a bias": Bound(at_most=0.07),
    "best dropped": Bound(at_most=0.05),
}
BY_TOKEN = [Simulation("192 texts", partial(whole_audit, "token"), BOUNDS, trials=120, first_seed=5000)]
BY_SENTENCE = [Simulation("192 texts", partial(whole_audit, "sentence"), BOUNDS, trials=30, first_seed=5000)]

LENGTH = 30


def shallow(scores, upside_down):
    """Keep the top three, so that the hold is the best there is. The rest may be in the worst order."""
    top = scores >= np.sort(scores)[-3]
    return np.where(top, scores + 100, -scores) if upside_down else scores


class Shallow(tokentilt.Method):
    texts: float = 0  # the share in which it gets only the top three right
    cost: float = 10

    def explain(self, engine, text, rng):
        outputs = engine.masked(text, ~np.eye(len(text) + 1, len(text), dtype=bool), output="logit")
        return shallow(outputs[-1] - outputs[:-1], rng.random() < self.texts)

    def passes(self, tokens):
        return self.cost


def true_share(weights, rng):
    """Return the share of the best gain that an always shallow method keeps, in closed form."""
    terms = rng.choice(weights, (4000, LENGTH))
    terms *= np.sign(terms.sum(1, keepdims=True))
    sizes = np.array([math.ceil(share * LENGTH) for share in (0.01, 0.05, 0.1, 0.2, 0.5)])

    def quality(scores):
        top = np.take_along_axis(terms, np.argsort(-scores), 1).cumsum(1)[:, sizes - 1]
        return np.mean(expit(top) - expit(terms.sum(1, keepdims=True) - top))

    at_random = quality(rng.random(terms.shape))
    return (quality(np.array([shallow(row, True) for row in terms])) - at_random) / (
        quality(terms) - at_random
    )


def adding_words(rng, spread, length, count):
    """Return the weights of words, texts of those words, and a model that adds the weights up."""
    weights = dict(zip(faulty.WORDS, rng.normal(0, spread, len(faulty.WORDS)), strict=True))
    texts = [" ".join(rng.choice(faulty.WORDS, length, replace=False)) for _ in range(count)]

    def predict(texts):
        logits = np.array([sum(map(weights.get, text.split())) for text in texts])
        return expit(np.stack([-logits, logits], 1))

    return weights, texts, predict


def with_share(share, seed):
    """Audit a cheap method that keeps this share of the best gain, beside an exact one."""
    rng = np.random.default_rng(seed)
    weights, texts, predict = adding_words(rng, spread=0.4, length=LENGTH, count=96)
    cheap = Shallow(texts=(1 - share) / (1 - true_share([*weights.values()], rng)))
    methods = {"cheap": cheap, "exact": Shallow(cost=500)}
    result = tokentilt.audit(predict, texts, methods, analysis={"resamples": 100, "sanity": 0}, seed=seed)
    row = result.scorecard.set_index("method").loc["cheap"]
    is_advised = row["advice"] == "use"
    return {
        "advised": is_advised,
        "firmly": is_advised and not row["provisional"],
        "interval holds it": row["kept_low"] <= share <= row["kept_high"],
    }


PROVISIONAL = [
    Simulation(
        f"a share of {share:.0%}",
        partial(with_share, share),
        {"advised": Bound(), "firmly": Bound(at_most=0.05), "interval holds it": Bound(at_least=0.9)},
        trials=60,
        first_seed=3000,
    )
    for share in (0.79, 0.84)
]
