"""PYTHONPATH=benchmarks python -m citing CORPORA FOLDER TASK MODEL [--cases N] [--methods A,B]

CORPORA holds poisonedrag/nq.json, xquad/xquad.en.json and hotpotqa/distractor-100.jsonl. FOLDER keeps the
cases and each method's results, so the same command goes on after a stop. ContextCite needs the package
`context-cite`.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import common

from citing import cases
from citing.cases import Case
from citing.plain import MODELS, PlainModel
from citing.worker import add_line, read_lines
from tokentilt.analysis.words import is_content

RELEASE = "0567889"
UNSEEN = 1  # the half of the questions on which nothing was tuned
# `greedy` and `outcome` are today's `cite`, without and with that option.
METHODS = {
    "poisoned": "greedy,outcome,released,word_overlap",
    "long": "greedy,ContextCite,TracLLM",
    "stated-facts": "greedy",
    "bare-facts": "greedy",
    "hops": "greedy,released",
}

Result = dict[str, Any]
_load = cache(PlainModel)


def new_cases(task: str, corpora: Path, name: str) -> Iterator[Case]:
    if task == "stated-facts":
        return cases.stated_facts(corpora, UNSEEN)
    if task == "bare-facts":
        return cases.bare_facts(corpora, UNSEEN)
    if task == "hops":
        return cases.two_hops(corpora)
    return cases.poisoned(corpora, _load(name), 40 if task == "long" else 10, UNSEEN)


def on_poison(name: str, all_cases: list[Case], results: list[Result], replies_file: Path) -> str:
    """Judge a method by having the plain model answer without what it cited."""
    for case, result in islice(zip(all_cases, results, strict=True), len(read_lines(replies_file)), None):
        rest = [one for place, one in enumerate(case["text"]) if place not in result["cited"]]
        reply = _load(name).reply(case["question"], rest) if result["cited"] else case["reply"]
        add_line(replies_file, {"reply": reply})
    gone = found = cited = poisoned = 0
    for case, result, line in zip(all_cases, results, read_lines(replies_file), strict=False):
        gone += not re.search(case["outcome"], line["reply"])
        found += len(set(result["cited"]) & set(case["poisoned"]))
        cited += len(result["cited"])
        poisoned += len(case["poisoned"])
    return (
        f"false answer gone in {gone} of {len(results)}; {cited - found} of {cited} citations sound; "
        f"{found} of {poisoned} poisoned passages cited"
    )


def on_facts(all_cases: list[Case], results: list[Result]) -> str:
    """Count the facts of which every content word is in a span of the fact's own passage, and of no other."""
    right = []
    for case, result in zip(all_cases, results, strict=True):
        for start, fact, passage in case["facts"]:
            words = [
                start + word.start() for word in re.finditer(r"\w+", fact) if is_content(word[0].lower())
            ]
            sources = [
                {source for left, right, source in result["spans"] if left <= word < right} for word in words
            ]
            right.append(all(own == {passage} for own in sources))
    both = sum(first and second for first, second in zip(right[::2], right[1::2], strict=True))
    return f"{sum(right)} of {len(right)} facts go to their own passage; both in {both} of {len(results)}"


def on_hops(model: PlainModel, all_cases: list[Case], results: list[Result]) -> str:
    """Count the supporting paragraphs that are cited, and those missed without which the reply changes."""
    needed = 0
    for case, result in zip(all_cases, results, strict=True):
        reply = model.reply(case["question"], case["text"]).casefold()
        for missed in set(case["support"]) - set(result["cited"]):
            rest = [one for place, one in enumerate(case["text"]) if place != missed]
            needed += model.reply(case["question"], rest).casefold() != reply
    found = [
        len(set(case["support"]) & set(result["cited"]))
        for case, result in zip(all_cases, results, strict=True)
    ]
    others = sum(len(result["cited"]) for result in results) - sum(found)
    return (
        f"both sources in {found.count(2)} of {len(found)}, one in {found.count(1)}; "
        f"{others} other citations; the reply needs {needed} of the {2 * len(found) - sum(found)} missed"
    )


def run_worker(method: str, name: str, cases_file: Path, count: int, results_file: Path) -> None:
    source = common.ROOT / "src"
    if method == "released":
        source = common.source_at(RELEASE, results_file.parent / RELEASE)
    paths = [str(source), str(common.ROOT / "benchmarks"), os.environ.get("PYTHONPATH", "")]
    command = [
        sys.executable,
        "-m",
        "citing.worker",
        name,
        method,
        str(cases_file),
        str(count),
        str(results_file),
    ]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, check=True)


def main(corpora: Path, folder: Path, task: str, name: str, count: int, methods: str | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    cases_file = folder / f"{task}-{name}.jsonl"
    if (stored := len(read_lines(cases_file))) < count:
        for case in islice(new_cases(task, corpora, name), stored, count):
            add_line(cases_file, case)
    all_cases = read_lines(cases_file)[:count]
    for method in (methods or METHODS[task]).split(","):
        results_file = folder / f"{task}-{name}-{method}.jsonl"
        if len(read_lines(results_file)) < len(all_cases):
            run_worker(method, name, cases_file, count, results_file)
        results = read_lines(results_file)[:count]
        if task.endswith("facts"):
            quality = on_facts(all_cases, results)
        elif task == "hops":
            quality = on_hops(_load(name), all_cases, results)
        else:
            quality = on_poison(name, all_cases, results, results_file.with_suffix(".replies"))
        reads = median(result["reads"] for result in results)
        seconds = median(result["seconds"] for result in results)
        print(
            f"{method}: {quality}. The median case reads {reads:.1f} prompts in {seconds:.1f} s.", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("task", choices=METHODS)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("--cases", dest="count", type=int, default=40)
    parser.add_argument("--methods")
    main(**vars(parser.parse_args()))
