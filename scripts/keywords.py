"""Write config/keywords.py from the schema: python scripts/keywords.py"""

import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tokentilt.config.request import ModelRequest
from tokentilt.config.study import Analysis
from tokentilt.core.settings import Settings

MODULE = Path(__file__).parents[1] / "src/tokentilt/config/keywords.py"
_OPENING = '''"""The keyword arguments of the public functions, so that an editor can complete and check them.

Written by scripts/keywords.py. Change the schema, and run that.
"""

from typing import Any, Literal, TypedDict
'''


def type_name(annotation: Any) -> str:
    """Return an annotation as source code, without its constraints. Nested settings are a plain dict."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return type_name(arguments[0])
    if origin is Literal:
        return f"Literal{list(arguments)}"
    if origin in (Union, UnionType):
        return " | ".join(map(type_name, arguments))
    if origin:
        return f"{origin.__name__}[{', '.join(map(type_name, arguments))}]"
    if annotation is Any:
        return "Any"
    if annotation is NoneType:
        return "None"
    return "dict[str, Any]" if issubclass(annotation, Settings) else str(annotation.__name__)


def typed_dict(name: str, settings: type[Settings], named_arguments: Collection[str]) -> str:
    """Return a class with a key for each setting, but for those that the functions take by name."""
    lines = [f"class {name}(TypedDict, total=False):"]
    for key, field in settings.model_fields.items():
        if key not in named_arguments:
            lines += [f"    {key}: {type_name(field.annotation)}", f'    """{field.description}"""']
    return "\n".join(lines)


def module() -> str:
    """Return the module's source, formatted as all our code is."""
    of_model = typed_dict("ModelKeywords", ModelRequest, ["model", "tokenizer", "seed"])
    of_analysis = typed_dict("AnalysisKeywords", Analysis, ["top_k", "js_base"])
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(MODULE)]
    return subprocess.check_output(command, input="\n".join([_OPENING, of_model, of_analysis]), text=True)


if __name__ == "__main__":
    MODULE.write_text(module())
