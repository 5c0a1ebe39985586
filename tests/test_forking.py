"""The fork server behind `running.tokentilt`."""

import signal

import pytest
from running import tokentilt

MODEL = """
import os, signal, sys

print("Snakemake is loaded:", "snakemake" in sys.modules, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize(
    ("variables", "is_forked"),
    [({}, True), pytest.param({"HF_HOME": "elsewhere"}, False, marks=pytest.mark.slow)],
    ids=["forked", "declined"],
)
def test_a_command_is_forked_unless_a_variable_would_be_missed(tmp_path, variables, is_forked):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "texts.csv").write_text("text\nA fine film\n")
    arguments = ["explain", "model.py:predict", "texts.csv", "--out", "scores.csv"]
    done = tokentilt(*arguments, cwd=tmp_path, env=variables, check=False)
    assert f"Snakemake is loaded: {is_forked}" in done.stdout
    assert done.returncode == -signal.SIGKILL
