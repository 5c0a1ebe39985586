"""One row for each method: a verdict that describes its bias, and advice that says what to do."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis import reasons
from tokentilt.analysis.advice import Candidate, Code
from tokentilt.analysis.checks import COMPLETENESS, MODEL_CHECKS, failures, voiding
from tokentilt.analysis.choice import Decision, advise
from tokentilt.analysis.gains import Gains, Share
from tokentilt.analysis.skew import Source
from tokentilt.analysis.verdicts import (
    BIASED,
    CLEAN,
    CONTROL,
    FAILS,
    INCONCLUSIVE,
    BiasVerdicts,
    Contexts,
    rows_of,
)
from tokentilt.config.study import Analysis
from tokentilt.core.roles import Roles

Row = dict[str, Any]


@dataclass
class Contest:
    """The methods of one dataset and model, before their faults are known."""

    candidates: list[Candidate]
    signed: dict[str, bool]
    gains: Gains
    random_labels: bool
    nothing_to_explain: bool
    unit_kind: str = "token"
    # Each method's share of the gain of the best possible ranking, on the texts that have few units.
    of_possible: dict[str, Share] = field(default_factory=dict)
    # For each method, the checks that it fails under some seeds only, in words.
    failed_in_some_seeds: dict[str, list[str]] = field(default_factory=dict)


def scorecard(
    tables: dict[str, pd.DataFrame],
    contexts: Contexts,
    contests: dict[tuple[str, str], Contest],
    roles: Roles,
    settings: Analysis,
) -> list[Row]:
    """Return the rows of the scorecard: each method's verdicts on bias, its measures and its advice.

    `contests` has the methods and their gains, and `contexts` the design and counts of texts, both by dataset
    and model. A shuffled control gets no rows: its results go into those of the dataset that it shuffles.
    """
    verdicts = BiasVerdicts(tables, contexts, roles, settings)
    rows: list[Row] = []
    for (dataset, model), contest in contests.items():
        if (roles.probes.get(dataset), model) in contexts:
            continue
        failed = failed_by_method(tables["checks"], roles, dataset, model)
        card: dict[str, Row] = {}
        for candidate in contest.candidates:
            key = (dataset, model, candidate.name)
            row = {"dataset": dataset, "model": model, "method": candidate.name}
            row |= _verdict(verdicts, *key, failed.get(candidate.name, []))
            row |= _measures(tables, *key)
            row["signed"] = {True: "yes", False: "no", None: ""}[contest.signed.get(candidate.name)]
            if candidate.is_control:
                row["verdict"] = CONTROL
            card[candidate.name] = row
        _, with_advice = decide(contest, failed, card, settings.skew_margin)
        rows += with_advice.values()
    return rows


def decide(
    contest: Contest, failed: dict[str, list[str]], biases: dict[str, Row], margin: float
) -> tuple[Decision, dict[str, Row]]:
    """Choose the method to use on one dataset and model, and fill the advice into the scorecard's rows.

    `contest` has the methods and their gains. `failed` has each method's failed checks, and `biases` its
    scorecard row with the verdicts on bias, which may still be missing during an audit. `margin` is the
    smallest position bias beyond the model's own that rules a method out.

    Return the decision, and the completed rows by method.
    """
    gains = contest.gains
    card: dict[str, Row] = {}
    judged = [
        replace(one, fault=_fault(contest, failed.get(one.name, []), biases.get(one.name, {}), margin))
        for one in contest.candidates
    ]
    decision = advise(judged, gains)
    for candidate in judged:
        name = candidate.name
        row = biases.get(name, {}) | {"failed_checks": ", ".join(failed.get(name, []))}
        row["gain"], row["gain_low"], row["gain_high"] = gains.over_random(name)
        row["held_out_gain"], row["held_out_low"], row["held_out_high"] = gains.held_out_over_random(name)
        row |= _columns("kept", decision.shares.get(name, Share()))
        row |= _columns("of_possible", contest.of_possible.get(name, Share()))
        row |= {
            "kept_hold": decision.holds.get(name),
            "prevented": gains.hold.prevented(name) if name in gains.hold else None,
        }
        row |= {"gain_n": gains.texts(name), "gain_independent_n": gains.units(name)}
        row |= {"unit": contest.unit_kind, "best": name == decision.best, "passes": candidate.passes}
        # Collect the weaknesses that show under some seeds only: biases, failed checks and a low gain.
        in_some_seeds = [row.get("in_some_seeds"), *contest.failed_in_some_seeds.get(name, ())]
        if weak := decision.weak_seeds.get(name):
            in_some_seeds.append(f"ranks less faithfully in {weak} of {len(gains.by_seed)} seeds")
        row["in_some_seeds"] = "" if candidate.is_control else _joined(in_some_seeds)
        row |= {"advice": decision.codes[name].advice, "advice_code": decision.codes[name]}
        row["provisional"] = name == decision.advised and decision.is_provisional
        row["starting_method"] = decision.starting
        row["advice_reason"] = reasons.sentence(row)
        card[name] = row
    return decision, card


def _columns(name: str, share: Share) -> Row:
    """Return a share's value, interval and counts of texts, as columns such as `kept` and `kept_low`."""
    ends = {name: share.mean, f"{name}_low": share.low, f"{name}_high": share.high}
    return ends | {f"{name}_n": share.texts, f"{name}_independent_n": share.independent}


