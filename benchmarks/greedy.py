"""The gain and passes of `greedy` beside LIME's, on three models: python benchmarks/greedy.py XQUAD FOLDER

XQUAD is the file xquad.en.json. FOLDER keeps the scores, so the same command goes on after a stop. It takes
20 to 40 minutes on two cores.
"""

import json
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import common
import numpy as np
import pandas as pd
import plain_gain
import sst
import torch
from transformers import AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

import tokentilt
from tokentilt.engine.cache import OutputCache

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FLAN = "google/flan-t5-small"
PROMPT = "Review: {text}\nIs this review negative or positive?"
CLASSES = ["negative", "positive"]
LONGEST = 512  # tokens

Inputs = dict[str, torch.Tensor]


def unseen_sentences() -> list[str]:
    """Return the SST test sentences on which the gains are measured. No audit and no tuning has seen them."""
    return sst.sample("test", 60, seed=0)


def explained(model: str, texts: Sequence[Any], method: str, file: Path, **options: Any) -> pd.DataFrame:
    """Return a method's rows, with the mean number of inputs that the model really ran for a text."""
    if not file.exists():
        inputs = []
        keep = OutputCache.keep

        def counting(outputs: OutputCache, new: Any, *rest: Any) -> Any:
            inputs.extend(new)
            return keep(outputs, new, *rest)

        with patch.object(OutputCache, "keep", counting):
            rows = tokentilt.explain(model, texts, [method], evidence=False, **options)
        rows.attrs = {}
        rows.assign(passes=len(inputs) / len(texts)).to_parquet(file)
    return pd.read_parquet(file)


def hide(inputs: Inputs, kept: tuple[bool, ...], filler: torch.Tensor | None) -> Inputs:
    """Return a text's inputs with the hidden tokens taken from `filler`, or without one deleted."""
    keep = torch.tensor(kept)
    if filler is None:
        return {key: values[:, keep] for key, values in inputs.items()}
    return inputs | {"input_ids": inputs["input_ids"].where(keep, filler[: len(kept)])}


def fillers_of(tokenizer: Any, texts: Sequence[Any], hidden: str) -> list[torch.Tensor | None]:
    """Return for each text the tokens that stand in for hidden ones: none, masks, or those of other texts."""
    if hidden == "deleted":
        return [None] * len(texts)
    if hidden == "masked":
        return [torch.full((LONGEST,), tokenizer.mask_token_id)] * len(texts)
    strings = [text if isinstance(text, str) else text[1] for text in texts]
    tokens = tokenizer(strings, add_special_tokens=False)["input_ids"]
    rng = np.random.default_rng(0)
    others = (np.concatenate(tokens[:own] + tokens[own + 1 :]) for own in range(len(texts)))
    return [torch.tensor(rng.choice(pool, LONGEST)) for pool in others]


def of_classifier(name: str, texts: Sequence[Any], hidden: str) -> plain_gain.Output:
    """Return the plain call of a classifier or a reranker, with tokens "deleted", "masked" or "replaced"."""
    model = AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    fillers = fillers_of(tokenizer, texts, hidden)

    @cache
    @torch.no_grad()
    def output(instance: int, kept: tuple[bool, ...], target: int) -> float:
        text = texts[instance]
        inputs = dict(tokenizer(*([text] if isinstance(text, str) else text), return_tensors="pt"))
        logits = model(**hide(inputs, kept, fillers[instance])).logits[0]
        return float(logits.softmax(0)[target] if len(logits) > 1 else logits[0])

    return output


def of_flan(texts: Sequence[str], hidden: str) -> plain_gain.Output:
    """Return the plain call of the prompted model, with tokens "deleted" or "replaced"."""
    model = AutoModelForSeq2SeqLM.from_pretrained(FLAN).eval()
    tokenizer = AutoTokenizer.from_pretrained(FLAN)
    fillers = fillers_of(tokenizer, texts, hidden)
    classes = [tokenizer(name)["input_ids"][0] for name in CLASSES]
    start = torch.tensor([[model.config.decoder_start_token_id]])

    @cache
    @torch.no_grad()
    def output(instance: int, kept: tuple[bool, ...], target: int) -> float:
        inputs = dict(tokenizer(PROMPT.format(text=texts[instance]), return_tensors="pt"))
        logits = model(**hide(inputs, kept, fillers[instance]), decoder_input_ids=start).logits[0, 0]
        return float(logits[classes].softmax(0)[target])

    return output


def questions_and_sentences(xquad: Path, count: int) -> list[tuple[str, str]]:
    """Return the last question on some paragraphs, each with the sentence that holds its answer."""
    pairs = []
    for article in json.loads(xquad.read_text())["data"]:
        for paragraph in article["paragraphs"]:
            question = paragraph["qas"][-1]
            context = paragraph["context"]
            place = question["answers"][0]["answer_start"]
            sentence = context[:place].rpartition(". ")[2] + context[place:].partition(". ")[0]
            pairs.append((question["question"], sentence))
    return [pairs[index] for index in np.random.default_rng(1).permutation(len(pairs))[:count]]


def report(name: str, rows: pd.DataFrame, outputs: dict[str, plain_gain.Output]) -> None:
    """Print greedy's passes and gain as shares of LIME's, for each way of hiding tokens."""
    passes = rows.groupby("method")["passes"].first()
    print(f"{name}: {passes['greedy']:.0f} passes, or {passes['greedy'] / passes['lime']:.0%} of LIME's")
    gains = {hidden: plain_gain.gains(rows, output) for hidden, output in outputs.items()}
    if "masked" in gains:  # an audit's gain is the mean of these two
        gains["deleted and masked"] = (gains["deleted"] + gains["masked"]) / 2
    for hidden, gain in gains.items():
        share = gain["greedy"].mean() / gain["lime"].mean()
        error = (gain["greedy"] - share * gain["lime"]).sem() / gain["lime"].mean()
        print(f"  {hidden}: {share:.1%} ± {100 * error:.1f} of LIME's gain, on {len(gain)} texts", flush=True)


def main(xquad: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)

    def both(name: str, model: str, texts: Sequence[Any], **options: Any) -> pd.DataFrame:
        files = {method: folder / f"{name}-{method}.parquet" for method in ("greedy", "lime")}
        return pd.concat(explained(model, texts, method, file, **options) for method, file in files.items())

    sentences = unseen_sentences()
    pairs = questions_and_sentences(xquad, 20)
    for name, model, texts, options in (
        ("DistilBERT", common.MODELS["DistilBERT"], sentences, {}),
        ("reranker", RERANKER, pairs, {"fixed": "first"}),
    ):
        outputs = {
            hidden: of_classifier(model, texts, hidden) for hidden in ("deleted", "masked", "replaced")
        }
        report(name, both(name, model, texts, **options), outputs)
    rows = both("Flan-T5", FLAN, sentences[:20], prompt=PROMPT, classes=CLASSES)
    report("Flan-T5", rows, {hidden: of_flan(sentences, hidden) for hidden in ("deleted", "replaced")})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
