"""Where each file of a study lies, under its results folder."""

from typing import Any

MARKER = "tokentilt.json"  # whose folder it is, and the checksums of its tables and figures
DOWNLOAD = "downloads/{file}"
CHECKPOINTS = "downloads/checkpoints/"
PINS = "pins"
DATASET = "datasets/{dataset}.parquet"
MODEL = "models/{dataset}/{model}/{seed}/tokentilt.json"
ATTRIBUTIONS = "attributions/{dataset}/{model}/{seed}/{method}.parquet"
DELETIONS = "deletions/{dataset}/{model}/{seed}.parquet"
RELIANCE = "reliance/{dataset}/{model}/{seed}.parquet"
ANALYSIS = "tables/analysis.json"
REPORT = "summary.json"

WORK = ".work"  # saved shards, epochs and a server's answers; safe to delete between runs
LOCK = WORK + "/lock"
RECIPES = WORK + "/recipes.json"
RUN = WORK + "/run.json"  # the study as it was when the latest run began, for that run's jobs
TURNS = WORK + "/turns"  # locks of the jobs that differ only in a seed which cannot matter
UNFINISHED = WORK + "/unfinished"  # a mark for each step that was begun and not finished
PACKAGE = WORK + "/package"  # a link to this package, for jobs under conda
EPOCHS = WORK + "/epochs/{dataset}/{model}/{seed}"
SHARDS = WORK + "/shards/{dataset}/{model}/{seed}/{method}"
REFERENCE = WORK + "/reference/{dataset}/{model}/{seed}"
BEST_RANKINGS = WORK + "/best-rankings/{dataset}/{model}/{seed}"
ANSWERS = WORK + "/answers/{dataset}/{model}/{seed}"
SERVED = WORK + "/served/{model}"  # what a server answered, for all datasets and seeds
RELIANCE_PARTS = WORK + "/reliance/{dataset}/{model}/{seed}"
DELETION_PARTS = WORK + "/deletions/{dataset}/{model}/{seed}/{method}"


def of(template: str, item: Any = None) -> str:
    """The path of a run or a cell."""
    return template.format(**item._asdict()) if item else template
