"""The benchmarks' models, texts and gauges."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tokentilt import InputError
from tokentilt.config.fields import Download
from tokentilt.datasets.download import download
from tokentilt.readers.tables import Format, read_table
from tokentilt.study.machine import cores

ROOT = Path(__file__).parents[1]
MODELS = {
    "BERT-tiny": "google/bert_uncased_L-2_H-128_A-2",
    "BERT-base": "google-bert/bert-base-uncased",
    "ModernBERT-base": "answerdotai/ModernBERT-base",
    "DistilBERT": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
# The budgets of the usual loop, in which LIME hides boundary tokens too.
SIX_METHODS: dict[str, Any] = {
    "partition_shap": {},
    "lime": {"mask_special": True},
    "vanilla_grad": {},
    "grad_x_input": {},
    "int_grad": {},
    "int_grad_x_input": {},
}
_WORDS = "the a of and not but it was is good bad dull fine soup novel table house water cat movie"


def load(name: str) -> tuple[Any, Any]:
    """In float32, on CUDA where there is one."""
    import torch

    from tokentilt.models import checkpoints, loading

    folder = checkpoints.fetch(MODELS[name])
    model = loading.load_model(folder)[0].to("cuda" if torch.cuda.is_available() else "cpu")
    model.config.architectures = [type(model).__name__]  # a random head is as good for timing, in any release
    return model, loading.load_tokenizer(folder)


def words(count: int, length: int = 20) -> list[str]:
    """Texts of words that are one token each."""
    return [" ".join(row) for row in np.random.default_rng(0).choice(_WORDS.split(), (count, length))]


def sentences(count: int) -> list[str]:
    """SST sentences, evenly spread over the quantiles of length."""
    study = yaml.safe_load((ROOT / "studies/neely2021.yaml").read_text())
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "dev.txt"
        try:
            download(Download.parse(study["datasets"]["sst2"]["validation"]), file)
            texts = read_table(file, Format(), ["text"]).columns["text"]
        except InputError:
            print("SST could not be downloaded; joining model-written sentences from data/.", file=sys.stderr)
            short = read_table(ROOT / "data/causal/sentences.csv", Format(), ["text"]).columns["text"]
            texts = [" ".join(short[index : index + 1 + index % 3]) for index in range(len(short))]
    texts.sort(key=len)
    return [texts[(2 * index + 1) * len(texts) // (2 * count)] for index in range(count)]


def source_at(commit: str, folder: Path) -> Path:
    """Unpack an earlier commit's package into a folder, and return what to put on PYTHONPATH."""
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def peak_gigabytes() -> float:
    """The most memory that this process has held, imports and weights included."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """So that each peak of memory is that of one piece of work."""
    os.environ.setdefault("OMP_NUM_THREADS", str(cores()))
    os.environ.setdefault("PYTHONWARNINGS", "ignore:The classification head looks untrained")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()
