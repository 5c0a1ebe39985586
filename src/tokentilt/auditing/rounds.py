"""Spending an audit's time on the decision: which method gets more texts next, and when to stop.

Methods are compared in rounds on the same texts, and one that is clearly beaten gets no more. Then those
still running get the shuffled texts. Only steps that the advice cannot do without may overrun the budget.
"""

from bisect import bisect_right
from collections.abc import Sequence
from statistics import median

from tokentilt.analysis.advice import ENOUGH_TO_TELL, KEEPS, SURELY_KEEPS, Advice, Code, Decision
from tokentilt.analysis.checks import DOUBTS, voiding
from tokentilt.analysis.panel import CONTROL
from tokentilt.analysis.reasons import failed_checks, gist
from tokentilt.analysis.scorecard import Row
from tokentilt.analysis.skew import Source
from tokentilt.analysis.verdicts import BIASED, INCONCLUSIVE
from tokentilt.auditing.costs import NATURAL, SHUFFLED, TESTED
from tokentilt.auditing.interim import InterimAnalysis
from tokentilt.auditing.state import AuditState
from tokentilt.core.errors import OutOfRequestsError
from tokentilt.core.progress import duration, say
from tokentilt.core.units import LARGE
from tokentilt.methods.base import algorithm
from tokentilt.methods.reference import REFERENCE
from tokentilt.store.results import Tables

PRECISE = 16  # texts before a method is advised, or passed over for a cheaper one
ROUNDS = (8, PRECISE, 24, 32, 48, 64, TESTED)
# The first usually settles the test of bias. Large units are few, and then it can take the third.
SHUFFLED_ROUNDS = (40, 64, 96, 128, 192, 256, 384, 512)
FOR_THE_REST = 0.13  # of the budget: for starting, the analysis and the report
_LONGEST_ENTRY = 0.5  # of the budget: a method whose first round takes longer, and over a minute, sits out
_SMALL = 0.02  # of the budget: what the control, or a beaten method's shuffled texts, may take
_FOR_THE_BEST = 0.1  # of the budget: for the best possible rankings, where units are few


def evenly(state: AuditState, interim: InterimAnalysis, count: int) -> Tables:
    """Run an audit in which every method gets `count` texts and their shuffled copies. Return its tables."""
    seconds = sum(
        state.costs.seconds(dataset, name, count) for dataset in state.runners for name in state.methods
    )
    say(f"Estimated time: about {duration(seconds)}, for {min(count, len(state.texts))} texts a method.")
    for dataset in (NATURAL, SHUFFLED):
        for name in state.methods:
            state.extend(dataset, name, count)
    state.extend_best(count)
    tables = interim.tables()
    # Where a method shows a position bias, the model's own Shapley values tell whose bias it is.
    biased = max((state.counts[SHUFFLED][name] for name in _biased_methods(tables)), default=0)
    if biased > state.reference_count:
        state.extend_reference(biased)
        tables = interim.tables()
    return tables


