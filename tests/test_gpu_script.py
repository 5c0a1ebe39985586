"""benchmarks/gpu.py must work on the day that there is a card."""

import re
import subprocess
import sys

import pytest
from running import ENVIRONMENT, ROOT


@pytest.mark.slow
def test_every_stage_runs_with_no_network_and_an_empty_cache(tmp_path):
    command, environment = (
        [sys.executable, ROOT / "benchmarks/gpu.py"],
        ENVIRONMENT | {"HF_HOME": str(tmp_path)},
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "All checks passed." in done.stdout and "The study took" in done.stdout
    assert len(re.findall(r"bfloat16: [\d.]+ s a text, [\d.]+ times the loop", done.stdout)) == 2
    assert "s an answer." in done.stdout
    assert done.stdout.count("a training step takes") == 2
