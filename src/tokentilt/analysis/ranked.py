"""All methods' rankings on one dataset and model, with the evidence that belongs to them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt.analysis.agreement import agreement_rows
from tokentilt.analysis.gains import Gains, Share
from tokentilt.analysis.panel import Panel, build_panel
from tokentilt.analysis.picks import Ranking, rank
from tokentilt.analysis.resampling import FEWEST_UNITS
from tokentilt.analysis.words import by_word
from tokentilt.config.study import Analysis
from tokentilt.methods.best import BEST
from tokentilt.store import evidence


class RankedMethods(NamedTuple):
    """What every measure of one dataset and model starts from."""

    rows: pd.DataFrame  # the attributions
    tests: pd.DataFrame  # the evidence that was measured on the model
    panel: Panel
    rankings: dict[str, Ranking]  # by method
    agreement: list[dict[str, Any]]  # the rows of that table

    def gains(self, draws: int) -> Gains:
        """Return the methods' faithfulness above a random ranking's, with `draws` bootstrap resamples.

        The best possible ranking is in the evidence as a yardstick, but is no method, so it is left out.
        """
        return self._gains_in(self.tests[self.tests["method"] != BEST], draws)

    def shares_of_best_possible(self, draws: int) -> dict[str, Share]:
        """Return for each method its gain as a share of the gain of the best possible ranking.

        That ranking is known only for texts with few units. A method that shares too few independent texts
        with it is left out. `draws` is the number of bootstrap resamples.
        """
        if not (self.tests["method"] == BEST).any():
            return {}
        gains = self._gains_in(self.tests, draws)
        compared = [name for name in self.rankings if gains.units(name, BEST) >= FEWEST_UNITS]
        return {name: gains.share_of_best(name, [BEST]) for name in compared}

    def _gains_in(self, tests: pd.DataFrame, draws: int) -> Gains:
        """Return the faithfulness above random that these deletion tests show on the panel's texts."""
        return Gains(tests, pd.Series(self.panel.units, self.panel.instances), draws)


def rank_methods(
    rows: pd.DataFrame, all_tests: pd.DataFrame, settings: Analysis, reruns_alone: bool
) -> RankedMethods:
    """Align and rank all methods' scores on one dataset and model, and measure how the methods agree.

    `rows` are the attributions of that dataset and model, and `all_tests` the evidence on all of them. With
    `reruns_alone`, a method's agreement is measured only with its own second run, which is quicker.
    """
    first = rows.iloc[0]
    tests = all_tests[(all_tests["dataset"] == first["dataset"]) & (all_tests["model"] == first["model"])]
    rows = _with_reference(rows, tests)
    # Built in any case, since this refuses duplicated or misaligned tokens before they are pooled into words.
    panel = build_panel(rows, settings.absolute, settings.special)
    if settings.by_word:
        panel = build_panel(by_word(rows, settings.by_word), settings.absolute, settings.special)
    rankings = {method: rank(scores, panel.text) for method, scores in panel.scores.items()}
    attempted = _attempted(panel, rows)
    agreement = agreement_rows(panel, settings.rank_ranges, settings.resamples, attempted, reruns_alone)
    return RankedMethods(rows, tests, panel, rankings, agreement)


def _with_reference(rows: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with each token's Shapley value as `reference_score`, where the evidence has any."""
    token = ["seed", "instance", "position"]
    reference = tests.loc[tests["metric"] == evidence.REFERENCE, [*token, "value"]]
    if reference.empty:
        return rows
    reference = reference.astype(dict.fromkeys(token, "int64")).rename(columns={"value": "reference_score"})
    return rows.merge(reference, "left", token)


def _attempted(panel: Panel, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return for each method a mask [seeds, texts] of the texts that it has rows for, ranked or not."""
    shape = (len(panel.seeds), len(panel.starts))
    attempted = {method: np.zeros(shape, dtype=bool) for method in panel.scores}
    texts = rows.loc[rows["instance"].isin(panel.instances), ["method", "seed", "instance"]].drop_duplicates()
    for method, own in texts[texts["method"].isin(attempted)].groupby("method"):
        seeds = pd.Index(panel.seeds).get_indexer(own["seed"])
        instances = pd.Index(panel.instances).get_indexer(own["instance"])
        attempted[method][seeds, instances] = True
    return attempted
