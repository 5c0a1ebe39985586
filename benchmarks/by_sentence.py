"""Audits of reviews by sentence, and their advice on unseen ones: python benchmarks/by_sentence.py DATA OUT

DATA is the folder with train.tsv and dev.tsv of Kaushik et al. (2020), `sentiment/orig`. It takes about 40
minutes. An audit that is already in OUT is not run again.
"""

import subprocess
import sys
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
import plain_gain
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tokentilt
from tokentilt.analysis.recommending import options_of
from tokentilt.auditing.candidates import AUDIT_METHODS
from tokentilt.auditing.costs import Costs
from tokentilt.auditing.forecast import passes_to_judge
from tokentilt.auditing.timing import timing_of
from tokentilt.config.request import ModelRequest
from tokentilt.core.progress import Progress
from tokentilt.run.preparation import prepare

MODEL, SEEDS, MINUTES, UNSEEN = common.MODELS["DistilBERT"], (0, 1, 2), 15, 60
SOONER, KEEPS = 20, 0.85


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
    seconds_per_pass = timing_of(model.engine, encoded, methods, None).seconds_per_pass
    sizes = np.array([text.size for text in encoded])
    costs = (Costs(methods, sizes[start::10], fillers=2) for start in range(10))
    return seconds_per_pass * float(np.mean([passes_to_judge(own, list(methods)) for own in costs]))


def gains(rows: pd.DataFrame) -> pd.DataFrame:
    """[texts, methods], by a plain loop over strings that shares nothing with tokentilt's own tests."""
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    sentences = rows.drop_duplicates(["instance", "position"]).groupby("instance")["token"].agg(list)

    @cache
    @torch.no_grad()
    def output(instance: int, kept: tuple[bool, ...], target: int) -> float:
        text = " ".join(compress(sentences[instance], kept))
        inputs = tokenizer(text, truncation=True, return_tensors="pt")
        return float(model(**inputs).logits.softmax(-1)[0, target])

    return plain_gain.gains(rows, output)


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
        f"Shares of the best faithfulness, {by_text.mean().max():.3f}, on {UNSEEN} unseen "
        f"reviews:\n{shares.round(2)}"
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
