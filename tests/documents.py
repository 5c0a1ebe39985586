"""Texts of several sentences, and the plain loops that scores by unit are held to."""

import numpy as np
import tiny
import torch
from scipy.special import expit

SENTENCES = ["The soup was good.", "Dr. Cat was rude, but fine!", "It was not bad?", "I liked it."]
TEXT = " ".join(SENTENCES)
KINDS = (
    "bert",
    "roberta",
    "xlm-roberta",
    "function",
)  # WordPiece, byte-level, SentencePiece, and no tokenizer


def spelling_counts(texts):
    """A function that every character and its place can move, white space too."""
    logits = np.array(
        [sum(np.sin(ord(c) * (1 + place / 7)) for place, c in enumerate(text)) / 4 for text in texts]
    )
    return expit(np.stack([-logits, logits], 1))


def classifier(kind, positions=128):
    """The arguments that name it, and the user's own call from a text or pair to probabilities."""
    if kind == "function":
        return {"model": spelling_counts}, lambda text: spelling_counts([text])[0]
    model, tokenizer = tiny.build(kind, positions=positions + 2 * (kind != "bert"))

    @torch.no_grad()
    def call(*text):
        inputs = tokenizer(*text, truncation=True, max_length=positions, return_tensors="pt")
        return model(**inputs).logits[0].double().softmax(-1).numpy()

    return {"model": model, "tokenizer": tokenizer}, call


def falls(output, units, between=" "):
    """What deleting each unit from the string costs."""
    whole = output(between.join(units))
    return np.array([whole - output(between.join(units[:i] + units[i + 1 :])) for i in range(len(units))])


def reviews(count, seed=0, sentences=(4, 8), words=(2, 6)):
    rng, vocabulary = np.random.default_rng(seed), tiny.WORDS[:-3]
    return [
        " ".join(
            " ".join(rng.choice(vocabulary, rng.integers(*words))).capitalize() + "!"
            for _ in range(rng.integers(*sentences))
        )
        for _ in range(count)
    ]
