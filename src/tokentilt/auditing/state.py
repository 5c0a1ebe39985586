"""All that an audit has computed so far, and the steps that add to it."""

from collections.abc import Sequence
from functools import cached_property, partial
from statistics import median

import pandas as pd
import pyarrow as pa

from tokentilt import methods
from tokentilt.auditing.costs import NATURAL, SHUFFLED, TESTED, TESTS, WRITING, Costs
from tokentilt.auditing.diagnosing import Diagnosing
from tokentilt.config.study import Analysis
from tokentilt.core.documents import Document
from tokentilt.core.progress import Progress
from tokentilt.core.units import LARGE, unit_spans
from tokentilt.datasets.shuffle import design_by_unit, shuffle
from tokentilt.diagnostics import catalogue
from tokentilt.diagnostics.base import Subject
from tokentilt.diagnostics.position import Position
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.methods.best import BEST, best_ranking
from tokentilt.methods.reference import REFERENCE, reference_method
from tokentilt.run import explaining
from tokentilt.run.clock import Clock
from tokentilt.run.evidence import Evidence, reference_rows
from tokentilt.run.model import LoadedModel
from tokentilt.store import attributions, evidence
from tokentilt.store.files import digest
from tokentilt.store.recipes import EvidenceRecipe
from tokentilt.store.records import CellRecord

_RERUNS = 4
_DOCUMENT = 3  # sentences, from which a text is worth explaining by them
_TASKS = {REFERENCE: "the model's own lean", BEST: "the best possible rankings"}


