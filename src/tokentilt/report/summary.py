"""A result in a few plain lines, for the terminal and the page alike: findings, use, avoid, next step."""

import re
from collections.abc import Iterator
from functools import cached_property
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt.analysis import reasons
from tokentilt.analysis.advice import Advice, Code
from tokentilt.analysis.caveats import is_caveat
from tokentilt.analysis.checks import CLASS_CHECK, COMPLETENESS, WEIGHT_CHECK
from tokentilt.analysis.faithfulness import TOP_IS_MARKED
from tokentilt.analysis.recommending import cells_of, costs, cutting, options_of
from tokentilt.analysis.skew import Source
from tokentilt.analysis.verdicts import BIASED, CLEAN, INCONCLUSIVE, PREFERENCE, PROBED
from tokentilt.config.request import RUNNER_UP
from tokentilt.core.diagnostics import Status
from tokentilt.core.escaping import inert
from tokentilt.core.roles import Roles
from tokentilt.core.texts import counted_texts
from tokentilt.core.units import LARGE, worded
from tokentilt.report import diagnostics, judges
from tokentilt.report.naming import run_title, unit_name
from tokentilt.report.next_steps import NextSteps
from tokentilt.report.templating import listing, seconds
from tokentilt.store.results import Tables

Row = dict[str, Any]

_BRIEF = 6  # the terminal shows this many runs of a large study
_WIDTH = 100
_KEY = {  # each sentence is given where the summary matches its pattern
    "top token|gain|faithful": "A method's top tokens are {those} that it scores highest.",
    "gain|faithful": "Its gain is how much more the prediction rests on them than on random tokens.",
    "faithful": "The higher that gain, the more faithful the method.",
    r"\d%? to -?\d": "A range in brackets shows how far chance could move a figure.",
}
_NO_ADVICE = {  # the first reason that any method has is the one that is given
    Code.MODEL_FAULT: "no explanation of this model can be trusted yet",
    Code.RANDOM_LABELS: "the labels are random, so these texts test bias, and not faithfulness",
    Code.UNMEASURED: "faithfulness was not measured",
    Code.UNCLEAR_SHARE: "the texts so far do not show which ones come close to the best",
    Code.UNCLEAR_GAIN: "on these few texts, none is clearly more faithful than a random ranking",
    Code.TOO_FEW_TEXTS: "there were too few texts to judge",
    Code.SOME_SEEDS: "none is faithful under every seed",
}


class Group(NamedTuple):
    """Methods that have the same advice for the same reason."""

    rows: list[Row]
    reason: str

    def __str__(self) -> str:
        return f"{listing(row['method'] for row in self.rows)}: {self.reason}"


