"""One small study through SLURM and under conda, each held to a local run."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from running import BIN, FRESH, ROOT, assert_same_tables, resources, small_study, tokentilt, write_study

import tokentilt as package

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


STALLING = """
import os, time
from pathlib import Path

from tokentilt.methods import METHODS


class Stalling(METHODS["vanilla_grad"]):
    def explain_many(self, *arguments):
        if not (note := Path("stalling-job")).exists():
            note.with_suffix(".part").write_text(os.environ["SLURM_JOB_ID"])
            note.with_suffix(".part").rename(note)
            time.sleep(600)
        return super().explain_many(*arguments)
"""


def submitted(cluster):
    """Return what SLURM knows of each job that it got, with its rule."""
    jobs = []
    for line in cluster("scontrol", "--oneliner", "show", "job").splitlines():
        record = dict(re.findall(r"(\S+?)=(\S*)", line))
        jobs.append(
            record | {"rule": record["Comment"].split("_")[1], "gpus": re.findall(r"gres.(gpu\S*)", line)}
        )
    return jobs


@pytest.mark.slurm
def test_slurm_gets_what_the_dry_run_shows_and_a_cancelled_job_is_retried(local, cluster, tmp_path):
    """No partition is named. The site describes them, and one has the GPU, whose type has a hyphen."""
    compute = {"allow_cpu": True, "gpu_type": "fake-80", "max_minutes": 12, "threads": 2}
    partitions = {"site": {"max_runtime": 600}, "gpu": {"max_gpu": 2, "available_gpu_models": ["fake-80"]}}
    (tmp_path / "stalling.py").write_text(STALLING)
    methods = {"vanilla_grad": {"method": "stalling.py:Stalling"}}
    study = write_study(tmp_path, small_study(compute=compute, methods=methods))
    site = yaml.safe_load((ROOT / "profiles/slurm/config.yaml").read_text()) | {
        "default-resources": {"slurm_account": "site-lab", "slurm_extra": "--nice=7"},
        "slurm-partition-config": str(write_study(tmp_path, {"partitions": partitions}, "partitions.yaml")),
        "slurm-init-seconds-before-status-checks": 1,
        "seconds-between-status-checks": 1,
    }
    command = [
        BIN / "tokentilt",
        "run",
        study,
        "--profile",
        write_study(tmp_path / "site", site, "config.yaml").parent,
    ]
    planned = cluster(*command, "-n")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cluster, *command)
        while not (tmp_path / "stalling-job").exists():
            assert not running.done(), running.result()
            time.sleep(0.2)
        cluster("scancel", cancelled := (tmp_path / "stalling-job").read_text())
        output = running.result()
    assert "CANCELLED by" in cluster(
        "sacct", "--jobs", cancelled, "--parsable2"
    )  # which the plug-in overlooks
    assert "It was cancelled on the cluster" in output and "Done on a retry: attribute cue lstm 0" in output
    assert (
        len(output.splitlines()) < 50 and "Going on with the CPU" in output and "ask for a GPU" not in output
    )

    jobs = sorted(submitted(cluster), key=lambda job: int(job["JobId"]))
    assert [job["rule"] for job in jobs] == [
        "train",
        "attribute",
        "attribute",
        "faithfulness",
        "analyse",
        "report",
    ]
    first_try, retry = jobs[1], jobs.pop(2)
    assert (first_try["JobState"], retry["JobState"], retry["TimeLimit"]) == (
        "CANCELLED",
        "COMPLETED",
        "00:12:00",
    )
    for job in jobs:
        (shown,) = resources(planned, job["rule"])
        has_model = job["rule"] not in ("analyse", "report")
        assert (job["Partition"], job["gpus"]) == (("gpu", ["gpu:fake-80:1"]) if has_model else ("site", []))
        assert ("--gpus-per-node=fake-80:1" in shown["slurm_extra"]) == has_model
        assert (job["Account"], job["Nice"]) == (shown["slurm_account"], "7")
        assert (job["TimeLimit"], job["MinMemoryNode"]) == (
            f"00:{shown['runtime']}:00",
            f"{shown['mem_mb']}M",
        )
        assert job["CPUs/Task"] == ("2" if has_model else "1")
    assert planned.count("threads: 2") == 3
    on_slurm, here = (package.load(results).attributions for results in (tmp_path / "results", local))
    assert on_slurm["score"].tolist() == pytest.approx(here["score"].tolist(), rel=1e-4)


@pytest.mark.conda
def test_jobs_run_in_the_conda_environment(local, tmp_path):
    study = write_study(tmp_path, small_study())
    environment = {
        "CONDA_CHANNELS": "conda-forge",
        "PIP_COMPILE": "0",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        **CACHED,
    }
    output = tokentilt("run", study, "--printshellcmds", "--sdm", "conda", env=environment, fresh=True).stdout
    assert output.count("Activating conda environment") == 6
    assert output.count("/.work/package python ") == 6  # the environment's Python, not this one
    assert list(
        tmp_path.glob("cache/tokentilt/conda/*/lib/python3.11/site-packages/torch")
    )  # for all studies
    assert_same_tables(local, tmp_path / "results")
    shutil.rmtree(tmp_path / "cache")  # gigabytes
