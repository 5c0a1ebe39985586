"""Replay the rule behind the advice on the bench's evidence, beside each rule that always names one method.

Usage: python -m benchmarks.known_truth.replay [shaping | unseen]
"""

import sys
from pathlib import Path

import pandas as pd

from tokentilt.analysis.advice import Candidate, Code
from tokentilt.analysis.choice import advise
from tokentilt.analysis.gains import Gains
from tokentilt.auditing.candidates import AUDIT_METHODS, worth_running
from tokentilt.auditing.planning import ROUNDS

METHODS_FILE, TESTS_FILE = (Path(__file__).with_name(f"{name}.parquet") for name in ("methods", "tests"))
RULE = "the advice"
NEAR_BEST = 0.9  # of the best finder's precision


def advised(methods: pd.DataFrame, tests: pd.DataFrame) -> str | None:
    """Return the method that the rule advises in one case, among the default candidates of an audit.

    As in an audit, the texts come in rounds, until no comparison is open.
    """
    names = worth_running(set(methods["name"]) & set(AUDIT_METHODS))
    candidates = [
        Candidate(row.name, row.algorithm, row.units, Code(row.fault) if row.fault else None, row.passes)
        for row in methods.itertuples()
        if row.name in names
    ]
    instances = tests["instance"].unique()
    for count in ROUNDS[1:]:
        texts = instances[:count]
        decision = advise(candidates, Gains(tests, pd.Series(texts, texts), 1000))
        if count >= len(instances) or not (
            decision.open_pairs or decision.long_shots or decision.is_provisional
        ):
            break
    return decision.advised


def outcomes(half: str) -> pd.DataFrame:
    """For each case and rule: the method that it names, its share of the best precision, and its passes.

    A constant rule has no row where its method does not apply. No advice counts as a share of 0.
    """
    methods, tests = pd.read_parquet(METHODS_FILE), pd.read_parquet(TESTS_FILE)
    parts = []
    for case, own in methods[methods["half"] == half].groupby("case"):
        name = advised(own, tests[tests["case"] == case])
        own = own[own["algorithm"] != "random"].assign(
            share=lambda table: table["precision"] / table["precision"].max()
        )
        chosen = own[own["name"] == name] if name else own[:1].assign(name="none", share=0.0, passes=0.0)
        parts += [own.assign(rule="always " + own["name"]), chosen.assign(rule=RULE)]
    return pd.concat(parts)[["case", "rule", "name", "share", "passes"]]


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    by_rule = rows.assign(near_best=rows["share"] >= NEAR_BEST).groupby("rule")
    table = by_rule.agg(
        cases=("case", "size"),
        near_best=("near_best", "sum"),
        worst=("share", "min"),
        passes=("passes", "mean"),
    )
    return table.sort_values("worst", ascending=False)


if __name__ == "__main__":
    for half in sys.argv[1:] or ("shaping", "unseen"):
        rows = outcomes(half)
        cases = rows[rows["rule"] == RULE].drop(columns="rule").round(2).to_string(index=False)
        print(f"The {half} half", cases, summary(rows).round(2).to_string(), sep="\n\n", end="\n\n")
