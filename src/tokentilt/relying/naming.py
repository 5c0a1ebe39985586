"""The test of named phrases, in rounds of texts, with a record of what it could not reach."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress
from tokentilt.phrases import effects, marks, named
from tokentilt.phrases.effects import Outcome
from tokentilt.phrases.models import ComparedModel
from tokentilt.phrases.spelling import Spellings
from tokentilt.phrases.word_sequences import WordSequence, all_words, key_of, readable, words_read
from tokentilt.relying.budget import Budget
from tokentilt.store.reliance import Coverage

ENOUGH_HOLDERS = 1000  # texts that have a phrase. One with fewer is also sought outside a sample
_TESTING = 0.85  # the share of the budget by which the trials end. The intervals and examples need the rest
_SMALLEST_BLOCK = 32  # texts
_MOST_BLOCKS = 30

_Key = tuple[int, str, str, int]  # the number of a phrase or set, `in_place_of`, the phrase, and its side


class NamedTest:
    """All phrases get the same texts. A round is planned just before it runs, so a budget bounds that."""

    def __init__(
        self,
        phrases: list[list[str]],
        models: Sequence[ComparedModel],
        sequences: list[WordSequence],
        seed: int,
        budget: Budget,
        progress: Progress,
    ) -> None:
        """Prepare to test `phrases`, each a list of one phrase or of several to exchange for each other.

        `sequences` are the sampled texts, as lists of the words that the models read.
        """
        self.tested = 0  # how many of the sampled texts have been tested
        self._named = phrases
        self._singles = [members[0] for members in phrases if len(members) == 1]
        self._sets = [members for members in phrases if len(members) > 1]
        self._members = list(dict.fromkeys(member for members in phrases for member in members))
        self._models = models
        self._sequences = sequences
        self._seed = seed
        self._budget = budget
        self._progress = progress
        # The most texts in one round.
        self._block = max(_SMALLEST_BLOCK, len(sequences) // _MOST_BLOCKS)
        # Each sampled text's index in `sequences`, by its instance.
        self._places = {one.text.instance: place for place, one in enumerate(sequences)}
        # For each phrase and segment, the outcomes so far: a list for each round, with one for each model.
        self._rounds: dict[_Key, list[list[Outcome]]] = defaultdict(list)
        self._mixed = Counter[int]()  # for each set, the texts that have several of its members
        # For each phrase, the number of texts in which all models read it; in which it occurs unread, as past
        # the length limit; and in which the first model alone reads it.
        self._holders = Counter[str]()
        self._unread = Counter[str]()
        self._unread_by_second = Counter[str]()
        # For each phrase that no text has, a similar spelling that some text has.
        self._lookalikes: dict[str, str] = {}

    def run(self, predictions: list[np.ndarray], undrawn: list[Document]) -> None:
        """Test the named phrases on the sampled texts, in rounds, until all are done or the budget ends.

        Then test the rare phrases on the `undrawn` texts, which were left out of the sample, and look for
        misspelt phrases. `predictions` are each model's outputs for the first texts, from which unimportant
        words are chosen as controls. The results are kept for `outcomes` and `coverage`.
        """
        budget = self._budget
        self._idle = named.idle_for(self._singles, self._sequences, predictions)

        def test(items: slice) -> None:
            """Test all phrases on this slice of the sampled texts."""
            self._test(self._sequences[items])

        def seek(items: slice) -> None:
            """Test the rare phrases on this slice of the texts outside the sample, where they occur."""
            self._test_rare(undrawn[items])

        self.tested = budget.in_growing_rounds(
            "testing phrases", _TESTING, self._block, len(self._sequences), test
        )
        if undrawn and not budget.ended_by:
            budget.in_growing_rounds("seeking rare phrases", _TESTING, self._block, len(undrawn), seek)
        if not budget.ended_by:
            self._check_spellings()
        for number, count in (+self._mixed).items():  # the plus drops counts of 0
            self._progress.note(Note("several_of_a_set", count=count, phrases=list(self._sets[number])))

    def _test(self, sequences: list[WordSequence], rare: Sequence[str] | None = None) -> None:
        """Test the named phrases on one batch of texts with every model, and store the outcomes and counts.

        A single phrase is removed or inserted, and the members of a set are exchanged. If `rare` is given,
        only those phrases are tested, and only in texts that contain them, so nothing is inserted.
        """
        to_run: dict[_Key, named.Plan] = {}
        numbers = {phrase: number for number, phrase in enumerate(self._singles)}
        singles = [phrase for phrase in self._singles if rare is None or phrase in rare]
        for candidate, planned in named.edits(singles, sequences, self._idle, self._seed):
            kept = [trial for trial in planned if rare is None or trial.kind == "removed"]
            key = (numbers[candidate.spelling], "", candidate.spelling, candidate.segment)
            to_run[key] = (candidate, kept)
        mixed = Counter[int]()
        for number, members in enumerate(self._sets):
            if rare is None or not set(rare).isdisjoint(members):
                plans, mixed[number] = named.exchanges(members, sequences)
                for candidate, planned in plans:
                    key = (len(numbers) + number, candidate.in_place_of, candidate.spelling, 0)
                    to_run[key] = (candidate, planned)
        # Nothing is kept until the whole round is done, since the requests may run out within it.
        done = {
            key: [one.outcome(candidate, planned) for one in self._models]
            for key, (candidate, planned) in to_run.items()
            if planned
        }
        for key, outcomes in done.items():
            self._rounds[key].append(outcomes)
        self._mixed.update(mixed)
        for one in sequences:
            self._count_places(one, self._members if rare is None else rare)

    def _test_rare(self, texts: list[Document]) -> None:
        """Test the phrases that few texts so far contain, wherever they occur in these further `texts`."""
        rare = [phrase for phrase in self._members if self._holders[phrase] < ENOUGH_HOLDERS]
        having = [text for text in texts if _perhaps_in(text, rare)]
        encodings = zip(*(one.engine.encode(having) for one in self._models), strict=True)
        self._test(readable(encodings), rare)

    def _count_places(self, tested: WordSequence, phrases: Sequence[str]) -> None:
        """Add one text to the counts of the texts in which each phrase is read, and in which it goes unread.

        `tested` has the words of the text that all models read. An occurrence outside them, such as past the
        length limit, is unread. Where the first model does read it, it is also counted as unread by the
        second.
        """
        if not (present := _perhaps_in(tested.text, phrases)):
            return
        written = all_words(tested.text)
        for phrase in present:
            places = len(tested.find(phrase))
            self._holders[phrase] += places > 0
            if len(written.find(phrase)) > places:
                self._unread[phrase] += 1
                read_by_first = words_read(self._models[0].engine.encode([tested.text]))
                self._unread_by_second[phrase] += len(read_by_first.find(phrase)) > places

    def _check_spellings(self) -> None:
        """Record a similar spelling from the texts, if any, for each named phrase that no text has."""
        spellings = Spellings(self._sequences)
        missing = [
            (phrase, members)
            for members in self._named
            for phrase in members
            if not (self._holders[phrase] or self._unread[phrase])
        ]

        def check(items: slice) -> None:
            """Record a similar spelling, if there is one, for each of this slice of the missing phrases."""
            for phrase, members in missing[items]:
                if alike := spellings.nearest(phrase, members):
                    self._lookalikes[phrase] = alike

        if missing:
            self._budget.in_growing_rounds("checking spellings", 1, _SMALLEST_BLOCK, len(missing), check)

    def outcomes(self) -> tuple[list[list[Outcome]], list[list[Outcome]]]:
        """Return the outcomes of all rounds, joined and set to the class that each phrase affects most.

        There are two results, each with a list for each model. With pairs, a phrase is tested in the first
        and the second text separately. The first result has both those outcomes, and the second only the one
        with the larger effect. For single texts they are the same.
        """
        # A key is (the number of the phrase or set, the phrase that it replaces, the phrase, its segment).
        by_phrase = defaultdict(list)
        for key in sorted(self._rounds, key=lambda key: (key[0], key[3])):
            of_models = [self._joined(own) for own in zip(*self._rounds[key], strict=True)]
            by_phrase[key[:3]].append(named.with_strongest_class(of_models))
        every: list[list[Outcome]] = [[] for _ in self._models]
        strongest: list[list[Outcome]] = [[] for _ in self._models]
        for sides in by_phrase.values():
            for outcomes in sides:
                for own, outcome in zip(every, outcomes, strict=True):
                    own.append(outcome)
            for own, outcome in zip(strongest, max(sides, key=_size), strict=True):
                own.append(replace(outcome, sides_tested=len(sides)))
        return every, strongest

    def _joined(self, rounds: Sequence[Outcome]) -> Outcome:
        """Join one phrase's outcomes from several rounds into one, and fill in the phrase's kind and side.

        The kind (`mark`) is such as "name", and the side is the text of a pair that was edited. The trials
        are put in a fixed order, so that no bootstrap interval depends on the sizes of the rounds.
        """
        outcome = effects.joined(rounds)

        def rank(index: int) -> tuple[int, bool, int]:
            """Return a trial's sort key: its block of sampled texts, removals first, then text index."""
            trial = outcome.trials[index]
            place = self._places.get(trial.instance, len(self._places))
            return place // self._block, trial.kind != "removed", place

        candidate = outcome.candidate
        # Keep only the sampled texts, since the phrase's share of the texts is computed from these.
        drawn = {one: runs for one, runs in candidate.holders.items() if one.text.instance in self._places}
        candidate = replace(candidate, mark=marks.mark(candidate.key, candidate.holders), holders=drawn)
        if candidate.in_place_of:  # these texts have any member of the set, so find this member's own
            own = {one: runs for one in drawn if (runs := one.find(candidate.spelling))}
            candidate = replace(candidate, mark=marks.mark(candidate.key, own))
        has_sides = len(outcome.trials[0].original) > 1 and not candidate.in_place_of
        side = effects.SIDES[candidate.segment] if has_sides else ""
        ordered = outcome.take(sorted(range(len(outcome.trials)), key=rank))
        return replace(ordered, candidate=candidate, side=side)

    def coverage(self, reported: list[Outcome]) -> Coverage:
        """Return the record of the named phrases that seem misspelt, or that occur where no model reads them.

        For pairs, it also says which of the two texts each of the `reported` outcomes is about.
        """
        return Coverage(
            lookalikes=self._lookalikes,
            unread=dict(self._unread),
            only_unread=[phrase for phrase in self._unread if not self._holders[phrase]],
            unread_by_second=dict(+self._unread_by_second),  # the plus drops counts of 0
            sides={one.candidate.spelling: one.side for one in reported if one.side},
        )


def _perhaps_in(text: Document, phrases: Sequence[str]) -> list[str]:
    """Return the phrases that may occur in a text: each of their words is a substring of it, in any case.

    This is a quick filter before the slower search by whole words.
    """
    string = " ".join(text.segments).casefold()
    return [phrase for phrase in phrases if all(word in string for word in key_of(phrase))]


def _size(outcomes: list[Outcome]) -> float:
    """Return the largest absolute mean effect among these outcomes."""
    return max(abs(float(one.effects.mean())) for one in outcomes)
