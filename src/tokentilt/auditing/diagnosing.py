"""The diagnostics within an audit: how many texts each gets, and what would give it more."""

from collections.abc import Iterator

import pyarrow as pa

from tokentilt.auditing.costs import FEWEST_REQUESTED, Costs
from tokentilt.core.progress import say
from tokentilt.diagnostics import catalogue
from tokentilt.diagnostics.base import FEWEST_TEXTS, USUAL_TEXTS, Diagnostic, Subject
from tokentilt.run.clock import USUAL

SHARE = 0.1  # of the budget, for each diagnostic
_WRITING = 8  # passes, for which a generated answer counts
_MARGIN = 1.5  # on a budget that is suggested, since a machine's speed varies


class Diagnosing:
    """Plans and runs an audit's diagnostics. With `instances`, no count depends on the machine's speed."""

    def __init__(self, subject: Subject, costs: Costs, instances: int | None) -> None:
        self.subject = subject
        self._costs = costs
        self._clock = costs.clock
        self._instances = instances
        self.counts = {one: self._texts_for(one) for one in catalogue.routine(subject.setup)}

    @property
    def most_texts(self) -> int:
        """The most texts that any diagnostic gets."""
        return min(len(self.subject.texts), max(self.counts.values()))

    def run(self) -> Iterator[pa.Table]:
        """Yield the evidence of each diagnostic."""
        say(f"Testing the model itself, on up to {self.most_texts} independent texts.")
        for diagnostic, count in self.counts.items():
            if count:
                self._clock.reach(_stage_name(diagnostic), count)
                yield catalogue.measure(diagnostic, self.subject, count)

    def requests(self, fewest: bool = False) -> float:
        """Return about how many requests they send to a server: as planned, or at the very least."""
        counts = {one: min(count, len(self.subject.texts)) for one, count in self.counts.items() if count}
        if fewest:
            counts = {one: min(count, FEWEST_REQUESTED) for one, count in counts.items() if _is_vital(one)}
        return max(counts.values()) + sum(one.cost(self.subject, count) for one, count in counts.items())

    def limits(self, available: int) -> dict[str, list[str]]:
        """Return for each kind the flag that gives it more texts, or none where it has had them all."""
        return {one.kind: self._flags_for_more(one, count, available) for one, count in self.counts.items()}

    def _flags_for_more(self, diagnostic: Diagnostic, count: int, available: int) -> list[str]:
        """Return the flag that would give a diagnostic more than `count` texts, if there are more."""
        if count >= available:
            return []
        if not self._instances and count < diagnostic.most_texts:
            seconds = self._seconds(diagnostic, min(diagnostic.most_texts, available))
            return [self._clock.flag(_MARGIN * seconds / SHARE)]
        return [f"--instances {min(available, 2 * max(count, USUAL_TEXTS))}"]

    def _texts_for(self, diagnostic: Diagnostic) -> int:
        """Return how many texts a diagnostic gets: by `instances`, or else by its share of the budget.

        Under a budget, it never gets fewer than in the run that is resumed.
        """
        setup = self.subject.setup
        if self._instances:
            return diagnostic.texts_for(setup, max(self._instances, setup.fewest_texts))
        return max(self._within_budget(diagnostic), self._clock.reached.get(_stage_name(diagnostic), 0))

    def _within_budget(self, diagnostic: Diagnostic) -> int:
        """Return the most texts that fit its share. It may overrun the time, but not a limit on requests."""
        fewest = diagnostic.fewest_texts(self.subject.setup)
        steps = {fewest, FEWEST_TEXTS, USUAL_TEXTS, 2 * USUAL_TEXTS, diagnostic.most_texts}
        allowed = [count for count in steps if fewest <= count <= diagnostic.most_texts]
        for count in sorted(allowed, reverse=True):
            if self._seconds(diagnostic, count) <= SHARE * self._clock.budget:
                return count
        server = self.subject.model.server
        limit = server.options.max_requests if server else None
        if not limit or self._passes(diagnostic, fewest) <= SHARE * limit:
            return fewest
        if self._passes(diagnostic, FEWEST_REQUESTED) > SHARE * limit and not _is_vital(diagnostic):
            return 0
        return max(FEWEST_REQUESTED, int(fewest * SHARE * limit / self._passes(diagnostic, fewest)))

    def _passes(self, diagnostic: Diagnostic, count: int) -> float:
        """Return about how many passes a diagnostic takes on `count` texts, with their predictions."""
        count = min(count, len(self.subject.texts))
        predicting = count * (_WRITING if self.subject.engine.target.generates else 1)
        return predicting + diagnostic.cost(self.subject, count)

    def _seconds(self, diagnostic: Diagnostic, count: int) -> float:
        """Return about how long a diagnostic takes on `count` texts."""
        return self._clock.seconds(USUAL, self._passes(diagnostic, count) * self._costs.lengths.mean())


def _is_vital(diagnostic: Diagnostic) -> bool:
    """Tell whether it tests the outputs themselves. Such a test runs however few requests are allowed."""
    return not diagnostic.needs_sound_outputs


def _stage_name(diagnostic: Diagnostic) -> str:
    """Return the name under which the clock records how many texts a diagnostic has had."""
    return f"({diagnostic.kind})"
