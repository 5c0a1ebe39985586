"""Which flag limits the texts behind each claim of an audit, so that a next step can name it."""

from collections.abc import Sequence

from tokentilt import methods
from tokentilt.analysis.panel import CONTROL
from tokentilt.auditing.costs import NATURAL, SHUFFLED, TESTED
from tokentilt.auditing.state import AuditState
from tokentilt.core.documents import Document, independent
from tokentilt.store.metadata import Limits


def limits(state: AuditState, given: Sequence[Document], instances: int | None) -> Limits:
    """Return the flags that give more texts, to each kind of diagnostic and to the advice.

    A list is empty where all the given texts are used already.
    """
    rivals = [name for name, method in state.methods.items() if methods.algorithm(method) != CONTROL]

    def flags(dataset: str) -> list[str]:
        """Return the flag that gives the methods more texts of this dataset, if it has more."""
        done = instances or max((state.counts[dataset][name] for name in rivals), default=0)
        if done >= len(given):
            return []
        if instances or done >= TESTED:
            return [f"--instances {min(len(given), max(2 * done, TESTED))}"]
        return [state.clock.flag(2 * max(state.clock.budget, state.clock.spent))]

    available = len(independent(given, state.diagnosing.subject.is_judge))
    return Limits(advice=flags(NATURAL), position=flags(SHUFFLED), kinds=state.diagnosing.limits(available))
