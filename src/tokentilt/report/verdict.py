"""The advice and the verdicts in plain words."""

from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis import entrants
from tokentilt.analysis.advice import Advice
from tokentilt.analysis.checks import CAUSES, MODEL_CHECKS, WEIGHT_CHECK
from tokentilt.analysis.dominance import dominant_word
from tokentilt.analysis.recommending import cells_of, options_of
from tokentilt.analysis.scorecard import failed_checks
from tokentilt.analysis.skew import Source
from tokentilt.analysis.verdicts import BIASED, CLEAN, INCONCLUSIVE, PREFERENCE
from tokentilt.methods import METHODS
from tokentilt.report.terminal import inert
from tokentilt.store.results import Tables

Row = dict[str, Any]

_BRIEF = 6  # the terminal shows this many verdicts of a large study
_WIDTH = 100


@dataclass(frozen=True)
class Finding:
    dataset: str
    model: str
    use: str  # what to use, or why nothing
    avoid: list[tuple[str, str]]  # each method, and the reason
    notes: list[str]
    code: str  # the line that applies the advice
    methods: list[Row]  # scorecard rows in order of advice, each with its `reason` and `seconds_per_text`

    def avoid_together(self) -> list[tuple[str, str]]:
        """Methods with the same reason share a line."""
        reasons = dict.fromkeys(reason for _, reason in self.avoid)
        return [(listing(name for name, own in self.avoid if own == reason), reason) for reason in reasons]


def findings(result: Tables) -> list[Finding]:
    return [
        _finding(result, dataset, model, card)
        for (dataset, model), card in result.scorecard.groupby(["dataset", "model"])
    ]


