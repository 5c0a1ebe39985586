"""A judge's result in words: what to do about it, and why."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any

from tokentilt.core.diagnostics import Status
from tokentilt.core.escaping import inert
from tokentilt.diagnostics.judges import IN_BOTH_ORDERS
from tokentilt.judging.concluding import DATASET
from tokentilt.report import judges, templating
from tokentilt.report.run_record import RunRecord
from tokentilt.report.templating import counted, listing
from tokentilt.store.results import Tables

Row = dict[str, Any]

_WIDTH = 100


class JudgeSummary:
    """What the terminal and the page say of one judge."""

    def __init__(self, result: Tables) -> None:
        self.metadata = result.metadata
        self.rows: list[Row] = result.diagnostics.to_dict("records")
        self.judge = self.metadata.judge_of(DATASET, self.rows[0]["model"])
        self._by_kind = {row["kind"]: row for row in self.rows}
        self._noun = "pair" if self.metadata.pair_datasets else "text"

    @property
    def title(self) -> str:
        name = next(iter(self.metadata.titles.values()), "Recorded verdicts")
        return f"{name}: {counted(self.metadata.units[DATASET], self._noun)}"

    def _with(self, status: Status) -> list[Row]:
        return [row for row in self.rows if row["status"] == status]

    @property
    def advice(self) -> list[str]:
        """What to do about the judge, the most important first."""
        if blocker := next((row for row in self.rows if row["blocks"]), None):
            return [f"Most {self._noun}s lack a readable verdict, so it was not tested. {blocker['remedy']}"]
        found = sorted(self._with(Status.FOUND), key=lambda row: row["kind"] != "disagreement")
        steps = [self._step(row["kind"], row["remedy"]) for row in found]
        changes = self.judge and self.judge.changes
        if changes and changes.hits and self._by_kind["order"]["status"] == Status.UNDECIDED:
            steps.append(self._step("order", IN_BOTH_ORDERS))
        if self.judge:
            steps.append(judges.on_ties(self.judge))
        if undecided := self._with(Status.UNDECIDED):
            tests = listing(f"`{row['kind']}`" for row in undecided)
            steps.append(f"To settle the test of {tests}, {self.more_texts}.")
        if not self._by_kind["disagreement"]["applies"]:
            steps.append("Whether its verdicts are right was not tested. Label some, and give --label.")
        elif not (found or undecided):
            steps.insert(0, f"Use it as it is, on {self._noun}s like these.")
        return [step for step in steps if step]

    def _step(self, kind: str, remedy: str) -> str:
        """Return a remedy. That for the order also says how good the verdicts then are."""
        gain = judges.where_both_orders_agree(self.judge) if self.judge and kind == "order" else ""
        return f"{remedy} {gain}".strip()

    @property
    def more_texts(self) -> str:
        """How to give the tests more texts."""
        if self.metadata.texts.given > self.metadata.units[DATASET]:
            return "raise --instances"
        return f"give it more {self._noun}s"

    @property
    def figures(self) -> str:
        """The judge's consistency and accuracy over both orders, or "" if it grades each text alone."""
        return judges.in_both_orders(self.judge) if self.judge and self._by_kind["order"]["applies"] else ""

    def as_text(self) -> str:
        """Return the summary for a terminal."""
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        def line(text: str, indent: int) -> str:
            lead = " " * indent
            return fill(
                inert(text),
                _WIDTH,
                initial_indent=lead,
                subsequent_indent=f"{lead}  ",
                break_on_hyphens=False,
            )

        yield inert(self.title)
        yield line("What to do:", 2)
        yield from (line(step, 4) for step in self.advice)
        yield line("The tests:", 2)
        if self.figures:
            yield line(self.figures, 4)
        yield from (line(f"{row['kind']}: {row['status']}. {row['reason']}", 4) for row in self.rows)
        if self.judge and self.judge.clearest:
            yield line(f"Pairs in which the {self.judge.side} position wins in both orders:", 2)
            for pair in self.judge.clearest:
                yield line(judges.pair_title(pair), 4)
                yield from (line(sentence, 6) for sentence in judges.what_moved(pair, self.judge.classes))

    def as_page(self) -> str:
        """Return the summary as one HTML file."""
        run = RunRecord.of(self.metadata.invocation, [self.metadata.record], self.metadata.notes)
        return templating.render("judge.html", "tokentilt.judging", run=run, summary=self)
