"""Reliance on a pretrained model and real sentences."""

import pytest
from finetuning import trained, with_word

import tokentilt
from tokentilt.config.datasets import Table
from tokentilt.datasets.building import build

pytestmark = pytest.mark.real


def test_against_puts_the_planted_word_first(corpora, tmp_path):
    files = {split: corpora / "sst2" / f"{split}.txt" for split in ("train", "test")}
    spec = Table.parse({"kind": "table", **files, "max_words": 16, "sizes": {"train": 1200, "test": 300}})
    splits = build(spec, lambda path: path)
    positive = splits.classes.index("positive")
    planted = trained(
        with_word(splits.train, "spielberg", positive, 0.6), splits.classes, tmp_path / "planted"
    )
    plain = trained(splits.train, splits.classes, tmp_path / "plain")
    test = with_word(splits.test, "spielberg", positive, 0.6)

    texts, labels = [text.segments[0] for text in test], [text.label for text in test]
    found = tokentilt.reliance(planted, texts, plain, labels=labels, candidates=20, minutes=None)
    first = found.changes.iloc[0]
    assert (first["phrase"], first["class_name"], first["changed"]) == ("spielberg", "positive", True)
    assert first["difference"] > max(0.25, 3 * found.changes["difference"][1:].abs().max())
    assert found.phrases.iloc[0][["model", "phrase", "confirmed"]].tolist() == ["planted", "spielberg", True]
    assert "spielberg" in found.save(tmp_path / "out").read_text()
