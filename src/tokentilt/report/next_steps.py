"""What a reader should do next: fix the model, gather the evidence that is lacking, or add a method."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from tokentilt.analysis.advice import OPEN_CODES, SURELY_KEEPS, Advice, Code
from tokentilt.analysis.verdicts import BIASED, CLEAN
from tokentilt.core.diagnostics import Status
from tokentilt.methods import METHODS
from tokentilt.report.templating import listing

Row = dict[str, Any]

# Methods to suggest, in order. They apply to every model, and their masks treat all places alike.
_TO_ADD = ("quick_shap", "lime", "kernel_shap")
_TO_GET_ADVICE = "To get advice"
_TO_CONFIRM = "To confirm the advice"


class NextSteps:
    """For one dataset and model, from its rows of `diagnostics` and of the scorecard."""

    def __init__(
        self, about: Mapping[str, Any], dataset: str, model: str, diagnostics: list[Row], methods: list[Row]
    ) -> None:
        self._about = about
        self._dataset = dataset
        self._is_study = "study" in about
        self._limits: dict[str, list[str]] | None = about.get("limits", {}).get(dataset, {}).get(model)
        self._diagnostics = diagnostics
        self._methods = [row for row in methods if row["advice"] != Advice.CONTROL]

    def all(self) -> list[str]:
        if blocker := next((row for row in self._diagnostics if row["blocks"]), None):
            return [f"{blocker['remedy'] or 'Fix the model.'} Then run this again."]
        faults = [row for row in self._diagnostics if row["status"] == Status.FOUND and row["remedy"]]
        steps = [f"For `{row['kind']}`: {row['remedy']}" for row in faults]
        kinds_by_step: dict[str, list[str]] = {}
        for row in self._diagnostics:
            if row["status"] in (Status.UNDECIDED, Status.NOT_RUN):
                kinds_by_step.setdefault(self.to_settle(row), []).append(f"`{row['kind']}`")
        on_methods = list(self._on_methods())
        for step, kinds in kinds_by_step.items():
            purposes = [f"To settle {listing(kinds)}"]
            for purpose in (_TO_GET_ADVICE, _TO_CONFIRM):
                if f"{purpose}: {step}" in on_methods:
                    on_methods.remove(f"{purpose}: {step}")
                    purposes.append(purpose.lower())
            steps.append(f"{', and '.join(purposes)}: {step}")
        return [*steps, *on_methods]

    def to_settle(self, diagnostic: Row) -> str:
        """Return what would decide a diagnostic that is undecided, or that could not run."""
        return diagnostic["remedy"] or self.more_texts(diagnostic["kind"])

    def more_texts(self, purpose: str) -> str:
        """Return how to get more texts for a kind of diagnostic, or for "advice"."""
        if self._limits is None:
            return "Give it more texts."
        settings = self._limits.get(purpose, self._limits.get("model"))
        if not settings:
            texts = "this dataset more test texts" if self._is_study else "it a file with more texts"
            return f"Give {texts}; all of these were used."
        return f"Set {listing(settings)}." if self._is_study else f"Run it again with {listing(settings)}."

    def _on_methods(self) -> Iterator[str]:
        codes = {row["advice_code"] for row in self._methods}
        advised = next((row for row in self._methods if row["advice"] == Advice.USE), None)
        if budget := self._about.get("budget"):
            yield budget
        elif advised:
            # Advice that rests on sufficiency, and not on the gain, stays provisional on any texts.
            if advised["provisional"] and advised["kept"] >= SURELY_KEEPS:
                yield f"{_TO_CONFIRM}: {self.more_texts('advice')}"
        elif codes == {""}:
            yield "Run it again for advice, which the release that stored this result did not give."
        elif self._about["designs"][self._dataset] == "artificial":
            yield from self._least_biased()
            if self._methods and all(row["advice"] == Advice.AVOID for row in self._methods):
                yield self._method_to_add()
            yield "To learn which method is faithful, use a dataset with real labels."
        elif self._limits is None and Code.UNMEASURED in codes:
            yield "To learn which method is faithful, run `tokentilt audit` on the model and its texts."
        elif codes & OPEN_CODES:
            yield f"{_TO_GET_ADVICE}: {self.more_texts('advice')}"
        else:
            yield from self._least_biased()
            yield self._method_to_add()

    def _least_biased(self) -> Iterator[str]:
        """Name the methods without a bias, or else the one with the smallest."""
        usable = [row for row in self._methods if row["advice_code"] in (Code.RANDOM_LABELS, Code.UNMEASURED)]
        if unbiased := [row["method"] for row in usable if row["verdict"] == CLEAN]:
            yield f"If bias is your concern, use {listing(unbiased)}, where none was found."
            return
        biased = [row for row in self._methods if row["advice_code"] in (Code.OWN_SKEW, Code.WORD_BIAS)]
        measured = [row for row in usable or biased if pd.notna(row["excess"])]
        if measured and any(row["verdict"] == BIASED for row in self._methods):
            least = min(measured, key=lambda row: (row["advice_code"] == Code.WORD_BIAS, row["excess"]))
            size = f"its position bias is {least['excess']:.2f} beyond chance, on a scale of 0 to 1"
            yield f"The least biased method here is {least['method']}: {size}."

    def _method_to_add(self) -> str:
        tried = {cell.get("settings", {}).get("method", cell["method"]) for cell in self._about["cells"]}
        name = next((name for name in _TO_ADD if name not in tried), None)
        if name is None:
            return (
                "No method explains this model well. Confirm single words with `tokentilt reliance` instead."
            )
        how = f"Add `{name}` to `methods`" if self._is_study else f"Run it again with --methods {name}"
        return f"{how}.{_cost(name, self._about.get('sizes', {}).get(self._dataset), self._methods)}"


def _cost(name: str, size: int | None, others: Sequence[Row]) -> str:
    if size is None:
        return ""
    passes = min(METHODS[name]().passes(size), 2**size)
    cost = f" It takes about {passes:,.0f} passes through the model for a text"
    known = [row for row in others if pd.notna(row["passes"])]
    if not known:
        return f"{cost}."
    most = max(known, key=lambda row: row["passes"])
    return f"{cost}, where {most['method']} takes {most['passes']:,.0f}."
