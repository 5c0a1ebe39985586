"""What bfloat16, and on CUDA also TF32, do to speed and to top-1 picks."""

import time
from typing import Any

import common

import tokentilt
from tokentilt.config.request import Precision

METHODS: dict[str, Any] = {
    "vanilla_grad": {},
    "grad_x_input": {},
    "occlusion": {},
    "int_grad_x_input": {"instances": 20},
    "partition_shap": {"instances": 20, "evaluations": 100},
    "lime": {"instances": 20, "samples": 100},
}


def measure() -> None:
    model, tokenizer = common.load("DistilBERT")
    texts = common.sentences(100)
    texts = [text for start in range(5) for text in texts[start::5]]  # the first 20 have all lengths too
    tokentilt.explain(model, ["a b"], METHODS, tokenizer)
    picks, spent = {}, {}
    precisions: list[Precision] = ["float32", "bfloat16"]
    if model.device.type == "cuda":
        precisions.append("tf32")
    for precision in precisions:
        started = time.perf_counter()
        rows = tokentilt.explain(model, texts, METHODS, tokenizer, precision=precision)
        spent[precision] = time.perf_counter() - started
        picks[precision] = rows[~rows["special"]].groupby(["method", "instance"])["score"].idxmax()
        if precision != "float32":
            same = (picks[precision] == picks["float32"]).groupby("method").agg(["sum", "size"])
            ratio = spent["float32"] / spent[precision]
            print(f"DistilBERT in {precision}: {ratio:.1f}× the speed of float32. The same top-1 token:")
            for method, kept, count in same.itertuples():
                print(f"  {method:18}{kept:4} of {count} texts", flush=True)


if __name__ == "__main__":
    common.in_new_process(measure)
