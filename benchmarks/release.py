"""This checkout's speed beside an earlier commit's, in one run: python benchmarks/release.py COMMIT [WORK...]

Each side has a process of its own, and they take turns. A time is the best of three calls, after one that
imports the libraries and checks the model.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import common
from mock_server import MockServer

import tokentilt

TURNS = 3
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Review: {text}\nIs it good or bad?"
_load = cache(common.load)


@cache
def _language_model() -> dict[str, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype="float32")
    return {"model": model, "tokenizer": AutoTokenizer.from_pretrained(LANGUAGE_MODEL)}


def _classify(name: str, texts: list[str], methods: Any, **options: Any) -> Any:
    model, tokenizer = _load(name)
    return tokentilt.explain(model, texts, methods, tokenizer, **options)


def _documents(count: int, sentences: int) -> list[str]:
    """Return texts of so many sentences of 12 words."""
    drawn = [f"{sentence.capitalize()}." for sentence in common.words(count * sentences, 12)]
    return [" ".join(drawn[start : start + sentences]) for start in range(0, len(drawn), sentences)]


def _function(texts: list[str]) -> list[list[float]]:
    return [[0.3, 0.7] if "good" in text else [0.6, 0.4] for text in texts]


def _served() -> None:
    with MockServer(lambda message: {"good": 0.7, "bad": 0.3}) as server:
        options: dict[str, Any] = {"base_url": server.url, "prompt": PROMPT, "classes": ["good", "bad"]}
        tokentilt.explain("openai:mock", common.words(16), ["occlusion"], **options)


@cache
def _rows() -> Any:
    return tokentilt.explain(_function, common.words(300), ["occlusion", "random"])


_CASE = {"text": common.words(5, 30), "reply": "The soup was good. The cat was dull."}
WORK: dict[str, Callable[[], Any]] = {
    "six methods, BERT-tiny": lambda: _classify("BERT-tiny", common.words(16), common.SIX_METHODS),
    "six methods, DistilBERT": lambda: _classify("DistilBERT", common.words(1, 12), common.SIX_METHODS),
    "occlusion": lambda: _classify("BERT-tiny", common.words(400), ["occlusion"]),
    "gradients": lambda: _classify("BERT-tiny", common.words(1500), ["grad_x_input"]),
    "single texts": lambda: [_classify("BERT-tiny", [text], ["occlusion"]) for text in common.words(40)],
    "sentences": lambda: _classify("BERT-tiny", _documents(16, 8), ["lasso"], unit="sentence"),
    "windows": lambda: _classify("BERT-tiny", _documents(2, 150), ["occlusion"], windows="mean"),
    "function": lambda: tokentilt.explain(_function, common.words(60), ["occlusion", "lime"]),
    "server": _served,
    "prompted": lambda: tokentilt.explain(
        texts=common.words(2),
        methods=["occlusion"],
        prompt=PROMPT,
        classes=["good", "bad"],
        **_language_model(),
    ),
    "cite": lambda: tokentilt.cite(texts=[_CASE], answer="reply", **_language_model()),
    "analyse": lambda: tokentilt.analyse(_rows()),
}


def serve() -> None:
    """Time each piece of work that is named on the standard input, and print its seconds."""
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        print(common.seconds(WORK[line.strip()]), flush=True)


def _start(source: Path) -> subprocess.Popen[str]:
    """Start a process that serves with the package in this folder."""
    return subprocess.Popen(
        [sys.executable, "-c", "import release; release.serve()"],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def _seconds(process: subprocess.Popen[str], name: str) -> float:
    assert process.stdin and process.stdout
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(commit: str, names: list[str]) -> None:
    """Print the seconds of both sides for each piece of work, and their ratio."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _start(common.source_at(commit, Path(folder))) as earlier,
        _start(common.ROOT / "src") as present,
    ):
        print(f"{'seconds':26}{commit:>10}{'now':>10}{'ratio':>8}")
        for name in names:
            turns = [(_seconds(earlier, name), _seconds(present, name)) for _ in range(1 + TURNS)]
            before, now = (min(side) for side in zip(*turns[1:], strict=True))
            print(f"{name:26}{before:10.2f}{now:10.2f}{now / before:8.2f}", flush=True)


if __name__ == "__main__":
    compare(sys.argv[1], sys.argv[2:] or list(WORK))
