"""Starting the bundled workflow from anywhere, and writing a study to start from."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tokentilt.core.errors import InputError
from tokentilt.study.machine import cores, local_gpus
from tokentilt.study.studyfile import check_yaml

SCHEMA = Path("workflow/schemas/config.schema.json")  # of a study file, for editors


def workflow_root() -> Path:
    """Return the folder of the Snakefile: the wheel's bundle, or in an editable install the checkout."""
    package = Path(__file__).parents[1]
    return package / "_workflow" if (package / "_workflow").is_dir() else package.parents[1]


def snakefile() -> str:
    """Return the path of the workflow's Snakefile, for a `module` of your own workflow."""
    return str(workflow_root() / "Snakefile")


def write_default_study(folder: Path) -> Path:
    """Copy the default study, its schema and its data into `folder`, and return the new config.yaml.

    If any of the files exists already, raise an error and copy nothing.
    """
    root = workflow_root()
    names = [
        Path("config.yaml"),
        SCHEMA,
        *(path.relative_to(root) for path in (root / "data" / "causal").iterdir()),
    ]
    for name in names:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists, and is left as it is. Choose a new folder.")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / name, folder / name)
    return folder / names[0]


def snakemake_command(study: Path, options: list[str], shows_bar: bool = False) -> list[str]:
    """Return the Snakemake command line that runs a study, given as its YAML file or that file's folder.

    `options` are the user's own Snakemake arguments. Unless they say otherwise, the command uses our default
    workflow profile, and a local run gets this machine's cores and GPUs. With `shows_bar`, our logger
    plug-in takes the place of Snakemake's output.
    """
    study = study / "config.yaml" if study.is_dir() else study
    if not study.is_file():
        raise InputError(f"There is no study file {study}. `tokentilt init DIR` writes one.")
    try:
        check_yaml(study)
    except InputError as error:
        raise InputError(f"{study}: {error}") from None
    study = study.absolute()
    options = _with_bundled_profile(options)

    def given(*flags: str) -> bool:
        """Return whether any of the user's Snakemake arguments starts with one of these flags."""
        return any(option.startswith(flags) for option in options)

    command = [sys.executable, "-m", "snakemake", "--configfile", str(study)]
    if not given("--profile", "--executor", "-e") and not os.environ.get("SNAKEMAKE_PROFILE"):
        if local_gpus() and not given("--res"):
            command += ["--resources", f"gpu={len(local_gpus())}"]
        if not given("--cores", "-c", "--jobs", "-j"):
            command += ["--cores", str(cores())]
    if shows_bar:
        command += ["--logger", "tokentilt"]
    if not given("--workflow-profile"):
        command += ["--workflow-profile", str(workflow_root() / "profiles" / "default")]
    if not given("--directory", "-d"):
        command += ["--directory", str(study.parent)]
    return [*command, "--snakefile", snakefile(), *options]


def files_with_changed_settings(command: list[str]) -> list[str]:
    """Return the outputs whose settings or data have changed, from the summary of a Snakemake `command`.

    Snakemake 9's own `--list-changes params` names every job of any workflow, changed or not.
    """
    summary = subprocess.run([*command, "--summary"], stdout=subprocess.PIPE, text=True, check=False)
    if summary.returncode:  # Snakemake has said why
        sys.exit(summary.returncode)
    rows = csv.DictReader(summary.stdout.splitlines(), delimiter="\t")
    return [row["output_file"] for row in rows if row["status"] in ("params changed", "updated input files")]


def _with_bundled_profile(options: list[str]) -> list[str]:
    """Return Snakemake's arguments with `--profile slurm` changed to the path of our bundled SLURM profile.

    The same goes for `--profile profiles/slurm`. If the user has a folder of that name, it is used as given.
    """
    words: list[str] = []
    for option in options:
        words += option.split("=", 1) if option.startswith("--profile=") else [option]
    for index in range(1, len(words)):
        names_slurm = words[index - 1] == "--profile" and words[index] in ("slurm", "profiles/slurm")
        if names_slurm and not Path(words[index]).is_dir():
            words[index] = str(workflow_root() / "profiles" / "slurm")
    return words