class Rounds:
    """The steps of an audit that shares out a budget of time or of requests."""

    def __init__(self, state: AuditState, interim: InterimAnalysis) -> None:
        """Prepare the rounds. `state` does the work, and `interim` analyses what is done so far."""
        self.state = state
        self.interim = interim
        self.budget = state.clock.budget
        # The controls give random scores, as a baseline for the real methods.
        self._controls = {name for name, method in state.methods.items() if algorithm(method) == CONTROL}
        self._out: set[str] = set()  # the methods that get no more texts
        self.ran_out_of_budget = False

    @property
    def _left(self) -> float:
        """The seconds left for the methods, after reserving time for the report and the best rankings."""
        compared = min(PRECISE * 2, max(self.state.counts[NATURAL].values()))
        for_the_best = min(_FOR_THE_BEST * self.budget, self.state.costs.seconds_for_best(compared))
        return self.state.clock.left(1 - FOR_THE_REST) - for_the_best

    def run(self) -> Tables:
        """Take steps until the advice is settled or the budget is spent, and return the analysis."""
        try:
            self._take_steps()
        except OutOfRequestsError:  # a step was cut off. Analyse the earlier steps, if there are any
            if not self.state.started(NATURAL):
                raise
            self.ran_out_of_budget = True
        return self.interim.tables()

    def _take_steps(self) -> None:
        """Compare the methods and test them for position bias, until the advised method needs no more."""
        self._first_round()
        while True:
            decision = self._compare()
            if decision.advised:  # test it for position bias before the other methods
                self._start_shuffled(decision.advised)
                self._measure_model_bias(self._settle_position_bias(decision.advised), decision.advised)
            self._extend_shuffled()
            self._measure_model_bias(self.interim.tables(), decision.advised)
            if not self._follow_up(self.interim.tables()):
                self._find_best_rankings()
                return

    def _first_round(self) -> None:
        """Give each affordable method its first texts. The cheapest go first, and show the machine's speed.

        The random control and the first two other methods run however long they take, if requests allow.
        """
        state = self.state
        size = int(median(self.state.sizes))
        names = sorted(state.methods, key=lambda name: state.methods[name].passes(size))
        if state.clock.counts_requests and names[0] in self._controls:
            # Swap the first two: the control must not use up a real method's requests.
            names[:2] = names[1::-1]
        for name in names:
            seconds = state.costs.seconds(NATURAL, name, ROUNDS[0])
            rivals = len(set(state.started(NATURAL)) - self._controls)
            within_reach = seconds <= max(
                60, min(_LONGEST_ENTRY * self.budget, self._left - 0.2 * self.budget)
            )
            is_wanted = within_reach or rivals < 2 or name in self._controls
            if is_wanted and (state.costs.has_requests_for(name, ROUNDS[0]) or not state.started(NATURAL)):
                state.extend(NATURAL, name, ROUNDS[0])
            elif not state.counts[NATURAL][name]:
                say(f"{name} sits out for now: {ROUNDS[0]} texts may take {state.clock.amount(seconds)}.")

    # Comparing

    def _compare(self) -> Decision:
        """Give more natural texts to the methods that could change the advice, and return the decision.

        This goes on, round by round, until no further step is useful or fits the budget.
        """
        state = self.state
        while True:
            decision, card = self.interim.decision()
            self._drop(card)
            running = self._running()
            if steps := self._needed_comparisons(decision.advised, running):
                for name in steps:
                    state.extend(NATURAL, name, PRECISE)
                continue
            # A method left out of the first round may fit now that the machine's speed is better known.
            running += [name for name, count in state.counts[NATURAL].items() if not count]
            contested = [name for name in running if self._needs_more_texts(name, decision, running)]
            others = [name for name in state.methods if name in {*running, *self._controls} - {*contested}]
            are_compared = all(state.counts[NATURAL][name] >= PRECISE for name in contested)
            # Reserve time for the chosen method's shuffled texts. With large units it needs more of them.
            shuffled = SHUFFLED_ROUNDS[2 if state.unit in LARGE and are_compared else 0]
            reserve = min(self._seconds_shuffled(decision.choice, shuffled), 0.3 * self.budget)
            if not self._next_round(NATURAL, ROUNDS, contested, others, reserve):
                self.ran_out_of_budget = any(self._may_get_more(name) for name in contested)
                return decision

    def _may_get_more(self, name: str) -> bool:
        """Return whether a method can still be tested on more natural texts."""
        return self.state.counts[NATURAL][name] < min(TESTED, self.state.costs.most(name))

    def _needs_more_texts(self, name: str, decision: Decision, running: list[str]) -> bool:
        """Return whether more texts for the method `name` could change or confirm the advice.

        `decision.choice` is the method now favoured, and `shares` has each method's share of the best
        faithfulness gain. `doubts` lists the rivals that may be clearly more faithful than the choice.
        """
        counts = self.state.counts[NATURAL]
        choice = decision.choice
        if decision.codes[name] == Code.MODEL_FAULT:
            return False
        if choice is None or counts[name] < PRECISE or name not in decision.shares:
            return True
        # Two methods are compared on the texts that both have, so only the one with fewer needs more.
        if name in decision.doubts and decision.shares[choice].high > SURELY_KEEPS:
            return counts[name] <= counts[choice]
        if name == choice:
            in_doubt = decision.doubts if decision.shares[choice].high > SURELY_KEEPS else []
            return any(
                counts[rival] >= counts[name]
                and (rival in in_doubt or self._needs_more_texts(rival, decision, running))
                for rival in running
                if rival != name
            )
        # Any other method matters only if it is cheaper than the choice, and may be faithful enough.
        own, chosen = (
            self.state.costs.seconds(NATURAL, one, TESTED, from_start=True) for one in (name, choice)
        )
        share = decision.shares[name]
        return own < chosen and share.high >= KEEPS and counts[name] <= share.texts

    def _running(self) -> list[str]:
        """Return the methods that have started and are not eliminated, without the random control."""
        return [name for name in self.state.started(NATURAL) if name not in self._controls | self._out]

    def _drop(self, card: dict[str, Row]) -> None:
        """Eliminate the methods that the scorecard `card` says to avoid, and announce each new elimination.

        A method that failed only checks which few texts can fail by chance stays until it has had enough
        texts.
        """
        counts = self.state.counts[NATURAL]
        out = set[str]()
        for name, row in card.items():
            in_doubt = row["advice_code"] == Code.FAILED_CHECK and {*voiding(failed_checks(row))} <= {*DOUBTS}
            if row["advice"] == Advice.AVOID and not (in_doubt and counts[name] < ENOUGH_TO_TELL):
                out.add(name)
                if name not in self._out:
                    say(f"{name} is out after {counts[name]} texts: it {gist(row)}.")
        self._out = out

    def _needed_comparisons(self, advised: str | None, running: list[str]) -> list[str]:
        """Return the methods that must reach `PRECISE` texts before the `advised` method is accepted.

        They are that method, and each `running` one that costs no more or very little. Without advice, return
        [].
        """
        state = self.state
        if advised is None:
            return []
        cost = {name: state.costs.seconds(NATURAL, name, PRECISE, from_start=True) for name in running}
        limit = max(cost[advised], _SMALL * self.budget)
        return [
            name
            for name in running
            if cost[name] <= limit and state.counts[NATURAL][name] < min(PRECISE, state.costs.most(name))
        ]

    def _next_round(
        self, dataset: str, ladder: Sequence[int], running: list[str], others: list[str], reserve: float
    ) -> bool:
        """Give the best-priced methods their next count of texts on `ladder`. Return whether any got more.

        A step's price is the method's total seconds times the new count, so cheap methods with few texts go
        first. Of the steps that fit the time left less `reserve` seconds, those with the lowest price are
        taken. Methods in `others`, and counts above `TESTED`, get a step only if it costs very little.
        """
        state = self.state
        small = _SMALL * self.budget
        steps = []
        for name in (*running, *others):
            if count := self._next_count(dataset, name, ladder):
                total = state.costs.seconds(dataset, name, count, from_start=True)
                if (name in running and count <= TESTED) or total <= small:
                    steps.append((max(total, small) * count, name, count))
        taken = None
        for price, name, count in sorted(steps):
            if taken in (None, price) and state.costs.seconds(dataset, name, count) <= self._left - reserve:
                state.extend(dataset, name, count)
                taken = price
        return taken is not None

    def _next_count(self, dataset: str, name: str, ladder: Sequence[int]) -> int | None:
        """Return the first count in `ladder` that gives a method more texts, or None if there is none."""
        done = self.state.counts[dataset][name]
        most = self.state.costs.most(name)
        return next((count for count in ladder if min(count, most) > done), None)

    def _find_best_rankings(self) -> None:
        """Search the compared texts for their most faithful rankings, for as many texts as time allows.

        These rankings are only a yardstick and change no advice, so they come last.
        """
        state = self.state
        until = self.state.clock.spent + _FOR_THE_BEST * self.budget
        compared = max((state.counts[NATURAL][name] for name in self._running()), default=0)
        counts = range(1, min(compared, TESTED) + 1)
        done = 0
        while True:
            left = min(until - state.clock.spent, state.clock.left(1 - FOR_THE_REST / 2))
            # Find the most texts that fit. Each step improves the estimate, so more may fit afterwards.
            if (count := bisect_right(counts, left, key=state.costs.seconds_for_best)) <= done:
                return
            state.extend_best(done := count)

    # Testing for position bias

    def _seconds_shuffled(self, name: str | None, count: int) -> float:
        """Estimate the seconds until the method `name` has `count` shuffled texts; 0 if `name` is None."""
        return self.state.costs.seconds(SHUFFLED, name, count) if name else 0

    def _start_shuffled(self, advised: str) -> None:
        """Give the advised method its first shuffled texts."""
        self.state.extend(SHUFFLED, advised, self._fewest_shuffled(advised))

    def _settle_position_bias(self, advised: str) -> Tables:
        """Give the advised method shuffled texts until its position bias is decided, or time or texts end.

        Return the result tables at that point.
        """
        while self._extend_if_inconclusive(tables := self.interim.tables(), advised):
            pass
        return tables

    def _extend_if_inconclusive(self, tables: Tables, name: str) -> bool:
        """Give a method more shuffled texts if its position bias is inconclusive in `tables` and time allows.

        Return whether it got any.
        """
        count = self._next_count(SHUFFLED, name, SHUFFLED_ROUNDS)
        card = tables.scorecard
        is_open = (card.loc[card["method"] == name, "position"] == INCONCLUSIVE).any()
        if not (count and is_open and self._seconds_shuffled(name, count) <= self._left):
            return False
        self.state.extend(SHUFFLED, name, count)
        return True

    def _fewest_shuffled(self, name: str) -> int:
        """Return how many shuffled texts a method starts with: the first round's, or as many as fit the time.

        It is never fewer than `PRECISE`, even if that overruns the budget.
        """
        left = self.state.clock.left(1 - FOR_THE_REST / 2)
        most = min(SHUFFLED_ROUNDS[0], len(self.state.texts))
        return max(
            [PRECISE, *(count for count in range(most + 1) if self._seconds_shuffled(name, count) <= left)]
        )

    def _extend_shuffled(self) -> None:
        """Give all methods shuffled texts while the budget allows, those still running first."""
        running = self._running()
        others = [name for name in self.state.started(NATURAL) if name not in running]
        while self._next_round(SHUFFLED, SHUFFLED_ROUNDS, running, others, reserve=0):
            pass

    def _measure_model_bias(self, tables: Tables, advised: str | None) -> None:
        """If any method shows a position bias, compute the model's own Shapley values on the shuffled texts.

        They tell whether the bias is the model's or the method's. They get as many of the biased methods'
        texts as time allows. If the `advised` method is biased, they get some even beyond the budget.
        """
        state = self.state
        biased = _biased_methods(tables)
        counts = [state.counts[SHUFFLED][name] for name in biased]
        options = [count for count in (*SHUFFLED_ROUNDS, *counts) if count <= max(counts, default=0)]
        wanted = [count for count in options if self._seconds_shuffled(REFERENCE, count) <= self._left]
        if advised in biased:
            wanted.append(min(state.counts[SHUFFLED][advised or ""], self._fewest_shuffled(REFERENCE)))
        if max(wanted, default=0) > state.reference_count:
            state.extend_reference(max(wanted))

    def _follow_up(self, tables: Tables) -> bool:
        """Take one more step in the advised method's test of position bias, and return whether one was taken.

        The step is the model's own Shapley values, if the method has a bias of unknown source; or else more
        shuffled texts, if it has too few or the test is inconclusive.
        """
        state = self.state
        card = tables.scorecard
        for row in card[card["advice"] == Advice.USE].to_dict("records"):
            name = row["method"]
            shuffled = state.counts[SHUFFLED][row["method"]]
            unknown = row["position"] == BIASED and row["skew_source"] == Source.UNKNOWN
            if unknown and state.reference_count < (
                needed := min(shuffled, self._fewest_shuffled(REFERENCE))
            ):
                state.extend_reference(needed)
                return True
            if shuffled < min(PRECISE, state.costs.most(name)):
                self._start_shuffled(name)
                return True
            if self._extend_if_inconclusive(tables, name):
                return True
        return False


def _biased_methods(tables: Tables) -> list[str]:
    """Return the methods that the scorecard finds to have a position bias."""
    return list(tables.scorecard.loc[tables.scorecard["position"] == BIASED, "method"])
