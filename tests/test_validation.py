"""One seeded trial of each simulation behind docs/validation.md. `make validate` measures the rates."""

import re

import pytest
from joblib import parallel_config
from running import ROOT
from validation.__main__ import main
from validation.figures import FIGURES, NEED_DOWNLOADS
from validation.simulation import Bound, OneStream, Simulation

CASES = [
    pytest.param(
        simulation,
        id=f"{name}: {simulation.case}",
        marks=pytest.mark.real if name in NEED_DOWNLOADS else pytest.mark.slow,
    )
    for name, simulations in FIGURES.items()
    for simulation in simulations
]


@pytest.mark.parametrize("simulation", CASES)
def test_a_simulation_is_within_its_bounds(simulation):
    is_cheap = isinstance(simulation, OneStream)
    outcomes = simulation.run(range(simulation.trials) if is_cheap else [simulation.trial_in_ci])
    assert not simulation.out_of_bounds(outcomes)


def test_the_page_gives_the_command_of_every_figure():
    commands = re.findall(r'make validate FIGURES="?([\w -]+)', (ROOT / "docs/validation.md").read_text())
    assert " ".join(commands).split() == list(FIGURES)


def test_the_command_prints_counts_and_fails_on_a_rate_that_is_out_of_bounds(monkeypatch, capsys):
    def trial(seed):
        return {"even": seed % 2 == 0, "eight": seed == 8 if seed > 6 else None, "seed": seed}

    bounds = {"even": Bound(at_least=0.5), "eight": Bound(at_most=0.4), "seed": Bound()}
    monkeypatch.setitem(FIGURES, "made-up", [Simulation("", trial, bounds, trials=4, first_seed=5)])
    with parallel_config(backend="sequential"):
        main(["made-up", "--trials", "2"])
        assert "ok: even: 1 of 2 trials" in capsys.readouterr().out
        with pytest.raises(SystemExit, match="made-up"):
            main(["made-up"])
    output = capsys.readouterr().out
    assert "ok: even: 2 of 4 trials" in output and "OUT OF BOUNDS: eight: 1 of 2 trials" in output
    assert "mean 6.5 (5 to 8) over 4 trials" in output
