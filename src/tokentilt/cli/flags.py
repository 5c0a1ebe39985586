"""Flags that are made from the fields of the settings that Python and a study file use."""

import copy
import inspect
import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperOption

from tokentilt.core.invocations import command_line

# Classes under tokentilt.config. They are imported on first use, so that --help need not wait for pydantic.
TABLE = "datasets.Format"
MODEL = "request.ModelRequest"

_WORDS = "words"  # the key of the command line in `context.meta`

_METAVARS = {
    "classes": "A,B",
    "prompt": "TEXT_OR_FILE",
    "foil": "CLASS|runner-up",
    "outcome": "REGEX|json:KEY|tool:NAME",
    "request": "JSON",
}


class StrictCommand(TyperCommand):
    """A command that refuses two values for a flag that takes one. Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments, after checking that no flag for a single value has two different ones."""
        singles = [flag for flag in self.params if isinstance(flag, TyperOption) and not flag.multiple]
        # Parse once with copies of the flags that keep every value, to see all that were given.
        collecting = [_repeatable(flag) if flag in singles else flag for flag in self.params]
        parser = TyperCommand(self.name, params=collecting).make_parser(ctx)
        given, _, _ = parser.parse_args(list(args))
        for flag in singles:
            values = list(dict.fromkeys(given.get(str(flag.name), ())))
            if len(values) > 1:
                ctx.fail(_conflict(flag, values))
        ctx.meta[_WORDS] = ["tokentilt", str(self.name), *args]
        return super().parse_args(ctx, args)


def _repeatable(flag: Any) -> Any:
    """Return a copy of a flag that keeps every value that it is given."""
    repeatable = copy.copy(flag)
    repeatable.multiple = True
    return repeatable


def _conflict(flag: TyperOption, values: list[Any]) -> str:
    """Return the message for a flag that was given with different values."""
    # A switch that has two spellings, such as --x and --no-x.
    if flag.secondary_opts:
        return f"{flag.opts[0]} and {flag.secondary_opts[0]} were both given. Remove one."
    remedy = "Give it once, with commas between the values." if flag.metavar == "A,B" else "Give it once."
    return f"{flag.opts[0]} takes one value, and got {values[0]!r} and {values[1]!r}. {remedy}"


def with_flags(*settings: str) -> type[TyperCommand]:
    """Return a Typer command class that adds a flag for each optional field of some classes of settings.

    Each of `settings` names a class under `tokentilt.config`, such as "request.ModelRequest". The flags'
    values go into `context.meta` under that name, and not into the command's arguments.
    """

    class Command(StrictCommand):
        @property
        def params(self) -> list[Any]:
            """The command's own flags, and those of the settings, which are added on first use."""
            self._params += [flag for one in settings for flag in _flags(one) if flag not in self._params]
            return self._params

        @params.setter
        def params(self, params: list[Any]) -> None:
            """Store the command's own flags, which Typer assigns when it builds the command."""
            self._params = list(params)

    return Command


def invocation(context: typer.Context) -> str:
    """Return the command that is being run, for its page."""
    return command_line(context.meta[_WORDS])


def model_options(context: typer.Context) -> dict[str, Any]:
    """Return the values of all the model's flags, as keyword arguments for `api.explain` and the like."""
    return dict(context.meta[MODEL])


def given_options(context: typer.Context) -> dict[str, Any]:
    """Return the values of the model's flags that the user gave, without those left at their default."""
    sources = {name: context.get_parameter_source(name) for name in context.meta[MODEL]}
    return {
        name: context.meta[MODEL][name]
        for name, source in sources.items()
        if source and source.name != "DEFAULT"
    }


def _parse_list(given: str) -> list[str]:
    """Split a comma-separated list, such as of class names."""
    return [name.strip() for name in given.split(",")]


def _parse_prompt(given: str) -> str:
    """Return the prompt in the file named `given`, or else `given` with its newline escapes expanded."""
    from tokentilt.readers.decoding import SAVE_AS_UTF8, read_text

    if not os.path.isfile(given):
        return given.replace("\\n", "\n")
    # An editor ends a file with a line break that its writer does not see as part of the prompt.
    return read_text(Path(given), remedy=SAVE_AS_UTF8).removesuffix("\n")


@cache
def _flags(settings: str) -> list[Any]:
    """Return a Typer flag for each optional field of a config class, named as in "request.ModelRequest"."""

    def command() -> None:
        """Stand in for a command, since Typer makes flags only from a function's signature."""

    module, kind = settings.split(".")
    fields = getattr(import_module(f"tokentilt.config.{module}"), kind).model_fields
    flags = [_flag(settings, name, field) for name, field in fields.items() if not field.is_required()]
    command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(command)
    return list(typer.main.get_command(app).params)


def _flag(settings: str, name: str, field: Any) -> inspect.Parameter:
    """Return a function parameter from which Typer makes the flag for one pydantic `field`.

    The flag's value is stored in `context.meta[settings][name]`, and is not passed to the command.
    """

    def store(context: typer.Context, value: Any) -> None:
        """Parse the flag's value, and put it into `context.meta`."""
        parse = _parse_list if is_list else {"prompt": _parse_prompt}.get(name)
        if parse:
            value = parse(value) if value else None
        context.meta.setdefault(settings, {})[name] = value

    is_list = any(get_origin(one) is list for one in (field.annotation, *_parts(field.annotation)))
    kinds = [str] if is_list else _kinds(field.annotation)
    flag = name.replace("_", "-")
    kind = next((kind for kind in (bool, int, float) if kind in kinds), str)
    choices = "|".join(choice for choice in kinds if isinstance(choice, str))
    can_be_turned_off = kind is bool and field.default is not False
    help_text = field.description
    if name == "prompt":
        help_text += " \\n is a new line."
    option = typer.Option(
        f"--{flag}/--no-{flag}" if can_be_turned_off else f"--{flag}",
        metavar=choices or _METAVARS.get(name),
        help=help_text,
        callback=store,
        expose_value=False,
    )
    default = None if isinstance(field.default, dict) else field.default
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _parts(annotation: Any) -> list[Any]:
    """Return every annotation that is nested within another, at any depth."""
    return [one for part in get_args(annotation) for one in (part, *_parts(part))]


def _kinds(annotation: Any) -> list[Any]:
    """Flatten a type annotation into its types and literals: `int | Literal["a"]` gives [int, "a"]."""
    return [one for one in (annotation, *_parts(annotation)) if not get_args(one)]
