"""The whole run: find phrases on one part of the texts and test them on the other, or test named ones."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tokentilt import methods
from tokentilt.core.cells import Run
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.core.texts import Text
from tokentilt.phrases import candidates, effects, named, trials
from tokentilt.phrases.models import ComparedModel, line_up
from tokentilt.phrases.options import SearchOptions
from tokentilt.phrases.passages import LONGEST, Passage, passage
from tokentilt.relying import comparing
from tokentilt.relying.result import RelianceResult
from tokentilt.run.examining import Examination
from tokentilt.run.inputs import Prepared
from tokentilt.run.record import record_of
from tokentilt.run.resuming import ForVerdict, WorkFolder, resuming
from tokentilt.run.serving import announce, requests_to_explain

MOST_TEXTS = 10_000
_EXPLAINED_SHARE = 0.4
# The share of the time by which each stage ends, and its texts or phrases in a round.
_PREDICTING, _FINDING, _CONFIRMING = (0.2, 32), (0.4, 8), (0.97, 2)
_CONFIRMING_WITH_REQUESTS = (0.9, 1)  # they cannot be overrun, and the examples need some too
_TEXTS_IN_A_ROUND, _MOST_ROUNDS = 32, 30  # for named phrases


def search(
    prepared: Sequence[Prepared], options: SearchOptions, progress: Progress, work_folder: WorkFolder
) -> RelianceResult:
    """For one model, or for two side by side on the first one's texts."""
    if options.phrases and work_folder:
        work_folder = ForVerdict(work_folder)
    with resuming([one.model for one in prepared], work_folder, progress.note):
        return _Search(prepared, options, progress).result()


