"""What jobs ask of a machine or a cluster. test_deployment.py submits them to a real SLURM."""

import os
import re

import pytest
import yaml
from running import ROOT, small_study, tokentilt, write_study

from tokentilt import InputError
from tokentilt.core.progress import bar
from tokentilt.study import machine
from tokentilt.study.plan import Plan
from tokentilt.study.sharing import steps_ahead
from tokentilt.study.steps import steps_of


def resources(output, rule):
    """Those of each of a rule's jobs in a dry run."""
    lines = re.findall(rf"^rule {rule}:.*?resources: ([^\n]*)", output, re.MULTILINE | re.DOTALL)
    return [dict(pair.split("=", 1) for pair in line.split(", ")) for line in lines]


def test_a_sites_profile_fills_what_the_study_leaves_open_and_retries_keep_the_time_limit(tmp_path):
    study = yaml.safe_load((ROOT / "studies/neely2021.yaml").read_text())
    study |= {"seeds": [0], "compute": {"device": "cuda", "gpu_partition": "cards", "max_minutes": 600}}
    defaults = {"slurm_account": "lab", "slurm_partition": "short", "gpu_model": "v100"}
    site = write_study(tmp_path / "site", {"default-resources": defaults}, "config.yaml").parent
    options = ("-n", "--profile", site, "--attempt", "3", "--cores", "1")
    output = tokentilt("run", write_study(tmp_path / "studies", study), *options).stdout
    for job in resources(output, "train"):
        assert (job["slurm_account"], job["slurm_partition"], job["gpu_model"]) == ("lab", "cards", "v100")
    (job,) = resources(output, "analyse")
    assert (job["slurm_account"], job["slurm_partition"], job.get("gpu_model")) == ("lab", "short", None)
    minutes = {int(job["runtime"]) for rule in ("train", "attribute") for job in resources(output, rule)}
    assert max(minutes) == 600 and 4 * 10 <= min(minutes) < 600


@pytest.mark.parametrize("name", ["gpu:a100:1", "a100 80", "a100;ls"])
def test_a_gpu_type_that_slurm_cannot_take_is_refused_at_once(tmp_path, name):
    with pytest.raises(InputError, match=r"compute.gpu_type: .* is no GPU type"):
        Plan(small_study(compute={"gpu_type": name}), tmp_path / "study.yaml")


@pytest.fixture
def see_gpus(tmp_path, monkeypatch):
    """Puts a stand-in for nvidia-smi on the path, which lists cards with these UUIDs."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def see(uuids, visible):
        lines = [f"echo 'GPU {index}: Card (UUID: {uuid})'" for index, uuid in enumerate(uuids)]
        (tmp_path / "nvidia-smi").write_text("\n".join(["#!/bin/sh", *lines, ""]))
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        machine.local_gpus.cache_clear()

    yield see
    machine.local_gpus.cache_clear()


def test_a_gpu_is_locked_by_its_uuid_whatever_an_allocation_calls_it(see_gpus, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits, though a GPU is free"))
    held = []
    for uuids, visible, expected in [
        (["GPU-aa11"], "0", ("0", "GPU-aa11")),
        (["GPU-bb22"], "0", ("0", "GPU-bb22")),  # another allocation's only card
        (["GPU-aa11", "GPU-bb22", "GPU-cc33"], "GPU-aa,1,2", ("2", "GPU-cc33")),
    ]:
        see_gpus(uuids, visible)
        held.append(machine.claim_gpu())
        assert held[-1][0] == expected


@pytest.mark.slow
def test_each_local_job_gets_its_own_gpu_and_fails_loudly_if_it_cannot_use_it(see_gpus, tmp_path):
    see_gpus(["GPU-aa11", "GPU-bb22"], "97,98")
    environment = {name: os.environ[name] for name in ("PATH", "TMPDIR", "CUDA_VISIBLE_DEVICES")}
    study = write_study(tmp_path, small_study(seeds=[0, 1]))
    done = tokentilt("run", study, "--cores", "2", env=environment, check=False)
    logs = "".join(log.read_text() for log in tmp_path.glob("results/logs/train/**/*.log"))
    assert sorted(re.findall(r"using GPU (\d+)", logs)) == ["97", "98"]
    assert done.returncode and done.stdout.count("This job was given a GPU") == 1
    assert "Failed jobs: 2." in done.stdout


def test_only_cheap_work_is_done_ahead_and_on_a_cluster_only_by_a_job_that_all_others_wait_for(tmp_path):
    methods = ["lime", "int_grad", "int_grad_x_input", "vanilla_grad"]
    study = small_study(methods=methods, models={"big": {"checkpoint": "bert-base"}}, seeds=[0, 1])
    study["datasets"]["cue"] = {"kind": "cue", "length": 60}
    plan = Plan(study, tmp_path / "study.yaml")
    steps = steps_of(plan)
    by_label = {step.label: step for step in steps.values()}

    def ahead(label, on_cluster):
        return [step.label for step in steps_ahead(plan, steps, by_label[label], False, on_cluster)]

    assert ahead("train cue big 1", True) == ["attribute cue big 1 vanilla_grad"]
    assert ahead("attribute cue big 0 lime", False) == ["attribute cue big 0 vanilla_grad"]
    assert ahead("attribute cue big 0 lime", True) == []
    assert ahead("attribute cue big 0 int_grad", True) == ["attribute cue big 0 int_grad_x_input"]


def test_the_time_left_follows_the_share_of_work_and_not_of_jobs():
    assert bar("Jobs", 9, 10, 0.25, 0.25, elapsed=60).endswith(" 25%  9/10, about 3 min left")
    assert bar("Jobs", 0, 10, 0, 0, elapsed=500).endswith("0/10")
