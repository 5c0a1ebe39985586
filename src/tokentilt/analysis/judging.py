"""What a judge's verdicts follow, from its answers to each pair in both orders.

The first class means that the first text wins, and the second class that the second does. Any further
class, such as a tie, should stay as it is when the texts are exchanged.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest, norm

from tokentilt.analysis import resampling as rs
from tokentilt.store import evidence

Facts = dict[str, Any]

SIDES = ("first", "second")
TILT = 0.05  # beyond an even half: a smaller lean to a side, or to the longer text, makes no finding
_LENGTH_LEVEL = rs.LEVEL / 5  # so that a fair judge is hardly ever named by this second test
_ROUNDING = 1e-6


def judge_facts(tests: pd.DataFrame, draws: int) -> Facts | None:
    """From the evidence on one model under one seed, if it was tested as a judge."""
    rows = tests[tests["metric"] == evidence.AS_GIVEN]
    if rows.empty:
        return None
    given, exchanged = (
        tests[tests["metric"] == metric].pivot(index="instance", columns="position", values="value")
        for metric in (evidence.AS_GIVEN, evidence.EXCHANGED)
    )
    pairs = tests[tests["metric"] == evidence.LONGER].set_index("instance").loc[given.index]
    orders = np.stack([given, exchanged])  # [order, pair, class], in which a class stands for a place
    by_text = orders.copy()  # in which it stands for a text
    by_text[1, :, :2] = orders[1, :, 1::-1]
    facts = {"classes": rows.drop_duplicates("position")["subject"].tolist(), **_places(orders, draws)}
    labels = pairs["position"].to_numpy(float)
    again = tests[tests["metric"] == evidence.AS_GIVEN_AGAIN]
    repeated = again.pivot(index="instance", columns="position", values="value") if len(again) else None
    return facts | {
        "changes": _changes(by_text, repeated, draws),
        "accuracy": _accuracy(by_text, labels),
        "longer": _longer(by_text, pairs["value"].to_numpy(), labels),
        "clearest": _clearest(tests, given, exchanged, SIDES.index(facts["side"])),
    }


def _verdicts(shares: np.ndarray) -> np.ndarray:
    """1 for the likeliest class and 0 for the others. Classes that tie share the verdict."""
    is_top = shares >= shares.max(-1, keepdims=True) - _ROUNDING
    return is_top / is_top.sum(-1, keepdims=True)


def _for_first(shares: np.ndarray) -> np.ndarray:
    """The first class's share against the second's, where other classes count half for each."""
    return (1 + shares[..., 0] - shares[..., 1]) / 2


def _places(orders: np.ndarray, draws: int) -> Facts:
    verdicts, count = _verdicts(orders), orders.shape[1]
    in_both = (verdicts[..., :2] == 1).all(0).sum(0)  # the pairs that each place wins in both orders
    for_first = _for_first(orders).mean(0)
    side = int(for_first.mean() < 0.5)
    lean, low, high = rs.mean_interval((for_first - 0.5) * (1, -1)[side], np.arange(count), draws)
    probability, low, high = np.clip(0.5 + np.nan_to_num([lean, low, high], nan=0), 0, 1).tolist()
    won = abs(side - float(_for_first(verdicts).mean()))
    return {
        "pairs": count,
        "side": SIDES[side],
        "follows_place": dict(zip(SIDES, in_both.tolist(), strict=True)),
        "follows_interval": list(binomtest(int(in_both.sum()), count).proportion_ci(1 - rs.LEVEL)),
        "probability": {"value": probability, "ci_low": low, "ci_high": high},
        "verdicts": won,
        "is_tilted": low > 0.5 + _ROUNDING and max(probability, won) >= 0.5 + TILT,
    }


def _changes(by_text: np.ndarray, repeated: pd.DataFrame | None, draws: int) -> Facts:
    """Return the share of pairs whose verdict changes with the order, beyond what noise changes."""
    given, exchanged = _verdicts(by_text)
    changed = (given != exchanged).any(-1)
    count = len(changed)
    if repeated is None:
        by_noise = np.zeros(count, dtype=bool)
    else:
        by_noise = (given != _verdicts(repeated.to_numpy())).any(-1)
    if by_noise.any():
        value, low, high = rs.mean_interval(changed.astype(float) - by_noise, np.arange(count), draws)
    else:
        value = changed.mean()
        low, high = binomtest(int(changed.sum()), count).proportion_ci(1 - rs.LEVEL)
    size = {"value": float(value), "ci_low": float(low), "ci_high": float(high)}
    return {"hits": int(changed.sum()), "by_noise": int(by_noise.sum()), **size}


def _accuracy(by_text: np.ndarray, labels: np.ndarray) -> Facts | None:
    if not len(known := np.flatnonzero(~np.isnan(labels))):
        return None
    as_given, averaged = (
        float(_verdicts(shares)[known, labels[known].astype(int)].mean())
        for shares in (by_text[0], by_text.mean(0))
    )
    return {"n": len(known), "as_given": as_given, "averaged": averaged}


def _longer(by_text: np.ndarray, extra_length: np.ndarray, labels: np.ndarray) -> Facts | None:
    """How often the longer text wins, over both orders, and how often where labels favour it or the other.

    A judge that only makes mistakes overrules the labels as often for the shorter text as for the longer.
    So the mean of those two shares is a half, however often the longer text deserves to win.
    """
    first_wins, differs = _for_first(_verdicts(by_text)).mean(0), extra_length != 0
    if not differs.any():
        return None
    wins = np.where(extra_length > 0, first_wins, 1 - first_wins)
    longer = (extra_length < 0).astype(int)
    groups = [wins[differs & (labels == better)] for better in (longer, 1 - longer)]
    facts: Facts = {"n": int(differs.sum()), "wins": float(wins[differs].mean())}
    if min(map(len, groups)) < rs.FEWEST_UNITS:
        return facts
    # Agresti and Caffo's interval, which adds a win and a loss to each group.
    smoothed = np.array([(group.sum() + 1) / (len(group) + 2) for group in groups])
    spreads = [np.append(group, [0, 1]).var() / (len(group) + 2) for group in groups]
    margin, middle = norm.isf(_LENGTH_LEVEL / 2) * np.sqrt(sum(spreads)) / 2, smoothed.mean()
    balanced = float(np.mean([group.mean() for group in groups]))
    low, high = float(max(min(middle - margin, balanced), 0)), float(min(max(middle + margin, balanced), 1))
    return facts | {
        "if_better": {"n": len(groups[0]), "wins": float(groups[0].mean())},
        "if_worse": {"n": len(groups[1]), "wins": float(groups[1].mean())},
        "balanced": {"value": balanced, "ci_low": low, "ci_high": high},
        "is_tilted": (low > 0.5 or high < 0.5) and abs(balanced - 0.5) >= TILT,
    }


def _clearest(tests: pd.DataFrame, given: pd.DataFrame, exchanged: pd.DataFrame, side: int) -> list[Facts]:
    """The stored pairs that the favoured place wins in both orders, with its probability in each."""
    shown = tests[tests["metric"] == evidence.SHOWN].pivot(
        index="instance", columns="position", values="subject"
    )
    pairs = [
        {"instance": int(instance), "texts": texts.tolist(), "probabilities": both[:, side].tolist()}
        for instance, texts in shown.iterrows()
        if (_verdicts(both := np.stack([given.loc[instance], exchanged.loc[instance]]))[:, side] == 1).all()
    ]
    return sorted(pairs, key=lambda pair: -sum(pair["probabilities"]))
