"""From attribution rows to all the tables. Studies, audits and `analyse` share this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from itertools import product

import pandas as pd

from tokentilt.analysis import anova, caveats, checks, faithfulness, judging, seeds
from tokentilt.analysis.accuracy import scores_on_explained_texts
from tokentilt.analysis.advice import Candidate
from tokentilt.analysis.agreement import agreement_means
from tokentilt.analysis.annotations import add_q_values, flag_failed_checks
from tokentilt.analysis.axes import find_axes
from tokentilt.analysis.bias import bias_rows
from tokentilt.analysis.choice import Decision
from tokentilt.analysis.examples import example_rows
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.ranked import RankedMethods, rank_methods
from tokentilt.analysis.recommending import mean_passes, mean_seconds
from tokentilt.analysis.scorecard import Contest, Row, decide, failed_by_method, scorecard
from tokentilt.analysis.skew import leans, skew_rows
from tokentilt.analysis.verdicts import PROBED, Context, Contexts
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
from tokentilt.store.judges import JudgeRecord
from tokentilt.store.metadata import AnalysisRecord, Caveat, Metadata, RunMetadata
from tokentilt.store.records import CellRecord, MethodRecord, RowsMetadata
from tokentilt.store.results import Tables
from tokentilt.store.tables import COLUMNS, shaped


def analyse_rows(rows: pd.DataFrame, settings: Analysis) -> Tables:
    """Return all result tables for attribution rows that are already in memory.

    The metadata of the methods and cells, such as their settings, is read from `rows.attrs` if it is there.
    """
    recorded = RowsMetadata.of(rows)
    notes = list(recorded.notes)
    rows = complete(rows, notes)
    cells = [_cell_record(own, recorded) for _, own in rows.groupby(list(CELL))]
    designs = rows.groupby("dataset")["design"].first().to_dict() if has(rows, "design") else {}
    roles = recorded.roles or Roles.from_names(designs, set(rows["model"]))
    result = Reduction(settings, RunMetadata(cells=cells, notes=notes, roles=roles)).of([rows])
    result._rows = rows  # what `result.attributions` returns, as there is no folder to read them from
    return result


def _cell_record(rows: pd.DataFrame, recorded: RowsMetadata) -> CellRecord:
    """Return the metadata of the cell that these attribution `rows` belong to, with its counts of texts.

    It starts from what was `recorded` for the cell, or failing that for its method.
    """
    (names,) = rows.head(1)[list(CELL)].to_dict("records")
    of_method = recorded.methods.get(names["method"], MethodRecord())
    known = recorded.cells.get(tuple(names.values()), of_method)
    truncated = rows.loc[rows["truncated"].isin([True]), "instance"].nunique() if "truncated" in rows else 0
    counts = {"texts": rows["instance"].nunique(), "truncated": truncated}
    return CellRecord(**(dict(known) | names | counts))


class Reduction:
    """One analysis of a `run`. `models` are their test scores, and `tests` the evidence measured on them."""

    def __init__(
        self,
        settings: Analysis,
        run: RunMetadata,
        models: pd.DataFrame | None = None,
        tests: pd.DataFrame | None = None,
    ) -> None:
        """Start an analysis with empty tables, which are filled one dataset and model at a time.

        `models` has the models' test scores, and `tests` the evidence that was measured on them. Both are
        None where there are only attributions to analyse.
        """
        self.settings = settings
        self.run = run
        self.roles = run.roles
        self.notes = list(run.notes)
        self.tests = pd.DataFrame(tests).reindex(columns=evidence.SCHEMA.names)
        self.has_models = models is not None or tests is not None
        self.rows: dict[str, list[Row]] = defaultdict(list)  # the rows so far, by name of table
        self.rows["models"] = shaped("models", models).to_dict("records")
        # By dataset and model:
        self.contexts: Contexts = {}  # the design and the counts that the verdicts on bias need
        self.contests: dict[tuple[str, str], Contest] = {}  # the methods and gains that the advice needs
        self.diagnoses: dict[tuple[str, str], Diagnosis] = {}  # the diagnostics of the model
        self.judges: dict[str, dict[str, JudgeRecord]] = defaultdict(dict)  # for models that compare pairs
        self.caveats: dict[str, dict[str, list[Caveat]]] = defaultdict(dict)
        # By dataset:
        self.independent_texts: dict[str, int] = {}
        self.sizes: dict[str, int] = {}  # the tokens, or larger units, of a typical text
        self.pair_datasets: set[str] = set()  # those whose documents are pairs of texts
        # Picks beyond chance, for the analysis of variance. By dataset and axis, and then by model:
        self.residuals: dict[tuple[str, str], dict[str, anova.Residuals]] = defaultdict(dict)

    def of(self, parts: Iterable[pd.DataFrame]) -> Tables:
        """Analyse attributions, and return all result tables with their metadata.

        `parts` are read one at a time, so all rows of one dataset and model must be in the same part.
        """
        for rows in self._by_dataset_and_model(parts):
            ranked = self._add_methods(rows, advice_alone=False)
            self._add_to_metadata(ranked)
            self._add_measures(ranked)
            del ranked  # so that it does not take memory while the next part is read and ranked
        return Tables(**self._tables(), metadata=self._metadata())

    def _metadata(self) -> Metadata:
        """Return the result's metadata: that of the run, with this analysis's settings, notes and counts."""
        units = {context.unit_kind for context in self.contexts.values()}
        known = {name: getattr(self.run, name) for name in RunMetadata.model_fields}
        return Metadata(
            **(known | {"notes": self.notes}),
            version=__version__,
            date=date.today().isoformat(),
            analysis=AnalysisRecord(**self.settings.model_dump()),
            unit=units.pop() if len(units) == 1 else "unit",
            pair_datasets=sorted(self.pair_datasets),
            designs={dataset: context.design for (dataset, _), context in self.contexts.items()},
            units=self.independent_texts,
            sizes=self.sizes,
            judges=self.judges,
            caveats=self.caveats,
        )

    def advice_alone(self, rows: pd.DataFrame, earlier: Tables | None) -> tuple[Decision, dict[str, Row]]:
        """Return the advice on one dataset and model, and each method's row, without the slow tests of bias.

        The biases, and the checks on the shuffled control, are taken from an `earlier` analysis.
        """
        for own in self._by_dataset_and_model([rows]):
            self._add_methods(own, advice_alone=True)
        ((key, contest),) = self.contests.items()
        checked = shaped("checks", self.rows["checks"])
        biases = {}
        if earlier:
            on_control = earlier.checks[earlier.checks["dataset"].isin(self.roles.probes)]
            checked = pd.concat([checked, on_control])
            biases = earlier.scorecard.set_index("method").to_dict("index")
        failed = failed_by_method(checked, self.roles, *key)
        return decide(contest, failed, biases, self.settings.skew_margin)

    def _by_dataset_and_model(self, parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Validate attribution rows, and yield them for one dataset and model at a time.

        One that has only boundary tokens is skipped, unless those count. Raise an error if nothing is left.
        """
        is_any = False
        for part in parts:
            for _, rows in complete(part, self.notes).groupby(["dataset", "model"]):
                if self.settings.special or not rows["special"].all():
                    is_any = True
                    yield rows
        if not is_any:
            raise InputError("No text has scores to analyse. Give texts with at least one token that counts.")

    def _add_methods(self, rows: pd.DataFrame, advice_alone: bool) -> RankedMethods:
        """Rank and check the methods on one dataset and model, and return the rankings.

        What the verdicts and the advice need is stored in `self.contexts` and `self.contests`. `advice_alone`
        skips the agreement between different methods, which is slow and which the advice does not use.
        """
        ranked = rank_methods(rows, self.tests, self.settings, reruns_alone=advice_alone)
        panel = ranked.panel
        context = Context(panel.design, panel.algorithms, panel.independent(), panel.unit_kind)
        self.contexts[panel.dataset, panel.model] = context
        self.contests[panel.dataset, panel.model] = self._contest(ranked)
        return ranked

    def _add_to_metadata(self, ranked: RankedMethods) -> None:
        """Collect one dataset and model's metadata: counts of texts, caveats, and a judge's scores."""
        panel = ranked.panel
        self.independent_texts[panel.dataset] = len(set(panel.units))
        self.sizes[panel.dataset] = round(panel.lengths.mean())
        if panel.design not in SHUFFLED and (found := caveats.find_caveats(ranked.rows)):
            self.caveats[panel.dataset][panel.model] = found
            self.notes += [caveats.as_note(caveat).about(panel.model) for caveat in found]
        of_first_seed = ranked.tests[ranked.tests["seed"] == ranked.tests["seed"].min()]
        if judge := judging.measure_judge(of_first_seed, self.settings.resamples):
            self.judges[panel.dataset][panel.model] = judge

    def _add_measures(self, ranked: RankedMethods) -> None:
        """Add one dataset and model's rows to the tables of bias, agreement, faithfulness and examples.

        It also stores what later steps need: the biases under each seed, the picks by position for the
        model's diagnostics, and the input of the analysis of variance.
        """
        rows, tests, panel, rankings, agreement = ranked
        settings = self.settings
        draws = settings.resamples
        top_k = settings.top_k[0]
        context = self.contexts[panel.dataset, panel.model]
        contest = self.contests[panel.dataset, panel.model]
        axes = find_axes(panel, settings.bins)
        if "segment" in axes:
            self.pair_datasets.add(panel.dataset)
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
            "gains": list(contest.gains.all_rows()),
            "comparisons": list(contest.gains.all_comparisons()),
            "skew": list(skew_rows(panel, rankings, axes, top_k, distributions)),
            "examples": example_rows(panel, rows),
        }
        for name, records in found.items():
            self.rows[name] += [{"dataset": panel.dataset, "model": panel.model, **row} for row in records]
        # Only where position carries no information can a skew show that the model itself has a position
        # bias.
        if random_axes := PROBED.get(panel.design):
            self._diagnosis(panel, tests).add_leans(leans(panel, axes, top_k, "sentence" in random_axes))
        for ranks, axis in product(settings.rank_ranges, axes.values()):
            if residuals := anova.residuals(panel, rankings, axis, ranks):
                self.residuals[panel.dataset, axis.name + ranks.suffix][panel.model] = residuals

    def _contest(self, ranked: RankedMethods) -> Contest:
        """Return what the advice needs on one dataset and model: the methods with their costs and gains.

        This also runs the checks on each method and on the model, and adds them to the `checks` table.
        """
        panel = ranked.panel
        of_model = self._model_checks(panel, ranked.rows)
        contest = Contest(
            candidates=[],
            signed={},
            gains=ranked.gains(self.settings.resamples),
            random_labels=panel.design == "artificial",
            nothing_to_explain=self._diagnosis(panel, ranked.tests).leaves_nothing_to_explain,
            unit_kind=panel.unit_kind,
            of_possible=ranked.shares_of_best_possible(self.settings.resamples),
        )
        for method, rows in ranked.rows[ranked.rows["method"].isin(ranked.rankings)].groupby("method"):
            found = [*self._method_checks(ranked, method, rows, contest), *of_model]
            cell = {"dataset": panel.dataset, "model": panel.model, "method": method}
            self.rows["checks"] += [cell | check._asdict() for check in found]
            contest.candidates.append(self._candidate(panel, method, rows))
        # Methods that got no text at all are still listed, as not judged.
        contest.candidates += [Candidate(name, self.run.algorithm_of(name)) for name in self.run.unjudged]
        return contest

    def _method_checks(
        self, ranked: RankedMethods, method: str, rows: pd.DataFrame, contest: Contest
    ) -> list[checks.Check]:
        """Run and return the checks on one method, whose attributions are `rows`.

        Two more things are recorded: in `contest`, whether the method's scores are signed; and in the contest
        of the unshuffled dataset, which checks fail under some seeds only.
        """
        panel = ranked.panel
        tests = ranked.tests[ranked.tests["method"] == method]
        on_natural_texts = self.contests.get((self.roles.source_of(panel.dataset), panel.model), contest)
        beats_random = on_natural_texts.gains.over_random(method).low > 0
        contest.signed[method] = checks.is_signed(panel.algorithms[method], rows, tests)
        of_scores = checks.method_checks(panel, method, rows, ranked.rankings[method], ranked.agreement)
        # Ties and instability are excused if the method clearly beats a random ranking on the unshuffled
        # texts.
        found = [checks.beside_deletion_tests(check, beats_random) for check in of_scores]
        found += checks.sanity_checks(tests, contest.signed[method])
        in_some_seeds = on_natural_texts.failed_in_some_seeds.setdefault(method, [])
        in_some_seeds += [check.in_some_seeds for check in found]
        return found

    def _candidate(self, panel: Panel, method: str, rows: pd.DataFrame) -> Candidate:
        """Return a method as a candidate for the advice, with its cost and its count of independent texts."""
        cells = self.run.cells_of(panel.dataset, panel.model, method)
        is_explained = pd.Index(panel.instances).isin(rows["instance"])
        return Candidate(
            method,
            panel.algorithms[method],
            units=len(set(panel.units[is_explained])),
            passes=mean_passes(cells),
            seconds=mean_seconds(cells),
        )

    def _model_checks(self, panel: Panel, rows: pd.DataFrame) -> list[checks.Check]:
        """Return the checks on the model itself: that its head was trained, and that it learned its task.

        If the model has no test scores, its accuracy on the explained texts in `rows` is first added to the
        `models` table.
        """
        trained_on = self.roles.source_of(panel.dataset)
        if trained_on == panel.dataset and self._models(trained_on, panel.model).empty:
            families = pd.Series(panel.units, index=panel.instances)
            self.rows["models"] += scores_on_explained_texts(rows, families)
        context = self.contexts.get((trained_on, panel.model))
        design = context.design if context else "natural"
        is_unfinished = panel.model in self.roles.steps
        return list(checks.model_checks(self._models(trained_on, panel.model), design, is_unfinished))

    def _diagnosis(self, panel: Panel, tests: pd.DataFrame) -> Diagnosis:
        """Return the object that collects the diagnostics of a panel's model, creating it on first use.

        A shuffled control shares the object of the dataset that it shuffles, if that exists already.
        """
        for dataset in (self.roles.source_of(panel.dataset), panel.dataset):
            if (dataset, panel.model) in self.diagnoses:
                return self.diagnoses[dataset, panel.model]
        scores = self._models(self.roles.source_of(panel.dataset), panel.model)
        diagnosis = Diagnosis(panel, self.run, self.has_models, tests, scores, self.settings)
        self.diagnoses[panel.dataset, panel.model] = diagnosis
        return diagnosis

    def _models(self, dataset: str, model: str) -> pd.DataFrame:
        """Return one model's rows of the `models` table: one for each seed."""
        rows = [row for row in self.rows["models"] if row["dataset"] == dataset and row["model"] == model]
        return shaped("models", rows)

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Return all result tables by name, once every dataset and model has been added.

        This computes what needs all of them: the analysis of variance (`causes`), the q-values, the means of
        agreement, the scorecard and the diagnostics.
        """
        for (dataset, axis), models in self.residuals.items():
            # Leave out each order-blind control whose ordinary model is here too.
            seeing_order = [
                found for name, found in models.items() if self.roles.twins.get(name) not in models
            ]
            self.rows["causes"] += [
                {"dataset": dataset, "axis": axis, **row} for row in anova.split(seeing_order)
            ]
        tables = {name: shaped(name, self.rows[name]) for name in COLUMNS}
        add_q_values(tables["bias"])
        flag_failed_checks(tables)
        tables["agreement_means"] = self._agreement_means(tables["agreement"])
        card = shaped("scorecard", scorecard(tables, self.contexts, self.contests, self.roles, self.settings))
        for (dataset, model), diagnosis in self.diagnoses.items():
            methods = card[(card["dataset"] == dataset) & (card["model"] == model)]
            for name, rows in diagnosis.rows(methods).items():
                self.rows[name] += [{"dataset": dataset, "model": model, **row} for row in rows]
        tables |= {name: shaped(name, self.rows[name]) for name in ("diagnostics", "findings")}
        return tables | {"scorecard": card}

    def _agreement_means(self, agreement: pd.DataFrame) -> pd.DataFrame:
        """Return the table of mean Kendall tau between methods, over the datasets that are not shuffled."""
        shuffled = [dataset for (dataset, _), context in self.contexts.items() if context.design in SHUFFLED]
        taus = agreement[(agreement["measure"] == "kendall_tau") & ~agreement["dataset"].isin(shuffled)]
        return shaped("agreement_means", agreement_means(taus, self.pair_datasets))
