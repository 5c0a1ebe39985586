"""PYTHONPATH=benchmarks python -m citing.served CORPORA FOLDER sampled|greedy|scored BASE_URL [--cases N]

`cite` on SmolLM2-135M behind a llama.cpp server, beside the same weights in this process. With `sampled`, the
server samples at its default temperature, and `outcome` reads its replies. `greedy` does so at temperature
0. With `scored`, it scores the local model's answers. FOLDER keeps the cases and the results, so that a run
goes on.
"""

import argparse
import re
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from random import Random
from statistics import fmean, median
from typing import Any

import numpy as np
import torch
from openai import OpenAI

import tokentilt
from citing import cases
from citing.cases import Case
from citing.plain import PROMPT, PlainModel
from citing.worker import add_line, read_lines
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Answer, Document
from tokentilt.run.loading import open_model

PASSAGES = 6
NEW_TOKENS = 32
_CHARACTERS = 110  # of a reply, within which the answer must stand, so that `NEW_TOKENS` hold it


def questions(corpora: Path, model: PlainModel) -> Iterator[Case]:
    """Yield XQuAD questions that the model answers rightly from a sentence among unrelated ones."""
    rng = Random(0)
    paragraphs = cases.paragraphs_of(corpora)
    sentences = [one for paragraph in paragraphs for one in cases.sentences_of(paragraph)]
    for paragraph in rng.sample(paragraphs, len(paragraphs)):
        asked = rng.choice(paragraph["qas"])
        outcome = re.compile(cases.as_pattern(asked["answers"][0]["text"].rstrip(".")))
        sources = [one for one in cases.sentences_of(paragraph) if outcome.search(one)]
        if len(sources) != 1 or outcome.search(asked["question"]):
            continue
        text = rng.sample([*sources, *rng.sample(sentences, PASSAGES - 1)], PASSAGES)
        reply = model.reply(asked["question"], text)[:_CHARACTERS]
        if outcome.search(reply):
            yield {"question": asked["question"], "text": text, "outcome": outcome.pattern, "reply": reply}


def gaps_in_log_probability(model: PlainModel, url: str, case: Case) -> list[float]:
    """Return for each token of the case's reply how far the server's log-probability is from the model's.

    Return none if the server cuts the reply into another number of tokens.
    """
    prompt = model.prompt_ids(case["question"], case["text"])
    answer = model.tokenizer(case["reply"])["input_ids"]
    with torch.no_grad():
        steps = model.model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    document = Document.of("\n\n".join(case["text"])).with_fields([("question", case["question"])])
    document = document.with_answer(Answer(string=case["reply"]))
    request = ModelRequest.parse(
        {"model": "openai:smol", "base_url": url, "prompt": PROMPT, "generate": True}
    )
    (served,) = open_model(request, [document]).engine.backend.run([document])
    if len(served) != len(answer):
        return []
    return [float(gap) for gap in np.abs(served - steps[range(len(answer)), answer].numpy())]


def top_source(model: Any, case: Case, **options: Any) -> int | None:
    """Return the cited source with the highest score, or None if none is cited."""
    texts = [{"question": case["question"], "text": case["text"]}]
    result = tokentilt.cite(model, texts, outcome=case["outcome"], max_new_tokens=NEW_TOKENS, **options)
    cited = result.citations.query("cited").sort_values("rank")
    return int(cited["position"].iloc[0]) if len(cited) else None


def at_temperature_0(url: str) -> Callable[[list[Any]], list[str]]:
    """Return a function that has the server reply without sampling. It sends each distinct request once."""
    create: Any = OpenAI(base_url=url, api_key="none").chat.completions.create

    @cache
    def reply(content: str) -> str:
        messages = [{"role": "user", "content": content}]
        written = create(model="smol", messages=messages, temperature=0, max_tokens=NEW_TOKENS)
        return str(written.choices[0].message.content)

    return lambda conversations: [reply(message["content"]) for (message,) in conversations]


def by_replies(model: PlainModel, url: str, asked: list[Case], folder: Path, task: str) -> None:
    """Print how often the top source from the server's replies is the local one."""
    file = folder / f"{task}.jsonl"
    served, options = (at_temperature_0(url), {}) if task == "greedy" else ("openai:smol", {"base_url": url})
    for number, case in islice(enumerate(asked), len(read_lines(file)), None):
        work_folder = folder / f"{task}-{number}"
        result = {
            "local": top_source(model.model, case, **model.options),
            "served": top_source(served, case, prompt=PROMPT, work_folder=work_folder, **options),
            "requests": sum(one.read_bytes().count(b"s") for one in work_folder.glob("requests-*")),
        }
        add_line(file, result)
    results = read_lines(file)[: len(asked)]
    agreeing = sum(one["local"] is not None and one["local"] == one["served"] for one in results)
    print(
        f"The top source agrees in {agreeing} of "
        f"{len(results)}. Nothing is cited for {sum(one['served'] is None for one in results)} on the "
        f"server, and {sum(one['local'] is None for one in results)} locally."
    )
    if task == "sampled":
        print(f"The median case takes {median(one['requests'] for one in results):g} requests.")


def scored(model: PlainModel, url: str, asked: list[Case]) -> None:
    """Print how far the server's log-probabilities of the local answers are from the local ones."""
    by_answer = [own for case in asked if (own := gaps_in_log_probability(model, url, case))]
    gaps = np.concatenate(by_answer)
    print(
        f"Over {len(gaps)} tokens, the log-probabilities differ by {gaps.mean():.4f} on average, and by "
        f"{gaps.max():.4f} at most; {(gaps > 0.01).sum()} by over 0.01. The worst answer has "
        f"{max(map(fmean, by_answer)):.4f} a token. The server cuts {len(asked) - len(by_answer)} answers "
        "into other tokens."
    )


def main(corpora: Path, folder: Path, task: str, url: str, count: int) -> None:
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    model = PlainModel("smollm2")
    file = folder / "served.jsonl"
    if (stored := len(read_lines(file))) < count:
        for case in islice(questions(corpora, model), stored, count):
            add_line(file, case)
    asked = read_lines(file)[:count]
    if task == "scored":
        scored(model, url, asked)
    else:
        by_replies(model, url, asked, folder, task)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("task", choices=["sampled", "greedy", "scored"])
    parser.add_argument("url")
    parser.add_argument("--cases", dest="count", type=int, default=40)
    main(**vars(parser.parse_args()))