class _Search:
    def __init__(self, prepared: Sequence[Prepared], options: SearchOptions, progress: Progress) -> None:
        (first, given, _), self.options, self.progress = prepared[0], options, progress
        self.models, self.classes = line_up(prepared, progress)
        self.seed, self.passages = first.seed, _passages(self.models, given, first.seed, progress)
        self.texts = [one.text for one in self.passages]
        self.records = [record_of(one.model, given, minutes=options.minutes) for one in prepared]
        finding = [(one.order, methods.identity(one.method)) for one in self.models]
        rivals = [one.loaded.work_folder.name for one in self.models if one.loaded.work_folder]
        limits = [one.loaded.server.options.max_requests for one in self.models if one.loaded.server]
        self.clock = first.clock(options.minutes, rivals, finding, given, options, *limits)
        for one in self.models:
            if one.loaded.server:
                announce(one.engine, self.texts, self._requests(one))

    @property
    def _most_explained(self) -> int:
        return min(self.options.explained, max(1, int(_EXPLAINED_SHARE * len(self.texts))))

    @property
    def _named(self) -> list[list[str]]:
        return cast(list[list[str]], self.options.phrases or [])

    def _requests(self, model: ComparedModel) -> float:
        """To predict, to find phrases, and to test them. An insertion takes one, and a removal two."""
        if self.options.phrases:
            return len(self.texts) * (1 + LONGEST + sum(map(len, self._named)))
        explained = self.texts[: self._most_explained]
        finding = requests_to_explain(model.engine, explained, {model.method_name: model.method})
        trials_of_one = min(self.options.trials, len(self.texts))
        return len(self.texts) + finding + 2 * (self.options.candidates + LONGEST) * trials_of_one

    def result(self) -> RelianceResult:
        models, classes, predictions = self.models, self.classes, self._predictions()
        if self._named:
            count, (outcomes, tested) = 0, self._of_named(predictions)
        else:
            count, outcomes = self._of_search()
            tested = len(self.passages) - count
        tables, highlights = _tables(models, classes, outcomes, tested), []
        ids = {text.instance: text.id for text in self.texts}
        tables["examples"] = [row | {"id": ids[row["instance"]]} for row in tables["examples"]]
        predictions = [own[:0] for own in predictions] if models[0].scores else predictions  # no classes
        tables["models"] = comparing.model_rows(models, self.texts, predictions)
        if len(models) > 1:
            tables["changes"] = effects.change_rows(outcomes[0], outcomes[1], classes)
            tables["flips"] = comparing.flip_rows(self.texts, predictions, classes)
            highlights = comparing.highlights(models, self.texts, tables["flips"], classes)
        about = {
            "models": [
                _describe(one) | {"ignored": self._ignored(one, tables["phrases"]), "record": record}
                for one, record in zip(models, self.records, strict=True)
            ],
            "record": self.records[0],
            "misspelt": named.misspelt(self._named, self.passages),
            "span": _span(outcomes[0]) if models[0].scores else 1,
            "classes": classes,
            "scores": models[0].scores,
            "settings": {**self.options.model_dump(), "seed": self.seed},
            "texts": {"explained": count, "held_out": tested, "predicted": len(predictions[0])},
            "cut_short": self.clock.cut_short,
            "limit": "max-requests" if self.clock.counts_requests else "minutes",
            "notes": self.progress.notes,
        }
        return RelianceResult.of(tables, about, highlights)

    def _of_search(self) -> tuple[int, list[list[effects.Outcome]]]:
        """How many texts were explained, and each model's outcomes on the others."""
        explained, count = self._explained()
        held_out = self.passages[count:]
        if chosen := candidates.strongest(explained, held_out, len(self.classes), self.options.candidates):
            return count, self._outcomes(chosen, held_out, candidates.idle_words(explained, chosen))
        return count, [[] for _ in self.models]

    def _of_named(self, predictions: list[np.ndarray]) -> tuple[list[list[effects.Outcome]], int]:
        """Each model's outcomes, and on how many texts. If time is short, all phrases get the same few."""
        plans = named.plans(self._named, self.passages, predictions, self.seed, self.progress.note)
        parts: list[list[list[effects.Outcome]]] = [[] for _ in plans]  # by phrase, round and model

        def test(items: slice) -> None:
            instances = {text.instance for text in self.texts[items]}
            due = [(one, [t for t in planned if t.instance in instances]) for one, planned in plans]
            of_round = [[one.outcome(*plan) for one in self.models] if plan[1] else [] for plan in due]
            for so_far, new in zip(parts, of_round, strict=True):
                so_far += [new] if new else []

        until = (_CONFIRMING_WITH_REQUESTS if self.clock.counts_requests else _CONFIRMING)[0]
        step = max(_TEXTS_IN_A_ROUND, len(self.texts) // _MOST_ROUNDS)
        count = self.clock.in_rounds("testing phrases", until, step, len(self.texts), test, self.progress)
        tested = set(self.passages[:count])
        by_phrase = [
            named.with_strongest_class([effects.joined(own, tested) for own in zip(*rounds, strict=True)])
            for rounds in parts
            if rounds
        ]
        return [[outcomes[index] for outcomes in by_phrase] for index in range(len(self.models))], count

    def _ignored(self, model: ComparedModel, phrases: list[effects.Row]) -> int:
        """Where no phrase is confirmed, the model may read no text. Then, on how many that was tried."""
        if any(row["confirmed"] for row in phrases if row["model"] == model.name):
            return 0
        ignored = Examination(model.engine, self.texts, Run("", model.name, self.seed)).ignored()
        return len(ignored) if all(row["value"] for row in ignored) else 0

    def _predictions(self) -> list[np.ndarray]:
        """Each model's outputs for the first texts, given labels, a second model or named phrases."""
        parts = [[one.outputs([])] for one in self.models]

        def predict(items: slice) -> None:
            for one, outputs in zip(self.models, parts, strict=True):
                outputs.append(one.outputs(self.texts[items]))

        is_compared = len(parts) > 1 or any(text.label is not None for text in self.texts)
        if self._named or (is_compared and not self.models[0].scores):
            self.clock.in_rounds("predicting", *_PREDICTING, len(self.texts), predict, self.progress)
        return [np.concatenate(outputs) for outputs in parts]

    def _explained(self) -> tuple[list[list[candidates.Explained]], int]:
        """Each model's word scores for the first texts, and how many those are."""
        runners = [(one, one.runner(self.texts)) for one in self.models]

        def explain(items: slice) -> None:
            for one, runner in runners:
                runner.extend({one.method_name: items.stop}, lambda *_: None)

        (until, step), first = _FINDING, self.models[0]
        if server := first.loaded.server:  # the two rounds that are always taken must fit
            dear = requests_to_explain(
                first.engine, self.texts[: 2 * step], {first.method_name: first.method}
            )
            step = max(1, int(step * min(1, until * server.requests_left / dear)))
        count = self.clock.in_rounds(
            "finding phrases", until, step, self._most_explained, explain, self.progress
        )
        return [candidates.by_word(one.rows(runner, count), self.passages) for one, runner in runners], count

    def _outcomes(
        self, chosen: list[candidates.Candidate], held_out: list[Passage], idle: candidates.Idle
    ) -> list[list[effects.Outcome]]:
        """Each model's outcome for each phrase that there is time for.

        The strongest come first, each with all its trials: many phrases with few trials would confirm none.
        """
        plans = list(
            zip(chosen, trials.plan(chosen, held_out, idle, self.options.trials, self.seed), strict=True)
        )
        outcomes: list[list[effects.Outcome]] = [[] for _ in self.models]

        def test(items: slice) -> None:
            due = [(candidate, planned) for candidate, planned in plans[items] if planned]
            of_round = [[one.outcome(*plan) for plan in due] for one in self.models]
            for so_far, new in zip(outcomes, of_round, strict=True):
                so_far += new

        share = _CONFIRMING_WITH_REQUESTS if self.clock.counts_requests else _CONFIRMING
        self.clock.in_rounds("testing phrases", *share, len(chosen), test, self.progress)
        return outcomes


def _passages(
    models: Sequence[ComparedModel], texts: Sequence[Text], seed: int, progress: Progress
) -> list[Passage]:
    """In random order. Copies of a text, or the texts of a group, would not be independent trials."""
    shuffled = [texts[index] for index in np.random.default_rng(seed).permutation(len(texts))]
    distinct = list({text.segments if text.group is None else text.group: text for text in shuffled}.values())
    if len(distinct) < len(texts):
        progress.note(f"{len(texts) - len(distinct)} of {len(texts)} texts repeat another, and were skipped.")
    if len(distinct) > MOST_TEXTS:
        progress.note(f"A random {MOST_TEXTS:,} of the {len(distinct):,} texts were used.")
    encodings = list(zip(*(one.engine.encode(distinct[:MOST_TEXTS]) for one in models), strict=True))
    if cut := sum(any(tokens.truncated for tokens in own) for own in encodings):
        progress.note(f"{cut} texts were cut to the length limit; only the words that are read count.")
    passages = [found for own in encodings if (found := passage(own)).words]
    if not passages:
        raise InputError("The tokenizer finds no word in these texts. Check the text column.")
    return passages


def _tables(
    models: Sequence[ComparedModel], classes: list[str], outcomes: list[list[effects.Outcome]], held_out: int
) -> dict[str, list[dict[str, Any]]]:
    tables: dict[str, list[dict[str, Any]]] = {"phrases": [], "examples": [], "effects": []}
    for one, own in zip(models, outcomes, strict=True):
        tables["phrases"] += [
            {"model": one.name, **row} for row in effects.phrase_rows(own, classes, held_out)
        ]
        tables["effects"] += [{"model": one.name, **row} for row in effects.effect_rows(own, classes)]
        for outcome in own:
            tables["examples"] += [
                {"model": one.name, **row} for row in effects.example_rows(outcome, classes)
            ]
    return tables


def _span(outcomes: list[effects.Outcome]) -> float:
    """How far a score has been seen to range."""
    return max((float(np.ptp([one.original, one.edited], axis=(0, 1)).max()) for one in outcomes), default=0)


def _describe(one: ComparedModel) -> dict[str, Any]:
    return {
        "name": one.name,
        "untrained_head": one.loaded.untrained,
        "outputs": len(one.order),
        "method": one.method_name,
        "options": one.method.options(),
        "task": one.engine.task.settings(),
    }
