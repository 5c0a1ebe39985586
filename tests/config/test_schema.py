"""The JSON schema that editors check a study file against."""

import json
import re
import runpy

import pytest
import yaml
from jsonschema import Draft202012Validator
from running import ROOT, small_study

from tokentilt.study.launch import SCHEMA, write_default_study

VALIDATOR = Draft202012Validator(json.loads((ROOT / SCHEMA).read_text()))
STUDIES = [ROOT / "config.yaml", *sorted(ROOT.glob("studies/**/*.yaml"))]


def test_the_stored_schema_is_current():
    assert (ROOT / SCHEMA).read_text() == runpy.run_path(str(ROOT / "scripts/study_schema.py"))["text"]()


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: file.name)
def test_every_shipped_study_is_valid(file):
    VALIDATOR.validate(yaml.safe_load(file.read_text()))


def test_every_example_of_the_docs_is_valid():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    for example in re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL):
        VALIDATOR.validate(small_study() | yaml.safe_load(example))


@pytest.mark.parametrize(
    "fault",
    [
        {"sedes": [1]},
        {"seeds": "one"},
        {"models": {"m": {"checkpoint": "bert", "train": {"epoch": 1}}}},
        {"datasets": {"d": {"kind": "tabel"}}},
        {"methods": {"lime": {"sample": 5}}},
    ],
    ids=str,
)
def test_a_typo_is_marked(fault):
    assert not VALIDATOR.is_valid(small_study(**fault))


def test_a_new_study_points_at_its_schema(tmp_path):
    named = re.match(r"# yaml-language-server: \$schema=(.*)", write_default_study(tmp_path).read_text())[1]
    assert (tmp_path / named).read_text() == (ROOT / SCHEMA).read_text()
