"""How often the search for phrases and its gate err, on models whose every reliance is known."""

from functools import partial

import numpy as np
from reviews import CLASSES, COMPANIONS, WEIGHTS, counting, reviews

import tokentilt
from tokentilt.relying.gate import gate
from validation.simulation import Bound, Simulation

KNOWN = WEIGHTS | {"spielberg": 1.5}


class ByLabel(tokentilt.Method):
    """Believes in every word that follows the label, as counting words by class would."""

    def explain(self, engine, text, rng):
        signs = {word: sign for sign, words in COMPANIONS.items() for word in words}
        scores = np.array([signs.get(word, KNOWN.get(word, 0)) for word in text.tokens])
        return scores * (2 * text.target - 1) + rng.normal(0, 0.3, len(text))


def search(method, pooled, seed):
    """Search 300 texts that hold a planted word, and ten ignored words that follow the label."""
    texts, _ = reviews(300, seed)
    model = counting(KNOWN, pooled)
    phrases = tokentilt.reliance(model, texts, method=method, classes=CLASSES, seed=seed).phrases
    ignored = phrases["phrase"].map(lambda phrase: not KNOWN.keys() & phrase.split())
    confirmed = phrases[phrases["confirmed"]]
    is_planted = (confirmed["phrase"] == "spielberg") & (confirmed["class_name"] == "good")
    wrongly_confirmed = ignored[phrases["confirmed"]].sum()
    outcome = {
        "the planted word is confirmed": is_planted.any(),
        "share of ignored phrases among the confirmed": wrongly_confirmed / max(len(confirmed), 1),
    }
    if method is ByLabel:
        outcome["ignored words that were tested"] = phrases["phrase"].str.fullmatch(r"(sun|rain)\dx").sum()
    return outcome


SEARCH = [
    Simulation(
        f"{finder}, a model that {pooling}",
        partial(search, method, pooled),
        {
            "the planted word is confirmed": Bound(at_least=0.9),
            "share of ignored phrases among the confirmed": Bound(at_most=0.05),
            "ignored words that were tested": Bound(at_least=9),
        },
        trials=20,
    )
    for finder, method in {"the default method": None, "a misled method": ByLabel}.items()
    for pooling, pooled in {"sums": False, "averages": True}.items()
]


def with_effect(shape, effect):
    """Return a model on which the word's effect varies by text in this `shape`, with the mean `effect`."""
    weights = dict(zip(WEIGHTS, np.linspace(-0.05, 0.05, len(WEIGHTS)), strict=True))

    def predict(texts):
        good = []
        for text in texts:
            words = text.split()
            # By what no edit changes: a uniform draw for each text.
            draw = np.random.default_rng([int(word[2:]) for word in words if word[:2] == "id"][:1]).random()
            own = {"even": effect, "mixed": effect + 0.6 * (draw - 0.5), "rare": 0.5 * (draw < 2 * effect)}[
                shape
            ]
            lean = 0.35 + sum(weights.get(word, 0) for word in words) + 0.003 * len(words)
            good.append(lean + own * ("spielberg" in words))
        return np.stack([1 - np.clip(good, 0, 1), np.clip(good, 0, 1)], 1)

    return predict


def judge(effect, seed):
    """Judge `effect>0.05`. The seeds go through four sizes of file and three shapes of effect."""
    count = (15, 50, 100, 300)[seed % 4]
    shape = ("even", "mixed", "rare")[seed % 3]
    ids = np.random.default_rng(seed).integers(10**9, size=count)
    texts = [f"id{own} {text} id{own}" for own, text in zip(ids, reviews(count, seed)[0], strict=True)]
    found = tokentilt.reliance(with_effect(shape, effect), texts, phrases=("spielberg",), seed=seed)
    status = gate("effect>0.05", scores=False)(found).status
    return {name: status == name for name in ("passed", "undecided", "failed")}


WRONG = Bound(at_most=0.02)
RIGHT = Bound(at_least=0.301)  # so that the gate does not get there by never deciding
GATE = [
    Simulation(
        "twice the limit",
        partial(judge, 0.1),
        {"passed": WRONG, "undecided": Bound(), "failed": RIGHT},
        trials=240,
        trial_in_ci=3,  # the first with 300 texts
    ),
    Simulation(
        "no effect",
        partial(judge, 0),
        {"passed": RIGHT, "undecided": Bound(), "failed": WRONG},
        trials=240,
        first_seed=240,
        trial_in_ci=3,
    ),
]
