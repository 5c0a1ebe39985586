"""What a study's model will be unable to give to methods, as far as its settings tell."""

from tokentilt.backends.base import (
    A_FUNCTION,
    A_SERVER,
    A_WRITER,
    NO_LAYERS,
    PASS_FOR_EACH_CLASS,
    PASS_FOR_EACH_TEXT,
    UNIFORM,
    Need,
    lacks_without_network,
)
from tokentilt.config.models import BiLSTM, Function, Served, Transformer
from tokentilt.targets.base import NO_ANSWER, SEVERAL_QUERIES


def lacks(spec: Transformer | BiLSTM | Function | Served, need: Need) -> str | None:
    """Return why a study's model cannot provide what a method needs, judging only by its settings.

    `need` is, for example, gradients, attention weights or a generated answer. Return None if the settings
    show no obstacle. The model is not loaded here.
    """
    if isinstance(spec, Transformer) and spec.has_answers:
        return SEVERAL_QUERIES if need == "transformer" else None
    if need == "answer":
        return None if isinstance(spec, Served) and spec.has_answers else NO_ANSWER
    if isinstance(spec, Transformer) and spec.outcome:
        return lacks_without_network(A_WRITER, need)
    if isinstance(spec, Function | Served):
        return lacks_without_network(A_FUNCTION if isinstance(spec, Function) else A_SERVER, need)
    if need not in ("attention", "transformer"):
        return None
    if isinstance(spec, BiLSTM) and need == "transformer":
        return NO_LAYERS
    if isinstance(spec, Transformer) and spec.task:
        return PASS_FOR_EACH_TEXT
    if isinstance(spec, Transformer) and spec.hypothesis:
        return PASS_FOR_EACH_CLASS
    return UNIFORM if spec.attention == "uniform" else None
