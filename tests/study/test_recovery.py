"""After kills and a full disk, a study finishes with the tables of an undisturbed run."""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest
from counting import Counting
from running import BIN, FRESH, ROOT, assert_same_tables, reasons, small_study, tokentilt, write_study

pytestmark = pytest.mark.slow
EPOCHS, TEXTS = 30, 48


def study_in(folder):
    study = small_study(methods={"count": {"method": "counting:Counting"}}, explain={"stability": 0})
    study["models"]["lstm"]["train"] = {"epochs": EPOCHS, "batch_size": 4, "best_by": "last"}
    file = write_study(folder, study)
    shutil.copy(ROOT / "tests/counting.py", folder)
    return file


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    tokentilt("run", study_in(folder))
    return folder / "results"


def kill_when(study, moment, environment):
    """Start the study, kill it and all its jobs once `moment` holds for its output, and return that."""
    output = study.parent / "output"
    with output.open("w") as file:
        options = {
            "env": FRESH | environment,
            "stdout": file,
            "stderr": file,
            "start_new_session": True,
        }
        with subprocess.Popen([BIN / "tokentilt", "run", study, "--full-output"], **options) as process:
            while not moment(output.read_text()):
                assert process.poll() is None, output.read_text()
                time.sleep(0.005)
            os.killpg(process.pid, signal.SIGKILL)
    return output.read_text()


def test_kills_at_seeded_moments_repeat_at_most_an_epoch_or_a_shard(undisturbed, tmp_path):
    study, log, rng = study_in(tmp_path), tmp_path / "explained", random.Random(0)
    environment = {"COUNTING_LOG": str(log), "COUNTING_SLEEP": "0.02"}
    log.touch()
    epoch, text = rng.randrange(3, EPOCHS // 2), rng.randrange(Counting.shard + 2, TEXTS - 8)
    table = rng.choice(["bias", "checks", "scorecard"])
    moments = [
        lambda output: f"epoch {epoch}:" in output,
        lambda _: len(log.read_text().split()) >= text,
        lambda _: (tmp_path / f"results/tables/{table}.csv").exists(),
    ]
    outputs = ""
    for moment in moments:
        outputs += kill_when(study, moment, environment)
        refused = tokentilt("run", study, check=False)
        assert refused.returncode
        remedy = re.search(r"is locked.* Remove it with:\n(.*)", refused.stdout)[1]
        subprocess.run(remedy, shell=True, check=True, capture_output=True)
    tokentilt("run", study, env=environment)

    assert_same_tables(undisturbed, tmp_path / "results")
    assert "resuming after epoch" in outputs and len(re.findall(r"epoch \d+:", outputs)) <= EPOCHS + 1
    explained = Counter(log.read_text().split())
    assert len(explained) == TEXTS and 0 < explained.total() - TEXTS <= Counting.shard
    assert not list((tmp_path / "results").rglob("*.part"))


def test_a_cell_that_crashes_its_process_fails_alone(tmp_path):
    methods = {"crash": {"method": "counting:Crashing"}, "vanilla_grad": {}}
    study = write_study(tmp_path, small_study(methods=methods))
    shutil.copy(ROOT / "tests/counting.py", tmp_path)
    done = tokentilt("run", study, check=False)
    assert done.returncode and re.findall("Failed: (.*)", done.stdout) == ["attribute cue lstm 0 crash"]
    assert "crashed or was killed" in done.stdout
    assert [step.label for step, _ in reasons(study) if step.rule in ("train", "attribute")] == [
        "attribute cue lstm 0 crash"
    ]


@pytest.mark.parametrize("epochs", [1, EPOCHS], ids=["the model", "an epoch"])
def test_a_full_disk_is_named_and_leaves_no_part_of_a_file(tmp_path, epochs):
    """The limit lets Snakemake write its log and the dataset, and stops the weights."""
    model = {"kind": "bilstm", "train": {"epochs": epochs}}
    study = write_study(tmp_path, small_study(models={"lstm": model}))

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    done = tokentilt(
        "run", study, check=False, fresh=True, preexec_fn=no_room, env={"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert done.returncode and "Failed: train cue lstm 0\n  Error: no room left" in done.stdout, done.stdout
    assert "Traceback" not in (tmp_path / "results/logs/train/cue/lstm/0.log").read_text()
    assert not list((tmp_path / "results").rglob("*.part"))
    assert [step.rule for step, _ in reasons(study)][:1] == ["train"]
