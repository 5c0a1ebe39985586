"""The package as users install it: beside their own torch, and away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from running import ROOT, small_study, write_study

from tokentilt import InputError
from tokentilt.config.datasets import Hub
from tokentilt.datasets.hub import read_hub

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)
PINS = {canonicalize_name(name): version for name, version in PINS.items()}


def run(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": 1200, **options}
    done = subprocess.run(command, text=True, **options)
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def needed_by(requirements):
    """The installed distributions that these requirements bring, at any depth."""
    found, seen, waiting = {}, set(), [(line, "") for line in requirements]
    while waiting:
        line, extra = waiting.pop()
        requirement = Requirement(line)
        if (line, extra) in seen or (
            requirement.marker and not requirement.marker.evaluate({"extra": extra})
        ):
            continue
        seen.add((line, extra))
        distribution = found[canonicalize_name(requirement.name)] = metadata.distribution(requirement.name)
        waiting += [
            (more, wanted) for more in distribution.requires or () for wanted in ("", *requirement.extras)
        ]
    return found


@pytest.fixture
def users_environment(tmp_path):
    """A new environment with links to the declared dependencies alone, which saves gigabytes."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    for distribution in needed_by(PROJECT["dependencies"]).values():
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    return tmp_path / "venv/bin", packages


@pytest.mark.wheel
def test_the_wheel_keeps_another_torch_and_works_outside_the_checkout(
    users_environment, bert_folder, tmp_path
):
    installed, packages = users_environment
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)  # through the sdist, as a release is
    (wheel,) = tmp_path.glob("*.whl")
    assert "tokentilt/py.typed" in zipfile.ZipFile(wheel).namelist()

    # pip knows a package by its record, so for the installation torch's says that it is an older CUDA build.
    (record,) = packages.glob("torch-*.dist-info")
    hidden, older = record.rename(tmp_path / record.name), packages / "torch-2.9.1+cu126.dist-info"
    older.mkdir()
    (older / "METADATA").write_text("Metadata-Version: 2.1\nName: torch\nVersion: 2.9.1+cu126\n")
    elsewhere = {"cwd": tmp_path / "my work", "env": {**os.environ, "PATH": os.defpath, "PYTHONPATH": ""}}
    write_study(elsewhere["cwd"], small_study())
    pip = (sys.executable, "-m", "pip", "--python", installed / "python")
    assert "Installing collected packages: tokentilt\n" in run(
        *pip, "install", "--no-index", wheel, **elsewhere
    )
    shutil.rmtree(older)
    hidden.rename(record)

    def tokentilt(*arguments):
        return run(installed / "tokentilt", *arguments, **elsewhere)

    tokentilt("init", "default")
    assert "attribution files" in tokentilt("run", "default", "-n")
    tokentilt("run", "study.yaml")
    assert "vanilla_grad" in (tmp_path / "my work/results/report.html").read_text()
    module = (
        "module tt:\n    snakefile: tokentilt.snakefile()\n    config: config\nuse rule * from tt as tt_*\n"
    )
    write_study(elsewhere["cwd"] / "own", small_study(), "config.yaml")
    (elsewhere["cwd"] / "own/Snakefile").write_text(f'import tokentilt\nconfigfile: "config.yaml"\n{module}')
    as_module = installed / "python", "-m", "snakemake", "-c1", "--until", "tt_prepare"
    run(*as_module, cwd=elsewhere["cwd"] / "own", env=elsewhere["env"])
    assert (elsewhere["cwd"] / "own/results/datasets/cue.parquet").exists()
    assert "soup" in tokentilt("explain", bert_folder, "the soup was good", "--methods", "occlusion")
    texts = "default/data/causal/sentences.csv"
    tokentilt("audit", bert_folder, texts, "--out", "audit", "--instances", "3")
    assert "greedy" in (tmp_path / "my work/audit/tables/scorecard.csv").read_text()


def test_every_range_admits_its_pin():
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    for requirement in map(Requirement, PROJECT["dependencies"] + extras):
        if requirement.name != "tokentilt":
            assert PINS[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_conda_environment_has_the_pinned_versions():
    *_, from_pip = yaml.safe_load((ROOT / "envs/tokentilt.yaml").read_text())["dependencies"]
    pinned = {canonicalize_name(name): version for name, version in (x.split("==") for x in from_pip["pip"])}
    assert pinned == {name: PINS[name] for name in pinned}
    only_to_launch = {"platformdirs", "snakemake", "snakemake-executor-plugin-slurm", "typer"}
    assert {Requirement(line).name for line in PROJECT["dependencies"]} - only_to_launch <= set(pinned)


def test_a_hub_dataset_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match="extra `hub`: run `pip install datasets`"):
        read_hub(Hub.parse({"kind": "hub", "id": "someone/reviews"}))


def test_the_oldest_snakemake_is_the_same_in_the_package_the_snakefile_and_ci():
    (oldest,) = re.findall(r'"snakemake>=([\d.]+),', (ROOT / "pyproject.toml").read_text())
    assert f'min_version("{oldest}")' in (ROOT / "Snakefile").read_text()
    assert f"snakemake=={oldest}" in (ROOT / ".ci/run").read_text()
