"""The whole run: find phrases on one part of the texts and test them on the other, or test named ones."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tokentilt import methods
from tokentilt.config.reliance import SearchOptions
from tokentilt.core.cells import Run
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError, OutOfRequestsError
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress
from tokentilt.core.version import __version__
from tokentilt.diagnostics.base import Subject
from tokentilt.phrases import candidates, effects, trials
from tokentilt.phrases.models import ComparedModel, line_up
from tokentilt.phrases.word_sequences import LONGEST, WordSequence, readable
from tokentilt.relying import comparing
from tokentilt.relying.blockers import blockers
from tokentilt.relying.budget import Budget
from tokentilt.relying.naming import NamedTest
from tokentilt.relying.result import RelianceResult
from tokentilt.run.lengths import check_readable
from tokentilt.run.preparation import Prepared
from tokentilt.run.record import record_of_test
from tokentilt.run.resuming import ForVerdict, WorkFolder, resuming
from tokentilt.run.serving import announce, requests_to_explain
from tokentilt.store.records import Provenance
from tokentilt.store.reliance import (
    Blocker,
    Coverage,
    ModelRecord,
    RelianceMetadata,
    SearchCounts,
    SearchSettings,
)

MOST_TEXTS = 10_000
_EXPLAINED_SHARE = 0.4
# For each stage: the share of the time by which it ends, and its texts or phrases in a round.
_PREDICTING = (0.2, 32)
_FINDING = (0.4, 8)
_CONFIRMING = (0.97, 2)
_CONFIRMING_WITH_REQUESTS = (0.9, 1)  # they cannot be overrun, and the examples need some too


def search(
    prepared: Sequence[Prepared], options: SearchOptions, progress: Progress, work_folder: WorkFolder
) -> RelianceResult:
    """Run `reliance`: find the phrases that a model relies on, or take the named ones, and test them.

    `prepared` is one model, or two that are compared on the first one's texts. Work in `work_folder` is
    resumed.
    """
    for one in prepared:
        if one.model.engine.traits.has_focus:
            called = one.model.engine.backend.called
            raise InputError(
                f"`reliance` tests what turns a text's class, and {called} gives none. Use `audit`."
            )
    # A test of named phrases keeps the work of a server or a function apart from the folder's other runs.
    if options.phrases and work_folder:
        work_folder = ForVerdict(work_folder)
    with resuming([one.model for one in prepared], work_folder, progress.note):
        result = _Search(prepared, options, progress, work_folder).result()
    result.metadata.notes = progress.notes  # closing a server's work may have added one
    return result


class _Search:
    def __init__(
        self,
        prepared: Sequence[Prepared],
        options: SearchOptions,
        progress: Progress,
        work_folder: WorkFolder,
    ) -> None:
        """Match the models' classes, draw the sample of texts, and set up the budget of time and requests."""
        first, given, _ = prepared[0]
        self.options = options
        self.progress = progress
        self.models, self.classes = line_up(prepared, progress)
        self.seed = first.seed
        distinct = _distinct(given, first.seed, progress)
        # The sampled texts, as lists of the words that all models read; and the texts outside the sample.
        self.sequences = _readable_texts(self.models, distinct[:MOST_TEXTS], progress)
        self.undrawn = distinct[MOST_TEXTS:]
        self.texts = [one.text for one in self.sequences]
        # What each model's result is made from, to be stored with it.
        self.records = [
            record_of_test(one.model, given, work_folder, minutes=options.minutes) for one in prepared
        ]
        # With the texts, these identify the run, so only the same run resumes the budget's saved progress.
        finding = [(one.order, methods.identity(one.method)) for one in self.models]
        rivals = [one.loaded.work_folder.name for one in self.models if one.loaded.work_folder]
        self.budget = Budget(self.models, options, progress, rivals, finding, given)
        for one in self.models:
            if one.loaded.server:
                # Tell the user how many requests the run is likely to send, or refuse too low a limit.
                announce(one.engine, self.texts, self._requests(one))

    @property
    def _most_explained(self) -> int:
        """The most texts to explain when searching for phrases. The rest are held out to test them."""
        return min(self.options.explained, max(1, int(_EXPLAINED_SHARE * len(self.texts))))

    @property
    def _named(self) -> list[list[str]]:
        """The phrases that the user named, each a list of one or a set to exchange. Empty for a search."""
        return cast(list[list[str]], self.options.phrases or [])

    def _requests(self, model: ComparedModel) -> float:
        """Estimate how many requests the whole run will send to this model's server.

        Each text takes one as it is. Inserting a phrase takes one more, as all phrases share `LONGEST`
        controls for a text. Removing one takes two, with its own control. A search also pays for explaining
        texts.
        """
        if self.options.phrases:
            sides = len({word.segment for word in self.sequences[0].words})
            return len(self.texts) * (1 + sides * (LONGEST + sum(map(len, self._named))))
        explained = self.texts[: self._most_explained]
        finding = requests_to_explain(model.engine, explained, {model.method_name: model.method})
        trials_of_one = min(self.options.trials, len(self.texts))
        return len(self.texts) + finding + 2 * (self.options.candidates + LONGEST) * trials_of_one

    def result(self) -> RelianceResult:
        """Run the search, or the test of the named phrases, and return all that it found."""
        models = self.models
        classes = self.classes
        predictions = self._predictions()
        coverage = Coverage()
        if self._named:
            test = NamedTest(self._named, self.models, self.sequences, self.seed, self.budget, self.progress)
            test.run(predictions, self.undrawn)
            count = 0
            tested = test.tested
            judged, outcomes = test.outcomes()
            coverage = test.coverage(outcomes[0])
        else:
            count, outcomes = self._find_and_test()
            tested = len(self.sequences) - count
            judged = outcomes
        # `outcomes` has one outcome for each phrase. `judged` has one for each text of a pair it was tested
        # in.
        tables = _tables(models, classes, outcomes, judged, tested)
        highlights = []
        ids = {text.instance: text.id for text in (*self.texts, *self.undrawn)}
        tables["examples"] = [row | {"id": ids[row["instance"]]} for row in tables["examples"]]
        # Plain scores predict no class, so they give no accuracy and no disagreements.
        predictions = [own[:0] for own in predictions] if models[0].scores else predictions
        tables["models"] = comparing.model_rows(models, self.texts, predictions)
        if len(models) > 1:
            tables["changes"] = effects.change_rows(judged[0], judged[1], classes)
            tables["flips"] = comparing.flip_rows(self.texts, predictions, classes)
            highlights = comparing.highlights(models, self.texts, tables["flips"], classes)
        blocking = [self._blockers(one, tables["phrases"]) for one in models]
        metadata = RelianceMetadata(
            **dict(coverage),
            version=__version__,
            models=[_describe(*parts) for parts in zip(models, blocking, self.records, strict=True)],
            record=self.records[0],
            classes=classes,
            scores=models[0].scores,
            span=_span(judged[0]) if models[0].scores else 1,
            settings=SearchSettings(**self.options.model_dump(), seed=self.seed),
            texts=SearchCounts(explained=count, held_out=tested, predicted=len(predictions[0])),
            undrawn=len(self.undrawn),
            replies_lost=models[0].replies_lost(),
            cut_short=self.budget.ended_by is not None,
            limit=self.budget.ended_by or self.budget.binding,
            notes=self.progress.notes,
        )
        return RelianceResult.of(tables, metadata, highlights)

    def _find_and_test(self) -> tuple[int, list[list[effects.Outcome]]]:
        """Find candidate phrases by explaining the first texts, and test them on the remaining texts.

        Return the number of texts that were explained, and for each model an outcome for each tested phrase.
        """
        explained, count = self._explained()
        held_out = self.sequences[count:]
        if chosen := candidates.strongest(explained, held_out, len(self.classes), self.options.candidates):
            return count, self._outcomes(chosen, held_out, candidates.idle_words(explained, chosen))
        return count, [[] for _ in self.models]

    def _blockers(self, model: ComparedModel, phrases: list[effects.Row]) -> list[Blocker]:
        """Test a model for basic faults, such as constant output, and return those that void its results.

        `phrases` are the rows of tested phrases: a confirmed one shows that the output depends on the text.
        Tests that call the model are skipped once the budget is spent. If the requests run out during them,
        the run is marked as cut short.
        """
        subject = Subject(model.loaded, self.texts, Run("", model.name, self.seed))
        follows_texts = any(row["confirmed"] for row in phrases if row["model"] == model.name)
        is_spent = self.budget.clock.ran_out_of_requests or (self._named and self.budget.ended_by)
        try:
            return blockers(subject, not is_spent, follows_texts)
        except OutOfRequestsError:
            self.budget.ended_by = "max-requests"
            return blockers(subject, False, follows_texts)

    def _predictions(self) -> list[np.ndarray]:
        """Return each model's outputs [texts, classes] for as many unedited texts as the budget allows.

        They are needed to choose control words for named phrases, and, for a classifier, to measure accuracy
        or to compare two models. Otherwise the arrays have no rows.
        """
        parts = [[one.outputs([])] for one in self.models]  # empty arrays of the right width

        def predict(items: slice) -> None:
            """Add each model's outputs for these texts."""
            for one, outputs in zip(self.models, parts, strict=True):
                outputs.append(one.outputs(self.texts[items]))

        is_compared = len(parts) > 1 or any(text.label is not None for text in self.texts)
        if self._named or (is_compared and not self.models[0].scores):
            self.budget.prepare("predicting", *_PREDICTING, len(self.texts), predict)
        return [np.concatenate(outputs) for outputs in parts]

    def _explained(self) -> tuple[list[list[candidates.Explained]], int]:
        """Explain as many texts as the budget allows. Return each model's word scores, and the count."""
        runners = [(one, one.runner(self.texts)) for one in self.models]

        def explain(items: slice) -> None:
            """Explain the texts up to the end of this round, with each model."""
            for one, runner in runners:
                runner.extend({one.method_name: items.stop}, lambda *_: None)

        until, step = _FINDING
        first = self.models[0]
        # Two rounds always run, so make them small enough for this stage's share of the requests.
        if server := first.loaded.server:
            requests = requests_to_explain(
                first.engine, self.texts[: 2 * step], {first.method_name: first.method}
            )
            step = max(1, int(step * min(1, until * server.requests_left / requests)))
        count = self.budget.prepare("finding phrases", until, step, self._most_explained, explain)
        self.budget.check(count, self._most_explained)  # records it if a limit ended this stage early
        return [candidates.by_word(one.rows(runner, count), self.sequences) for one, runner in runners], count

    def _outcomes(
        self, chosen: list[candidates.Candidate], held_out: list[WordSequence], idle: candidates.Idle
    ) -> list[list[effects.Outcome]]:
        """Test the `chosen` phrases on the `held_out` texts, and return each model's outcome for each phrase.

        `idle` has the unimportant words for the control edits. Phrases are tested in order, strongest first,
        until the budget ends. Each gets all its trials, since many phrases with few trials would confirm
        none.
        """
        plans = list(
            zip(chosen, trials.plan(chosen, held_out, idle, self.options.trials, self.seed), strict=True)
        )
        outcomes: list[list[effects.Outcome]] = [[] for _ in self.models]

        def test(items: slice) -> None:
            """Run these phrases' trials on each model. The outcomes are kept once all models have them."""
            to_run = [(candidate, planned) for candidate, planned in plans[items] if planned]
            of_round = [[one.outcome(*plan) for plan in to_run] for one in self.models]
            for so_far, new in zip(outcomes, of_round, strict=True):
                so_far += new

        share = _CONFIRMING_WITH_REQUESTS if self.budget.clock.counts_requests else _CONFIRMING
        self.budget.in_rounds("testing phrases", *share, len(chosen), test)
        return outcomes


