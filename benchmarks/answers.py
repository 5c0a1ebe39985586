"""An answer's scores by passage: tokentilt, a plain loop, a batched loop and captum; and memory.

    python benchmarks/answers.py

The context is five passages of 100 tokens. Both loops take logits only at the answer. tokentilt's time is
that of a whole `explain`, after a first call that checks the model. Each time is the better of two turns.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import compress

import common
import numpy as np
import torch
from captum.attr import FeatureAblation, LLMAttribution, TextTemplateInput
from scipy.special import comb
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokentilt

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, ANSWER = "Context:\n{text}\n\nQuestion: What was good?", "The soup was good, but the novel was dull."
PASSAGES, BATCH, TURNS = common.words(5, 100), 4, 2
SUBSETS = np.arange(32)[:, None] >> np.arange(5) & 1 > 0
GOALS = {"exact_shap": 2, "occlusion": 1.5}
LONG_CONTEXTS = (2000, 8000)  # tokens, in four passages

warnings.filterwarnings("ignore", "The model finds")


class Rivals:
    def __init__(self) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")

    def ours(self, method: str, passages: list[str] = PASSAGES) -> np.ndarray:
        case = {"text": passages, "reply": ANSWER}
        rows = tokentilt.explain(self.model, [case], [method], self.tokenizer, prompt=PROMPT, answer="reply")
        return rows["score"].to_numpy()

    def rendered(self, *passages: str) -> str:
        turn = {"role": "user", "content": PROMPT.format(text="\n\n".join(filter(None, passages)))}
        return str(self.tokenizer.apply_chat_template([turn], tokenize=False, add_generation_prompt=True))

    @torch.no_grad()
    def loop(self, method: str, rows_at_once: int) -> np.ndarray:
        """Subsets of like size share a batch."""
        sizes, answer = SUBSETS.sum(1), torch.tensor(self.tokenizer(ANSWER)["input_ids"])
        needed, outputs = np.argsort(sizes)[-6 if method == "occlusion" else 0 :], np.zeros(len(SUBSETS))
        for start in range(0, len(needed), rows_at_once):
            rows = needed[start : start + rows_at_once]
            strings = [self.rendered(*compress(PASSAGES, SUBSETS[row])) + ANSWER for row in rows]
            batch = self.tokenizer(strings, padding=True, return_tensors="pt")
            logits = self.model(**batch, use_cache=False, logits_to_keep=len(answer) + 1).logits[:, :-1]
            outputs[rows] = logits.log_softmax(-1)[:, range(len(answer)), answer].sum(1)
        if method == "occlusion":
            return outputs[-1] - outputs[31 - 2 ** np.arange(5)]
        return np.array(
            [(outputs[has] - outputs[~has]) @ (1 / (5 * comb(4, sizes[~has]))) for has in SUBSETS.T]
        )

    def captum(self) -> np.ndarray:
        attribution = LLMAttribution(FeatureAblation(self.model), self.tokenizer)
        passages = TextTemplateInput(self.rendered, PASSAGES)
        target = torch.tensor(self.tokenizer(ANSWER)["input_ids"])
        found = attribution.attribute(passages, target, use_cached_outputs=False, forward_in_tokens=False)
        return np.asarray(found.seq_attr)


def speed() -> None:
    rivals = Rivals()
    rivals.ours("random")
    for method, goal in GOALS.items():
        ways: dict[str, Callable[[], np.ndarray]] = {
            "tokentilt": partial(rivals.ours, method),
            "plain loop": partial(rivals.loop, method, 1),
            "batched loop": partial(rivals.loop, method, BATCH),
        } | ({"captum": rivals.captum} if method == "occlusion" else {})
        seconds, values = dict.fromkeys(ways, np.inf), {}
        for name, way in [*ways.items()] * TURNS:
            started = time.perf_counter()
            values[name] = way()
            seconds[name] = min(seconds[name], time.perf_counter() - started)
        for name in ways:
            gap = np.abs(values[name] - values["tokentilt"]).max() / np.abs(values["tokentilt"]).max()
            print(f"{method}, {name}: {seconds[name]:.2f} s; values apart by {gap:.1e} of the largest")
        ratio = min(seconds["plain loop"], seconds["batched loop"]) / seconds["tokentilt"]
        print(
            f"{ratio:.2f} times as fast as the better loop. Target {goal}: "
            f"{'met' if ratio >= goal else 'MISSED'}."
        )


def gigabytes(tokens: int) -> float:
    """Beyond the peak on a short context."""
    rivals = Rivals()
    rivals.ours("occlusion", common.words(2, 8))
    before = common.peak_gigabytes()
    rivals.ours("occlusion", common.words(4, tokens // 4))
    return common.peak_gigabytes() - before


if __name__ == "__main__":
    for length in LONG_CONTEXTS:  # first, since a new process inherits this one's peak
        print(f"Occlusion on {length:,} tokens: {common.in_new_process(gigabytes, length):.2f} GB more.")
    speed()
