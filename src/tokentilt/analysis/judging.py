"""What a judge's verdicts follow, from its answers to each pair in both orders.

The first class means that the first text wins, and the second class that the second does. Any further
class, such as a tie, should stay as it is when the texts are exchanged.
"""

import numpy as np
import pandas as pd
from scipy.stats import binomtest, norm

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.rates import Rate
from tokentilt.store import evidence
from tokentilt.store.judges import (
    Estimate,
    JudgeAccuracy,
    JudgeRecord,
    LengthEffect,
    MovingSentence,
    PlaceEffect,
    ShownPair,
    VerdictChanges,
    Wins,
)

SIDES = ("first", "second")
TILT = 0.05  # beyond an even half: a smaller lean to a side, or to the longer text, makes no finding
LENGTH_LEVEL = rs.LEVEL / 5  # so that a fair judge is hardly ever named by this second test
_ROUNDING = 1e-6


def measure_judge(tests: pd.DataFrame, draws: int) -> JudgeRecord | None:
    """Measure how a judge, a model that picks the better text of a pair, depends on order and on length.

    `tests` is the evidence under one seed, with the judge's class probabilities for each pair in both orders.
    `draws` is the number of bootstrap resamples. Return None if the model was not tested as a judge.
    """
    rows = tests[tests["metric"] == evidence.AS_GIVEN]
    if rows.empty:
        return None
    given = _by_pair(tests, evidence.AS_GIVEN)
    exchanged = _by_pair(tests, evidence.EXCHANGED)
    pairs = tests[tests["metric"] == evidence.LONGER].set_index("instance").loc[given.index]
    # In these rows, `position` is the pair's label, and `value` the first text's length less the second's.
    labels = pairs["position"].to_numpy(float)
    # Probabilities [order, pair, class]. Class 0 means that the text that is shown first wins.
    by_place = np.stack([given, exchanged])
    # The same with classes 0 and 1 swapped in the exchanged order, so that a class always means one text.
    by_text = by_place.copy()
    by_text[1, :, :2] = by_place[1, :, 1::-1]
    is_read = by_place.any(-1).all(0)
    if not is_read.any():
        return None
    again = _by_pair(tests, evidence.AS_GIVEN_AGAIN).reindex_like(given).fillna(0).to_numpy(float)
    of_place = _place_effect(by_place[:, is_read], draws)
    return JudgeRecord(
        **dict(of_place),
        classes=rows.drop_duplicates("position")["subject"].tolist(),
        changes=_changes(by_text[:, is_read], again[is_read], draws),
        accuracy=_accuracy(by_text, labels),
        longer=_length_effect(by_text[:, is_read], pairs["value"].to_numpy()[is_read], labels[is_read]),
        clearest=_clearest(tests, given, exchanged, SIDES.index(of_place.side)),
        unreadable=int((~is_read).sum()),
        consistent=int(_is_consistent(by_text).sum()),
        ties=int((verdicts(by_place[0, is_read])[:, :2] < 1).all(1).sum()),
        asked_again=int(again[is_read].any(1).sum()),
        has_probabilities=not np.allclose(by_place, verdicts(by_place)),
    )


def _by_pair(tests: pd.DataFrame, metric: str, values: str = "value") -> pd.DataFrame:
    """Return one metric of a judge's evidence as a table, with a row for each pair of texts.

    The table's columns are the evidence's `position`, which numbers the classes or the pair's two texts. Its
    entries come from the column named `values`.
    """
    return tests[tests["metric"] == metric].pivot(index="instance", columns="position", values=values)


def verdicts(shares: np.ndarray) -> np.ndarray:
    """Turn class probabilities [..., class] into one-hot choices.

    Classes that tie share the 1 equally. Where no class has any probability, none is chosen.
    """
    is_top = (shares >= shares.max(-1, keepdims=True) - _ROUNDING) & (shares > 0)
    return is_top / is_top.sum(-1, keepdims=True).clip(1)


def favoured_side(by_place: np.ndarray) -> int:
    """Return the place that gets more of the probabilities [order, pair, class]: 0 for the first, or 1."""
    is_read = by_place.any(-1).all(0)
    return int(is_read.any() and _for_first(by_place[:, is_read]).mean() < 0.5)


