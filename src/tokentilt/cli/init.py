"""tokentilt init"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tokentilt.core.progress import tell


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the study goes.")] = Path(),
) -> None:
    """Write the default study and its data, to run or to edit."""
    from tokentilt.study.launch import write_default_study

    study = write_default_study(folder)
    tell(f"Wrote {study}. Run it with: tokentilt run {shlex.quote(str(study))}")
