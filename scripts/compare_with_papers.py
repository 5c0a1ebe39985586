"""Set the reduced studies beside the published tables: python scripts/compare_with_papers.py

Reads those studies under results/ that are finished, and writes each paper's cells and a plot to
results/comparison/.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

import tokentilt
from tokentilt.analysis.agreement import relation

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "studies" / "published"


def kamp_cells(bias: pd.DataFrame) -> pd.DataFrame:
    """Bias-agg only: Bias-attr is a mean over six methods, and the reduced study runs four."""
    ours = bias.query("subset == 'all' and top_k == 1 and metric == 'agg'")
    ours = ours.assign(**{name: ours[name] * _to_natural_log(ours) for name in ("value", "chance", "excess")})
    keys = ["dataset", "model", "method", "axis", "metric"]
    published = pd.read_csv(PUBLISHED / "kamp2026_table1.csv").rename(columns={"value": "published"})
    return published.merge(ours[[*keys, "value", "chance", "excess", "n", "failed_checks"]], on=keys)


def _to_natural_log(bias: pd.DataFrame) -> np.ndarray:
    return np.where(bias["js_base"].astype(str) == "e", 1, np.sqrt(np.log(2)))


def neely_cells(agreement: pd.DataFrame) -> pd.DataFrame:
    """Without Deep-SHAP, whose published cells come from identical baselines."""
    ours = agreement.query("measure == 'kendall_tau'")
    either_order = pd.concat([ours, ours.rename(columns={"method_a": "method_b", "method_b": "method_a"})])
    keys = ["dataset", "model", "method_a", "method_b"]
    published = pd.read_csv(PUBLISHED / "neely2021_table2.csv").rename(columns={"kendall_tau": "published"})
    published = published[(published[keys[2:]] != "deep_shap").all(axis=1)]
    cells = published.merge(
        either_order[[*keys, "value", "ci_low", "ci_high", "n", "failed_checks"]], on=keys
    )
    return cells.assign(pair=list(map(relation, cells["method_a"], cells["method_b"])))


def closeness(cells: pd.DataFrame) -> pd.Series:
    gap = cells["value"] - cells["published"]
    return pd.Series(
        {
            "cells": len(cells),
            "published": cells["published"].mean(),
            "ours": cells["value"].mean(),
            "mean gap": gap.abs().mean(),
            "rank correlation": cells["value"].corr(cells["published"], method="spearman"),
        }
    )


def report(name: str, cells: pd.DataFrame, groups: list[str], out: Path, title: str, **marks: str) -> None:
    out.mkdir(exist_ok=True)
    cells.to_csv(out / f"{name}.csv", index=False)
    print(cells.drop(columns="failed_checks").round(2).to_string(index=False), end="\n\n")
    print(cells.groupby(groups).apply(closeness).round(3).to_string(), end="\n\n")
    figure = Figure((5, 4.8), dpi=100, layout="constrained")
    panel = sns.scatterplot(
        cells, x="published", y="value", palette="colorblind", ax=figure.subplots(), **marks
    )
    panel.axline((0, 0), slope=1, color="grey", linewidth=0.8, zorder=0)
    limits = (min(0, *cells["value"], *cells["published"]) - 0.05, 1)
    panel.set(title=title, ylabel="tokentilt", xlim=limits, ylim=limits)
    panel.legend(fontsize=8, loc="lower right")
    sns.despine(figure)
    figure.savefig(out / f"{name}.png")


def compare_with_kamp(results: Path) -> None:
    cells = kamp_cells(tokentilt.load(results / "kamp2026-base").bias)
    marked = cells.assign(method=cells["method"] + np.where(cells["failed_checks"] != "", " †", ""))
    title = "Kamp et al., Table 1: Bias-agg († failed a check)"
    report("kamp", marked, ["method"], results / "comparison", title, hue="method", style="axis")
    vanilla = cells[cells["method"] == "vanilla_grad"]
    for name, scale in (("natural log", 1), ("base 2", 1 / np.sqrt(np.log(2)))):
        found = closeness(vanilla.assign(value=vanilla["value"] * scale))
        print(f"vanilla_grad in {name}: mean {found['ours']:.3f}, mean gap {found['mean gap']:.3f}")


def compare_with_neely(results: Path, studies: list[Path]) -> None:
    cells = neely_cells(pd.concat(tokentilt.load(study).agreement for study in studies))
    title, groups = "Neely et al., Table 2: Kendall tau", ["model", "pair", "dataset"]
    report("neely", cells, groups, results / "comparison", title, hue="dataset", style="model")


def main(results: Path) -> None:
    finished = {file.parents[1].name: file.parents[1] for file in results.glob("*/tables/analysis.json")}
    neely = [finished[name] for name in ("neely2021-bilstm", "neely2021-distilbert") if name in finished]
    if not (neely or "kamp2026-base" in finished):
        raise tokentilt.InputError(f"{results} holds no finished study of either paper.")
    if "kamp2026-base" in finished:
        compare_with_kamp(results)
    if neely:
        compare_with_neely(results, neely)
    print(f"Cells and plots: {results / 'comparison'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=ROOT / "results")
    try:
        main(parser.parse_args().results)
    except tokentilt.InputError as error:
        sys.exit(f"Error: {error} docs/replication.md gives the commands.")
