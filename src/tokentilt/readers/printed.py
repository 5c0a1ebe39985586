"""Lists and objects that were printed into a cell: as JSON, or as pandas writes them into a CSV file."""

import ast
import json
import re
import warnings
from typing import Any

from tokentilt.readers.cells import plain_value

_PRINTED = re.compile(
    r"""(?sx) \[ \s* (['"\[{] | \w+\() .* ['"\]})] \s* \]  # a list of strings, lists or objects
    | \('.*', .*\)  # a tuple
    | \{'\w+': \s .*\}  # a dict
    | \{"\w+": \s? \[.*\] \}  # an object of lists
    | b'.*'"""
)
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM_END = re.compile(rf"""({_STRING}|[\])}}])(\s+(?=['"\[{{]|array\(|list\())?""")


def is_printed(cell: Any) -> bool:
    """Return whether a cell is a string that looks like a printed list, tuple, object or bytes."""
    return isinstance(cell, str) and bool(_PRINTED.fullmatch(cell.strip()))


def parse_printed(cell: str) -> Any:
    """Parse a string of JSON, or the repr of a Python literal or NumPy array. Return None if that fails.

    For example, "['a' 'b']" gives ["a", "b"]. No code is run.
    """
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, and Python would join two strings that have none between them.
    with_commas = _ITEM_END.sub(lambda end: end[1] + "," if end[2] else end[1], cell.strip())
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes, such as \d
            tree = ast.parse(with_commas, mode="eval")
        return plain_value(ast.literal_eval(_WithoutArrays().visit(tree)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


class _WithoutArrays(ast.NodeTransformer):
    """Replaces `array([...], dtype=object)` and `list([...])` by the list within."""

    def visit_Call(self, node: ast.Call) -> Any:
        """Return the list within a call of `array` or `list`, and any other call as it is."""
        is_array = isinstance(node.func, ast.Name) and node.func.id in ("array", "list")
        return self.visit(node.args[0]) if is_array and node.args else node
