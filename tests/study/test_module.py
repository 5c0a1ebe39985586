"""The workflow as a module of a user's own, as docs/studies.md shows it."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
from reviews import reviews
from running import BIN, ENVIRONMENT, ROOT, small_study, write_study

import tokentilt

SNAKEFILE = re.search(r"```snakemake\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.DOTALL)[1]


def snakemake(folder, *options, check=True):
    """Its output, and how many jobs of each rule it had."""
    command = [BIN / "snakemake", "--cores", "2", *options]
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    output = done.stdout + done.stderr
    assert not (check and done.returncode), output[-5000:]
    return output, sorted(re.findall(r"^(?:local)?rule (\w+):", output, re.MULTILINE))


def write_raw(folder, count):
    texts, labels = reviews(count, seed=0)
    (folder / "raw").mkdir(exist_ok=True)
    pd.DataFrame({"text": texts, "label": labels}).to_csv(folder / "raw/reviews.csv", index=False)


def set_up(folder, snakefile=SNAKEFILE, **datasets):
    study = small_study(
        explain={"instances": 6}, analysis={"resamples": 100, "faithfulness": {"instances": 0}}
    )
    study["datasets"] = {"reviews": {"kind": "table", "train": "data/reviews.csv"}, **datasets}
    write_study(folder, {"tokentilt": study, "mine": 1}, "config.yaml")
    (folder / "Snakefile").write_text(snakefile)


@pytest.mark.slow
def test_a_study_runs_under_a_prefix_between_two_rules_of_the_user_s(tmp_path):
    cue = small_study()["datasets"]["cue"]
    set_up(tmp_path, cue=cue)
    write_raw(tmp_path, 80)
    ours, around = (
        ["tt_attribute", "tt_prepare", "tt_train"],
        ["accuracy", "all", "clean", "tt_analyse", "tt_report"],
    )
    assert snakemake(tmp_path)[1] == sorted([*around, *ours, *ours])
    assert pd.read_csv(tmp_path / "accuracy.csv")["dataset"].tolist() == ["cue", "reviews"]
    output, jobs = snakemake(tmp_path)
    assert not jobs and "Nothing to be done" in output
    longer = snakemake(tmp_path, "-n", "--config", "tokentilt={explain: {instances: 7}}")[0]
    assert "vanilla_grad: instances 6 → 7 (2 files)" in longer

    write_raw(tmp_path, 120)  # one run carries the change through, and leaves the other dataset alone
    assert snakemake(tmp_path)[1] == sorted([*around, *ours]) and not snakemake(tmp_path)[1]
    assert pd.read_csv(tmp_path / "results/tables/models.csv").set_index("dataset")["n"]["reviews"] == 12

    same_bytes = snakemake(tmp_path, "--forcerun", "clean")[0]
    assert "epoch 1:" not in same_bytes and same_bytes.count("it is up to date, and is kept") == 3
    assert snakemake(tmp_path, "--forcerun", "tt_train", "--until", "tt_train")[0].count("epoch 1:") == 2
    snakemake(tmp_path)
    set_up(tmp_path, cue=cue, more=cue | {"seed": 1})
    assert snakemake(tmp_path, "-n")[1] == sorted([*ours, "accuracy", "all", "tt_analyse", "tt_report"])

    set_up(tmp_path, cue=cue)  # neither a wrong path nor lost data may cost what is stored
    shutil.rmtree(tmp_path / "raw")
    (tmp_path / "data/reviews.csv").unlink()
    assert "data/reviews.csv is missing, and cannot be made" in snakemake(tmp_path, check=False)[0]
    set_up(tmp_path, reviews={"kind": "table", "train": "data/reveiws.csv"})
    assert "no file data/reveiws.csv, and no rule makes it" in snakemake(tmp_path, check=False)[0]
    assert len(tokentilt.load(tmp_path / "results").models) == 2


@pytest.mark.slow
def test_a_prefix_of_paths_and_a_rule_that_the_user_changes(tmp_path):
    snakefile = SNAKEFILE.replace('config["tokentilt"]', 'config["tokentilt"]\n    prefix: "sub"')
    snakefile = snakefile.replace('"results/', '"sub/results/')
    set_up(tmp_path, snakefile + "\nuse rule train from tokentilt as tt_train with:\n    priority: 7\n")
    write_raw(tmp_path, 80)
    output, _ = snakemake(tmp_path)
    assert output.count("Study: 1 run (") == 1 and "priority: 7" in output
    assert not (tmp_path / "results").exists() and not snakemake(tmp_path)[1]


def test_without_a_prefix_from_a_checkout_and_with_a_config_that_is_no_study(tmp_path):
    module = f'module tokentilt:\n    snakefile: "{ROOT}/Snakefile"\n    config: config\n'
    (tmp_path / "Snakefile").write_text(f'configfile: "config.yaml"\n{module}use rule * from tokentilt\n')
    write_study(tmp_path, small_study(), "config.yaml")
    assert " ".join(snakemake(tmp_path, "-n")[1]) == "all analyse attribute faithfulness prepare report train"
    write_study(tmp_path, small_study(mine=1), "config.yaml")
    output, _ = snakemake(tmp_path, "-n", check=False)
    assert "module tokentilt: mine: unknown key" in output and "Traceback" not in output
    write_study(tmp_path, small_study(), "config.yaml")
    with (tmp_path / "Snakefile").open("a") as file:
        file.write(module.replace("tokentilt:", "second:") + "use rule * from second as second_*\n")
    assert "tokentilt and second both write to results" in snakemake(tmp_path, "-n", check=False)[0]
