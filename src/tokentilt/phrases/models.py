"""One model, or two side by side, with their outputs in one order of classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.phrases.candidates import Candidate
from tokentilt.phrases.effects import Outcome
from tokentilt.phrases.trials import Trial
from tokentilt.readers import labels
from tokentilt.run.inputs import Prepared
from tokentilt.run.model import LoadedModel
from tokentilt.run.runner import Runner
from tokentilt.store import attributions


@dataclass
class ComparedModel:
    """A single output counts as two classes, a lower and a higher one, so that both ways are found."""

    name: str
    loaded: LoadedModel
    method_name: str
    method: Method
    order: list[int]  # for each class, the model's own output

    @property
    def engine(self) -> Engine:
        return self.loaded.engine

    @property
    def scores(self) -> bool:
        """Whether the outputs are scores, and no probabilities."""
        return self.engine.task.head == "identity"

    def outputs(self, texts: Sequence[Text]) -> np.ndarray:
        """[texts, classes], in the shared order."""
        with self.engine.working():
            outputs = self.engine.outputs(self.engine.predict(self.engine.encode(texts)))
        if not (finite := np.isfinite(outputs).all(1)).all():
            raise InputError(
                "The model's output is NaN or infinite for "
                f"{' | '.join(texts[finite.argmin()].segments)!r:.80}. "
                "Check its weights, or use --precision float32."
            )
        if len(self.order) == 1:
            return np.hstack([-outputs if self.scores else 1 - outputs, outputs])
        return outputs[:, self.order]

    def outcome(self, candidate: Candidate, trials: list[Trial]) -> Outcome:
        """Run one phrase's trials: each text as it is, with the edit, and with the control's edit."""
        outputs = self.outputs([text for trial in trials for text in trial.texts()])
        outcome = Outcome(candidate, trials, outputs[0::3], outputs[1::3], outputs[2::3], self.scores)
        original, edited, _ = trials[int(np.abs(outcome.effects).argmax())].texts()
        self.engine.memory.cite(self.engine.whole_inputs([original, edited]))
        return outcome

    def own_output(self, target: int) -> int:
        """The model's output for a class in the shared order."""
        return self.order[target if len(self.order) > 1 else 0]

    def runner(self, texts: Sequence[Text], target: str = "predicted") -> Runner:
        method = self.method.model_copy(update={"target": target})
        return self.loaded.runner(texts, {self.method_name: method})

    def rows(self, runner: Runner, count: int) -> pd.DataFrame:
        """The rows of the texts' own tokens, with `target` in the shared order."""
        rows = attributions.to_frame([runner.rows(self.method_name, count)[0]])
        places = np.array([1]) if len(self.order) == 1 else np.argsort(self.order)
        return rows.assign(target=places[rows["target"]])[~rows["special"]]


def line_up(prepared: Sequence[Prepared], progress: Progress) -> tuple[list[ComparedModel], list[str]]:
    """Each model with the first of its methods, and the names of the classes."""
    first, *others = (one.model for one in prepared)
    classes = first.engine.task.classes
    orders = [list(range(len(classes))), *(_matching(first, other, progress) for other in others)]
    names = [first.name, *(f"{one.name}-against" if one.name == first.name else one.name for one in others)]
    models = [
        ComparedModel(name, one.model, *next(iter(one.methods.items())), order)
        for name, one, order in zip(names, prepared, orders, strict=True)
    ]
    if len(classes) == 1:
        classes = ["lower score", "higher score"] if models[0].scores else [f"not {classes[0]}", *classes]
    return models, classes


def _matching(first: LoadedModel, second: LoadedModel, progress: Progress) -> list[int]:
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
        progress.note(f"{both}; they are matched in that order.")
    return list(range(len(own)))
