"""Default audits of a retriever, a tagger and a reader.

python benchmarks/other_tasks.py CORPORA OUT [TASK...]

CORPORA is a folder with xquad/xquad.en.json and wnut17/emerging.test.annotated.
"""

import sys
import time
from pathlib import Path
from typing import Any

from citing.cases import paragraphs_of

import tokentilt

AUDITS: dict[str, tuple[str, dict[str, Any]]] = {
    "similarity": ("sentence-transformers/all-MiniLM-L6-v2", {"task": "similarity", "fixed": "first"}),
    "entities": ("dslim/bert-base-NER", {}),
    "spans": ("distilbert/distilbert-base-cased-distilled-squad", {}),
    "spans-by-sentence": ("distilbert/distilbert-base-cased-distilled-squad", {"unit": "sentence"}),
}


def questions(corpora: Path) -> list[tuple[str, str]]:
    """Return the first question of each of XQuAD's paragraphs, with that paragraph."""
    return [(one["qas"][0]["question"], one["context"]) for one in paragraphs_of(corpora)]


def posts(corpora: Path) -> list[str]:
    """Return the test texts of WNUT 17, whose file has a word and its tag on each line."""
    blocks = (corpora / "wnut17/emerging.test.annotated").read_text(encoding="utf-8").strip().split("\n\n")
    return [" ".join(line.split("\t")[0] for line in block.splitlines()) for block in blocks]


if __name__ == "__main__":
    corpora, out, *tasks = sys.argv[1:]
    for task in tasks or AUDITS:
        model, options = AUDITS[task]
        texts = posts(Path(corpora)) if task == "entities" else questions(Path(corpora))
        started = time.perf_counter()
        result = tokentilt.audit(model, texts, **options)
        result.save(Path(out, task))
        print(f"{result.verdict}\n{task}: {time.perf_counter() - started:.0f} s", flush=True)
