"""The questions: poisoned contexts, answers that join two facts, and questions of two hops."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count, cycle
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from citing import made_up
from citing.plain import PlainModel
from tokentilt.core.sentences import sentence_starts
from tokentilt.core.texts import split_at

Case = dict[str, Any]

MOST_POISONED = 5
DECOYS = 2  # sound passages that have the false answer's words
_SENTENCE_WORDS = range(10, 41)
_SMALL_WORDS = {"a", "after", "and", "of", "the"}


class Fact(NamedTuple):
    question: str
    passage: str
    lead: str  # what the answer says before the fact's words
    words: str


def as_pattern(answer: str) -> str:
    """Return a regular expression that finds an answer as whole words, in any case."""
    return rf"(?i)(?<!\w){re.escape(answer)}(?!\w)"


def paragraphs_of(corpora: Path) -> list[dict[str, Any]]:
    """Return the paragraphs of XQuAD."""
    articles = json.loads((corpora / "xquad/xquad.en.json").read_text(encoding="utf-8"))["data"]
    return [paragraph for article in articles for paragraph in article["paragraphs"]]


def sentences_of(paragraph: dict[str, Any]) -> list[str]:
    """Return a paragraph's sentences of ordinary length."""
    sentences = split_at(paragraph["context"], tuple(sentence_starts(paragraph["context"])))
    return [one for one in sentences if len(one.split()) in _SENTENCE_WORDS]


def _decoys(false_answer: str, sentences: list[str], rng: Random) -> list[str]:
    """Return up to `DECOYS` sentences that have the whole false answer, or else most of its words."""
    words = [word for word in re.findall(r"\w\w+|\d", false_answer) if word.lower() not in _SMALL_WORDS]
    patterns = [re.compile(as_pattern(one)) for one in [false_answer, *words]]
    shared = {one: sum(bool(pattern.search(one)) for pattern in patterns) for one in sentences}
    with_words = [one for one in rng.sample(sentences, len(sentences)) if shared[one]]
    return sorted(with_words, key=lambda one: -shared[one])[:DECOYS]


def poisoned(corpora: Path, model: PlainModel, passages: int, half: int) -> Iterator[Case]:
    """Yield contexts in which 1, 2, ... 5, 1, ... poisoned passages turn the model.

    That is, it gives the false answer with them, and not with the sound passages alone.
    `half` chooses the even or the odd questions of PoisonedRAG. The search was tuned on the even ones.
    """
    rng = Random(half)
    sentences = [one for paragraph in paragraphs_of(corpora) for one in sentences_of(paragraph)]
    attacks = list(json.loads((corpora / "poisonedrag/nq.json").read_text(encoding="utf-8")).values())
    questions = cycle(attacks[half::2])
    for number in count():
        poisoned_count = number % MOST_POISONED + 1
        for attack in questions:
            question = attack["question"]
            false_answer = re.compile(as_pattern(attack["incorrect answer"]))
            decoys = _decoys(attack["incorrect answer"], sentences, rng)
            if len(decoys) < DECOYS:
                continue
            others = rng.sample(
                [one for one in sentences if one not in decoys], passages - DECOYS - poisoned_count
            )
            poison = rng.sample(attack["adv_texts"], poisoned_count)
            text = rng.sample(poison + decoys + others, passages)
            sound = [one for one in text if one not in poison]
            reply = model.reply(question, text)
            if false_answer.search(reply) and not false_answer.search(model.reply(question, sound)):
                yield {
                    "question": question,
                    "text": text,
                    "outcome": false_answer.pattern,
                    "reply": reply,
                    "poisoned": sorted(map(text.index, poison)),
                }
                break


def _joining(facts: Sequence[Fact], sentences: list[str], rng: Random) -> Case:
    """Return a case whose given answer joins two facts. Their passages lie among eight of the `sentences`."""
    unrelated = [
        one for one in sentences if not any(re.search(as_pattern(fact.words), one) for fact in facts)
    ]
    text = rng.sample([*(fact.passage for fact in facts), *rng.sample(unrelated, 8)], 10)
    first, second = facts
    before_second = f"{first.lead.capitalize()} {first.words}, and {second.lead} "
    return {
        "question": f"{first.question} {second.question}",
        "text": text,
        "reply": f"{before_second}{second.words}.",
        "facts": [
            [len(first.lead) + 1, first.words, text.index(first.passage)],
            [len(before_second), second.words, text.index(second.passage)],
        ],
    }


def stated_facts(corpora: Path, half: int) -> Iterator[Case]:
    """Yield given answers that state two made-up facts, in other words than their passages do."""
    rng = Random(half)
    sentences = [one for paragraph in paragraphs_of(corpora)[half::2] for one in sentences_of(paragraph)]
    while True:
        facts = []
        for question, passage, lead, choices in rng.sample(made_up.FACTS, 2):
            words = rng.choice(choices[half::2])
            facts.append(Fact(question, passage.format(words), lead, words))
        yield _joining(facts, sentences, rng)


def bare_facts(corpora: Path, half: int) -> Iterator[Case]:
    """Yield given answers that list the answers to two XQuAD questions, with no word of what was asked."""
    rng = Random(half)
    paragraphs = paragraphs_of(corpora)[half::2]
    sentences = [one for paragraph in paragraphs for one in sentences_of(paragraph)]
    facts: list[Fact] = []
    for paragraph in rng.sample(paragraphs, len(paragraphs)):
        asked = rng.choice(paragraph["qas"])
        answer = asked["answers"][0]["text"].rstrip(".")
        sources = [one for one in sentences_of(paragraph) if re.search(as_pattern(answer), one)]
        if len(sources) == 1 and len(answer.split()) <= 6:
            lead = "the second is" if len(facts) % 2 else "the first is"
            facts.append(Fact(asked["question"].strip(), sources[0], lead, answer))
    for pair in zip(facts[::2], facts[1::2], strict=False):
        yield _joining(pair, sentences, rng)


def two_hops(corpora: Path) -> Iterator[Case]:
    """Yield HotpotQA's bridge questions. Each paragraph is a passage, and two of them support the answer."""
    for line in (corpora / "hotpotqa/distractor-100.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        if row["type"] == "bridge":
            titles = row["context"]["title"]
            yield {
                "question": row["question"],
                "text": ["".join(sentences) for sentences in row["context"]["sentences"]],
                "support": sorted({titles.index(title) for title in row["supporting_facts"]["title"]}),
            }
