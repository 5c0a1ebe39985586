"""The figures that a result has. None is drawn until it is asked for."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis.advice import FLOOR, SURELY_KEEPS, Code
from tokentilt.analysis.agreement import CAVEAT
from tokentilt.analysis.resampling import LEVEL
from tokentilt.analysis.verdicts import FEWEST_PICKS
from tokentilt.core.ranks import RankRange
from tokentilt.core.units import worded
from tokentilt.report.cells import FAILED
from tokentilt.report.figures.canvas import Picture
from tokentilt.report.figures.cost import faithfulness_and_cost
from tokentilt.report.figures.grid import grid
from tokentilt.report.figures.strips import Strip, strips
from tokentilt.report.figures.training import training_pictures
from tokentilt.report.glossary import GAIN_INTERVAL
from tokentilt.report.naming import run_title
from tokentilt.report.summary import Summary
from tokentilt.store.results import Tables
from tokentilt.store.tables import of_ranks

PLACE_AXES = {
    "position": "position in the text",
    "third": "part of the text",
    "sentence": "position of the sentence",
    "segment": "text of the pair",
    "distance": "distance from the explained span",
}
WORD_AXES = {"word_class": "kind of word", "lexical": "word", "length": "length within the text"}
_AXES = PLACE_AXES | WORD_AXES
_ENDS = {"first_token": "first", "last_token": "last"}
_FEW_WORDS = 20  # a vocabulary up to this size is drawn whole
_WORDS = 6  # of a larger one, so many of those furthest above chance are drawn
_CLASSES = 6
_KEYS = ["dataset", "model", "axis", "subset"]
_FAILED_NOTE = f"{FAILED} marks a method that failed a check."
_DISTRIBUTION_READING = (
    "A bar is the share of the top tokens that fall there, in n texts. The red line is what a random ranking "
    "would give, and 95% of random rankings stay in the grey band. So among 20 bars, one outside it is to be "
    f"expected. {_FAILED_NOTE}"
)
_LEAN_READING = (
    "A diamond shows the model's position bias: how often its Shapley values, which treat all positions "
    "alike, put the top token there in the same texts. The black line shows how far a method's noise could "
    "pull that share towards chance. If a bar's blue interval misses both, the method adds a bias of its "
    "own. An orange bar is a reason to avoid its method. An arrowhead marks an interval that goes on."
)
_GAIN_READING = (
    "Faithfulness is how much more the prediction depends on a method's top tokens than on random ones. "
    f"{{measure}} A line is a {GAIN_INTERVAL}. On the right are the seconds for a text, and the number of "
    "independent texts."
)
_SHARES = (
    "Each point is a share of the best method's faithfulness, on the texts that both explained. A method "
    f"is to be avoided if its whole interval is under {FLOOR:.0%}. Advice is provisional while the interval "
    f"reaches below {SURELY_KEEPS:.0%}."
)


def pictures(result: Tables, runs: list[Summary]) -> list[Picture]:
    """Return all the figures of a result, none of them drawn yet."""
    catalogue, *of_other_ranks = (
        _Catalogue(result, runs, ranks) for ranks in result.metadata.analysis.rank_ranges
    )
    return [
        *(picture for summary in runs for picture in _faithfulness(summary)),
        *catalogue.leans(),
        *catalogue.distributions(),
        *catalogue.cues(),
        *catalogue.agreement(),
        *catalogue.consistency(),
        *(picture for other in of_other_ranks for picture in (*other.distributions(), *other.consistency())),
        *training_pictures(result),
    ]


def _faithfulness(summary: Summary) -> Iterator[Picture]:
    """Yield the figure of the methods' faithfulness and cost, for one dataset and model.

    It shows each method's share of the best gain, or the gains themselves where no method clearly beats a
    random ranking. Nothing is yielded if faithfulness was not measured, or if the labels are random.
    """
    rows = pd.DataFrame(summary.methods).query("advice != 'control'")
    column = "kept" if rows["kept"].notna().any() else "gain"
    points = rows.assign(value=rows[column], low=rows[f"{column}_low"], high=rows[f"{column}_high"])
    points = points.assign(texts=rows[f"{column}_independent_n"]).dropna(subset="value")
    if len(points) and summary.design != "artificial":
        # `bars` are the thresholds of the advice, which the figure marks.
        measure, bars = (
            ("share of the best faithfulness", (FLOOR, SURELY_KEEPS))
            if column == "kept"
            else ("faithfulness", ())
        )
        reading = _GAIN_READING.format(measure=_SHARES if bars else "Each is on the method's own texts.")
        reading = worded(reading, summary.unit)
        draw = partial(faithfulness_and_cost, points, measure, bars)
        title = f"{summary.title}: faithfulness and cost"
        yield Picture("faithfulness", (summary.dataset, summary.model), title, reading, draw)


def _from_one(categories: pd.Series) -> pd.Series:
    """Return the categories with positions counted from 1, where the tables count them from 0."""
    return categories.map(lambda name: str(int(name) + 1) if name.isdigit() else name)


def _bars(rows: pd.DataFrame, axis: str, ends: bool, unit: str) -> pd.DataFrame:
    """Return one method's rows on one axis, as the bars of a chart with their labels in `category`.

    The table's own category is kept in `stored`. With `ends`, a bar for the first and for the last token is
    put on either side, unless the bars are single positions, which show those tokens already.
    """
    rows = rows.assign(stored=rows["category"])
    bars = rows[rows["axis"] == axis]
    if axis == "position":
        bars = bars.assign(category=_from_one(bars["category"]))
    if not ends or (len(bars) and bars["category"].iloc[0].isdigit()):
        return bars
    first, last = (rows[(rows["axis"] == end) & (rows["category"] == name)] for end, name in _ENDS.items())
    if axis == "third":
        first, bars, last = (
            part.assign(category=part["category"] + " " + name)
            for part, name in ((first, unit), (bars, "third"), (last, unit))
        )
    return pd.concat([first, bars, last])


def _favourite_words(bars: pd.DataFrame, picks: int) -> pd.DataFrame:
    """Return the bars of the few most favoured words, among those with at least `FEWEST_PICKS` picks.

    `bars` come with the most favoured word first, and `picks` is the total number of picks. The chance band
    is dropped: it is valid for a word that is chosen in advance, and not for the most extreme of many.
    """
    often = bars[bars["share"] * picks >= FEWEST_PICKS - 1e-9]
    return often.head(_WORDS).drop(columns=["chance_low", "chance_high"])


def _with_blame(bars: pd.DataFrame, row: dict[str, Any]) -> pd.DataFrame:
    """Add a `blamed` column, true for the bar whose position bias is the reason to avoid the method.

    `row` is the method's row of the scorecard. The count of texts must match too, so that the same place is
    not marked in a figure of other texts.
    """
    is_place = (bars["axis"] == row["skew_axis"]) & (bars["stored"] == row["skew_category"])
    is_cited = is_place & (bars["n"] == row["own_skew_n"])
    return bars.assign(blamed=is_cited & (row["advice_code"] == Code.OWN_SKEW))


def _places(shown: dict[str, Strip]) -> dict[str, set[tuple[str, str]]]:
    """Return for each method the (axis, category) of every bar in its chart."""
    return {
        method: set(zip(strip.bars["axis"], strip.bars["stored"], strict=True))
        for method, strip in shown.items()
    }


def _flagged(text: str, failed_checks: str) -> str:
    """Return the text, with a dagger after it if `failed_checks` names any check."""
    return text + FAILED if failed_checks else text


class _Catalogue:
    def __init__(self, result: Tables, runs: list[Summary], ranks: RankRange) -> None:
        """Keep what the figures on one range of `ranks` need. `runs` are the result's summaries."""
        self.result = result
        self.roles = result.metadata.roles
        self.unit = result.metadata.unit
        self.ranks = ranks
        # The scorecard's rows by dataset and model, and then by method, in the order of the advice.
        self.cards = {(one.dataset, one.model): {row["method"]: row for row in one.methods} for one in runs}
        self.bias = of_ranks(result.bias, ranks)
        self.tests = self.bias[self.bias["metric"] == "agg"]  # Bias-agg: the picks against chance

    def _by_method(self, part: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """Split a table's rows on one dataset and model by method, in the order of the advice.

        Yield each method's name, its label (with a dagger if it failed a check) and its rows.
        """
        dataset, model = part.iloc[0][["dataset", "model"]]
        groups = dict(list(part.groupby("method")))
        for method, row in self.cards[self.roles.source_of(dataset), model].items():
            if method in groups:
                yield method, _flagged(method, row["failed_checks"]), groups[method]

    def _top_tokens_title(self, dataset: str, model: str, subset: str) -> str:
        """Return the start of a title, such as "bert on reviews, class pos: each method's top token"."""
        picks = self.ranks.in_words(self.unit)
        of_class = "" if subset == "all" else f", class {subset}"
        return f"{self._title(dataset, model)}{of_class}: each method's {picks}"

    def _title(self, dataset: str, model: str) -> str:
        """Return the title of one model on one dataset, such as "my-model on reviews.csv"."""
        return run_title(self.result.metadata, dataset, model)

    def _significant_biases(self) -> pd.DataFrame:
        """Return the significant rows of the bias table, with the first and last token as "position".

        A row on a single class is kept only for position or sentence, and only if the method shows no such
        bias on all texts together.
        """
        tests = self.tests[self.tests["q_value"] < LEVEL].replace({"axis": dict.fromkeys(_ENDS, "position")})
        whole = tests["subset"] == "all"
        overall = whole.groupby([tests[key] for key in ("dataset", "model", "axis", "method")]).transform(
            "any"
        )
        return tests[whole | (~overall & tests["axis"].isin(["position", "sentence"]))]

    def distributions(self) -> Iterator[Picture]:
        """Yield bar charts of where each method's top tokens fall, for each dataset, model and axis.

        A single class gets its own figure only if there are few classes, and then only for sentence position
        or where a bias shows in that class. A shuffled control gets only the figures by position and by
        sentence.
        """
        table = of_ranks(self.result.distributions, self.ranks)
        tests = self.tests.set_index([*_KEYS, "method"]).to_dict("index")
        significant = set(self._significant_biases()[_KEYS].itertuples(index=False, name=None))
        classes = table.groupby("dataset")["subset"].nunique() - 1
        for (dataset, model, subset), part in table.groupby(["dataset", "model", "subset"], sort=False):
            for axis in (axis for axis in _AXES if axis in set(part["axis"])):
                key = (dataset, model, axis, subset)
                # As in Kamp et al.'s figure 4, sentence position is always drawn by class.
                by_class = classes[dataset] <= _CLASSES and (axis == "sentence" or key in significant)
                repeats = dataset in self.roles.probes and axis not in ("position", "sentence", "distance")
                if repeats or not (subset == "all" or by_class):
                    continue
                shown = {}
                for method, name, rows in self._by_method(part):
                    test = tests.get((*key, method))
                    bars = _bars(rows, axis, axis == "position", self.unit)
                    if axis == "lexical" and len(bars) > _FEW_WORDS:
                        bars = _favourite_words(bars, test["n"] * (self.ranks.last - self.ranks.first + 1))
                    if len(bars):
                        note = f"bias {test['value']:.2f}, chance {test['chance']:.2f}, "
                        shown[method] = Strip(name, test["n"], note, bars)
                title = f"{self._top_tokens_title(dataset, model, subset)}, by {_AXES[axis]}"
                ends = any(strip.bars["axis"].isin(_ENDS).any() for strip in shown.values())
                across = _AXES[axis] + (f", and its first and last {self.unit}" if ends else "")
                draw = partial(strips, [*shown.values()], f"share of top {self.unit}s", across)
                if shown:
                    # No verdict rests on a further range, so no claim may link to its figures.
                    kind = "ranks" if self.ranks.suffix else "distribution"
                    key = (dataset, model, axis + self.ranks.suffix, subset)
                    yield Picture(
                        kind, key, title, worded(_DISTRIBUTION_READING, self.unit), draw, _places(shown)
                    )

    def leans(self) -> Iterator[Picture]:
        """Yield the figures that set each method's position bias beside that of the model's Shapley values.

        A figure is by sentence, by third of the text or by position, for all texts or for one class. It is
        made where a method has a significant bias there, or where it shows a place that a finding on the
        model names. The figure by thirds on all texts is always made, unless a shuffled control has that
        figure instead.
        """
        table = self.result.skew
        reference = table["reference"]
        table = table.assign(low=reference + table["ci_low"], high=reference + table["ci_high"])
        significant = self._significant_biases().groupby(_KEYS)["method"].agg(set).to_dict()
        for (dataset, model, subset), part in table.groupby(["dataset", "model", "subset"], sort=False):
            has_control = self.roles.shuffled_control_of(dataset) in set(
                table.loc[table["model"] == model, "dataset"]
            )
            card = self.cards[self.roles.source_of(dataset), model]
            leans = self.result.findings.query("kind == 'position' and model == @model")
            leans = leans[leans["dataset"] == self.roles.source_of(dataset)]
            leaning = set(zip(leans["axis"], leans["category"], strict=True))
            for axis in ("sentence", "third", "position", "distance"):
                tested = "position" if axis == "third" else axis
                biased = significant.get((dataset, model, tested, subset), set())
                shown = {
                    method: Strip(name, bars["n"].max(), "", _with_blame(bars, card[method]))
                    for method, name, rows in self._by_method(part)
                    if len(bars := _bars(rows, axis, axis == "third", self.unit))
                    and (subset == "all" or method in biased)
                }
                is_cited = subset == "all" and any(leaning & places for places in _places(shown).values())
                if shown and (biased or is_cited or ((axis, subset) == ("third", "all") and not has_control)):
                    opening = self._top_tokens_title(dataset, model, subset)
                    title = f"{opening} beside the model's Shapley values, by {_AXES[axis]}"
                    labels = (f"share of top {self.unit}s", _AXES[axis], "interval of the share")
                    draw = partial(strips, [*shown.values()], *labels)
                    key = (dataset, model, axis, subset)
                    yield Picture("lean", key, title, worded(_LEAN_READING, self.unit), draw, _places(shown))

    def cues(self) -> Iterator[Picture]:
        """Yield a figure of how often a method's top token is the planted cue, by the cue's position.

        The cue is the word that decides the label in a dataset that is built for this test. There is a figure
        for each such dataset and model.
        """
        table = self.result.cues.rename(columns={"value": "share", "ci_low": "low", "ci_high": "high"})
        table = table[table["cue_position"] != "all"].assign(category=lambda t: _from_one(t["cue_position"]))
        reading = f"A method that finds the cue wherever it stands has full bars throughout. {_FAILED_NOTE}"
        for key, part in table.groupby(["dataset", "model"]):
            shown = [Strip(name, rows["n"].sum(), "", rows) for _, name, rows in self._by_method(part)]
            title = f"{self._title(*key)}: how often the top {self.unit} is the planted cue, by its position"
            draw = partial(strips, shown, "share of cues found", "position of the cue", "95% interval")
            yield Picture("cues", key, title, reading, draw)

    def agreement(self) -> Iterator[Picture]:
        """Yield a heat map of Kendall tau between methods, for each model and each unshuffled dataset."""
        table = self.result.agreement.dropna(subset="value")
        table = table[(table["measure"] == "kendall_tau") & ~table["dataset"].isin(self.roles.probes)]
        reading = (
            f"Kendall tau is 1 for the same ranking of a text's {self.unit}s, and 0 by chance; n counts the "
            "explanations compared. Grey: related methods, the control, and a method against its own "
            f"second run. {_FAILED_NOTE} {CAVEAT}"
        )
        for key, part in table.groupby(["dataset", "model"]):
            grey = part["pair"].isin(["related", "control", "stability"])
            cells = _cells(part, part["method_b"], part["method_a"], part["value"].mask(grey), "n={n}")
            title = f"{self._title(*key)}: agreement between methods"
            yield Picture(
                "agreement", key, title, reading, partial(grid, cells, "PuOr", (-1, 1), "Kendall tau")
            )

    def consistency(self) -> Iterator[Picture]:
        """Yield for each axis a heat map of Bias-cons: how much picks change with the model's seed."""
        table = self.bias.dropna(subset="value")
        table = table[(table["metric"] == "cons") & (table["subset"] == "all") & table["axis"].isin(_AXES)]
        reading = (
            "How far apart a method's top tokens lie between models that differ only in their seed. Chance "
            f"is in brackets, n counts texts, and the colour is the distance beyond chance. {_FAILED_NOTE}"
        )
        for axis, part in table.groupby("axis", sort=False):
            excess = part["value"] - part["chance"]
            runs = part["model"] + " on " + part["dataset"]
            cells = _cells(part, runs, part["method"], excess, "({chance:.2f})\nn={n}")
            limits = (0, max(0.2, np.ceil(excess.max() * 10) / 10))
            draw = partial(grid, cells, "Blues", limits, "Bias-cons beyond chance")
            title = f"Bias-cons of the {self.ranks.in_words(self.unit)}, by {_AXES[axis]}"
            yield Picture("consistency", (axis + self.ranks.suffix,), title, reading, draw)


def _cells(part: pd.DataFrame, row: Any, column: Any, shade: Any, small: str) -> pd.DataFrame:
    """Return the entries of a heat map: a row, a column, a text and a shade for each row of `part`.

    `row`, `column` and `shade` are series that align with `part`. The text is the row's `value`, above a line
    for which the format string `small` is filled from the row's columns.
    """
    text = []
    for record in part.to_dict("records"):
        value = _flagged(f"{record['value']:z.2f}", record["failed_checks"])
        text.append(f"{value}\n{small.format(**record)}")
    return pd.DataFrame({"row": row, "column": column, "text": text, "shade": shade})
