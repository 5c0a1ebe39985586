"""Diagnostics of a model's outputs: do they name a class, stay the same, and follow the text?"""

from collections.abc import Iterator, Sequence

import numpy as np

from tokentilt.analysis import resampling as rs
from tokentilt.backends.base import LITTLE_ON_ANSWERS
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Setup, Subject, row_of
from tokentilt.diagnostics.shares import MANY_TEXTS, Share, at_most, short_of_a_finding, too_few
from tokentilt.features.base import Features
from tokentilt.run import explaining, noise
from tokentilt.store import evidence
from tokentilt.store.files import digest

NEARLY_ALWAYS = 0.9  # of the texts get one class
NOISY = 0.01  # of the distance between the outputs for different texts
_AS_THE_LABELS = 0.05  # a class's share of the predictions may exceed its share of the labels by this much
_HALVES = 4  # random ways to cut a text in two
_JOINED = 4  # texts with another verdict, which are put before one that may be ignored

NO_CLASSES = "The model gives one score or an answer, and no class."


class NoClass(Diagnostic):
    """Finds a prompted model that begins its reply with none of the classes."""

    kind = "no_class"
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply, or None for a model prompted to name a class."""
        return None if setup.is_prompted else "The model does not write its class as a word."

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield, for each text, the probability that the reply begins with a class, or can be read."""
        engine = subject.engine
        with engine.working():
            texts = explaining.model_inputs(engine, subject.texts[:count])
            # Outputs that are pooled over windows are not the model's own, so only the first window is used.
            outputs = engine.backend_outputs([text.windows[0].tokens for text in texts])
        for text, output in zip(texts, outputs, strict=True):
            if not subject.setup.reads_replies:
                value = np.exp(output).sum()  # they are the log-probabilities of the class names
            elif engine.target.gives_scores:
                value = float(not engine.backend.gives_nothing(output))
            else:
                value = output.sum()
            yield row_of(text, evidence.ON_CLASSES, value=value)

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if, on many texts, the model's reply is unlikely to begin with any class's name.

        The interval of their share must lie above `MANY_TEXTS`. Otherwise the fault is undecided or ruled
        out.
        """
        on_classes = measured.rows(evidence.ON_CLASSES)["value"]
        if on_classes.empty:
            return base.not_run()
        if measured.setup.reads_replies:
            return _on_unreadable_replies(Share.of((on_classes < 0.5).sum(), len(on_classes)), measured.setup)
        share = Share.of((on_classes < LITTLE_ON_ANSWERS).sum(), len(on_classes))
        if share.low <= MANY_TEXTS:
            return short_of_a_finding(share, "names no class for", measured.setup)
        headline = f"It names no class for {share.in_words()}."
        figures = (
            f"There, all the classes together have under {LITTLE_ON_ANSWERS:.0%} of the probability of its "
            "first word."
        )
        remedy = "Name the classes in the prompt, and spell them as the model does."
        # A server returns only its likeliest tokens. The classes' probabilities are then unknown, and no
        # other result can be trusted.
        return base.found([share.finding("", headline, figures)], remedy, blocks=measured.setup.is_served)


def _on_unreadable_replies(share: Share, setup: Setup) -> Conclusion:
    """Return the conclusion of `NoClass`, from the share of texts whose replies `outcome` cannot read."""
    texts = "pairs" if setup.is_judge else "texts"
    if share.low <= MANY_TEXTS:
        return short_of_a_finding(share, "has an unreadable reply for", setup, texts)
    finding = share.finding("", f"It has an unreadable or blocked reply for {share.in_words(texts)}.")
    remedy = "See the notes for why its replies cannot be read, and correct the prompt or `outcome`."
    if not setup.has_model:
        remedy = "Fill in the missing verdicts, or correct any `outcome` that reads them."
    return base.found([finding], remedy, blocks=share.value > 0.5)


class Constant(Diagnostic):
    """Finds a model whose output does not depend on the text."""

    kind = "constant"
    needs_sound_outputs = False

    def cost(self, subject: Subject, count: int) -> float:
        """Estimate the forward passes on `count` texts: about two for each."""
        return 2 * count

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield, for each text, 1 if deleting its words never moves the model's output, and otherwise 0.

        A model with hard labels gives an empty text some default class, so deletions never move the texts of
        that class. For such a model, adding texts of other classes is tried too.
        """
        texts = subject.predicted(count)
        has_default_class = _gives_hard_labels(subject, texts)
        with subject.engine.working():
            for text in texts:
                responds = _responds_to_deletion(subject, text)
                if has_default_class and not responds:
                    responds = _responds_to_other_texts(subject, text, texts)
                yield row_of(text, evidence.IGNORED, value=float(not responds))

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if the output ignores many texts: the interval of their share is above `MANY_TEXTS`.

        If it ignores every text, no other result on this model can be trusted.
        """
        ignored = measured.rows(evidence.IGNORED)["value"]
        if ignored.empty:
            return base.not_run()
        share = Share.of(ignored.sum(), len(ignored))
        if share.low <= MANY_TEXTS:
            return short_of_a_finding(share, "ignores", measured.setup)
        detail = f"It ignores {share.in_words()}: its output stays the same whichever words are taken out."
        finding = share.finding("all texts" if ignored.all() else "some texts", detail)
        remedy = "Check that the text reaches the model, and that the model knows its words."
        return base.found([finding], remedy, blocks=bool(ignored.all()))


def _gives_hard_labels(subject: Subject, texts: Sequence[Features]) -> bool:
    """Return whether a classifier seems to give hard labels, such as 0 or 1, and no graded outputs.

    It does if the `texts` have several distinct outputs, but no more than there are classes.
    """
    outputs = {text.logits.tobytes() for text in texts}
    setup = subject.setup
    return 1 < len(outputs) <= max(2, len(setup.classes)) and not (
        setup.has_answers or setup.has_conversations
    )


def _responds_to_deletion(subject: Subject, text: Features) -> bool:
    """Return whether deleting all of a text, or a random half of it, moves the output.

    Deleting all nearly always does. Only where it does not are the halves tried.
    """
    engine = subject.engine
    rng = np.random.default_rng(int(digest(subject.run.seed, text.document.segments, "examined"), 16))
    halves = rng.random((_HALVES, len(text))) < 0.5
    nothing = np.zeros((1, len(text)), dtype=bool)
    rounding = engine.rounding(engine.target.choose(text, None), "logit")
    for keep in (nothing, np.concatenate([halves, ~halves])):
        (logits,) = engine.logits([engine.mask(text, keep, "delete")])
        if noise.differ(text.logits, logits, rounding=rounding):
            return True
    return False


def _responds_to_other_texts(subject: Subject, text: Features, texts: Sequence[Features]) -> bool:
    """Return whether the model's output for `text` changes when other texts are put in front of it.

    A few of `texts` whose output differs from this one's are tried, first one at a time and then together.
    """
    others = [other.document for other in texts if noise.differ(other.logits, text.logits)][:_JOINED]
    one_at_a_time = [[other] for other in others]
    for before in [*one_at_a_time, others]:
        by_segment = zip(*(other.segments for other in before), text.document.segments, strict=False)
        joined = subject.engine.encode([text.document.with_segments(map(" ".join, by_segment))])
        if noise.differ(text.logits, subject.engine.predict(joined)[0]):
            return True
    return False


class Noisy(Diagnostic):
    """Finds a model whose output for one text differs from call to call."""

    kind = "noisy"
    needs_sound_outputs = False

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply (an answer is explained), or None if it does."""
        return "The probability of a given answer involves no sampling." if setup.has_answers else None

    def cost(self, subject: Subject, count: int) -> float:
        """Return the forward passes for a model without noise: a few texts twice, whatever `count` is."""
        return 2 * noise.TEXTS

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield, for each text, the gap between two outputs for it, and the gap to another text's output.

        Only a model that shows noise on the first few texts is asked the others twice.
        """
        engine = subject.engine
        is_noisy = noise.is_noisy(engine, subject.texts)
        texts = subject.predicted(count if is_noisy else noise.TEXTS)
        first, second = map(engine.target.on_scale, noise.asked_twice(engine, texts))
        of_previous_text = np.roll(second, 1, 0)
        for text, output, again, of_another in zip(texts, first, second, of_previous_text, strict=True):
            gap = np.abs(output - again).max() if is_noisy else 0
            yield row_of(text, evidence.REPEATED, value=gap, chance=np.abs(output - of_another).max())

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if two outputs for one text differ by over a small share of the gap between texts.

        If the noise may be as large as the gap between different texts, no other result can be trusted.
        """
        repeated = measured.rows(evidence.REPEATED)
        count = len(repeated)
        if not count:
            return base.not_run()
        if count < rs.FEWEST_UNITS:
            return base.undecided(f"Only {count} texts were asked twice.", count)
        if not repeated["value"].any():
            return base.ruled_out(f"It gave the same output twice, for each of {count} texts.", count, 0)
        gaps = repeated["value"].to_numpy()
        gap, low, high = rs.mean_interval(gaps, np.arange(count), measured.settings.resamples)
        low = max(low, 0)
        between_texts = repeated["chance"].mean()
        figures = (
            f"On {count} texts, two outputs for one text lay {gap:.2g} apart ({low:.2g} to {high:.2g}), and "
            f"outputs for different texts {between_texts:.2g}."
        )
        if gap <= NOISY * between_texts:
            return base.ruled_out(f"Its noise is slight. {figures}", count, high / between_texts)
        headline = "Its output for one text differs each time."
        remedy = "Turn off sampling and dropout, or return the mean of several outputs."
        if measured.setup.reads_replies:
            remedy = "Raise `samples`, or have it reply at temperature 0."
        finding = Finding("", headline, figures, gap, between_texts, count, low, high)
        return base.found([finding], remedy, blocks=high >= between_texts)


