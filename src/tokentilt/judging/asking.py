"""Asking a model for its verdicts: on pairs in both orders, or on each text alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tokentilt.analysis.judging import SIDES
from tokentilt.config.request import ModelRequest
from tokentilt.core.conversations import is_conversation
from tokentilt.core.documents import Document, independent
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress, say
from tokentilt.core.slots import slot_names
from tokentilt.datasets.splits import sampling_order
from tokentilt.diagnostics import verdicts
from tokentilt.diagnostics.base import Setup
from tokentilt.engine.core import Engine
from tokentilt.judging import observed
from tokentilt.judging.observed import Observed
from tokentilt.readers.texts import from_python
from tokentilt.run import swapping
from tokentilt.run.labelling import Classes, numeric_labels, with_labels
from tokentilt.run.lengths import check_lengths
from tokentilt.run.loading import open_model
from tokentilt.run.model import LoadedModel
from tokentilt.run.resuming import WorkFolder, resuming
from tokentilt.run.serving import announce, say_requests_sent


class Asking:
    """A judge that is ready to be asked, and a sample of its texts."""

    def __init__(self, request: ModelRequest, texts: Any, labels: Any, most: int, progress: Progress) -> None:
        """Read the texts and their labels, open the model, and draw at most `most` distinct texts."""
        self._progress = progress
        read = from_python(texts, request)
        given = [request.as_asked(one) for one in read.documents if one.instance in read.kept]
        if any(map(is_conversation, given)):
            raise InputError("`judge` takes texts and no conversation. Give each as one string.")
        self._has_pairs = len(given[0].segments) == 2 and not request.fixed
        if self._has_pairs:
            swapping.check_pairs(given)
        takes_one_text = "text_pair" not in slot_names(request.prompt or "", request.system)
        self._grades_alone = not self._has_pairs or (request.score and not request.classes and takes_one_text)
        self.model: LoadedModel = open_model(request, self._inputs(given))
        engine = self.model.engine
        if engine.traits.has_focus:
            raise InputError(
                f"`judge` needs a verdict on a whole text, and {engine.backend.called} gives none."
            )
        notes = list(read.notes)
        self._numbers: np.ndarray | None = None  # the labels of single texts that get a score
        if self._has_pairs:
            scheme = Classes(SIDES) if self._grades_alone else engine.target
            documents = with_labels(read, labels, scheme, notes, are_places=not request.classes)
        elif len(engine.target.classes) > 1:
            documents = with_labels(read, labels, engine.target, notes)
        else:
            documents = read.documents
            self._numbers = numeric_labels(read, labels)
        self.given = [request.as_asked(one) for one in documents if one.instance in read.kept]
        distinct = independent(sampling_order(self.given, request.seed), in_any_order=self._has_pairs)
        self.texts = sorted(distinct[:most], key=lambda text: text.instance)
        if len(distinct) < len(given):
            notes.append(Note("repeated_texts", count=len(given) - len(distinct), total=len(given)))
        if len(self.texts) < len(distinct):
            notes.append(Note("texts_sampled", count=len(self.texts), total=len(distinct)))
        self.distinct_count = len(distinct)
        if not self._grades_alone:
            swapping.check_judge(engine, self.texts)
        for note in [*notes, *engine.backend.remarks(self._inputs(self.texts))]:
            progress.note(note)
        check_lengths(engine.by_token, self._inputs(self.texts), {}, progress.note)

    def _inputs(self, texts: Sequence[Document]) -> list[Document]:
        """Return what the model gets. If it grades alone, that is each text of a pair, with its fields."""
        if not (self._has_pairs and self._grades_alone):
            return list(texts)
        return [Document((part, *text.parts[2:]), text.instance) for text in texts for part in text.texts]

    def observe(self, work_folder: WorkFolder) -> Observed:
        """Ask the model, and return what it said. Valid work in `work_folder` is reused."""
        model = self.model
        with resuming([model], work_folder, self._progress.note):
            if model.server:
                self._announce()
            say(f"Asking for the verdicts on {len(self.texts):,} {'pairs' if self._has_pairs else 'texts'}.")
            seen = self._grades(model.engine) if self._grades_alone else self._comparisons(model.engine)
        if model.server:
            say_requests_sent(model.server)
        return seen

    def _announce(self) -> None:
        """Say how many requests the work takes, and refuse too low a limit."""
        inputs = self._inputs(self.texts)
        fewest = len(inputs) if self._grades_alone else 2 * len(inputs)
        once_more = len(inputs) if verdicts.may_vary(self.model.engine, inputs) else 0
        turning = 0 if self._grades_alone else verdicts.turning_calls(inputs, bool(once_more))
        requests = fewest + once_more + turning
        announce(self.model.engine, inputs, requests, requests)

    def _setup(self, classes: Sequence[str]) -> Setup:
        setup = Setup.of(self.model.engine.traits, classes, "token", "natural", is_judge=self._has_pairs)
        return replace(setup, grades_alone=self._grades_alone)

    def _comparisons(self, engine: Engine) -> Observed:
        """Have the model compare the texts of each pair."""
        shares = verdicts.ask_judge(engine, self.texts)
        if not all(own.any() for own in shares.values()):
            raise InputError("No verdict could be read in one of the orders. Check the prompt and `outcome`.")
        seen = observed.of_pairs(self._setup(engine.target.classes), self.texts, shares)
        seen.evidence.extend(verdicts.turning_rows(engine, self.texts, shares))
        return seen

    def _grades(self, engine: Engine) -> Observed:
        """Have the model grade each text alone, and once more if its grades may vary."""
        inputs = self._inputs(self.texts)
        grades = _grades_of(engine, inputs)
        again = None
        if verdicts.may_vary(engine, inputs):
            with engine.uncached("asking 1"):
                again = _grades_of(engine, inputs)
        if self._has_pairs:
            again = None if again is None else again.reshape(-1, 2)
            return observed.of_graded_pairs(self._setup(SIDES), self.texts, grades.reshape(-1, 2), again)
        if self._numbers is None:
            labels = np.array([text.label for text in self.texts], dtype=float)
        else:
            labels = self._numbers[[text.instance for text in self.texts]]
        return observed.of_single_texts(self._setup(engine.target.classes), self.texts, labels, grades, again)


def _grades_of(engine: Engine, texts: Sequence[Document]) -> np.ndarray:
    """Return each text's score, or the index of its class. NaN where the model gave none."""
    outputs = verdicts.single_outputs(engine, texts)
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    return np.where(np.isnan(outputs[:, 0]), np.nan, outputs.argmax(1))
