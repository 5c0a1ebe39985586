"""SmolLM2 behind llama.cpp's server, beside the same weights in this process."""

import subprocess
import time
import warnings

import llama_server
import pandas as pd
import pytest
import running
import serving
import torch
import transformers as hf

import tokentilt

pytestmark = pytest.mark.server

NAME, PROMPT = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Review: {text}\nIs this review positive? Answer Yes or No.",
)
TEXTS = [
    "A lovely soup.",
    "The novel was dull and far too long.",
    "Not bad at all.",
    "Rude staff, cold food.",
]


@pytest.fixture(scope="module")
def local():
    return hf.AutoModelForCausalLM.from_pretrained(
        NAME, dtype=torch.float32
    ), hf.AutoTokenizer.from_pretrained(NAME)


@pytest.fixture(scope="module")
def address(local, tmp_path_factory):
    with llama_server.served(tmp_path_factory.mktemp("llama"), *local) as url:
        yield url


def test_probabilities_and_scores_are_the_local_models(local, address):
    asked = {"prompt": PROMPT, "classes": ["No", "Yes"], "target": "Yes"}
    far = tokentilt.explain("openai:smol", TEXTS, ["occlusion"], base_url=address, **asked)
    model, tokenizer = local
    spelled = (
        pd.Series(tokenizer.batch_decode([[index] for index in range(len(tokenizer))]))
        .str.strip()
        .str.lower()
    )

    @torch.no_grad()
    def yes(text):
        turn = [{"role": "user", "content": PROMPT.format(text=text)}]
        ids = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")
        first = model(**ids).logits[0, -1].softmax(0).numpy()
        return first[spelled == "yes"].sum() / first[spelled.isin(["yes", "no"])].sum()

    gaps = far.groupby("instance")["probability"].first() - [*map(yes, TEXTS)]
    print(f"\nThe server's probabilities lie within {gaps.abs().max():.4f} of the local model's.")
    assert gaps.abs().max() < 0.01
    expected = [
        yes(TEXTS[0]) - yes(text) for text in ("lovely soup.", "A soup.", "A lovely .", "A lovely soup")
    ]
    assert far.query("instance == 0")["score"].tolist() == pytest.approx(expected, abs=0.01)
    near = tokentilt.explain(model, TEXTS, ["random"], tokenizer, **asked)
    assert near.groupby("instance")["probability"].first().tolist() == pytest.approx(
        far.groupby("instance")["probability"].first().tolist(), abs=0.05
    )  # a local model is scored on one spelling of each class


def test_an_audit_is_killed_resumes_and_finishes(address, tmp_path):
    pd.DataFrame({"text": serving.texts(8, size=4)}).to_csv(tmp_path / "texts.csv", index=False)
    command = ["audit", "openai:smol", "texts.csv", "--out", "out", "--base-url", address, "--prompt", PROMPT]
    command += ["--classes", "No,Yes", "--methods", "occlusion,random", "--instances", "8"]
    process = subprocess.Popen([running.BIN / "tokentilt", *command], cwd=tmp_path, env=running.FRESH)
    while not list(tmp_path.glob("out/.work/*/occlusion")):
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    assert process.wait() < 0
    assert "Resuming smol from" in running.tokentilt(*command, cwd=tmp_path).stdout
    assert set(tokentilt.load(tmp_path / "out").scorecard["method"]) == {"occlusion", "random"}


@pytest.mark.parametrize("answer", ["Ana Roig built the mill in 1902.", "Es va fer a Girona: 糟 ça va."])
def test_a_given_answer_has_the_local_models_log_probabilities(local, address, answer):
    cases = [{"text": ["The inn is old.", "Ana Roig built the mill in 1902."], "reply": answer}]
    asked = {"prompt": "{text}\nWho built the mill?", "answer": "reply"}
    model, tokenizer = local
    with warnings.catch_warnings(action="ignore"):  # that the second answer is unlikely
        far = tokentilt.explain("openai:smol", cases, ["occlusion"], base_url=address, **asked)
        near = tokentilt.explain(model, cases, ["occlusion"], tokenizer, **asked)
    allowed = 0.01 * len(tokenizer(answer)["input_ids"])
    assert far["probability"][0] == pytest.approx(near["probability"][0], abs=allowed)
    assert far["score"].tolist() == pytest.approx(near["score"].tolist(), abs=allowed)


@pytest.mark.parametrize("options", [{}, {"outcome": "Roig", "request": {"temperature": 0}}])
def test_an_answer_is_cited_with_and_without_log_probabilities(address, options):
    cases = [{"text": ["The inn is old.", "Ana Roig built the mill.", "It rained."]}]
    asked = {"prompt": "Context:\n{text}\n\nQuestion: Who built the mill?", "max_new_tokens": 12}
    result = tokentilt.cite("openai:smol", cases, base_url=address, **asked, **options)
    assert result.spans[result.spans["text"].str.contains("Roig")]["position"].tolist() == [1]
    assert "Roig" not in result.changes["reply_without"][0]
