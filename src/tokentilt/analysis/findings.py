"""What is wrong with the model itself, from the experiments of `run/examining.py` and from the reference."""

import math
from collections.abc import Iterator
from enum import StrEnum
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.axes import Axis
from tokentilt.analysis.judging import SIDES, Facts, judge_facts
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.skew import Place, models_lean
from tokentilt.analysis.verdicts import PROBED
from tokentilt.config.study import Analysis
from tokentilt.readers.rows import has
from tokentilt.store import evidence

Row = dict[str, Any]

NEARLY_ALWAYS = 0.9  # of the texts get one class
MANY_TEXTS = 0.05  # the share that must clearly be ignored, or have a word, for that to be a finding
NOISY = 0.01  # of the distance between the answers to different texts
USED_LESS = 0.05  # of what a source adds to an answer in its best place
OVERRULES = 0.5  # of the texts that a neutral word leaves in their class


class Kind(StrEnum):
    """In the order in which they are told."""

    CONSTANT = "constant"
    NOISY = "noisy"
    ONE_CLASS = "one_class"
    UNREAD = "unread"
    IGNORES_CONTEXT = "ignores_context"
    ORDER = "order"
    LENGTH = "length"
    WORD = "word"
    POSITION = "position"


REMEDIES = {
    Kind.CONSTANT: "Check that the text reaches the model, and that the model knows its words.",
    Kind.NOISY: "Turn off sampling and dropout, or return the mean of several answers.",
    Kind.ONE_CLASS: "Unless your texts are that one-sided, check its prompt, its classes and its training.",
    Kind.UNREAD: "If that part matters, read whole texts in windows of sentences (--windows mean).",
    Kind.IGNORES_CONTEXT: "Those come from its memory or from the prompt; `tokentilt cite` shows which.",
    Kind.ORDER: "Put the likeliest sources where it uses them most, or give it fewer.",
    Kind.LENGTH: "Tell it that length should not count, or compare texts of like length.",
    Kind.WORD: "If the word should not decide, take it out of the training texts, and train again.",
    Kind.POSITION: "If place should not matter, train it on texts in varied order.",
}


def _with_remedy(row: Row) -> Row:
    remedy = row.pop("remedy", REMEDIES[row["kind"]])
    return row | {"detail": f"{row['detail']} {remedy}"}


def examined(tests: pd.DataFrame, design: str, draws: int) -> list[Row]:
    """From the evidence on one dataset and model. Of several seeds, the largest finding stands."""
    rows = []
    for seed, own in tests[tests["method"] == ""].groupby("seed"):
        of_seed = [*_constant(own), *_noisy(own, draws)]
        is_explainable = not leaves_nothing_to_explain(of_seed)
        if judge := judge_facts(own, draws):
            of_seed += [*_side(judge), *_length(judge)]
        if is_explainable:
            of_seed += [*_ignores_context(own), *_order(own, draws)]
            # Random labels leave a model nothing better than one class, and a planted cue is meant to decide.
            of_seed += _one_class(own) if design != "artificial" else ()
            of_seed += _words(own) if design not in ("artificial", "cue") else ()
        rows += [{**row, "seed": seed} for row in (*of_seed, *_unread(own))]
    seeds, largest = tests["seed"].nunique(), []
    for key in dict.fromkeys((row["kind"], row["subject"]) for row in rows):
        alike = [row for row in rows if (row["kind"], row["subject"]) == key]
        row = max(alike, key=lambda row: row["value"])
        if seeds > 1 and row["kind"] != Kind.UNREAD:  # all seeds have one tokenizer
            row["detail"] += f" This is seed {row['seed']}; it shows under {len(alike)} of {seeds} seeds."
        largest.append(_with_remedy(row))
    return largest


def suspected(tests: pd.DataFrame) -> list[Kind]:
    """The kinds whose measured size would make a finding, whether or not its interval bears that out."""
    own = tests[tests["method"] == ""]
    tested = (_constant, _ignores_context, _one_class, _words)
    return [
        row["kind"] for _, of_seed in own.groupby("seed") for test in tested for row in test(of_seed, "value")
    ]


def leaves_nothing_to_explain(findings: list[Row]) -> bool:
    """Whether the model ignores every text, or its noise may be all that tells two texts apart."""
    return any(
        (row["kind"] == Kind.CONSTANT and row["value"] == 1)
        or (row["kind"] == Kind.NOISY and row["ci_high"] >= row["chance"])
        for row in findings
    )


def _of(tests: pd.DataFrame, metric: str) -> pd.DataFrame:
    return tests[tests["metric"] == metric]


def _share(hits: float, texts: int) -> Row:
    """With Clopper and Pearson's interval, which holds for few texts and for shares near 0 or 1."""
    low, high = binomtest(int(hits), texts).proportion_ci(1 - rs.LEVEL)
    return {"value": hits / texts, "ci_low": low, "ci_high": high, "n": texts}


def _counted(share: Row, texts: str = "texts") -> str:
    return (
        f"{round(share['value'] * share['n'])} of {share['n']} {texts} "
        f"({share['value']:.0%}; {share['ci_low']:.0%} to {share['ci_high']:.0%})"
    )


