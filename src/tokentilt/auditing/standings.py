"""Where the methods stand between two steps: the advice rule, on what has been computed so far."""

from dataclasses import replace
from typing import Any

import pandas as pd
from scipy.stats import binom

from tokentilt.analysis import checks, entrants
from tokentilt.analysis.advice import Decision, Entrant, advise
from tokentilt.analysis.agreement import agreement_rows
from tokentilt.analysis.gains import DECISIVE, Gains
from tokentilt.analysis.panel import CONTROL, build_panel
from tokentilt.analysis.picks import rank
from tokentilt.analysis.reduction import analyse_parts
from tokentilt.analysis.scorecard import fault
from tokentilt.auditing.state import NATURAL, SHUFFLED, AuditState
from tokentilt.methods.base import algorithm
from tokentilt.store import attributions
from tokentilt.store.results import Tables


class Standings:
    def __init__(self, state: AuditState, about: dict[str, Any], models: pd.DataFrame) -> None:
        self._state, self._about, self._models = state, about, models
        self._entrants: dict[tuple[str, int], tuple[Entrant, pd.DataFrame]] = {}  # by method and count
        self._faults: dict[str, str] = {}  # as the last full analysis found them
        copies = pd.Series([text.segments for text in state.texts], [text.instance for text in state.texts])
        self._units = copies.groupby(copies, sort=False).ngroup()

    def decision(self) -> Decision:
        """Quick enough to take after every step. Skews are known from the last call of `tables`."""
        state, found = self._state, []
        for name, count in state.counts[NATURAL].items():
            if count and (name, count) not in self._entrants:
                self._entrants[name, count] = self._entrant(name)
            found.append(self._entrants[name, count] if count else (Entrant(name), None))
        gains = Gains(pd.concat([tests for _, tests in found]), self._units, state.settings.resamples)
        return advise(
            [replace(one, fault=one.fault or self._faults.get(one.name, "")) for one, _ in found], gains
        )

    def _entrant(self, name: str) -> tuple[Entrant, pd.DataFrame]:
        state, settings = self._state, self._state.settings
        table, record = state.cell(NATURAL, name)
        rows, tests = (
            attributions.to_frame([table]),
            state.tests.of(name, state.counts[NATURAL][name]).to_pandas(),
        )
        if rows.empty:
            return Entrant(name), tests
        panel = build_panel(rows, settings.absolute, settings.special)
        agreement = agreement_rows(panel, 1, settings.resamples, {name: panel.present(name)})
        own = checks.method_checks(panel, name, rows, rank(panel.scores[name], panel.text), agreement)
        signed = checks.is_signed(rows, tests)
        entrant = Entrant(
            name,
            control=algorithm(state.methods[name]) == CONTROL,
            units=len(set(panel.units)),
            fault=entrants.check_fault(
                check.check for check in own if _clearly_fails(check, len(panel.starts))
            ),
            class_blind=entrants.class_blindness(checks.sanity_checks(tests, signed), signed),
            **entrants.costs([record]),
        )
        return entrant, tests

    def tables(self) -> Tables:
        """The full analysis."""
        state = self._state
        cells = [
            state.cell(dataset, name) for dataset in (NATURAL, SHUFFLED) for name in state.started(dataset)
        ]
        explained = {record["method"] for _, record in cells if record["texts"]}
        about = {
            **self._about,
            "cells": [record for _, record in cells],
            "unjudged": [name for name in state.methods if name not in explained],
            "roles": {"probes": {SHUFFLED: NATURAL}},
        }
        rows = attributions.to_frame(table for table, _ in cells)
        result = analyse_parts([rows], state.settings, about, self._models, state.evidence())
        result._rows = rows
        card = result.scorecard.to_dict("records")
        self._faults = {row["method"]: fault(row, state.settings.skew_margin) for row in card}
        return result


def _clearly_fails(check: checks.Check, texts: int) -> bool:
    """Ties in three of the first eight texts may be luck, and would drop a good method for good."""
    if check.check == "ties":
        return bool(binom.sf(round(check.value * texts) - 1, texts, checks.TIES_LIMIT) < DECISIVE)
    return not check.passed
