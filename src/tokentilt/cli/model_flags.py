"""A flag for each field of the request for a model."""

import inspect
import os
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from tokentilt.core.errors import InputError

_OPTIONS = "tokentilt.options"


class ModelCommand(TyperCommand):
    """A command with these flags after its own. They are made on first use, as pydantic imports slowly."""

    @property
    def params(self) -> list[Any]:
        if _flags()[0] not in self._params:
            self._params += _flags()
        return self._params

    @params.setter
    def params(self, params: list[Any]) -> None:
        self._params = list(params)


def model_options(context: typer.Context) -> dict[str, Any]:
    """The values of those flags, as keywords of the entry points."""
    options = dict(context.meta[_OPTIONS])
    options["classes"] = (
        [name.strip() for name in options["classes"].split(",")] if options["classes"] else None
    )
    return options | {"prompt": options["prompt"] and _prompt(options["prompt"])}


def _prompt(given: str) -> str:
    if not os.path.isfile(given):
        return given.replace("\\n", "\n")
    try:
        # An editor ends a file with a line break that its writer does not see as part of the prompt.
        return Path(given).read_text(encoding="utf-8-sig").removesuffix("\n")
    except UnicodeDecodeError:
        raise InputError(f"The prompt in {given} is not UTF-8. Save it as that.") from None


@cache
def _flags() -> list[Any]:
    from tokentilt.config.request import ModelRequest

    def command() -> None: ...

    fields = ModelRequest.model_fields.items()
    flags = [_flag(name, field) for name, field in fields if not field.is_required()]
    command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(command)
    return list(typer.main.get_command(app).params)


def _flag(name: str, field: Any) -> inspect.Parameter:
    def keep(context: typer.Context, value: Any) -> None:
        context.meta.setdefault(_OPTIONS, {})[name] = value

    kinds, flag = _kinds(field.annotation), name.replace("_", "-")
    kind = next((kind for kind in (bool, int, float) if kind in kinds), str)
    choices = "|".join(choice for choice in kinds if isinstance(choice, str))
    option = typer.Option(
        f"--{flag}/--no-{flag}" if field.default is True else f"--{flag}",
        metavar=choices or {"classes": "A,B", "prompt": "TEXT_OR_FILE"}.get(name),
        help=field.description + (" \\n is a new line." if name == "prompt" else ""),
        callback=keep,
        expose_value=False,
    )
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
    )


def _kinds(annotation: Any) -> list[Any]:
    """The types and the literal values within an annotation."""
    return [kind for part in get_args(annotation) for kind in _kinds(part)] or [annotation]
