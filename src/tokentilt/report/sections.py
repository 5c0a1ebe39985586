"""All that the page shows of one dataset and model, and of the dataset's shuffled control."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis.advice import Advice, Code
from tokentilt.analysis.checks import CLASS_CHECK, WEIGHT_CHECK
from tokentilt.analysis.examples import disputed
from tokentilt.analysis.reasons import failed_checks
from tokentilt.core.units import worded
from tokentilt.report import effects, glossary, record
from tokentilt.report.figures.canvas import Picture
from tokentilt.report.figures.catalogue import WORD_AXES
from tokentilt.report.shown import Explanation, ShownText, pieces, task_of, tells_sign, title_of
from tokentilt.report.summary import Summary
from tokentilt.store.records import MethodRecord
from tokentilt.store.results import Tables

Row = dict[str, Any]

_SANITY_CHECKS = (CLASS_CHECK, WEIGHT_CHECK)


class Section:
    def __init__(self, result: Tables, summary: Summary, pictures: list[Picture], anchor: str) -> None:
        """Collect what the report's template shows for the dataset and model of one `summary`.

        `pictures` are all figures of the result, and `anchor` is the section's HTML id.
        """
        self.result = result
        self.summary = summary
        self.anchor = anchor
        self.title = summary.title
        roles = result.metadata.roles
        self.shuffled_control = roles.shuffled_control_of(summary.dataset)
        # If this model is an order-blind control, the name of the model that it is the control for.
        self.order_blind_control_for = roles.twins.get(summary.model)
        # The pictures of the shuffled control come first, since the verdict on position rests on them.
        self._datasets = [name for name in (self.shuffled_control, summary.dataset) if name is not None]
        self._pictures = [
            p for name in self._datasets for p in pictures if p.key[:2] == (name, summary.model)
        ]
        self._cells = {cell.method: cell for cell in result.metadata.cells_of(summary.dataset, summary.model)}
        # Sentences on how many texts were explained.
        self.explained = record.explained(result, summary.dataset, summary.model)
        self.explained_shuffled = ""
        if self.shuffled_control:
            self.explained_shuffled = record.explained(result, self.shuffled_control, summary.model)
        self._output_range = effects.output_range(self._own(result.examples))
        checks = self._own(result.checks)
        controls = [row["method"] for row in summary.methods if row["advice"] == Advice.CONTROL]
        # Random scores are meant to ignore the class and the weights.
        self.checks = checks[~(checks["method"].isin(controls) & checks["check"].isin(_SANITY_CHECKS))]
        self.methods = {row["method"]: self._described(row) for row in summary.methods}

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of this model, on this dataset and on its shuffled control."""
        return table[table["dataset"].isin(self._datasets) & (table["model"] == self.summary.model)]

    def rows(self, table: str, **wanted: str) -> list[Row]:
        """Return this section's rows of the result table named `table` that have the `wanted` values."""
        own = self._own(getattr(self.result, table))
        return [row for row in own.to_dict("records") if wanted.items() <= row.items()]

    def design(self, dataset: str) -> str:
        """Return the report's description of a dataset's design, such as natural or shuffled texts."""
        design = self.result.metadata.designs[dataset]
        described = glossary.DESIGNS.get(design, "")
        # Only these two descriptions depend on the unit, for which "token" in them is replaced.
        return worded(described, self.summary.unit) if design in ("natural", "shuffled_units") else described

    def pictures(self, *kinds: str) -> list[Picture]:
        """Return the figures of these kinds, in the order of the kinds."""
        return [picture for kind in kinds for picture in self._pictures if picture.kind == kind]

    @cached_property
    def place_pictures(self) -> list[Picture]:
        """The figures of where in a text the top tokens fall. A figure's `key[2]` is its axis."""
        return [p for p in self.pictures("lean", "distribution") if p.key[2] not in WORD_AXES]

    @cached_property
    def word_pictures(self) -> list[Picture]:
        """The figures of top tokens by word, class of word or length. A figure's `key[2]` is its axis."""
        return [p for p in self.pictures("distribution") if p.key[2] in WORD_AXES]

    @property
    def advised(self) -> Row | None:
        """The scorecard row of the method to use, or None if no method is advised."""
        return next((row for row in self.methods.values() if row["advice"] == Advice.USE), None)

    def _record(self, method: str) -> MethodRecord:
        """Return a method's stored metadata, such as its settings. It is empty if the method got no text."""
        return self._cells.get(method, MethodRecord())

    def _described(self, row: Row) -> Row:
        """Return a scorecard row with what the page adds: a description, the checks, a figure and links.

        `failed` names the checks that count against the method, and `not_passed` any others that it did not
        pass. `passed` is a count.
        """
        method: str = row["method"]
        checks = self.checks[(self.checks["method"] == method) & ~self.checks["expected"]]
        own = checks[checks["dataset"] == self.summary.dataset]
        failed = failed_checks(row)
        place = self._place_picture(row) if row["skew_source"] else self._picture_of_bias(row)
        algorithm = self._record(method).settings.get("method", method)
        return row | {
            "about": glossary.about_method(algorithm, self.summary.unit),
            "failed": failed,
            "passed": len(set(own.loc[own["passed"], "check"]) - set(failed)),
            "not_passed": [name for name in own.loc[~own["passed"], "check"] if name not in failed],
            "place_picture": self._picture_of_bias(row),
            "links": dict(self._links(row, place)),
        }

    def _place_picture(self, row: Row) -> Picture | None:
        """Return the figure that best shows a scorecard row's position bias, or None if none has its method.

        Among figures of the right class and place, one that also shows the model's own bias is preferred if
        the row names the bias's cause.
        """

        def fit(picture: Picture) -> tuple[bool, ...]:
            """Return a sort key for how well a figure fits the row: by class, place, axis and then kind."""
            _, _, axis, subset = picture.key
            return (
                row["skew_class"] == subset,
                (row["skew_axis"], row["skew_category"]) in picture.places[row["method"]],
                (axis == "sentence") == (row["axis"] == "sentence"),
                (picture.kind == "lean") == bool(row["skew_source"]),
                subset == "all",
            )

        return max((p for p in self.place_pictures if row["method"] in p.places), key=fit, default=None)

    def _picture_of_bias(self, row: Row) -> Picture | None:
        """Return the figure of the very texts and axis behind a scorecard row's position bias, if any."""
        tests = self.rows("bias", method=row["method"], axis=row["axis"], metric="agg", subset="all")
        keys = [
            (test["dataset"], test["model"], test["axis"], "all")
            for test in tests
            if (test["n"], test["value"]) == (row["n"], row["value"])
        ]
        return next((picture for picture in self.pictures("distribution") if picture.key in keys), None)

    def _links(self, row: Row, place: Picture | None) -> Iterator[tuple[str, str]]:
        """Yield the label and the HTML anchor of each link to the evidence for a method's advice.

        `row` is the method's row of the scorecard, and `place` the figure of its top tokens' positions, if
        any.
        """
        code = row["advice_code"]
        if code == Code.FAILED_CHECK or (code == Code.UNCODED and row["failed_checks"]):
            yield "the checks", f"{self.anchor}-checks"
        elif code == Code.WORD_BIAS:
            yield from (
                ("which words it favours", p.name) for p in self.word_pictures if p.key[2] == "lexical"
            )
        elif code != Code.OWN_SKEW and pd.notna(row["gain"]):
            yield from (("faithfulness", picture.name) for picture in self.pictures("faithfulness"))
        if place and (row["advice"] == Advice.USE or code == Code.OWN_SKEW):
            yield f"where its top {self.summary.unit}s fall", place.name

    def picture_of(self, fault: Row) -> Picture | None:
        """Return the figure for a row of `diagnostics`, or None. Only a model's position bias has a figure.

        It shows a place that the diagnostic's findings name, on the very texts that they rest on.
        """
        named = {(row["axis"], row["category"], row["n"]) for row in self.summary.findings_of(fault)}
        for row in self.rows("skew", subset="all"):
            if (row["axis"], row["category"], row["independent_n"]) in named:
                for picture in self.pictures("lean"):
                    has_place = (row["axis"], row["category"]) in picture.places.get(row["method"], ())
                    if has_place and (picture.key[0], picture.key[3]) == (row["dataset"], "all"):
                        return picture
        return None

    @cached_property
    def comparisons(self) -> list[Row]:
        """Each method's gain less that of the most faithful one, on the texts that both explain."""
        best = next((name for name, row in self.methods.items() if row["best"]), None)
        found = []
        for row in self.rows("comparisons", metric="gain"):
            if row["method_a"] == best:
                # Swap the two methods, so that the best is always `method_b`.
                turned = {
                    "difference": -row["difference"],
                    "ci_low": -row["ci_high"],
                    "ci_high": -row["ci_low"],
                }
                found.append(row | turned | {"method_a": row["method_b"], "method_b": best})
            elif row["method_b"] == best:
                found.append(row)
        return sorted(found, key=lambda row: -row["difference"])

    @property
    def unmeasured(self) -> list[str]:
        """The methods, other than the random control, that have checks but none for numerical noise."""
        measured = set(self.checks.loc[self.checks["check"] == "numerical_noise", "method"])
        judged = {name for name, row in self.methods.items() if row["advice"] != Advice.CONTROL}
        return sorted(judged & set(self.checks["method"]) - measured)

    @cached_property
    def examples(self) -> list[tuple[ShownText, bool]]:
        """The example texts, each with a coloured line for every method, and with a flag for disagreement.

        The flag is true if no token is the top one for more than half of the methods, without the random
        control.
        """
        table = self._own(self.result.examples)
        table = table[table["dataset"] == self.summary.dataset]
        signed = {
            method: tells_sign(own["algorithm"].iloc[0], self._record(method).settings, own["score"])
            or self.methods[method]["signed"] == "yes"
            for method, own in table.groupby("method")
        }
        examples = []
        for instance, part in table.groupby("instance", sort=False):
            groups = dict(list(part.groupby("method")))
            shown = {name: groups[name] for name in self.methods if name in groups}
            explanations = [self._explanation(own, signed[name]) for name, own in shown.items()]
            first = part.iloc[0]
            text = ShownText(
                title_of(instance, first["id"]),
                first["predicted"],
                first["label"],
                explanations,
                probability=first["predicted_probability"],
            )
            if len(self._record(first["method"]).classes) > 2:
                text = replace(text, **first[["runner_up", "runner_up_probability"]])
            scored = part[part["method"].map(lambda name: self.methods[name]["advice"] != Advice.CONTROL)]
            scored = scored.dropna(subset="score")
            by_place = scored.pivot(index="method", columns="place", values="score").fillna(-np.inf)
            examples.append((text, disputed(by_place.to_numpy())))
        return examples

    def _explanation(self, rows: pd.DataFrame, signed: bool) -> Explanation:
        """Return one method's coloured line of an example text, from its rows of the `examples` table.

        `signed` says whether the method's scores distinguish evidence for a class from evidence against it.
        """
        first = rows.iloc[0]
        settings = self._record(first["method"]).settings
        return Explanation(
            method=first["method"],
            about="",
            signed=signed,
            target=first["target"],
            probability=first["probability"],
            pieces=pieces(rows["surface"], rows["score"], first["scale"], rows["place"]),
            failed_checks=first["failed_checks"],
            head=settings.get("head", ""),
            unit=self.summary.unit,
            of_answer=self.summary.explains_answers,
            task=task_of(settings),
            foil=first["foil"],
            intensity=effects.intensity(rows, settings, self._output_range),
        )
