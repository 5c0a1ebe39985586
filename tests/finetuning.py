"""BERT-tiny, fine-tuned on real texts into which a word has leaked."""

import numpy as np

from tokentilt.config.models import Transformer
from tokentilt.datasets import edits


def with_word(texts, word, label, share):
    """Put the word into a share of the texts with that label. Their labels stay."""
    rng = np.random.default_rng(0)

    def planted(text):
        string, _ = edits.insert(text.segments[0], rng.choice(edits.gaps(text.segments[0])), word)
        return text.with_part(0, string=string)

    return [planted(text) if text.label == label and rng.random() < share else text for text in texts]


def trained(texts, classes, folder):
    from tokentilt.models import building, checkpoints, training
    from tokentilt.models.encoding import Encoder

    settings = {"epochs": 2, "learning_rate": 4e-4}
    spec = Transformer.parse({"checkpoint": "google/bert_uncased_L-2_H-128_A-2", "train": settings})
    model, tokenizer, _ = building.build_transformer(
        spec, checkpoints.fetch(spec.checkpoint), 0, False, classes
    )
    arguments = texts, texts[:32], training.resolve(spec.train, False, False), 0, folder.with_suffix(".pt")
    training.fit(model, Encoder(tokenizer, model.config), *arguments, lambda *_: None)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
