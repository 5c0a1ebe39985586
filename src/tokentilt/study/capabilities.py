"""What a study's model will be unable to give to methods, as far as its settings tell."""

from tokentilt.config.models import BiLSTM, Function, Served, Transformer
from tokentilt.tasks import function, served
from tokentilt.tasks.base import NO_ANSWER, NO_LAYERS, PASS_FOR_EACH_CLASS, SEVERAL_QUERIES, UNIFORM, Need


def lacks(spec: Transformer | BiLSTM | Function | Served, need: Need) -> str | None:
    if isinstance(spec, Function):
        return function.Function.lacks(need)
    if isinstance(spec, Served):
        return served.Served.lacks(need)
    if isinstance(spec, Transformer) and spec.has_answers:
        return SEVERAL_QUERIES if need == "transformer" else None
    if need == "answer":
        return NO_ANSWER
    if need not in ("attention", "transformer"):
        return None
    if isinstance(spec, BiLSTM) and need == "transformer":
        return NO_LAYERS
    if isinstance(spec, Transformer) and spec.hypothesis:
        return PASS_FOR_EACH_CLASS
    return UNIFORM if spec.attention == "uniform" else None
