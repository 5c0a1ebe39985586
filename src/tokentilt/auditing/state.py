"""All that an audit has computed so far, and what more would cost."""

from collections.abc import Sequence
from functools import cached_property, partial
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt import methods
from tokentilt.analysis.panel import CONTROL
from tokentilt.config.study import Analysis
from tokentilt.core.progress import Progress, say
from tokentilt.core.texts import PROBE, Text
from tokentilt.core.units import LARGE, unit_spans
from tokentilt.datasets.shuffle import design_by_unit, shuffle
from tokentilt.engine.core import Engine
from tokentilt.engine.masks import Masked
from tokentilt.methods.base import Method, Perturbation
from tokentilt.methods.best import BEST, best_ranking
from tokentilt.methods.reference import REFERENCE, reference_method
from tokentilt.methods.shapley import ExactShap
from tokentilt.methods.surrogate import Lasso
from tokentilt.models.tokens import Tokens
from tokentilt.run import deletion, examining, explaining, placing, swapping
from tokentilt.run.clock import USUAL, Clock
from tokentilt.run.evidence import Evidence, reference_evidence
from tokentilt.run.model import LoadedModel
from tokentilt.store import attributions, evidence
from tokentilt.store.files import digest
from tokentilt.store.keys import tests_key

NATURAL = "data"
SHUFFLED = NATURAL + PROBE
TESTED = 96  # texts on which faithfulness is measured, at most
_RERUNS = 4
_FEWEST_REQUESTED = 8  # texts of any step, where a server's requests are limited
_TIMED_ROWS = 32
_FOR_EXAMINING = 0.1  # of the budget
_DOCUMENT = 3  # sentences, from which a text is worth explaining by them
_TESTS, _EXAMINED, _WRITING, _SWAPPED = "(tests)", "(examined)", "(writing)", "(swapped)"
_TASKS = {REFERENCE: "the model's own lean", BEST: "the best possible rankings"}


