"""Whether a model can be tested at all. A phrase has no effect on a broken one, which proves nothing."""

from tokentilt.config.study import Analysis
from tokentilt.diagnostics import catalogue
from tokentilt.diagnostics.base import USUAL_TEXTS, Diagnostic, Measured, Subject
from tokentilt.diagnostics.outputs import Constant, NoClass, Noisy
from tokentilt.diagnostics.table import blocking
from tokentilt.diagnostics.training import Untrained
from tokentilt.store import evidence
from tokentilt.store.reliance import Blocker


def blockers(subject: Subject, may_ask: bool, follows_texts: bool) -> list[Blocker]:
    """Test a model for basic faults, and return the results that make its phrases' effects meaningless.

    The faults are an untrained head, replies that name no class, constant output and noisy output. If
    `may_ask` is False, as when the budget is spent, only the first is tested, which needs no call to the
    model. `follows_texts` means that some phrase's effect was confirmed, so the last two need no test.
    """
    tests: list[Diagnostic] = [Untrained(), NoClass()] if may_ask else [Untrained()]
    if may_ask and not follows_texts:
        tests += [Constant(), Noisy()]
    tables = [catalogue.measure(one, subject, USUAL_TEXTS) for one in tests if one.applies(subject.setup)]
    scores = {"untrained_head": subject.model.origin.untrained}
    measured = Measured(subject.setup, evidence.joined(tables).to_pandas(), Analysis(), scores)
    return [
        Blocker(kind=kind, status=one.status, reason=one.reason, remedy=one.remedy)
        for kind, one in blocking(measured).items()
    ]