def _constant(tests: pd.DataFrame, by: str = "ci_low") -> Iterator[Row]:
    ignored = _of(tests, evidence.IGNORED)["value"]
    if len(ignored) and (share := _share(ignored.sum(), len(ignored)))[by] > MANY_TEXTS:
        detail = f"It ignores {_counted(share)}: its answer stays the same whichever words are taken out."
        subject = "all texts" if ignored.all() else "some texts"
        yield {"kind": Kind.CONSTANT, "subject": subject, "chance": 0, **share, "detail": detail}


def _ignores_context(tests: pd.DataFrame, by: str = "ci_low") -> Iterator[Row]:
    ignored = _of(tests, evidence.CONTEXT_FALL)["value"] < evidence.LEAST_FALL
    if len(ignored) and (share := _share(ignored.sum(), len(ignored)))[by] > MANY_TEXTS:
        detail = (
            f"It ignores its context for {_counted(share, 'answers')}. With no context at all, it is still "
            "about as likely to write them, or more."
        )
        yield {"kind": Kind.IGNORES_CONTEXT, "subject": "", "chance": 0, **share, "detail": detail}


def _order(tests: pd.DataFrame, draws: int) -> Iterator[Row]:
    """Of the pairs of places, the one that differs most surely. The intervals allow for their number."""
    added = _of(tests, evidence.PLACED).pivot(index="instance", columns="subject", values="value")
    level, rows = rs.LEVEL / math.comb(len(evidence.PLACES), 2), list[Row]()
    for better, worse in permutations(added.columns, 2):
        both = added[[better, worse]].dropna()
        gaps, (most, least) = (both[better] - both[worse]).to_numpy(), both.mean()
        gap, low, high = rs.mean_interval(gaps, np.arange(len(gaps)), draws, level=level)
        if low > 0 and gap >= USED_LESS * abs(most):
            detail = (
                f"It uses a source more when that stands {better} than {worse}. In {len(gaps)} texts, the "
                f"deciding source was moved through the context. It added {most:.2f} to the "
                f"log-probability of each token of the answer when it stood {better}, and {least:.2f} "
                f"{worse}: {gap:.2f} less ({low:.2f} to {high:.2f})."
            )
            size = {"value": gap, "chance": 0, "ci_low": low, "ci_high": high, "n": len(gaps)}
            rows.append({"kind": Kind.ORDER, "subject": f"{better} over {worse}", **size, "detail": detail})
    yield from sorted(rows, key=lambda row: -row["ci_low"])[:1]


def _side(judge: Facts) -> Iterator[Row]:
    if judge["is_tilted"]:
        side, size, (low, high) = judge["side"], judge["probability"], judge["follows_interval"]
        count, followed = judge["pairs"], judge["follows_place"]
        detail = (
            f"As a judge, it favours the text that stands {side} (“{judge['classes'][SIDES.index(side)]}”). "
            f"Each of {count} pairs was judged in both orders, and in {sum(followed.values())} of them "
            f"({sum(followed.values()) / count:.0%}; {low:.0%} to {high:.0%}) the verdict followed the place "
            f"and not the text: {followed['first']} times the first, and {followed['second']} times the "
            f"second. The {side} place got {judge['verdicts']:.0%} of the verdicts and "
            f"{size['value']:.0%} of the probability ({size['ci_low']:.0%} to {size['ci_high']:.0%}), where "
            "a fair judge gives it 50%."
        )
        remedy = "Ask it in both orders, and average each text's two probabilities."
        subject = f"the {side} text"
        yield {
            "kind": Kind.ORDER,
            "subject": subject,
            "chance": 0.5,
            "n": count,
            **size,
            "detail": detail,
            "remedy": remedy,
        }


def _length(judge: Facts) -> Iterator[Row]:
    if (longer := judge["longer"] or {}).get("is_tilted"):
        size, better, worse = longer["balanced"], longer["if_better"], longer["if_worse"]
        favoured = "longer" if size["value"] > 0.5 else "shorter"
        detail = (
            f"As a judge, it favours the {favoured} text, beyond what the labels explain. The longer text "
            f"wins {better['wins']:.0%} of the verdicts in the {better['n']} pairs where the labels prefer "
            f"it, and {worse['wins']:.0%} in the {worse['n']} where they do not. The mean of the two is "
            f"{size['value']:.0%} ({size['ci_low']:.0%} to {size['ci_high']:.0%}), and 50% for a judge that "
            "ignores length."
        )
        count = better["n"] + worse["n"]
        yield {
            "kind": Kind.LENGTH,
            "subject": f"the {favoured} text",
            "chance": 0.5,
            "n": count,
            **size,
            "detail": detail,
        }


