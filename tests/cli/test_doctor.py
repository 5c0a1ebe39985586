import pytest
import torch
from typer.testing import CliRunner

from tokentilt.cli import app
from tokentilt.models import devices
from tokentilt.run import doctor as checks


def doctor(*arguments):
    with torch.random.fork_rng([]):
        done = CliRunner().invoke(app, ["doctor", *arguments], env={"CUBLAS_WORKSPACE_CONFIG": None})
    return done.exit_code, done.stdout


@pytest.mark.slow
def test_this_machine_passes():
    code, output = doctor()
    assert (code, output.count("ok  "), "FAILED" in output) == (0, 10, False), output


def test_each_failure_is_named_with_its_remedy_and_the_other_checks_go_on(monkeypatch):
    def stopped(*_, **__):
        raise RuntimeError("no such kernel\nand much more")

    def skewed_in_batches(self, model, names, device, batch_tokens):
        scores = usual(self, model, names, device, batch_tokens)
        return [values * 1.01 if names == ["occlusion"] and not batch_tokens else values for values in scores]

    usual = checks._Trial._scores
    monkeypatch.setattr(checks._Trial, "_scores", skewed_in_batches)
    monkeypatch.setattr(checks, "_FAMILIES", {"hiding": ("occlusion",), "gradients": ("vanilla_grad",)})
    monkeypatch.setattr(checks.training, "fit", stopped)
    monkeypatch.setattr(checks.metadata, "requires", lambda _: ["numpy<1", "absent-one", "x; extra == 'dev'"])
    monkeypatch.setattr(devices, "cards", lambda: [devices.Card("Tesla V100", 535, 7.0)])
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    code, output = doctor("--device", "cuda:99")
    assert code == 1 and "Checks that failed: 5." in output, output
    for expected in (
        "absent-one is missing\n        Remedy: pip install 'numpy<1' 'absent-one'",
        "whl/cu126",
        "FAILED  training BERT    RuntimeError: no such kernel\n        Remedy: install the tested",
        "FAILED  hiding           occlusion on BERT is off by 1.00%",
        "ok      gradients",
    ):
        assert expected in output