def _joined(claims: Iterable[str | None]) -> str:
    """Join clauses with ", and ", leaving out empty and repeated ones."""
    return ", and ".join(dict.fromkeys(filter(None, claims)))


def _fault(contest: Contest, failed: list[str], row: Row, margin: float) -> Code | None:
    """Return the code of what keeps a method from being advised however faithful it is, or else None.

    `failed` are its failed checks, and `row` is its row of the scorecard. A position bias counts only if it
    goes beyond the model's own by at least `margin`.
    """
    if contest.nothing_to_explain or set(failed) & set(MODEL_CHECKS):
        return Code.MODEL_FAULT
    if voiding(failed):  # any failed check but completeness
        return Code.FAILED_CHECK
    if row.get("skew_source") == Source.METHOD and row.get("own_skew", 0) >= margin:
        return Code.OWN_SKEW
    if row.get("lexical_source") == Source.METHOD:
        return Code.WORD_BIAS
    return Code.RANDOM_LABELS if contest.random_labels else None


def failed_by_method(checks: pd.DataFrame, roles: Roles, dataset: str, model: str) -> dict[str, list[str]]:
    """Return the names of each method's failed checks, on a dataset and on its shuffled control.

    The completeness check is ignored on the control, as shuffled text is no fair test of convergence. The
    other checks count there, as ties or noise would hide a bias.
    """
    failed = failures(checks[checks["model"] == model])
    on_control = (failed["dataset"] == roles.shuffled_control_of(dataset)) & (failed["check"] != COMPLETENESS)
    counted = failed[(failed["dataset"] == dataset) | on_control]
    return {method: sorted(set(names)) for method, names in counted.groupby("method")["check"]}


def _verdict(verdicts: BiasVerdicts, dataset: str, model: str, method: str, failed: list[str]) -> Row:
    """Return the scorecard's columns on a method's position bias, lexical bias and overall verdict.

    `failed` are its failed checks. Any of them but completeness makes its ranking meaningless: the verdict is
    then "fails checks", and "no bias found" becomes "inconclusive".
    """
    position = verdicts.position(dataset, model, method)
    lexical = verdicts.lexical(dataset, model, method)
    row = position | lexical
    row["in_some_seeds"] = _joined([position["in_some_seeds"], lexical["in_some_seeds"]])
    row["verdict"] = BIASED if row["lexical"] == BIASED else row["position"]
    row["failed_checks"] = ", ".join(failed)
    if voiding(failed):
        row["verdict"] = FAILS
        for axis in ("position", "lexical"):
            if row[axis] == CLEAN:
                row[axis] = INCONCLUSIVE
                row[f"{axis}_detail"] = "no bias shows, which means nothing after a failed check"
    return row


def _measures(tables: dict[str, pd.DataFrame], dataset: str, model: str, method: str) -> Row:
    """Return the scorecard's columns on a method's faithfulness and stability, or NaN where unmeasured.

    Faithfulness here is comprehensiveness, as AOPC if that was measured. Stability is Kendall's tau between
    the method's scores and those of its own second run.
    """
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
