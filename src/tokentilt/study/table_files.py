"""The files under tables/ that a study writes. Its settings decide them, so a rule can declare them."""

from tokentilt.methods.base import algorithm
from tokentilt.store import tables
from tokentilt.study.plan import Plan


def table_files(plan: Plan) -> list[str]:
    """Return the names of a study's tables, in every format: CSV, and for papers also Markdown and LaTeX."""
    study = plan.study
    results = [name for name in tables.COLUMNS if name not in tables.OPTIONAL]
    if any(getattr(dataset, "shortcut", None) for dataset in study.datasets.values()):
        results += ["following", "shortcuts"]
    if plan.reliances:
        results.append("phrases")

    of_each_range = ["kamp_table1", "bias_cons"] if len(study.seeds) > 1 else ["kamp_table1"]
    papers = [name + ranks.suffix for name in of_each_range for ranks in study.analysis.rank_ranges]
    papers.append("neely_table1")
    if plan.deletions:
        papers.append("kamp_table2")
    if len(plan.methods) > 1:
        papers.append("neely_table2")
        if "attention_flow" in map(algorithm, plan.methods.values()):
            papers.append("neely_attention_flow")

    files = [f"{name}.csv" for name in (*results, *papers)]
    return files + [f"{name}.{suffix}" for name in ("scorecard", *papers) for suffix in ("md", "tex")]