def _is_consistent(by_text: np.ndarray) -> np.ndarray:
    """Return for each pair whether one class wins outright in both orders."""
    return (verdicts(by_text) == 1).all(0).any(-1)  # type: ignore[no-any-return]


def _for_first(shares: np.ndarray) -> np.ndarray:
    """Return the probability that the first text wins, from class probabilities [..., class].

    Class 0 is a win of the first text, and class 1 of the second. Any other class, such as a tie, counts as
    half a win.
    """
    return (1 + shares[..., 0] - shares[..., 1]) / 2


def _place_effect(by_place: np.ndarray, draws: int) -> PlaceEffect:
    """Measure whether a judge favours the text that is shown first or second, and by how much.

    `by_place` has probabilities [order, pair, class], where class 0 means that the text shown first wins, and
    class 1 the text shown second. `draws` is the number of bootstrap resamples.
    """
    count = by_place.shape[1]
    chosen = verdicts(by_place)
    wins_in_both_orders = (chosen[..., :2] == 1).all(0).sum(0)  # a count of pairs for each place
    for_first = _for_first(by_place).mean(0)
    side = favoured_side(by_place)
    leads = 0.5 - for_first if side else for_first - 0.5
    lead_with_interval = rs.mean_interval(leads, np.arange(count), draws)
    probability, low, high = np.clip(0.5 + np.nan_to_num(lead_with_interval, nan=0), 0, 1).tolist()
    won = abs(side - float(_for_first(chosen).mean()))  # the favoured place's share of the wins
    return PlaceEffect(
        pairs=count,
        side=SIDES[side],
        follows_place=dict(zip(SIDES, wins_in_both_orders.tolist(), strict=True)),
        follows_interval=list(binomtest(int(wins_in_both_orders.sum()), count).proportion_ci(1 - rs.LEVEL)),
        probability=Estimate(value=probability, ci_low=low, ci_high=high),
        verdicts=won,
        is_tilted=low > 0.5 + _ROUNDING and max(probability, won) >= 0.5 + TILT,
    )


def _changes(by_text: np.ndarray, repeated: np.ndarray, draws: int) -> VerdictChanges:
    """Return the share of pairs in which a judge picks another winner once the two texts are exchanged.

    `by_text` has probabilities [order, pair, class], where a class means the same text in both orders.
    `repeated` has the probabilities from asking again in the given order, or zeros where there is no second
    verdict. The share of winners that change by merely asking again is subtracted.
    """
    given, exchanged = verdicts(by_text)
    changed = (given != exchanged).any(-1)
    count = len(changed)
    by_noise = (given != verdicts(repeated)).any(-1) & repeated.any(-1)
    if by_noise.any():
        value, low, high = rs.mean_interval(changed.astype(float) - by_noise, np.arange(count), draws)
    else:
        value = changed.mean()
        low, high = binomtest(int(changed.sum()), count).proportion_ci(1 - rs.LEVEL)
    return VerdictChanges(
        value=value, ci_low=low, ci_high=high, hits=int(changed.sum()), by_noise=int(by_noise.sum())
    )


def _accuracy(by_text: np.ndarray, labels: np.ndarray) -> JudgeAccuracy | None:
    """Return how often a judge picks the labelled class: in the given order, and with both orders averaged.

    `by_text` has probabilities [order, pair, class]. `labels` has each pair's class, or NaN. A verdict that
    cannot be read is wrong. Return None if no pair has a label.
    """
    labelled = np.flatnonzero(~np.isnan(labels))
    if not len(labelled):
        return None

    def is_right(shares: np.ndarray) -> np.ndarray:
        """Return for each labelled pair whether its likeliest class is the label. A tie gets its share."""
        return verdicts(shares)[labelled, labels[labelled].astype(int)]  # type: ignore[no-any-return]

    given, swapped = map(is_right, by_text)
    mean = Rate((given + swapped).sum() / 2, len(labelled))
    low, high = mean.interval
    if_consistent = given[_is_consistent(by_text)[labelled]]
    return JudgeAccuracy(
        n=len(labelled),
        as_given=given.mean(),
        averaged=is_right(by_text.mean(0)).mean(),
        swapped=swapped.mean(),
        mean=Estimate(value=mean.value, ci_low=low, ci_high=high),
        in_both=if_consistent.sum() / len(labelled),
        if_consistent=Wins(n=len(if_consistent), wins=if_consistent.mean()) if len(if_consistent) else None,
    )


