"""One model, or two side by side, with their outputs in one order of classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.phrases.candidates import Candidate
from tokentilt.phrases.effects import Outcome
from tokentilt.phrases.trials import Trial
from tokentilt.readers import labels
from tokentilt.run.model import LoadedModel
from tokentilt.run.preparation import Prepared
from tokentilt.run.runner import Runner
from tokentilt.store import attributions

_COMPARED = 64  # texts on which the order of unnamed classes is checked
_LEVEL = 0.01


@dataclass
class ComparedModel:
    """A single output counts as two classes, a lower and a higher one, so that both ways are found."""

    name: str
    loaded: LoadedModel
    method_name: str
    method: Method
    order: list[int]  # for each class, the model's own output
    _cited: dict[tuple[str, str, int], tuple[int, list[bytes]]] = field(default_factory=dict, init=False)

    @property
    def engine(self) -> Engine:
        return self.loaded.engine

    @property
    def scores(self) -> bool:
        """Whether the outputs are scores, and no probabilities."""
        return self.engine.target.gives_scores

    def outputs(self, texts: Sequence[Document]) -> np.ndarray:
        """[texts, classes], in the shared order."""
        with self.engine.working():
            outputs = self.engine.target.on_scale(self.engine.predict(self.engine.encode(texts)))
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
        self._cite(outcome)
        return outcome

    def _cite(self, outcome: Outcome) -> None:
        """Mark a few answers of each phrase for the check of a resumed run, from its largest round."""
        trials = outcome.trials
        phrase = (outcome.candidate.spelling, outcome.candidate.in_place_of, outcome.candidate.segment)
        most_trials, earlier = self._cited.get(phrase, (0, []))
        if len(trials) <= most_trials:
            return
        original, edited, _ = trials[int(np.abs(outcome.effects).argmax())].texts()
        # A phrase that comes to speak for a class shows most in the text that is furthest from that class.
        least_sure = [trials[index].texts()[1] for index in outcome.edited.argmin(0)]
        inputs = list(self.engine.whole_inputs([original, edited, *least_sure]))
        self.engine.cache.cite(inputs, instead_of=earlier)
        self._cited[phrase] = (len(trials), inputs)

    def own_output(self, target: int) -> int:
        """The model's output for a class in the shared order."""
        return self.order[target if len(self.order) > 1 else 0]

    def runner(self, texts: Sequence[Document], target: str = "predicted") -> Runner:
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
    classes = list(first.engine.target.classes)
    texts = prepared[0].texts
    orders = [list(range(len(classes))), *(_matching(first, other, texts, progress) for other in others)]
    names = [first.name, *(f"{one.name}-against" if one.name == first.name else one.name for one in others)]
    models = [
        ComparedModel(name, one.model, *next(iter(one.methods.items())), order)
        for name, one, order in zip(names, prepared, orders, strict=True)
    ]
    if len(classes) == 1:
        classes = ["lower score", "higher score"] if models[0].scores else [f"not {classes[0]}", *classes]
    return models, classes


def _matching(
    first: LoadedModel, second: LoadedModel, texts: Sequence[Document], progress: Progress
) -> list[int]:
    """For each of the first model's classes, the second model's output."""
    own, other = first.engine.target.classes, second.engine.target.classes
    both = f"{first.name} has the classes {', '.join(own)}, and {second.name} has {', '.join(other)}"
    if len(own) != len(other):
        raise InputError(f"{both}. Compare two models of one task.")
    if (first.engine.target.gives_scores) != (second.engine.target.gives_scores):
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
        if better := _better_order(first, second, texts):
            pairs = ", ".join(f"{name} with {other[index]}" for name, index in zip(own, better, strict=True))
            raise InputError(
                f"{both}. Their predictions agree better in another order: {pairs:.200}. Name the numbered "
                "classes, in `id2label` of that model's config or in `classes_` of its object. If the order "
                "is the same after all, say so with --classes (`classes` in Python)."
            )
        progress.note(
            Note(
                "classes_matched_in_order",
                first=first.name,
                second=second.name,
                classes=list(own),
                other_classes=list(other),
            )
        )
    return list(range(len(own)))


def _better_order(first: LoadedModel, second: LoadedModel, texts: Sequence[Document]) -> list[int] | None:
    """Return an order of the second model's outputs that clearly agrees better with the first, if any."""
    sample = texts[:: math.ceil(len(texts) / _COMPARED)]  # spread out, as a file may be sorted by class
    ours = _predicted(first.engine, sample)
    theirs = _predicted(second.engine, sample)
    count = len(first.engine.target.classes)
    confusion = np.zeros((count, count))
    np.add.at(confusion, (ours, theirs), 1)
    _, order = linear_sum_assignment(confusion, maximize=True)

    agree_as_given = ours == theirs
    agree_reordered = order[ours] == theirs
    gained = int((agree_reordered & ~agree_as_given).sum())
    lost = int((agree_as_given & ~agree_reordered).sum())
    is_clear = gained > lost and binomtest(gained, gained + lost).pvalue < _LEVEL  # McNemar's exact test
    return order.tolist() if is_clear else None


def _predicted(engine: Engine, texts: Sequence[Document]) -> np.ndarray:
    with engine.working():
        return engine.predict(engine.encode(texts)).argmax(1)
