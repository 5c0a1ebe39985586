"""What `tokentilt run` says of a job that failed on a cluster."""

from types import SimpleNamespace

import pytest
from running import small_study

from tokentilt.study.display import Display
from tokentilt.study.plan import Plan
from tokentilt.study.steps import steps_of

ACCOUNTS = [f"lab-{number}" for number in range(12)]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("SLURM-job '7' failed, SLURM status is: 'TIMEOUT'.", ["`compute.max_minutes`", "retry"]),
        ("SLURM-job '7' failed, SLURM status is: 'OUT_OF_MEMORY'.", ["`compute.memory_mb`", "retry"]),
        (f"The given account appears to be invalid. Available accounts:\n{', '.join(ACCOUNTS)}", ACCOUNTS),
    ],
)
def test_a_failure_has_its_cause_and_the_key_to_change(tmp_path, capsys, message, words):
    plan = Plan(small_study(results="."), tmp_path / "study.yaml")
    step = next(step for step in steps_of(plan).values() if step.rule == "train")
    display = Display(SimpleNamespace(plan=plan), {})
    display.started(1, step, tmp_path / "job.log")
    display.failed(1, message)
    said = capsys.readouterr().err
    assert "Failed: train cue lstm 0" in said and all(word in said for word in words)
