"""Planted results that between them have all that a report can show."""

from functools import cache

import numpy as np
import pandas as pd
from planted import rows_from

from tokentilt.config.study import Analysis
from tokentilt.reduction import Reduction
from tokentilt.result import Result
from tokentilt.store import evidence
from tokentilt.store.metadata import RunMetadata

HOSTILE = "=x|<script>alert(1)</script>&$^_{\\}%#好"
WORDS = ["the", "soup", "was", "not", "good", ",", "but", "unputdownable", "<b>", "dull", ".", "waiter"]
# Each method's texts, noise in its scores, gain in faithfulness and seconds a text.
AUDITED = {
    "occlusion": (96, 0.3, 0.40, 0.5),
    "lime": (48, 0.2, 0.42, 8.0),
    "vanilla_grad": (48, 2.0, 0.20, 0.1),
    "grad_x_input": (96, 0.5, 0.21, 0.1),
    "partition_shap": (2, 0.2, 0.40, 6.0),
    HOSTILE: (24, 9.0, 0.0003, 0.1),
    "random": (48, 99.0, 0.0, 0.001),
}


def _cells(rows, seconds):
    return [
        dict(zip(("dataset", "model", "seed", "method"), key, strict=True))
        | {"texts": own["instance"].nunique(), "truncated": own["instance"][own["truncated"]].nunique()}
        | {"seconds_per_text": seconds[key[3]]}
        for key, own in rows.groupby(["dataset", "model", "seed", "method"])
    ]


def _gains(dataset, model, method, texts, gain, rng):
    key = {"dataset": dataset, "model": model, "seed": 0, "method": method, "instance": range(texts)}
    value = gain * (np.linspace(0.2, 1.8, 8)[np.arange(texts) % 8] + rng.normal(0, 0.05, texts))
    metrics = {"aopc_comprehensiveness": value, "comprehensiveness": value / 500, "sufficiency": 0.8 - value}
    return [
        pd.DataFrame({**key, "metric": name, "value": values, "chance": 0.8 * (name == "sufficiency")})
        for name, values in metrics.items()
    ]


@cache
def audit():
    """The model leans on the last token, and grad_x_input on the first. Every advice is given."""
    rng = np.random.default_rng(0)
    tokens = [rng.choice(WORDS, length) for length in rng.integers(8, 14, 96)]
    label = np.arange(96) % 2
    predicted, names = np.where(np.arange(96) % 10 == 5, 1 - label, label), np.array(["bad", "good"])
    columns = {
        "label": label,
        "class_name": names[label],
        "probability": 0.93,
        "truncated": np.arange(96) < 2,
    }
    columns |= {"predicted": predicted, "target": predicted, "predicted_name": names[predicted]}
    frames, tests = [], []
    for dataset, design in (("data", "natural"), ("data-shuffled", "shuffled_words")):
        truth = [rng.normal(size=len(text)) + 1.2 * np.eye(len(text))[-1] for text in tokens]
        run = {"dataset": dataset, "model": "tiny", "design": design}
        for method, (texts, noise, gain, _) in AUDITED.items():
            scores = [own + rng.normal(0, noise, len(own)) for own in truth[:texts]]
            if method == "grad_x_input":
                scores = [own + 2 * np.eye(len(own))[0] for own in scores]
            if method in ("vanilla_grad", "random"):
                scores = [np.exp(own / noise) for own in scores]
            rows = rows_from({method: [scores]}, tokens[:texts], **run, **columns)
            frames.append(rows.assign(magnitude=1e9 if method == HOSTILE else 1))
            tests += _gains(dataset, "tiny", method, texts, gain, rng) if design == "natural" else []
        reference = rows_from({"": [truth]}, tokens, **run).rename(columns={"score": "value"})
        tests += [reference.assign(metric=evidence.REFERENCE)] if design != "natural" else []
    rows = pd.concat(frames, ignore_index=True)
    about = {"title": "/home/some one/models/tiny on reviews.csv", "file": "reviews.csv"}
    about |= {"cells": _cells(rows, {name: facts[3] for name, facts in AUDITED.items()})}
    about |= {"texts": {"given": 500}, "revisions": {"tiny": "714eb0fa"}}
    about |= {"roles": {"probes": {"data-shuffled": "data"}}}
    return _result(rows, about, None, tests)


@cache
def study(accuracy_on_pairs=0.9):
    """Triples, a cue with a twin, and pairs, under two models and two seeds."""
    rng = np.random.default_rng(0)
    place, text = np.tile(np.arange(9), 72), np.repeat(np.arange(72), 9)
    runs = {
        ("causal", "bert"): {"design": "triples", "sentence": place // 3, "group": text // 6},
        ("cue", "bert"): {"design": "cue", "rationale": (place == text % 9).astype(int)},
        ("cue", "bert-blind"): {"design": "cue", "rationale": (place == text % 9).astype(int)},
        ("pairs", "lstm"): {"design": "natural", "segment": (place > 3).astype(int)},
    }
    frames, tests, tokens = [], [], list(rng.choice(WORDS, (72, 9)))
    for (dataset, model), columns in runs.items():
        signal = 2 * np.eye(9)[np.arange(72) % 9]
        for method, lean, gain in (("lime", 0, 0.3), ("int_grad_x_input", 3 * (np.arange(9) < 3), 0.1)):
            scores = signal + lean + rng.normal(size=(2, 72, 9))
            rows = rows_from({method: scores}, tokens, dataset=dataset, model=model, truncated=False)
            frames.append(rows.assign(**{k: np.tile(v, 2) if np.ndim(v) else v for k, v in columns.items()}))
            tests += _gains(dataset, model, method, 72, gain, rng)
    rows = pd.concat(frames, ignore_index=True)
    scored = {"seed": 0, "accuracy": 0.9, "chance": 0.5, "n": 600, "independent_n": 600}
    models = [{"dataset": dataset, "model": model} | scored for dataset, model in runs]
    models[-1]["accuracy"] = accuracy_on_pairs
    about = {"title": "study.yaml", "cells": _cells(rows, {"lime": 2.0, "int_grad_x_input": 0.3})}
    about |= {"study": {"datasets": {"pairs": {"train": "/home/some one/pairs.csv"}}}}
    about |= {"roles": {"twins": {"bert-blind": "bert"}}}
    return _result(rows, about, pd.DataFrame(models), tests)


def _result(rows, about, models, tests):
    result = Result._of(
        Reduction(Analysis(resamples=500), RunMetadata(**about), models, pd.concat(tests)).of([rows])
    )
    result._rows = rows
    return result
