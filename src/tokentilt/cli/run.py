"""tokentilt run"""

import os
from pathlib import Path
from typing import Annotated

import typer

_FULL_OUTPUT = "--full-output"
_ASK_FOR_MORE = {_FULL_OUTPUT, "--verbose", "--printshellcmds", "-p", "--debug-dag", "--logger"}


def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY.yaml] [SNAKEMAKE OPTIONS]", help="Default: config.yaml."),
    ] = None,
) -> None:
    """Run a study on all cores. Try -n for a dry run, or --profile slurm.

    --full-output shows all that Snakemake and the jobs print, in place of the progress bar.
    """
    from tokentilt.study.launch import BRIEF, snakemake_command

    if not _ASK_FOR_MORE & set(arguments or []):
        os.environ[BRIEF] = "1"
    arguments = [argument for argument in arguments or [] if argument != _FULL_OUTPUT]
    named = bool(arguments) and not arguments[0].startswith("-")
    command = snakemake_command(Path(arguments[0] if named else "config.yaml"), arguments[named:])
    os.execv(command[0], command)
