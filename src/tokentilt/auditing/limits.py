"""Which flag limits the texts behind each claim of an audit, so that a next step can name it."""

from collections.abc import Sequence

from tokentilt.analysis.choice import TESTED
from tokentilt.auditing.costs import NATURAL, SHUFFLED
from tokentilt.auditing.diagnosing import Diagnosing
from tokentilt.auditing.state import AuditState
from tokentilt.core.documents import Document, independent
from tokentilt.store.metadata import Limits


def limits(
    state: AuditState, diagnosing: Diagnosing, given: Sequence[Document], larger_budget: str | None
) -> Limits:
    """Return the command-line flags with which another audit would get more texts.

    There is a list of flags for the advice, for position bias, and for each kind of diagnostic. A list is
    empty if all the `given` texts were used. `larger_budget` is the flag to name if the budget ran out.
    """

    def flags(dataset: str) -> list[str]:
        """Return, as a list, the flag that gives the methods more texts of `dataset`; [] if all are used."""
        done = max((state.count(dataset, name) for name in state.rivals), default=0)
        if done >= len(given):
            return []
        return [larger_budget or f"--instances {min(len(given), max(2 * done, TESTED))}"]

    available = len(independent(given, state.subject.is_judge))
    return Limits(advice=flags(NATURAL), position=flags(SHUFFLED), kinds=diagnosing.limits(available))
