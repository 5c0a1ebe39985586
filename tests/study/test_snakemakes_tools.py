"""Snakemake's own options behave as in any workflow, and no sequence of changes leaves a stale table."""

import os
import random
import re
import shutil
import subprocess
import time
from collections import Counter

import pytest
from running import BIN, ENVIRONMENT, ROOT, assert_same_tables, small_study, tokentilt, write_study

pytestmark = pytest.mark.slow
CELL = "results/attributions/cue/lstm/0/{}.parquet"
LATER = {"faithfulness": 1, "analyse": 1, "report": 1}


def study_with(samples=20, **changes):
    methods = {"lime": {"samples": samples}, "vanilla_grad": {}}
    return small_study(**{"methods": methods, "explain": {"instances": 6, "stability": 0}, **changes})


def snakemake(folder, *options, check=True):
    """Run plain Snakemake on the folder's study, and return all that it and the jobs print."""
    study = ["--snakefile", ROOT / "Snakefile", "--configfile", folder / "study.yaml"]
    command = [BIN / "snakemake", *study, "--cores", "2", *options]
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert bool(done.returncode) != check, (done.stdout + done.stderr)[-5000:]
    return done.stdout + done.stderr


def jobs(output):
    return Counter(re.findall(r"^(?:local)?rule (?!all)(\w+):", output, re.MULTILINE))


def summary(folder):
    """Return the status and the plan of each file that --summary lists."""
    rows = (
        line.split("\t")
        for line in snakemake(folder, "--summary").splitlines()
        if line.startswith("results/")
    )
    return {row[0]: tuple(row[-2:]) for row in rows}


def changed_params(folder):
    return re.findall(
        "^results/.*",
        tokentilt("run", folder / "study.yaml", "--list-changes", "params").stdout,
        re.MULTILINE,
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("plain"), study_with()).parent
    assert "Report: results/report.html" in snakemake(folder)
    return folder


def test_snakemakes_options(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "study")
    lime = CELL.format("lime")
    assert not jobs(snakemake(folder, "-n")) and set(summary(folder).values()) == {("ok", "no update")}
    assert not changed_params(folder) and not snakemake(folder, "--list-changes", "input").count("results/")

    write_study(folder, study_with(samples=30))
    planned = snakemake(folder, "-n")
    assert jobs(planned) == {"attribute": 1, **LATER} and "lime: samples 20 → 30" in planned
    files = summary(folder)
    assert files[lime] == ("updated input files", "update pending") and changed_params(folder) == [lime]
    assert files[CELL.format("vanilla_grad")] == ("ok", "no update")
    assert files["results/tables/kamp_table1.tex"][1] == "update pending"
    assert "--touch cannot make these files current" in snakemake(folder, "--touch")
    assert jobs(snakemake(folder, "-n")) == jobs(planned)
    write_study(folder, study_with())
    assert not jobs(snakemake(folder, "-n"))  # the change was only looked at

    write_study(folder, study_with(samples=30, seeds=[0, 1]))
    assert jobs(snakemake(folder, lime)) == {"attribute": 1}
    assert jobs(snakemake(folder, "--until", "train")) == {"train": 1}
    assert "is no file of this study" in (refusal := snakemake(folder, CELL.format("lim"), check=False))
    assert "Traceback" not in refusal

    write_study(folder, study_with(samples=30))
    forced = snakemake(folder, "--forcerun", "train")
    assert jobs(forced) == {"train": 1, "attribute": 2, **LATER}
    assert "epoch 1:" in forced and "lime: 100%" in forced and "is kept" not in forced

    forced = snakemake(folder, "--forcerun", "prepare", "--until", "train")
    assert "test accuracy" in forced and "the weights are kept" in forced

    snakemake(folder, "--directory", tmp_path / "elsewhere", "--until", "prepare")
    assert (tmp_path / "elsewhere/results/datasets/cue.parquet").exists()

    snakemake(folder, "--delete-all-output")
    assert not list(folder.glob("results/tables/*")) and not (folder / lime).exists()
    again = snakemake(folder, lime)
    assert jobs(again) == {"prepare": 1, "train": 1, "attribute": 1}
    assert "epoch 1:" in again and "lime: 100%  6/6" in again


@pytest.mark.parametrize("rule", ["prepare", "train", "attribute", "faithfulness", "analyse"])
def test_until_works_in_a_new_folder(tmp_path, rule):
    write_study(tmp_path, study_with())
    assert rule in (planned := jobs(snakemake(tmp_path, "-n", "--until", rule))) and "report" not in planned


