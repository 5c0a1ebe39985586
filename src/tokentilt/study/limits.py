"""Which keys of a study limit the texts behind each claim, so that a next step can name them."""

from tokentilt.config.question import Question
from tokentilt.core.cells import Run
from tokentilt.store.metadata import Limits
from tokentilt.study.plan import Plan

_TESTED = "analysis.faithfulness.instances"
_ANSWERED = 96  # texts whose answers the diagnostics may have written, however few are explained
_WORTH_TRYING = 96  # texts. A next step asks for no fewer
_ORDERS_OF_A_TRIPLE = 6


def diagnosed(plan: Plan, run: Run) -> int:
    """Return how many independent texts a run's diagnostics may use: the lowest of the study's limits."""
    return min(_limits_on_diagnostics(plan, run).values())


def limits(plan: Plan, run: Run, test_texts: int, design: str) -> Limits:
    """Return the settings that a user should raise to test a run on more texts, as in "`setting: 200`".

    There is one list for the advice on methods, one for the test of position bias, and one for the other
    diagnostics of the model. A list is empty if all `test_texts` of the dataset are used already. In the
    design "triples", the six orders of three sentences count as one text for the diagnostics.
    """
    analysis = plan.study.analysis
    of_methods = _explained_texts_setting(plan, run) | {_TESTED: analysis.faithfulness.instances}
    for name in plan.methods_of(run.dataset, run.model):
        if most := plan.methods[name].instances:
            of_methods[f"methods.{name}.instances"] = most
    of_reference = {} if analysis.reference is None else {"analysis.reference": analysis.reference}
    independent = test_texts // _ORDERS_OF_A_TRIPLE if design == "triples" else test_texts
    return Limits(
        advice=_suggest_higher_limits(of_methods, test_texts),
        position=_suggest_higher_limits(of_methods | of_reference, test_texts),
        model=_suggest_higher_limits(_limits_on_diagnostics(plan, run), independent),
    )


def _explained_texts_setting(plan: Plan, run: Run) -> dict[str, int]:
    """Return {setting name: value} for the setting that decides how many of a run's texts are explained."""
    if own := plan.dataset(run.dataset).instances:
        return {f"datasets.{run.dataset}.instances": own}
    return {"explain.instances": plan.study.explain.instances}


def _limits_on_diagnostics(plan: Plan, run: Run) -> dict[str, int]:
    """Return the names of the settings that limit the diagnostics' texts, with the count that each allows.

    For a model that writes answers, the number of explained texts is a limit too, but it never allows fewer
    texts than `_ANSWERED`.
    """
    counts = {_TESTED: plan.study.analysis.faithfulness.instances}
    model = plan.model(run.model)
    if isinstance(model, Question) and model.has_answers:
        counts |= {key: max(count, _ANSWERED) for key, count in _explained_texts_setting(plan, run).items()}
    return counts


def _suggest_higher_limits(counts: dict[str, int], available: int) -> list[str]:
    """Return suggestions such as "`explain.instances: 200`" that would double the number of texts in use.

    `counts` maps settings to their values, of which the lowest is the limit now. The new limit is twice that,
    but at least `_WORTH_TRYING` and at most the `available` texts. Each setting below it is listed.
    """
    wanted = min(available, max(2 * min(counts.values()), _WORTH_TRYING))
    return [f"`{key}: {wanted}`" for key, count in counts.items() if count < wanted]
