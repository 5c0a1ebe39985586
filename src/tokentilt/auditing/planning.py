"""Which texts an audit explains next. This is a pure function of the work done and of what that work shows.

It reads no clock, so two audits with the same budget take the same steps, and a resumed audit takes the steps
of the one that was interrupted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokentilt.analysis.choice import TESTED
from tokentilt.auditing.costs import NATURAL, SHUFFLED, Costs, Step, Work, after
from tokentilt.methods.best import BEST
from tokentilt.methods.reference import REFERENCE

FIRST_ROUND = 8
PRECISE = 16  # texts that the advised method gets in any case, and the fewest shuffled ones that are of use
ROUNDS = (FIRST_ROUND, PRECISE, 24, 32, 48, 64, TESTED)
# The first usually settles the test of bias. Large units are few, and then it can take the third.
SHUFFLED_ROUNDS = (40, 64, 96, 128, 192, 256, 384, 512)
_CLOSER_TESTS = (192, 128, 96, 64)
# Shares of the budget.
_FOR_A_CLOSER_TEST = 0.15  # for all the advised method's shuffled texts, once a large bias is ruled out
_MOST_RESERVED = 0.4  # for the advised method's shuffled texts, while the methods are still compared
_SMALL = 0.02  # for a step that can change what is said of one method, but not which is advised
_TINY = 0.002  # the same, for a closer look at a method that is not yet judged
_FOR_A_LONG_SHOT = 0.04  # for a round that is unlikely to change the advice
_FOR_THE_BEST = 0.1  # for the best possible rankings, where units are few

Round = list[Step]


@dataclass(frozen=True)
class Standing:
    """What the work so far shows. Before any work, only `candidates`, `controls` and `choice` are known."""

    candidates: Sequence[str]  # without the controls
    controls: Sequence[str] = ()
    choice: str | None = None  # the method to use, as things stand
    open_pairs: Sequence[tuple[str, str]] = ()  # methods whose comparison could change the advice
    long_shots: Sequence[tuple[str, str]] = ()  # the same, where that is unlikely
    unclear: Sequence[str] = ()  # methods that more texts of their own could show to be fine, or not
    avoided: Sequence[str] = ()
    bias_open: Sequence[str] = ()  # methods whose position bias is neither found nor ruled out
    biased: Sequence[str] = ()  # methods that have a position bias, be it their own or the model's
    is_blocked: bool = False  # whether a fault of the model leaves nothing to judge


def next_round(standing: Standing, work: Work, costs: Costs, budget: float) -> Round:
    """Return the steps to take next, or none if the advice is settled or the `budget` of passes is spent.

    Only the first round may overrun the budget, since an audit needs some scores to report on.
    """
    plan = _Plan(standing, work, costs, budget)
    if first := plan.first_round():
        return first
    if standing.is_blocked:
        return []
    for steps in plan.comparisons():
        if plan.fits(steps, plan.reserve()):
            return steps
    for steps in plan.tests_of_choice():
        if plan.fits(steps):
            return steps
    return (
        plan.closer_test_of_choice()
        or plan.small_steps()
        or plan.reference_for_others()
        or plan.best_rankings()
    )


def lacking(standing: Standing, work: Work, costs: Costs) -> Round:
    """Return the steps that the advice still needs, whatever they cost. It is settled if there are none."""
    if standing.is_blocked:
        return []
    plan = _Plan(standing, work, costs, budget=0)
    steps = [step for name in plan.untried for step in plan.up_to(NATURAL, [name], FIRST_ROUND)]
    steps += [step for own in plan.comparisons() for step in own]
    return steps + next(plan.tests_of_choice(), [])


@dataclass(frozen=True)
class _Plan:
    """The rounds that could come next, by their purpose."""

    standing: Standing
    work: Work
    costs: Costs
    budget: float

    def count(self, dataset: str, name: str) -> int:
        """Return how many texts of a dataset a method has had."""
        return self.work.get((dataset, name), 0)

    def up_to(self, dataset: str, names: Sequence[str], count: int) -> Round:
        """Return the steps that bring these methods to `count` texts, or to as many as they can have."""
        steps = [Step(dataset, name, min(count, self.costs.most(name))) for name in names]
        return [step for step in steps if step.count > self.count(dataset, step.method)]

    def fits(self, steps: Round, reserve: float = 0) -> bool:
        """Return whether there are steps, and the budget has room for them and for `reserve` more passes."""
        return bool(steps) and self.costs.total(after(self.work, steps)) + reserve <= self.budget

    def reserve(self) -> float:
        """Return the passes to hold back for the chosen method's first shuffled texts."""
        choice = self.standing.choice
        if choice is None or self.count(SHUFFLED, choice):
            return 0
        prices = (
            self.costs.of(self.up_to(SHUFFLED, [choice], count), self.work)
            for count in (SHUFFLED_ROUNDS[0], PRECISE)
        )
        return next((price for price in prices if price <= _MOST_RESERVED * self.budget), 0)

    # Comparing the methods

    @property
    def untried(self) -> list[str]:
        """The candidates that have had no text: the chosen one first, and then from the cheapest up."""

        def order(name: str) -> tuple[bool, float]:
            price = self.costs.of(self.up_to(NATURAL, [name], FIRST_ROUND), self.work)
            return name != self.standing.choice, price

        return sorted((name for name in self.standing.candidates if not self.count(NATURAL, name)), key=order)

    def first_round(self) -> Round:
        """Return the first texts of as many untried methods as fit. An audit's first steps may not fit."""
        if self.standing.is_blocked:
            return []
        controls = [name for name in self.standing.controls if not self.count(NATURAL, name)]
        steps: Round = []
        for name in (*self.untried, *controls):
            more = steps + self.up_to(NATURAL, [name], FIRST_ROUND)
            if self.fits(more, 0 if name == self.standing.choice else self.reserve()):
                steps = more
        if self.work or any(step.method not in controls for step in steps):
            return steps
        first_rounds = (self.up_to(NATURAL, [name], FIRST_ROUND) for name in self.untried or controls)
        return min(first_rounds, key=lambda own: self.costs.of(own, self.work))

    def comparisons(self) -> Iterator[Round]:
        """Yield the rounds of natural texts that could change the advice, the most urgent first."""
        standing = self.standing
        choice = standing.choice
        rounds = []
        if choice and self.count(NATURAL, choice):
            yield from filter(None, [self.up_to(NATURAL, [choice], PRECISE)])
            if choice in standing.unclear:
                yield from filter(None, [self._more_texts([choice])])
            rounds = [self._more_texts(pair) for pair in standing.open_pairs]
            for steps in map(self._more_texts, standing.long_shots):
                if self.costs.of(steps, self.work) <= _FOR_A_LONG_SHOT * self.budget:
                    rounds.append(steps)
        elif choice is None:
            rounds = [self._more_texts([name]) for name in standing.unclear]
        # A cheap round may make an expensive one needless.
        yield from sorted(filter(None, rounds), key=lambda steps: self.costs.of(steps, self.work))

    def _more_texts(self, names: Sequence[str]) -> Round:
        """Return the steps that give these methods their next count of shared texts; none if they cannot."""
        shared = min(self.count(NATURAL, name) for name in names)
        most = min(self.costs.most(name) for name in names)
        count = next((count for count in ROUNDS if min(count, most) > shared), None)
        return self.up_to(NATURAL, names, min(count, most)) if count else []

    # Testing for position bias

    def tests_of_choice(self) -> Iterator[Round]:
        """Yield the next step in the chosen method's test of position bias, and then smaller forms of it.

        A bias is compared with the model's own Shapley values on the same texts, to tell whose it is.
        """
        choice = self.standing.choice
        if choice is None or not self.count(NATURAL, choice):
            return
        done = self.count(SHUFFLED, choice)
        if not done:
            rounds = [
                self.up_to(SHUFFLED, [choice], count) for count in (SHUFFLED_ROUNDS[0], 32, 24, PRECISE)
            ]
        elif choice in self.standing.biased:
            rounds = self._references(done)
        elif choice in self.standing.bias_open:
            rounds = [self.up_to(SHUFFLED, [choice], count) for count in SHUFFLED_ROUNDS if count > done][:1]
        else:
            rounds = []
        yield from filter(None, rounds)

    def closer_test_of_choice(self) -> Round:
        """Return the step that could show a smaller position bias in the chosen method, if it is affordable.

        The first shuffled texts rule out only a large one.
        """
        choice = self.standing.choice
        if choice is None or not self.count(SHUFFLED, choice) or choice in self.standing.biased:
            return []
        for count in _CLOSER_TESTS:
            steps = self.up_to(SHUFFLED, [choice], count)
            if self.costs.of(steps, {}) <= _FOR_A_CLOSER_TEST * self.budget and self.fits(steps):
                return steps
        return []

    def _references(self, most: int) -> list[Round]:
        """Return the steps that give the model's own Shapley values `most` texts, and then fewer."""
        counts = [most, *(count for count in (*SHUFFLED_ROUNDS[::-1], 32, 24, PRECISE) if count < most)]
        return [self.up_to(SHUFFLED, [REFERENCE], count) for count in counts]

    # What cannot change the choice

    def small_steps(self) -> Round:
        """Return the steps that cost very little, and complete what is said of each method.

        A method that is not yet judged gets up to as many texts as the chosen one. A fine one gets as many
        shuffled texts as it can afford, and any other the first of them.
        """
        standing = self.standing
        started = [name for name in (*standing.candidates, *standing.controls) if self.count(NATURAL, name)]
        compared = self.count(NATURAL, standing.choice) if standing.choice else 0
        options: list[tuple[str, str, Sequence[int], float]] = []  # with the share of the budget for each
        for name in started:
            if name in (*standing.unclear, *standing.controls):
                options.append((NATURAL, name, [compared], _SMALL))
            if name in (*standing.avoided, *standing.controls):
                options.append((SHUFFLED, name, SHUFFLED_ROUNDS[:1], _SMALL))
            elif name in standing.unclear and self.count(SHUFFLED, name):
                options.append((SHUFFLED, name, SHUFFLED_ROUNDS, _TINY))
            elif name in standing.unclear:
                options.append((SHUFFLED, name, SHUFFLED_ROUNDS[:1], _SMALL))
            else:
                options.append((SHUFFLED, name, SHUFFLED_ROUNDS, _SMALL))
        steps: Round = []
        for dataset, name, counts, share in options:
            for count in reversed(counts):
                own = self.up_to(dataset, [name], count)
                if own and self.costs.of(own, {}) <= share * self.budget and self.fits(steps + own):
                    steps += own
                    break
        return steps

    def reference_for_others(self) -> Round:
        """Return the step that tells whose position bias the other methods have, if any has one.

        It can show a fault of the model, so it gets what is left of the budget.
        """
        most = max((self.count(SHUFFLED, name) for name in self.standing.biased), default=0)
        return next((steps for steps in self._references(most) if self.fits(steps)), [])

    def best_rankings(self) -> Round:
        """Return the search for the most faithful rankings of the compared texts, which is a yardstick."""
        if BEST not in self.costs.methods:
            return []
        compared = max(
            self.count(NATURAL, name) for name in (*self.standing.candidates, *self.standing.controls)
        )
        without = {key: count for key, count in self.work.items() if key != (NATURAL, BEST)}
        for count in range(compared, self.count(NATURAL, BEST), -1):
            steps = self.up_to(NATURAL, [BEST], count)
            if self.costs.of(steps, without) <= _FOR_THE_BEST * self.budget and self.fits(steps):
                return steps
        return []
