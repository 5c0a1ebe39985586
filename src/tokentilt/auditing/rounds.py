"""Spending an audit's time on the decision: which method gets more texts next, and when to stop.

Methods are compared in rounds on the same texts, and one that is clearly beaten gets no more. Then those
still running take the shuffle probe. Only steps that the advice cannot do without may overrun the budget.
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
PROBES = (40, 64, 96, 128, 192, 256, 384, 512)
FOR_THE_REST = 0.13  # of the budget: for starting, the analysis and the report
_LONGEST_ENTRY = 0.5  # of the budget: a method whose first round takes longer, and over a minute, sits out
_SMALL = 0.02  # of the budget: what the control, or the probe of a beaten method, may take
_OPENING = 64  # tokens: the length to suggest where long texts leave no time
_FOR_THE_BEST = 0.1  # of the budget: for the best possible rankings, where units are few


def evenly(state: AuditState, interim: InterimAnalysis, count: int) -> Tables:
    """Every method gets the same texts."""
    seconds = sum(
        state.costs.seconds(dataset, name, count) for dataset in state.runners for name in state.methods
    )
    say(f"Estimated time: about {duration(seconds)}, for {min(count, len(state.texts))} texts a method.")
    for dataset in (NATURAL, SHUFFLED):
        for name in state.methods:
            state.extend(dataset, name, count)
    state.extend_best(count)
    tables = interim.tables()
    skewed = max((state.counts[SHUFFLED][name] for name in _skewed(tables)), default=0)
    if skewed > state.reference_count:
        state.extend_reference(skewed)
        tables = interim.tables()
    return tables


class Rounds:
    def __init__(self, state: AuditState, interim: InterimAnalysis) -> None:
        self.state, self.interim, self.budget = state, interim, state.clock.budget
        self._controls = {name for name, method in state.methods.items() if algorithm(method) == CONTROL}
        self._out: set[str] = set()  # the methods that get no more texts
        self._ended_by_time = False

    @property
    def _left(self) -> float:
        compared = min(PRECISE * 2, max(self.state.counts[NATURAL].values()))
        for_the_best = min(_FOR_THE_BEST * self.budget, self.state.costs.seconds_for_best(compared))
        return self.state.clock.left(1 - FOR_THE_REST) - for_the_best

    def run(self) -> Tables:
        try:
            self._take_steps()
        except OutOfRequestsError:  # within a step that the advice needed. Those before it still count
            if not self.state.started(NATURAL):
                raise
            self._ended_by_time = True
        tables = self.interim.tables()
        self._record_ending(tables)
        return tables

    def _take_steps(self) -> None:
        self._first_round()
        while True:
            decision = self._compare()
            if decision.advised:  # whether it has a skew, and whose it is, comes before other probes
                self._first_probe(decision.advised)
                self._refer(self._settle_probe(decision.advised), decision.advised)
            self._probe()
            self._refer(self.interim.tables(), decision.advised)
            if not self._follow_up(self.interim.tables()):
                self._find_best_rankings()
                return

    def _first_round(self) -> None:
        """Cheap methods first, so that the dear ones are sized on the machine's real speed."""
        state, size = self.state, int(median(self.state.sizes))
        names = sorted(state.methods, key=lambda name: state.methods[name].passes(size))
        if state.clock.counts_requests and names[0] in self._controls:
            names[:2] = names[1::-1]  # its tests must not take the requests that one method needs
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
        state = self.state
        while True:
            decision, card = self.interim.decision()
            self._drop(card)
            running = self._running()
            if steps := self._needed_comparisons(decision.advised, running):
                for name in steps:
                    state.extend(NATURAL, name, PRECISE)
                continue
            # One that sat out may fit after all, once the machine's speed is better known.
            running += [name for name, count in state.counts[NATURAL].items() if not count]
            contested = [name for name in running if self._contested(name, decision, running)]
            others = [name for name in state.methods if name in {*running, *self._controls} - {*contested}]
            are_compared = all(state.counts[NATURAL][name] >= PRECISE for name in contested)
            probed = PROBES[2 if state.unit in LARGE and are_compared else 0]
            reserve = min(self._probe_seconds(decision.choice, probed), 0.3 * self.budget)
            if not self._next_round(NATURAL, ROUNDS, contested, others, reserve):
                self._ended_by_time = any(self._may_get_more(name) for name in contested)
                return decision

    def _may_get_more(self, name: str) -> bool:
        return self.state.counts[NATURAL][name] < min(TESTED, self.state.costs.most(name))

    def _contested(self, name: str, decision: Decision, running: list[str]) -> bool:
        """Whether more of a method's texts could change the advice, or confirm a provisional one."""
        counts, choice = self.state.counts[NATURAL], decision.choice
        if decision.codes[name] == Code.MODEL_FAULT:
            return False
        if choice is None or counts[name] < PRECISE or name not in decision.shares:
            return True
        # Methods are compared on shared texts, so one that is ahead of its rival gains nothing by more.
        if name in decision.doubts and decision.shares[choice].high > SURELY_KEEPS:
            return counts[name] <= counts[choice]
        if name == choice:
            in_doubt = decision.doubts if decision.shares[choice].high > SURELY_KEEPS else []
            return any(
                counts[rival] >= counts[name]
                and (rival in in_doubt or self._contested(rival, decision, running))
                for rival in running
                if rival != name
            )
        own, chosen = (self.state.costs.seconds(NATURAL, one, TESTED, afresh=True) for one in (name, choice))
        share = decision.shares[name]
        return own < chosen and share.high >= KEEPS and counts[name] <= share.texts

    def _running(self) -> list[str]:
        return [name for name in self.state.started(NATURAL) if name not in self._controls | self._out]

    def _drop(self, card: dict[str, Row]) -> None:
        """A check that only casts doubt drops no method while more texts may yet lift that doubt."""
        counts, out = self.state.counts[NATURAL], set()
        for name, row in card.items():
            in_doubt = row["advice_code"] == Code.FAILED_CHECK and {*voiding(failed_checks(row))} <= {*DOUBTS}
            if row["advice"] == Advice.AVOID and not (in_doubt and counts[name] < ENOUGH_TO_TELL):
                out.add(name)
                if name not in self._out:
                    say(f"{name} is out after {counts[name]} texts: it {gist(row)}.")
        self._out = out

    def _needed_comparisons(self, advised: str | None, running: list[str]) -> list[str]:
        """No method is advised on the first round alone; it goes on with those that are as cheap."""
        state = self.state
        if advised is None:
            return []
        cost = {name: state.costs.seconds(NATURAL, name, PRECISE, afresh=True) for name in running}
        limit = max(cost[advised], _SMALL * self.budget)
        return [
            name
            for name in running
            if cost[name] <= limit and state.counts[NATURAL][name] < min(PRECISE, state.costs.most(name))
        ]

    def _next_round(
        self, dataset: str, ladder: Sequence[int], running: list[str], others: list[str], reserve: float
    ) -> bool:
        """Take the steps that buy most for their time, if any fits.

        `others`, and counts beyond what decides, only get steps that cost little. All those go together.
        """
        state, small, steps = self.state, _SMALL * self.budget, []
        for name in (*running, *others):
            if count := self._next_count(dataset, name, ladder):
                total = state.costs.seconds(dataset, name, count, afresh=True)
                if (name in running and count <= TESTED) or total <= small:
                    steps.append((max(total, small) * count, name, count))
        taken = None
        for price, name, count in sorted(steps):
            if taken in (None, price) and state.costs.seconds(dataset, name, count) <= self._left - reserve:
                state.extend(dataset, name, count)
                taken = price
        return taken is not None

    def _next_count(self, dataset: str, name: str, ladder: Sequence[int]) -> int | None:
        done, most = self.state.counts[dataset][name], self.state.costs.most(name)
        return next((count for count in ladder if min(count, most) > done), None)

    def _find_best_rankings(self) -> None:
        """They come last, as they change no advice and reuse the subsets that the methods asked for."""
        state, until = self.state, self.state.clock.spent + _FOR_THE_BEST * self.budget
        compared = max((state.counts[NATURAL][name] for name in self._running()), default=0)
        counts, done = range(1, min(compared, TESTED) + 1), 0
        while True:
            left = min(until - state.clock.spent, state.clock.left(1 - FOR_THE_REST / 2))
            if (count := bisect_right(counts, left, key=state.costs.seconds_for_best)) <= done:
                return
            state.extend_best(done := count)

    # Probing

    def _probe_seconds(self, name: str | None, count: int) -> float:
        return self.state.costs.seconds(SHUFFLED, name, count) if name else 0

    def _first_probe(self, advised: str) -> None:
        self.state.extend(SHUFFLED, advised, self._needed_probe(advised))

    def _settle_probe(self, advised: str) -> Tables:
        while self._extend_open_probe(tables := self.interim.tables(), advised):
            pass
        return tables

    def _extend_open_probe(self, tables: Tables, name: str) -> bool:
        """One more round, if the test of bias is still open and the time allows."""
        count, card = self._next_count(SHUFFLED, name, PROBES), tables.scorecard
        is_open = (card.loc[card["method"] == name, "position"] == INCONCLUSIVE).any()
        if not (count and is_open and self._probe_seconds(name, count) <= self._left):
            return False
        self.state.extend(SHUFFLED, name, count)
        return True

    def _needed_probe(self, name: str) -> int:
        """As many of the first round's texts as the time allows, and `PRECISE` whatever they cost."""
        left, most = self.state.clock.left(1 - FOR_THE_REST / 2), min(PROBES[0], len(self.state.texts))
        return max(
            [PRECISE, *(count for count in range(most + 1) if self._probe_seconds(name, count) <= left)]
        )

    def _probe(self) -> None:
        running = self._running()
        others = [name for name in self.state.started(NATURAL) if name not in running]
        while self._next_round(SHUFFLED, PROBES, running, others, reserve=0):
            pass

    def _refer(self, tables: Tables, advised: str | None) -> None:
        """Where a skew shows, compute the model's own lean. The advised method always gets some."""
        state, skewed = self.state, _skewed(tables)
        counts = [state.counts[SHUFFLED][name] for name in skewed]
        options = [count for count in (*PROBES, *counts) if count <= max(counts, default=0)]
        wanted = [count for count in options if self._probe_seconds(REFERENCE, count) <= self._left]
        if advised in skewed:
            wanted.append(min(state.counts[SHUFFLED][advised or ""], self._needed_probe(REFERENCE)))
        if max(wanted, default=0) > state.reference_count:
            state.extend_reference(max(wanted))

    def _follow_up(self, tables: Tables) -> bool:
        """Whether the advised method has changed to one that is not yet vetted, or its probe is unclear."""
        state, card = self.state, tables.scorecard
        for row in card[card["advice"] == Advice.USE].to_dict("records"):
            name, probed = row["method"], state.counts[SHUFFLED][row["method"]]
            unknown = row["position"] == BIASED and row["skew_source"] == Source.UNKNOWN
            if unknown and state.reference_count < (needed := min(probed, self._needed_probe(REFERENCE))):
                state.extend_reference(needed)
                return True
            if probed < min(PRECISE, state.costs.most(name)):
                self._first_probe(name)
                return True
            if self._extend_open_probe(tables, name):
                return True
        return False

    # The account

    def _record_ending(self, tables: Tables) -> None:
        """Add to the result's record what ended the audit, what the budget did not allow, and what would."""
        state = self.state
        card = tables.scorecard
        metadata = tables.metadata
        sentences = []
        if state.clock.elapsed > self.budget:
            overrun = (
                f"The audit took {duration(state.clock.elapsed)}, more than its {duration(self.budget)}, as "
                f"a method is advised only after {PRECISE} texts and as many shuffled ones."
            )
            say(overrun)
            metadata.notes.append(overrun)
        unjudged = card.loc[card["advice"] == Advice.NOT_JUDGED, "method"] if self._ended_by_time else []
        if short := [
            name for name in unjudged if state.counts[NATURAL][name] < min(PRECISE, state.costs.most(name))
        ]:
            sentences += self._remedies(short)
        elif (card["provisional"] & (card["kept"] > SURELY_KEEPS)).any() and self._ended_by_time:
            sentences.append(
                "To test the advice on more texts, run it again with "
                f"{state.clock.flag(2 * self.budget)}; the same --out keeps the work done."
            )
        if len(state.texts) < PROBES[0]:
            sentences.append(
                f"There are only {len(state.texts)} texts; a test of position bias needs about {PROBES[0]}."
            )
        budget = "the requests" if state.clock.counts_requests else "the time"
        ended = f"{budget} ran out" if self._ended_by_time else "no method was left that needed more texts"
        metadata.ended = ended
        metadata.minutes = self.budget / 60
        metadata.budget = " ".join(sentences)
        metadata.out_of_time = [] if state.clock.counts_requests else short

    def _remedies(self, unjudged: list[str]) -> list[str]:
        clock, seconds = self.state.clock, self._seconds_to_judge(unjudged)
        lack = "were too few requests" if clock.counts_requests else "was too little time"
        sentences = [
            f"There {lack} to judge {', '.join(unjudged)}. Run it again with {clock.flag(seconds)}; the same "
            "--out keeps the work done."
        ]
        by_cost = sorted(unjudged, key=lambda name: self._seconds_to_judge([name]))
        cheaper = by_cost[: len(by_cost) // 2]
        if cheaper and (fewer := self._seconds_to_judge(cheaper)) <= seconds / 2:
            sentences.append(f"For {', '.join(cheaper)} alone, {clock.flag(fewer)} will do.")
        if self.state.suits_sentences:
            sentences.append("These texts are long, and --unit sentence is far quicker.")
        elif self.state.unit not in LARGE and (size := median(self.state.whole_sizes)) > 2 * _OPENING:
            sentences.append(
                f"A typical text has {size:.0f} tokens; --max-length {_OPENING} is far quicker, but its "
                "advice holds for the openings only."
            )
        return sentences

    def _seconds_to_judge(self, names: list[str]) -> float:
        """Twice their comparison, as the probe follows."""
        more = sum(self.state.costs.seconds(NATURAL, name, PRECISE) for name in names)
        return (self.state.clock.spent + 2 * more) / (1 - FOR_THE_REST)


def _skewed(tables: Tables) -> list[str]:
    return list(tables.scorecard.loc[tables.scorecard["position"] == BIASED, "method"])
