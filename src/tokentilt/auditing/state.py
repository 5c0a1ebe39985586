"""All that an audit has computed so far, and the steps that add to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt.analysis.choice import TESTED
from tokentilt.analysis.panel import CONTROL
from tokentilt.auditing.costs import NATURAL, PASSES_OF_AN_ANSWER, RERUNS, SHUFFLED, Costs, Step
from tokentilt.auditing.diagnosing import Diagnosing
from tokentilt.auditing.timing import Timing
from tokentilt.config.study import Analysis
from tokentilt.core.documents import Document
from tokentilt.core.progress import Progress
from tokentilt.core.units import LARGE, unit_spans
from tokentilt.datasets.shuffle import design_by_unit, shuffle
from tokentilt.diagnostics import catalogue
from tokentilt.diagnostics.base import Subject
from tokentilt.diagnostics.position import Position
from tokentilt.features.base import Features
from tokentilt.methods.base import Method, algorithm
from tokentilt.methods.best import BEST, best_ranking, tested_fillers
from tokentilt.methods.reference import REFERENCE, reference_method
from tokentilt.run import explaining
from tokentilt.run.evidence import Evidence, reference_rows
from tokentilt.run.model import LoadedModel
from tokentilt.run.noise import is_rough
from tokentilt.store import attributions, evidence
from tokentilt.store.files import digest
from tokentilt.store.recipes import EvidenceRecipe
from tokentilt.store.records import CellRecord

_DOCUMENT = 3  # sentences, from which a text is worth explaining by them
_TASKS = {REFERENCE: "the model's Shapley values", BEST: "the best possible rankings"}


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
        timing: Timing | None,
        progress: Progress,
        instances: int | None,
        is_judge: bool,
    ) -> None:
        """Set up an audit of the `chosen` methods on the `encoded` texts, a sample of the `given` ones.

        This makes a runner for the texts and one for their shuffled copies, the store of faithfulness tests,
        and the table of costs, which uses any `timing`. `instances` is a fixed number of texts for each
        method, or None under a budget. `is_judge` means that the model judges pairs of texts.
        """
        self.methods = chosen
        self.settings = settings
        self._progress = progress
        self.texts = [text.document for text in encoded]
        self.whole_sizes = [text.read_count + text.unread for text in encoded]  # in tokens, before any cut
        self.unit = model.engine.unit
        target = next(iter(chosen.values())).target
        # Two yardsticks run like methods: the model's own Shapley values, and the most faithful ranking.
        self.all_methods = {REFERENCE: reference_method(target, self.unit), **chosen}
        if self.unit != "token":
            self.all_methods[BEST] = best_ranking(target, settings)
        natural = model.runner(self.texts, self.all_methods, NATURAL, "natural", RERUNS, given)
        shuffled, design = shuffle(self.texts, "words", model.seed)
        control = model.runner(
            shuffled, self.all_methods, SHUFFLED, design_by_unit(design, self.unit), 0, given
        )
        self.runners = {NATURAL: natural, SHUFFLED: control}
        file = digest(natural.run, EvidenceRecipe.of(settings).key)
        files = {name: folder / "tests" / f"{file}.parquet" for name, folder in natural.folders.items()}
        self.tests = Evidence(natural, settings, files)
        self._model_evidence = list[pa.Table]()  # what the diagnostics measured
        self._generates = model.engine.target.generates  # whether the model must first write an answer
        self._written = dict.fromkeys(self.runners, 0)  # the answers so far, by dataset
        self.work: dict[tuple[str, str], int] = {}  # the texts that are done, by dataset and method
        writing = timing.writing if timing else PASSES_OF_AN_ANSWER
        self.costs = Costs(
            self.all_methods,
            sizes=np.array([text.size for text in encoded]),
            tested=max(TESTED, instances or 0),
            fillers=len(tested_fillers(model.engine)),
            writing=writing if self._generates else 0,
            rounds=model.engine.backend.rounds,
            timed=timing.plug_ins if timing else {},
        )
        self.subject = Subject(
            model, self.texts, natural.run, "natural", is_judge, partial(reference_rows, control)
        )

    @property
    def stored_explanations(self) -> int:
        """How many explanations the work folder has. A step that asks for them again only loads them."""
        return sum(runner.shards[name].done for runner in self.runners.values() for name in self.methods)

    @property
    def rivals(self) -> list[str]:
        """The methods that are no random control."""
        return [name for name, method in self.methods.items() if algorithm(method) != CONTROL]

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

    def diagnose(self, diagnosing: Diagnosing) -> None:
        """Run the diagnostics of the model, and keep their evidence. Any answers are generated first."""
        for dataset in self.runners:
            self._write_answers(dataset, diagnosing.most_texts)
        self._model_evidence = list(diagnosing.run())
        # The diagnostics have asked all that this needs.
        self.costs = replace(self.costs, is_rough=is_rough(self.subject.engine, self.texts))

    def count(self, dataset: str, name: str) -> int:
        """Return how many texts of a dataset a method has explained."""
        return self.work.get((dataset, name), 0)

    def started(self, dataset: str) -> list[str]:
        """Return the methods that have explained any text of a dataset."""
        return [name for name in self.methods if self.count(dataset, name)]

    def take(self, step: Step) -> None:
        """Explain the texts that a step asks for. On the natural texts, also run the faithfulness tests."""
        dataset, name, _ = step
        count = min(step.count, self.costs.most(name))
        if count <= self.count(dataset, name):
            return
        if name == REFERENCE:
            self._progress.stage("Computing the model's Shapley values, to tell whose position bias it is.")
        elif dataset == SHUFFLED:
            self._progress.stage("Testing for position bias, on shuffled texts.")
        else:
            self._progress.stage("Comparing the methods.")
        self._write_answers(dataset, count)
        runner = self.runners[dataset]
        task = _TASKS.get(name, name)

        def progress(method: str, done: int, total: int) -> None:
            """Show this method's progress, and not that of the methods that share its passes."""
            if method == name:
                self._progress(f"{task}, shuffled" if dataset == SHUFFLED else task, done, total)

        runner.extend(dict.fromkeys([name, *runner.sharers(name)], count), progress)
        if dataset == NATURAL:
            table, _ = runner.rows(name, min(count, self.costs.tested))
            self.tests.tested(name)  # which runs the sanity tests, also for a method that skipped every text
            self.tests.extend(name, count, attributions.to_frame([table]))
        self.work[dataset, name] = count

    def _write_answers(self, dataset: str, count: int) -> None:
        """Generate and cache the model's answers to the first `count` texts of `dataset`, with progress.

        Nothing happens unless the model's own answers are explained.
        """
        runner = self.runners[dataset]
        done = self._written[dataset]
        texts = runner.documents[done:count]
        if not self._generates or not texts:
            return
        total = done + len(texts)
        task = "answers, shuffled" if dataset == SHUFFLED else "answers"
        with runner.engine.working():
            for number, text in enumerate(texts, done):
                self._progress(task, number, total)
                explaining.encode(runner.engine, [text])  # called only to generate and cache the answer
        self._written[dataset] = total
        self._progress(task, total, total)

    def cell(self, dataset: str, name: str) -> tuple[pa.Table, CellRecord]:
        """Return the attribution rows that the method `name` has so far on `dataset`, and their metadata."""
        runner = self.runners[dataset]
        table, record = runner.rows(name, self.count(dataset, name))
        return table, CellRecord(**record, **runner.run._asdict(), method=name)

    def evidence(self) -> pd.DataFrame:
        """Return all that was measured so far on the methods and on the model, as one table."""
        tested = [name for name in (*self.methods, BEST) if self.count(NATURAL, name)]
        tables = [self.tests.of(name, self.count(NATURAL, name)) for name in tested]
        if referenced := self.count(SHUFFLED, REFERENCE):
            tables.append(catalogue.measure(Position(), self.subject, referenced))
        return evidence.joined([*tables, *self._model_evidence]).to_pandas()
