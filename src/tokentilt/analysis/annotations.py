"""The columns that are added to finished tables: q-values, and each method's failed checks."""

import pandas as pd
from scipy.stats import false_discovery_control

from tokentilt.analysis.checks import failures

_OF_ONE_METHOD = ("bias", "distributions", "faithfulness", "gains", "cues", "examples")


def add_q_values(bias: pd.DataFrame) -> None:
    """Fill in the `q_value` column in place: the p-values, corrected for the table's false discovery rate."""
    is_tested = bias["p_value"].notna()
    if is_tested.any():
        bias.loc[is_tested, "q_value"] = false_discovery_control(bias.loc[is_tested, "p_value"])


def flag_failed_checks(tables: dict[str, pd.DataFrame]) -> None:
    """Fill in the `failed_checks` column in place, in each table that has results by method.

    It lists the checks that the row's method failed, so that a reader sees them beside its numbers.
    """
    cell = ["dataset", "model", "method"]
    failed = failures(tables["checks"]).groupby(cell)["check"].agg(", ".join).to_dict()
    for name in _OF_ONE_METHOD:
        keys = tables[name][cell].itertuples(index=False, name=None)
        tables[name]["failed_checks"] = pd.array([failed.get(key, "") for key in keys], dtype="str")
    # A row of `agreement` is about two methods, so its entry names them, as in "lime: ties".
    flags = []
    for pair in tables["agreement"].itertuples():
        methods = dict.fromkeys([pair.method_a, pair.method_b])
        by_method = {method: failed.get((pair.dataset, pair.model, method)) for method in methods}
        flags.append("; ".join(f"{method}: {names}" for method, names in by_method.items() if names))
    tables["agreement"]["failed_checks"] = pd.array(flags, dtype="str")
