"""One row for each method: a verdict that describes its skew, and advice that says what to do."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis import entrants
from tokentilt.analysis.advice import Advice, Decision, Entrant, Ruling, advise
from tokentilt.analysis.checks import MODEL_CHECKS, failures
from tokentilt.analysis.gains import Gains
from tokentilt.analysis.verdicts import BIASED, CLEAN, CONTROL, FAILS, INCONCLUSIVE, Contexts, Judge, rows_of
from tokentilt.config.study import Analysis
from tokentilt.core.roles import Roles

Row = dict[str, Any]


@dataclass
class Contest:
    """The methods of one dataset and model, before their faults are known."""

    entrants: list[Entrant]
    signed: dict[str, bool]
    gains: Gains
    random_labels: bool


def scorecard(
    tables: dict[str, pd.DataFrame],
    contexts: Contexts,
    contests: dict[tuple[str, str], Contest],
    roles: Roles,
    settings: Analysis,
) -> list[Row]:
    judge, rows = Judge(tables, contexts, roles, settings), list[Row]()
    for (dataset, model), contest in contests.items():
        if (roles.probes.get(dataset), model) in contexts:
            continue
        card, failed = dict[str, Row](), failed_by_method(tables["checks"], roles, dataset, model)
        for entrant in contest.entrants:
            key = (dataset, model, entrant.name)
            row = card[entrant.name] = {"dataset": dataset, "model": model, "method": entrant.name}
            row |= _verdict(judge, *key, failed.get(entrant.name, [])) | _measures(tables, *key)
            row["signed"] = {True: "yes", False: "no", None: ""}[contest.signed.get(entrant.name)]
            if entrant.control:
                row["verdict"] = CONTROL
        decision = decide(contest, failed, card, settings.skew_margin)
        for name, row in card.items():
            row["advice"], row["advice_reason"] = decision.rulings[name]
            row["gain"], row["gain_low"], row["gain_high"] = contest.gains.over_random(name)
            row |= {"gain_n": contest.gains.texts(name), "best": name == decision.best}
        rows += card.values()
    return rows


def decide(contest: Contest, failed: dict[str, list[str]], skews: dict[str, Row], margin: float) -> Decision:
    """The advice, during an audit and at its end. `skews` are the methods' rows of a scorecard, if any."""
    judged = []
    for entrant in contest.entrants:
        row = skews.get(entrant.name, {})
        faults = [entrants.check_fault(failed.get(entrant.name, [])), entrants.skew_fault(row, margin)]
        if row.get("lexical") == BIASED:
            faults.append(f"It favours words though the labels are random: {row['lexical_detail']}.")
        fault, suspect = " ".join(filter(None, faults)), entrants.is_suspect(row, margin)
        judged.append(replace(entrant, fault=fault, probed=row.get("n", 0), suspect=suspect))
    decision = advise(judged, contest.gains, contest.random_labels)
    for entrant in judged:
        of_model = [check for check in failed.get(entrant.name, []) if check in MODEL_CHECKS]
        if of_model and not entrant.control:  # which no number of texts would mend
            decision.rulings[entrant.name] = Ruling(Advice.AVOID, entrants.check_fault(of_model))
    return decision


def failed_checks(row: Row) -> list[str]:
    return [name for name in row["failed_checks"].split(", ") if name]


def failed_by_method(checks: pd.DataFrame, roles: Roles, dataset: str, model: str) -> dict[str, list[str]]:
    """Shuffled text is no fair test of convergence, but ties or noise there would hide a bias."""
    failed = failures(checks[checks["model"] == model])
    on_probe = (failed["dataset"] == roles.probe_of(dataset)) & (failed["check"] != "completeness")
    counted = failed[(failed["dataset"] == dataset) | on_probe]
    return {method: sorted(set(names)) for method, names in counted.groupby("method")["check"]}


def _verdict(judge: Judge, dataset: str, model: str, method: str, failed: list[str]) -> Row:
    row = judge.position(dataset, model, method) | judge.lexical(dataset, model, method)
    row["verdict"] = BIASED if row["lexical"] == BIASED else row["position"]
    row["failed_checks"] = ", ".join(failed)
    if failed:
        row["verdict"] = FAILS
        for axis in ("position", "lexical"):
            if row[axis] == CLEAN:
                row[axis] = INCONCLUSIVE
                row[f"{axis}_detail"] = "no skew shows, which means nothing after a failed check"
    return row


def _measures(tables: dict[str, pd.DataFrame], dataset: str, model: str, method: str) -> Row:
    own = rows_of(tables["faithfulness"], dataset, model, method).set_index("metric")
    metric = next(
        (name for name in ("aopc_comprehensiveness", "comprehensiveness") if name in own.index), None
    )
    row = {
        f"faithfulness_{name}".removesuffix("_value"): own.loc[metric, name] if metric else np.nan
        for name in ("value", "chance", "excess_low", "excess_high")
    }
    agreement = rows_of(tables["agreement"].rename(columns={"method_a": "method"}), dataset, model, method)
    reruns = agreement[(agreement["pair"] == "stability") & (agreement["measure"] == "kendall_tau")]
    return {**row, "stability": reruns["value"].mean()}
