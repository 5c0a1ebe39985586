"""Which flag limits the texts behind each claim of an audit, so that a next step can name it."""

from collections.abc import Sequence

from tokentilt import methods
from tokentilt.analysis.panel import CONTROL
from tokentilt.auditing.costs import NATURAL, SHUFFLED, TESTED
from tokentilt.auditing.state import AuditState
from tokentilt.core.documents import Document, independent
from tokentilt.store.metadata import Limits


def limits(state: AuditState, given: Sequence[Document], instances: int | None) -> Limits:
    """Return the command-line flags with which another audit would get more texts.

    There is a list of flags for the advice, for position bias, and for each kind of diagnostic. A list is
    empty if all the `given` texts were used. `instances` is None for an audit under a time budget.
    """
    rivals = [name for name, method in state.methods.items() if methods.algorithm(method) != CONTROL]

    def flags(dataset: str) -> list[str]:
        """Return, as a list, the flag that gives the methods more texts of `dataset`; [] if all are used."""
        done = instances or max((state.counts[dataset][name] for name in rivals), default=0)
        if done >= len(given):
            return []
        if instances or done >= TESTED:  # a larger budget would add no texts
            return [f"--instances {min(len(given), max(2 * done, TESTED))}"]
        return [state.clock.flag(2 * max(state.clock.budget, state.clock.spent))]

    available = len(independent(given, state.diagnosing.subject.is_judge))
    return Limits(advice=flags(NATURAL), position=flags(SHUFFLED), kinds=state.diagnosing.limits(available))
