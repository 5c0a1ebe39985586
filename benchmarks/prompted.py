"""Occlusion and LIME under a prompt of eight examples: tokentilt, a batched loop, and captum.

    python benchmarks/prompted.py [TEXTS]

All three delete the same tokens of the same texts. tokentilt's time is that of a whole `explain`. Its first
call, which also checks the model, is timed apart. The loop and captum are too slow to run on every mask, so
they are timed on a sample of the masks and scaled; the table gives the sample's size.
"""

import sys
import time
import warnings
from typing import Any

import numpy as np
import torch
from captum.attr import FeatureAblation, LLMAttribution, TextTokenInput
from common import seconds, sentences
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokentilt
from tokentilt.engine.core import Engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLASSES = ["negative", "positive"]
EXAMPLES = [  # model-written
    ("A slow and muddled story that wastes a fine cast, and never finds a reason to exist.", "negative"),
    ("Warm, funny and beautifully acted, it earns every one of its tears by the last scene.", "positive"),
    ("The director keeps the tension high from the first shot until the lights come up again.", "positive"),
    ("Two hours of loud effects and flat jokes, with not one character worth caring about.", "negative"),
    ("A small film with a big heart, and one of the best performances of the whole year.", "positive"),
    ("It starts well enough, then sinks under a plot that makes less sense by the minute.", "negative"),
    ("The dialogue is wooden, the pacing is worse, and the ending is an insult to the audience.", "negative"),
    ("Clever without being smug, this is the rare sequel that improves on the film before it.", "positive"),
]
PROMPT = "".join(f"Review: {text}\nSentiment: {label}\n\n" for text, label in EXAMPLES)
PROMPT += "Review: {text}\nSentiment:"
METHODS: dict[str, Any] = {"occlusion": {}, "lime": {"samples": 100}}
BATCH, LOOPED_ROWS, CAPTUM_ROWS = 8, 24, 6


def asked_rows(model: Any, tokenizer: Any, texts: list[str], method: str) -> tuple[float, list[Any]]:
    """The seconds of one `explain`, and each row of ids that it evaluated with the logits that it got."""
    rows: dict[bytes, Any] = {}
    logits = Engine.logits

    def recording(engine: Engine, requests: Any) -> Any:
        found = logits(engine, requests)
        for request, own in zip(requests, found, strict=True):
            ids = [row.ids for row in request.render().inputs]
            rows.update({row.tobytes(): (row, z) for row, z in zip(ids, own, strict=True)})
        return found

    Engine.logits = recording  # type: ignore[method-assign, assignment]
    try:
        return seconds(explain, model, tokenizer, texts, {method: METHODS[method]}), list(rows.values())
    finally:
        Engine.logits = logits  # type: ignore[method-assign]


def explain(model: Any, tokenizer: Any, texts: list[str], methods: Any) -> None:
    tokentilt.explain(model, texts, methods, tokenizer, prompt=PROMPT, classes=CLASSES, chat_template=False)


@torch.no_grad()
def loop(model: Any, tokenizer: Any, rows: list[np.ndarray]) -> np.ndarray:
    """Whole prompts, padded on the left, with logits at the last place only."""
    answers, found = [tokenizer(f" {name}")["input_ids"][0] for name in CLASSES], []
    for start in range(0, len(rows), BATCH):
        ids = [row.tolist() for row in rows[start : start + BATCH]]
        batch = tokenizer.pad({"input_ids": ids}, padding_side="left", return_tensors="pt")
        logits = model(**batch, logits_to_keep=1, use_cache=False).logits[:, -1]
        found.append(logits.log_softmax(-1)[:, answers])
    return torch.cat(found).numpy()


def captum_seconds_per_row(model: Any, tokenizer: Any, text: str) -> float:
    """LLMAttribution runs one whole prompt for each mask, whichever algorithm chose the masks."""
    tokens = TextTokenInput(PROMPT.replace("{text}", text), tokenizer)
    groups = torch.arange(tokens.n_itp_features)[None] % (CAPTUM_ROWS - 1)
    attribution = LLMAttribution(FeatureAblation(model), tokenizer)
    with torch.no_grad():
        taken = seconds(
            attribution.attribute, tokens, f" {CLASSES[1]}", feature_mask=groups, use_cached_outputs=False
        )
    return taken / CAPTUM_ROWS


def main(count: int) -> None:
    warnings.simplefilter("ignore")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    tokenizer, texts = AutoTokenizer.from_pretrained(MODEL), sentences(count)
    first, again = (seconds(explain, model, tokenizer, texts[:1], ["random"]) for _ in range(2))
    length = len(tokenizer(PROMPT)["input_ids"])
    print(f"{count} texts, a prompt of {length} tokens. The first call takes {first - again:.1f} s more.\n")
    captum = captum_seconds_per_row(model, tokenizer, texts[count // 2])
    print(f"| method | masks | tokentilt | loop (on {LOOPED_ROWS}) | captum (on {CAPTUM_ROWS}) | gap |")
    print("|---|---|---|---|---|---|")
    for method in METHODS:
        ours, rows = asked_rows(model, tokenizer, texts, method)
        sample = [rows[place] for place in np.linspace(0, len(rows) - 1, LOOPED_ROWS).astype(int)]
        sample.sort(key=lambda row: len(row[0]))
        started = time.perf_counter()
        logits = loop(model, tokenizer, [ids for ids, _ in sample])
        looped = (time.perf_counter() - started) / len(sample)
        gap = np.abs(logits - np.array([own for _, own in sample])).max()
        others = [f"{each * len(rows):.0f} s ({each * len(rows) / ours:.1f}×)" for each in (looped, captum)]
        print(f"| {method} | {len(rows)} | {ours:.1f} s | {' | '.join(others)} | {gap:.0e} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 6)
