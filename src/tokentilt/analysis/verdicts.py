"""What the bias table says of one method: whether a skew shows, where, and whose it is."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis.places import Place
from tokentilt.analysis.resampling import LEVEL
from tokentilt.analysis.seeds import CHANCE, BySeed
from tokentilt.analysis.skew import Source, whose
from tokentilt.config.study import Analysis
from tokentilt.core.roles import Roles
from tokentilt.core.texts import counted_texts
from tokentilt.core.units import LARGE

FAILS = "fails checks"
BIASED = "biased"
PREFERENCE = "preference"
CLEAN = "no bias found"
INCONCLUSIVE = "inconclusive"
CONTROL = "control"
# "No bias found" needs enough texts to catch a method that takes the first place in this share of them.
ENOUGH = 0.3
# Opposite skews in two classes cancel in the total, so classes get a second look, at a stricter level.
_CLASS_LEVEL = 0.01
FEWEST_PICKS = 3  # in a category, for a reason to name it

_TOKEN_AXES = ("position", "first_token", "last_token", "distance")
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
    independent: dict[tuple[str, str], int]  # by method and subset: the texts that count in intervals
    unit_kind: str = "token"
    by_seed: BySeed = field(default_factory=lambda: BySeed([]))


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
    in_some_seeds: str = ""  # a skew that does not hold across seeds


def rows_of(table: pd.DataFrame, dataset: str | None, model: str, method: str) -> pd.DataFrame:
    """Return the rows of a table for one dataset, model and method."""
    return table[(table["dataset"] == dataset) & (table["model"] == model) & (table["method"] == method)]


class BiasVerdicts:
    """Draws from the tables of bias each method's verdicts, as columns of the scorecard."""

    def __init__(
        self, tables: dict[str, pd.DataFrame], contexts: Contexts, roles: Roles, settings: Analysis
    ) -> None:
        """Keep the tables and settings that verdicts need. Only the settings' first `top_k` is judged."""
        bias = tables["bias"]
        shares = tables["distributions"]
        top_k = settings.top_k[0]
        # The tests of Bias-agg, which compares the spread of a method's picks with that of random picks.
        self.bias = bias[(bias["top_k"] == top_k) & (bias["metric"] == "agg")]
        self.shares = shares[shares["top_k"] == top_k]  # the share of picks in each category
        self.skew = tables["skew"]  # the methods' picks beside the reference's
        self.contexts = contexts
        self.roles = roles
        self.margin = settings.skew_margin  # the least skew beyond the model's that counts

    def position(self, dataset: str, model: str, method: str) -> dict[str, Any]:
        """Return the scorecard's columns on a method's position bias: the verdict, its wording and its cause.

        The verdict comes from texts in random order, in this dataset or in its shuffled control. Without such
        texts a skew is only called a preference, since position may carry real information.
        """
        natural = self._test(dataset, model, method, _TOKEN_AXES)
        in_random_order = [
            self._test(name, model, method, PROBED[context.design])
            for name in (dataset, self.roles.shuffled_control_of(dataset) or "")
            if (context := self.contexts.get((name, model)))
            and context.design in PROBED
            and method in context.algorithms
        ]
        # Take the worst outcome.
        found = min(
            in_random_order,
            key=lambda test: (BIASED, INCONCLUSIVE, CLEAN).index(test.finding),
            default=natural,
        )
        finding = found.finding
        detail = found.detail
        source = self._source(found, model, method) if finding == BIASED else {}
        if "skew_row" in source and not _is_of_place(source["skew_row"], found.place):
            detail = self._skew_in_words(source["skew_row"])  # so that one place is named throughout
        if not in_random_order and finding == BIASED:
            finding = PREFERENCE
            detail += "; this may be real signal, which a shuffled control would tell"
        elif finding == BIASED:
            by_control = self._source_by_order_blind_control(dataset, model, method)
            detail += ", where order carries no information" + {
                Source.METHOD: "; it remains in the order-blind control, so it is the method's own",
                Source.MODEL: "; it is gone in the order-blind control, so it comes from the model",
            }.get(by_control, "")
            # The order-blind control names the cause only where the reference gave no sign of it.
            if source["skew_source"] == Source.UNKNOWN and "in_some_seeds" not in source:
                source["skew_source"] = by_control
        elif natural.finding == BIASED:
            detail += f"; in natural order {natural.detail}, which may be real signal"
        row = {"position": finding, "position_detail": detail, "in_some_seeds": found.in_some_seeds}
        row["skew_class"] = "" if found.subset == "all" else found.subset
        return row | found.numbers | source

    def _source(self, test: _Test, model: str, method: str) -> dict[str, Any]:
        """Return the columns that say whether the bias that `test` found is the method's or the model's.

        They come from comparing the method's picks with the reference's, on the same axes and texts.
        """
        rows = rows_of(self.skew, test.dataset, model, method)
        axes = [*test.axes, "third"] if "position" in test.axes else test.axes
        rows = rows[rows["axis"].isin(axes) & (rows["subset"] == test.subset)]
        context = self.contexts[test.dataset, model]
        return whose(rows, test.place, self.margin, context.unit_kind, context.by_seed)

    def _skew_in_words(self, row: pd.Series) -> str:
        """Return a clause on the share of a method's top tokens at the place of one row of the skew table."""
        kind = self.contexts[row["dataset"], row["model"]].unit_kind
        return _share_in_words(row, kind, counted_texts(row["n"], row["independent_n"]))

    def _source_by_order_blind_control(self, dataset: str, model: str, method: str) -> Source:
        """Return the cause of a position bias, from the same method's verdict on the order-blind control.

        A bias that stays on that model is the method's, and one that goes is the model's. The cause is
        unknown if the method did not run on such a control, or if its verdict there is unclear.
        """
        control = self.roles.order_blind_control_of(model) or ""
        if (dataset, control) not in self.contexts or method not in self.contexts[
            dataset, control
        ].algorithms:
            return Source.UNKNOWN
        finding = self.position(dataset, control, method)["position"]
        return {BIASED: Source.METHOD, CLEAN: Source.MODEL}.get(finding, Source.UNKNOWN)

    def lexical(self, dataset: str, model: str, method: str) -> dict[str, Any]:
        """Return the scorecard's columns on whether a method favours some words or classes of words.

        For sentences and larger units, their length is tested instead. A skew is a bias only for words in an
        artificial dataset, whose labels are random. Elsewhere it may be real signal, and is called a
        preference.
        """
        context = self.contexts[dataset, model]
        artificial = context.design == "artificial" and context.unit_kind not in LARGE
        axes = ("length",) if context.unit_kind in LARGE else ("word_class", "lexical")
        found = self._test(dataset, model, method, ("lexical",) if artificial else axes)
        finding = PREFERENCE if found.finding == BIASED and not artificial else found.finding
        detail = "no bias shows" if finding == CLEAN else found.detail
        in_some_seeds = found.in_some_seeds if artificial else ""  # a mere preference is no fault anyway
        row = {"lexical": finding, "lexical_detail": detail, "in_some_seeds": in_some_seeds}
        return row | (self._source_of_words(found, model, method) if finding == BIASED else {})

    def _source_of_words(self, test: _Test, model: str, method: str) -> dict[str, Any]:
        """Return the columns on whether the lexical bias that `test` found is the method's or the model's.

        A model can favour some words even after training on random labels, so the method is compared with the
        reference. It is blamed only if it goes beyond the reference by at least `self.margin`.
        """
        found = self._source(test, model, method)
        source = found["skew_source"]
        if source == Source.METHOD and found["own_skew"] < self.margin:
            source = Source.UNKNOWN
        row = {"lexical_source": source, "in_some_seeds": found.get("in_some_seeds", "")}
        if "skew_row" in found:
            place = found["skew_row"]
            shares = self._skew_in_words(place)
            row["lexical_detail"] = (
                f"{shares}, and {place['reference']:.0%} by the model's own Shapley values"
            )
        return row

    def _test(self, dataset: str, model: str, method: str, axes: tuple[str, ...]) -> _Test:
        """Judge whether a method's top tokens are spread unlike chance along any of these axes.

        The outcome is "biased" if a skew is significant, in all texts or in one class, and holds across
        seeds. It is "no bias found" if none shows and there were enough texts to detect one, and otherwise
        "inconclusive".
        """
        rows = rows_of(self.bias, dataset, model, method)
        axes = tuple(axis for axis in axes if axis != "distance" or axis in set(rows["axis"]))
        rows = rows[rows["axis"].isin(axes) & rows["p_value"].notna()]
        by_class = rows[rows["subset"] != "all"]
        rows = rows[rows["subset"] == "all"]
        if rows.empty:
            return _Test(INCONCLUSIVE, "no text could be ranked")
        # The numbers that are reported are those of the first of `axes` that has a test.
        main = rows.iloc[np.argmin([axes.index(axis) for axis in rows["axis"]])]
        # The test's power: in what share of texts a method must pick the first place, for that to be
        # detected.
        share = rows.loc[~rows["axis"].isin(["last_token", "distance"]), "detectable_share"].min()
        numbers = {
            name: main[name] for name in ("axis", "value", "chance", "excess", "q_value", "detectable", "n")
        }
        numbers["independent_n"] = self.contexts[dataset, model].independent[method, "all"]
        texts = counted_texts(main["n"], numbers["independent_n"])
        test = _Test(INCONCLUSIVE, "", {**numbers, "detectable_share": share}, dataset, axes)
        skewed = rows[rows["p_value"] < LEVEL / len(axes)]
        in_class = by_class[
            (by_class["p_value"] * len(by_class) < _CLASS_LEVEL) & (by_class["q_value"] < LEVEL)
        ]
        # What stays significant after the correction for all tests: in all texts, and in the clearest class.
        clear = (skewed[skewed["q_value"] < LEVEL], in_class.nsmallest(1, "p_value"))
        if skews := [self._skew(test, rows) for rows in clear if len(rows)]:
            return next((skew for skew in skews if skew.finding == BIASED), skews[0])
        if len(skewed):
            return replace(test, detail="a bias shows, but this many tests could give it by chance")
        if share <= ENOUGH:
            detail = f"{texts} would have caught a bias "
            detail += "" if np.isnan(main["detectable"]) else f"of {main['detectable']:.2f} out of 1, or one "
            detail += f"that affects {share:.0%} of the texts"
            return replace(test, finding=CLEAN, detail=detail)
        return replace(test, detail=f"{texts} are too few to rule out a bias")

    def _skew(self, test: _Test, skewed: pd.DataFrame) -> _Test:
        """Return `test` with the outcome for a skew that is significant with all seeds pooled.

        `skewed` are the significant rows of the bias table. The result names the place that stands out most,
        among those that hold across seeds if there are any. It is "biased" only if that place holds across
        seeds.
        """
        first = skewed.iloc[0]
        context = self.contexts[first["dataset"], first["model"]]
        subset = first["subset"]
        kind = context.unit_kind
        independent = context.independent[first["method"], subset]
        shares = rows_of(self.shares, first["dataset"], first["model"], first["method"])
        shares = shares[shares["axis"].isin(skewed["axis"]) & (shares["subset"] == subset)]
        places, stand_out = _by_lead(shares, independent)
        # The strongest place is tested alone. The others are corrected for how many places are tried.
        replications = [
            context.by_seed.replication(
                row, CHANCE, row["share"] > row["chance"], len(places) if order else 1
            )
            for order, row in enumerate(places)
        ]
        index = next((index for index, one in enumerate(replications) if one.holds), 0)
        row = places[index]
        replication = replications[index]
        place = Place(row["axis"], row["category"], kind)
        test = replace(test, subset=subset)
        detail = _share_in_words(row, kind, counted_texts(first["n"], independent))
        if not replication.holds:
            claim = f"{'favours' if row['share'] > row['chance'] else 'shuns'} {place} {replication}"
            detail += f", but the seeds do not confirm that: it shows {replication}"
            return replace(test, detail=detail, in_some_seeds=claim)
        if stand_out:
            return replace(test, finding=BIASED, detail=detail, place=place)
        detail = f"its top {kind}s are spread unlike chance, though no single category stands out"
        return replace(test, finding=BIASED, detail=_in_class(subset) + detail)


