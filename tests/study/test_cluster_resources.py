"""What jobs ask of a machine or a cluster. test_deployment.py submits them to a real SLURM."""

import json
import os
import re
import subprocess
from itertools import accumulate

import pandas as pd
import pytest
import yaml
from running import BIN, ENVIRONMENT, ROOT, assert_same_tables, resources, small_study, tokentilt, write_study

import tokentilt as package
from tokentilt import InputError
from tokentilt.store.files import write_record
from tokentilt.study import estimates, machine
from tokentilt.study.plan import Plan
from tokentilt.study.sizes import model_size
from tokentilt.study.steps import steps_of

SEEING_GPUS = ("PATH", "TMPDIR", "CUDA_VISIBLE_DEVICES")  # the variables that `see_gpus` sets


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


def test_a_dry_run_on_this_machine_asks_for_no_gpu_whatever_limits_it(tmp_path):
    study = write_study(tmp_path, small_study())
    output = tokentilt("run", study, "--jobs", "4", "-n", env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert resources(output, "train")[0]["gpu"] == "0"


def test_a_dry_run_for_slurm_shows_the_gpu_that_this_machine_lacks(tmp_path):
    compute = {"partition": "main", "gpu_partition": "cards", "gpu_type": "a100", "threads": 3}
    output = tokentilt(
        "run", write_study(tmp_path, small_study(compute=compute)), "--profile", "slurm", "-n"
    ).stdout
    for rule in ("train", "attribute", "faithfulness"):
        (job,) = resources(output, rule)
        assert (job["gpu"], job["gpu_model"], job["slurm_partition"]) == ("1", "a100", "cards")
    (job,) = resources(output, "analyse")
    assert "gpu" not in job and job["slurm_partition"] == "main" and output.count("threads: 3") == 3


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

    def see(uuids, visible, slices=0):
        lines = [f"echo 'GPU {index}: Card (UUID: {uuid})'" for index, uuid in enumerate(uuids)]
        lines[1:1] = [f"echo '  MIG 1g.10gb     Device  {n}: (UUID: MIG-{n})'" for n in range(slices)]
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
def test_a_local_job_gets_a_gpu_and_fails_loudly_if_it_cannot_use_it(see_gpus, tmp_path):
    see_gpus(["GPU-aa11", "GPU-bb22"], "97,98")
    environment = {name: os.environ[name] for name in SEEING_GPUS}
    study = write_study(tmp_path, small_study(seeds=[0, 1]))
    done = tokentilt("run", study, "--cores", "2", env=environment, check=False)
    logs = "".join(log.read_text() for log in tmp_path.glob("results/logs/train/**/*.log"))
    assert len(re.findall(r"using GPU (97|98)", logs)) == 2
    assert done.returncode and done.stdout.count("This job was given a GPU") == 1
    assert "Failed jobs: 2." in done.stdout


def test_each_slice_of_a_mig_card_is_a_gpu(see_gpus):
    see_gpus(["GPU-aa11", "GPU-bb22"], "0,1", slices=3)
    assert [gpu.id for gpu in machine.local_gpus()] == ["MIG-0", "MIG-1", "MIG-2", "1"]
    see_gpus(["GPU-aa11", "GPU-bb22"], "MIG-1", slices=3)
    assert [gpu.id for gpu in machine.local_gpus()] == ["MIG-1"]


def test_jobs_fill_the_cards_evenly_and_none_shares_a_card_that_another_wants_whole(see_gpus, monkeypatch):
    def full(_):
        raise TimeoutError

    monkeypatch.setattr("time.sleep", full)
    monkeypatch.delattr("os.getuid")  # as on Windows
    see_gpus(["GPU-aa11", "GPU-bb22", "GPU-cc33"], "0,1,2")
    held = [machine.claim_gpu(3, cards=2) for _ in range(6)] + [machine.claim_gpu()]
    assert [gpu.id for gpu, _ in held] == list("0101012")
    held[0][1].close()
    with pytest.raises(TimeoutError):
        machine.claim_gpu()
    held.append(machine.claim_gpu(3))
    assert held[-1][0].id == "0"
    with pytest.raises(TimeoutError):
        machine.claim_gpu(3)


def test_a_container_s_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 1)
    assert machine.cores.__wrapped__() == 1


