"""One small study through SLURM and under conda, each held to a local run."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest
import yaml
from running import BIN, FRESH, ROOT, assert_same_tables, small_study, tokentilt, write_study

CACHED = {"PYTHONDONTWRITEBYTECODE": ""}  # new environments compile only what is imported, and only once


def run(*command, **options):
    options = {"env": FRESH, "timeout": 1200, **options}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    tokentilt("run", write_study(folder, small_study()))
    return folder / "results"


@pytest.fixture
def cluster():
    """Runs a command against a SLURM that lives for this test."""
    folder = tempfile.mkdtemp()
    os.chmod(folder, 0o755)  # munge wants a socket that all can reach, which pytest's folders do not allow
    lab = {"SLURM_LAB": folder, "SLURM_NETNS": f"tokentilt-{os.getpid()}"}

    def script(*arguments, **options):
        return run(ROOT / "tests/slurm-lab.sh", *arguments, env=FRESH | lab, **options)

    try:
        script("up")
        yield lambda *command, **options: script("run", *command, **options)
    finally:
        script("down")
        shutil.rmtree(folder)


@pytest.mark.slurm
def test_slurm_gets_the_sites_profile_and_gives_gpus_only_to_the_jobs_that_use_one(local, cluster, tmp_path):
    """No partition is named. The site describes them, and one has the GPU, whose type has a hyphen."""
    compute = {"allow_cpu": True, "gpu_type": "fake-80", "max_minutes": 12}
    partitions = {"site": {"max_runtime": 600}, "gpu": {"max_gpu": 2, "available_gpu_models": ["fake-80"]}}
    study = write_study(tmp_path, small_study(compute=compute))
    site = yaml.safe_load((ROOT / "profiles/slurm/config.yaml").read_text()) | {
        "default-resources": {
            "slurm_account": "site-lab",
            "slurm_extra": "--nice=7",
        },
        "slurm-partition-config": str(write_study(tmp_path, {"partitions": partitions}, "partitions.yaml")),
        "slurm-status-command": "squeue",
        "slurm-init-seconds-before-status-checks": 1,
        "seconds-between-status-checks": 1,
    }
    output = cluster(
        BIN / "tokentilt",
        "run",
        study,
        "--profile",
        write_study(tmp_path / "site", site, "config.yaml").parent,
    )
    assert len(output.splitlines()) < 40 and "Going on with the CPU" in output
    jobs = {}
    for line in cluster("scontrol", "--oneliner", "show", "job").splitlines():
        record = dict(re.findall(r"(\S+?)=(\S*)", line))
        assert (record["JobState"], record["Account"], record["Nice"]) == ("COMPLETED", "site-lab", "7")
        assert record["TimeLimit"] in ("00:10:00", "00:12:00")
        jobs[record["Comment"].split("_")[1]] = (record["Partition"], re.findall(r"gres.(gpu\S*)", line))
    # The job that trains has the model open, and does all the cheap work on it.
    assert jobs == {
        "train": ("gpu", ["gpu:fake-80:1"]),
        **dict.fromkeys(("attribute", "faithfulness", "analyse", "report"), ("site", [])),
    }
    assert_same_tables(local, tmp_path / "results")


@pytest.mark.conda
def test_jobs_run_in_the_conda_environment(local, tmp_path):
    study = write_study(tmp_path, small_study())
    environment = {"CONDA_CHANNELS": "conda-forge", "PIP_COMPILE": "0", **CACHED}
    output = tokentilt("run", study, "--printshellcmds", "--sdm", "conda", env=environment, fresh=True).stdout
    assert output.count("Activating conda environment") == 6
    assert output.count("/.work/package python ") == 6  # the environment's Python, not this one
    assert output.count("computed by an earlier job") == 2
    assert list(tmp_path.glob(".snakemake/conda/*/lib/python3.11/site-packages/torch"))
    assert_same_tables(local, tmp_path / "results")
    shutil.rmtree(tmp_path / ".snakemake")  # gigabytes
