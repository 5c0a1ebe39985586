"""Audits of reviews by sentence, and their advice on unseen ones: python benchmarks/by_sentence.py DATA OUT

DATA is the folder with train.tsv and dev.tsv of Kaushik et al. (2020), `sentiment/orig`. It takes about an
hour on two cores. An audit that is already in OUT is not run again.
"""

import math
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tokentilt
from tokentilt.analysis.recommending import options_of
from tokentilt.auditing.audit import AUDIT_METHODS, within_reach
from tokentilt.auditing.costs import seconds_per_token
from tokentilt.auditing.forecast import seconds_to_judge
from tokentilt.config.request import ModelRequest
from tokentilt.core.progress import Progress
from tokentilt.run.preparation import prepare

MODEL, SEEDS, MINUTES, UNSEEN = common.MODELS["DistilBERT"], (0, 1, 2), 15, 60
SOONER, KEEPS = 20, 0.85
CUTOFFS, RANDOM_RANKINGS = (0.01, 0.05, 0.1, 0.2, 0.5), 4


def audit_seconds(reviews: Path, out: Path, seed: int) -> float:
    """The whole command, with its start."""
    if not (record := out.with_suffix(".seconds")).exists():
        flags = ["--unit", "sentence", "--minutes", str(MINUTES), "--seed", str(seed), "--out", str(out)]
        command = [sys.executable, "-m", "tokentilt", "audit", MODEL, str(reviews), *flags]
        record.write_text(str(common.seconds(subprocess.run, command, check=True)))
    return float(record.read_text())


def token_estimate(texts: list[str]) -> float:
    """The seconds that an audit by token says that it needs, as a mean over ten samples of the texts."""
    request = ModelRequest.parse({"model": MODEL})
    model, given, methods = prepare(request, texts, None, AUDIT_METHODS, "predicted", Progress())
    encoded = model.engine.encode(given[:160])
    rate = seconds_per_token(model.engine, encoded)
    samples = (encoded[start::10] for start in range(10))
    estimates = (seconds_to_judge(model.engine, sample, within_reach(methods), rate) for sample in samples)
    return float(np.mean([sum(estimate.values()) for estimate in estimates]))


def gains(rows: pd.DataFrame) -> pd.DataFrame:
    """[texts, methods], by a plain loop over strings that shares nothing with tokentilt's own tests."""
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    tokenizer, rng, found = AutoTokenizer.from_pretrained(MODEL), np.random.default_rng(0), []

    @cache
    @torch.no_grad()
    def output(text: str, target: int) -> float:
        return float(
            model(**tokenizer(text, truncation=True, return_tensors="pt")).logits.softmax(-1)[0, target]
        )

    def faithfulness(sentences: np.ndarray, scores: np.ndarray, target: int) -> float:
        ranks = np.argsort(np.argsort(-scores))
        tops = [ranks < math.ceil(share * len(ranks) - 1e-9) for share in CUTOFFS]
        gaps = [
            output(" ".join(sentences[top]), target) - output(" ".join(sentences[~top]), target)
            for top in tops
        ]
        return float(np.mean(gaps)) / 2

    for _, text in rows.groupby("instance"):
        scores = text.pivot(index="position", columns="method", values="score")
        sentences, target = text["token"].to_numpy(object)[: len(scores)], int(text["target"].iloc[0])
        drawn = rng.random((RANDOM_RANKINGS, len(scores)))
        chance = np.mean([faithfulness(sentences, random, target) for random in drawn])
        found.append(
            {name: faithfulness(sentences, scores[name].to_numpy(), target) - chance for name in scores}
        )
    return pd.DataFrame(found)


def main(data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    seconds = [audit_seconds(data / "train.tsv", out / str(seed), seed) for seed in SEEDS]
    results = [tokentilt.load(out / str(seed)) for seed in SEEDS]
    seen, unseen = (pd.read_table(data / f"{name}.tsv")["Text"] for name in ("train", "dev"))
    estimate = token_estimate(seen.sample(frac=1, random_state=0).tolist())
    rivals: dict[str, Any] = {
        row.method: options_of(result, row.dataset, row.model, row.method)
        for result in results
        for row in result.scorecard.query("advice in ('use', 'fine')").itertuples()
    }
    texts = unseen[~unseen.isin(seen)].sample(UNSEEN, random_state=0)
    by_text = gains(tokentilt.explain(MODEL, texts, rivals, unit="sentence", work_folder=out / "unseen"))
    shares = by_text.mean() / by_text.mean().max()
    print(f"By token, an audit would ask for {estimate / 60:.0f} min.")
    print(
        f"Shares of the best gain, {by_text.mean().max():.3f}, on {UNSEEN} unseen reviews:\n{shares.round(2)}"
    )
    for seed, spent, result in zip(SEEDS, seconds, results, strict=True):
        for row in result.scorecard.query("advice == 'use'").itertuples():
            print(
                f"Seed {seed}: {row.method}{' (provisional)' * row.provisional}, position: {row.position}. "
                f"{spent / 60:.1f} min, {estimate / spent:.1f} times sooner (target {SOONER}). "
                f"It keeps {shares[row.method]:.0%} on unseen reviews (target {KEEPS:.0%})."
            )
        if not result.recommended:
            print(f"Seed {seed}: no advice after {spent / 60:.1f} min.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