class AuditState:
    """Each method has explained a prefix of the texts, and a prefix of their shuffled copies.

    `encoded` are those texts, drawn from all that were `given`.
    """

    def __init__(
        self,
        model: LoadedModel,
        given: list[Text],
        encoded: Sequence[Tokens],
        chosen: dict[str, Method],
        settings: Analysis,
        clock: Clock,
        progress: Progress,
    ) -> None:
        self.methods, self.settings, self.clock, self._progress = chosen, settings, clock, progress
        self.texts, self.sizes = [text.source for text in encoded], [text.size for text in encoded]
        self.whole_sizes = [text.read + text.unread for text in encoded]  # in tokens, before any cut
        self.unit, target = model.engine.unit, next(iter(chosen.values())).target
        self._all = {REFERENCE: reference_method(target, self.unit), **chosen}
        if self.unit != "token":
            self._all[BEST] = best_ranking(target, settings)
        natural = model.runner(self.texts, self._all, NATURAL, "natural", _RERUNS, given)
        shuffled, design = shuffle(self.texts, "words", model.seed)
        probe = model.runner(shuffled, self._all, SHUFFLED, design_by_unit(design, self.unit), 0, given)
        self.runners, file = {NATURAL: natural, SHUFFLED: probe}, digest(natural.run, tests_key(settings))
        files = {name: folder / "tests" / f"{file}.parquet" for name, folder in natural.folders.items()}
        self.tests = Evidence(natural, settings, files)
        self._of_model, self._generates = list[pa.Table](), model.engine.task.generates
        self._server = model.server
        self.counts = {dataset: dict.fromkeys(chosen, 0) for dataset in self.runners}
        self._lengths = np.array([model.engine.task.cost(text) for text in encoded])
        # A server is asked for no subset twice. A network's passes may also be those of gradients.
        self._subsets = np.exp2(np.minimum(self.sizes, 30)) if model.server else np.full(len(encoded), np.inf)
        self._costs = {
            name: np.cumsum(
                [0, *(np.minimum([*map(method.passes, self.sizes)], self._subsets) * self._lengths)]
            )
            for name, method in self._all.items()
        }
        if USUAL not in clock.rates:
            clock.rates[USUAL] = seconds_per_token(model.engine, encoded)

    def resume(self) -> int:
        """Return to where an earlier run stopped, and count its explanations."""
        for dataset in self.runners:
            for name in self.methods:
                self.extend(dataset, name, self.clock.reached.get(f"{dataset}/{name}", 0))
        self.extend_reference(self.reference_count)
        self.extend_best(self._best_count)
        return sum(sum(counts.values()) for counts in self.counts.values())

    # Costs

    def most(self, name: str) -> int:
        return min(len(self.texts), self.methods[name].instances or len(self.texts))

    def seconds(self, dataset: str, name: str, count: int, afresh: bool = False) -> float:
        """To bring a method up to `count` texts, from where it is or `afresh`."""
        count = min(count, self.most(name) if name in self.methods else count)
        seconds = self._explaining_seconds(dataset, name, count, afresh)
        if self._generates:  # also `afresh`, or a cheap method would run far ahead of the others
            seconds += self.clock.seconds(_WRITING, self._lengths[self._written(dataset) : count].sum())
        if dataset == NATURAL:
            tested = 0 if afresh else self.counts[dataset][name]
            seconds += self.clock.seconds(_TESTS, self._test_tokens(tested, count))
        return seconds

    def requests(self, instances: int | None) -> float:
        """About the most that the audit would send to a server in its time, if there were no limit."""
        count = min(instances or len(self.texts), len(self.texts))
        requests = float(examining.PASSES * min(count, examining.TEXTS))
        for name in self.methods:
            requests += self._requests(NATURAL, name, count if instances else min(count, TESTED))
            requests += self._requests(SHUFFLED, name, count)
        return requests if instances else min(requests, self.clock.budget / self.clock.rates[USUAL])

    def fewest_requests(self, swap: bool) -> float:
        """For the shortest experiments on the model, and for the cheapest method's first texts.

        Those count twice, since no other method has yet paid for the random rankings that all tests share.
        """
        rivals = [name for name, method in self.methods.items() if methods.algorithm(method) != CONTROL]
        first_round = min(self._requests(NATURAL, name, _FEWEST_REQUESTED) for name in rivals or self.methods)
        swapped = swap * swapping.PASSES * len(self.texts[: swapping.FEWEST])
        return (examining.PASSES + examining.ASKINGS) * _FEWEST_REQUESTED + swapped + 2 * first_round

    def _requests(self, dataset: str, name: str, count: int) -> float:
        """From the start. No text takes more than all its subsets."""
        count = min(count, self.most(name))
        planned = self._tokens(dataset, name, 0, count) + (dataset == NATURAL) * self._test_tokens(0, count)
        return min(planned, float(self._subsets[:count].sum()))

    def has_requests_for(self, name: str, count: int) -> bool:
        """Unlike the time, a limit on requests cannot be overrun."""
        return not self._server or self._requests(NATURAL, name, count) <= self._server.requests_left

    def within_reach(self, stage: str, passes: int, most: int, instances: int | None) -> int:
        """How many texts an experiment on the model gets, if each takes so many passes."""
        seconds = self.clock.seconds(USUAL, passes) * np.cumsum(self._lengths[:most])
        fitting = int((seconds <= _FOR_EXAMINING * self.clock.budget).sum())
        self.clock.reach(
            stage,
            self.clock.reached.get(
                stage, max(instances or fitting, self._fewest(examining.FEWEST_TEXTS, passes))
            ),
        )
        return self.clock.reached[stage]

    def _fewest(self, usual: int, passes: int) -> int:
        """The texts that an experiment gets however short the time. A limit on requests may allow fewer."""
        limit = (self._server and self._server.options.max_requests) or np.inf
        return int(np.clip(_FOR_EXAMINING * limit / passes, _FEWEST_REQUESTED, usual))

    def seconds_for_best(self, count: int) -> float:
        return self._explaining_seconds(NATURAL, BEST, count) if BEST in self._all else 0

    def _explaining_seconds(self, dataset: str, name: str, count: int, afresh: bool = False) -> float:
        explained = 0 if afresh else self.runners[dataset].shards[name].done
        count = min(count, len(self.texts))
        tokens = self._tokens(dataset, name, explained, count)
        if not afresh and (name == BEST or isinstance(self._all[name], Perturbation)):
            tabled = explained + np.flatnonzero(self._is_tabled(dataset)[explained:count])
            tokens -= sum(self._tokens(dataset, name, index, index + 1) for index in tabled.tolist())
        return self.clock.seconds(name, tokens)

    def _is_tabled(self, dataset: str) -> np.ndarray:
        """For each text, whether the memory has all its subsets, or nearly all.

        That is so once a method has asked for them, or the tests have asked for as many as there are.
        """
        is_tabled = np.zeros(len(self.texts), dtype=bool)
        if dataset == NATURAL:
            tested = min(TESTED, max(self.counts[dataset].values()))
            is_tabled[:tested] = np.array(self.sizes[:tested]) <= np.log2(deletion.PASSES)
        for name, count in self.counts[dataset].items():
            if isinstance(method := self.methods[name], ExactShap | Lasso):
                is_tabled[:count] |= (
                    np.log2([method.passes(n) for n in self.sizes[:count]]) >= self.sizes[:count]
                )
        return is_tabled

    @cached_property
    def suits_sentences(self) -> bool:
        """Whether the texts are documents that are being explained by a smaller unit."""
        counts = (
            sum(len(unit_spans(text, segment, "sentence")) for segment in range(len(text.segments)))
            for text in self.texts[:TESTED]
        )
        return self.unit not in LARGE and median(counts) >= _DOCUMENT

    def _tokens(self, dataset: str, name: str, start: int, stop: int) -> float:
        costs, start = self._costs[name], min(start, stop)
        reruns = self.runners[dataset].reruns * self._all[name].sampling
        return float(costs[stop] - costs[start] + costs[min(stop, reruns)] - costs[min(start, reruns)])

    def _test_tokens(self, start: int, stop: int) -> float:
        tested = slice(start, min(stop, TESTED))
        return float(np.minimum(deletion.PASSES, self._subsets[tested]) @ self._lengths[tested])

    # Steps

    def extend(self, dataset: str, name: str, count: int) -> None:
        """On the natural texts, the method is also tested."""
        count = min(count, self.most(name))
        if count <= self.counts[dataset][name]:
            return
        # A new method's sanity tests come first, so that its imports are not taken for its speed.
        tested = len(self.tests.tested(name)) if dataset == NATURAL else 0
        self._explain(dataset, name, count)
        if dataset == NATURAL:
            with self.clock.timing(_TESTS, self._test_tokens(tested, count)):
                self._test(name, count)
        self.counts[dataset][name] = count
        self.clock.reach(f"{dataset}/{name}", count)

    def _test(self, name: str, count: int) -> None:
        rows = attributions.to_frame([self.runners[NATURAL].rows(name, min(count, TESTED))[0]])
        self.tests.extend(name, count, rows)

    def extend_best(self, count: int) -> None:
        """Find and test the best possible ranking of those of the first `count` texts that have few units."""
        if BEST in self._all and (count := min(count, TESTED, len(self.texts))):
            self._explain(NATURAL, BEST, count)
            self._test(BEST, count)
            self.clock.reach(BEST, count)

    def extend_reference(self, count: int) -> None:
        if count:
            self._explain(SHUFFLED, REFERENCE, count)
            self.clock.reach(REFERENCE, count)

    def examine(self, instances: int | None) -> None:
        """Experiment on the model itself. It gets fewer texts where these would take much of the time."""
        passes, fewest = examining.PASSES, examining.FEWEST_TEXTS
        if self.runners[NATURAL].engine.task.has_answers:
            passes, fewest = placing.PASSES, examining.FEWEST_ANSWERS
        fewest = self._fewest(fewest, passes)
        tokens = passes * self._lengths[: examining.TEXTS].sum()
        has_time = self.clock.seconds(USUAL, tokens) <= _FOR_EXAMINING * self.clock.budget
        wanted = max(instances or (examining.TEXTS if has_time else 0), fewest)
        self.clock.reach(_EXAMINED, self.clock.reached.get(_EXAMINED, wanted))
        texts = self.texts[: self.clock.reached[_EXAMINED]]
        if self.runners[NATURAL].engine.task.has_answers:
            for dataset in self.runners:
                self._write_answers(dataset, len(texts))
            say(f"Testing the model itself on {len(texts)} texts.")
        self._of_model.append(self.tests.of_model(texts))

    def swap(self, instances: int | None) -> None:
        runner = self.runners[NATURAL]
        count = max(
            self.within_reach(_SWAPPED, swapping.PASSES, swapping.PAIRS, None),
            swapping.FEWEST,
            instances or 0,
        )
        say(f"Judging {len(self.texts[:count])} pairs in both orders. One that comes twice counts once.")
        self._of_model.append(swapping.swap_evidence(runner.engine, self.texts[:count], runner.run))

    def _written(self, dataset: str) -> int:
        """How many texts have their generated answer."""
        return self.clock.reached.get(f"{dataset}/{_WRITING}", 0)

    def _write_answers(self, dataset: str, count: int) -> None:
        """Apart from any method, whose speed it would hide."""
        runner, done = self.runners[dataset], self._written(dataset)
        if self._generates and len(texts := runner.texts[done:count]):
            task = "answers, shuffled" if dataset == SHUFFLED else "answers"
            with self.clock.timing(_WRITING, self._lengths[done:count].sum()), runner.engine.working():
                for number, text in enumerate(texts, done):
                    self._progress(task, number, done + len(texts))
                    explaining.encode(runner.engine, [text])
            self.clock.reach(f"{dataset}/{_WRITING}", done + len(texts))
            self._progress(task, done + len(texts), done + len(texts))

    def _explain(self, dataset: str, name: str, count: int) -> None:
        self._write_answers(dataset, count)
        runner, task = self.runners[dataset], _TASKS.get(name, name)

        def progress(method: str, done: int, total: int) -> None:
            if method == name:
                self._progress(f"{task}, shuffled" if dataset == SHUFFLED else task, done, total)

        shards = runner.shards[name]
        tokens, before = self._tokens(dataset, name, shards.done, count), shards.seconds
        # A plug-in may spend its time elsewhere than in the model.
        with self.clock.timing(name, tokens, typical=type(self._all[name]) in methods.METHODS.values()):
            runner.extend(dict.fromkeys([name, *runner.sharers(name)], count), progress)
        if tokens:  # other methods may have left it answers, which its next texts will lack
            self.clock.rates[name] = max(self.clock.rates[name], (shards.seconds - before) / tokens)

    # Outcome

    def cell(self, dataset: str, name: str) -> tuple[pa.Table, dict[str, Any]]:
        runner = self.runners[dataset]
        table, record = runner.rows(name, self.counts[dataset][name])
        return table, {**record, **runner.run._asdict(), "method": name}

    def progress_made(self) -> object:
        """It differs after any step."""
        return [[*counts.values()] for counts in self.counts.values()], self.reference_count, self._best_count

    def started(self, dataset: str) -> list[str]:
        return [name for name, count in self.counts[dataset].items() if count]

    @property
    def reference_count(self) -> int:
        """How many of the shuffled texts have the model's own Shapley values."""
        return self.clock.reached.get(REFERENCE, 0)

    @property
    def _best_count(self) -> int:
        return self.clock.reached.get(BEST, 0)

    def evidence(self) -> pd.DataFrame:
        tables = [self.tests.of(name, self.counts[NATURAL][name]) for name in self.started(NATURAL)]
        if self._best_count:
            tables.append(self.tests.of(BEST, self._best_count))
        if self.reference_count:
            tables.append(reference_evidence(self.runners[SHUFFLED], self.reference_count))
        return evidence.joined([*tables, *self._of_model]).to_pandas()


def seconds_per_token(engine: Engine, texts: Sequence[Tokens]) -> float:
    """Timed on batches of masked copies of a text of typical length; on a server, by texts that are due."""
    if engine.task.server:
        due = texts[: max(engine.task.server.options.concurrency, _FEWEST_REQUESTED)]
        return engine.timed(partial(engine.predict, due))[1] / len(due)
    typical = sorted(texts, key=lambda text: len(engine.inputs_of(text)[0]))[len(texts) * 2 // 3]
    text = engine.inputs_of(engine.answered(typical))[0]
    rng, rates = np.random.default_rng(0), []
    with engine.working():
        for _ in range(3):
            keep = rng.random((min(engine.rows_that_fit(len(text)), _TIMED_ROWS), len(text))) < 0.5
            blocks = list(Masked(text, keep, engine.filler("mask")).blocks())
            tokens = len(np.unique(keep | text.special, axis=0)) * (len(text) - engine.task.free_tokens)
            rates.append(engine.timed(partial(engine.answers, blocks))[1] / tokens)
    return min(rates)
