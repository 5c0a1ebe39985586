"""All that there is to learn on a GPU, in under ten minutes and with no network: python benchmarks/gpu.py

The models have random weights: encoders of base size, and a language model of about 1B.
 Without a card it runs shortened on small ones, which shows
only that it works. Each stage has its own process and time limit, so one that fails leaves the others.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"

import common
import torch
import transformers as hf
import yaml
from tokenizers import BertWordPieceTokenizer

import tokentilt
from tokentilt.config.request import Precision

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
# The limit of each stage.
SECONDS = {"doctor": 55, "tests": 95, "study": 140, "speed": 140, "training": 40, "answers": 110}
LLAMA_1B = {
    "hidden_size": 2048,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
}
TARGETS = {"float32": 10, "tf32": 30}  # times the usual loop, on BERT-base
TINY = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 512}
TEXTS, LOOP_TEXTS, STEPS = (32, 3, 60) if ON_GPU else (2, 1, 6)


def make_tokenizer() -> Any:
    """Return a tokenizer whose vocabulary is that of the texts that it will get."""
    words = BertWordPieceTokenizer()
    sentences = (common.ROOT / "data/causal/sentences.csv").read_text(encoding="utf-8").splitlines()
    words.train_from_iterator([*sentences, *common.words(50)], min_frequency=1, show_progress=False)
    return hf.BertTokenizer(vocab=words.get_vocab())


def build(kind: str, **sizes: int) -> tuple[Any, Any]:
    """Return a classifier, with a table of embeddings of the usual size, and its tokenizer."""
    tokenizer = make_tokenizer()
    if kind != "bert":
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, pad_token_id=tokenizer.pad_token_id, **(sizes if ON_GPU else TINY))
    return hf.AutoModelForSequenceClassification.from_config(config).eval().to(DEVICE), tokenizer


@contextmanager
def measured() -> Iterator[dict[str, Any]]:
    """The block's seconds, and the share of them in which the card ran a kernel, by its driver's samples."""
    result: dict[str, Any] = {}
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "100"]
    card = ["-i", f"GPU-{torch.cuda.get_device_properties(0).uuid}"] if ON_GPU else []
    sampler = subprocess.Popen([*query, *card], stdout=subprocess.PIPE, text=True) if ON_GPU else None
    started = time.perf_counter()
    try:
        yield result
        if ON_GPU:
            torch.cuda.synchronize()
        result["seconds"] = time.perf_counter() - started
    finally:
        if sampler:
            sampler.terminate()
    shares = [int(line) for line in sampler.communicate()[0].split() if line.isdigit()] if sampler else []
    result["busy"] = f"{fmean(shares):.0f}%" if shares else "not measured"


def doctor() -> None:
    subprocess.run([sys.executable, "-m", "tokentilt", "doctor"], check=True)


def tests() -> None:
    files = [file for file in (common.ROOT / "tests").rglob("test_*.py") if "mark.gpu" in file.read_text()]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", *files], cwd=common.ROOT, check=True)


def study() -> None:
    """The default study, with its six models' jobs side by side on the card."""
    config = yaml.safe_load((common.ROOT / "config.yaml").read_text())
    config["datasets"]["causal"]["sentences"] = str(common.ROOT / config["datasets"]["causal"]["sentences"])
    config["compute"] = {"jobs_per_gpu": 6}
    if not ON_GPU:
        few = {"sizes": {"train": 12, "validation": 6, "test": 6}, "instances": 2}
        config |= {"seeds": [0], "datasets": {"period-comma": config["datasets"]["period-comma"] | few}}
    with tempfile.TemporaryDirectory() as folder:
        for part in build("bert", **TINY):
            part.save_pretrained(Path(folder, "model"))
        config["models"]["bert-tiny"]["checkpoint"] = "model"
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        with measured() as run:
            subprocess.run([sys.executable, "-m", "tokentilt", "run", folder], check=True)
        devices = {cell["device"] for cell in tokentilt.load(Path(folder, "results")).about["cells"]}
    print(f"The study took {run['seconds']:.0f} s on {', '.join(devices)}. Card busy: {run['busy']}.")


def speed() -> None:
    """The usual loop runs in float32, as it comes. Neither side is timed on its first call."""
    from baseline import Baseline

    texts = common.words(TEXTS)
    for kind in ("bert", "modernbert"):
        model, tokenizer = build(kind)
        steps = [getattr(Baseline(model, tokenizer), method) for method in common.SIX_METHODS]
        for step in steps:
            step("a good", 0)
        with measured() as loop:
            for text in texts[:LOOP_TEXTS]:
                for step in steps:
                    step(text, 0)
        usual = loop["seconds"] / LOOP_TEXTS
        print(f"{kind}, six methods, the usual loop: {usual:.3f} s a text. Card busy: {loop['busy']}.")
        picks = {}
        precisions: list[Precision] = ["float32", "tf32", "bfloat16"] if ON_GPU else ["float32", "bfloat16"]
        for precision in precisions:
            tokentilt.explain(model, ["a good"], common.SIX_METHODS, tokenizer, precision=precision)
            with measured() as ours:
                rows = tokentilt.explain(model, texts, common.SIX_METHODS, tokenizer, precision=precision)
            picks[precision] = rows[~rows["special"]].groupby(["method", "instance"])["score"].idxmax()
            each, same = ours["seconds"] / len(texts), (picks[precision] == picks["float32"]).mean()
            target = (
                f" (target {TARGETS[precision]})"
                if ON_GPU and kind == "bert" and precision in TARGETS
                else ""
            )
            print(
                f"  {precision}: {each:.3f} s a text, {usual / each:.1f} times the loop{target}. "
                f"Card busy: {ours['busy']}. Top tokens as in float32: {same:.0%}.",
                flush=True,
            )


