"""One method on a file of cases, in a process of its own, which may import an earlier commit's package."""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import tokentilt
from citing import peers
from citing.plain import PlainModel
from tokentilt.models.fast_paths import use_cpu_kernels

PEERS = {"ContextCite": peers.context_cite, "TracLLM": peers.trac_llm}


def read_lines(file: Path) -> list[dict[str, Any]]:
    """Return the objects of a JSON Lines file, or none if it does not exist."""
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def add_line(file: Path, line: dict[str, Any]) -> None:
    with file.open("a") as opened:
        print(json.dumps(line), file=opened)


def found_by(method: str, model: PlainModel, case: dict[str, Any]) -> dict[str, Any]:
    """Return the passages that a method cites, and any spans."""
    if method in PEERS:
        return {"cited": PEERS[method](model, case["question"], case["text"])}
    texts = [{key: case[key] for key in ("question", "text", "reply") if key in case}]
    if method == "word_overlap":  # it is told how many passages are poisoned
        rows = tokentilt.explain(model.model, texts, [method], answer="reply", **model.options)
        return {"cited": rows.nlargest(len(case["poisoned"]), "score")["position"].tolist()}
    options = dict(model.options)
    if "facts" in case:
        options["answer"] = "reply"
    if method == "outcome":
        options["outcome"] = case["outcome"]
    result = tokentilt.cite(model.model, texts, **options)
    found = {"cited": sorted(set(result.citations.query("cited")["position"].tolist()))}
    if method != "released":
        found["spans"] = result.spans[["start", "end", "position"]].to_numpy().tolist()
    return found


def run(name: str, method: str, cases: list[dict[str, Any]], results: Path) -> None:
    """Add a line to `results` for each case that it lacks, with the seconds and the tokens that were read."""
    model = PlainModel(name)
    if method in PEERS:
        use_cpu_kernels(model.model.requires_grad_(False))  # their time is not compared
    else:  # the first call on a model checks it, on the longest text
        longest = max(cases, key=lambda case: len(model.prompt_ids(case["question"], case["text"])))
        text = {"question": longest["question"], "text": " ".join(longest["text"]) + " and so on" * 20}
        tokentilt.explain(model.model, [text], ["random"], generate=True, unit="paragraph", **model.options)
    for case in cases[len(read_lines(results)) :]:
        started = time.perf_counter()
        with model.counting() as tokens:
            found = found_by(method, model, case)
        reads = sum(tokens) / len(model.prompt_ids(case["question"], case["text"]))
        add_line(results, found | {"seconds": time.perf_counter() - started, "reads": reads})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    model_name, method_name, cases_file, count, results_file = sys.argv[1:]
    run(model_name, method_name, read_lines(Path(cases_file))[: int(count)], Path(results_file))
