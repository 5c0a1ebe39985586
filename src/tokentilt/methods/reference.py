"""The method that stands for the model's own dependence on each token, against which a skew is judged.

It is a Shapley estimate whose masks treat all positions alike. Occlusion would not do: it has a lean
of its own, since it hides one token of an otherwise whole text.
"""

from tokentilt.methods.base import Method
from tokentilt.methods.shapley import QuickShap

REFERENCE = "(reference)"  # its name beside other methods, none of which can have this one


def reference_method(target: str | None) -> Method:
    return QuickShap.parse({"target": target})
