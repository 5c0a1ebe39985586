"""A loaded bfloat16 SmolLM2-360M: the memory that we add, and its answers and citations beside float32's.

python benchmarks/as_loaded.py memory cite|audit
python benchmarks/as_loaded.py answers FOLDER_WITH_XQUAD
"""

import json
import sys
import warnings
from pathlib import Path
from random import Random
from typing import Any

import captum.attr  # noqa: F401  # so that its import is not counted as memory
import torch
from citing.cases import paragraphs_of, sentences_of
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokentilt
from tokentilt.core.sentences import sentence_starts
from tokentilt.core.texts import split_at

NAME = "HuggingFaceTB/SmolLM2-360M-Instruct"
PROMPT = "{text}\n\nAnswer in one short sentence: {question}"
QUESTIONS = 20
NEW_TOKENS = 24
FACTS = [
    "Ana built the mill.",
    "The inn is old.",
    "The soup was cold.",
    "Tom keeps bees.",
    "It rained all day.",
]


def load(dtype: torch.dtype) -> tuple[Any, Any]:
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype), AutoTokenizer.from_pretrained(NAME)


def own_answer(model: Any, tokenizer: Any, case: dict[str, Any]) -> str:
    """Return what the model's own `generate` writes, up to the end of its turn."""
    content = PROMPT.format(text="\n\n".join(case["text"]), question=case["question"])
    chat = [{"role": "user", "content": content}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
    return str(tokenizer.decode(written[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))


def memory_in_bytes(field: str) -> int:
    """Return the process's present memory, "VmRSS", or its peak, "VmHWM". This needs Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def memory(task: str) -> None:
    """Print the rise in peak memory. Short texts and small batches keep the activations small."""
    model, tokenizer = load(torch.bfloat16)
    case = {"text": FACTS, "question": "Who built the mill?"}
    own_answer(model, tokenizer, case)  # it reads every weight into memory
    entry_point = getattr(tokentilt, task)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory_in_bytes("VmRSS")
    if task == "cite":
        entry_point(model, [case], tokenizer=tokenizer, prompt=PROMPT, max_new_tokens=NEW_TOKENS)
    else:
        asked = {"prompt": "{text}\nIs that good news? Say Yes or No.", "classes": ["No", "Yes"]}
        result = entry_point(model, FACTS, tokenizer=tokenizer, instances=2, batch_tokens=64, **asked)
        print("Tested with random weights:", "weight_sensitivity" in set(result.checks["check"]))
    added = memory_in_bytes("VmHWM") - before
    print(f"{task}: {added / 1e6:.0f} MB, or {added / model.num_parameters():.2f} bytes a weight")


def questions(corpora: Path) -> list[dict[str, Any]]:
    """Return XQuAD questions, each with the sentence that answers it among three from other paragraphs."""
    rng = Random(0)
    paragraphs = rng.sample(paragraphs_of(corpora), 4 * QUESTIONS)
    others = [sentence for one in paragraphs[QUESTIONS:] for sentence in sentences_of(one)]
    cases = []
    for paragraph in paragraphs[:QUESTIONS]:
        asked = paragraph["qas"][0]
        starts = sentence_starts(paragraph["context"])
        sentences = split_at(paragraph["context"], tuple(starts))
        source = sentences[sum(start <= asked["answers"][0]["answer_start"] for start in starts) - 1]
        cases.append({"text": rng.sample([source, *rng.sample(others, 3)], 4), "question": asked["question"]})
    return cases


def cited(model: Any, tokenizer: Any, case: dict[str, Any]) -> tuple[str, list[int]]:
    """Return the explained answer, and the positions of the sources that are cited for it."""
    citations = tokentilt.cite(model, [case], tokenizer=tokenizer, prompt=PROMPT, max_new_tokens=NEW_TOKENS)
    positions = citations.citations.query("cited")["position"].unique().tolist()
    return citations.answers[0], sorted(positions)


def answers(corpora: Path) -> None:
    half, tokenizer = load(torch.bfloat16)
    full, _ = load(torch.float32)
    counts = {"the model's own answer": 0, "float32's answer": 0, "float32's citations": 0}
    for case in questions(corpora):
        answer, sources = cited(half, tokenizer, case)
        full_answer, full_sources = cited(full, tokenizer, case)
        agreements = (
            answer == own_answer(half, tokenizer, case),
            answer == full_answer,
            sources == full_sources,
        )
        for name, agrees in zip(counts, agreements, strict=True):
            counts[name] += agrees
        print(json.dumps([agreements, answer, sources, full_answer, full_sources]), flush=True)
    print(f"Of {QUESTIONS} questions, bfloat16 has:", counts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "memory":
        memory(sys.argv[2])
    else:
        answers(Path(sys.argv[2]))
