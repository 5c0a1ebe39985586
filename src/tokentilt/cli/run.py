"""tokentilt run"""

import os
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from tokentilt.core.progress import tell

_FULL_OUTPUT = "--full-output"
_ASK_FOR_MORE = {_FULL_OUTPUT, "--verbose", "--printshellcmds", "-p", "--debug-dag", "--logger"}
_LIST_CHANGED_PARAMS = {("--list-changes", "params"), ("--lc", "params")}


def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY.yaml] [SNAKEMAKE OPTIONS]", help="Default: config.yaml."),
    ] = None,
) -> None:
    """Run a study on all cores. Try -n for a dry run, or --profile slurm.

    --full-output shows all that Snakemake and the jobs print, in place of the progress bar.
    """
    from platformdirs import user_cache_path

    from tokentilt.study.launch import files_with_changed_settings, snakemake_command

    shows_bar = not _ASK_FOR_MORE & set(arguments or [])
    options = [argument for argument in arguments or [] if argument != _FULL_OUTPUT]
    study = Path(options.pop(0) if options and not options[0].startswith("-") else "config.yaml")
    if listing := next((pair for pair in pairwise(options) if pair in _LIST_CHANGED_PARAMS), None):
        others = [option for option in options if option not in listing]
        for file in files_with_changed_settings(snakemake_command(study, others)):
            tell(file)
        return
    # Without this, each study's folder would get a conda environment of its own, of over 2 GB.
    os.environ.setdefault("SNAKEMAKE_CONDA_PREFIX", str(user_cache_path("tokentilt") / "conda"))
    command = snakemake_command(study, options, shows_bar)
    os.execv(command[0], command)
