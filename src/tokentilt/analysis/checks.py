"""Checks on whether a method's scores mean anything. A check that cannot be measured has no row."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom, norm

from tokentilt.analysis.panel import Panel
from tokentilt.analysis.picks import Ranking
from tokentilt.analysis.resampling import LEVEL
from tokentilt.methods import METHODS
from tokentilt.methods.base import Perturbation
from tokentilt.readers.rows import has
from tokentilt.store import evidence


class Check(NamedTuple):
    check: str
    value: float
    passed: bool
    detail: str
    expected: bool = False  # a failure that counts against no method
    in_some_seeds: str = ""  # a failure that does not hold across seeds, in words


NOISE_LIMIT = 1e-6  # eight times float32's rounding step
COMPLETENESS_LIMIT = 0.1
TIES_LIMIT = 0.25
STABILITY_LIMIT = 0.2
SIMILARITY_LIMIT = 0.8
HIGH_F1 = 0.75  # a model with this F1 is taken to have learned, even on too few texts to prove it
# These two describe what a method can show. They make no verdict, and the first bears on the advice.
CLASS_CHECK, WEIGHT_CHECK = "class_sensitivity", "weight_sensitivity"
# Scores that miss their promised sum are no shares of the output, but may still rank the tokens well.
COMPLETENESS = "completeness"
# These two only cast doubt on a ranking, which the deletion tests can lift.
DOUBTS = ("ties", "stability")
MODEL_CHECKS = ("trained_head", "learned")
CAUSES = {
    "non_finite": "some scores are NaN or infinite",
    "numerical_noise": "its scores are rounding error",
    "completeness": "its scores do not add up to the change in output",
    "ties": "its top score is often tied",
    "stability": "a second run ranks the tokens differently",
    "learned": "the model has not shown that it learned its task",
    "trained_head": "the model's head is untrained",
}
UNFINISHED = "This checkpoint was kept during a training, and is meant to be unfinished."
RANDOM_LABELS = "Expected: the labels are random, so there is nothing to learn."


def score_checks(rows: pd.DataFrame) -> Iterator[Check]:
    """From one method's rows, boundary tokens included."""
    text = rows.groupby(["seed", "instance"], sort=False).ngroup().to_numpy()
    scores = rows["score"].to_numpy()
    finite = np.bincount(text, ~np.isfinite(scores)) == 0
    detail = (
        f"{(~finite).sum()} of {len(finite)} explanations have a NaN or infinite score, and are not ranked."
    )
    yield Check("non_finite", float(1 - finite.mean()), bool(finite.all()), detail)

    words = ~rows["special"].to_numpy()
    size = np.bincount(text, np.where(words, np.abs(scores), 0))
    if has(rows, "magnitude") and (counted := finite & (size != 0)).any():  # an exact zero is no error
        terms = np.bincount(text, np.where(words, rows["magnitude"], 0))
        ratio = float(np.nanmedian(size[counted] / np.maximum(terms[counted], 1e-300)))
        size_beside_rounding = ratio / NOISE_LIMIT
        detail = f"Its scores are about {size_beside_rounding:,.0f} times as large as rounding errors can be."
        if ratio <= NOISE_LIMIT:
            detail = "Its scores are so small that rounding errors alone could have made them."
        yield Check("numerical_noise", ratio, ratio > NOISE_LIMIT, detail)

    if has(rows, "completeness_gap"):
        first = np.unique(text, return_index=True)[1]
        gap, change = np.abs(rows[["completeness_gap", "output_change"]].to_numpy(float)[first]).T
        known = np.isfinite(gap)
        share = float(gap[known].sum() / max(change[known].sum(), 1e-12))
        detail = (
            f"Scores miss the change in output by {share:.0%} of it; the limit is {COMPLETENESS_LIMIT:.0%}."
        )
        yield Check(COMPLETENESS, share, share <= COMPLETENESS_LIMIT, detail)


def ties_check(panel: Panel, method: str, ranking: Ranking, seeds: slice = slice(None)) -> Iterator[Check]:
    """A text whose scores are all exactly zero has nothing to rank. It counts only if every text is so."""
    ranked = np.logical_or.reduceat(np.abs(panel.scores[method]) > 0, panel.starts, axis=1)[seeds]
    tied = np.logical_or.reduceat((ranking.low == 0) & (ranking.high > 1), panel.starts, axis=1)
    tied = tied[seeds][ranked if ranked.any() else panel.present(method)[seeds]]
    if len(tied):
        share = float(tied.mean())
        detail = f"The top score is tied in {share:.0%} of explanations; the limit is {TIES_LIMIT:.0%}."
        yield Check("ties", share, share <= TIES_LIMIT, detail)


def stability_check(tau: float) -> Iterator[Check]:
    if not np.isnan(tau):
        detail = (
            f"The rankings of two runs agree with a Kendall tau of {tau:.2f}. "
            f"Below {STABILITY_LIMIT}, a ranking is mostly noise."
        )
        yield Check("stability", tau, tau >= STABILITY_LIMIT, detail)


