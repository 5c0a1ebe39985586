"""Importing what a user names as `file.py:name` or `module:name`."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tokentilt.core.errors import InputError

_neighbours: set[str] = set()  # modules that users' files imported from their own folders


def import_named(reference: str, folder: Path | None = None) -> Any:
    """The object that `file.py:name`, `module:name` or `module.name` names. Paths start at `folder`.

    Files of the same name in different folders stay apart, and an edited file is read again.
    """
    folder = folder or Path.cwd()
    source, _, name = reference.rpartition(":" if ":" in reference else ".")
    is_path = source.endswith(".py")
    file = (folder / Path(source if is_path else f"{source}.py").expanduser()).absolute()
    if is_path and not file.is_file():
        raise InputError(f"cannot import '{reference}': there is no file {file}")
    searched = str(file.parent if is_path else folder)
    sys.path.insert(0, searched)
    try:
        importlib.invalidate_caches()
        return getattr(_run_file(file) if file.is_file() else importlib.import_module(source), name)
    except (Exception, SystemExit) as error:  # a user's file may raise anything
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, AttributeError) and error.name == name:
            reason = f"{source} defines no '{name}'"
        remedy = (
            f"Check {file}."
            if file.is_file()
            else f"Write it as file.py:name, or as module:name with the module installed or in {folder}."
        )
        raise InputError(f"cannot import '{reference}' ({reason}). {remedy}") from error
    finally:
        sys.path.remove(searched)


def _run_file(file: Path) -> ModuleType:
    callers = sys.modules.get(file.stem)
    if callers and file.stem not in _neighbours and _file_of(callers) == file.resolve():
        return callers
    code = file.read_bytes()
    name = f"{file.stem.replace('.', '_')}_{hashlib.sha256(bytes(file.resolve()) + code).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]

    for neighbour in _neighbours:  # another folder's helpers.py must not stand in for this folder's
        if file.with_name(f"{neighbour}.py").is_file():
            sys.modules.pop(neighbour, None)
    before = set(sys.modules)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    try:
        # Not through importlib, whose bytecode cache misses an edit made within the same second.
        exec(compile(code, file, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        added = set(sys.modules) - before
        _neighbours.update(new for new in added if file.with_name(f"{new}.py").is_file())
    return module


def _file_of(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None
