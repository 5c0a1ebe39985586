"""The passes that a study's steps are expected to take, which set time limits and limits on requests."""

import shutil

import yaml
from running import ROOT

from tokentilt.study.plan import Plan
from tokentilt.study.steps import steps_of


def test_the_deletion_tests_count_though_no_text_gets_the_reference(tmp_path):
    for name in ("study.yaml", "reviews.csv"):
        shutil.copy(ROOT / "tests/stored/0567889" / name, tmp_path)
    shutil.copytree(ROOT / "tests/stored/version-1-study/model", tmp_path / "model")
    study = yaml.safe_load((tmp_path / "study.yaml").read_text())

    def passes(tested):
        analysis = {"reference": 0, "faithfulness": {"instances": tested}}
        plan = Plan(study | {"analysis": analysis}, tmp_path / "study.yaml")
        return next(step for step in steps_of(plan).values() if step.rule == "faithfulness").passes(
            plan, 0, 10
        )

    assert passes(4) == 2 * passes(2) > 0
