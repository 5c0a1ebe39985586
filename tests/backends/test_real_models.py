"""Pretrained checkpoints against the libraries themselves, and audits of public files."""

import pytest
import tiny
import torch
from baseline import Baseline
from planted import one
from running import tokentilt

import tokentilt as package
from tokentilt.models import checkpoints, loading

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore:The classification head is untrained")]
TINY = "google/bert_uncased_L-2_H-128_A-2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def pretrained(name):
    folder = checkpoints.fetch(name)
    return loading.load_model(folder)[0], loading.load_tokenizer(folder)


def test_bert_tiny_gives_the_values_of_shap_and_captum():
    model, tokenizer = pretrained(TINY)
    text, names = (
        "the soup was not good, but i liked the house.",
        ["partition_shap", "grad_x_input", "int_grad_x_input"],
    )
    rows = package.explain(model, [text], names, tokenizer, allow_untrained=True)
    for name in names:
        expected = getattr(Baseline(model, tokenizer), name)(text, int(rows["target"][0]))
        tiny.assert_close(tiny.scores(rows, name), expected)


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "distilbert/distilgpt2"])
def test_occlusion_is_that_of_a_plain_forward_pass(name):
    model, tokenizer = pretrained(name)
    rows = package.explain(
        model,
        ["Lovely soup.", "好吃 🦑 and a longer text"],
        {"occlusion": {"output": "logit"}},
        allow_untrained=True,
    )
    ids = tokenizer("Lovely soup.", return_tensors="pt")["input_ids"]
    hidden = ids.clone()
    hidden[0, 1] = tokenizer.mask_token_id or tokenizer.eos_token_id
    with torch.no_grad():
        fall = (model(ids).logits - model(hidden).logits)[0].tolist()
    by_class = [-fall[0], fall[0]] if len(fall) == 1 else fall  # distilgpt2's config asks for one logit
    assert tiny.scores(rows)[1] == pytest.approx(by_class[rows["target"][0]], abs=1e-4)


def test_an_audit_of_long_reviews_without_a_header(corpora, tmp_path):
    options = ("--instances", 3, "--methods", "vanilla_grad,attention,random", "--max-length", 128)
    tokentilt("audit", SENTIMENT, corpora / "imdb/test.csv", "--out", tmp_path, *options)
    card = package.load(tmp_path).scorecard
    assert one(card, method="vanilla_grad")[["verdict", "n"]].tolist() == ["inconclusive", 3]


def test_an_audit_of_pairs_with_an_untrained_head(corpora, tmp_path):
    options = ("--instances", 24, "--methods", "occlusion", "--label", "is_duplicate", "--allow-untrained")
    output = tokentilt("audit", TINY, corpora / "qqp/quora-dev.csv", "--out", tmp_path, *options).stdout
    assert "pairs from the columns 'sentence1' and 'sentence2'" in output and "untrained: found" in output
    assert "segment" in set(package.load(tmp_path).bias["axis"])
