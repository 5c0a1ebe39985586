"""The whole summary of `reliance`: the findings in order, and then the cautions."""

from tokentilt.core.escaping import inert
from tokentilt.relying.cautions import cautions, next_step
from tokentilt.relying.tables import RelianceTables
from tokentilt.relying.wording import Block, accuracy, comparison, flips, reliances, requests


def blocks(found: RelianceTables) -> list[Block]:
    """Return the findings in order. A comparison of two models is what was asked for, so it comes first."""
    each = [block for model in found.metadata.models for block in reliances(found, model.name)]
    counts = [*map(Block, flips(found)), *map(Block, accuracy(found))]
    ordered = [*comparison(found), *counts, *each] if len(found.metadata.models) > 1 else [*each, *counts]
    return [*ordered, *map(Block, requests(found))]


def as_text(found: RelianceTables) -> str:
    """Return the summary as plain text: the findings, the cautions and the next step."""
    paragraphs = [
        "\n  ".join(inert(str(line)) for line in (headline, *details, example) if line)
        for headline, details, example in blocks(found)
    ]
    closing = [*cautions(found), *next_step(found)]
    return "\n\n".join([*paragraphs, *map(inert, closing)])