def test_a_table_of_earlier_settings_is_refused(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    write_study(folder, study_with(methods=["vanilla_grad"]))
    refusal = snakemake(folder, "results/tables/neely_table2.tex", check=False)
    assert "is left from earlier settings" in refusal and "Traceback" not in refusal
    snakemake(folder, "--until", "analyse")
    assert not (folder / "results/tables/neely_table2.tex").exists()


def redate(folder, dates):
    """Give the results new dates, in the order in which they were made."""
    files = sorted((file for file in folder.glob("results/**/*") if file.is_file()), key=os.path.getmtime)
    for file, date in zip(files, dates, strict=False):
        os.utime(file, (date, date))


def test_a_copy_with_reversed_dates_trains_and_explains_nothing_unless_it_is_forced(finished, tmp_path):
    folder = shutil.copytree(
        finished, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake", ".work")
    )
    redate(folder, range(int(time.time()) - 100, 0, -10))
    assert jobs(snakemake(folder, "-n")).keys() <= LATER.keys()
    assert jobs(snakemake(folder, "-n", "--forcerun", "train")) == {"train": 1, "attribute": 2, **LATER}
    write_study(folder, study_with(samples=30))
    assert jobs(snakemake(folder, "-n")) == {"attribute": 1, **LATER}


def test_an_outdated_file_from_the_future_is_made_again(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    os.utime(folder / CELL.format("lime"), (time.time() + 1e5,) * 2)
    write_study(folder, study_with(samples=30))
    assert jobs(snakemake(folder, CELL.format("lime"))) == {"attribute": 1}


def test_a_download_that_is_gone_reruns_only_the_jobs_that_are_out_of_date(tmp_path):
    (tmp_path / "texts.csv").write_text(
        "text,label\n" + "".join(f"soup {n} {n % 2},{n % 2}\n" for n in range(40))
    )
    datasets = {"cue": {"kind": "table", "train": {"url": (tmp_path / "texts.csv").as_uri()}}}
    write_study(tmp_path, study_with(datasets=datasets))
    snakemake(tmp_path, "--until", "attribute")
    shutil.rmtree(tmp_path / "results/downloads")
    write_study(tmp_path, study_with(samples=30, datasets=datasets))
    assert jobs(snakemake(tmp_path, "-n")) == {"attribute": 1, **LATER}


CHOICES = {
    "seeds": [[0], [0, 1], [1]],
    "samples": [20, 30],
    "instances": [6, 9],
    "epochs": [2, 3],
    "keep_steps": [[], [1]],
    "length": [5, 6],
    "ranks": [[], [[2, 3]]],
    "top_k": [1, 2],
    "occlusion": [False, True],
}


def study_of(choice):
    study = study_with(choice["samples"], seeds=choice["seeds"])
    study["explain"]["instances"] = choice["instances"]
    study["models"]["lstm"]["train"] = {name: choice[name] for name in ("epochs", "keep_steps")}
    study["datasets"]["cue"]["length"] = choice["length"]
    study["analysis"] |= {name: choice[name] for name in ("ranks", "top_k")}
    study["methods"] |= {"occlusion": {}} if choice["occlusion"] else {}
    return study


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRIALS", 2))))
def test_after_any_sequence_of_changes_the_tables_are_those_of_a_fresh_run(seed, tmp_path):
    """Each change is followed by a whole run, a part of one, a dry run or --touch."""
    rng = random.Random(seed)
    choice = {name: rng.choice(values) for name, values in CHOICES.items()}
    folder = tmp_path / "changed"
    tables = ["--until", "analyse"]
    for options in [
        tables,
        *rng.sample([tables, ["--until", "train"], ["--until", "attribute"], ["-n"], ["--touch"]], 4),
        tables,
    ]:
        for name in rng.sample(list(CHOICES), 2):
            choice[name] = rng.choice([value for value in CHOICES[name] if value != choice[name]])
        write_study(folder, study_of(choice))
        snakemake(folder, *options)
    snakemake(write_study(tmp_path / "fresh", study_of(choice)).parent, *tables)
    changed, fresh = folder / "results", tmp_path / "fresh/results"
    assert sorted(os.listdir(changed / "tables")) == sorted(os.listdir(fresh / "tables"))
    assert_same_tables(changed, fresh)