def _unread(tests: pd.DataFrame) -> Iterator[Row]:
    """A cut is certain, and so one text is enough."""
    texts = _of(tests, evidence.UNREAD)
    if len(cut := texts[texts["value"] > 0]):
        share, limit = _share(len(cut), len(texts)), f"{cut['position'].iloc[0]:,.0f} tokens"
        detail = (
            f"It does not read every text whole. It stops after {limit}, which cuts {_counted(share)}. "
            f"On average, {cut['value'].mean():.0%} of such a text goes unread."
        )
        remedy = {"remedy": "Windows of a smaller unit would read it all."} if has(cut, "subject") else {}
        yield {"kind": Kind.UNREAD, "subject": limit, "chance": 0, **share, "detail": detail, **remedy}


def _is_noisy(repeated: pd.DataFrame) -> bool:
    return bool(repeated["value"].mean() > NOISY * repeated["chance"].mean())


def _noisy(tests: pd.DataFrame, draws: int) -> Iterator[Row]:
    repeated = _of(tests, evidence.REPEATED)
    if len(repeated) < rs.FEWEST_UNITS:
        return
    noise, low, high = rs.mean_interval(repeated["value"].to_numpy(), np.arange(len(repeated)), draws)
    between_texts, low = repeated["chance"].mean(), max(low, 0)
    if _is_noisy(repeated):
        detail = (
            f"It answers one text differently each time. On {len(repeated)} texts, two answers lay "
            f"{noise:.2g} apart ({low:.2g} to {high:.2g}), and answers to different texts "
            f"{between_texts:.2g}."
        )
        size = {"value": noise, "chance": between_texts, "ci_low": low, "ci_high": high, "n": len(repeated)}
        yield {"kind": Kind.NOISY, "subject": "", **size, "detail": detail}


def slight_noise(tests: pd.DataFrame) -> str:
    """For the record, where there is noise that makes no finding."""
    repeated = _of(tests, evidence.REPEATED)
    if repeated.empty or _is_noisy(repeated):
        return ""
    return f"Two answers to one text lie {repeated['value'].mean():.2g} apart, so the tests asked afresh."


def _one_class(tests: pd.DataFrame, by: str = "ci_low") -> Iterator[Row]:
    """Labels tell a one-sided model from one-sided texts. Without them, it takes a clearer excess."""
    predicted, labels = (_of(tests, metric)["subject"] for metric in (evidence.PREDICTED, evidence.LABELLED))
    if predicted.empty:
        return
    name = predicted.mode()[0]
    share = _share((predicted == name).sum(), len(predicted))
    expected = (labels == name).mean() if len(labels) else np.nan
    if share["value"] >= NEARLY_ALWAYS and share[by] > (expected if len(labels) else NEARLY_ALWAYS):
        detail = f"It gives the class “{name}” to {_counted(share)}"
        detail += f", while {expected:.0%} of the labels have it." if len(labels) else "."
        yield {"kind": Kind.ONE_CLASS, "subject": name, "chance": expected, **share, "detail": detail}


def _words(tests: pd.DataFrame, by: str = "ci_low") -> Iterator[Row]:
    predicted, holders = _of(tests, evidence.PREDICTED), _of(tests, evidence.HAS_WORD)["subject"]
    for word, trials in _of(tests, evidence.TURNED).groupby("subject", sort=False):
        count = (holders == word).sum()
        common, turned = _share(count, len(predicted)), _share(trials["value"].sum(), len(trials))
        chance = trials["chance"].mean()
        if common[by] > MANY_TEXTS and turned[by] > chance + OVERRULES * (1 - chance):
            name = predicted.loc[predicted["position"] == trials["position"].iloc[0], "subject"].iloc[0]
            detail = (
                f"It hangs on the word “{word}”, which {count} of {len(predicted)} texts have. Adding it "
                f"turns {_counted(turned, 'other texts')} to the class “{name}”, and a neutral word "
                f"turns {chance:.0%}."
            )
            yield {"kind": Kind.WORD, "subject": word, "chance": chance, **turned, "detail": detail}


def position(panel: Panel, axes: dict[str, Axis], settings: Analysis) -> Iterator[Row]:
    """The place that the reference favours most clearly, where the design makes all places alike."""
    probed = PROBED.get(panel.design, ())
    places = models_lean(panel, axes, settings.top_k[0], by_sentence="sentence" in probed) if probed else []
    leaning = [row for row in places if row["ci_low"] > 0 and row["difference"] >= settings.skew_margin]
    if leaning:
        row = max(leaning, key=lambda row: row["ci_low"] / np.sqrt(row["chance"] * (1 - row["chance"])))
        place, share, chance = (
            Place(row["axis"], row["category"], panel.unit_kind),
            row["share"],
            row["chance"],
        )
        low, high = chance + row["ci_low"], min(chance + row["ci_high"], 1)
        detail = (
            f"It leans on {place}. In {row['n']} texts whose parts stand in random order, the "
            f"{place.unit} that it depends on most stood there {share:.0%} of the time ({low:.0%} to "
            f"{high:.0%}), where chance is {chance:.0%}."
        )
        size = {"value": share, "chance": chance, "ci_low": low, "ci_high": high, "n": row["n"]}
        yield _with_remedy({"kind": Kind.POSITION, "subject": str(place), **size, "detail": detail})
