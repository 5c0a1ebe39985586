"""What more work would cost an audit, in seconds or in a server's requests."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tokentilt import methods
from tokentilt.analysis.panel import CONTROL
from tokentilt.core.texts import PROBE
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Method, Perturbation
from tokentilt.methods.best import BEST
from tokentilt.methods.shapley import ExactShap
from tokentilt.methods.surrogate import Lasso
from tokentilt.run import deletion
from tokentilt.run.clock import USUAL, Clock
from tokentilt.run.runner import Runner

NATURAL = "data"
SHUFFLED = NATURAL + PROBE
TESTED = 96  # texts on which faithfulness is measured under a time limit, at most
# Kinds of work that the clock times, beside the methods.
TESTS = "(tests)"
WRITING = "(writing)"
FEWEST_REQUESTED = 8  # texts of any step, where a server's requests are limited
_TIMED_ROWS = 32


class Costs:
    """Estimates the cost of each step that an audit could take next.

    `counts` are the texts that each candidate has had in each dataset. The audit keeps them up to date.
    """

    def __init__(
        self,
        engine: Engine,
        encoded: Sequence[Features],
        runners: Mapping[str, Runner],
        counts: Mapping[str, Mapping[str, int]],
        clock: Clock,
        tested: int,
    ) -> None:
        """Work out what each method costs on the `encoded` texts, and time the model if the clock has not.

        `runners` has the runner of the natural and of the shuffled texts. `counts[dataset][method]` is the
        number of texts explained so far, which the audit keeps up to date.
        """
        self.tested = tested  # the most texts on which faithfulness is measured
        self.runners = runners
        self.counts = counts
        self.clock = clock
        self._all_methods = runners[NATURAL].methods  # the candidates, the reference and the best ranking
        self._server = engine.backend.server
        self._generates = engine.target.generates  # whether the model must first write an answer
        self.methods = {name: self._all_methods[name] for name in counts[NATURAL]}  # the candidates alone
        self.sizes = [text.size for text in encoded]  # in units
        # What one forward pass on each text costs: its tokens, or for a server its requests.
        self.lengths = np.array([engine.backend.cost(text) for text in encoded])
        # The most passes that each text can take. A server is sent each of the 2**size masks at most once.
        # A network has no such cap, since it also makes passes for gradients.
        self._subsets = np.exp2(np.minimum(self.sizes, 30)) if self._server else np.full(len(encoded), np.inf)
        self._tokens_up_to = {  # each method's cumulative cost over the texts
            name: self._running_tokens(method) for name, method in self._all_methods.items()
        }
        if USUAL not in clock.rates:
            clock.rates[USUAL] = seconds_per_token(engine, encoded)

    def _running_tokens(self, method: Method) -> np.ndarray:
        """Return the tokens that a method sends through the model for the first 0, 1, 2, ... texts."""
        passes = np.minimum([method.passes(size) for size in self.sizes], self._subsets)
        return np.cumsum([0, *(passes * self.lengths)])

    def most(self, name: str) -> int:
        """Return the most texts that a method can get: all of them, or the method's own `instances`."""
        return min(len(self.sizes), self.methods[name].instances or len(self.sizes))

    def seconds(self, dataset: str, name: str, count: int, from_start: bool = False) -> float:
        """Estimate the seconds until the method `name` has explained `count` texts of `dataset`.

        That includes generating any answers and, on the natural texts, the deletion tests. By default only
        the work still to do counts. With `from_start`, the method's finished texts count too.
        """
        count = min(count, self.most(name) if name in self.methods else count)
        seconds = self._explaining_seconds(dataset, name, count, from_start)
        # Answers not yet written count with `from_start` too, or a cheap method would run far ahead.
        if self._generates:
            seconds += self.clock.seconds(WRITING, self.lengths[self.written(dataset) : count].sum())
        if dataset == NATURAL:
            tested = 0 if from_start else self.counts[dataset][name]
            seconds += self.clock.seconds(TESTS, self.test_tokens(tested, count))
        return seconds

    def requests(self, instances: int | None) -> float:
        """Estimate the most requests that all methods would send to a server that had no limit on them.

        With `instances`, each method gets that many texts. With None, the estimate is capped by the number of
        requests that fit into the time budget.
        """
        count = min(instances or len(self.sizes), len(self.sizes))
        requests = 0.0
        for name in self.methods:
            requests += self._requests(NATURAL, name, count if instances else min(count, TESTED))
            requests += self._requests(SHUFFLED, name, count)
        return requests if instances else min(requests, self.clock.budget / self.clock.rates[USUAL])

    def fewest_requests(self) -> float:
        """Return the fewest requests that give any result: those for the cheapest method's first texts.

        The random control is not counted as a method, unless there is no other. The number is doubled, since
        the first method also pays for the random rankings that all deletion tests share.
        """
        rivals = [name for name, method in self.methods.items() if methods.algorithm(method) != CONTROL]
        first_round = min(self._requests(NATURAL, name, FEWEST_REQUESTED) for name in rivals or self.methods)
        return 2 * first_round

    def _requests(self, dataset: str, name: str, count: int) -> float:
        """Estimate the requests for a method's first `count` texts, with any deletion tests.

        The estimate is capped by the number of different masks that those texts have, since replies are
        cached.
        """
        count = min(count, self.most(name))
        planned = self.tokens(dataset, name, 0, count)
        if dataset == NATURAL:
            planned += self.test_tokens(0, count)
        return min(planned, float(self._subsets[:count].sum()))

    def has_requests_for(self, name: str, count: int) -> bool:
        """Return whether enough requests are left to explain and test a method's first `count` texts.

        Unlike the time, a limit on requests cannot be overrun. For a model that is not served, return True.
        """
        return not self._server or self._requests(NATURAL, name, count) <= self._server.requests_left

    def seconds_for_best(self, count: int) -> float:
        """Estimate the seconds to search the first `count` texts for their most faithful rankings.

        Methods are compared with those rankings. Return 0 if this audit does not search for them.
        """
        return self._explaining_seconds(NATURAL, BEST, count) if BEST in self._all_methods else 0

    def _explaining_seconds(self, dataset: str, name: str, count: int, from_start: bool = False) -> float:
        """Estimate the seconds until a method has explained `count` texts, without the deletion tests.

        Finished texts cost nothing. Nor, for a method that only masks tokens, does a text whose masks are all
        cached. With `from_start`, every text counts in full.
        """
        explained = 0 if from_start else self.runners[dataset].shards[name].done
        count = min(count, len(self.sizes))
        tokens = self.tokens(dataset, name, explained, count)
        if not from_start and (name == BEST or isinstance(self._all_methods[name], Perturbation)):
            cached = explained + np.flatnonzero(self._is_fully_cached(dataset)[explained:count])
            tokens -= sum(self.tokens(dataset, name, index, index + 1) for index in cached.tolist())
        return self.clock.seconds(name, tokens)

    def _is_fully_cached(self, dataset: str) -> np.ndarray:
        """Return for each text whether the cache has the outputs for all, or nearly all, of its masks.

        A text of n units has 2**n masks. They count as cached once the deletion tests, exact Shapley values
        or the lasso have made at least that many passes on the text.
        """
        is_cached = np.zeros(len(self.sizes), dtype=bool)
        if dataset == NATURAL:
            tested = min(self.tested, max(self.counts[dataset].values()))
            is_cached[:tested] = np.array(self.sizes[:tested]) <= np.log2(deletion.PASSES)
        for name, count in self.counts[dataset].items():
            method = self.methods[name]
            if isinstance(method, ExactShap | Lasso):
                sizes = self.sizes[:count]
                is_cached[:count] |= np.log2([method.passes(size) for size in sizes]) >= sizes
        return is_cached

    def tokens(self, dataset: str, name: str, start: int, stop: int) -> float:
        """Return the tokens that a method sends through the model for the texts from `start` to `stop`.

        A sampling method explains the first few texts twice.
        """
        up_to = self._tokens_up_to[name]
        start = min(start, stop)
        reruns = self.runners[dataset].reruns if self._all_methods[name].sampling else 0
        return float(up_to[stop] - up_to[start] + up_to[min(stop, reruns)] - up_to[min(start, reruns)])

    def test_tokens(self, start: int, stop: int) -> float:
        """Return the tokens that the deletion tests take, for the texts from `start` to `stop`."""
        tested = slice(start, min(stop, self.tested))
        return float(np.minimum(deletion.PASSES, self._subsets[tested]) @ self.lengths[tested])

    def written(self, dataset: str) -> int:
        """Return for how many texts of a dataset the language model has already generated its answer."""
        return self.clock.reached.get(f"{dataset}/{WRITING}", 0)


def seconds_per_token(engine: Engine, texts: Sequence[Features]) -> float:
    """Time the model, and return its seconds per token; for a server, per request.

    A server is timed on the first texts, which are needed anyway. Any other model is timed on three batches
    of masked copies of a text of typical length, and the fastest batch counts.
    """
    if engine.backend.server:
        first_texts = texts[: max(engine.backend.server.options.concurrency, FEWEST_REQUESTED)]
        _, seconds = engine.evaluator.timed(partial(engine.predict, first_texts))
        return seconds / len(first_texts)
    typical = sorted(texts, key=lambda text: len(text.windows[0].tokens))[len(texts) * 2 // 3]
    text = engine.answered(typical).windows[0].tokens
    cost = engine.backend.cost(text)
    rows = min(max(1, engine.backend.batch_tokens // max(1, cost)), _TIMED_ROWS)
    rng = np.random.default_rng(0)
    rates = []
    with engine.working():
        for _ in range(3):
            keep = rng.random((rows, len(text))) < 0.5
            tokens = len(np.unique(keep | text.special, axis=0)) * cost  # equal masks are run only once
            _, seconds = engine.evaluator.timed(partial(engine.by_token.masked, text, keep, "mask"))
            rates.append(seconds / tokens)
    return min(rates)
