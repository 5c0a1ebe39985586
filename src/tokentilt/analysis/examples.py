"""The few texts that the report colours, and how any text's rows are spelled."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt.analysis.panel import Panel
from tokentilt.readers.rows import has

_TEXTS = 3  # of each kind: any, wrongly predicted, and disputed among the methods
_TOKENS = 120
_SEARCHED = 200  # texts in which disputes are looked for
PAIR_MARK = " | "
UNREAD = -1  # the place of text that lies past the model's limit
FOCUS = -2  # and that of the span which is explained, such as an entity


class Outcome(NamedTuple):
    """A text's classes by name, or "" where one is not known, and the probability of the explained one."""

    target: str
    predicted: str
    label: str
    probability: float
    foil: str = ""
    runner_up: str = ""
    runner_up_probability: float = math.nan
    id: str = ""  # the user's own
    predicted_probability: float = math.nan


def outcome(row: pd.Series, classes: Sequence[str] = ()) -> Outcome:
    """From any one row of a text. Imported and version 1 rows name fewer classes than ours do."""
    known = row.dropna().to_dict()
    names: dict[Any, str] = dict(enumerate(classes))
    sources = {"class_name": "label" if "label" in known else "predicted"}
    sources |= {"label_name": "label", "target_name": "target", "predicted_name": "predicted"}
    for name, column in sources.items():
        if name in known and column in known:
            names[known[column]] = str(known[name])

    def named(column: str) -> str:
        value = known.get(column, "")
        return names.get(value, value if isinstance(value, str) else f"class {float(value):g}")

    probability = float(known.get("probability", math.nan))
    foil, runner_up, own_id = (str(known.get(name, "")) for name in ("foil_name", "runner_up_name", "id"))
    if "text_instance" in known and not own_id:
        own_id = str(int(known["text_instance"]))
    of_predicted = float(known.get("predicted_probability", math.nan))
    second = runner_up, float(known.get("runner_up_probability", math.nan))
    return Outcome(
        named("target"), named("predicted"), named("label"), probability, foil, *second, own_id, of_predicted
    )


def is_focus(tokens: pd.DataFrame) -> pd.Series:
    """Return which rows are of the span that is explained, such as an entity. They have no score."""
    return tokens["special"] & (tokens["distance"].isin([0]) if "distance" in tokens else False)


def surfaces(tokens: pd.DataFrame) -> pd.Series:
    """Each token's stretch of its text, with the space before it. A bar parts the texts of a pair."""
    surface = " " + tokens["token"]
    if has(tokens, "surface"):
        surface = (
            tokens["surface"].where(~tokens["special"] | is_focus(tokens), surface + " ").fillna(surface)
        )
    if has(tokens, "segment"):
        opens_second = np.diff(pd.factorize(tokens["segment"])[0], prepend=0) > 0
        surface = surface.where(~opens_second, PAIR_MARK + surface)
    return surface


def disputed(scores: Iterable[np.ndarray]) -> bool:
    """Whether no token of a text is the top one for more than half of the methods."""
    tops = [own == own.max() for own in scores]
    return len(tops) > 1 and bool(np.mean(tops, axis=0).max() <= 0.5)


def example_rows(panel: Panel, rows: pd.DataFrame) -> list[dict[str, Any]]:
    """The first seed's scores, for texts that many methods explain."""
    present = {method: panel.present(method)[0] for method in panel.scores}
    rows = rows[rows["seed"] == panel.seeds[0]]
    of_focus = rows[is_focus(rows)].drop_duplicates(["instance", "position"])
    rows = rows.drop_duplicates(["instance", "method"])
    records = []
    for text in _chosen(panel, present, rows):
        instance, places = panel.instances[text], _places(panel, text)
        tokens = panel.tokens.iloc[places]
        focus = of_focus[of_focus["instance"] == instance]
        focus_place = int((tokens["position"] < focus["position"].min()).sum())
        in_order = pd.concat([tokens, focus]).drop_duplicates("position").sort_values("position")
        all_surfaces = surfaces(in_order.reset_index(drop=True)).to_numpy()
        spelled = all_surfaces[in_order["position"].isin(tokens["position"])]
        focus_piece = {"surface": "".join(all_surfaces[is_focus(in_order)]), "place": FOCUS}
        for _, first in rows[rows["instance"] == instance].iterrows():
            method = first["method"]
            if method not in present or not present[method][text]:
                continue
            scores = panel.scores[method][0, places]
            key = {"instance": instance, "method": method, "algorithm": panel.algorithms[method]}
            key |= {**outcome(first)._asdict(), "scale": np.abs(scores).max()}
            stretch = _around_the_top(scores)
            shown = [{"surface": spelled[place], "score": scores[place], "place": place} for place in stretch]
            if len(spelled) < len(all_surfaces) and stretch.start <= focus_place <= stretch.stop:
                shown.insert(focus_place - stretch.start, focus_piece)
            if stretch.start > 0:
                shown.insert(0, {"surface": "…"})
            if stretch.stop < len(scores):
                shown.append({"surface": " …"})
            if first.dropna().get("truncated"):
                shown.append({"surface": f" {_unread(first.dropna().get('unread_share'))}", "place": UNREAD})
            records += [key | piece for piece in shown]
    return records


def _unread(share: float | None) -> str:
    return "the rest of the text" if share is None else f"{share:.0%} of the text"


def _around_the_top(scores: np.ndarray) -> range:
    start = max(0, min(int(scores.argmax()) - _TOKENS // 2, len(scores) - _TOKENS))
    return range(start, min(start + _TOKENS, len(scores)))


def _places(panel: Panel, text: int) -> np.ndarray:
    return panel.starts[text] + np.arange(panel.lengths[text])


def _chosen(panel: Panel, present: dict[str, np.ndarray], rows: pd.DataFrame) -> list[int]:
    """A few texts of each kind, short ones first, and of each kind no two from one group."""
    order = np.lexsort((panel.lengths > _TOKENS, -np.sum([*present.values()], axis=0)))

    def first_of(texts: np.ndarray) -> np.ndarray:
        return texts[np.sort(np.unique(panel.units[texts], return_index=True)[1])[:_TEXTS]]

    def is_disputed(text: int) -> bool:
        places = _places(panel, text)
        return disputed(panel.scores[name][0, places] for name in panel.explainers if present[name][text])

    kinds = [order, np.array([text for text in order[:_SEARCHED] if is_disputed(text)], dtype=int)]
    if has(rows, "label") and has(rows, "predicted"):
        known = rows.dropna(subset=["label", "predicted"])
        wrong = known.loc[known["label"] != known["predicted"], "instance"]
        kinds.append(order[pd.Index(panel.instances[order]).isin(wrong)])
    return list(dict.fromkeys(text for kind in kinds for text in first_of(kind)))
