"""Running the workflow on small studies, as a user would."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import yaml

from tokentilt.study.plan import Plan
from tokentilt.study.staleness import Staleness, explained
from tokentilt.study.steps import steps_of

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
# Under ENVIRONMENT, each process of tokentilt or Snakemake is forked from one that has done the imports
# (forking/server.py). Under FRESH it starts as a user's does, which signals and limits need.
FRESH = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
FRESH.pop("NUMBA_DISABLE_JIT", None)
_IMPORT_PATH = [str(ROOT / "tests/forking"), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = os.environ | {"PATH": FRESH["PATH"], "PYTHONPATH": os.pathsep.join(_IMPORT_PATH)}


def write_study(folder, study, name="study.yaml"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(yaml.safe_dump(study, sort_keys=False))
    return folder / name


def tokentilt(*arguments, cwd=None, check=True, env=None, fresh=False, **options):
    """Run the command in a process of its own, with `env` added to its environment."""
    done = subprocess.run(
        [BIN / "tokentilt", *map(str, arguments)],
        cwd=cwd,
        env=(FRESH if fresh else ENVIRONMENT) | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1500,
        **options,
    )
    if check:
        assert done.returncode == 0, done.stdout[-6000:]
    return done


def planned(study, *options):
    """How many jobs of each rule a dry run lists."""
    rules = re.findall(
        r"^(?:local)?rule (\w+):", tokentilt("run", study, "-n", *options).stdout, re.MULTILINE
    )
    return Counter(rule for rule in rules if rule != "all")


def resources(output, rule):
    """Those of each of a rule's jobs in a dry run."""
    lines = re.findall(rf"^rule {rule}:.*?resources: ([^\n]*)", output, re.MULTILINE | re.DOTALL)
    return [dict(pair.split("=", 1) for pair in line.split(", ")) for line in lines]


def reasons(study):
    """Each due step with its reason, found in this process, which costs far less than a dry run."""
    plan = Plan(yaml.safe_load(study.read_text()), study)
    steps = steps_of(plan)
    due = Staleness(plan, steps).out_of_date
    return [(steps[file], explained(steps[file], reason)) for file, reason in due.items()]


def due(study):
    """How many jobs of each rule are due."""
    return Counter(step.rule for step, _ in reasons(study))


def assert_same_tables(first, second):
    for table in sorted((first / "tables").glob("*.csv")):
        pd.testing.assert_frame_equal(
            pd.read_csv(table), pd.read_csv(second / "tables" / table.name), obj=table.name
        )
    assert len(pd.read_csv(first / "tables" / "bias.csv"))


def small_study(**changes):
    """Every rule once, on a model that needs no download."""
    sizes = {"train": 64, "validation": 16, "test": 48}
    return {
        "seeds": [0],
        "datasets": {"cue": {"kind": "cue", "length": 6, "sizes": sizes}},
        "models": {"lstm": {"kind": "bilstm", "embedding_size": 8, "hidden_size": 8}},
        "methods": ["vanilla_grad"],
        "analysis": {"resamples": 100},
        **changes,
    }
