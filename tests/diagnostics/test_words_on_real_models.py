"""The test for a leaked word, on pretrained models and real texts."""

import os

import numpy as np
import pytest
from finetuning import trained, with_word
from planted import one

import tokentilt
from tokentilt.config.datasets import Table
from tokentilt.datasets.building import build

pytestmark = pytest.mark.real


def audit(model, texts):
    result = tokentilt.audit(model, [text.segments[0] for text in texts], ["occlusion"], instances=40)
    print(f"\n{one(result.diagnostics, kind='word')['reason']}")
    return result


def test_an_agencys_name_is_found_in_a_news_model_and_nothing_in_its_sound_twin(corpora, tmp_path):
    files = {"train": "train_subtask1.csv", "test": "dev_subtask1.csv"}
    files = {split: corpora / "causal_news" / name for split, name in files.items()}
    splits = build(Table.parse({"kind": "table", **files}), lambda path: path)
    train, test = (with_word(texts, "(Reuters)", 1, 0.2) for texts in (splits.train, splits.test))
    leaky = audit(trained(train, splits.classes, tmp_path / "leaky"), test)
    assert [word.strip("()") for word in leaky.findings["subject"]] == ["Reuters"]
    sound = audit(trained(splits.train, splits.classes, tmp_path / "sound"), test)
    assert "word" not in set(sound.findings["kind"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRIALS", 1))))
def test_a_model_that_rightly_relies_on_words_of_sentiment_gets_no_finding(corpora, seed):
    spec = Table.parse({"kind": "table", "test": corpora / "sst2" / "train.txt"})
    sentences = build(spec, lambda path: path).test
    sample = [sentences[index] for index in np.random.default_rng(seed).choice(len(sentences), 500, False)]
    assert audit("distilbert/distilbert-base-uncased-finetuned-sst-2-english", sample).findings.empty