def _distinct(texts: Sequence[Document], seed: int, progress: Progress) -> list[Document]:
    """Return the texts shuffled, with only one of each set of identical texts and one of each group.

    The others would not be independent trials. Notes tell the user of skipped texts, and that only a sample
    will be used if there are very many.
    """
    shuffled = [texts[index] for index in np.random.default_rng(seed).permutation(len(texts))]
    distinct = list({text.segments if text.group is None else text.group: text for text in shuffled}.values())
    if len(distinct) < len(texts):
        progress.note(Note("repeated_texts", count=len(texts) - len(distinct), total=len(texts)))
    if len(distinct) > MOST_TEXTS:
        progress.note(Note("texts_sampled", count=MOST_TEXTS, total=len(distinct)))
    return distinct


def _readable_texts(
    models: Sequence[ComparedModel], texts: Sequence[Document], progress: Progress
) -> list[WordSequence]:
    """Return each text as a list of the words that all the models read.

    A text that any model cannot read is left out. Notes tell the user of those, and of truncated texts.
    """
    for one in models:
        check_readable(one.engine, texts, progress.note)
    encodings = [
        own
        for own in zip(*(one.engine.encode(texts) for one in models), strict=True)
        if all(one.engine.can_read(text) for one, text in zip(models, own, strict=True))
    ]
    if cut := sum(any(tokens.truncated for tokens in own) for own in encodings):
        progress.note(Note("words_unread", count=cut))
    sequences = readable(encodings)
    if not sequences:
        raise InputError("The tokenizer finds no word in these texts. Check the text column.")
    return sequences


