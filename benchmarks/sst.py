"""Samples of SST's sentences, from the files of the second paper's study."""

import tempfile
from functools import cache
from pathlib import Path

import common
import numpy as np
import yaml

from tokentilt.config.fields import Download
from tokentilt.datasets.download import download
from tokentilt.readers.tables import Format, read_table


@cache
def _split(name: str) -> list[str]:
    study = yaml.safe_load((common.ROOT / "studies/neely2021.yaml").read_text())
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / f"{name}.txt"
        download(Download.parse(study["datasets"]["sst2"][name]), file)
        return list(read_table(file, Format(), ["text"]).columns["text"])


def sample(split: str, count: int, seed: int) -> list[str]:
    """Return a seeded sample of the sentences of a split: "train", "validation" or "test"."""
    sentences = _split(split)
    return [sentences[index] for index in np.random.default_rng(seed).permutation(len(sentences))[:count]]
