import re
from itertools import product

from tokentilt.config.fields import NAME
from tokentilt.study.table_files import table_files

grid = study.plan  # what is computed, with the controls. `grid.study` has the settings as the user gave them
# Threads, a GPU, memory and time for each job, from `compute` and the model's size.
# `needs.placement` adds SLURM's partition, account and GPU type.
needs = study.needs

RESULTS = study.results
DATASETS = list(grid.study.datasets)
DATASETS_AND_CONTROLS = list(grid.datasets)  # with "reviews-shuffled"
MODELS = list(grid.models)  # with "bert-blind" and "bert-step50"
KEPT_STEPS = list(grid.kept_steps)  # only those such as "bert-step50"
SEEDS = grid.study.seeds
METHODS = list(grid.methods)
TABLES = table_files(grid)


wildcard_constraints:
    dataset=NAME,
    model=NAME,
    method=NAME,
    seed=r"\d+",


def one_of(names):
    """Return a wildcard constraint that matches these names and no other."""
    return "|".join(map(re.escape, names)) or "(?!)"


def only(wanted):
    """Return a combinator for `expand` that keeps the `wanted` runs or cells of the whole product.

    Not every method applies to every model, and a model may be left unexplained.
    """
    wanted = set(wanted)

    def combinations(*wildcards):
        return (pairs for pairs in product(*wildcards) if tuple(dict(pairs).values()) in wanted)

    return combinations


def explained_model(wildcards):
    """Return the model of a job. A shuffled control is explained with that of its original dataset."""
    dataset = grid.datasets[wildcards.dataset]
    return [RESULTS / f"models/{dataset}/{wildcards.model}/{wildcards.seed}/tokentilt.json"]


def whole_training(wildcards):
    """Return the model in whose training a checkpoint such as "bert-step50" was kept."""
    model = grid.models[wildcards.model]
    return [RESULTS / f"models/{wildcards.dataset}/{model}/{wildcards.seed}/tokentilt.json"]


def shuffled_control(wildcards):
    """Return the dataset that has the same texts in random order, if there is one."""
    control = grid.roles.shuffled_control_of(wildcards.dataset)
    return [RESULTS / f"datasets/{control}.parquet"] if control else []


def attributions_of_run(wildcards):
    """Return the scores of each method that applies to one dataset, model and seed."""
    return expand(
        RESULTS / "attributions/{dataset}/{model}/{seed}/{method}.parquet",
        method=grid.methods_of(wildcards.dataset, wildcards.model),
        **wildcards,
    )
