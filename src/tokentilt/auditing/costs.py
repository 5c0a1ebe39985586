"""What more work would cost an audit, in seconds or in a server's requests."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tokentilt import methods
from tokentilt.analysis.panel import CONTROL
from tokentilt.core.texts import PROBE
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Perturbation
from tokentilt.methods.best import BEST
from tokentilt.methods.shapley import ExactShap
from tokentilt.methods.surrogate import Lasso
from tokentilt.run import deletion
from tokentilt.run.clock import USUAL, Clock
from tokentilt.run.runner import Runner

NATURAL = "data"
SHUFFLED = NATURAL + PROBE
TESTED = 96  # texts on which faithfulness is measured under a time limit, at most
TESTS, WRITING = "(tests)", "(writing)"  # kinds of work that the clock times, beside the methods
FEWEST_REQUESTED = 8  # texts of any step, where a server's requests are limited
_TIMED_ROWS = 32


class Costs:
    """`counts` are the texts that each candidate has had in each dataset. The audit keeps them up to date."""

    def __init__(
        self,
        engine: Engine,
        encoded: Sequence[Features],
        runners: Mapping[str, Runner],
        counts: Mapping[str, Mapping[str, int]],
        clock: Clock,
        tested: int,
    ) -> None:
        self.tested = tested  # the most texts on which faithfulness is measured
        self.runners, self.counts, self.clock = runners, counts, clock
        self._all, self._server, self._generates = (
            runners[NATURAL].methods,
            engine.backend.server,
            engine.target.generates,
        )
        self.methods = {name: self._all[name] for name in counts[NATURAL]}
        self.sizes = [text.size for text in encoded]
        self.lengths = np.array([engine.backend.cost(text) for text in encoded])
        # A server is asked for no subset twice. A network's passes may also be those of gradients.
        self._subsets = np.exp2(np.minimum(self.sizes, 30)) if self._server else np.full(len(encoded), np.inf)
        self._costs = {
            name: np.cumsum(
                [0, *(np.minimum([*map(method.passes, self.sizes)], self._subsets) * self.lengths)]
            )
            for name, method in self._all.items()
        }
        if USUAL not in clock.rates:
            clock.rates[USUAL] = seconds_per_token(engine, encoded)

    def most(self, name: str) -> int:
        return min(len(self.sizes), self.methods[name].instances or len(self.sizes))

    def seconds(self, dataset: str, name: str, count: int, afresh: bool = False) -> float:
        """To bring a method up to `count` texts, from where it is or `afresh`."""
        count = min(count, self.most(name) if name in self.methods else count)
        seconds = self._explaining_seconds(dataset, name, count, afresh)
        if self._generates:  # also `afresh`, or a cheap method would run far ahead of the others
            seconds += self.clock.seconds(WRITING, self.lengths[self.written(dataset) : count].sum())
        if dataset == NATURAL:
            tested = 0 if afresh else self.counts[dataset][name]
            seconds += self.clock.seconds(TESTS, self.test_tokens(tested, count))
        return seconds

    def requests(self, instances: int | None) -> float:
        """Return about the most that the methods would send to a server in the time, without a limit."""
        count = min(instances or len(self.sizes), len(self.sizes))
        requests = 0.0
        for name in self.methods:
            requests += self._requests(NATURAL, name, count if instances else min(count, TESTED))
            requests += self._requests(SHUFFLED, name, count)
        return requests if instances else min(requests, self.clock.budget / self.clock.rates[USUAL])

    def fewest_requests(self) -> float:
        """Return the requests for the cheapest method's first texts.

        Those count twice, since no other method has yet paid for the random rankings that all tests share.
        """
        rivals = [name for name, method in self.methods.items() if methods.algorithm(method) != CONTROL]
        first_round = min(self._requests(NATURAL, name, FEWEST_REQUESTED) for name in rivals or self.methods)
        return 2 * first_round

    def _requests(self, dataset: str, name: str, count: int) -> float:
        """From the start. No text takes more than all its subsets."""
        count = min(count, self.most(name))
        planned = self.tokens(dataset, name, 0, count) + (dataset == NATURAL) * self.test_tokens(0, count)
        return min(planned, float(self._subsets[:count].sum()))

    def has_requests_for(self, name: str, count: int) -> bool:
        """Unlike the time, a limit on requests cannot be overrun."""
        return not self._server or self._requests(NATURAL, name, count) <= self._server.requests_left

    def seconds_for_best(self, count: int) -> float:
        return self._explaining_seconds(NATURAL, BEST, count) if BEST in self._all else 0

    def _explaining_seconds(self, dataset: str, name: str, count: int, afresh: bool = False) -> float:
        explained = 0 if afresh else self.runners[dataset].shards[name].done
        count = min(count, len(self.sizes))
        tokens = self.tokens(dataset, name, explained, count)
        if not afresh and (name == BEST or isinstance(self._all[name], Perturbation)):
            tabled = explained + np.flatnonzero(self._is_tabled(dataset)[explained:count])
            tokens -= sum(self.tokens(dataset, name, index, index + 1) for index in tabled.tolist())
        return self.clock.seconds(name, tokens)

    def _is_tabled(self, dataset: str) -> np.ndarray:
        """For each text, whether the memory has all its subsets, or nearly all.

        That is so once a method has asked for them, or the tests have asked for as many as there are.
        """
        is_tabled = np.zeros(len(self.sizes), dtype=bool)
        if dataset == NATURAL:
            tested = min(self.tested, max(self.counts[dataset].values()))
            is_tabled[:tested] = np.array(self.sizes[:tested]) <= np.log2(deletion.PASSES)
        for name, count in self.counts[dataset].items():
            if isinstance(method := self.methods[name], ExactShap | Lasso):
                is_tabled[:count] |= (
                    np.log2([method.passes(n) for n in self.sizes[:count]]) >= self.sizes[:count]
                )
        return is_tabled

    def tokens(self, dataset: str, name: str, start: int, stop: int) -> float:
        costs, start = self._costs[name], min(start, stop)
        reruns = self.runners[dataset].reruns * self._all[name].sampling
        return float(costs[stop] - costs[start] + costs[min(stop, reruns)] - costs[min(start, reruns)])

    def test_tokens(self, start: int, stop: int) -> float:
        tested = slice(start, min(stop, self.tested))
        return float(np.minimum(deletion.PASSES, self._subsets[tested]) @ self.lengths[tested])

    def written(self, dataset: str) -> int:
        """How many texts have their generated answer."""
        return self.clock.reached.get(f"{dataset}/{WRITING}", 0)


def seconds_per_token(engine: Engine, texts: Sequence[Features]) -> float:
    """Timed on batches of masked copies of a text of typical length; on a server, by texts that are due."""
    if engine.backend.server:
        due = texts[: max(engine.backend.server.options.concurrency, FEWEST_REQUESTED)]
        return engine.evaluator.timed(partial(engine.predict, due))[1] / len(due)
    typical = sorted(texts, key=lambda text: len(text.windows[0].tokens))[len(texts) * 2 // 3]
    text = engine.answered(typical).windows[0].tokens
    cost = engine.backend.cost(text)
    rows = min(max(1, engine.backend.batch_tokens // max(1, cost)), _TIMED_ROWS)
    rng = np.random.default_rng(0)
    rates = []
    with engine.working():
        for _ in range(3):
            keep = rng.random((rows, len(text))) < 0.5
            tokens = len(np.unique(keep | text.special, axis=0)) * cost
            _, seconds = engine.evaluator.timed(partial(engine.by_token.masked, text, keep, "mask"))
            rates.append(seconds / tokens)
    return min(rates)
