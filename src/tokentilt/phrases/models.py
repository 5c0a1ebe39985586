"""One model, or two side by side, with their outputs in one order of classes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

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
_MANY_TRIALS = 0.05  # of a phrase's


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
    # For each phrase, by edited text: 1 if only the form with it lacks a reply, and -1 for the reverse.
    _reply_losses: dict[str, dict[Any, int]] = field(default_factory=dict, init=False)
    # For each phrase: the trials in its largest round, and the model inputs marked for a recheck on resuming.
    _marked: dict[tuple[str, str, int], tuple[int, list[bytes]]] = field(default_factory=dict, init=False)

    @property
    def engine(self) -> Engine:
        return self.loaded.engine

    @property
    def scores(self) -> bool:
        """Whether the model outputs plain scores, as a regression does, and not probabilities."""
        return self.engine.target.gives_scores

    def outputs(self, texts: Sequence[Document]) -> np.ndarray:
        """Run the model, and return probabilities or scores [texts, classes] in the compared models' order.

        A model with a single output gets two columns, for a lower and a higher class: (1 - p, p) for a
        probability, and (-s, s) for a score. Where a reply is blocked or unreadable, every class has the
        probability 0, and a score is the mean of the others.
        """
        outputs = self._outputs_with_gaps(texts)
        return self._filled(outputs)

    def _filled(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs with 0 for a missing probability, and the others' mean for a missing score."""
        known = outputs[~np.isnan(outputs).any(1)]
        return np.where(np.isnan(outputs), known.mean(0) if self.scores and len(known) else 0, outputs)

    def _outputs_with_gaps(self, texts: Sequence[Document]) -> np.ndarray:
        """Return `outputs`, but with NaN where the model gave none."""
        with self.engine.working():
            logits = self.engine.predict(self.engine.encode(texts))
        is_missing = self.engine.backend.gives_nothing(logits)
        outputs = np.where(is_missing[:, None], np.nan, self.engine.target.on_scale(logits))
        finite = np.isfinite(outputs).all(1) | is_missing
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
        """Run the model on one phrase's trials, and return its outputs.

        A trial is three texts: the original, the text with the phrase removed, inserted or exchanged, and a
        control in which unimportant words are edited instead.
        """
        outputs = self._outputs_with_gaps([text for trial in trials for text in trial.texts()])
        # A trial that lacks any of its three outputs shows no change.
        is_whole = ~np.isnan(outputs).reshape(len(trials), 3 * outputs.shape[1]).any(1, keepdims=True)
        original = self._filled(outputs[0::3])
        edited = np.where(is_whole, outputs[1::3], original)
        control = np.where(is_whole, outputs[2::3], original)
        lacks_reply = np.isnan(outputs[:, 0]).astype(int)
        losses = self._reply_losses.setdefault(candidate.spelling, {})
        for trial, more in zip(trials, lacks_reply[1::3] - lacks_reply[0::3], strict=True):
            losses[trial.edited] = trial.sign * more
        outcome = Outcome(candidate, trials, original, edited, control, self.scores)
        self._mark_for_recheck(outcome)
        return outcome

    def replies_lost(self) -> dict[str, list[int]]:
        """Return the phrases that often decide whether there is a reply, with those trials' count and all."""
        found = {}
        for phrase, losses in self._reply_losses.items():
            counts = Counter(losses.values())
            most = max(counts[1], counts[-1])
            if most > _MANY_TRIALS * len(losses) and binomtest(most, counts[1] + counts[-1]).pvalue < _LEVEL:
                found[phrase] = [most, len(losses)]
        return found

    def _mark_for_recheck(self, outcome: Outcome) -> None:
        """Mark a few of a phrase's cached outputs, which a resumed run recomputes to detect a changed model.

        Marked are the two texts of the trial with the largest effect, and for each class the edited text with
        the lowest output. A phrase is tested in several rounds, and only the marks of the round with the most
        trials are kept.
        """
        trials = outcome.trials
        phrase = (outcome.candidate.spelling, outcome.candidate.in_place_of, outcome.candidate.segment)
        most_trials, earlier = self._marked.get(phrase, (0, []))
        if len(trials) <= most_trials:
            return
        original, edited, _ = trials[int(np.abs(outcome.effects).argmax())].texts()
        # If a changed model ties the phrase to a class, that shows most in the text furthest from that class.
        least_sure = [trials[index].texts()[1] for index in outcome.edited.argmin(0)]
        inputs = list(self.engine.whole_inputs([original, edited, *least_sure]))
        self.engine.cache.cite(inputs, instead_of=earlier)
        self._marked[phrase] = (len(trials), inputs)

    def own_output(self, target: int) -> int:
        """Return the index of this model's output for `target`, a class in the compared models' order.

        A model with a single output uses it for both classes.
        """
        return self.order[target if len(self.order) > 1 else 0]

    def runner(self, texts: Sequence[Document], target: str = "predicted") -> Runner:
        """Return a runner that explains these texts with this model's method.

        `target` says which class is explained: "predicted", or "gold" for each text's label.
        """
        method = self.method.model_copy(update={"target": target})
        return self.loaded.runner(texts, {self.method_name: method})

    def rows(self, runner: Runner, count: int) -> pd.DataFrame:
        """Return the runner's attribution rows for its first `count` texts, without special tokens.

        The column `target` is converted from this model's output index to the class order that the compared
        models share. A single output becomes class 1, the higher one.
        """
        table, _ = runner.rows(self.method_name, count)
        rows = attributions.to_frame([table])
        shared_class = np.array([1]) if len(self.order) == 1 else np.argsort(self.order)
        return rows.assign(target=shared_class[rows["target"]])[~rows["special"]]


def line_up(prepared: Sequence[Prepared], progress: Progress) -> tuple[list[ComparedModel], list[str]]:
    """Match the models' classes to the first model's. Return the models, and the class names in that order.

    A single output counts as two classes, such as "lower score" and "higher score". Each model uses the first
    of its methods. A second model with the first one's name gets the suffix "-against".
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

    Classes are matched by name. If one model only numbers its classes, the two are assumed to have the same
    order, with a note. An error is raised if their predictions on `texts` contradict that, or if the classes
    cannot be matched.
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
    """Return a reordering of the second model's classes under which it agrees more with the first model.

    Predictions are compared on a sample of the texts. The list has the second model's output index for each
    of the first model's classes. None means that no order agrees significantly better than the given one.
    """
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
