"""`cite` on simulated models whose replies vary, beside leave-one-out and plain delta debugging.

python benchmarks/causes.py [--models 200] [--without-cause 500] [--seed 1]

A model has 32 sources. Its outcome has a rate of 0.7 to 0.95 with its cause, and 0.05 to 0.2 without.
No source has the outcome's words, so they give no hint. The search was tuned on seed 0.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from scipy.stats import fisher_exact

import tokentilt

SOURCES = 32
KINDS = ("one", "redundant", "joint", "none")
REPLIES_LEAVING_ONE_OUT = 10


@dataclass
class Simulated:
    """A model that says "yes" at the rate `high` while its cause is in the context, and else at `low`."""

    kind: str
    causes: set[int]
    high: float
    low: float
    rng: np.random.Generator
    requests: int = 0

    @classmethod
    def drawn(cls, kind: str, rng: np.random.Generator) -> "Simulated":
        count = {"one": 1, "none": 0}.get(kind, int(rng.integers(2, 4)))
        causes = set(rng.choice(SOURCES, count, replace=False).tolist())
        return cls(kind, causes, rng.uniform(0.7, 0.95), rng.uniform(0.05, 0.2), rng)

    def says_it(self, kept: set[int]) -> bool:
        self.requests += 1
        has_cause = self.causes <= kept if self.kind == "joint" else bool(self.causes & kept)
        return bool(self.rng.random() < (self.high if has_cause else self.low))

    def __call__(self, contexts: list[str]) -> list[str]:
        kept = [{int(word.removeprefix("source")) for word in context.split()} for context in contexts]
        return ["yes" if self.says_it(one) else "no" for one in kept]


def by_cite(model: Simulated) -> set[int]:
    result = tokentilt.cite(model, [{"text": [f"source{one}" for one in range(SOURCES)]}], outcome="yes")
    return set(result.citations.query("cited")["position"])


def by_leaving_one_out(model: Simulated) -> set[int]:
    """Cite each source without which the rate falls, by Fisher's test at 1%."""
    everything = set(range(SOURCES))

    def counts(kept: set[int], replies: int) -> list[int]:
        hits = sum(model.says_it(kept) for _ in range(replies))
        return [hits, replies - hits]

    whole = counts(everything, 4 * REPLIES_LEAVING_ONE_OUT)
    tables = {one: [whole, counts(everything - {one}, REPLIES_LEAVING_ONE_OUT)] for one in everything}
    return {one for one, table in tables.items() if fisher_exact(table, "greater").pvalue < 0.01}


def by_delta_debugging(model: Simulated) -> set[int]:
    """Return a smallest set of sources that keeps the outcome, by Zeller's ddmin on single replies."""
    kept = list(range(SOURCES))
    if not model.says_it(set(kept)) or model.says_it(set()):
        return set()
    count = 2
    while len(kept) > 1:
        parts = [part.tolist() for part in np.array_split(kept, count)]
        complements = [[one for one in kept if one not in part] for part in parts]
        if part := next((part for part in parts if model.says_it(set(part))), None):
            kept, count = part, 2
        elif count > 2 and (rest := next((rest for rest in complements if model.says_it(set(rest))), None)):
            kept, count = rest, count - 1
        elif count < len(kept):
            count = min(2 * count, len(kept))
        else:
            break
    return set(kept)


Finder = Callable[[Simulated], set[int]]
FINDERS: dict[str, Finder] = {
    "cite": by_cite,
    "leave-one-out": by_leaving_one_out,
    "delta debugging": by_delta_debugging,
}


def f1(found: set[int], causes: set[int]) -> float:
    """Return the F1 of the cited sources. Citing nothing where there is no cause has 1."""
    return 2 * len(found & causes) / (len(found) + len(causes)) if found or causes else 1


def model_of_kind(number: int, seed: int) -> Simulated:
    """Return a model of each kind in turn. Half of those without a cause have the outcome often."""
    model = Simulated.drawn(KINDS[number % len(KINDS)], np.random.default_rng([seed, number]))
    if model.kind == "none" and number // len(KINDS) % 2:
        model.low = model.high
    return model


def model_without_cause(number: int, seed: int) -> Simulated:
    """Return a model whose rate no source moves. Half have 0.4 to 0.6, and the others a high or a low one."""
    model = Simulated.drawn("none", np.random.default_rng([seed, number, 1]))
    model.low = model.rng.uniform(0.4, 0.6) if number % 2 else (model.low, model.high)[number // 2 % 2]
    return model


def scores_of(finder: Finder, count: int, seed: int) -> dict[str, tuple[float, float]]:
    """Return the mean F1 and the median number of requests, for each kind of model and for "all"."""
    by_kind = defaultdict(list)
    for number in range(count):
        model = model_of_kind(number, seed)
        score = f1(finder(model), model.causes)
        for kind in (model.kind, "all"):
            by_kind[kind].append((score, model.requests))
    return {
        kind: (fmean(score for score, _ in by_kind[kind]), median(sent for _, sent in by_kind[kind]))
        for kind in (*KINDS, "all")
    }


def false_causes(finder: Finder, count: int, seed: int) -> int:
    """Return for how many models without a cause one is named."""
    return sum(bool(finder(model_without_cause(number, seed))) for number in range(count))


def main(models: int, without_cause: int, seed: int) -> None:
    for name, finder in FINDERS.items():
        scores = scores_of(finder, models, seed)
        told = "; ".join(f"{kind} {score:.2f} at {sent:g}" for kind, (score, sent) in scores.items())
        named = false_causes(finder, without_cause, seed)
        print(f"{name}: F1 at median requests: {told}. False causes: {named} of {without_cause}.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--without-cause", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))
