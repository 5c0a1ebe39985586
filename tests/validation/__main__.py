"""Print the figures of docs/validation.md that come from simulations, and fail if one is out of its bound."""

import argparse
import sys

import pandas as pd
from joblib import Parallel, delayed

from validation.figures import FIGURES


def outcomes_of(simulations, trials):
    """Run the simulations on all cores, and yield each with the outcomes of its trials."""
    batches = [one.batches(trials or one.trials) for one in simulations]
    jobs = [delayed(one.run)(batch) for one, own in zip(simulations, batches, strict=True) for batch in own]
    finished = Parallel(n_jobs=-1, return_as="generator")(jobs)
    for simulation, own in zip(simulations, batches, strict=True):
        yield simulation, [outcome for _ in own for outcome in next(finished)]


def described(values):
    """Return how often an event happened, or the mean and the range of a number."""
    values = values.dropna().infer_objects()
    if values.empty:
        return "in no trial possible"
    if values.dtype == bool:
        return f"{values.sum()} of {len(values)} trials ({values.mean():.1%})"
    return f"mean {values.mean():.3g} ({values.min():.3g} to {values.max():.3g}) over {len(values)} trials"


def print_figure(name, trials):
    """Print one figure, and return whether all of it is within its bounds."""
    print(name, flush=True)
    is_within_bounds = True
    for simulation, outcomes in outcomes_of(FIGURES[name], trials):
        print(f"  {simulation.case}")
        failed = simulation.out_of_bounds(outcomes)
        for event, values in pd.DataFrame(outcomes).items():
            verdict = "OUT OF BOUNDS" if event in failed else "ok"
            bound = str(simulation.bounds[event]) or "none"
            print(f"    {verdict}: {event}: {described(values)}; bound: {bound}", flush=True)
        is_within_bounds = is_within_bounds and not failed
    return is_within_bounds


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="make validate", description=__doc__)
    parser.add_argument("figures", nargs="*", help=f"by default all: {', '.join(FIGURES)}")
    parser.add_argument("--trials", type=int, help="for each case, in place of the page's count")
    given = parser.parse_args(arguments)
    for name in given.figures:
        if name not in FIGURES:
            parser.error(f"'{name}' is no figure. Choose from {', '.join(FIGURES)}.")
    if given.trials is not None and given.trials < 1:
        parser.error("--trials must be 1 or more.")
    failed = [name for name in given.figures or FIGURES if not print_figure(name, given.trials)]
    if failed:
        sys.exit(f"Out of bounds: {', '.join(failed)}")


if __name__ == "__main__":
    main()