WAITING = """
import os, time
from pathlib import Path

import tokentilt


class Waiting(tokentilt.Method):
    \"\"\"It holds its job's card until four are on it, and notes the most that ever were.\"\"\"

    def explain(self, engine, text, rng):
        if (folder := Path("on-card")).is_dir() and not (own := folder / str(os.getpid())).exists():
            own.touch()
            deadline = time.monotonic() + 120
            while len(list(folder.iterdir())) < 4 and time.monotonic() < deadline:
                time.sleep(0.1)
            time.sleep(2)
        return engine.gradients(text) * rng.random()
"""


@pytest.mark.slow
def test_four_jobs_share_a_card_and_no_fifth_starts_and_they_give_what_they_give_alone(see_gpus, tmp_path):
    see_gpus(["GPU-aa11"], "0")
    logs = {}
    for jobs in (4, 1):
        study = small_study(
            seeds=[0, 1, 2, 3, 4], methods=["waiting.py:Waiting"], explain={"instances": 4, "stability": 0}
        )
        study |= {"compute": {"jobs_per_gpu": jobs, "allow_cpu": True}}
        study["analysis"]["faithfulness"] = {"instances": 0}
        file = write_study(tmp_path / str(jobs), study)
        (file.parent / "waiting.py").write_text(WAITING)
        (file.parent / ("on-card" if jobs > 1 else "alone")).mkdir()
        options = [
            "--snakefile",
            ROOT / "Snakefile",
            "--configfile",
            file,
            "--cores",
            "6",
            "--resources",
            "gpu=1",
        ]
        environment = ENVIRONMENT | {name: os.environ[name] for name in SEEING_GPUS}
        done = subprocess.run(
            [BIN / "snakemake", *options], cwd=file.parent, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
        assert done.stdout.count("using GPU 0") == 10
        logs[jobs] = re.findall(
            r"^localrule (?:train|attribute):|^Finished jobid: \d+ \(Rule: (?:train|attribute)\)",
            done.stderr,
            re.MULTILINE,
        )
    for jobs, events in logs.items():
        assert max(accumulate(1 if event.startswith("localrule") else -1 for event in events)) == jobs
    assert_same_tables(tmp_path / "1/results", tmp_path / "4/results")
    pd.testing.assert_frame_equal(
        *(package.load(tmp_path / f"{jobs}/results").attributions for jobs in (1, 4))
    )


@pytest.mark.parametrize("kind", ["bert", "qwen2", "mixtral", "gpt2", "t5", "modernbert", "gemma2"])
def test_a_downloaded_model_is_sized_by_its_config_whatever_its_name(kind, tmp_path):
    import torch
    import transformers as hf

    config = hf.AutoConfig.for_model(kind)
    with torch.device("meta"):
        model = (hf.AutoModel if "bert" in kind or kind == "t5" else hf.AutoModelForCausalLM).from_config(
            config
        )
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
    plan = Plan(
        small_study(models={"m": {"checkpoint": "lab/tiny-model", "train": False}}), tmp_path / "study.yaml"
    )
    write_record(plan.study.results / plan.checkpoint_file("m"), {"folder": str(tmp_path)})
    assert model_size(plan, "m").weights == pytest.approx(model.num_parameters(), rel=0.15)
    step = next(step for step in steps_of(plan).values() if step.rule == "attribute")
    assert estimates.memory_mb(plan, step) > 4 * model.num_parameters() / 1e6


def test_until_then_it_is_sized_by_its_name_and_a_key_sets_the_memory(tmp_path):
    models = {name: {"checkpoint": "Qwen/Qwen2.5-7B-Instruct", "train": False} for name in "ab"}
    plan = Plan(small_study(models=models, compute={"memory_mb": {"b": 90_000}}), tmp_path / "study.yaml")
    first, second = (
        estimates.memory_mb(plan, step) for step in steps_of(plan).values() if step.rule == "attribute"
    )
    assert 28_000 < first < second == 90_000
    with pytest.raises(InputError, match="memory_mb: 'c' is no model"):
        Plan(small_study(compute={"memory_mb": {"c": 1}}), tmp_path / "study.yaml")
