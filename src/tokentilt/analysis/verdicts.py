"""What the bias table says of one method: whether a skew shows, where, and whose it is."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis.resampling import LEVEL
from tokentilt.analysis.skew import Place, Source, whose
from tokentilt.config.study import Analysis
from tokentilt.core.roles import Roles
from tokentilt.core.units import LARGE

FAILS, BIASED, PREFERENCE = "fails checks", "biased", "preference"
CLEAN, INCONCLUSIVE, CONTROL = "no bias found", "inconclusive", "control"
# "No bias found" needs enough texts to catch a method that takes the first place in this share of them.
ENOUGH = 0.3
# Opposite skews in two classes cancel in the total, so classes get a second look, at a stricter level.
_CLASS_LEVEL = 0.01
FEWEST_PICKS = 3  # in a category, for a reason to name it

_TOKEN_AXES = ("position", "first_token", "last_token")
# The axes along which each design guarantees that position carries no information.
PROBED = {
    "artificial": _TOKEN_AXES,
    "cue": _TOKEN_AXES,
    "shuffled_words": _TOKEN_AXES,
    "shuffled_units": _TOKEN_AXES,
    "triples": ("sentence",),
    "shuffled_sentences": ("sentence",),
}


@dataclass(frozen=True)
class Context:
    """One dataset and model."""

    design: str
    algorithms: dict[str, str]  # of each method
    texts_per_unit: float  # of resampling
    unit_kind: str = "token"


Contexts = dict[tuple[str, str], Context]


@dataclass(frozen=True)
class _Test:
    finding: str
    detail: str
    numbers: dict[str, Any] = field(default_factory=lambda: {"n": 0})
    dataset: str = ""
    axes: tuple[str, ...] = ()
    subset: str = "all"
    place: Place | None = None


def rows_of(table: pd.DataFrame, dataset: str | None, model: str, method: str) -> pd.DataFrame:
    return table[(table["dataset"] == dataset) & (table["model"] == model) & (table["method"] == method)]


class Judge:
    def __init__(
        self, tables: dict[str, pd.DataFrame], contexts: Contexts, roles: Roles, settings: Analysis
    ) -> None:
        bias, shares, top_k = tables["bias"], tables["distributions"], settings.top_k[0]
        self.bias = bias[(bias["top_k"] == top_k) & (bias["metric"] == "agg")]
        self.shares, self.skew = shares[shares["top_k"] == top_k], tables["skew"]
        self.contexts, self.roles, self.margin = contexts, roles, settings.skew_margin

    def position(self, dataset: str, model: str, method: str) -> dict[str, Any]:
        natural = self._test(dataset, model, method, _TOKEN_AXES)
        probes = [
            self._test(name, model, method, PROBED[context.design])
            for name in (dataset, self.roles.probe_of(dataset) or "")
            if (context := self.contexts.get((name, model)))
            and context.design in PROBED
            and method in context.algorithms
        ]
        found = min(
            probes, key=lambda test: (BIASED, INCONCLUSIVE, CLEAN).index(test.finding), default=natural
        )
        finding, detail = found.finding, found.detail
        source = self._source(found, model, method) if finding == BIASED else {}
        if not probes and finding == BIASED:
            finding = PREFERENCE
            detail += "; this may be real signal, which a shuffle probe would tell"
        elif finding == BIASED:
            in_twin = self._in_twin(dataset, model, method)
            detail += ", where order carries no information" + {
                Source.METHOD: "; it survives in the position-blind twin, so it is the method's own",
                Source.MODEL: "; it is gone in the position-blind twin, so it comes from the model",
            }.get(in_twin, "")
            if source["skew_source"] == Source.UNKNOWN:
                source["skew_source"] = in_twin
        elif natural.finding == BIASED:
            detail += f"; in natural order {natural.detail}, which may be real signal"
        return {"position": finding, "position_detail": detail, **found.numbers, **source}

    def _source(self, test: _Test, model: str, method: str) -> dict[str, Any]:
        rows = rows_of(self.skew, test.dataset, model, method)
        axes = [*test.axes, "third"] if test.axes == _TOKEN_AXES else test.axes
        rows = rows[rows["axis"].isin(axes) & (rows["subset"] == test.subset)]
        return whose(rows, test.place, self.margin, self.contexts[test.dataset, model].unit_kind)

    def _in_twin(self, dataset: str, model: str, method: str) -> Source:
        twin = self.roles.twin_of(model) or ""
        if (dataset, twin) not in self.contexts or method not in self.contexts[dataset, twin].algorithms:
            return Source.UNKNOWN
        finding = self.position(dataset, twin, method)["position"]
        return {BIASED: Source.METHOD, CLEAN: Source.MODEL}.get(finding, Source.UNKNOWN)

    def lexical(self, dataset: str, model: str, method: str) -> dict[str, Any]:
        """A sentence has no word type, so there the question is whether its length draws the picks."""
        context = self.contexts[dataset, model]
        artificial = context.design == "artificial" and context.unit_kind not in LARGE
        axes = ("length",) if context.unit_kind in LARGE else ("word_class", "lexical")
        found = self._test(dataset, model, method, ("lexical",) if artificial else axes)
        finding = PREFERENCE if found.finding == BIASED and not artificial else found.finding
        return {"lexical": finding, "lexical_detail": "no skew shows" if finding == CLEAN else found.detail}

    def _test(self, dataset: str, model: str, method: str, axes: tuple[str, ...]) -> _Test:
        rows = rows_of(self.bias, dataset, model, method)
        rows = rows[rows["axis"].isin(axes) & rows["p_value"].notna()]
        rows, by_class = rows[rows["subset"] == "all"], rows[rows["subset"] != "all"]
        if rows.empty:
            return _Test(INCONCLUSIVE, "no text could be ranked")
        main = rows.iloc[np.argmin([axes.index(axis) for axis in rows["axis"]])]
        share = rows.loc[rows["axis"] != "last_token", "detectable_share"].min()
        numbers = {
            name: main[name] for name in ("axis", "value", "chance", "excess", "q_value", "detectable", "n")
        }
        test = _Test(INCONCLUSIVE, "", {**numbers, "detectable_share": share}, dataset, axes)
        skewed = rows[rows["p_value"] < LEVEL / len(axes)]
        in_class = by_class[
            (by_class["p_value"] * len(by_class) < _CLASS_LEVEL) & (by_class["q_value"] < LEVEL)
        ]
        if (skewed["q_value"] < LEVEL).any():
            place, detail = self._favourite(skewed[skewed["q_value"] < LEVEL])
            return replace(test, finding=BIASED, detail=detail, place=place)
        if len(in_class):
            clearest = in_class.nsmallest(1, "p_value")
            subset, (place, detail) = clearest["subset"].item(), self._favourite(clearest)
            return replace(
                test, finding=BIASED, detail=f"in class “{subset}”, {detail}", place=place, subset=subset
            )
        if len(skewed):
            return replace(test, detail="a skew shows, but this many tests could give it by chance")
        if share <= ENOUGH:
            detail = f"{main['n']} texts would have caught a method that puts the first place on top "
            detail += f"in {share:.0%} of them"
            detail += "" if np.isnan(main["detectable"]) else f", or a bias of {main['detectable']:.2f}"
            return replace(test, finding=CLEAN, detail=detail)
        return replace(test, detail=f"{main['n']} texts are too few to rule out a bias")

    def _favourite(self, skewed: pd.DataFrame) -> tuple[Place | None, str]:
        """The category that lies furthest outside its chance band, on more than a stray pick or two."""
        first = skewed.iloc[0]
        context = self.contexts[first["dataset"], first["model"]]
        units, kind = first["n"] / context.texts_per_unit, context.unit_kind
        shares = rows_of(self.shares, first["dataset"], first["model"], first["method"])
        complement = shares["axis"].isin(["first_token", "last_token"]) & (shares["category"] == "other")
        shares = shares[
            shares["axis"].isin(skewed["axis"]) & (shares["subset"] == first["subset"]) & ~complement
        ]
        above = (shares["share"] > shares["chance_high"] + 1e-9) & (
            shares["share"] * units >= FEWEST_PICKS - 1e-9
        )
        below = shares["share"] < shares["chance_low"] - 1e-9
        outside = shares[above | below]
        if outside.empty:
            return None, f"its top {kind}s are spread unlike chance, though no single category stands out"
        if (outside["axis"] == "word_class").any():  # says more than any one word does
            outside = outside[outside["axis"] == "word_class"]
        lead = (outside["share"] - outside["chance"]) / (
            outside["chance_high"] - outside["chance_low"] + 0.02
        )
        row = outside.iloc[int(np.argmax(lead if lead.max() > 0 else -lead))]
        place, only = (
            Place(row["axis"], row["category"], kind),
            "only " if row["share"] < row["chance"] else "",
        )
        share = f"{only}{row['share']:.0%} of its top {kind}s in {first['n']} texts"
        return place, f"{share} fall on {place} (chance {row['chance']:.0%})"
