"""Importing what a user names as `file.py:name` or `module:name`."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Iterator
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
    helpers = imported_files(file)
    content = b"".join([bytes(file.resolve()), code, *map(Path.read_bytes, helpers)])
    name = f"{file.stem.replace('.', '_')}_{hashlib.sha256(content).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]

    # Neither another folder's helpers.py nor an earlier version of this one may stand in for it.
    for neighbour in _neighbours:
        if _module_file(file.parent, neighbour):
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
        _neighbours.update(new for new in added if _module_file(file.parent, new))
    return module


def imported_files(file: Path) -> list[Path]:
    """Return the files of the user's own modules that a Python file imports, directly or not.

    Those are the modules beside the file. For a file within a package, they are that package's modules.
    """
    package = file.parent
    while (package.parent / "__init__.py").is_file():
        package = package.parent
    is_in_package = (package / "__init__.py").is_file()
    if not is_in_package and file.parent.name in ("site-packages", "dist-packages"):
        return []  # its neighbours are other libraries
    roots = [file.parent, package.parent] if is_in_package else [file.parent]
    own_folder = package if is_in_package else file.parent
    files = [file]
    for importing in files:  # the list grows on the way
        for folder, name in _imports(importing, roots):
            found = _module_file(folder, name)
            if found and found.is_relative_to(own_folder) and found not in files:
                files.append(found)
    return files[1:]


def _imports(file: Path, roots: list[Path]) -> Iterator[tuple[Path, str]]:
    """Yield each dotted name that a file's import statements may load, with each folder to look for it in."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # importing the file will say what is wrong with it
        return
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)  # the dots of a relative import
            for folder in file.parents[level - 1 : level] if level else roots:
                for alias in node.names:
                    parts = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
                    yield from ((folder, ".".join(parts[:end])) for end in range(1, len(parts) + 1))


def _module_file(folder: Path, name: str) -> Path | None:
    """Return the file of the module or package with this dotted name in a folder, or None."""
    path = folder.joinpath(*name.split("."))
    return next(filter(Path.is_file, [path / "__init__.py", path.with_name(f"{path.name}.py")]), None)


def _file_of(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None
