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
    """For each method: its comparison, and as much again for its probe. `rate` is a token's seconds."""

    def tokens(method: Method, text: Features) -> float:
        return (method.passes(text.size) + deletion.PASSES) * engine.backend.cost(text)

    return {
        name: 2 * rate * sum(tokens(method, text) for text in texts[:PRECISE]) / (1 - FOR_THE_REST)
        for name, method in methods.items()
    }


def warning(state: AuditState) -> str:
    engine, clock = state.runners[NATURAL].engine, state.clock
    if not state.suits_sentences:
        return ""
    by_sentence = engine.with_options(unit="sentence", windows=None).read(state.texts[:PRECISE])
    needed, needed_by_sentence = (
        seconds_to_judge(engine, texts, state.methods, clock.seconds(USUAL, 1))
        for texts in (engine.read(state.texts[:PRECISE]), by_sentence)
    )
    if not (late := _beyond(needed, clock.budget)):
        return ""
    seconds = sum(needed_by_sentence.values())
    return (
        "These texts are long. By token, judging all methods would take about "
        f"{clock.amount(sum(needed.values()))}, so {clock.amount(clock.budget)} will probably not do for "
        f"{', '.join(late)}. By sentence it would take about {clock.amount(seconds)}. For that, stop now, "
        f"and add --unit sentence {clock.flag(seconds)}."
    )


def _beyond(seconds: Mapping[str, float], budget: float) -> list[str]:
    """The methods whose comparison no longer fits, if the cheapest go first."""
    names = sorted(seconds, key=lambda name: seconds[name])
    return [
        name for rank, name in enumerate(names, 1) if sum(seconds[one] for one in names[:rank]) / 2 > budget
    ]
