"""One model, or two side by side, with their outputs in one order of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tokentilt import methods
from tokentilt.core.cells import Run
from tokentilt.core.errors import InputError
from tokentilt.core.texts import Text
from tokentilt.methods.base import Method
from tokentilt.phrases.answers import Answers, Segments
from tokentilt.readers import labels
from tokentilt.run.opening import LoadedModel
from tokentilt.run.runner import Runner
from tokentilt.store import attributions
from tokentilt.store.files import digest
from tokentilt.store.keys import REVISIONS, scores_key


@dataclass
class ComparedModel:
    """A single output counts as two classes, a lower and a higher one, so that both ways are found."""

    name: str
    subject: LoadedModel
    method_name: str
    method: Method
    order: list[int]  # for each class, the model's own output
    work_folder: Path | None

    def __post_init__(self) -> None:
        self.key = self.subject.fingerprint() if self.work_folder else ""
        folder = self.work_folder and self.work_folder / f"answers-{digest(REVISIONS['reliance'], self.key)}"
        self._answers = Answers(self.subject.engine, folder)

    @property
    def scores(self) -> bool:
        """Whether the outputs are scores, and no probabilities."""
        return self.subject.engine.task.head == "identity"

    def outputs(self, texts: Sequence[Segments]) -> np.ndarray:
        found = self._answers(texts)
        if len(self.order) == 1:
            return np.hstack([-found if self.scores else 1 - found, found])
        return found[:, self.order]

    def own_output(self, target: int) -> int:
        """The model's output for a class in the shared order."""
        return self.order[target if len(self.order) > 1 else 0]

    def runner(self, texts: Sequence[Text], seed: int, target: str = "predicted") -> Runner:
        method = self.method.model_copy(update={"target": target})
        key = scores_key(self.key, digest(seed, texts), methods.identity(method), "", False)
        return Runner(
            lambda: self.subject.engine,
            texts,
            {self.method_name: method},
            Run("data", self.name, seed),
            folders={self.method_name: self.work_folder / key} if self.work_folder else None,
        )

    def rows(self, runner: Runner, count: int) -> pd.DataFrame:
        """The rows of the texts' own tokens, with `target` in the shared order."""
        rows = attributions.to_frame([runner.rows(self.method_name, count)[0]])
        places = np.array([1]) if len(self.order) == 1 else np.argsort(self.order)
        return rows.assign(target=places[rows["target"]])[~rows["special"]]


def line_up(
    entries: Sequence[tuple[LoadedModel, dict[str, Method]]],
    notes: list[str],
    work_folder: Path | None = None,
) -> tuple[list[ComparedModel], list[str]]:
    """Each model with the first of its methods, and the names of the classes."""
    subjects = [subject for subject, _ in entries]
    classes = subjects[0].engine.task.classes
    orders = [list(range(len(classes)))]
    orders += [_matching(subjects[0], other, notes) for other in subjects[1:]]
    names = [subject.name for subject in subjects]
    if len(set(names)) < len(names):
        names[1] += "-against"
    models = [
        ComparedModel(name, subject, *next(iter(chosen.items())), order, work_folder)
        for name, (subject, chosen), order in zip(names, entries, orders, strict=True)
    ]
    if len(classes) == 1:
        classes = ["lower score", "higher score"] if models[0].scores else [f"not {classes[0]}", *classes]
    return models, classes


def _matching(first: LoadedModel, second: LoadedModel, notes: list[str]) -> list[int]:
    """For each of the first model's classes, the second model's output."""
    own, other = first.engine.task.classes, second.engine.task.classes
    both = f"{first.name} has the classes {', '.join(own)}, and {second.name} has {', '.join(other)}"
    if len(own) != len(other):
        raise InputError(f"{both}. Compare two models of one task.")
    if (first.engine.task.head == "identity") != (second.engine.task.head == "identity"):
        raise InputError("One model gives scores, and the other probabilities. Compare two of one kind.")
    wanted, offered = ([labels.canonical(name) for name in names] for names in (own, other))
    if sorted(wanted) == sorted(offered) and len(set(wanted)) == len(wanted):
        return [offered.index(name) for name in wanted]
    if len(own) > 1:
        if [str(index) for index in range(len(own))] not in (wanted, offered):
            raise InputError(
                f"{both}. If they mean the same in the same order, name them with --classes "
                "(`classes` in Python)."
            )
        notes.append(f"{both}; they are matched in that order.")
    return list(range(len(own)))
