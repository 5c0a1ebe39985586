"""Find out whether you can trust the explanations of a text model.

The names in `__all__` are the public interface; every submodule is private. They load on first
use, so that the command line and the workflow start without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokentilt.core.version import __version__ as __version__

if TYPE_CHECKING:
    from tokentilt.analysis.words import by_word  # noqa: F401
    from tokentilt.api import analyse, audit, cite, explain, judge, reliance  # noqa: F401
    from tokentilt.core.errors import InputError  # noqa: F401
    from tokentilt.methods.base import Method  # noqa: F401
    from tokentilt.report.highlights import show  # noqa: F401
    from tokentilt.result import Result, load  # noqa: F401
    from tokentilt.study.launch import snakefile  # noqa: F401

_HOMES = {
    "InputError": "core.errors",
    "Method": "methods.base",
    "Result": "result",
    "analyse": "api",
    "audit": "api",
    "by_word": "analysis.words",
    "cite": "api",
    "explain": "api",
    "judge": "api",
    "load": "result",
    "reliance": "api",
    "show": "report.highlights",
    "snakefile": "study.launch",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokentilt' has no attribute {name!r}")
    return getattr(import_module(f"tokentilt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
