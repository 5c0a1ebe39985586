"""What ended an audit that shared out a budget, and what a larger budget would add."""

from statistics import median

from tokentilt.auditing.budget import Budget, Limit
from tokentilt.auditing.costs import NATURAL, SHUFFLED, Step
from tokentilt.auditing.planning import PRECISE, SHUFFLED_ROUNDS, Standing, lacking
from tokentilt.auditing.state import AuditState
from tokentilt.core.notes import Note
from tokentilt.core.units import LARGE
from tokentilt.report.notes import say_note
from tokentilt.store.metadata import Metadata

_OPENING = 64  # tokens: the length to suggest where long texts leave no time
_MARGIN = 1.4  # on a suggested budget, since the tests of the model grow with it
_RAN_OUT = {
    Limit.MINUTES: ("the time ran out", "was too little time"),
    Limit.PASSES: ("the passes ran out", "were too few passes"),
    Limit.REQUESTS: ("the requests ran out", "were too few requests"),
}


class Ending:
    """The end of an audit that has spent `spent` passes of its budget, and has come to `standing`."""

    def __init__(self, state: AuditState, standing: Standing, budget: Budget, spent: float) -> None:
        self._state = state
        self._standing = standing
        self._budget = budget
        self._spent = spent
        self._lacking = lacking(standing, state.work, state.costs)
        self._untried = [name for name in standing.candidates if not state.count(NATURAL, name)]

    @property
    def larger_budget(self) -> str | None:
        """The flag of a budget with room for all that the advice lacks, or None if it lacks nothing."""
        if not self._lacking:
            return None
        return self._budget.flag(max(2 * self._budget.passes, self._passes_to_judge(self._untried)))

    def record(self, metadata: Metadata) -> None:
        """Write into `metadata` why the audit ended, and what a larger budget would add.

        If even the least work overran the budget, also print a note on that and store it.
        """
        state = self._state
        budget = self._budget
        metadata.passes = budget.passes
        if self._spent > budget.passes and budget.limit != Limit.REQUESTS:
            overrun = Note("over_budget", spent=round(self._spent), budget=budget.passes)
            say_note(overrun)
            metadata.notes.append(overrun)
        sentences = []
        if self._lacking:
            metadata.ended = _RAN_OUT[budget.limit][0]
            metadata.out_of_time = self._untried if budget.limit == Limit.MINUTES else []
            if self._untried:
                sentences = self._to_judge(self._untried)
            else:
                sentences = [f"To test the methods on more texts, run it again with {self.larger_budget}."]
        else:
            metadata.ended = "no method was left that needed more texts"
        if len(state.texts) < SHUFFLED_ROUNDS[0]:
            needed = f"a test of position bias needs about {SHUFFLED_ROUNDS[0]}"
            sentences.append(f"There are only {len(state.texts)} texts; {needed}.")
        metadata.budget = " ".join(sentences)

    def _to_judge(self, untried: list[str]) -> list[str]:
        """Return sentences on the budget needed to judge the `untried` methods, and on cheaper options.

        The options are to judge only the cheaper half of them, to explain by sentence, or to cut the texts
        short.
        """
        state = self._state
        budget = self._budget
        passes = self._passes_to_judge(untried)
        sentences = [
            f"There {_RAN_OUT[budget.limit][1]} to judge {', '.join(untried)}. Run it again with "
            f"{self.larger_budget}."
        ]
        by_cost = sorted(untried, key=lambda name: self._passes_to_judge([name]))
        cheaper = by_cost[: len(by_cost) // 2]
        if cheaper and (fewer := self._passes_to_judge(cheaper)) <= passes / 2:
            sentences.append(f"For {', '.join(cheaper)} alone, {budget.flag(fewer)} will do.")
        if state.suits_sentences:
            sentences.append("These texts are long, and --unit sentence is far quicker.")
        elif state.unit not in LARGE and (size := median(state.whole_sizes)) > 2 * _OPENING:
            sentences.append(
                f"A typical text has {size:.0f} tokens; --max-length {_OPENING} is far quicker, but its "
                "advice holds for the openings only."
            )
        return sentences

    def _passes_to_judge(self, names: list[str]) -> float:
        """Return the budget with which these methods would be judged too, and the started ones settled."""
        steps = [Step(dataset, name, PRECISE) for name in names for dataset in (NATURAL, SHUFFLED)]
        steps += [step for step in self._lacking if step.method not in self._untried]
        if choice := self._standing.choice:
            steps += [Step(NATURAL, choice, PRECISE), Step(SHUFFLED, choice, SHUFFLED_ROUNDS[0])]
        return _MARGIN * (self._spent + self._state.costs.of(steps, self._state.work))