class Summary:
    """Of one dataset and model. `methods` are its rows of the scorecard, in the order of the advice."""

    def __init__(self, result: Tables, dataset: str, model: str) -> None:
        self.result, self.dataset, self.model = result, dataset, model
        self.title, self.unit = run_title(result.about, dataset, model), unit_name(result.about)
        card = self._own(result.scorecard)
        card = card.assign(order=card["advice"].map(list(Advice).index))
        self.methods = card.sort_values(["order", "kept", "gain"], ascending=[True, False, False]).to_dict(
            "records"
        )
        for row in self.methods:
            row["seconds_per_text"] = costs(cells_of(result, dataset, model, row["method"]))["seconds"]
            row["reason"] = " ".join([row["advice_reason"], *self._caveats(row), *_skews(row)])
        self.advised = next(iter(self._with(Advice.USE)), None)

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[(table["dataset"] == self.dataset) & (table["model"] == self.model)]

    def _with(self, advice: Advice) -> list[Row]:
        return [row for row in self.methods if row["advice"] == advice]

    @cached_property
    def diagnostics(self) -> list[Row]:
        """The tests of the model that apply, with the faults first and what is ruled out last."""
        rows = self._own(self.result.diagnostics).query("applies").to_dict("records")
        return sorted(rows, key=lambda row: list(Status).index(row["status"]))

    @property
    def not_applicable(self) -> list[Row]:
        return list(self._own(self.result.diagnostics).query("~applies").to_dict("records"))

    @property
    def faults(self) -> list[Row]:
        return [row for row in self.diagnostics if row["status"] == Status.FOUND]

    @property
    def on_model(self) -> str:
        """How many faults were found, and how many ruled out."""
        return diagnostics.headline(self.diagnostics) if self.diagnostics else ""

    @cached_property
    def next(self) -> NextSteps:
        return NextSteps(self.result.about, self.dataset, self.model, self.diagnostics, self.methods)

    @property
    def requests(self) -> str:
        """How many requests a served model got."""
        sent = self.result.about.get("requests", {}).get(self.model)
        return "" if sent is None else f"Requests sent to the server: {sent:,}."

    @property
    def judge(self) -> Row | None:
        """What its verdicts follow, if it was tested as a judge."""
        return self.result.about.get("judges", {}).get(self.dataset, {}).get(self.model)  # type: ignore[no-any-return]

    @property
    def as_judge(self) -> str:
        if self.judge:
            return " ".join(judges.sentences(self.judge))
        is_of_pairs = "limits" in self.result.about and self.dataset in self.result.about.get(
            "pair_datasets", ()
        )
        return judges.UNTESTED if is_of_pairs and not self.explains_answers else ""

    @property
    def use(self) -> list[str]:
        """Sentences on what to use, or on why nothing."""
        if (row := self.advised) is None:
            return [self._why_none()]
        options = options_of(self.result, self.dataset, self.model, row["method"])
        remarks = [f"{key}: {value}" for key, value in options.items() if key != "method"]
        remarks += ["provisional"] * row["provisional"]
        cost = "" if np.isnan(row["seconds_per_text"]) else f", at {seconds(row['seconds_per_text'])} a text"
        opening = f"Use {row['method']}" + (f" ({', '.join(remarks)})" if remarks else "") + f"{cost}."
        return [opening, row["advice_reason"], *self._caveats(row), *_position(row, self._is_probed)]

    @property
    def _is_probed(self) -> bool:
        about = self.result.about
        return about["designs"][self.dataset] in PROBED or Roles.of(about).probe_of(self.dataset) is not None

    def _why_none(self) -> str:
        rows = [row for row in self.methods if row["advice"] != Advice.CONTROL]
        codes = {row["advice_code"] for row in rows}
        if not rows:
            return "Only the random control ran, so there is no method to judge."
        if codes == {""}:  # an earlier release's result, in which only each method has a reason
            return "No method is advised."
        untried = [row["method"] for row in rows if row["advice_code"] == Code.TOO_FEW_TEXTS]
        if (fine := self._with(Advice.FINE)) and untried:
            lacked = (
                "no time"
                if set(untried) <= set(self.result.about.get("out_of_time", ()))
                else "too few texts"
            )
            best = f"Of the others, {fine[0]['method']} is the most faithful."
            return f"No method is advised yet: {listing(untried)} had {lacked}. {best}"
        if self.result.about["designs"][self.dataset] == "artificial":
            codes.add(Code.RANDOM_LABELS)
        reason = next(
            (reason for code, reason in _NO_ADVICE.items() if code in codes), "each is to be avoided"
        )
        return f"No method is advised: {reason}."

    def _caveats(self, row: Row) -> Iterator[str]:
        """What limits the use of a method's scores, and leaves their order as it is."""
        if row["advice"] not in (Advice.USE, Advice.FINE):
            return
        checks = self._own(self.result.checks)
        failed = set(checks.loc[(checks["method"] == row["method"]) & ~checks["passed"], "check"])
        if COMPLETENESS in failed:
            yield "Read only the order of its scores: they do not add up to the change in output."
        if row["signed"] == "no":
            what = self.unit if self.unit in LARGE else "word"
            explained = "answer" if self.explains_answers else "class"
            yield f"Its scores do not show whether a {what} speaks for the {explained} or against it."
        elif CLASS_CHECK in failed:
            yield "Its scores hardly change with the class that is explained."
        if WEIGHT_CHECK in failed:
            yield "Its scores hardly change when the model's weights are randomised."

    @property
    def fine(self) -> str:
        rows = self._with(Advice.FINE)
        names = [row["method"] + ("" if np.isnan(row["kept"]) else f" ({row['kept']:.0%})") for row in rows]
        shares = ", with the share of the best gain" if any(row["kept"] > 0 for row in rows) else ""
        return f"{'Also fine' if self.advised else 'Fine so far'}{shares}: {listing(names)}." if names else ""

    @cached_property
    def explains_answers(self) -> bool:
        cells = (cell for cell in self.result.about["cells"] if cell["model"] == self.model)
        return any(cell.get("settings", {}).get("task") == "answer" for cell in cells)

    @property
    def caveats(self) -> list[str]:
        """On the answers themselves."""
        notes = (note.removeprefix(f"{self.model}: ") for note in self.result.about.get("notes", ()))
        return [note for note in dict.fromkeys(notes) if is_caveat(note)] if self.explains_answers else []

    @property
    def contrast(self) -> str:
        """Where the methods were judged with a foil."""
        if not (foil := cutting(self.result).get("foil")):
            return ""
        rival = "the runner-up" if foil == RUNNER_UP else f"“{foil}”"
        return f"All methods explained a class's log-odds against {rival}, and were tested on those."

    @property
    def support(self) -> str:
        """How often each method finds what the data marks as an answer's support."""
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

    @property
    def avoid(self) -> list[Group]:
        return _groups(self._with(Advice.AVOID))

    @property
    def not_judged(self) -> list[Group]:
        """Without those whose reason is already the reason why none is advised."""
        told = (Code.MODEL_FAULT, Code.RANDOM_LABELS) + (() if self.advised else (Code.UNMEASURED,))
        return _groups([row for row in self._with(Advice.NOT_JUDGED) if row["advice_code"] not in told])

    @property
    def skews(self) -> str:
        """Where no faithfulness was measured, a skew is all that there is to tell."""
        rows = [row for row in self.methods if row["advice_code"] == Code.UNMEASURED]
        skewed = [row["method"] for row in rows if row["position"] in (BIASED, PREFERENCE)]
        return (
            f"The top {self.unit}s of {listing(skewed)} favour some positions in the text." if skewed else ""
        )

    @property
    def code(self) -> str:
        """The line that applies the advice. A prompt may be pages long, so options stand by name."""
        if self.advised is None:
            return ""
        name = self.advised["method"]
        methods = {name: options_of(self.result, self.dataset, self.model, name)}
        values = {option: option for option in self.result.about.get("options", ())}
        values |= {option: repr(value) for option, value in cutting(self.result).items()}
        options = "".join(f", {option}={value}" for option, value in values.items())
        call = "tokentilt.cite" if self.explains_answers else "rows = tokentilt.explain"
        return f"{call}(model, texts, methods={methods!r}{options})"

    @property
    def in_some_seeds(self) -> list[str]:
        """What shows under some seeds only."""
        claims = [f"{row['method']} {row['in_some_seeds']}" for row in self.methods if row["in_some_seeds"]]
        return (
            [f"In some seeds only, which is no reason to avoid a method: {'; '.join(claims)}."]
            if claims
            else []
        )

    def lines(self, with_methods: bool) -> Iterator[str]:
        """Yield all that is said after the diagnostics, and before the next steps."""
        yield from filter(None, [self.as_judge, *self.caveats, self.contrast])
        yield " ".join(self.use)
        if with_methods:
            yield from (
                f"{row['method']}: {row['advice']}. {row['reason']} Verdict: {row['verdict']}."
                for row in self.methods
            )
        else:
            yield from filter(None, [self.fine, self.skews])
            yield from (f"Avoid {group}" for group in self.avoid)
            yield from (f"Not judged, {group}" for group in self.not_judged)
        yield from self.in_some_seeds
        yield from filter(None, [self.support, self.requests])


