"""One small study, run for real."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import tiny
from planted import one
from running import BIN, ENVIRONMENT, ROOT, due, planned, tokentilt, write_study
from small_study import REDUCTIONS, STUDY, changed

import tokentilt as package
from tokentilt.store import ownership, parquet
from tokentilt.store.files import FORMAT_VERSION
from tokentilt.study.plan import Plan
from tokentilt.study.steps import steps_of


def test_the_study_gives_files_tables_and_a_report(finished):
    results = finished[0] / "results"
    result = package.load(results)
    assert "Report: results/report.html" in finished[1] and "Checkpoints take about" in finished[1]
    assert set(result.bias["dataset"]) == {"reviews", "reviews-shuffled"}
    assert one(result.models, model="lstm")["accuracy"] == 1
    assert result.faithfulness["n"].eq(20).all() and len(result.faithfulness) == 3 * 4
    assert {"kamp_table1.tex", "kamp_table2.md", "neely_table1.csv", "neely_table2.tex"} <= set(
        os.listdir(results / "tables")
    )
    record = parquet.read_record(results / "attributions/reviews/mine/0/vanilla_grad.parquet")
    assert (record["format_version"], record["settings"]["reduce"]) == (
        FORMAT_VERSION,
        "l1",
    ) and "torch" in record["versions"]


def test_a_run_shows_its_plan_its_progress_and_its_verdict_and_logs_the_rest(finished):
    folder, output = finished
    assert len(output.splitlines()) < 40 and "jobid" not in output
    assert "To do: 2 prepare, 2 train, 6 attribute, 1 faithfulness" in output
    assert re.search(r"Jobs: 100%  (\d+)/\1, in", output) and "mine on reviews" in output
    (log,) = folder.glob(".snakemake/log/*")
    assert log.read_text().count("localrule attribute:") == 6


def test_each_job_does_its_own_step_and_no_other(finished):
    logs = finished[0] / "results/logs"
    for log in [*logs.glob("train/**/*.log"), *logs.glob("attribute/**/*.log")]:
        label = " ".join(log.relative_to(logs).with_suffix("").parts)
        assert set(re.findall(r"^\[([^]]*)\]", log.read_text(), re.MULTILINE)) == {label}


def test_every_table_is_a_declared_output_and_the_rules_declare_what_the_jobs_read(finished):
    study = finished[0] / "study.yaml"
    summary = tokentilt("run", study, "--detailed-summary").stdout.splitlines()
    rows = {
        row[0].removeprefix("results/"): row for row in (line.split("\t") for line in summary) if len(row) > 5
    }
    assert {f"tables/{name}" for name in os.listdir(finished[0] / "results/tables")} <= rows.keys()
    for file, step in steps_of(Plan(STUDY, study)).items():
        declared = {path.removeprefix("results/") for path in rows[file][4].split(",")}
        others = declared - {*step.sources, *step.inputs.get("downloads", ())}
        assert set(step.sources) <= declared
        assert all(path.endswith(".recipe") or path.startswith("tables/") for path in others)


def test_the_rules_give_what_the_functions_give(finished):
    stored = pd.read_parquet(finished[0] / "results/attributions/reviews/mine/0/grad_x_input.parquet")
    texts = stored.groupby("instance")["surface"].sum()
    direct = package.explain(finished[0] / "models/mine", texts, ["grad_x_input"])
    tiny.assert_close(stored["score"].to_numpy(), direct["score"].to_numpy())
    assert stored.groupby("instance")["label"].first().tolist() == [
        int("bad" in text) for text in texts
    ]  # the model's order
    key = {"dataset": "reviews", "method": "grad_x_input", "axis": "position", "metric": "agg"}
    columns = ["value", "chance", "p_value"]
    again = one(package.analyse(stored, resamples=100).bias, **key)[columns]
    assert one(package.load(finished[0] / "results").bias, **key)[columns].tolist() == pytest.approx(
        again.tolist()
    )


def explain_with(folder, methods, *options, **changes):
    """Run only the cells of these methods, and return the output and the texts that were explained."""
    study = changed(folder, methods=methods, datasets__reviews__shuffle=None, models__lstm=None, **changes)
    environment = {"COUNTING_LOG": str(folder / "log")}
    done = tokentilt("run", study, "--cores", "1", "--until", "attribute", *options, env=environment)
    return done.stdout, (folder / "log").read_text().split()


@pytest.mark.slow
def test_a_forced_rule_computes_again_and_until_stops_where_it_says(folder):
    deletions = folder / "results/deletions/reviews/mine/0.parquet"
    before = deletions.read_bytes()
    output, texts = explain_with(folder, {"count": STUDY["methods"]["count"]}, "--forcerun", "attribute")
    assert len(texts) == 20 and "To do: 1 attribute." in output
    assert deletions.read_bytes() == before and not list(folder.glob("results/.work/deletions/*/*/*/count"))


@pytest.mark.slow
def test_a_model_taken_as_it_is_is_explained_once_by_an_exact_method_also_without_hooks(folder):
    methods = {"exact": {"method": "counting:Exact"}}
    output, texts = explain_with(
        folder, methods, "--no-hooks", "--full-output", seeds=[0, 1, 2], explain__instances=7
    )
    assert len(texts) == 7 and output.count("localrule attribute:") == 3
    first, second = (
        pd.read_parquet(folder / f"results/attributions/reviews/mine/{n}/exact.parquet") for n in "02"
    )
    assert second["seed"].eq(2).all()
    pd.testing.assert_frame_equal(first.drop(columns="seed"), second.drop(columns="seed"))
    assert set(due(folder / "study.yaml")) == {"faithfulness", *REDUCTIONS}


def test_a_second_run_is_kept_out_of_the_folder(folder):
    with ownership.held(folder / "results", folder / "study.yaml"):
        done = tokentilt("run", changed(folder, analysis__js_base="e"), check=False)
    assert done.returncode and "Error: Another run is writing to results." in done.stdout
    assert not due(changed(folder))


@pytest.mark.slow
def test_more_instances_explain_the_new_texts_only_and_what_is_removed_is_gone(folder):
    before = pd.read_parquet(folder / "results/attributions/reviews/mine/0/count.parquet")
    removed = {
        "methods__vanilla_grad": None,
        "methods__grad_x_input": None,
        "datasets__reviews__shuffle": None,
    }
    study = changed(folder, explain__instances=25, analysis__faithfulness={"instances": 0}, **removed)
    tokentilt("run", study, env={"COUNTING_LOG": str(folder / "log")})
    result = package.load(folder / "results")
    explained = set(map(int, (folder / "log").read_text().split()))
    assert len(explained) == 5 and explained | set(before["instance"]) == set(result.attributions["instance"])
    assert set(zip(result.bias["dataset"], result.bias["method"], strict=True)) == {("reviews", "count")}
    assert "vanilla_grad" not in (folder / "results/report.html").read_text()
    assert (
        not list((folder / "results/figures").glob("*shuffled*"))
        and not (folder / "results/tables/neely_table2.csv").exists()
    )


def test_a_typo_ends_plain_snakemake_with_one_line(tmp_path):
    study = write_study(
        tmp_path, {"datasets": {"a": {"kind": "cue"}}, "models": {"m": {"kind": "bilstm"}}, "sedes": [1]}
    )
    command = [BIN / "snakemake", "--snakefile", ROOT / "Snakefile", "--cores", "1", "--configfile", study]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=ENVIRONMENT)
    assert done.returncode and "Traceback" not in done.stderr
    assert "Error: study.yaml: sedes: unknown key; did you mean 'seeds'?\n" in done.stderr


def test_another_study_is_refused_the_folder(folder):
    done = tokentilt("run", write_study(folder, STUDY, "other.yaml"), check=False)
    assert done.returncode and "Set `results` in" in done.stdout


def test_bad_data_is_named_before_any_training_starts(tmp_path):
    (tmp_path / "a.csv").write_text("review,label\nfine,1\n")
    datasets = {
        "good": {"kind": "cue", "sizes": {"train": 4}},
        "bad": {"kind": "table", "train": "a.csv", "text": "reviw"},
    }
    study = write_study(tmp_path, {"seeds": [0], "datasets": datasets, "models": {"m": {"kind": "bilstm"}}})
    done = tokentilt("run", study, "--cores", "1", "--until", "train", check=False)
    assert (
        done.returncode and "has no column 'reviw'" in done.stdout and "did you mean 'review'?" in done.stdout
    )
    assert (
        "Failed: prepare bad" in done.stdout
        and f"Log: {tmp_path}/results/logs/prepare/bad.log" in done.stdout
    )
    assert "Traceback" not in done.stdout and len(done.stdout.splitlines()) < 20
    (log,) = tmp_path.glob(".snakemake/log/*")
    assert log.read_text().index("Error in rule prepare") < log.read_text().index("localrule train")


def test_snakemakes_own_report(finished, tmp_path):
    tokentilt("run", finished[0] / "study.yaml", "--report", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "bias.csv" in page and min(finished[0].glob("results/figures/*.png")).name in page


@pytest.mark.parametrize(("name", "jobs"), [("kamp2026", 480), ("neely2021", 192)])
def test_the_papers_full_studies_dry_run_without_a_download(tmp_path, name, jobs):
    (tmp_path / "studies").mkdir()
    study = Path(shutil.copy(ROOT / f"studies/{name}.yaml", tmp_path / "studies"))
    assert (planned if name == "neely2021" else due)(study)["attribute"] == jobs
    assert not (tmp_path / "results").exists()
