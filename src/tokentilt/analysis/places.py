"""A place in a text, and the share of top tokens that fall there."""

from dataclasses import dataclass

import numpy as np

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.axes import Axis
from tokentilt.analysis.panel import Panel


@dataclass(frozen=True)
class Place:
    axis: str
    category: str
    unit: str = "token"

    def __str__(self) -> str:
        name = self.category
        if self.axis == "position":
            return f"position {int(name) + 1}" if name.isdigit() else f"the stretch {name} of a text"
        return {
            "sentence": f"sentence {name}",
            "third": f"the {name} third of a text",
            "length": f"the {name} third of a text's {self.unit}s",
            "distance": f"the {self.unit}s at a distance of {name} from the explained span",
            "lexical": f"“{name}”",
            "word_class": name if name == "punctuation" else f"{name}s",
        }.get(self.axis, f"the {name} {self.unit}")


def by_text(credit: np.ndarray, axis: Axis, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return the credit [texts, categories], and what random picks would give."""
    spread = (np.add.reduceat(credit, axis.starts) / axis.sizes)[axis.block]
    share, chance = (
        rs.dense(rs.tally(weights, panel.text, axis.category, (len(panel.starts), len(axis.labels))))
        for weights in (credit, spread)
    )
    return share, chance


def paired(differences: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of differences [texts, categories] and its standard error, by independent units.

    The error has one more text's worth of spread, since top tokens that never differed may yet.
    """
    mean = differences.mean(0)
    codes = np.unique(units, return_inverse=True)[1]
    residuals = np.zeros((codes.max() + 1, len(mean)))
    np.add.at(residuals, codes, differences - mean)
    return mean, np.sqrt((residuals**2).sum(0) + 1) / len(units)
