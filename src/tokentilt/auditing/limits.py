"""Which flag limits the texts behind each claim of an audit, so that a next step can name it."""

from collections.abc import Sequence

from tokentilt.auditing.budget import Budget
from tokentilt.auditing.costs import NATURAL, SHUFFLED, TESTED
from tokentilt.auditing.diagnosing import Diagnosing
from tokentilt.auditing.state import AuditState
from tokentilt.core.documents import Document, independent
from tokentilt.store.metadata import Limits


def limits(
    state: AuditState, diagnosing: Diagnosing, given: Sequence[Document], amount: Budget | int
) -> Limits:
    """Return the command-line flags with which another audit would get more texts.

    There is a list of flags for the advice, for position bias, and for each kind of diagnostic. A list is
    empty if all the `given` texts were used. `amount` is the audit's budget, or its `instances`.
    """

    def flags(dataset: str) -> list[str]:
        """Return, as a list, the flag that gives the methods more texts of `dataset`; [] if all are used."""
        done = max((state.count(dataset, name) for name in state.rivals), default=0)
        if not isinstance(amount, Budget):
            done = amount
        if done >= len(given):
            return []
        if not isinstance(amount, Budget) or done >= TESTED:  # a larger budget would add no texts
            return [f"--instances {min(len(given), max(2 * done, TESTED))}"]
        return [amount.flag(2 * max(amount.passes, diagnosing.passes() + state.costs.total(state.work)))]

    available = len(independent(given, state.subject.is_judge))
    return Limits(advice=flags(NATURAL), position=flags(SHUFFLED), kinds=diagnosing.limits(available))
