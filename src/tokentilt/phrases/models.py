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
    """A model whose outputs are put in the order of classes that all compared models share.

    A single output counts as two classes, a lower and a higher one, so that both ways are found.
    """

    name: str
    loaded: LoadedModel
    method_name: str
    method: Method
    order: list[int]  # for each class, the model's own output
    _marked: dict[tuple[str, str, int], tuple[int, list[bytes]]] = field(default_factory=dict, init=False)

    @property
    def engine(self) -> Engine:
        return self.loaded.engine

    @property
    def scores(self) -> bool:
        """Whether the outputs are scores, and no probabilities."""
        return self.engine.target.gives_scores

    def outputs(self, texts: Sequence[Document]) -> np.ndarray:
        """Return the probabilities or scores [texts, classes], in the shared order of classes."""
        with self.engine.working():
            outputs = self.engine.target.on_scale(self.engine.predict(self.engine.encode(texts)))
        finite = np.isfinite(outputs).all(1)
        if not finite.all():
            raise InputError(
                "The model's output is NaN or infinite for "
                f"{' | '.join(texts[finite.argmin()].segments)!r:.80}. "
                "Check its weights, or use --precision float32."
            )
        if len(self.order) == 1:
            of_lower_class = -outputs if self.scores else 1 - outputs
            return np.hstack([of_lower_class, outputs])
        return outputs[:, self.order]

    def outcome(self, candidate: Candidate, trials: list[Trial]) -> Outcome:
        """Run one phrase's trials: each text as it is, with the edit, and with the control's edit."""
        outputs = self.outputs([text for trial in trials for text in trial.texts()])
        outcome = Outcome(candidate, trials, outputs[0::3], outputs[1::3], outputs[2::3], self.scores)
        self._mark_for_recheck(outcome)
        return outcome

    def _mark_for_recheck(self, outcome: Outcome) -> None:
        """Mark a few cached outputs of a phrase, which a resumed run checks against the model.

        They come from the phrase's round with the most trials.
        """
        trials = outcome.trials
        phrase = (outcome.candidate.spelling, outcome.candidate.in_place_of, outcome.candidate.segment)
        most_trials, earlier = self._marked.get(phrase, (0, []))
        if len(trials) <= most_trials:
            return
        original, edited, _ = trials[int(np.abs(outcome.effects).argmax())].texts()
        # A phrase that comes to speak for a class shows most in the text that is furthest from that class.
        least_sure = [trials[index].texts()[1] for index in outcome.edited.argmin(0)]
        inputs = list(self.engine.whole_inputs([original, edited, *least_sure]))
        self.engine.cache.cite(inputs, instead_of=earlier)
        self._marked[phrase] = (len(trials), inputs)

    def own_output(self, target: int) -> int:
        """Return the index of the model's own output for a class of the shared order."""
        return self.order[target if len(self.order) > 1 else 0]

    def runner(self, texts: Sequence[Document], target: str = "predicted") -> Runner:
        """Return a runner that explains these texts with this model's method."""
        method = self.method.model_copy(update={"target": target})
        return self.loaded.runner(texts, {self.method_name: method})

    def rows(self, runner: Runner, count: int) -> pd.DataFrame:
        """Return the token scores of the first `count` texts, with `target` in the shared order.

        Special tokens are left out.
        """
        table, _ = runner.rows(self.method_name, count)
        rows = attributions.to_frame([table])
        shared_class = np.array([1]) if len(self.order) == 1 else np.argsort(self.order)
        return rows.assign(target=shared_class[rows["target"]])[~rows["special"]]


def line_up(prepared: Sequence[Prepared], progress: Progress) -> tuple[list[ComparedModel], list[str]]:
    """Put the models in the first one's order of classes. Return them, and the names of those classes.

    Each model gets the first of its methods.
    """
    first = prepared[0].model
    classes = list(first.engine.target.classes)
    models: list[ComparedModel] = []
    for one in prepared:
        name = one.model.name
        order = list(range(len(classes)))
        if models:
            order = _class_order(first, one.model, prepared[0].documents, progress)
            if name == first.name:
                name += "-against"
        method_name, method = next(iter(one.methods.items()))
        models.append(ComparedModel(name, one.model, method_name, method, order))
    if len(classes) == 1:
        classes = ["lower score", "higher score"] if models[0].scores else [f"not {classes[0]}", *classes]
    return models, classes


def _class_order(
    first: LoadedModel, second: LoadedModel, texts: Sequence[Document], progress: Progress
) -> list[int]:
    """Return the index of the second model's output for each of the first model's classes.

    Classes are matched by name. Numbered ones are matched in order, unless the predictions contradict that.
    """
    own = first.engine.target.classes
    other = second.engine.target.classes
    both = f"{first.name} has the classes {', '.join(own)}, and {second.name} has {', '.join(other)}"
    if len(own) != len(other):
        raise InputError(f"{both}. Compare two models of one task.")
    if first.engine.target.gives_scores != second.engine.target.gives_scores:
        raise InputError("One model gives scores, and the other probabilities. Compare two of one kind.")
    wanted = [labels.canonical(name) for name in own]
    offered = [labels.canonical(name) for name in other]
    if sorted(wanted) == sorted(offered) and len(set(wanted)) == len(wanted):
        return [offered.index(name) for name in wanted]
    if len(own) > 1:
        numbered = [str(index) for index in range(len(own))]
        if numbered not in (wanted, offered):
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
    """Return the index of each text's predicted class."""
    with engine.working():
        return engine.predict(engine.encode(texts)).argmax(1)
