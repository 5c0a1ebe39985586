"""Where the methods stand between two steps: the analysis of what has been computed so far."""

from typing import Any

import pandas as pd
from scipy.stats import binom

from tokentilt.analysis.advice import Decision
from tokentilt.analysis.checks import TIES_LIMIT, failures
from tokentilt.analysis.gains import DECISIVE
from tokentilt.analysis.reduction import Reduction
from tokentilt.auditing.state import NATURAL, SHUFFLED, AuditState
from tokentilt.store import attributions
from tokentilt.store.results import Tables


class Standings:
    def __init__(self, state: AuditState, about: dict[str, Any], models: pd.DataFrame) -> None:
        self._state, self._about, self._models = state, about, models
        self._last: Tables | None = None
        self.doubtful: set[str] = set()  # methods whose one failed check may be luck

    def decision(self) -> Decision:
        """The advice alone, which is quick. What it needs of the probe comes from the last `tables`."""
        reduction, rows = self._reduction(NATURAL)
        decision, checks = reduction.advice_alone(rows, self._last)
        # Ties in three of the first eight texts may be luck, and must not drop a good method for good.
        failed = failures(checks).drop_duplicates("method", keep=False).query("check == 'ties'")
        texts = failed["method"].map(self._state.counts[NATURAL]).to_numpy(float)
        by_luck = binom.sf((failed["value"] * texts).round() - 1, texts, TIES_LIMIT) >= DECISIVE
        self.doubtful = set(failed["method"][by_luck & (failed["dataset"] == NATURAL)])
        return decision

    def tables(self) -> Tables:
        """The full analysis."""
        reduction, rows = self._reduction(NATURAL, SHUFFLED)
        self._last = reduction.of([rows])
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
            "roles": {"probes": {SHUFFLED: NATURAL}},
        }
        rows = attributions.to_frame(table for table, _ in cells)
        return Reduction(state.settings, about, self._models, state.evidence()), rows
