"""What a reader should do next: fix the model, gather the evidence that is lacking, or add a method."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from tokentilt.analysis.advice import OPEN_CODES, SURELY_KEEPS, Advice, Code
from tokentilt.analysis.verdicts import BIASED, CLEAN
from tokentilt.core.diagnostics import Status
from tokentilt.methods import METHODS
from tokentilt.report.templating import listing
from tokentilt.store.metadata import Metadata

Row = dict[str, Any]

# Methods to suggest, in order. They apply to every model, and their masks treat all places alike.
_TO_ADD = ("greedy", "quick_shap", "lime", "kernel_shap")
_ANY_MORE_TEXTS = "Give it more texts."


class _Step(NamedTuple):
    """Something to do. Steps that have a purpose and the same action are told as one."""

    action: str
    purpose: str = ""  # as it follows "to"


class NextSteps:
    """The next steps for one dataset and model, from its rows of `diagnostics` and of the scorecard."""

    def __init__(
        self, metadata: Metadata, dataset: str, model: str, diagnostics: list[Row], methods: list[Row]
    ) -> None:
        """Keep one dataset and model's rows of `diagnostics` and of the scorecard, without the control's."""
        self._metadata = metadata
        self._dataset = dataset
        # The flags or study keys that would give more texts. None where they are unknown, as after `analyse`.
        self._limits = metadata.limits_of(dataset, model)
        self._diagnostics = diagnostics
        self._is_unfinished = model in metadata.roles.steps
        self._methods = [row for row in methods if row["advice"] != Advice.CONTROL]

    def all(self) -> list[str]:
        """Return what the user should do next, as sentences: on faults, on open diagnostics, and on methods.

        If a fault of the model invalidates all other results, the only step is to fix it. A checkpoint that
        was kept during a training has no steps: those of the finished model apply.
        """
        if self._is_unfinished:
            return []
        if blocker := next((row for row in self._diagnostics if row["blocks"]), None):
            return [f"{blocker['remedy'] or 'Fix the model.'} Then run this again."]
        faults = [row for row in self._diagnostics if row["status"] == Status.FOUND and row["remedy"]]
        on_faults = [f"To deal with `{row['kind']}`: {row['remedy']}" for row in faults]
        return on_faults + _in_words([*self._on_open_diagnostics(), *self._on_methods()])

    def to_settle(self, diagnostic: Row) -> str:
        """Return a sentence on how to get an outcome for a diagnostic that is undecided, or could not run.

        That is the diagnostic's own remedy if it has one, and otherwise how to give it more texts.
        """
        if diagnostic["remedy"]:
            return str(diagnostic["remedy"])
        if self._limits is None:
            return _ANY_MORE_TEXTS
        return self._more_texts(self._limits.of_diagnostic(diagnostic["kind"]))

    def more_texts_for_advice(self) -> str:
        """Return a sentence on how to compare the methods on more texts."""
        return _ANY_MORE_TEXTS if self._limits is None else self._more_texts(self._limits.advice)

    def _more_texts(self, settings: list[str]) -> str:
        """Return a sentence that tells the user how to get more texts tested.

        `settings` are the flags or study keys to set. The list is empty if all texts were used already.
        """
        if self._metadata.is_study:
            if settings:
                return f"Set {listing(settings)}."
            return "Give this dataset more test texts; all of these were used."
        if settings:
            return f"Run it again with {listing(settings)}."
        return "Give it a file with more texts; all of these were used."

    def _on_open_diagnostics(self) -> Iterator[_Step]:
        """Yield a step for each distinct remedy of the diagnostics that are undecided or were not run."""
        kinds_by_action: dict[str, list[str]] = {}
        for row in self._diagnostics:
            if row["status"] in (Status.UNDECIDED, Status.NOT_RUN):
                kinds_by_action.setdefault(self.to_settle(row), []).append(f"`{row['kind']}`")
        for action, kinds in kinds_by_action.items():
            yield _Step(action, f"settle {listing(kinds)}")

    def _on_methods(self) -> Iterator[_Step]:
        """Yield what the user should do to get advice on which method to use, or to confirm that advice."""
        codes = {row["advice_code"] for row in self._methods}
        advised = next((row for row in self._methods if row["advice"] == Advice.USE), None)
        if self._metadata.budget:
            # `budget` is a sentence on what more time would add to an audit.
            yield _Step(self._metadata.budget)
        elif advised:
            # A method that was advised despite a clearly low share of the best gain stays provisional
            # however many texts there are, so more texts are not suggested for it.
            if advised["provisional"] and not advised["kept_high"] <= SURELY_KEEPS:
                yield _Step(self.more_texts_for_advice(), "confirm the advice")
        elif codes == {Code.UNCODED}:
            yield _Step("Run it again for advice, which the release that stored this result did not give.")
        elif self._metadata.designs[self._dataset] == "artificial":  # random labels test only bias
            yield from map(_Step, self._least_biased())
            if self._methods and all(row["advice"] == Advice.AVOID for row in self._methods):
                yield _Step(self._method_to_add())
            yield _Step("To learn which method is faithful, use a dataset with real labels.")
        elif self._limits is None and Code.UNMEASURED in codes:  # only attributions were analysed
            yield _Step(
                "To learn which method is faithful, run `tokentilt audit` on the model and its texts."
            )
        elif codes & OPEN_CODES:  # more texts could change some method's advice
            yield _Step(self.more_texts_for_advice(), "get advice")
        else:
            yield from map(_Step, self._least_biased())
            yield _Step(self._method_to_add())

    def _least_biased(self) -> Iterator[str]:
        """Yield at most one sentence, which names the methods without a bias or else the least biased one.

        It is for results without advice. Methods whose faithfulness could not be judged are considered first,
        and failing those the methods that are to be avoided for a bias.
        """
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
        """Return a suggestion of an untried method with its cost, or of `reliance` if all have been tried."""
        tried = {cell.algorithm for cell in self._metadata.cells}
        name = next((name for name in _TO_ADD if name not in tried), None)
        if name is None:
            return (
                "No method explains this model well. Confirm single words with `tokentilt reliance` instead."
            )
        how = (
            f"Add `{name}` to `methods`" if self._metadata.is_study else f"Run it again with --methods {name}"
        )
        return f"{how}.{_cost(name, self._metadata.sizes.get(self._dataset), self._methods)}"


def _in_words(steps: list[_Step]) -> list[str]:
    """Return a sentence for each distinct action in `steps`, as in "To get advice, and to ...: action"."""
    purposes: dict[str, list[str]] = {}
    for step in steps:
        purposes.setdefault(step.action, [])
        if step.purpose:
            purposes[step.action].append(step.purpose)
    return [f"To {', and to '.join(own)}: {action}" if own else action for action, own in purposes.items()]


def _cost(name: str, size: int | None, others: Sequence[Row]) -> str:
    """Return a sentence on the forward passes that the method `name` takes for a text of `size` units.

    It is compared with the most expensive of the `others`, which are rows of the scorecard. The sentence
    starts with a space, and is empty if `size` is None.
    """
    if size is None:
        return ""
    # A text has only 2**size different masks.
    passes = min(METHODS[name]().passes(size), 2**size)
    cost = f" It takes about {passes:,.0f} passes through the model per text"
    known = [row for row in others if pd.notna(row["passes"])]
    if not known:
        return f"{cost}."
    most = max(known, key=lambda row: row["passes"])
    return f"{cost}, where {most['method']} takes {most['passes']:,.0f}."
