"""The search for a leaked word. It finds candidates and measures them as `reliance` does."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from tokentilt import methods
from tokentilt.config.reliance import FINDERS
from tokentilt.core.documents import Document
from tokentilt.diagnostics.base import FEWEST_TEXTS, USUAL_TEXTS, Subject
from tokentilt.diagnostics.verdicts import class_shares
from tokentilt.engine.core import Engine
from tokentilt.phrases import candidates, leading, named, trials
from tokentilt.phrases.candidates import Candidate, Explained
from tokentilt.phrases.effects import Outcome
from tokentilt.phrases.models import ComparedModel
from tokentilt.phrases.word_sequences import readable

COMMON = 0.04  # every word in this share of the texts must be looked at, before a leak is ruled out
_COUNTED = 512  # texts in which the words are counted
_FEWEST_EXPLAINED = 24
_SEEN_AGAIN = 0.2  # what another sighting of a word is worth, beside the one before it
# Candidates, by where they come from. Rare words are tested too: they show what an ordinary word can do.
_COMMON_WORDS = 16
_RARE_WORDS = 6
_ASSOCIATED_WORDS = 5
_COMMON_PHRASES = 4
# Where this share of a candidate's texts have a stronger one too, both are parts of one marker.
_ALONGSIDE = 0.8
_FIRST_TRIALS = 16
_FINALISTS = 8
_FINALISTS_OF_A_QUICK_LOOK = 2
_FOR_CLOSE_CALLS = 3  # finalists' worth of trials that an estimate allows for testing a close call again
_CLOSE_CALL = (1.5, 2.5)  # ratios of one effect to the next, for which three times as many trials are run


class WordSearch:
    """One search of one model. With `count` under `FEWEST_TEXTS` it is a quick look: no text is explained."""

    def __init__(self, subject: Subject, count: int) -> None:
        """Size a search for words that decide the class, from the `count` of texts that it may use.

        A full search explains up to `count` texts to find candidate words. With fewer than `FEWEST_TEXTS` it
        is a quick look, which explains none and tests fewer words. A trial inserts a word into one text.
        """
        self.subject = subject
        self.is_full = count >= FEWEST_TEXTS
        self.most_explained = count if self.is_full else 0
        self.trials = max(count, USUAL_TEXTS) if self.is_full else 2 * count  # for each finalist
        self.first_trials = _FIRST_TRIALS if self.is_full else count // 2  # for each candidate
        self.finalists = _FINALISTS if self.is_full else _FINALISTS_OF_A_QUICK_LOOK
        engine = _by_word(subject.engine)
        # Find the candidates with the first of these attribution methods that the model supports.
        finders = methods.resolve(FINDERS)
        name = next(name for name, method in finders.items() if not method.why_not(engine.lacks))
        classes = list(range(len(engine.target.classes)))
        self.model = ComparedModel(
            subject.model.name, replace(subject.model, engine=engine), name, finders[name], classes
        )

    def passes(self) -> float:
        """Estimate the forward passes of the search for a word that decides the model's class.

        It explains some texts to find candidate words, inserts each candidate into a few texts, and then
        inserts the strongest into many. A search that is not `is_full` explains none, and has few candidates.
        """
        # Explaining stops once every common word is covered, which usually takes about `FEWEST_TEXTS`.
        texts = self.subject.texts
        explained = self.model.engine.read(texts[: min(self.most_explained, FEWEST_TEXTS)])
        explaining = sum(self.model.method.passes(text.size) for text in explained)
        tested = _ASSOCIATED_WORDS
        if self.is_full:
            tested += _COMMON_WORDS + _RARE_WORDS + _COMMON_PHRASES
        first_round = tested * min(self.first_trials, len(texts))
        final_round = (self.finalists + _FOR_CLOSE_CALLS) * min(self.trials, len(texts))
        return explaining + first_round + final_round

    def run(self) -> tuple[list[Outcome], float | None]:
        """Find candidate words and phrases, test them by inserting them into texts, and return two things.

        The first is the outcomes of the strongest candidates. The second is the search's coverage: every word
        that occurs in at least this share of the texts was in an explained text. It is None after a quick
        look, which explains no text, or if no text has a word.
        """
        encoded = self.model.engine.read(self.subject.texts[: max(_COUNTED, self.trials)])
        self.sequences = readable([text] for text in encoded)  # each text as a sequence of words
        if not self.sequences:
            return [], None
        texts = [one.text for one in self.sequences]
        associated = self._associations(texts[: self.trials])
        chosen = self._strongest_words(associated, _ASSOCIATED_WORDS, fewest_texts=2)
        scored = associated
        explained_from = None
        if self.is_full:
            covering, explained_from = self._texts_to_explain()
            runner = self.model.runner([texts[index] for index in covering])
            runner.extend({self.model.method_name: len(covering)}, lambda *_: None)
            scored = candidates.by_word(self.model.rows(runner, len(covering)), self.sequences) or associated
            chosen += self._strongest_words(scored, _COMMON_WORDS, candidates.FEWEST_TEXTS)
            chosen += self._strongest_words(scored, _RARE_WORDS, 1, most_texts=candidates.FEWEST_TEXTS - 1)
            chosen += self._common_phrases(scored)
        chosen = list({one.key: one for one in chosen}.values())
        if not chosen:
            return [], explained_from
        idle = candidates.idle_words([scored], chosen)  # low-scoring words, to insert as controls
        return self._test(chosen, idle), explained_from

    def _test(self, chosen: list[Candidate], idle: candidates.Idle) -> list[Outcome]:
        """Test the `chosen` candidates by inserting them into texts, and return the finalists' outcomes.

        Every candidate gets a few trials, and the strongest get many. `idle` has the low-scoring words that
        are inserted as controls.
        """
        finalists = self._outcomes(chosen, idle, self.first_trials)[: self.finalists]
        outcomes = self._outcomes([one.candidate for one in finalists], idle, self.trials)
        sizes = np.array([one.effects.mean() for one in outcomes[: leading.MOST_LEADS + 1]])
        ratios = sizes[:-1] / sizes[1:].clip(1e-9)
        # A word stands out if its effect is about twice the next. Near that ratio, run more trials.
        is_close = (ratios > _CLOSE_CALL[0]) & (ratios < _CLOSE_CALL[1]) & (sizes[:-1] > 0.1)
        if self.is_full and is_close.any():
            return self._outcomes([one.candidate for one in outcomes], idle, 3 * self.trials)
        return outcomes

    def _outcomes(self, chosen: Sequence[Candidate], idle: candidates.Idle, count: int) -> list[Outcome]:
        """Insert each candidate into up to `count` texts, and return the outcomes, largest effect first.

        The effect is on the class that the candidate moves most, beyond that of a control word from `idle`.
        Candidates that only repeat a stronger one are dropped.
        """
        if not chosen:
            return []
        outcomes = []
        plans = trials.plan(chosen, self.sequences, idle, count, self.subject.run.seed)
        for candidate, planned in zip(chosen, plans, strict=True):
            if insertions := [trial for trial in planned if trial.kind == "inserted"]:
                outcome = _as_probabilities(self.model.outcome(candidate, insertions))
                outcomes += named.with_strongest_class([outcome])
        return _distinct_by_effect(outcomes)

    def _associations(self, texts: Sequence[Document]) -> list[Explained]:
        """Return each text with its predicted class, and a score for each word's association with that class.

        The score is the class's mean output over the texts that contain the word, less its mean over all
        `texts`. So it needs only predictions, and no attribution method. `texts` are the first of
        `self.sequences`.
        """
        outputs = self.model.outputs(texts)
        if self.model.scores:
            outputs = class_shares(outputs, are_scores=True)
        centred = outputs - outputs.mean(0)
        predicted = self.sequences[: len(texts)]
        holders: dict[str, set[int]] = {}
        for index, one in enumerate(predicted):
            for word in one.words:
                holders.setdefault(word.key, set()).add(index)
        leads = {key: centred[list(own)].mean(0) for key, own in holders.items()}
        return [
            Explained(one, target, np.array([leads[word.key][target] for word in one.words]))
            for one, target in zip(predicted, outputs.argmax(1).tolist(), strict=True)
        ]

    def _texts_to_explain(self) -> tuple[list[int], float]:
        """Greedily choose the texts to explain, so that every common word occurs in them, if possible twice.

        Return their indices, and the coverage: every word that occurs in at least this share of all texts is
        in a chosen text.
        """
        counter = CountVectorizer(analyzer=lambda one: [word.key for word in one.words], binary=True)
        has_word = counter.fit_transform(self.sequences)
        holders = np.asarray(has_word.sum(0)).ravel()  # for each word, the number of texts that contain it
        shares = holders / len(self.sequences)
        is_wanted = (holders >= candidates.FEWEST_TEXTS) & (shares >= COMMON / 2)
        worth = np.where(is_wanted, shares.clip(max=COMMON) ** 2, 0)
        seen = np.zeros(len(shares))
        chosen: list[int] = []
        while len(chosen) < min(self.most_explained, len(self.sequences)):
            if len(chosen) >= _FEWEST_EXPLAINED and (seen[is_wanted] >= 2).all():
                break
            gains = has_word @ (worth * _SEEN_AGAIN**seen)  # a word is worth less each time that it is seen
            gains[chosen] = -1
            chosen.append(int(gains.argmax()))
            seen[has_word[chosen[-1]].indices] += 1
        unseen = holders[(seen == 0) & (holders >= candidates.FEWEST_TEXTS)]
        fewest_holders = max(unseen.max(initial=0) + 1, candidates.FEWEST_TEXTS)
        return chosen, fewest_holders / len(self.sequences)

    def _strongest_words(
        self, scored: list[Explained], count: int, fewest_texts: int, most_texts: float = np.inf
    ) -> list[Candidate]:
        """Return as candidates the `count` single words with the highest scores in `scored`.

        Only words that occur in `fewest_texts` to `most_texts` texts qualify. Spellings such as “AP” and
        “(AP)” are all returned, but count as one word.
        """
        classes = len(self.model.order)
        chosen = []
        words = set()
        for candidate in candidates.ranked([scored], self.sequences, classes, fewest_texts, most_texts):
            if len(candidate.spelling.split()) == 1:
                words.add(leading.words_of(candidate.spelling))
                if len(words) > count:
                    break
                chosen.append(candidate)
        return chosen

    def _common_phrases(self, scored: list[Explained]) -> list[Candidate]:
        """Return the strongest phrases of several words that many texts have, such as a footer."""
        fewest_texts = max(math.ceil(COMMON / 2 * len(self.sequences)), candidates.FEWEST_TEXTS)
        ranked = candidates.ranked([scored], self.sequences, len(self.model.order), fewest_texts)
        phrases = (one for one in ranked if len(leading.words_of(one.spelling)) > 1)
        return list(islice(phrases, _COMMON_PHRASES))


def _distinct_by_effect(outcomes: list[Outcome]) -> list[Outcome]:
    """Return the outcomes from the largest effect down, without candidates that repeat a stronger one.

    Those are other spellings of a phrase, and words that mostly occur together with a stronger candidate for
    the same class, such as the words of one footer.
    """
    table = pd.DataFrame(
        [(one.candidate.target, one.candidate.spelling, one.effects.mean()) for one in outcomes],
        columns=["class_name", "phrase", "effect"],
    )
    by_effect = leading.distinct(table).sort_values("effect", ascending=False, kind="stable")
    kept: list[Outcome] = []
    for index in by_effect.index:
        outcome = outcomes[index]
        if not any(_is_part_of(outcome.candidate, stronger.candidate) for stronger in kept):
            kept.append(outcome)
    return kept


def _is_part_of(weaker: Candidate, stronger: Candidate) -> bool:
    """Return whether two candidates favour the same class, and most texts with `weaker` have `stronger`.

    A candidate's `holders` are the texts that contain it.
    """
    shared = len(weaker.holders.keys() & stronger.holders.keys())
    is_alongside = shared >= max(_ALONGSIDE * len(weaker.holders), candidates.FEWEST_TEXTS)
    return is_alongside and weaker.target == stronger.target


def _by_word(engine: Engine) -> Engine:
    """Return an engine for the same model that explains tokens, or words if it reads texts in windows.

    Any foil is dropped, so that each class is explained on its own.
    """
    return engine.with_options(unit="word" if engine.request.windows else "token", foil=None)


def _as_probabilities(outcome: Outcome) -> Outcome:
    """Return the outcome with the model's outputs as probabilities.

    If the model gives plain scores, each text's highest score becomes 1 and the others 0.
    """
    if not outcome.scores:
        return outcome
    original, edited, control = (
        class_shares(scores, are_scores=True)
        for scores in (outcome.original, outcome.edited, outcome.control)
    )
    return Outcome(outcome.candidate, outcome.trials, original, edited, control, scores=False)
