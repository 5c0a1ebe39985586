"""Every example in the README and the docs runs: on a tiny model, or as a dry run."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import additive
import asking
import chats
import numpy as np
import pandas as pd
import pytest
import span_models
import tiny
import yaml
from planted import rows_from
from running import ENVIRONMENT, ROOT
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app
from tokentilt.methods import METHODS
from tokentilt.study.plan import Plan

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MODEL_NAMES = r"distilbert/distilbert-base-uncased-finetuned-sst-2-english|google/bert_uncased_L-2_H-128_A-2"
MODEL_NAMES += r"|cross-encoder/ms-marco-[\w-]+"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_configuration_page_is_what_the_schema_gives():
    script = runpy.run_path(str(ROOT / "scripts/configuration_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/configuration_reference.py"


def test_the_table_of_methods_is_whole():
    names = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/methods.md").read_text(), re.MULTILINE)
    assert names[: len(METHODS)] == [*METHODS]


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(tokentilt.__all__) <= set(listed)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """A copy of the checkout, with the files that the examples name."""
    folder = tmp_path_factory.mktemp("docs") / "checkout"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "results", "audit", "tests"))
    tiny.save(folder / "my-model", id2label={0: "negative", 1: "positive"})
    tiny.save(folder / "cross-encoder/nli-MiniLM2-L6-H768", id2label={0: "contradiction", 1: "entailment"})
    for part in asking.language_model("t5"):  # a folder is preferred to a Hub id of the same name
        part.save_pretrained(folder / "google/flan-t5-small")
    for part in chats.build("qwen2"):
        part.save_pretrained(folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
    for part in span_models.tagger():
        part.save_pretrained(folder / "dslim/bert-base-NER")
    for part in span_models.reader():
        part.save_pretrained(folder / "distilbert/distilbert-base-cased-distilled-squad")
    span_models.embedder(folder.parent).save(str(folder / "sentence-transformers/all-MiniLM-L6-v2"))
    pd.DataFrame([chats.CASE] * 2).to_json(folder / "questions.jsonl", orient="records", lines=True)
    sentences = iter(additive.texts(32, words=(3, 6)))
    texts = [f"{first}. {next(sentences).capitalize()}." for first in sentences]
    reviews = pd.DataFrame({"review": texts, "mood": ["positive", "negative"] * 8})
    reviews.to_csv(folder / "reviews.csv", index=False)
    pd.DataFrame(tiny.PAIRS, columns=["first", "second"]).to_csv(folder / "pairs.csv", index=False)
    rng = np.random.default_rng(0)
    rows_from({"theirs": rng.random((1, 9, 5))}).to_csv(folder / "scores.csv", index=False)
    for study, dataset, model, names in [
        ("kamp2026-base", "period-comma", "bert", ["vanilla_grad", "grad_x_input"]),
        ("neely2021-bilstm", "sst2", "bilstm", ["lime", "attention", "deeplift"]),
        ("neely2021-distilbert", "sst2", "distilbert", ["lime", "deeplift"]),
    ]:
        rows = rows_from({name: rng.random((1, 9, 5)) for name in names}, dataset=dataset, model=model)
        tokentilt.analyse(rows, resamples=100).save(folder / "results/planted" / study)
    subprocess.run([sys.executable, "-m", "tokentilt", "init", folder / "my-study"], check=True)
    return folder


def reduced(line):
    """The command as it is tested. One that is not known here fails, so that no example goes untested."""
    words = shlex.split(re.sub(MODEL_NAMES, "my-model", line), comments=True)
    match words:
        case ["tokentilt", "init", folder]:
            return ["tokentilt", "init", f"{folder}-again"]
        case ["tokentilt", "explain" | "cite" | "audit" | "analyse" | "judge" | "reliance", *_]:
            return words
        case [
            ".venv/bin/python",
            "scripts/configuration_reference.py" | "scripts/keywords.py" | "scripts/study_schema.py",
        ]:
            return ["python", words[1]]
        case ["tokentilt", "run", *_] | ["snakemake", *_] | ["make", *_]:
            return [*words, "-n"]
        case ["python", "scripts/compare_with_papers.py"]:
            return [*words, "results/planted"]
        case ["python", "scripts/lime_in_batches.py"]:  # tests/study/test_real_studies.py runs it
            return [*words, "--help"]
        case ["python", "benchmarks/gpu.py"]:  # tests/test_gpu_script.py runs it
            return [*words, "--help"]
        case ["python", "-m", "benchmarks.known_truth.replay"]:
            return words
        case ["python", "-m", "benchmarks.known_truth.collect", *_]:  # tests/analysis/test_advice.py runs it
            return ["python", "-c", f"import {words[2]}"]
        case ["tokentilt", "doctor"]:  # tests/cli/test_doctor.py runs it
            return [*words, "--help"]
        case ["source", ".venv/bin/activate"]:
            return ["test", "-f", str(Path(sys.prefix, "bin/activate"))]
        case ["cp", "-r", "results/models/causal/bert-tiny/0", copy]:
            return ["cp", "-r", "my-model", copy]
        case ["pip", "install", "."]:
            return [*words, "--dry-run", "--no-deps"]
    pytest.fail(f"no way to test: {line}")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, workplace, monkeypatch, server):
    monkeypatch.chdir(workplace)
    names, default = {}, yaml.safe_load((ROOT / "config.yaml").read_text())
    for language, code in blocks(page):
        assert language in ("python", "yaml", "sh", "text", "snakemake")  # study/test_module.py runs the last
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            (workplace / file[1]).write_text(code)
        elif language == "python":
            exec(re.sub(MODEL_NAMES, "my-model", code), names)
        elif language == "yaml":
            assert Plan(default | yaml.safe_load(code), workplace / "config.yaml").cells
        elif language == "sh":
            for line in code.splitlines():
                run(reduced(line.replace("http://localhost:8080/v1", server.url)))


def run(words):
    """Commands that load a model share this process's imports."""
    if words[0] == "tokentilt" and words[1] != "run":
        done = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        assert done.exit_code in ((0, 3, 4) if "--fail-on" in words else (0,)), (
            f"{words}\n{done.output[-3000:]}"
        )
    else:
        done = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode == 0, f"{words}\n{done.stderr[-3000:]}"