def method_checks(
    panel: Panel, method: str, rows: pd.DataFrame, ranking: Ranking, agreement: list[dict[str, Any]]
) -> Iterator[Check]:
    """Yield all checks that one method's own `rows` allow. A failure counts if it shows under every seed."""
    wanted = {"method_a": method, "pair": "stability", "measure": "kendall_tau"}
    reruns = [row for row in agreement if wanted.items() <= row.items() and method in panel.explainers]
    pooled = [*score_checks(rows), *ties_check(panel, method, ranking)]
    pooled += [check for row in reruns for check in stability_check(row["value"])]
    by_seed: list[Check] = []
    if len(panel.seeds) > 1 and not all(check.passed for check in pooled):
        by_seed += [check for _, own in rows.groupby("seed") for check in score_checks(own)]
        for seed in range(len(panel.seeds)):
            by_seed += ties_check(panel, method, ranking, slice(seed, seed + 1))
        by_seed += [check for row in reruns for tau in row["by_seed"] for check in stability_check(tau)]
    for check in pooled:
        passed = [one.passed for one in by_seed if one.check == check.check]
        if check.passed or check.check == COMPLETENESS or not any(passed):
            yield check
            continue
        seeds = f"in {passed.count(False)} of {len(passed)} seeds"
        detail = f"{check.detail} It fails {seeds} only, so this does not count against the method."
        claim = f"fails the {check.check} check {seeds}"
        yield check._replace(detail=detail, expected=True, in_some_seeds=claim)


def beside_deletion_tests(check: Check, beats_random: bool) -> Check:
    """Words that only count together tie exactly, and those that count for nothing have no stable order."""
    if check.check in DOUBTS and not check.passed and beats_random:
        lifted = "This does not count, as its ranking is still clearly more faithful than a random one."
        return check._replace(detail=f"{check.detail} {lifted}", expected=True, in_some_seeds="")
    return check


def is_signed(algorithm: str, rows: pd.DataFrame, tests: pd.DataFrame) -> bool:
    """Whether a score can speak against a class: some is negative, or another class turns their order.

    A change in output always can, also on a model that gives it no occasion.
    """
    if issubclass(METHODS.get(algorithm, object), Perturbation):
        return True
    other_class = tests.loc[tests["metric"] == evidence.OTHER_CLASS, "value"]
    return bool((rows["score"] < 0).any() or other_class.mean() < 0)


def sanity_checks(tests: pd.DataFrame, signed: bool) -> Iterator[Check]:
    """From one method's evidence."""
    similarity = tests.groupby("metric")["value"].mean().dropna()
    limit = f"the check fails above {SIMILARITY_LIMIT}"
    if (value := similarity.get(evidence.OTHER_CLASS)) is not None:
        detail = f"Its scores for the likeliest and the least likely class correlate at {value:.2f}; {limit}."
        detail += "" if signed else " It is unsigned: no score speaks against a class."
        yield Check(CLASS_CHECK, value, signed and value <= SIMILARITY_LIMIT, detail)
    if (value := similarity.get(evidence.RANDOM_WEIGHTS)) is not None:
        detail = f"Its scores with the real and with random weights correlate at {value:.2f}; {limit}."
        yield Check(WEIGHT_CHECK, value, value <= SIMILARITY_LIMIT, detail)


def model_checks(models: pd.DataFrame, design: str, is_unfinished: bool = False) -> Iterator[Check]:
    """From one model's rows of the models table. It has learned if its worst seed has.

    That is not asked on random labels, nor of a checkpoint that `is_unfinished`.
    """
    if has(models, "untrained_head") and models["untrained_head"].any():
        yield Check(
            "trained_head",
            0.0,
            False,
            "The classification head was never trained. Use a fine-tuned checkpoint.",
        )
    scored = models[models["accuracy"].notna() & (models["chance"] < 1)]
    if len(scored):
        worst = min(scored.to_dict("records"), key=lambda seed: (has_learned(seed), seed["accuracy"]))
        detail = f"Accuracy is {worst['accuracy']:.2f}; the commonest class alone gets {worst['chance']:.2f}."
        if not np.isnan(worst["balanced_accuracy"]):
            detail += f" With the classes weighed equally, it is {worst['balanced_accuracy']:.2f}."
        excuse = RANDOM_LABELS if design == "artificial" else UNFINISHED if is_unfinished else ""
        yield Check(
            "learned",
            float(worst["accuracy"]),
            design != "artificial" and has_learned(worst),
            f"{detail} {excuse}".strip(),
            expected=bool(excuse),
        )


def has_learned(seed: dict[str, Any]) -> bool:
    """Return whether a row of the `models` table beats guessing, or at least has a high F1."""
    return beats_guessing(seed) or bool(seed["f1"] >= HIGH_F1)


def beats_guessing(seed: dict[str, Any]) -> bool:
    """Return whether the accuracy or the balanced accuracy is significantly above chance.

    Either will do, since a model that finds a rare class can be less accurate than one that never names it.
    """
    texts = int(seed["independent_n"])
    by_accuracy = binom.sf(round(seed["accuracy"] * texts) - 1, texts, seed["chance"])
    by_balance = norm.sf(seed["balanced_z"] / np.sqrt(seed["n"] / texts))
    return bool(by_accuracy < LEVEL or by_balance < LEVEL)


def failures(checks: pd.DataFrame) -> pd.DataFrame:
    """The failed checks that are shown beside a method's numbers."""
    return checks[
        ~checks["passed"] & ~checks["expected"] & ~checks["check"].isin([CLASS_CHECK, WEIGHT_CHECK])
    ]


def voiding(failed: Iterable[str]) -> list[str]:
    """Those of a method's failed checks after which its ranking means nothing."""
    return [name for name in failed if name != COMPLETENESS]
