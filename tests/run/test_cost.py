"""The seconds a text that the advice quotes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys

import pytest
import tiny, tokentilt
from tokentilt.run import explaining

timed = explaining.run_method

def watched(engine, name, *arguments, **options):
    before = set(sys.modules)
    scores = timed(engine, name, *arguments, **options)
    print(name, *sorted({"captum", "lime", "shap"} & set(sys.modules) - before))
    return scores

explaining.run_method = watched
model, tokenizer = tiny.build("bert")
tokentilt.explain(model, ["the soup was good"], ["vanilla_grad", "lime", "quick_shap"], tokenizer)
"""


@pytest.mark.slow
def test_no_library_is_imported_while_a_method_is_timed():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert set(output.splitlines()) == {"vanilla_grad", "lime", "quick_shap"}
