"""Write the two tables that studies/answers/ needs: python scripts/question_sets.py XQUAD HOTPOTQA OUT

XQUAD is xquad.en.json, and HOTPOTQA is the distractor setting as JSON Lines in the Hub's layout.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

PASSAGES, MOST_WORDS = 4, 120


def xquad(file: Path) -> Iterator[dict[str, Any]]:
    """Each short paragraph's first question, with that paragraph among three others in random order.

    The others are short ones of the same article as far as it has any, and then of other articles.
    """
    rng, articles = Random(0), json.loads(file.read_text(encoding="utf-8"))["data"]
    short = [
        (article["title"], paragraph)
        for article in articles
        for paragraph in article["paragraphs"]
        if len(paragraph["context"].split()) <= MOST_WORDS
    ]
    for title, paragraph in short:
        others = [one for one in rng.sample(short, len(short)) if one[1] is not paragraph]
        nearest = sorted(others, key=lambda one: one[0] != title)[: PASSAGES - 1]
        passages = rng.sample([paragraph["context"], *(one["context"] for _, one in nearest)], PASSAGES)
        asked, support = paragraph["qas"][0], [passages.index(paragraph["context"])]
        yield {"id": asked["id"], "question": asked["question"], "text": passages, "support": support}


def hotpotqa(file: Path) -> Iterator[dict[str, Any]]:
    """Each sentence is a passage, so that they are the ones that the data marks."""
    for row in map(json.loads, file.read_text(encoding="utf-8").splitlines()):
        sentences = {
            (title, number): sentence.strip()
            for title, own in zip(row["context"]["title"], row["context"]["sentences"], strict=True)
            for number, sentence in enumerate(own)
            if sentence.strip()
        }
        facts = set(zip(row["supporting_facts"]["title"], row["supporting_facts"]["sent_id"], strict=True))
        support = [place for place, key in enumerate(sentences) if key in facts]
        yield {
            "id": row["id"],
            "question": row["question"],
            "text": [*sentences.values()],
            "support": support,
        }


if __name__ == "__main__":
    *sources, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    for rows, source in zip((xquad, hotpotqa), sources, strict=True):
        lines = "".join(f"{json.dumps(row)}\n" for row in rows(source))
        (out / f"{rows.__name__}.jsonl").write_text(lines, encoding="utf-8")
