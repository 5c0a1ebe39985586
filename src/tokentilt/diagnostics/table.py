"""From the evidence on one model to its rows of the tables `diagnostics` and `findings`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace

import pandas as pd

from tokentilt.analysis.advice import Advice
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.skew import Source
from tokentilt.config.study import Analysis
from tokentilt.core.diagnostics import Status
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Measured, Row, Setup
from tokentilt.diagnostics.catalogue import DIAGNOSTICS
from tokentilt.diagnostics.training import NotLearned
from tokentilt.store.metadata import RunMetadata
from tokentilt.store.records import MethodRecord


class Diagnosis:
    """All that is known of one model on one dataset, under each of its seeds."""

    def __init__(
        self,
        panel: Panel,
        run: RunMetadata,
        has_model: bool,
        tests: pd.DataFrame,
        scores: pd.DataFrame,
        settings: Analysis,
    ) -> None:
        """Collect, for each seed, what the diagnostics need to draw their conclusions on the panel's model.

        `tests` is the evidence on this model, and `scores` its rows of the `models` table, such as its
        accuracy. `has_model` is False for attributions that were computed elsewhere.
        """
        # The model's traits and classes are stored with every method's scores, so any cell will do.
        cell = next(iter(run.cells_of(panel.dataset, panel.model)), MethodRecord())
        is_judge = panel.model in run.swapped
        setup = Setup.of(
            cell.traits, cell.classes, cell.settings.get("unit", "token"), panel.design, is_judge
        )
        of_model = tests[tests["method"] == ""]  # the evidence on the model itself, and not on a method
        scores_by_seed = {row["seed"]: row for row in scores.to_dict("records")}
        self._by_seed = {
            seed: Measured(
                replace(setup, has_model=has_model, is_unfinished=panel.model in run.roles.steps),
                of_model[of_model["seed"] == seed],
                settings,
                scores_by_seed.get(seed, {}),
                is_study=run.is_study,
            )
            for seed in panel.seeds
        }

    @property
    def leaves_nothing_to_explain(self) -> bool:
        """Whether a fault was found that makes every explanation of this model meaningless."""
        blockers = (one for measured in self._by_seed.values() for one in blocking(measured).values())
        return any(one.status == Status.FOUND for one in blockers)

    def add_leans(self, rows: Iterable[Row]) -> None:
        """Store, by seed, how often each method's top token falls on each position of the shuffled texts.

        `rows` come from `analysis.skew.leans`. The diagnostic of the model's position bias reads them.
        """
        leans = pd.DataFrame(rows)
        for seed, measured in self._by_seed.items() if len(leans) else ():
            measured.leans = leans[leans["seed"] == seed]

    def rows(self, methods: pd.DataFrame) -> dict[str, list[Row]]:
        """Draw every diagnostic's conclusion, and return the rows of the tables `diagnostics` and `findings`.

        `methods` are this model's rows of the scorecard. The diagnostic of position bias takes two things
        from them: the faithful method with the most shuffled texts, and whether any bias was traced to the
        model.
        """
        faithful = methods[methods["advice"].isin([Advice.USE, Advice.FINE])]
        by_shuffled_texts = faithful.sort_values(["n", "kept"], ascending=False)
        for measured in self._by_seed.values():
            measured.faithful_method = next(iter(by_shuffled_texts["method"]), None)
            measured.skew_is_traced_to_model = bool((methods["skew_source"] == Source.MODEL).any())
        return table_rows({seed: conclude(measured) for seed, measured in self._by_seed.items()})


def blocking(measured: Measured) -> dict[str, Conclusion]:
    """Return, by kind of fault, the conclusions that make all other results on this model untrustworthy.

    Only the diagnostics that test the outputs themselves, such as for a constant output, can give one.
    """
    basic = (one for one in DIAGNOSTICS if not one.needs_sound_outputs and one.applies(measured.setup))
    conclusions = {one.kind: one.conclude(measured) for one in basic}
    return {kind: conclusion for kind, conclusion in conclusions.items() if conclusion.blocks}


def conclude(measured: Measured) -> dict[str, Conclusion]:
    """Return the conclusion of every diagnostic on one model under one seed, by kind of fault.

    If a basic fault, such as a constant output, makes the model's results untrustworthy, the conclusions that
    depend on sound outputs become "undecided".
    """
    blockers = blocking(measured)
    conclusions: dict[str, Conclusion] = {}
    for diagnostic in DIAGNOSTICS:
        if not diagnostic.applies(measured.setup):
            has_model = measured.setup.has_model
            reason = (has_model and diagnostic.why_not(measured.setup)) or "There is no model to test."
            # Two diagnostics may share a kind, and the one that applies takes precedence.
            conclusions.setdefault(diagnostic.kind, base.not_applicable(reason))
            continue
        conclusion = diagnostic.conclude(measured)
        if blockers and conclusion.applies and not _holds_on_broken_model(conclusion, diagnostic, blockers):
            kind, blocker = next(iter(blockers.items()))
            reason = f"No result counts until `{kind}` is ruled out."
            conclusion = base.undecided(reason, conclusion.n, blocker.remedy)
        if measured.setup.is_unfinished:  # what it does is reported, but there is nothing to fix
            conclusion = replace(conclusion, remedy="")
        conclusions[diagnostic.kind] = conclusion
    return conclusions


def _holds_on_broken_model(
    conclusion: Conclusion, diagnostic: Diagnostic, blockers: Mapping[str, Conclusion]
) -> bool:
    """Return whether a conclusion stays valid although `blockers` make the model's results untrustworthy.

    A fault that was found stays if its diagnostic needs no sound outputs, or if the only blocker is low
    accuracy. Any other conclusion stays only if it is itself a blocker, so nothing is ruled out.
    """
    if conclusion.status != Status.FOUND:
        return conclusion.blocks
    # A model that has learned the wrong thing still follows its texts, and a finding may say why.
    follows_texts = blockers.keys() <= {NotLearned.kind}
    return follows_texts or not diagnostic.needs_sound_outputs


def table_rows(by_seed: Mapping[int, Mapping[str, Conclusion]]) -> dict[str, list[Row]]:
    """Return the rows of `diagnostics` and of `findings`, from one model's conclusions under each seed.

    Each kind of fault gets the worst status that it has under any seed. The column `seeds` counts the
    seeds with that status, and the other columns are the fields of `Conclusion`.
    """
    diagnostics = []
    findings: list[Row] = []
    for kind in next(iter(by_seed.values())):
        of_kind = {seed: conclusions[kind] for seed, conclusions in by_seed.items()}
        # `Status` lists its members from worst to best.
        status = min((one.status for one in of_kind.values()), key=list(Status).index)
        worst = {seed: one for seed, one in of_kind.items() if one.status == status}
        conclusion = _over_seeds(worst, len(by_seed))  # one conclusion, which says "in 1 of 3 seeds"
        row = {name: getattr(conclusion, name) for name in ("status", "limit", "n", "reason", "remedy")}
        row |= {"applies": conclusion.applies, "blocks": conclusion.blocks}
        diagnostics.append({"kind": kind, "seeds": len(worst), **row})
        for finding in conclusion.findings:
            detail = f"{finding.detail} {conclusion.remedy}".strip()
            findings.append({"kind": kind, **asdict(finding), "detail": detail})
    return {"diagnostics": diagnostics, "findings": findings}


def _over_seeds(alike: Mapping[int, Conclusion], seeds: int) -> Conclusion:
    """Merge one diagnostic's conclusions under several seeds into one.

    `alike` has, by seed, the conclusions that share the worst status, and `seeds` is the number of all seeds.
    Findings are pooled. If the fault is ruled out, the conclusion with the loosest bound is returned.
    """
    first = next(iter(alike.values()))
    if seeds == 1 or first.status == Status.NOT_RUN:
        return first
    if first.status == Status.FOUND:
        blocks = any(one.blocks for one in alike.values())
        return base.found(list(_largest_findings(alike, seeds)), first.remedy, blocks)
    if first.status == Status.UNDECIDED:
        return replace(first, reason=f"{first.reason} This holds for {len(alike)} of {seeds} seeds.")
    return max(alike.values(), key=lambda one: one.limit)


def _largest_findings(alike: Mapping[int, Conclusion], seeds: int) -> Iterator[base.Finding]:
    """Yield, for each subject of a finding (such as a word), its largest finding under any seed.

    `alike` has the conclusions by seed. A sentence is added on how many of all `seeds` have that finding.
    """
    by_subject: dict[str, dict[int, base.Finding]] = {}
    for seed, conclusion in alike.items():
        for finding in conclusion.findings:
            by_subject.setdefault(finding.subject, {})[seed] = finding
    for of_seeds in by_subject.values():
        seed, largest = max(of_seeds.items(), key=lambda item: item[1].value)
        told = f"This shows in {len(of_seeds)} of {seeds} seeds; the figures are those of seed {seed}."
        yield replace(largest, evidence=f"{largest.evidence} {told}".strip())