def training() -> None:
    """Through the package's own loop, in the papers' batches of 8."""
    from tokentilt.config.models import Training
    from tokentilt.core.documents import Document
    from tokentilt.models import devices
    from tokentilt.models import training as loop
    from tokentilt.models.encoding import Encoder

    texts = [Document.of(text, label=number % 2) for number, text in enumerate(common.words(8 * STEPS))]
    settings = loop.resolve(Training(epochs=1, batch_size=8), bilstm=False, pairs=False)
    times: list[float] = []

    def note(*_: Any) -> None:
        if ON_GPU:
            torch.cuda.synchronize()
        times.append(time.perf_counter())

    for kind in ("bert", "modernbert"):
        model, tokenizer = build(kind)
        times.clear()
        with tempfile.TemporaryDirectory() as folder, devices.float32_products(False), measured() as run:
            arguments = texts, texts[:8], settings, 0, Path(folder, "state.pt")
            loop.fit(model, Encoder(tokenizer, model.config), *arguments, note)  # type: ignore[arg-type]
        step = median(later - earlier for earlier, later in pairwise(times))
        print(f"{kind}: a training step takes {1000 * step:.1f} ms. Card busy: {run['busy']}.", flush=True)


def answers() -> None:
    """`cite` and a short audit on a loaded bfloat16 model. Its answer must be that of its `generate`."""
    tokenizer = make_tokenizer()
    torch.manual_seed(0)
    config = hf.LlamaConfig(vocab_size=len(tokenizer), **(LLAMA_1B if ON_GPU else TINY))
    with torch.device(DEVICE):
        model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.generation_config.suppress_tokens = [*tokenizer.all_special_ids, config.eos_token_id]
    weights = model.num_parameters()
    passages = common.words(10 * LOOP_TEXTS)
    contexts = [{"text": passages[start : start + 10]} for start in range(0, len(passages), 10)]

    def added_memory() -> str:
        """Return the card's peak memory since the last call, beyond the weights."""
        if not ON_GPU:
            return "not measured"
        added = torch.cuda.max_memory_allocated() / weights - 2
        torch.cuda.reset_peak_memory_stats()
        return f"{added:.2f} bytes a weight, with activations"

    rows = tokentilt.explain(
        model, passages[:1], ["word_overlap"], tokenizer, generate=True, max_new_tokens=8
    )
    ids = torch.tensor([tokenizer.convert_tokens_to_ids(rows["token"].tolist()[:-8])], device=DEVICE)
    own = model.generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :]
    if tokenizer.convert_ids_to_tokens(own) != rows["token"].tolist()[-8:]:
        sys.exit("The explained answer is not the model's own.")
    added_memory()
    with measured() as run:
        cited = tokentilt.cite(model, contexts, tokenizer=tokenizer, max_new_tokens=8)
    target = " (target 80%)" if ON_GPU else ""
    print(f"cite on {weights / 1e9:.2f}B weights: {run['seconds'] / len(contexts):.1f} s an answer.")
    print(f"  Card busy: {run['busy']}{target}. Added memory: {added_memory()}.")
    print(f"  {cited.citations.attrs['tokentilt']['citing']['route_check']}", flush=True)
    asked: dict[str, Any] = {"prompt": "{text} it was", "classes": ["good", "a"]}
    tokentilt.audit(model, passages, ["occlusion", "grad_x_input"], tokenizer, instances=4, **asked)
    print(f"An audit's added memory: {added_memory()}.")


def run_stage(name: str) -> bool:
    print(f"\n== {name}", flush=True)
    process = subprocess.Popen([sys.executable, __file__, "--within", name], start_new_session=True)
    try:
        return process.wait(SECONDS[name] if ON_GPU else None) == 0
    except subprocess.TimeoutExpired:
        print(f"Stopped after {SECONDS[name]} s.")
        return False
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(SECONDS)}; default: all")
    parser.add_argument("--within", choices=SECONDS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.within:
        hf.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "The classification head looks untrained")
        globals()[arguments.within]()
    elif unknown := set(arguments.stages) - set(SECONDS):
        parser.error(f"there is no stage {min(unknown)}")
    else:
        print(torch.cuda.get_device_name() if ON_GPU else "No GPU: this shortened run says nothing of one.")
        failed = [name for name in arguments.stages or SECONDS if not run_stage(name)]
        print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll stages ran.")
        sys.exit(bool(failed))
