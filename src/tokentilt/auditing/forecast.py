"""Whether an audit by token can judge its methods in time, and how long one by sentence would take."""

from collections.abc import Mapping, Sequence

from tokentilt.auditing.costs import NATURAL
from tokentilt.auditing.rounds import FOR_THE_REST, PRECISE
from tokentilt.auditing.state import AuditState
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.run import deletion
from tokentilt.run.clock import USUAL


def seconds_to_judge(
    engine: Engine, texts: Sequence[Features], methods: Mapping[str, Method], rate: float
) -> dict[str, float]:
    """Estimate, for each method, the seconds of an audit's budget that it takes to judge that method.

    That is the time to explain and test the first `PRECISE` texts, doubled for the shuffled control, plus the
    share reserved for the analysis and the report. `rate` is the model's seconds per token.
    """

    def tokens(method: Method, text: Features) -> float:
        """Return the tokens that go through the model to explain one text and to test its scores."""
        return (method.passes(text.size) + deletion.PASSES) * engine.backend.cost(text)

    return {
        name: 2 * rate * sum(tokens(method, text) for text in texts[:PRECISE]) / (1 - FOR_THE_REST)
        for name, method in methods.items()
    }


def warning(state: AuditState) -> str:
    """Return a warning that suggests `--unit sentence` if the budget is too small to judge all methods.

    Return "" if the budget is enough, or if the texts are too short, or are already explained by sentence.
    """
    if not state.suits_sentences:
        return ""
    engine = state.runners[NATURAL].engine
    clock = state.clock
    texts = state.texts[:PRECISE]
    rate = clock.seconds(USUAL, 1)
    needed = seconds_to_judge(engine, engine.read(texts), state.methods, rate)
    late = _over_budget(needed, clock.budget)
    if not late:
        return ""
    by_sentence = engine.with_options(unit="sentence", windows=None).read(texts)
    seconds = sum(seconds_to_judge(engine, by_sentence, state.methods, rate).values())
    return (
        "These texts are long. By token, judging all methods would take about "
        f"{clock.amount(sum(needed.values()))}, so {clock.amount(clock.budget)} will probably not do for "
        f"{', '.join(late)}. By sentence it would take about {clock.amount(seconds)}. For that, stop now, "
        f"and add --unit sentence {clock.flag(seconds)}."
    )


def _over_budget(seconds: Mapping[str, float], budget: float) -> list[str]:
    """Return the methods that no longer fit into `budget`, if they run from the cheapest up.

    `seconds` has each method's full cost. Only the half for the natural texts must fit.
    """
    late = []
    spent = 0.0
    for name in sorted(seconds, key=lambda name: seconds[name]):
        spent += seconds[name] / 2  # the other half is for the shuffled control
        if spent > budget:
            late.append(name)
    return late
