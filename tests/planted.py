"""Attribution rows with known answers."""

import numpy as np
import pandas as pd


def rows_from(scores, tokens=None, **columns):
    """`scores` maps a method to its scores by seed, text and token. Other columns are given by text."""
    frames = []
    for method, by_seed in scores.items():
        for seed, texts in enumerate(by_seed):
            lengths = [len(text) for text in texts]
            instance = np.repeat(np.arange(len(texts)), lengths)
            position = np.concatenate([np.arange(length) for length in lengths])
            spelled = (
                np.concatenate(tokens)
                if tokens
                else [f"w{i}x{p}" for i, p in zip(instance, position, strict=True)]
            )
            frame = {
                "method": method,
                "seed": seed,
                "instance": instance,
                "position": position,
                "token": spelled,
            }
            frame |= {
                name: np.asarray(value)[instance] if np.ndim(value) else value
                for name, value in columns.items()
            }
            frames.append(pd.DataFrame({**frame, "score": np.concatenate(texts).astype(float)}))
    return pd.concat(frames, ignore_index=True)


def picking(picks, length):
    """Scores whose top token is the given one: [seeds][texts]."""
    return np.eye(length)[np.asarray(picks)]


def one(table, **key):
    """The only row with these values; for the bias table, of all texts unless told otherwise."""
    key = {"subset": "all", **key} if "subset" in table else key
    found = table.loc[(table[list(key)] == pd.Series(key)).all(axis=1)]
    assert len(found) == 1, found
    return found.iloc[0]