class AuditState:
    """The work of an audit. Each method has explained a prefix of the texts, and of their shuffled copies.

    `encoded` are those texts, drawn from all that were `given`.
    """

    def __init__(
        self,
        model: LoadedModel,
        given: list[Document],
        encoded: Sequence[Features],
        chosen: dict[str, Method],
        settings: Analysis,
        clock: Clock,
        progress: Progress,
        instances: int | None,
        is_judge: bool,
    ) -> None:
        """Set up an audit of the `chosen` methods on the `encoded` texts, a sample of the `given` ones.

        This makes a runner for the texts and one for their shuffled copies, the store of faithfulness tests,
        the cost estimates and the plan of the diagnostics. `instances` is a fixed number of texts for each
        method, or None under a time budget. `is_judge` means that the model judges pairs of texts.
        """
        self.methods = chosen
        self.settings = settings
        self.clock = clock
        self._progress = progress
        self.texts = [text.document for text in encoded]
        self.sizes = [text.size for text in encoded]  # in units
        self.whole_sizes = [text.read_count + text.unread for text in encoded]  # in tokens, before any cut
        self.unit = model.engine.unit
        target = next(iter(chosen.values())).target
        # Two yardsticks run like methods: the model's own Shapley values, and the most faithful ranking.
        self._all_methods = {REFERENCE: reference_method(target, self.unit), **chosen}
        if self.unit != "token":
            self._all_methods[BEST] = best_ranking(target, settings)
        natural = model.runner(self.texts, self._all_methods, NATURAL, "natural", _RERUNS, given)
        shuffled, design = shuffle(self.texts, "words", model.seed)
        control = model.runner(
            shuffled, self._all_methods, SHUFFLED, design_by_unit(design, self.unit), 0, given
        )
        self.runners = {NATURAL: natural, SHUFFLED: control}
        file = digest(natural.run, EvidenceRecipe.of(settings).key)
        files = {name: folder / "tests" / f"{file}.parquet" for name, folder in natural.folders.items()}
        self.tests = Evidence(natural, settings, files)
        self._model_evidence = list[pa.Table]()  # what the diagnostics measured
        self._generates = model.engine.target.generates  # whether the model must first write an answer
        self.counts = {dataset: dict.fromkeys(chosen, 0) for dataset in self.runners}  # texts done
        self.costs = Costs(
            model.engine, encoded, self.runners, self.counts, clock, max(TESTED, instances or 0)
        )
        subject = Subject(
            model, self.texts, natural.run, "natural", is_judge, partial(reference_rows, control)
        )
        self.diagnosing = Diagnosing(subject, self.costs, instances)

    def resume(self) -> int:
        """Restore the work of an earlier run, and return how many explanations are already done.

        Each method is extended to the count of texts that the clock recorded, which loads its saved scores.
        """
        for dataset in self.runners:
            for name in self.methods:
                self.extend(dataset, name, self.clock.reached.get(f"{dataset}/{name}", 0))
        self.extend_reference(self.reference_count)
        self.extend_best(self._best_count)
        return sum(sum(counts.values()) for counts in self.counts.values())

    @cached_property
    def suits_sentences(self) -> bool:
        """Whether explaining by sentence would suit these texts, and is not yet done.

        That is so if the unit is the token or the word, and a typical text has several sentences.
        """
        counts = (
            sum(len(unit_spans(text, segment, "sentence")) for segment in range(len(text.segments)))
            for text in self.texts[:TESTED]
        )
        return self.unit not in LARGE and median(counts) >= _DOCUMENT

    def extend(self, dataset: str, name: str, count: int) -> None:
        """Explain the first `count` texts of `dataset` with the method `name`, skipping those already done.

        On the natural texts, also run the method's deletion and sanity tests. The clock records the progress.
        """
        count = min(count, self.costs.most(name))
        if count <= self.counts[dataset][name]:
            return
        # For a new method, `tested` also runs the sanity tests. That imports the method's libraries now,
        # so the imports are not timed as part of its speed.
        tested = len(self.tests.tested(name)) if dataset == NATURAL else 0
        self._explain(dataset, name, count)
        if dataset == NATURAL:
            with self.clock.timing(TESTS, self.costs.test_tokens(tested, count)):
                self._test(name, count)
        self.counts[dataset][name] = count
        self.clock.reach(f"{dataset}/{name}", count)

    def _test(self, name: str, count: int) -> None:
        """Run the deletion and sanity tests on a method's scores for the first `count` texts."""
        rows = attributions.to_frame([self.runners[NATURAL].rows(name, min(count, self.costs.tested))[0]])
        self.tests.extend(name, count, rows)

    def extend_best(self, count: int) -> None:
        """Search the first `count` texts for their most faithful ranking, and run the deletion tests on it.

        Methods are compared with that ranking. It is found only for texts with few units, and never by token.
        """
        count = min(count, TESTED, len(self.texts))
        if BEST in self._all_methods and count:
            self._explain(NATURAL, BEST, count)
            self._test(BEST, count)
            self.clock.reach(BEST, count)

    def extend_reference(self, count: int) -> None:
        """Compute the model's own Shapley values on the first `count` shuffled texts."""
        if count:
            self._explain(SHUFFLED, REFERENCE, count)
            self.clock.reach(REFERENCE, count)

    def diagnose(self) -> None:
        """Run the diagnostics of the model, and keep their evidence. Any answers are generated first."""
        for dataset in self.runners:
            self._write_answers(dataset, self.diagnosing.most_texts)
        self._model_evidence = list(self.diagnosing.run())

    def _write_answers(self, dataset: str, count: int) -> None:
        """Generate and cache the model's answers to the first `count` texts of `dataset`.

        This is timed on its own, so that it does not count towards the first method's time. Nothing happens
        unless the model's own answers are explained.
        """
        runner = self.runners[dataset]
        done = self.costs.written(dataset)
        texts = runner.documents[done:count]
        if not self._generates or not texts:
            return
        total = done + len(texts)
        task = "answers, shuffled" if dataset == SHUFFLED else "answers"
        with self.clock.timing(WRITING, self.costs.lengths[done:count].sum()), runner.engine.working():
            for number, text in enumerate(texts, done):
                self._progress(task, number, total)
                explaining.encode(runner.engine, [text])  # called only to generate and cache the answer
        self.clock.reach(f"{dataset}/{WRITING}", total)
        self._progress(task, total, total)

    def _explain(self, dataset: str, name: str, count: int) -> None:
        """Explain the first `count` texts of a dataset with one method, and learn that method's speed."""
        self._write_answers(dataset, count)
        runner = self.runners[dataset]
        task = _TASKS.get(name, name)

        def progress(method: str, done: int, total: int) -> None:
            """Show this method's progress, and not that of the methods that share its passes."""
            if method == name:
                self._progress(f"{task}, shuffled" if dataset == SHUFFLED else task, done, total)

        shards = runner.shards[name]
        tokens = self.costs.tokens(dataset, name, shards.done, count)
        before = shards.seconds
        # A plug-in may spend its time outside the model, so it must not set the model's usual speed.
        is_built_in = type(self._all_methods[name]) in methods.METHODS.values()
        with self.clock.timing(name, tokens, typical=is_built_in):
            runner.extend(dict.fromkeys([name, *runner.sharers(name)], count), progress)
        # Outputs that other methods had cached made this step quicker than the next may be. `shards.seconds`
        # is the time that it would have taken with an empty cache.
        if tokens:
            self.clock.rates[name] = max(self.clock.rates[name], (shards.seconds - before) / tokens)

    def cell(self, dataset: str, name: str) -> tuple[pa.Table, CellRecord]:
        """Return the attribution rows that the method `name` has so far on `dataset`, and their metadata."""
        runner = self.runners[dataset]
        table, record = runner.rows(name, self.counts[dataset][name])
        return table, CellRecord(**record, **runner.run._asdict(), method=name)

    def progress_made(self) -> object:
        """Return a snapshot of all counts of finished texts, which changes whenever work is done."""
        return [[*counts.values()] for counts in self.counts.values()], self.reference_count, self._best_count

    def started(self, dataset: str) -> list[str]:
        """Return the methods that have explained any text of a dataset."""
        return [name for name, count in self.counts[dataset].items() if count]

    @property
    def reference_count(self) -> int:
        """How many of the shuffled texts have the model's own Shapley values."""
        return self.clock.reached.get(REFERENCE, 0)

    @property
    def _best_count(self) -> int:
        """How many texts have been searched for their most faithful ranking."""
        return self.clock.reached.get(BEST, 0)

    def evidence(self) -> pd.DataFrame:
        """Return all that was measured so far on the methods and on the model, as one table."""
        tables = [self.tests.of(name, self.counts[NATURAL][name]) for name in self.started(NATURAL)]
        if self._best_count:
            tables.append(self.tests.of(BEST, self._best_count))
        if self.reference_count:
            tables.append(catalogue.measure(Position(), self.diagnosing.subject, self.reference_count))
        return evidence.joined([*tables, *self._model_evidence]).to_pandas()