class OneClass(Diagnostic):
    """Finds a model that gives nearly every text the same class."""

    kind = "one_class"

    def why_not(self, setup: Setup) -> str | None:
        """Return why this diagnostic does not apply (random labels, or no classes), or None if it does."""
        if setup.design == "artificial":
            return "Random labels leave a model nothing better than one class."
        return NO_CLASSES if len(setup.classes) < 2 else None

    def measure(self, subject: Subject, count: int) -> Iterator[Row]:
        """Yield a row with each text's predicted class, and another with its label if it has one.

        The column `position` stores the class's index, and `subject` its name.
        """
        classes = subject.setup.classes
        for text in subject.predicted(count):
            yield row_of(text, evidence.PREDICTED, position=text.predicted, subject=classes[text.predicted])
            label = text.document.label
            if label is not None:
                yield row_of(text, evidence.LABELLED, position=label, subject=classes[label])

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if the model predicts one class for nearly all texts, more than the labels do.

        The labels tell a one-sided model from one-sided data. Without labels, the whole interval of the
        class's share must lie above `NEARLY_ALWAYS`.
        """
        predicted = measured.rows(evidence.PREDICTED)["subject"]
        labels = measured.rows(evidence.LABELLED)["subject"]
        if predicted.empty:
            return base.not_run()
        name = predicted.mode()[0]
        share = Share.of((predicted == name).sum(), len(predicted))
        expected = (labels == name).mean() if len(labels) else np.nan
        of_labels = f", while {expected:.0%} of the labels have it" if len(labels) else ""
        detail = f"It gives the class “{name}” to {share.in_words()}{of_labels}."
        to_exceed = expected if len(labels) else NEARLY_ALWAYS
        if share.value >= NEARLY_ALWAYS and share.low > to_exceed:
            remedy = "Unless your texts are that one-sided, check its prompt, its classes and its training."
            return base.found([share.finding(name, detail, chance=expected)], remedy)
        if share.n < measured.setup.fewest_texts:
            return too_few(share.n, measured.setup)
        # False without labels, as `expected` is NaN.
        matches_labels = share.value <= expected + _AS_THE_LABELS
        if share.high >= NEARLY_ALWAYS and not matches_labels:
            return base.undecided(
                f"{detail} The texts are too few to tell whether it nearly always does.", share.n
            )
        reason = (
            f"Its commonest prediction, “{name}”, is for {share.hits} of {share.n} texts, so for at most "
            f"{at_most(share.high)}% of texts like yours."
        )
        return base.ruled_out(detail if share.high >= NEARLY_ALWAYS else reason, share.n, share.high)
