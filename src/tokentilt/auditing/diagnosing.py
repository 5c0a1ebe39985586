"""The diagnostics within an audit: how many texts each gets, and what would give it more."""

from collections.abc import Iterator

import pyarrow as pa

from tokentilt.auditing.budget import Budget
from tokentilt.auditing.timing import FEWEST_REQUESTED
from tokentilt.core.progress import say
from tokentilt.diagnostics import catalogue
from tokentilt.diagnostics.base import FEWEST_TEXTS, USUAL_TEXTS, Diagnostic, Subject

SHARE = 0.1  # of the budget, for each diagnostic
_MARGIN = 1.5  # on a budget that is suggested, since a machine's speed varies


class Diagnosing:
    """Plans and runs an audit's diagnostics."""

    def __init__(self, subject: Subject, amount: Budget | int, writing: float) -> None:
        """Plan how many texts each diagnostic gets.

        `amount` is the audit's budget, or its `instances`. A generated answer counts as `writing` passes.
        """
        self.subject = subject
        self._amount = amount
        self._writing = writing
        self.counts = {one: self._texts_for(one) for one in catalogue.routine(subject.setup)}

    @property
    def most_texts(self) -> int:
        """The most texts that any diagnostic gets."""
        return min(len(self.subject.texts), max(self.counts.values()))

    def run(self) -> Iterator[pa.Table]:
        """Run each diagnostic on its planned number of texts, and yield its table of evidence."""
        say(f"Testing the model itself, on up to {self.most_texts} texts.")
        for diagnostic, count in self.counts.items():
            if count:
                yield catalogue.measure(diagnostic, self.subject, count)

    def passes(self, fewest: bool = False) -> float:
        """Estimate the forward passes of the diagnostics, which for a server are requests.

        With `fewest`, count only the essential diagnostics, on the fewest texts that they can get.
        """
        counts = {one: min(count, len(self.subject.texts)) for one, count in self.counts.items() if count}
        if fewest:
            counts = {
                one: min(count, FEWEST_REQUESTED) for one, count in counts.items() if _is_essential(one)
            }
        # The predictions for the whole texts are shared, so they count once.
        return max(counts.values()) + sum(one.cost(self.subject, count) for one, count in counts.items())

    def limits(self, available: int) -> dict[str, list[str]]:
        """Return, by kind of diagnostic, the command-line flag that would give it more texts.

        Each value is a list of one flag, or is empty if the diagnostic has had all `available` texts.
        """
        return {one.kind: self._flags_for_more(one, count, available) for one, count in self.counts.items()}

    def _flags_for_more(self, diagnostic: Diagnostic, count: int, available: int) -> list[str]:
        """Return, as a list, the command-line flag that would give a diagnostic more than `count` texts.

        That is a larger budget if the budget was the limit, and otherwise `--instances`. The list is empty if
        no more texts are `available`.
        """
        if count >= available:
            return []
        if isinstance(self._amount, Budget) and count < diagnostic.most_texts:
            passes = self._passes(diagnostic, min(diagnostic.most_texts, available))
            return [self._amount.flag(_MARGIN * passes / SHARE)]
        return [f"--instances {min(available, 2 * max(count, USUAL_TEXTS))}"]

    def _texts_for(self, diagnostic: Diagnostic) -> int:
        """Return how many texts a diagnostic gets: by its share of the budget, or else by `instances`."""
        if isinstance(self._amount, Budget):
            return self._within(self._amount, diagnostic)
        setup = self.subject.setup
        return diagnostic.texts_for(setup, max(self._amount, setup.fewest_texts))

    def _within(self, budget: Budget, diagnostic: Diagnostic) -> int:
        """Return how many texts a diagnostic gets from its share of the budget.

        That is the largest of a few standard counts that fits. If none fits, the diagnostic gets its minimum
        and overruns its share. A server's limit on requests cannot be overrun, so there the count shrinks
        further, down to 0 for a diagnostic that is not essential.
        """
        fewest = diagnostic.fewest_texts(self.subject.setup)
        steps = {fewest, FEWEST_TEXTS, USUAL_TEXTS, 2 * USUAL_TEXTS, diagnostic.most_texts}
        allowed = [count for count in steps if fewest <= count <= diagnostic.most_texts]
        for count in sorted(allowed, reverse=True):
            if self._passes(diagnostic, count) <= SHARE * budget.passes:
                return count
        server = self.subject.model.server
        limit = server.outputs_allowed if server else None
        if not limit or self._passes(diagnostic, fewest) <= SHARE * limit:
            return fewest
        if self._passes(diagnostic, FEWEST_REQUESTED) > SHARE * limit and not _is_essential(diagnostic):
            return 0
        return max(FEWEST_REQUESTED, int(fewest * SHARE * limit / self._passes(diagnostic, fewest)))

    def _passes(self, diagnostic: Diagnostic, count: int) -> float:
        """Estimate a diagnostic's forward passes on `count` texts, including the predictions for them."""
        count = min(count, len(self.subject.texts))
        predicting = count * (1 + self._writing)
        return predicting + diagnostic.cost(self.subject, count)


def _is_essential(diagnostic: Diagnostic) -> bool:
    """Return whether a diagnostic must run however few requests are allowed.

    Those are the basic tests, such as for a constant output, which are meaningful even on a broken model.
    """
    return not diagnostic.needs_sound_outputs
