"""All that an audit has computed so far, what more would cost, and the tables that it gives."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tokentilt import methods
from tokentilt.auditing.budget import Clock, seconds_per_token
from tokentilt.config.study import Analysis
from tokentilt.core.cells import Cell, Run
from tokentilt.core.progress import Progress
from tokentilt.core.texts import PROBE, Design, Text
from tokentilt.datasets.shuffle import shuffle
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.methods.reference import reference_method
from tokentilt.models.tokens import Tokens
from tokentilt.run import deletion, reference
from tokentilt.run.runner import Runner
from tokentilt.run.sanity import SanityTests
from tokentilt.store import attributions, evidence, parquet
from tokentilt.store.files import DamagedFileError, digest, read_record, write_record
from tokentilt.store.keys import REVISIONS, scores_key

NATURAL = "data"
SHUFFLED = NATURAL + PROBE
TESTED = 96  # texts on which faithfulness is measured, at most
_RERUNS = 4
_REFERENCE = "(reference)"  # no method can have this name
_TESTS = "(tests)"


class AuditState:
    """Each method has explained a prefix of the texts, and a prefix of their shuffled copies.

    With a `folder`, all of it is kept there under `key`, the digest of the model and the texts, and a
    later `AuditState` goes on from it. `plan` tells apart audits that would take different steps.
    """

    def __init__(
        self,
        engine: Engine,
        encoded: Sequence[Tokens],
        chosen: dict[str, Method],
        run: Run,
        settings: Analysis,
        progress: Progress,
        folder: Path | None,
        key: str,
        plan: Any,
    ) -> None:
        self.engine, self.methods, self.run, self.settings = engine, chosen, run, settings
        self._progress, self._folder, self._key = progress, folder, key
        self.texts = [text.source for text in encoded]
        self.sizes = [text.size for text in encoded]
        self._lengths = np.array([len(text) - engine.task.free_tokens for text in encoded])
        # A candidate that is the reference itself serves as both.
        shapley = reference_method(next(iter(chosen.values())).target)
        twins = (
            name for name, method in chosen.items() if methods.identity(method) == methods.identity(shapley)
        )
        self.reference = next(twins, _REFERENCE)
        self._all = {self.reference: shapley, **chosen}
        self.runners = {
            NATURAL: self._runner(NATURAL, self.texts, "natural", _RERUNS),
            SHUFFLED: self._runner(SHUFFLED, *shuffle(self.texts, "words", run.seed), 0),
        }
        self.counts = {dataset: dict.fromkeys(chosen, 0) for dataset in self.runners}
        self.referenced = 0  # shuffled texts with the model's own Shapley values
        self._tests: dict[str, pa.Table] = {}
        self._costs = {
            name: np.cumsum([0, *(np.array([method.passes(size) for size in self.sizes]) * self._lengths)])
            for name, method in self._all.items()
        }
        scope = {name: (methods.identity(method), method.instances) for name, method in chosen.items()}
        self._journal = folder and folder / f"journal-{digest(key, scope, settings.model_dump(), plan)}.json"
        self._earlier = self._read_journal()
        self.clock = (
            Clock(**self._earlier["clock"]) if self._earlier else Clock(seconds_per_token(engine, encoded))
        )

    def _runner(self, dataset: str, texts: list[Text], design: Design, reruns: int) -> Runner:
        folders = None
        if self._folder:
            data, precision = (
                digest(design, REVISIONS["probe"]),
                self.engine.task.settings().get("precision", ""),
            )
            folders = {
                name: self._folder
                / name
                / scores_key(self._key, data, methods.identity(method), precision, method.sampling and reruns)
                for name, method in self._all.items()
            }
        return Runner(
            lambda: self.engine, texts, self._all, self.run._replace(dataset=dataset), design, reruns, folders
        )

    # Resuming

    def _read_journal(self) -> dict[str, Any] | None:
        try:
            return read_record(self._journal) if self._journal else None
        except DamagedFileError:  # or not there yet
            return None

    def resume(self) -> int:
        """Return to where an earlier run stopped, with its time spent, and count its explanations."""
        if not self._earlier:
            return 0
        journal, self._journal, clock = self._journal, None, replace(self.clock, rates=dict(self.clock.rates))
        for dataset, counts in self._earlier["counts"].items():
            for name, count in counts.items():
                self.extend(dataset, name, count)
        self.extend_reference(self._earlier["referenced"])
        self._journal, self.clock = journal, clock
        return sum(sum(counts.values()) for counts in self.counts.values())

    def _write_journal(self) -> None:
        if self._journal:
            state = {"counts": self.counts, "referenced": self.referenced, "clock": asdict(self.clock)}
            write_record(self._journal, state)

    # Costs

    def most(self, name: str) -> int:
        return min(len(self.texts), self.methods[name].instances or len(self.texts))

    def seconds(self, dataset: str, name: str, count: int, afresh: bool = False) -> float:
        """To bring a method up to `count` texts, from where it is or `afresh`."""
        count = min(count, self.most(name) if name in self.methods else count)
        explained = 0 if afresh else self.runners[dataset].shards[name].done
        seconds = self.clock.seconds(name, self._tokens(dataset, name, explained, count))
        if dataset == NATURAL:
            tested = 0 if afresh else self.counts[dataset][name]
            seconds += self.clock.seconds(_TESTS, self._test_tokens(tested, count))
        return seconds

    def _tokens(self, dataset: str, name: str, start: int, stop: int) -> float:
        costs, start = self._costs[name], min(start, stop)
        reruns = self.runners[dataset].reruns * self._all[name].sampling
        return float(costs[stop] - costs[start] + costs[min(stop, reruns)] - costs[min(start, reruns)])

    def _test_tokens(self, start: int, stop: int) -> float:
        return float(deletion.PASSES * self._lengths[start : min(stop, TESTED)].sum())

    # Steps

    def extend(self, dataset: str, name: str, count: int) -> None:
        """On the natural texts, the method is also tested."""
        count = min(count, self.most(name))
        if count <= self.counts[dataset][name]:
            return
        if dataset == NATURAL and name not in self._tests:
            with self.clock.timing():  # first, so that the method's imports are not taken for its speed
                self._tests[name] = self._stored_tests(name)
        self._explain(dataset, name, count)
        if dataset == NATURAL:
            self._test(name, min(count, TESTED))
        self.counts[dataset][name] = count
        self._write_journal()

    def extend_reference(self, count: int) -> None:
        if count > self.referenced:
            self._explain(SHUFFLED, self.reference, count)
            self.referenced = count
            self._write_journal()

    def _explain(self, dataset: str, name: str, count: int) -> None:
        runner = self.runners[dataset]
        task = ("the model's own lean" if name == _REFERENCE else name) + (
            ", shuffled" if dataset == SHUFFLED else ""
        )

        def progress(method: str, done: int, total: int) -> None:
            if method == name:
                self._progress(task, done, total)

        tokens = self._tokens(dataset, name, runner.shards[name].done, count)
        # A plug-in may spend its time elsewhere than in the model.
        with self.clock.timing(name, tokens, typical=type(self._all[name]) in methods.METHODS.values()):
            runner.extend(dict.fromkeys([name, *runner.sharers(name)], count), progress)

    @cached_property
    def _sanity(self) -> SanityTests:
        return SanityTests(self.engine, self.texts[: self.settings.sanity], self.run.seed)

    def _tests_file(self, name: str) -> Path | None:
        folder, settings = self.runners[NATURAL].shards[name].folder, self.settings
        moving = (settings.faithfulness.cutoffs, settings.top_k[0], settings.absolute, settings.sanity)
        return folder and folder / "tests" / f"{digest(REVISIONS['faithfulness'], self.run, moving)}.parquet"

    def _stored_tests(self, name: str) -> pa.Table:
        """What an earlier run tested; or else the sanity tests, with which a method starts."""
        if file := self._tests_file(name):
            try:
                return parquet.read(file).replace_schema_metadata()
            except DamagedFileError:  # or not there yet
                pass
        return self._sanity.of(self.methods[name], Cell(*self.run, name))

    def _test(self, name: str, count: int) -> None:
        tests = self._tests[name]
        done = set(tests.filter(pc.field("metric").isin(evidence.DELETED))["instance"].to_pylist())
        start = next((index for index in range(count) if self.texts[index].instance not in done), count)
        if start == count:
            return
        texts = [text for text in self.texts[start:count] if text.instance not in done]
        with self.clock.timing(_TESTS, self._test_tokens(start, count)):
            rows = attributions.to_frame([self.runners[NATURAL].rows(name, count)[0]])
            cell = Cell(*self.run, name)
            new = deletion.deletion_tests(self.engine, texts, rows, self.settings, cell)
        self._tests[name] = pa.concat_tables([tests, new])
        if file := self._tests_file(name):
            parquet.write(file, self._tests[name], {})

    # Outcome

    def cell(self, dataset: str, name: str) -> tuple[pa.Table, dict[str, Any]]:
        runner = self.runners[dataset]
        table, record = runner.rows(name, self.counts[dataset][name])
        return table, {**record, **runner.run._asdict(), "method": name}

    def tests(self, name: str) -> pa.Table:
        """A method's evidence on the texts that it counts, whatever more an earlier run left."""
        counted = [text.instance for text in self.texts[: self.counts[NATURAL][name]]]
        sanity = pc.field("metric").isin([evidence.OTHER_CLASS, evidence.RANDOM_WEIGHTS])
        return self._tests[name].filter(pc.field("instance").isin(counted) | sanity)

    def started(self, dataset: str) -> list[str]:
        return [name for name, count in self.counts[dataset].items() if count]

    def reference_count(self, dataset: str) -> int:
        return max(self.counts[dataset].get(self.reference, 0), self.referenced if dataset == SHUFFLED else 0)

    def evidence(self) -> pd.DataFrame:
        tables = [self.tests(name) for name in self.started(NATURAL)]
        for dataset, runner in self.runners.items():
            if count := self.reference_count(dataset):
                tables.append(reference.as_evidence(runner.rows(self.reference, count)[0]))
        return pa.concat_tables(tables).to_pandas()
