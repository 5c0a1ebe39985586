"""The whole summary of `reliance`: the findings in order, and then the cautions."""

from tokentilt.core.escaping import inert
from tokentilt.relying.cautions import cautions, next_step
from tokentilt.relying.tables import RelianceTables
from tokentilt.relying.wording import Block, accuracy, comparison, flips, reliances, requests


def blocks(found: RelianceTables) -> list[Block]:
    """Return the paragraphs of the summary: each model's phrases, the accuracy, and the requests sent.

    With two models, their comparison comes first, since that is what the user asked for.
    """
    each = [block for model in found.metadata.models for block in reliances(found, model.name)]
    counts = [*map(Block, flips(found)), *map(Block, accuracy(found))]
    ordered = [*comparison(found), *counts, *each] if len(found.metadata.models) > 1 else [*each, *counts]
    return [*ordered, *map(Block, requests(found))]


def as_text(found: RelianceTables) -> str:
    """Return the summary of a `reliance` result as plain text: its results, warnings and the next step.

    Control characters from the user's texts are escaped, so that it is safe to print.
    """
    paragraphs = [
        "\n  ".join(inert(str(line)) for line in (headline, *details, example) if line)
        for headline, details, example in blocks(found)
    ]
    closing = [*cautions(found), *next_step(found)]
    return "\n\n".join([*paragraphs, *map(inert, closing)])