def listing(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _finding(result: Tables, dataset: str, model: str, card: pd.DataFrame) -> Finding:
    order = card["advice"].map(list(Advice).index)
    rows = (
        card.assign(order=order)
        .sort_values(["order", "best", "gain"], ascending=[True, False, False])
        .to_dict("records")
    )
    for row in rows:
        row["seconds_per_text"] = entrants.costs(cells_of(result, dataset, model, row["method"]))["seconds"]
        row["reason"], row["gist"] = _reason(row), _gist(row, result.about["analysis"].get("skew_margin", 0))
    checks = result.checks[(result.checks["dataset"] == dataset) & (result.checks["model"] == model)]
    advised = next((row for row in rows if row["advice"] == Advice.USE), None)
    use = _use(result, advised, rows) if advised else _why_none(rows, checks["expected"].any())
    avoid = [(row["method"], row["advice_reason"]) for row in rows if row["advice"] == Advice.AVOID]
    notes = _notes(rows, checks, advised)
    explainers = [row["method"] for row in rows if row["advice"] != Advice.CONTROL]
    if word := dominant_word(result, dataset, model, explainers):
        notes.append(str(word))
    notes += [result.about["budget"]] if result.about.get("budget") else []
    return Finding(dataset, model, use, avoid, notes, _code(result, advised) if advised else "", rows)


def _use(result: Tables, row: Row, rows: list[Row]) -> str:
    best = next(other for other in rows if other["best"])
    among = "Of the methods judged, use" if _named(rows, Advice.NOT_JUDGED) else "Use"
    sentences = [f"{among} {row['method']}{_settings(result, row)}{_cost(row)}.", row["advice_reason"]]
    if best is not row:
        sentences.append(f"The best at any cost is {best['method']}{_cost(best)}{_lead(result, best, row)}.")
    return " ".join([*sentences, _bias(row)])


def _settings(result: Tables, row: Row) -> str:
    settings = cells_of(result, row["dataset"], row["model"], row["method"])[0].get("settings", {})
    own = METHODS[settings["method"]].model_fields if settings.get("method") in METHODS else {}
    shown = {key: value for key, value in settings.items() if key in own and key != "target" and value}
    shown = shown or options_of(result, row["dataset"], row["model"], row["method"])
    shown.pop("method", None)
    return f" ({', '.join(f'{key}: {value}' for key, value in shown.items())})" if shown else ""


def _cost(row: Row) -> str:
    seconds = row["seconds_per_text"]
    if np.isnan(seconds):
        return ""
    amount = (
        f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s" if seconds >= 0.01 else "under 0.01 s"
    )
    return f", at {amount} a text"


def _lead(result: Tables, best: Row, advised: Row) -> str:
    pairs, names = result.comparisons.query("metric == 'gain'"), [best["method"], advised["method"]]
    pairs = pairs[(pairs["dataset"] == best["dataset"]) & (pairs["model"] == best["model"])]
    pair = pairs[pairs["method_a"].isin(names) & pairs["method_b"].isin(names)]
    clear = ((pair["ci_low"] > 0) | (pair["ci_high"] < 0)).any()
    return "; its lead is clear, but small" if clear else "; its lead may be chance"


def _bias(row: Row) -> str:
    if row["position"] == CLEAN:
        return f"No position bias was found in {row['method']}, on {row['n']} texts."
    if row["position"] == INCONCLUSIVE:
        return f"The test of {row['method']} for position bias is inconclusive: {row['position_detail']}."
    return f"The picks of {row['method']} show a position skew. {_whose(row)}".strip()


def _whose(row: Row) -> str:
    if row["skew_source"] == Source.UNKNOWN:
        return "Whether the method or the model causes it is not known."
    if np.isnan(row["own_skew"]):  # there is no skew, or the twin told whose it is
        return ""
    if row["skew_source"] == Source.MODEL:
        return "The skew is the model's own, and counts against no method."
    return f"It goes {100 * row['own_skew']:.0f} points beyond the model's own lean."


def _code(result: Tables, row: Row) -> str:
    methods = {row["method"]: options_of(result, row["dataset"], row["model"], row["method"])}
    # A prompt may be pages long, so the model's options stand by name.
    options = "".join(f", {name}={name}" for name in result.about.get("options", ()))
    return f"rows = tokentilt.explain(model, texts, methods={methods!r}{options})"


def _why_none(rows: list[Row], random_labels: bool) -> str:
    rows = [row for row in rows if row["advice"] != Advice.CONTROL]
    if not rows:
        return "Only the random control ran, so there is no method to judge."
    ran = [row for row in rows if row["n"] or row["failed_checks"]]
    for check in MODEL_CHECKS:
        if ran and all(check in failed_checks(row) for row in ran):
            return f"Trust none of these explanations: {CAUSES[check]} (failed check: {check})."
    if random_labels:
        return "No method is advised: the labels are random, so this dataset tests bias and not faithfulness."
    if all(np.isnan(row["gain"]) for row in rows):
        if any(not np.isnan(row["faithfulness"]) for row in rows):
            return "No method is advised, as this result lacks the tests behind advice. Run it again."
        return "No method is advised, as faithfulness was not measured."
    if best := next((row for row in rows if row["best"]), None):
        return (
            f"No method is advised yet, as rivals had too few texts. Of those judged, {best['method']} "
            f"is the most faithful{_cost(best)}."
        )
    if all(row["advice"] == Advice.NOT_JUDGED for row in rows):
        return "No method is advised yet: none had enough texts to be judged."
    if all(row["failed_checks"] for row in ran):
        return "No method is advised: each one that ran fails a check."
    if any(row["gain_low"] > 0 for row in rows):
        return "No method is advised: those that beat a random ranking are faulty or unsigned."
    if any(row["failed_checks"] for row in rows):
        return "No method is advised: of those that pass their checks, none clearly beats a random ranking."
    return "No method is advised: none is clearly more faithful than a random ranking."


def _named(rows: list[Row], advice: Advice) -> list[str]:
    return [row["method"] for row in rows if row["advice"] == advice]


def _notes(rows: list[Row], checks: pd.DataFrame, advised: Row | None) -> list[str]:
    notes = []
    if advised and (fine := _named(rows, Advice.FINE)):
        notes.append(f"Also fine: {listing(fine)}.")
    if unjudged := _named(rows, Advice.NOT_JUDGED):
        notes.append(f"{listing(unjudged)} {'is' if len(unjudged) == 1 else 'are'} not judged.")
    explainers = [row for row in rows if row["advice"] != Advice.CONTROL]
    if leaning := [row for row in explainers if row["skew_source"] == Source.MODEL]:
        places = dict.fromkeys(row["skew_place"] for row in leaning if row["skew_place"])
        notes.append(
            "The model itself leans on position. It shares the skew of "
            f"{listing(row['method'] for row in leaning)}"
            f"{f' at {listing(places)}' if places else ''}, which counts against no method."
        )
    skewed = [row for row in explainers if row["skew_source"] and row["skew_source"] != Source.MODEL]
    if unexplained := [row["method"] for row in skewed if row["advice"] == Advice.NOT_JUDGED]:
        notes.append(f"A position skew shows in {listing(unexplained)}.")
    unmoved = set(checks.loc[(checks["check"] == WEIGHT_CHECK) & ~checks["passed"], "method"])
    if names := [row["method"] for row in explainers if row["method"] in unmoved]:
        notes.append(f"The scores of {listing(names)} hardly change when the model's weights are randomised.")
    return notes


def _continued(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _reason(row: Row) -> str:
    parts = [row["advice_reason"]]
    if row["advice"] != Advice.AVOID:
        parts.append(entrants.check_fault(failed_checks(row)))
    if row["n"] and (not row["failed_checks"] or row["position"] != INCONCLUSIVE):
        parts += [f"Position ({row['position']}): {row['position_detail']}.", _whose(row)]
    if row["lexical"] in (BIASED, PREFERENCE):
        parts.append(f"Words ({row['lexical']}): {row['lexical_detail']}.")
    return " ".join(filter(None, parts))


def as_text(result: Tables, brief: bool = False) -> str:
    """With `brief`, the advice alone; otherwise each method's verdict too."""
    found = findings(result)
    paragraphs = [
        _paragraph(finding, brief, len(found) > 1) for finding in found[: _BRIEF if brief else None]
    ]
    if brief and len(found) > _BRIEF:
        paragraphs.append(f"The report has {len(found) - _BRIEF} more verdicts.")
    return "\n".join(map(inert, "\n\n".join(paragraphs).split("\n")))


def _paragraph(finding: Finding, brief: bool, one_of_several: bool) -> str:
    def item(text: str) -> str:
        return fill(text, _WIDTH, initial_indent="  ", subsequent_indent="      ")

    lines = [fill(f"{finding.model} on {finding.dataset}: {finding.use}", _WIDTH)]
    lines += [f"    {finding.code}"] if finding.code else []
    if not brief:
        lines += [
            item(f"{row['method']}: {row['advice']}. {row['reason']}" + f" Verdict: {row['verdict']}.")
            for row in finding.methods
        ]
    elif one_of_several and finding.avoid:
        lines.append(
            item(
                "Avoid "
                + listing(
                    f"{row['method']} ({row['gist']})"
                    for row in finding.methods
                    if row["advice"] == Advice.AVOID
                )
                + "."
            )
        )
    else:
        lines += [item(f"Avoid {names}: {_continued(reason)}") for names, reason in finding.avoid_together()]
    return "\n".join([*lines, *([item(" ".join(finding.notes))] if finding.notes else [])])


def _gist(row: Row, margin: float) -> str:
    """The weightiest reason to avoid a method, in a few words."""
    if row["failed_checks"]:
        return f"fails {row['failed_checks']}"
    if entrants.skew_fault(row, margin):
        return f"own skew on {row['skew_place']}"
    if row["lexical"] == BIASED:
        return "word bias"
    if row["signed"] == "no":
        return "unsigned"
    return "less faithful" if row["gain_low"] > 0 else "not clearly better than random"
