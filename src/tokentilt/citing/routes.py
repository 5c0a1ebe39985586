"""The two ways to cite: by the log-probabilities of an answer, or by the rate of an outcome in replies."""

from collections.abc import Iterator, Sequence

from tokentilt.citing import scored
from tokentilt.citing.sampled import rows as sampled
from tokentilt.citing.sampled.search import most_replies
from tokentilt.citing.tables import Rows
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.methods.greedy import Greedy
from tokentilt.run.lengths import lengths


def cite_document(engine: Engine, document: Document, name: str, method: Method, seed: int) -> Iterator[Rows]:
    """Yield the rows for one document, or nothing if the model cannot read it."""
    route = sampled if engine.traits.reads_replies else scored
    return route.cite_document(engine, document, name, method, seed)  # type: ignore[no-any-return]


def most_outputs(engine: Engine, documents: Sequence[Document], method: Method) -> float:
    """Return about how many outputs or replies it takes to cite all these documents."""
    of_the_search = most_replies if engine.traits.reads_replies else scored.most_outputs
    counts = [length.units for length in lengths(engine, documents)]
    proposing = 0 if isinstance(method, Greedy) else sum(map(method.passes, counts))
    return sum(map(of_the_search, counts)) + proposing
