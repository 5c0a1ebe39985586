"""Where the methods stand between two steps: the analysis of what has been computed so far."""

from typing import Any

import pandas as pd

from tokentilt.analysis.advice import Decision
from tokentilt.analysis.scorecard import Row
from tokentilt.auditing.costs import NATURAL, SHUFFLED
from tokentilt.auditing.state import AuditState
from tokentilt.reduction import Reduction
from tokentilt.store import attributions
from tokentilt.store.results import Tables


class Standings:
    def __init__(self, state: AuditState, about: dict[str, Any], models: pd.DataFrame) -> None:
        self._state, self._about, self._models = state, about, models
        self._last: Tables | None = None
        self._analysed: object = None

    def decision(self) -> tuple[Decision, dict[str, Row]]:
        """The advice alone, which is quick. What it needs of the probe comes from the last `tables`."""
        reduction, rows = self._reduction(NATURAL)
        return reduction.advice_alone(rows, self._last)

    def tables(self) -> Tables:
        """The full analysis. It is made again only after new work."""
        if self._last is None or self._analysed != self._state.progress_made():
            reduction, rows = self._reduction(NATURAL, SHUFFLED)
            self._last, self._analysed = reduction.of([rows]), self._state.progress_made()
            self._last._rows = rows
        return self._last

    def _reduction(self, *datasets: str) -> tuple[Reduction, pd.DataFrame]:
        state = self._state
        cells = [state.cell(dataset, name) for dataset in datasets for name in state.started(dataset)]
        explained = {record["method"] for _, record in cells if record["texts"]}
        about = {
            **self._about,
            "cells": [record for _, record in cells],
            "unjudged": [name for name in state.methods if name not in explained],
            "roles": {"probes": {SHUFFLED: NATURAL} if state.started(SHUFFLED) else {}},
        }
        rows = attributions.to_frame(table for table, _ in cells)
        return Reduction(state.settings, about, self._models, state.evidence()), rows
