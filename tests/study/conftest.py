import shutil
import sys

import pandas as pd
import pytest
import tiny
from running import ROOT, tokentilt, write_study
from small_study import STUDY


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "with spaces"
    tiny.save(folder / "models/mine", id2label={0: "Positive", 1: "Negative"})
    shutil.copy(ROOT / "tests/counting.py", folder)
    rows = [
        (f"the soup {n} was {word}", label)
        for n in range(60)
        for word, label in (("good", "positive"), ("bad", "negative"))
    ]
    pd.DataFrame(rows, columns=["Text", "Label"]).to_csv(folder / "my reviews.csv", sep=";", index=False)
    output = tokentilt("run", write_study(folder, STUDY), cwd=folder).stdout
    return folder, output


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    """A moved copy of the finished study, without Snakemake's records."""
    monkeypatch.delitem(sys.modules, "counting", raising=False)  # the copy has its own
    return shutil.copytree(finished[0], tmp_path / "moved", ignore=shutil.ignore_patterns(".snakemake"))
