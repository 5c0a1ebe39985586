"""Which keys of a study limit the texts behind each claim, so that a next step can name them."""

from tokentilt.config.request import Question
from tokentilt.core.cells import Run
from tokentilt.store.metadata import Limits
from tokentilt.study.plan import Plan

_TESTED = "analysis.faithfulness.instances"
_ANSWERED = 96  # texts whose answers the diagnostics may have written, however few are explained
_WORTH_TRYING = 96  # texts. A next step asks for no fewer
_ORDERS_OF_A_TRIPLE = 6


def diagnosed(plan: Plan, run: Run) -> int:
    """Return how many independent texts the diagnostics get."""
    return min(_of_diagnostics(plan, run).values())


def limits(plan: Plan, run: Run, test_texts: int, design: str) -> Limits:
    """Return the settings that give more texts: to the advice, to the test of position, and to the model's.

    A list is empty where all the test texts are used already.
    """
    analysis = plan.study.analysis
    of_methods = _explained(plan, run) | {_TESTED: analysis.faithfulness.instances}
    for name in plan.methods_of(run.dataset, run.model):
        if most := plan.methods[name].instances:
            of_methods[f"methods.{name}.instances"] = most
    of_reference = {} if analysis.reference is None else {"analysis.reference": analysis.reference}
    independent = test_texts // _ORDERS_OF_A_TRIPLE if design == "triples" else test_texts
    return Limits(
        advice=_raised(of_methods, test_texts),
        position=_raised(of_methods | of_reference, test_texts),
        model=_raised(_of_diagnostics(plan, run), independent),
    )


def _explained(plan: Plan, run: Run) -> dict[str, int]:
    """Return the key that sets how many of a dataset's texts are explained, with its value."""
    if own := plan.dataset(run.dataset).instances:
        return {f"datasets.{run.dataset}.instances": own}
    return {"explain.instances": plan.study.explain.instances}


def _of_diagnostics(plan: Plan, run: Run) -> dict[str, int]:
    """Return the keys that limit the texts of the diagnostics, with the count that each allows."""
    counts = {_TESTED: plan.study.analysis.faithfulness.instances}
    model = plan.model(run.model)
    if isinstance(model, Question) and model.has_answers:
        counts |= {key: max(count, _ANSWERED) for key, count in _explained(plan, run).items()}
    return counts


def _raised(counts: dict[str, int], available: int) -> list[str]:
    """Return each setting that must rise, for the least of them to double."""
    wanted = min(available, max(2 * min(counts.values()), _WORTH_TRYING))
    return [f"`{key}: {wanted}`" for key, count in counts.items() if count < wanted]
