"""The public functions say what they take, to a reader and to an editor."""

import inspect
import runpy
from pathlib import Path

import pytest

import tokentilt

FUNCTIONS = [name for name in tokentilt.__all__ if name.islower()]


def test_the_typed_keywords_are_what_the_schema_gives():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/keywords.py"))
    assert script["MODULE"].read_text() == script["module"](), "run scripts/keywords.py"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_is_documented(name):
    function = getattr(tokentilt, name)
    assert [one for one in inspect.signature(function).parameters if f"{one}: " not in function.__doc__] == []