def summaries(result: Tables) -> list[Summary]:
    runs = result.scorecard[["dataset", "model"]].drop_duplicates().sort_values(["dataset", "model"])
    return [Summary(result, dataset, model) for dataset, model in runs.itertuples(index=False)]


def _groups(rows: list[Row]) -> list[Group]:
    """A result of an earlier release has its sentences, and no codes."""
    by_gist: dict[str, list[Row]] = {}
    for row in rows:
        by_gist.setdefault(reasons.gist(row) if row["advice_code"] else row["advice_reason"], []).append(row)
    return [
        Group(own, f"{'each' if len(own) > 1 else 'it'} {gist}." if own[0]["advice_code"] else gist)
        for gist, own in by_gist.items()
    ]


def _position(row: Row, is_probed: bool) -> Iterator[str]:
    """On the advised method."""
    texts = counted_texts(row["n"], row["independent_n"])
    if row["position"] == CLEAN:
        which = " whose parts stand in random order" if is_probed else ""
        yield f"In {texts}{which}, this method favoured no position within a text."
    elif row["position"] == INCONCLUSIVE:
        yield f"Whether this method favours a position in the text is still open, after {texts}."
    elif row["skew_source"] == Source.MODEL:
        yield f"Where its top {reasons.unit(row)}s favour a position in the text, they follow the model."
    else:
        place = row["skew_place"] or "some positions"
        yield f"It {row['skew_direction'] or 'favours or shuns'} {place}. {_whose(row)}".strip()


