import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from planted import one, rows_from
from running import BIN, FRESH, ROOT, planned, tokentilt
from typer.testing import CliRunner

import tokentilt as package
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.config.models import Transformer
from tokentilt.config.request import ModelOptions, ModelRequest
from tokentilt.readers.importing import read_attributions
from tokentilt.readers.tables import Format
from tokentilt.store import attributions
from tokentilt.store.records import CellRecord


def test_help_and_the_analysis_import_nothing_heavy():
    code = """
import sys, tokentilt.cli
assert not {"pandas", "numpy", "pydantic"} & set(sys.modules)
import tokentilt.reduction, tokentilt.report.page, tokentilt.study.rules, tokentilt.api
assert not {"torch", "transformers", "shap", "captum"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert all(command in tokentilt("--help").stdout for command in ("audit", "analyse"))


def test_a_bad_value_is_refused_before_the_slow_imports():
    code = """
import sys
from typer.testing import CliRunner
from tokentilt.cli import app
for words in sys.argv[2:]:
    command, *flags = words.split()
    arguments = [command, *["model"] * (command != "analyse"), sys.argv[1], "--out", "out.csv", *flags]
    print(CliRunner().invoke(app, arguments).exception)
assert not {"pandas", "scipy", "matplotlib"} & set(sys.modules)
"""
    refused = {
        "audit --minutes -1": "minutes: input should be greater than 0",
        "audit --top-k 0": "top_k",
        "audit --fail-on wrod": "did you mean 'word'",
        "audit --methods oclusion": "did you mean 'occlusion'",
        "reliance --candidates 0": "candidates",
        "reliance --fail-on effect": "takes a limit above 0",
        "judge --instances 0": "instances",
        "judge --fail-on word": "not a condition of `judge`",
        "explain --by-word most": "by_word",
        "cite --methods nope": "unknown method",
        "analyse --js-base 3": "js_base",
    }
    errors = subprocess.check_output([sys.executable, "-c", code, __file__, *refused], text=True)
    for error, expected in zip(errors.splitlines(), refused.values(), strict=True):
        assert expected in error


@pytest.mark.slow
def test_an_audit_resumes_after_ctrl_c(bert_folder, tmp_path):
    shutil.copy(ROOT / "tests/counting.py", tmp_path)
    reviews = pd.DataFrame(
        {
            "id": range(40),
            "Review": [f"the soup {n} was unputdownable" for n in range(40)],
            "mood": ["Positive", "negative"] * 20,
        }
    )
    reviews.to_excel(tmp_path / "reviews.xlsx", index=False)
    command = [
        "audit",
        str(bert_folder),
        "reviews.xlsx",
        "--out",
        "out",
        "--label",
        "mood",
        "--by-word",
        "sum",
    ]
    command += ["--methods", "counting:Counting,occlusion"]
    log = tmp_path / "log"
    environment = {**FRESH, "COUNTING_LOG": str(log), "COUNTING_SLEEP": "0.1"}
    options = {
        "stderr": subprocess.PIPE,
        "text": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen([BIN / "tokentilt", *command], cwd=tmp_path, env=environment, **options) as process:
        while process.poll() is None and not (log.exists() and len(log.read_text().split()) > 24):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        first = process.communicate()[1]
    assert (
        process.returncode == 130
        and "Estimated time" in first
        and "again to resume" in first
        and "Traceback" not in first
    )

    log.unlink()
    output = tokentilt(*command, cwd=tmp_path, env={"COUNTING_LOG": str(log)}).stdout
    assert len(log.read_text().split()) <= 2 * 40 - 8  # the texts and their probe, less the first round
    assert "Report: out/report.html" in output
    chosen = [f"{ROOT / 'tests/counting.py'}:Counting", "occlusion"]
    direct = package.audit(
        bert_folder, reviews["Review"], chosen, labels=reviews["mood"], analysis={"by_word": "sum"}
    )
    for name in ("bias", "faithfulness", "checks"):
        pd.testing.assert_frame_equal(
            getattr(package.load(tmp_path / "out"), name), getattr(direct, name), atol=1e-5
        )
    assert "unputdownable" in set(pd.read_csv(tmp_path / "out/tables/words.csv")["token"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.csv"], "There is no file nowhere.csv"),
        (["a.csv", "--text", "reviw"], "did you mean 'review'?"),
        (["a.csv", "--methods", "lim"], "did you mean 'lime'?"),
        (["a.csv", "--instances", "0"], "instances: input should be greater than 0"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_looked_for(tmp_path, arguments, message):
    (tmp_path / "a.csv").write_text("review\nfine\n")
    done = tokentilt("audit", "./no-model", *arguments, "--out", "out", cwd=tmp_path, check=False)
    assert done.returncode == 1 and message in done.stdout and "Traceback" not in done.stdout
    assert os.listdir(tmp_path) == ["a.csv"]


def foreign():
    rng = np.random.default_rng(0)
    tokens = [["NA", "null", "007", ",", '"', str(n)] for n in range(20)]
    return rows_from(
        {"theirs": rng.normal(size=(1, 20, 6)), "other": rng.normal(size=(1, 20, 6))}, tokens
    ).drop(columns="seed")


def test_analyse_takes_five_columns_from_csv_and_parquet(tmp_path):
    rows = foreign()
    rows[rows["method"] == "theirs"].rename(columns=str.title).to_csv(
        tmp_path / "a.csv", sep=";", decimal=",", index=False
    )
    rows[rows["method"] == "other"].to_parquet(tmp_path / "b.parquet")
    tokentilt("analyse", "a.csv", "b.parquet", "--out", "out", "--top-k", "2", cwd=tmp_path)
    loaded = package.load(tmp_path / "out")
    pd.testing.assert_frame_equal(loaded.bias, package.analyse(rows, top_k=2).bias)
    assert "numerical_noise cannot be measured" in (tmp_path / "out/report.html").read_text()
    assert len(read_attributions([tmp_path / "out"], Format())) == len(rows)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda rows: pd.concat([rows, rows[7:8]]),
            "2 rows are duplicated, first at method theirs, instance 1, position 1",
        ),
        (lambda rows: rows.drop(index=7), "theirs scores 5 of the 6 positions of instance 1"),
        (lambda rows: rows.assign(position=rows["position"] + (rows["method"] == "other")), "misaligned"),
        (lambda rows: rows.drop(columns="score"), "lack the column score"),
        (lambda rows: rows.assign(position=rows["position"] / 2), "the position '0.5' is no whole number"),
        (lambda rows: rows.assign(score="high"), "row 2: the score 'high' is not a number"),
    ],
)
def test_misaligned_and_duplicated_rows_are_reported(tmp_path, spoil, message):
    spoil(foreign()).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=message):
        package.analyse(read_attributions([tmp_path / "a.csv"], Format()))


def test_methods_may_explain_different_numbers_of_texts():
    rows = foreign()
    bias = package.analyse(rows[(rows["method"] == "theirs") | (rows["instance"] < 8)]).bias
    assert [
        one(bias, method="theirs", axis="position", metric=metric)["n"] for metric in ("agg", "attr")
    ] == [20, 8]


def test_init_writes_the_default_study_and_overwrites_nothing(tmp_path):
    tokentilt("init", tmp_path / "my study")
    assert planned(tmp_path / "my study/config.yaml")["attribute"] == 2 * 3 * 6
    (tmp_path / "my study/config.yaml").write_text("mine")
    assert tokentilt("init", tmp_path / "my study", check=False).returncode == 1
    assert (tmp_path / "my study/config.yaml").read_text() == "mine"


def test_each_imported_cell_keeps_its_own_settings(tmp_path):
    for model, steps in (("a", 10), ("b", 20)):
        cell = {"dataset": "data", "model": model, "seed": 0, "method": "theirs"}
        rows = foreign().query("method == 'theirs'").assign(**cell)
        attributions.write_cells(tmp_path, rows, [CellRecord(**cell, settings={"steps": steps})])
    cells = package.analyse(read_attributions([tmp_path], Format()), resamples=100).about["cells"]
    assert [(cell["model"], cell["settings"]["steps"]) for cell in cells] == [("a", 10), ("b", 20)]


def test_a_thousands_comma_is_not_read_as_a_decimal_comma(tmp_path):
    (tmp_path / "a.csv").write_text('method,instance,position,token,score\nm,0,0,a,0.5\nm,0,1,b,"1,200"\n')
    with pytest.raises(package.InputError, match="row 3: the score '1,200' is not a number"):
        read_attributions([tmp_path / "a.csv"], Format())


@pytest.mark.parametrize("command", ["explain", "audit", "reliance"])
def test_each_field_of_the_request_is_a_flag_that_reaches_the_entry_point(command, tmp_path, monkeypatch):
    def entry_point(*_, **keywords):
        raise InputError(keywords)

    given = {"classes": ["a", "b"], "max_length": 9, "chat_template": False, "score": True, "revision": "v1"}
    flags = ["--classes", "a, b", "--max-length", "9", "--no-chat-template", "--score", "--revision", "v1"]
    (tmp_path / "a.csv").write_text("review\nfine\n")
    monkeypatch.setattr(f"tokentilt.api.{command}", entry_point)
    arguments = [command, "model", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out.csv"), *flags]
    (keywords,) = CliRunner().invoke(app, arguments).exception.args
    expected = dict(ModelRequest(model="model", **given))
    assert dict(ModelRequest.parse({name: keywords.get(name, "model") for name in expected})) == expected
    assert set(ModelOptions.model_fields) <= set(Transformer.model_fields)


@pytest.mark.parametrize("flags", [["--text", "nope"], ["--out", "o\x1b[2J.csv"], ["--label", "gone\x1b[2J"]])
def test_no_escape_code_of_a_header_or_a_name_reaches_the_terminal(flags, tmp_path):
    (tmp_path / "m.py").write_text("def predict(texts): return [[0.4, 0.6]] * len(texts)")
    (tmp_path / "t\x1b[2J.csv").write_text("te\x1b[2Jxt,label\nA fine little film,1\nA dull long film,0\n")
    output = tokentilt("explain", "m.py:predict", "t\x1b[2J.csv", *flags, cwd=tmp_path, check=False).stdout
    assert "\x1b" not in output and "t\\x1b[2J.csv" in output
