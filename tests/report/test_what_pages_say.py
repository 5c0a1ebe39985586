"""What made a page, what it must not leave out, and what its exports keep."""

import re
import subprocess
import sys

import numpy as np
import pytest
import showcase
import tiny
from reviews import CLASSES, WEIGHTS, counting, reviews
from running import ENVIRONMENT
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app
from tokentilt.core.invocations import command_line, python_call
from tokentilt.readers.labels import find_classes
from tokentilt.report.cells import Cell
from tokentilt.report.latex import latex
from tokentilt.report.page import render
from tokentilt.report.papers import paper_tables
from tokentilt.report.shown import Explanation, pieces
from tokentilt.report.templating import direction, isolated


def test_a_command_keeps_what_tells_models_apart_and_no_folder_or_key():
    words = ["tokentilt", "reliance", "/home/me/new/model", "/data/x.csv", "--against=/home/me/old/model"]
    words += ["--api-key-env", "sk-1"]
    words += ["--fail-on", "changed:/home/me/base", "--prompt", "/no {text} positive/negative"]
    assert command_line(words) == (
        "tokentilt reliance '…/new/model' '…/x.csv' '--against=…/old/model' --api-key-env NAME "
        "--fail-on 'changed:…/base' --prompt '/no {text} positive/negative'"
    )
    call = python_call("audit", [object()], {"swap": True, "tokenizer": object(), "seed": None})
    assert call == "tokentilt.audit(model, texts, swap=True, tokenizer=tokenizer)"


def test_a_page_has_its_command_and_its_warnings(tmp_path):
    model, tokenizer = tiny.build("bert")
    for part in (model.bert, tokenizer):
        part.save_pretrained(tmp_path / "body")
    words = [
        "explain",
        str(tmp_path / "body"),
        "a dull novel",
        "--allow-untrained",
        "--out",
        str(tmp_path / "page.html"),
    ]
    with pytest.warns(UserWarning, match="untrained"):
        assert CliRunner().invoke(app, words).exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert "<b>Warning.</b> The classification head is untrained" in page
    assert "tokentilt explain &#39;…/body&#39; &#39;a dull novel&#39; --allow-untrained" in page
    assert str(tmp_path) not in page


def test_the_overview_of_several_models_names_the_fault_beside_its_model():
    page = render(showcase.study(accuracy_on_pairs=0.5), drawn=[])
    overview = page.split('<h2 id="advice">')[1].split("<h2")[0]
    (faulty,) = [panel for panel in overview.split("<div") if "The model:" in panel]
    assert "lstm on pairs" in faulty and "It does not clearly beat guessing." in faulty


def test_another_target_does_not_hide_the_predictions_probability():
    rows = tokentilt.explain(
        lambda texts: [[0.25, 0.75]] * len(texts), ["a b"], ["occlusion"], classes=CLASSES, target="bad"
    )
    assert "predicted good (probability 75.0%)" in str(tokentilt.show(rows))


def test_a_long_text_opens_on_both_signs():
    line = pieces(
        [f" Sentence {number}." for number in range(5)], [0.9, 0.8, 0.7, 0.6, -0.1], places=range(5)
    )
    strongest = Explanation("occlusion", "", True, "good", 0.9, line, unit="sentence").strongest
    assert [one.score for one in strongest] == [0.9, 0.8, 0.7, -0.1]


def test_right_to_left_text_keeps_its_direction_to_itself():
    assert (direction("iPhone הוא מכשיר גרוע"), direction("שלום means hello")) == ("rtl", "ltr")
    assert (
        isolated("“גרוע <b>!” +12.0, סרט טוב 3") == "“<bdi>גרוע &lt;b&gt;!</bdi>” +12.0, <bdi>סרט טוב</bdi> 3"
    )


def test_a_class_keeps_its_spelling():
    assert find_classes(["Straße", "Straße", "STRASSE", "Weg"], set(), "file") == ["Straße", "Weg"]


def test_exports_keep_their_qualifiers_and_explain_only_marks_that_they_have():
    tables = {table.name: table for table in paper_tables(showcase.audit())}
    header, body = tables["scorecard"].grid()
    assert header == ["method", "advice", "faithfulness", "position bias", "seconds per text"]
    assert body[0][1].text == "use (provisional)"
    assert (
        "tiny" in tables["kamp_table1"].grid()[0][-1] and "reviews.csv" in tables["kamp_table1"].grid()[0][-1]
    )
    for table in tables.values():
        assert ("†" in table.caption) == any("†" in cell.text for row in table.grid()[1] for cell in row)


def test_latex_keeps_an_interval_on_one_line_and_a_table_in_one_part():
    row = [Cell("occlusion"), *[Cell("0.12 [0.10, 0.14]", 96)] * 4]
    source = latex("wide", "A caption.", ["method", "a", "b", "c", "d"], [row], keys=1)
    assert source.count("\\caption") == 1
    assert not re.search(r",\\\\", source)


def test_without_a_terminal_an_audit_prints_a_line_for_each_stage(caplog):
    texts, _ = reviews(200, seed=0)
    with caplog.at_level("INFO", "tokentilt"):
        tokentilt.audit(counting(WEIGHTS), texts, classes=CLASSES, passes=50_000)
    lines = [line for line in caplog.messages if "left" not in line]  # a busy machine may add the time left
    assert lines[:2] == ["Comparing the methods.", "Testing for position bias, on shuffled texts."]
    assert not np.any(["100%" in line for line in lines])


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "audit m x.csv --out o",
        "explain m x.csv",
        "cite m x.csv",
        "explain m text --unit soup",
        "judge x.csv",
        "analyse x.csv --out o",
        "reliance m x.csv --out o",
    ],
)
def test_help_and_plain_mistakes_import_no_slow_library(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tokentilt", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    assert "Error" in done.stderr or "Usage" in done.stdout
    assert not re.findall(r"\| +(torch|pandas|scipy|matplotlib)$", done.stderr, re.MULTILINE)
