"""The analysis of what an audit has computed so far, between two of its steps."""

import pandas as pd

from tokentilt.analysis.choice import Decision
from tokentilt.analysis.scorecard import Row
from tokentilt.auditing.costs import NATURAL, SHUFFLED, Work
from tokentilt.auditing.state import AuditState
from tokentilt.core.roles import Roles
from tokentilt.reduction import Reduction
from tokentilt.run.runner import as_argument
from tokentilt.store import attributions
from tokentilt.store.metadata import RunMetadata
from tokentilt.store.results import Tables


class InterimAnalysis:
    """Analyses an audit's `state` whenever it is asked. `models` is the audit's `models` table."""

    def __init__(self, state: AuditState, run: RunMetadata, models: pd.DataFrame) -> None:
        """Prepare to analyse an audit's `state`. `run` is its metadata, and `models` its `models` table."""
        self._state = state
        self._run = run
        self._models = models
        self._last: Tables | None = None  # the latest full analysis
        self._work_at_last: Work = {}  # how far the audit had come by then

    def decision(self) -> tuple[Decision, dict[str, Row]]:
        """Return the current decision on which method to advise, and each method's row of the scorecard.

        This is quicker than a full analysis: position biases are taken from the last call of `tables`.
        """
        reduction, rows = self._reduction(NATURAL)
        return reduction.advice_alone(rows, self._last)

    def tables(self) -> Tables:
        """Return all result tables for the work so far. They are computed again only after new work."""
        if self._last is None or self._work_at_last != self._state.work:
            reduction, rows = self._reduction(NATURAL, SHUFFLED)
            self._last = reduction.of([rows])
            self._last._rows = rows  # the result also carries the attribution rows behind it
            self._work_at_last = dict(self._state.work)
        return self._last

    def _reduction(self, *datasets: str) -> tuple[Reduction, pd.DataFrame]:
        """Return a `Reduction`, which turns scores into result tables, and the scores to give it.

        The scores are the attribution rows that all methods have so far on `datasets`.
        """
        state = self._state
        cells = [state.cell(dataset, name) for dataset in datasets for name in state.started(dataset)]
        explained = {record.method for _, record in cells if record.texts}
        run = self._run.model_copy()
        run.cells = [record for _, record in cells]
        run.unjudged = [name for name in state.methods if name not in explained]
        run.arguments = {name: as_argument(state.methods[name]) for name in run.unjudged}
        # Mark the shuffled dataset as the control of the natural one, once it has scores.
        run.roles = Roles(probes={SHUFFLED: NATURAL} if state.started(SHUFFLED) else {})
        rows = attributions.to_frame(table for table, _ in cells)
        return Reduction(state.settings, run, self._models, state.evidence()), rows