def _tables(
    models: Sequence[ComparedModel],
    classes: list[str],
    outcomes: list[list[effects.Outcome]],
    judged: list[list[effects.Outcome]],
    held_out: int,
) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of the tables `phrases`, `examples` and `effects`, for all models.

    For each model, `outcomes` has one outcome for each phrase. `judged`, which fills `effects`, differs only
    for named phrases in pairs: it has one for each text of the pair. `held_out` is the number of texts
    tested.
    """
    tables: dict[str, list[dict[str, Any]]] = {"phrases": [], "examples": [], "effects": []}
    for one, own, by_side in zip(models, outcomes, judged, strict=True):
        tables["phrases"] += [
            {"model": one.name, **row} for row in effects.phrase_rows(own, classes, held_out)
        ]
        tables["effects"] += [{"model": one.name, **row} for row in effects.effect_rows(by_side, classes)]
        for outcome in own:
            tables["examples"] += [
                {"model": one.name, **row} for row in effects.example_rows(outcome, classes)
            ]
    return tables


def _span(outcomes: list[effects.Outcome]) -> float:
    """Return the widest range, maximum minus minimum, of a model's scores over any one phrase's trials."""
    return max((float(np.ptp([one.original, one.edited], axis=(0, 1)).max()) for one in outcomes), default=0)


def _describe(model: ComparedModel, blocking: list[Blocker], provenance: Provenance) -> ModelRecord:
    """Return the record of one tested model."""
    return ModelRecord(
        name=model.name,
        untrained_head=model.loaded.origin.untrained,
        outputs=len(model.order),
        method=model.method_name,
        options=model.method.options(),
        task=model.engine.settings(),
        requests_sent=model.loaded.server.sent if model.loaded.server else None,
        blockers=blocking,
        record=provenance,
    )
