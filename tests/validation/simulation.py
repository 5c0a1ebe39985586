"""What a simulation is: seeded trials, and a bound on the mean of each thing that they measure."""

import io
import math
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass

import numpy as np
import pandas as pd

QUICK = {"resamples": 100, "sanity": 0}


@dataclass(frozen=True)
class Bound:
    at_least: float = -math.inf
    at_most: float = math.inf

    def holds(self, mean):
        return self.at_least <= mean <= self.at_most

    def __str__(self):
        sides = {"at least": self.at_least, "at most": self.at_most}
        return ", ".join(f"{side} {limit:g}" for side, limit in sides.items() if math.isfinite(limit))


@dataclass(frozen=True)
class Simulation:
    """One case of a figure. `trial` takes a seed, and returns what happened under the names of `bounds`.

    A trial returns None for an event that could not happen in it.
    """

    case: str
    trial: Callable
    bounds: Mapping[str, Bound]
    trials: int
    first_seed: int = 0
    trial_in_ci: int = 0  # which of the trials the tests run

    def batches(self, count):
        """Return the numbers of the first `count` trials, in groups that can run side by side."""
        return [[number] for number in range(count)]

    def run(self, numbers):
        """Return the outcome of each of these trials."""
        with redirect_stderr(io.StringIO()):  # an audit's progress
            return [self.trial(self.first_seed + number) for number in numbers]

    def out_of_bounds(self, outcomes):
        """Return the mean of each event that is out of its bound."""
        means = pd.DataFrame(outcomes).astype(float).mean().dropna()
        return {event: mean for event, mean in means.items() if not self.bounds[event].holds(mean)}


class OneStream(Simulation):
    """Its trials take milliseconds. `trial` takes the one generator that all of them draw from in turn."""

    def batches(self, count):
        return [range(count)]

    def run(self, numbers):
        rng = np.random.default_rng(self.first_seed)
        return [self.trial(rng) for _ in numbers]
