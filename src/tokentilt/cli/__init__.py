"""The command line. Each command imports what it needs, so that --help answers at once."""

import sys
import warnings
from typing import Annotated

import typer

from tokentilt.cli import analyse, audit, cite, doctor, explain, init, judge, reliance, run
from tokentilt.cli.flags import MODEL, TABLE, StrictCommand, with_flags
from tokentilt.core.errors import InputError
from tokentilt.core.escaping import spelled_out
from tokentilt.core.version import __version__

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

app.command(cls=with_flags(TABLE, MODEL))(explain.explain)
app.command(cls=with_flags(TABLE, MODEL))(cite.cite)
app.command(cls=with_flags(TABLE, MODEL))(audit.audit)
app.command(cls=with_flags(TABLE, MODEL))(reliance.reliance)
app.command(cls=with_flags(TABLE, MODEL))(judge.judge)
app.command(cls=with_flags(TABLE))(analyse.analyse)
app.command(cls=StrictCommand)(doctor.doctor)
app.command(cls=StrictCommand)(init.init)
app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})(run.run)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tokentilt {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find out whether you can trust the explanations of a text model."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {spelled_out(message)}\n"
    if hasattr(sys.stdout, "reconfigure"):  # users' words must not crash a terminal that cannot show them
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tokentilt")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {spelled_out(error)}")
