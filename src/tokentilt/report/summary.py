"""One dataset and model in a few plain lines, for the terminal and the page alike."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis import caveats
from tokentilt.analysis.advice import Advice, Code
from tokentilt.analysis.faithfulness import TOP_IS_MARKED
from tokentilt.analysis.recommending import cutting, mean_seconds, options_of
from tokentilt.analysis.verdicts import BIASED, PREFERENCE, PROBED
from tokentilt.config.request import RUNNER_UP
from tokentilt.core.diagnostics import Status
from tokentilt.report import diagnostics, judges, methods, terms
from tokentilt.report.methods import Group
from tokentilt.report.naming import run_title
from tokentilt.report.next_steps import NextSteps
from tokentilt.report.notes import in_words
from tokentilt.report.templating import listing, seconds
from tokentilt.report.terms import Terms
from tokentilt.store.results import Tables

Row = dict[str, Any]


class Summary:
    """The findings on one dataset and model, the methods to use and to avoid, and the next steps.

    `methods` are its rows of the scorecard, in the order of the advice. A property that gives a sentence
    gives an empty string where there is nothing to say.
    """

    def __init__(self, result: Tables, dataset: str, model: str) -> None:
        """Select one dataset and model from a result, and order its methods by their advice."""
        self.result = result
        self.metadata = result.metadata
        self.dataset = dataset
        self.model = model
        self.title = run_title(self.metadata, dataset, model)
        self.unit = self.metadata.unit
        self.design = self.metadata.designs[dataset]
        self.judge = self.metadata.judge_of(dataset, model)  # None unless it was tested as a judge of pairs
        self.methods = self._ranked_methods()
        self.advised = next(iter(self._with(Advice.USE)), None)  # the row of the method to use

    def _ranked_methods(self) -> list[Row]:
        """Return the scorecard's rows for this dataset and model, sorted by advice and then by gain.

        Each row gets `seconds_per_text`, and a `reason` that adds warnings and biases to the reason for its
        advice.
        """
        card = self._own(self.result.scorecard)
        card = card.assign(order=card["advice"].map(list(Advice).index))
        card = card.sort_values(["order", "kept", "gain"], ascending=[True, False, False])
        rows: list[Row] = card.to_dict("records")
        for row in rows:
            cells = self.metadata.cells_of(self.dataset, self.model, row["method"])
            row["seconds_per_text"] = mean_seconds(cells)
            row["reason"] = " ".join([row["advice_reason"], *self._limits_of(row), *methods.biases(row)])
        return rows

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table's rows on this dataset and model."""
        return table[(table["dataset"] == self.dataset) & (table["model"] == self.model)]

    def _with(self, advice: Advice) -> list[Row]:
        """Return the scorecard rows of the methods that have this advice."""
        return [row for row in self.methods if row["advice"] == advice]

    @cached_property
    def explains_answers(self) -> bool:
        """Whether what is explained is a language model's answer, and not a class or a score."""
        cells = self.metadata.cells_of(self.dataset, self.model)
        return any(cell.traits.has_answers for cell in cells)

    # The model

    @cached_property
    def diagnostics(self) -> list[Row]:
        """The tests of the model that apply, with the faults first and what is ruled out last."""
        rows = self._own(self.result.diagnostics).query("applies").to_dict("records")
        return sorted(rows, key=lambda row: list(Status).index(row["status"]))

    @property
    def not_applicable(self) -> list[Row]:
        """The tests that do not apply to this model."""
        return list(self._own(self.result.diagnostics).query("~applies").to_dict("records"))

    @property
    def faults(self) -> list[Row]:
        """The tests that found a fault."""
        return [row for row in self.diagnostics if row["status"] == Status.FOUND]

    def findings_of(self, fault: Row) -> list[Row]:
        """Return the rows of `findings` behind one of the `faults`."""
        findings = self._own(self.result.findings)
        return list(findings[findings["kind"] == fault["kind"]].to_dict("records"))

    @property
    def on_model(self) -> str:
        """A phrase on how many faults of the model were found and ruled out, or "" if no test applies."""
        return diagnostics.headline(self.diagnostics) if self.diagnostics else ""

    @property
    def as_judge(self) -> str:
        """A sentence on how the model did as a judge, which picks the better text of a pair, or else "".

        For a model that reads pairs but was not tested as a judge, it says how to run that test.
        """
        if self.judge:
            return judges.sentence(self.judge)
        can_be_run_again = self.metadata.limits_of(self.dataset, self.model) is not None
        cells = self.metadata.cells_of(self.dataset, self.model)
        has_classes = any(len(cell.classes) > 1 for cell in cells)
        could_be_judge = self.dataset in self.metadata.pair_datasets and has_classes
        return judges.UNTESTED if could_be_judge and can_be_run_again else ""

    @property
    def caveats(self) -> list[str]:
        """Sentences on the model's answers that are poor ones to explain, such as those that were cut off."""
        found = self.metadata.caveats_of(self.dataset, self.model)
        return [in_words(caveats.as_note(one)) for one in found]

    @property
    def requests(self) -> str:
        """A sentence on how many requests were sent to the model's server, or "" if it has none."""
        sent = self.metadata.requests.get(self.model)
        return "" if sent is None else f"Requests sent to the server: {sent:,}."

    # The methods

    @property
    def contrast(self) -> str:
        """A sentence saying that the methods explained a class against a foil, or "" if there was no foil."""
        if not (foil := cutting(self.result).get("foil")):
            return ""
        rival = "the runner-up" if foil == RUNNER_UP else f"“{foil}”"
        return f"All methods explained a class's log-odds against {rival}, and were tested on those."

    @property
    def use(self) -> list[str]:
        """Sentences on which method to use and why, or on why none is advised. The first can stand alone."""
        row = self.advised
        if row is None:
            has_random_labels = self.design == "artificial"
            return [methods.why_none_is_advised(self.methods, has_random_labels, self.metadata.out_of_time)]
        has_control = self.metadata.roles.shuffled_control_of(self.dataset) is not None
        position = methods.position_of_advised(row, has_random_order=has_control or self.design in PROBED)
        return [self._use_this(row), row["advice_reason"], *self._limits_of(row), position]

    def _use_this(self, row: Row) -> str:
        """Return a sentence such as "Use lime (provisional), at 2 s a text.", with the method's options."""
        options = options_of(self.result, self.dataset, self.model, row["method"])
        remarks = [f"{key}: {value}" for key, value in options.items() if key != "method"]
        if row["provisional"]:
            remarks.append("provisional")
        sentence = f"Use {row['method']}"
        if remarks:
            sentence += f" ({', '.join(remarks)})"
        if not np.isnan(row["seconds_per_text"]):
            sentence += f", at {seconds(row['seconds_per_text'])} per text"
        return f"{sentence}."

    def _limits_of(self, row: Row) -> Iterator[str]:
        """Yield warnings on how to read one method's scores, such as that they have no sign."""
        checks = self._own(self.result.checks)
        failed = set(checks.loc[(checks["method"] == row["method"]) & ~checks["passed"], "check"])
        return methods.limits_of_scores(row, failed, self.explains_answers)

    @property
    def fine(self) -> str:
        """A sentence that lists the methods whose advice is "fine", or "" if there are none.

        Each is followed by its share of the best method's gain, where that is known.
        """
        rows = self._with(Advice.FINE)
        if not rows:
            return ""
        if (
            self.advised and not self.advised["kept_n"]
        ):  # the shares are not those of the advised method's gain
            return f"Better than a random ranking: {listing(row['method'] for row in rows)}."
        names = [row["method"] + ("" if np.isnan(row["kept"]) else f" ({row['kept']:.0%})") for row in rows]
        opening = "Also fine" if self.advised else "Fine so far"
        if any(row["kept"] > 0 for row in rows):
            opening += ", with their share of the best method's faithfulness"
        return f"{opening}: {listing(names)}."

    @property
    def avoid(self) -> list[Group]:
        """The methods to avoid, in groups that share a reason."""
        return methods.grouped(self._with(Advice.AVOID))

    @property
    def not_judged(self) -> list[Group]:
        """The methods whose advice is "not judged", in groups that share a reason.

        A reason that the summary already gives for advising no method, such as a fault of the model, is left
        out.
        """
        already_told = {Code.MODEL_FAULT, Code.RANDOM_LABELS}
        if not self.advised:
            already_told.add(Code.UNMEASURED)
        rows = self._with(Advice.NOT_JUDGED)
        return methods.grouped([row for row in rows if row["advice_code"] not in already_told])

    @property
    def position_biases(self) -> str:
        """Sentences that name the methods which favour some positions or distances, or "" if there are none.

        It covers only methods without faithfulness tests, whose advice would otherwise say nothing about
        them.
        """
        unmeasured = [row for row in self.methods if row["advice_code"] == Code.UNMEASURED]
        favouring: dict[str, list[str]] = {}
        for row in unmeasured:
            if row["position"] in (BIASED, PREFERENCE):
                by_distance = row["skew_axis"] == "distance"
                places = "distances from the explained span" if by_distance else "positions in the text"
                favouring.setdefault(places, []).append(row["method"])
        return " ".join(
            f"The top {self.unit}s of {listing(names)} favour some {places}."
            for places, names in favouring.items()
        )

    @property
    def in_some_seeds(self) -> str:
        """A sentence on the methods' weaknesses that show under some seeds only, or "" if there are none."""
        claims = [f"{row['method']} {row['in_some_seeds']}" for row in self.methods if row["in_some_seeds"]]
        if not claims:
            return ""
        opening = "A weakness that shows under only some seeds does not count against a method"
        return f"{'. '.join([opening, *claims])}."

    @property
    def support(self) -> str:
        """A sentence on how often each method's top unit is one that the dataset marks as a rationale.

        It is "" unless a language model's answers were explained, and the dataset marks what supports them.
        """
        rows = self._own(self.result.faithfulness)
        rows = rows[rows["metric"] == TOP_IS_MARKED]
        if rows.empty or not self.explains_answers:
            return ""
        rows = rows.sort_values("value", ascending=False)
        counts = [f"{row.method} {row.value * row.n:.0f} of {row.n}" for row in rows.itertuples()]
        return (
            f"Texts in which the top {self.unit} is one that is marked as support, where chance is "
            f"{rows['chance'].mean():.0%}: {listing(counts)}. The model need not have used the marked ones."
        )

    # The whole

    def lines(self, with_methods: bool) -> Iterator[str]:
        """Yield the lines of the text summary that stand between the diagnostics and the next steps.

        They give any caveats, the method to use, and the advice on the others. With `with_methods`, each
        method gets a line with its full reason; otherwise methods with the same advice and reason share a
        line.
        """
        yield from filter(None, [self.as_judge, *self.caveats, self.contrast])
        yield " ".join(self.use)
        if with_methods:
            for row in self.methods:
                yield f"{row['method']}: {row['advice']}. {row['reason']} Verdict: {row['verdict']}."
        else:
            yield from filter(None, [self.fine, self.position_biases])
            yield from (f"Avoid {group}" for group in self.avoid)
            yield from (f"Not judged, {group}" for group in self.not_judged)
        yield from filter(None, [self.in_some_seeds, self.support, self.requests])

    def terms(self, brief: bool) -> Terms:
        """Return which technical terms, such as "faithful", the text summary uses and must define.

        A `brief` summary gives the full reason for the advised method only, and short reasons for the others.
        """
        used = Terms.NONE
        for row in self.methods:
            if row is self.advised or not brief:
                used |= terms.in_reason(row)
                if {row["position"], row["lexical"]} & {BIASED, PREFERENCE}:
                    used |= Terms.TOP_TOKENS
            else:
                used |= terms.in_gist(row)
        if self.in_some_seeds or self.design == "artificial":
            used |= terms.OF_FAITHFULNESS
        return used

    @cached_property
    def next(self) -> NextSteps:
        """What the reader should do next."""
        return NextSteps(self.metadata, self.dataset, self.model, self.diagnostics, self.methods)

    @property
    def code(self) -> str:
        """The line of Python that applies the advised method, or "" if none is advised.

        The model's options are written as variables, as in `prompt=prompt`, since their values may be long.
        Only `unit`, `windows` and `foil` are written with their values.
        """
        if self.advised is None:
            return ""
        name = self.advised["method"]
        argument = {name: options_of(self.result, self.dataset, self.model, name)}
        values = {option: option for option in self.metadata.options}
        values |= {option: repr(value) for option, value in cutting(self.result).items()}
        options = "".join(f", {option}={value}" for option, value in values.items())
        call = "tokentilt.cite" if self.explains_answers else "rows = tokentilt.explain"
        return f"{call}(model, texts, methods={argument!r}{options})"


def summaries(result: Tables) -> list[Summary]:
    """Return a summary for each dataset and model of a result, in the order of their names.

    Checkpoints that were kept during a training come last, in the order of their steps.
    """
    runs = result.scorecard[["dataset", "model"]].drop_duplicates()
    steps = runs["model"].map(result.metadata.roles.steps).fillna(-1)
    runs = runs.assign(step=steps).sort_values(["step", "dataset", "model"]).drop(columns="step")
    return [Summary(result, dataset, model) for dataset, model in runs.itertuples(index=False)]
