"""From attribution rows to all the tables. Studies, audits and `analyse` share this."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from tokentilt.analysis import anova, checks, faithfulness, judging, seeds
from tokentilt.analysis.accuracy import classification_scores
from tokentilt.analysis.advice import Decision, Entrant
from tokentilt.analysis.agreement import agreement_means, agreement_rows
from tokentilt.analysis.axes import find_axes
from tokentilt.analysis.bias import bias_rows
from tokentilt.analysis.caveats import caveat_notes
from tokentilt.analysis.examples import example_rows
from tokentilt.analysis.gains import Gains
from tokentilt.analysis.panel import CONTROL, Panel, build_panel
from tokentilt.analysis.picks import Ranking, rank
from tokentilt.analysis.recommending import costs
from tokentilt.analysis.resampling import FEWEST_UNITS
from tokentilt.analysis.scorecard import Contest, Row, decide, failed_by_method, scorecard
from tokentilt.analysis.skew import leans, skew_rows
from tokentilt.analysis.verdicts import PROBED, Context, Contexts
from tokentilt.analysis.words import by_word
from tokentilt.config.study import Analysis
from tokentilt.core.errors import InputError
from tokentilt.core.roles import Roles
from tokentilt.core.texts import SHUFFLED
from tokentilt.core.version import __version__
from tokentilt.diagnostics.table import Diagnosis
from tokentilt.methods.best import BEST
from tokentilt.readers.rows import complete, has
from tokentilt.store import evidence
from tokentilt.store.attributions import CELL
from tokentilt.store.results import Tables
from tokentilt.store.tables import COLUMNS, shaped


def analyse_rows(rows: pd.DataFrame, settings: Analysis) -> Tables:
    """Analyse rows in memory. What is recorded of each method or cell travels in their `attrs`."""
    recorded = getattr(rows, "attrs", {}).get("tokentilt", {})
    notes = list(recorded.get("notes", ()))
    rows = complete(rows, notes)
    cells = []
    for key, own in rows.groupby(list(CELL)):
        cut = own.loc[own["truncated"].isin([True]), "instance"].nunique() if "truncated" in own else 0
        cell = dict(
            zip(CELL, (part.item() if isinstance(part, np.generic) else part for part in key), strict=True)
        )
        cells.append(
            {
                **recorded.get("methods", {}).get(key[-1], {}),
                **recorded.get("cells", {}).get(key, {}),
                **cell,
                "texts": own["instance"].nunique(),
                "truncated": cut,
            }
        )
    designs = rows.groupby("dataset")["design"].first().to_dict() if has(rows, "design") else {}
    roles = recorded.get("roles") or asdict(Roles.from_names(designs, set(rows["model"])))
    result = Reduction(settings, {"cells": cells, "notes": notes, "roles": roles}).of([rows])
    result._rows = rows
    return result


class Reduction:
    """One analysis. `tests` is the evidence that was measured on the models.

    `about` may list methods that got no text at all, under "unjudged".
    """

    def __init__(
        self,
        settings: Analysis,
        about: dict[str, Any],
        models: pd.DataFrame | None = None,
        tests: pd.DataFrame | None = None,
    ) -> None:
        self.settings, self.about, self.roles = settings, about, Roles.of(about)
        self.notes = list(about.get("notes", ()))
        self.tests = pd.DataFrame(tests).reindex(columns=evidence.SCHEMA.names)
        self.contests: dict[tuple[str, str], Contest] = {}
        self.diagnoses: dict[tuple[str, str], Diagnosis] = {}
        self.has_models = models is not None or tests is not None
        self.judges: dict[str, dict[str, judging.Facts]] = {}  # by dataset and model, under the first seed
        self.units: dict[str, int] = {}  # of resampling
        self.sizes: dict[str, int] = {}  # by dataset: the tokens, or larger units, of a typical text
        self.rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.rows["models"] = shaped("models", models).to_dict("records")
        self.contexts: Contexts = {}
        self.residuals: dict[tuple[str, str], dict[str, anova.Residuals]] = defaultdict(dict)
        self.pair_tasks: set[str] = set()

    def of(self, parts: Iterable[pd.DataFrame]) -> Tables:
        """`parts` are read one at a time, and none may split the rows of one dataset and model."""
        self._read(parts, advice_alone=False)
        about = {
            **self.about,
            "notes": self.notes,
            "analysis": self.settings.model_dump(),
            "version": __version__,
        }
        about["designs"] = {dataset: context.design for (dataset, _), context in self.contexts.items()}
        about |= {"roles": asdict(self.roles), "units": self.units, "date": date.today().isoformat()}
        kinds = {context.unit_kind for context in self.contexts.values()}
        about |= {"sizes": self.sizes, "unit": kinds.pop() if len(kinds) == 1 else "unit"}
        about |= {"judges": self.judges, "pair_datasets": sorted(self.pair_tasks)}
        return Tables(**self._tables(), about=about)

    def advice_alone(self, rows: pd.DataFrame, earlier: Tables | None) -> tuple[Decision, dict[str, Row]]:
        """The advice on one dataset and model, and each method's row, without the slow tests of bias.

        Skews, and the checks on the probe, are taken from an `earlier` analysis.
        """
        self._read([rows], advice_alone=True)
        ((key, contest),) = self.contests.items()
        checked, card = shaped("checks", self.rows["checks"]), shaped("scorecard", [])
        if earlier:
            checked = pd.concat([checked, earlier.checks[earlier.checks["dataset"].isin(self.roles.probes)]])
            card = earlier.scorecard
        failed = failed_by_method(checked, self.roles, *key)
        skews = card.set_index("method").to_dict("index")
        return decide(contest, failed, skews, self.settings.skew_margin)

    def _read(self, parts: Iterable[pd.DataFrame], advice_alone: bool) -> None:
        for part in parts:
            for _, rows in complete(part, self.notes).groupby(["dataset", "model"]):
                self._add(rows, advice_alone)
        if not self.contexts:
            raise InputError("No text has scores to analyse. Give texts with at least one token that counts.")

    def _add(self, rows: pd.DataFrame, advice_alone: bool) -> None:
        settings, draws, top_k = self.settings, self.settings.resamples, self.settings.top_k[0]
        if rows["special"].all() and not settings.special:
            return
        tests = self.tests[
            (self.tests[["dataset", "model"]] == rows[["dataset", "model"]].iloc[0]).all(axis=1)
        ]
        rows = _with_reference(rows, tests)
        panel = build_panel(rows, settings.absolute, settings.special)
        if settings.by_word:
            panel = build_panel(by_word(rows, settings.by_word), settings.absolute, settings.special)
        key = {"dataset": panel.dataset, "model": panel.model}
        rankings = {method: rank(scores, panel.text) for method, scores in panel.scores.items()}
        self.units[panel.dataset] = len(set(panel.units))
        self.sizes[panel.dataset] = round(panel.lengths.mean())
        context = Context(panel.design, panel.algorithms, panel.independent(), panel.unit_kind)
        self.contexts[panel.dataset, panel.model] = context
        agreement = agreement_rows(panel, top_k, draws, _attempted(panel, rows), reruns_alone=advice_alone)
        if panel.design not in SHUFFLED:
            self.notes += [f"{panel.model}: {note}" for note in caveat_notes(rows)]
        contest = self.contests[panel.dataset, panel.model] = self._contest(
            panel, rows, tests, rankings, agreement
        )
        if advice_alone:
            return
        if judge := judging.judge_facts(tests[tests["seed"] == tests["seed"].min()], draws):
            self.judges.setdefault(panel.dataset, {})[panel.model] = judge
        axes = find_axes(panel, settings.bins)
        if "segment" in axes:
            self.pair_tasks.add(panel.dataset)
        bias, distributions = bias_rows(panel, rankings, axes, settings)
        by_seed = seeds.by_seed(panel, rankings, axes, top_k, distributions)
        self.contexts[panel.dataset, panel.model] = replace(context, by_seed=by_seed)
        found = {
            "bias": bias,
            "distributions": distributions,
            "agreement": agreement,
            "faithfulness": [
                *faithfulness.faithfulness_rows(panel, tests[tests["method"] != BEST], draws),
                *faithfulness.rationale_rows(panel, rankings, draws),
            ],
            "cues": list(faithfulness.cue_rows(panel, rankings, axes["position"], draws)),
            "gains": [*contest.gains.rows(), *contest.gains.hold.rows()],
            "comparisons": [*contest.gains.comparisons(), *contest.gains.hold.comparisons()],
            "skew": list(skew_rows(panel, rankings, axes, top_k, distributions)),
            "examples": example_rows(panel, rows),
        }
        for name, records in found.items():
            self.rows[name] += [{**key, **record} for record in records]
        if probed := PROBED.get(panel.design):
            self._diagnosis(panel, tests).add_leans(leans(panel, axes, top_k, "sentence" in probed))
        for axis in axes.values():
            if residuals := anova.residuals(panel, rankings, axis, top_k):
                self.residuals[panel.dataset, axis.name][panel.model] = residuals

    def _contest(
        self,
        panel: Panel,
        rows: pd.DataFrame,
        tests: pd.DataFrame,
        rankings: dict[str, Ranking],
        agreement: list[dict[str, Any]],
    ) -> Contest:
        """The methods as the advice sees them. Their checks go into that table."""
        of_model = self._model_checks(panel, rows)
        units, is_best = pd.Series(panel.units, panel.instances), tests["method"] == BEST
        gains = Gains(tests[~is_best], units, self.settings.resamples)
        unexplainable = self._diagnosis(panel, tests).leaves_nothing_to_explain
        contest = Contest([], {}, gains, panel.design == "artificial", unexplainable, panel.unit_kind)
        if is_best.any():
            beside_best = Gains(tests, units, self.settings.resamples)
            compared = (name for name in rankings if beside_best.units(name, BEST) >= FEWEST_UNITS)
            contest.of_possible = {name: beside_best.share_of_best(name, [BEST]) for name in compared}
        on_natural_texts = self.contests.get((self.roles.probes.get(panel.dataset, ""), panel.model), contest)
        for method, own in rows[rows["method"].isin(rankings)].groupby("method"):
            own_tests = tests[tests["method"] == method]
            beats_random = on_natural_texts.gains.over_random(method).low > 0
            signed = contest.signed[method] = checks.is_signed(panel.algorithms[method], own, own_tests)
            found = [
                *(
                    checks.beside_deletion_tests(check, beats_random)
                    for check in checks.method_checks(panel, method, own, rankings[method], agreement)
                ),
                *checks.sanity_checks(own_tests, signed),
                *of_model,
            ]
            in_some_seeds = on_natural_texts.failed_in_some_seeds.setdefault(method, [])
            in_some_seeds += [check.in_some_seeds for check in found]
            cell = {"dataset": panel.dataset, "model": panel.model, "method": method}
            self.rows["checks"] += [{**cell, **check._asdict()} for check in found]
            cells = [record for record in self.about.get("cells", ()) if cell.items() <= record.items()]
            contest.entrants.append(
                Entrant(
                    method,
                    control=panel.algorithms[method] == CONTROL,
                    units=len(set(panel.units[pd.Index(panel.instances).isin(own["instance"])])),
                    **costs(cells),
                )
            )
        contest.entrants += [Entrant(method) for method in self.about.get("unjudged", ())]
        return contest

    def _model_checks(self, panel: Panel, rows: pd.DataFrame) -> list[checks.Check]:
        trained_on = self.roles.source_of(panel.dataset)
        if trained_on == panel.dataset and self._models(trained_on, panel.model).empty:
            self.rows["models"] += _models_from(rows)
        context = self.contexts.get((trained_on, panel.model))
        design = context.design if context else "natural"
        return list(checks.model_checks(self._models(trained_on, panel.model), design))

    def _diagnosis(self, panel: Panel, tests: pd.DataFrame) -> Diagnosis:
        """Return the diagnosis of a panel's model. A probe adds to that on the dataset which it shuffles."""
        for dataset in (self.roles.source_of(panel.dataset), panel.dataset):
            if (dataset, panel.model) in self.diagnoses:
                return self.diagnoses[dataset, panel.model]
        scores = self._models(self.roles.source_of(panel.dataset), panel.model)
        diagnosis = Diagnosis(panel, self.about, self.has_models, tests, scores, self.settings)
        self.diagnoses[panel.dataset, panel.model] = diagnosis
        return diagnosis

    def _models(self, dataset: str, model: str) -> pd.DataFrame:
        return shaped(
            "models",
            [row for row in self.rows["models"] if (row["dataset"], row["model"]) == (dataset, model)],
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        for (dataset, axis), models in self.residuals.items():
            own = [found for name, found in models.items() if self.roles.twins.get(name) not in models]
            self.rows["causes"] += [{"dataset": dataset, "axis": axis, **row} for row in anova.split(own)]
        tables = {name: shaped(name, self.rows[name]) for name in COLUMNS}
        bias, agreement = tables["bias"], tables["agreement"]
        tested = bias["p_value"].notna()
        bias.loc[tested, "q_value"] = (
            false_discovery_control(bias.loc[tested, "p_value"]) if tested.any() else []
        )
        _flag_failures(tables)
        probes = [dataset for (dataset, _), context in self.contexts.items() if context.design in SHUFFLED]
        taus = agreement[(agreement["measure"] == "kendall_tau") & ~agreement["dataset"].isin(probes)]
        tables["agreement_means"] = shaped("agreement_means", agreement_means(taus, self.pair_tasks))
        tables["scorecard"] = shaped(
            "scorecard", scorecard(tables, self.contexts, self.contests, self.roles, self.settings)
        )
        card = tables["scorecard"]
        for (dataset, model), diagnosis in self.diagnoses.items():
            methods = card[(card["dataset"] == dataset) & (card["model"] == model)]
            for name, rows in diagnosis.rows(methods).items():
                self.rows[name] += [{"dataset": dataset, "model": model, **row} for row in rows]
        tables |= {name: shaped(name, self.rows[name]) for name in ("diagnostics", "findings")}
        return tables


def _with_reference(rows: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    token = ["seed", "instance", "position"]
    reference = tests.loc[tests["metric"] == evidence.REFERENCE, [*token, "value"]]
    if reference.empty:
        return rows
    reference = reference.astype(dict.fromkeys(token, "int64")).rename(columns={"value": "reference_score"})
    return rows.merge(reference, "left", token)


def _attempted(panel: Panel, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    attempted = {
        method: np.zeros((len(panel.seeds), len(panel.starts)), dtype=bool) for method in panel.scores
    }
    texts = rows.loc[rows["instance"].isin(panel.instances), ["method", "seed", "instance"]].drop_duplicates()
    for method, own in texts[texts["method"].isin(attempted)].groupby("method"):
        places = (
            pd.Index(panel.seeds).get_indexer(own["seed"]),
            pd.Index(panel.instances).get_indexer(own["instance"]),
        )
        attempted[method][places] = True
    return attempted


def _models_from(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Accuracy on the explained texts, where no test set was scored."""
    if not (has(rows, "label") and has(rows, "predicted")):
        return []
    texts = rows.dropna(subset=["label", "predicted"]).drop_duplicates(["seed", "instance"])
    return [
        {"dataset": own["dataset"].iloc[0], "model": own["model"].iloc[0], "seed": seed}
        | classification_scores(
            *pd.factorize(np.concatenate([own["label"], own["predicted"]]))[0].reshape(2, -1)
        )
        for seed, own in texts.groupby("seed")
    ]


def _flag_failures(tables: dict[str, pd.DataFrame]) -> None:
    """Put each method's failed checks beside all of its numbers."""
    failed = (
        checks.failures(tables["checks"])
        .groupby(["dataset", "model", "method"])["check"]
        .agg(", ".join)
        .to_dict()
    )
    for name in ("bias", "distributions", "faithfulness", "gains", "cues", "examples"):
        keys = tables[name][["dataset", "model", "method"]].itertuples(index=False, name=None)
        tables[name]["failed_checks"] = pd.array([failed.get(key, "") for key in keys], dtype="str")
    pairs = tables["agreement"][["dataset", "model", "method_a", "method_b"]].itertuples(
        index=False, name=None
    )
    flags = [
        "; ".join(
            f"{m}: {failed[dataset, model, m]}"
            for m in dict.fromkeys(methods)
            if (dataset, model, m) in failed
        )
        for dataset, model, *methods in pairs
    ]
    tables["agreement"]["failed_checks"] = pd.array(flags, dtype="str")
