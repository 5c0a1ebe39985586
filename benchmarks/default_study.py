"""The time of the default study, beside an earlier commit's: python benchmarks/default_study.py COMMIT

Each runs its own workflow on its own config.yaml, from nothing but a filled Hugging Face cache.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import common

from tokentilt.models import checkpoints


def seconds_at(commit: str) -> float:
    """Run the default study of a commit in a new folder, and return its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=common.ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        environment = os.environ | {"PYTHONPATH": str(Path(folder, "src"))}
        command = [sys.executable, "-m", "tokentilt", "run"]
        return common.seconds(subprocess.run, command, cwd=folder, env=environment, check=True)


def main(commit: str) -> None:
    checkpoints.fetch(common.MODELS["BERT-tiny"])
    earlier = seconds_at(commit)
    now = seconds_at("HEAD")
    print(f"{commit}: {earlier:.0f} s. HEAD: {now:.0f} s. Ratio: {now / earlier:.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