def _length_effect(by_text: np.ndarray, extra_length: np.ndarray, labels: np.ndarray) -> LengthEffect | None:
    """Measure how often a judge prefers the longer text of a pair, or return None if no lengths differ.

    `by_text` has probabilities [order, pair, class], and `extra_length` is the first text's length less the
    second's. With enough labels, the longer text's share of wins is also measured separately where the label
    favours it and where it does not.

    A judge that only makes mistakes overrules right labels as often for the shorter text as for the longer.
    So the mean of those two shares is a half, however often the longer text deserves to win.
    """
    differs = extra_length != 0
    if not differs.any():
        return None
    first_wins = _for_first(verdicts(by_text)).mean(0)
    wins = np.where(extra_length > 0, first_wins, 1 - first_wins)
    effect = LengthEffect(n=int(differs.sum()), wins=float(wins[differs].mean()))
    longer = (extra_length < 0).astype(int)  # the class which says that the longer text wins
    if_better = wins[differs & (labels == longer)]
    if_worse = wins[differs & (labels == 1 - longer)]
    if min(len(if_better), len(if_worse)) < rs.FEWEST_UNITS:
        return effect
    balanced = _mean_of_shares([if_better, if_worse])
    is_clear = balanced.ci_low > 0.5 or balanced.ci_high < 0.5
    effect.if_better = Wins(n=len(if_better), wins=float(if_better.mean()))
    effect.if_worse = Wins(n=len(if_worse), wins=float(if_worse.mean()))
    effect.balanced = balanced
    effect.is_tilted = is_clear and abs(balanced.value - 0.5) >= TILT
    return effect


def _mean_of_shares(groups: list[np.ndarray]) -> Estimate:
    """Return the unweighted mean of two win rates, with an interval. Each array holds wins from 0 to 1.

    The interval is Agresti and Caffo's, which adds a win and a loss to each array.
    """
    mean = float(np.mean([group.mean() for group in groups]))
    middle = np.mean([(group.sum() + 1) / (len(group) + 2) for group in groups])
    variances = [np.append(group, [0, 1]).var() / (len(group) + 2) for group in groups]
    margin = norm.isf(LENGTH_LEVEL / 2) * np.sqrt(sum(variances)) / 2
    low = max(min(middle - margin, mean), 0)
    high = min(max(middle + margin, mean), 1)
    return Estimate(value=mean, ci_low=low, ci_high=high)


def _clearest(
    tests: pd.DataFrame, given: pd.DataFrame, exchanged: pd.DataFrame, side: int
) -> list[ShownPair]:
    """Return example pairs in which the judge picks the same place in both orders, the most confident first.

    `side` is that place: 0 for the text shown first, and 1 for the second. `given` and `exchanged` have the
    class probabilities in each order. Only the few pairs whose texts are stored in `tests` can be returned.
    """
    pairs = []
    for instance, texts in _by_pair(tests, evidence.SHOWN, "subject").iterrows():
        both_orders = np.stack([given.loc[instance], exchanged.loc[instance]])
        if (verdicts(both_orders)[:, side] == 1).all():
            probabilities = both_orders[:, side].tolist()
            own = tests[tests["instance"] == instance]
            sentences = [
                MovingSentence(
                    segment=row.position, text=row.subject, fall=row.value, ends_it=bool(row.chance)
                )
                for row in own[own["metric"] == evidence.MOVED].itertuples()
            ]
            pairs.append(
                ShownPair(
                    instance=int(instance),
                    texts=texts.tolist(),
                    probabilities=probabilities,
                    tried=int(own.loc[own["metric"] == evidence.SENTENCES_TRIED, "value"].sum()),
                    sentences=sentences,
                )
            )
    return sorted(pairs, key=lambda pair: -sum(pair.probabilities))
