"""All that the page shows of one dataset and model, and of the dataset's probe."""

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
from tokentilt.core.roles import Roles
from tokentilt.core.units import worded
from tokentilt.diagnostics.position import Position
from tokentilt.report import glossary, record
from tokentilt.report.figures.canvas import Picture
from tokentilt.report.figures.catalogue import WORD_AXES
from tokentilt.report.shown import Explanation, ShownText, pieces, tells_sign, title_of
from tokentilt.report.summary import Summary
from tokentilt.store.results import Tables

Row = dict[str, Any]

_SANITY_CHECKS = (CLASS_CHECK, WEIGHT_CHECK)


class Section:
    def __init__(self, result: Tables, summary: Summary, pictures: list[Picture], anchor: str) -> None:
        self.result, self.summary, self.anchor = result, summary, anchor
        self.title = summary.title
        roles = Roles.of(result.about)
        self.probe, self.twin_of = roles.probe_of(summary.dataset), roles.twins.get(summary.model)
        self._datasets = [name for name in (self.probe, summary.dataset) if name is not None]
        # The probe's come first, since they decide.
        self._pictures = [
            p for name in self._datasets for p in pictures if p.key[:2] == (name, summary.model)
        ]
        cells = [cell for cell in result.about["cells"] if cell["model"] == summary.model]
        self._cells = {cell["method"]: cell for cell in cells if cell["dataset"] == summary.dataset}
        self.explained = record.explained(result, summary.dataset, summary.model)
        self.probed = record.explained(result, self.probe, summary.model) if self.probe else ""
        checks = self._own(result.checks)
        controls = [row["method"] for row in summary.methods if row["advice"] == Advice.CONTROL]
        # Random scores are meant to ignore the class and the weights.
        self.checks = checks[~(checks["method"].isin(controls) & checks["check"].isin(_SANITY_CHECKS))]
        self.methods = {row["method"]: self._described(row) for row in summary.methods}

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["dataset"].isin(self._datasets) & (table["model"] == self.summary.model)]

    def rows(self, table: str, **wanted: str) -> list[Row]:
        own = self._own(getattr(self.result, table))
        return [row for row in own.to_dict("records") if wanted.items() <= row.items()]

    def design(self, dataset: str) -> str:
        design = self.result.about["designs"][dataset]
        described = glossary.DESIGNS.get(design, "")
        return worded(described, self.summary.unit) if design in ("natural", "shuffled_units") else described

    def pictures(self, *kinds: str) -> list[Picture]:
        return [picture for kind in kinds for picture in self._pictures if picture.kind == kind]

    @cached_property
    def place_pictures(self) -> list[Picture]:
        return [p for p in self.pictures("lean", "distribution") if p.key[2] not in WORD_AXES]

    @cached_property
    def word_pictures(self) -> list[Picture]:
        return [p for p in self.pictures("distribution") if p.key[2] in WORD_AXES]

    @property
    def advised(self) -> Row | None:
        return next((row for row in self.methods.values() if row["advice"] == Advice.USE), None)

    def _settings(self, method: str) -> Row:
        return dict(self._cells.get(method, {}).get("settings", {}))

    def _described(self, row: Row) -> Row:
        """A scorecard row, with what its method does, its checks, and where the evidence for it is."""
        method: str = row["method"]
        checks = self.checks[(self.checks["method"] == method) & ~self.checks["expected"]]
        own = checks[checks["dataset"] == self.summary.dataset]
        failed = failed_checks(row)
        place = self._place_picture(row)
        return row | {
            "about": glossary.about_method(self._settings(method).get("method", method), self.summary.unit),
            "failed": failed,
            "passed": len(set(own.loc[own["passed"], "check"]) - set(failed)),
            "not_passed": [name for name in own.loc[~own["passed"], "check"] if name not in failed],
            "place_picture": place,
            "links": dict(self._links(row, place)),
        }

    def _place_picture(self, row: Row) -> Picture | None:
        """The picture of the place that the scorecard names, with the model's lean if there is one."""

        def fit(picture: Picture) -> tuple[bool, ...]:
            _, _, axis, subset = picture.key
            return (
                row["position_detail"].startswith(f"in class “{subset}”"),
                row["skew_place"] in picture.places[row["method"]],
                (axis == "sentence") == (row["axis"] == "sentence"),
                (picture.kind == "lean") == bool(row["skew_source"]),
                subset == "all",
            )

        return max((p for p in self.place_pictures if row["method"] in p.places), key=fit, default=None)

    def _links(self, row: Row, place: Picture | None) -> Iterator[tuple[str, str]]:
        """The evidence for the reason that the advice gives."""
        code = row["advice_code"]
        if code == Code.FAILED_CHECK or (row["failed_checks"] and not code):
            yield "the checks", f"{self.anchor}-checks"
        elif code == Code.WORD_BIAS:
            yield from (
                ("which words it favours", p.name) for p in self.word_pictures if p.key[2] == "lexical"
            )
        elif code != Code.OWN_SKEW and pd.notna(row["gain"]):
            yield from (("faithfulness", picture.name) for picture in self.pictures("faithfulness"))
        if place and (row["advice"] == Advice.USE or code == Code.OWN_SKEW):
            yield f"where its top {self.summary.unit}s fall", place.name

    def findings_of(self, fault: Row) -> list[str]:
        """Return a fault's findings in words. Their remedy is left to the next steps."""
        rows = self.rows("findings", kind=fault["kind"])
        return [row["detail"].removesuffix(f" {fault['remedy']}") for row in rows] or [fault["reason"]]

    def picture_of(self, fault: Row) -> Picture | None:
        """Return the picture of a fault. Only a lean on a position has one."""
        named = {row["subject"] for row in self.rows("findings", kind=fault["kind"])}
        leans = (picture for picture in self.pictures("lean") if picture.key[3] == "all")
        showing = (p for p in leans if any(named & set(places) for places in p.places.values()))
        return next(showing, None) if fault["kind"] == Position.kind else None

    @cached_property
    def comparisons(self) -> list[Row]:
        """Each method's gain less that of the most faithful one, on the texts that both explain."""
        best = next((name for name, row in self.methods.items() if row["best"]), None)
        found = []
        for row in self.rows("comparisons", metric="gain"):
            if row["method_a"] == best:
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
        """The methods whose rounding error cannot be told."""
        measured = set(self.checks.loc[self.checks["check"] == "numerical_noise", "method"])
        judged = {name for name, row in self.methods.items() if row["advice"] != Advice.CONTROL}
        return sorted(judged & set(self.checks["method"]) - measured)

    @cached_property
    def examples(self) -> list[tuple[ShownText, bool]]:
        """Each text, and whether the methods disagree on it."""
        table = self._own(self.result.examples)
        table = table[table["dataset"] == self.summary.dataset]
        signed = {
            method: tells_sign(self._algorithm(own), self._settings(method), own["score"])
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
                title_of(instance, first["id"]), first["predicted"], first["label"], explanations
            )
            if len(self._cells.get(first["method"], {}).get("classes", ())) > 2:
                text = replace(text, **first[["runner_up", "runner_up_probability"]])
            scored = part[part["method"].map(lambda name: self.methods[name]["advice"] != Advice.CONTROL)]
            scored = scored.dropna(subset="score")  # an earlier release's examples all start at place 0
            scored = scored.assign(place=scored["place"].fillna(scored.groupby("method").cumcount()))
            by_place = scored.pivot(index="method", columns="place", values="score").fillna(-np.inf)
            examples.append((text, disputed(by_place.to_numpy())))
        return examples

    def _algorithm(self, rows: pd.DataFrame) -> str:
        first = rows.iloc[0]
        return str(first["algorithm"] or self._settings(first["method"]).get("method", first["method"]))

    def _explanation(self, rows: pd.DataFrame, signed: bool) -> Explanation:
        first = rows.iloc[0]
        target = first["target"]
        if not first["algorithm"] and target.isdigit():  # format version 1 stored the class's number
            classes = dict(enumerate(self._cells.get(first["method"], {}).get("classes", ())))
            target = classes.get(int(target), f"class {target}")
        shown = pieces(rows["surface"], rows["score"], first["scale"], rows["place"])
        head = self._settings(first["method"]).get("head", "")
        return Explanation(
            first["method"],
            "",
            signed,
            target,
            first["probability"],
            shown,
            first["failed_checks"],
            head,
            self.summary.unit,
            self.summary.explains_answers,
            first["foil"],
        )
