"""The built-in methods by name, and the reading of a user's choice of methods."""

import inspect
import marshal
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tokentilt.config.fields import NAME
from tokentilt.core.errors import InputError
from tokentilt.core.method_names import BUILT_IN
from tokentilt.core.units import LARGE
from tokentilt.methods.base import METHODS, Method, Perturbation, algorithm
from tokentilt.store.files import code_digest, digest
from tokentilt.store.recipes import MethodRecipe

for _name, _place in BUILT_IN.items():
    METHODS[_name] = resolve_name(f"tokentilt.methods.{_place}")
DEFAULT_METHODS = tuple(METHODS)[:6]


def identity(method: Method, unit: str = "token") -> str:
    """Return a digest of all that decides a method's scores. Stored scores are reused only if it matches."""
    return recipe(method, unit).key


def recipe(method: Method, unit: str = "token") -> MethodRecipe:
    """Return a record of all that decides a method's scores, to tell whether stored scores can be reused.

    It has the algorithm and its revision, the options that differ from their defaults, the defaults
    themselves, digests of a plug-in's source code, and the recipes of the methods that it wraps.
    """
    plug_in_classes = [
        kind
        for kind in type(method).__mro__
        if issubclass(kind, Method) and not kind.__module__.startswith("tokentilt.")
    ]
    sources = [_source_digest(kind) for kind in plug_in_classes]
    given = method.options(defaults=False)
    # Start from all options, and put the changed ones back to their defaults.
    defaults = method.options()
    defaults |= {name: _default_of(method, name) for name in given}
    # For sentences and larger units, the default is to delete them and not to mask them.
    if isinstance(method, Perturbation) and defaults["filler"] == "mask" and unit in LARGE:
        defaults["filler"] = "delete"
    return MethodRecipe(
        algorithm=algorithm(method),
        options=given,
        defaults=defaults,
        revision=method.revision,
        sources=list(dict.fromkeys(sources)),
        wrapped=[recipe(inner, unit) for inner in method.wrapped_methods()],
    )


def _default_of(method: Method, option: str) -> Any:
    """Return the default value of a method's option.

    Return the placeholder "its default" if the option is not a field, is required, or has a default factory.
    """
    declared = type(method).model_fields.get(option)
    if declared is None or declared.is_required() or declared.default_factory:
        return "its default"
    return declared.default


def _source_digest(kind: type[Method]) -> str:
    """Return a digest of a plug-in class's code, which changes when the user edits the plug-in.

    It covers the class's whole source file, and the user's own modules that this imports. A class with no
    file, as in a notebook, is digested by the bytecode of its functions and the defaults of its fields.
    """
    file = getattr(inspect.getmodule(kind), "__file__", None)
    if file and Path(file).is_file():
        return code_digest(Path(file))
    functions = filter(inspect.isfunction, vars(kind).values())
    # marshal's format 2 is the last whose bytes do not depend on reference counts.
    code = [marshal.dumps(function.__code__, 2).hex() for function in functions]
    return digest(code, {name: repr(field.default) for name, field in kind.model_fields.items()})


def resolve(choice: Any, target: str = "predicted", folder: Path | None = None) -> dict[str, Method]:
    """Return the methods that a user chose, by name. Those without a target of their own get `target`.

    `choice` is a name or a method, a list of those, or a mapping of names to options.
    A plug-in's file is looked for in `folder`.
    """
    folder = folder or Path.cwd()
    methods = {}
    for name, options in _as_mapping(choice, folder).items():
        if not re.fullmatch(NAME, str(name)):
            raise InputError(
                f"methods.{name}: use only letters, digits and _ . + -; put a path under `method`"
            )
        method = _build(str(name), options, folder)
        method = method.model_copy(update={"target": method.target or target})
        if _wrapped_targets(method) - {None, method.target}:
            raise InputError(f"methods.{name}: set `target` on this method, not on the one that it wraps")
        methods[str(name)] = method
    return methods


def _as_mapping(choice: Any, folder: Path) -> Mapping[Any, Any]:
    """Return a choice of methods, in any of its forms, as a mapping of names to options or to methods."""
    if choice is None:
        choice = DEFAULT_METHODS
    if isinstance(choice, str):
        choice = [name.strip() for name in choice.split(",") if name.strip()]
    if isinstance(choice, Method | type):
        choice = [choice]
    if isinstance(choice, list | tuple):
        choice = _by_name(choice, folder)
    if not isinstance(choice, Mapping) or not choice:
        raise InputError("methods: give at least one, as a list of names or a mapping of names to options")
    return choice


def _wrapped_targets(method: Method) -> set[str | None]:
    """Return the targets of all methods that this one wraps, at any depth."""
    targets = set()
    for inner in method.wrapped_methods():
        targets |= {inner.target, *_wrapped_targets(inner)}
    return targets


def _by_name(items: Sequence[Any], folder: Path) -> dict[str, Method]:
    """Return a list of methods, classes or names as a mapping from a unique name to each method.

    Exact repeats are dropped. Different methods with the same name become `name`, `name_2`, and so on. A
    plug-in's file is looked for in `folder`.
    """
    named: dict[str, Method] = {}
    for item in items:
        if isinstance(item, Method):
            name = algorithm(item)
            method = item
        else:
            name = item.__name__ if isinstance(item, type) else re.split("[:.]", str(item))[-1]
            method = _build(name, {"method": item}, folder)
        unique_name = name
        number = 1
        while unique_name in named and named[unique_name] != method:
            number += 1
            unique_name = f"{name}_{number}"
        named[unique_name] = method
    return named


def _build(name: str, options: Any, folder: Path) -> Method:
    """Return the method for the entry `name: options` of the user's `methods` mapping.

    `options` is a method, a method's class, a mapping of options, or None. Unless it says which method is
    meant, `name` does. A plug-in's file is looked for in `folder`.
    """
    if isinstance(options, Method):
        return options
    if isinstance(options, type):
        options = {"method": options}
    if not isinstance(options or {}, Mapping):
        raise InputError(f"methods.{name}: expected keys and values, such as {{}}, not {options!r}")
    return Method.parse({"method": name, **(options or {})}, f"methods.{name}", folder)