def _by_lead(shares: pd.DataFrame, independent: int) -> tuple[list[dict[str, Any]], bool]:
    """Return the categories that a method picks more or less often than chance allows, and whether any is.

    `shares` are rows of `distributions`, and `independent` is the number of independent texts. Favoured
    categories come first, by their distance from chance, and need `FEWEST_PICKS` picks. If no category lies
    outside its chance band, the list has only the first in that order, and the flag is False.
    """
    is_complement = shares["axis"].isin(["first_token", "last_token"]) & (shares["category"] == "other")
    shares = shares[~is_complement]
    # The distance from chance, in widths of the chance band. The 0.02 guards against a band without width.
    lead = (shares["share"] - shares["chance"]) / (shares["chance_high"] - shares["chance_low"] + 0.02)
    shares = shares.assign(is_favoured=lead > 0, size=lead.abs())
    shares = shares.sort_values(["is_favoured", "size"], ascending=False, kind="stable")
    is_picked = shares["share"] * independent >= FEWEST_PICKS - 1e-9
    above = (shares["share"] > shares["chance_high"] + 1e-9) & is_picked
    outside = shares[above | (shares["share"] < shares["chance_low"] - 1e-9)]
    if outside.empty:
        return shares[:1].to_dict("records"), False
    if (outside["axis"] == "word_class").any():  # a class of words tells more than a single word
        outside = outside[outside["axis"] == "word_class"]
    return outside.to_dict("records"), True


def _is_of_place(row: pd.Series, place: Place | None) -> bool:
    """Tell whether a row of the skew table is the one on this place."""
    return place is not None and (row["axis"], row["category"]) == (place.axis, place.category)


def _in_class(subset: str) -> str:
    """Return the opening "in class “x”, " for a claim about one class, or "" if `subset` is "all"."""
    return "" if subset == "all" else f"in class “{subset}”, "


def _share_in_words(row: Any, kind: str, texts: str) -> str:
    """Return a clause such as "40% of its top tokens in 96 texts fall on the first token (chance 5%)".

    `row` has the place and both shares, `kind` is the unit, and `texts` is the count of texts in words.
    """
    only = "only " if row["share"] < row["chance"] else ""
    place = Place(row["axis"], row["category"], kind)
    share = f"{only}{row['share']:.0%} of its top {kind}s in {texts}"
    return f"{_in_class(row['subset'])}{share} fall on {place} (chance {row['chance']:.0%})"