def _whose(row: Row) -> str:
    if row["skew_source"] == Source.UNKNOWN:
        return "Whether the method or the model causes that is not known."
    if np.isnan(row["own_skew"]) or row["advice_code"] == Code.OWN_SKEW:  # there is none, or it has been told
        return ""
    if row["skew_source"] == Source.MODEL:
        return "That is mostly the model's own lean, and counts against no method."
    return f"That goes {100 * row['own_skew']:.0f} points beyond the model's own lean."


def _skews(row: Row) -> Iterator[str]:
    if row["advice"] == Advice.CONTROL:
        return
    if row["n"]:
        yield f"Position ({row['position']}): {row['position_detail']}. {_whose(row)}".strip()
    if row["lexical"] in (BIASED, PREFERENCE):
        yield f"{'Length' if row['unit'] in LARGE else 'Words'} ({row['lexical']}): {row['lexical_detail']}."


def as_text(result: Tables, brief: bool = False, command: str = "") -> str:
    """With `brief`, the methods are named in groups; otherwise each has its reasons and its verdict.

    A `command` applies the advice, in place of the line of Python.
    """
    runs = summaries(result)
    shown = runs[:_BRIEF] if brief else runs
    said = " ".join(line for summary in shown for line in summary.lines(with_methods=not brief))
    key = key_to(said, unit_name(result.about))
    paragraphs = [_paragraph(one, brief, command, key if one is shown[0] else "") for one in shown]
    if len(shown) < len(runs):
        paragraphs.append(f"The report has {len(runs) - len(shown)} more.")
    return "\n\n".join(paragraphs)


def key_to(text: str, unit: str) -> str:
    """What the words of a summary mean."""
    text = " ".join(text.split())
    key = " ".join(sentence for pattern, sentence in _KEY.items() if re.search(worded(pattern, unit), text))
    return worded(key, unit).format(those="the words, or word pieces," if unit == "token" else "those")


def _paragraph(summary: Summary, brief: bool, command: str, key: str) -> str:
    """Return one run's summary: the model, the methods, the `key` to its words, and what to do next."""
    lines = [inert(summary.title)]
    if summary.on_model:
        lines.append(_wrapped(f"The model: {summary.on_model}."))
        lines += [_wrapped(line, indent=4) for line in diagnostics.lines(summary.diagnostics)]
    lines += map(_wrapped, summary.lines(with_methods=not brief))
    if key:
        lines.append(_wrapped(f"Terms: {key}"))
    lines += [_wrapped(f"Next: {step}") for step in summary.next.all()]
    if summary.code:
        lines.append(inert(f"  Apply it: {command or summary.code}"))
    return "\n".join(lines)


def _wrapped(line: str, indent: int = 2) -> str:
    first = " " * indent
    return fill(
        inert(line), _WIDTH, initial_indent=first, subsequent_indent=f"{first}  ", break_on_hyphens=False
    )
