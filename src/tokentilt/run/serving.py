"""What comes before the work on a served model: the trial, and the count of the requests ahead."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, cast

from tokentilt.backends.base import ServedBackend
from tokentilt.config.serving import MOST_WITHOUT_LIMIT
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import ShowNote
from tokentilt.core.progress import Show, say
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.models.server import Server
from tokentilt.run.lengths import lengths
from tokentilt.run.noise import is_rough
from tokentilt.run.removal import MOST_WORDS

_WITH_RETRIES = 1.05  # times the estimate, in the limit that is suggested
_MEASURED = 200  # texts, for the mean length of a request


def try_server(engine: Engine, first_documents: Sequence[Document], show_note: ShowNote) -> None:
    """Send the first documents to a served model as a trial, which fails if it cannot do the work.

    The outputs are cached, and `show_note` gets any notes on the replies.
    """
    backend = cast(ServedBackend, engine.backend)
    say(f"Texts go to {backend.server.address}, to the model {backend.server.name}.")
    # Of a long text that is read in windows, only the first window is sent.
    first_inputs = (text.whole_inputs()[0] for text in engine.encode(first_documents))
    inputs: dict[bytes, Any] = {backend.to_bytes(one): one for one in first_inputs}
    (outputs, remarks), seconds = engine.evaluator.timed(lambda: backend.trial(list(inputs.values())))
    engine.cache.keep(inputs, outputs, seconds)
    for remark in remarks:
        show_note(remark)


def requests_to_explain(
    engine: Engine, documents: Sequence[Document], methods: Mapping[str, Method], removals: float = 0
) -> float:
    """Estimate the most requests to a server that these methods take on these documents.

    `removals` more are counted for each explanation, for its evidence.
    The methods share one cache, so a text of n units never takes more than its 2**n masks.
    """
    # Finding out takes a few requests, so only where it changes the estimate.
    may_take_more = any(method.passes_if_rough(1) != method.passes(1) for method in methods.values())
    takes_more = may_take_more and is_rough(engine, documents)
    requests = 0.0
    for number, length in enumerate(lengths(engine, documents)):
        explaining = [method for method in methods.values() if number < (method.instances or len(documents))]
        if explaining:
            costs = [method.passes_if_rough if takes_more else method.passes for method in explaining]
            passes = 1 + sum(cost(length.units) for cost in costs)  # 1 for the whole text
            subsets = 2.0 ** min(length.units, 30)
            requests += min(passes, subsets) + min(
                removals, length.units + max(0, removals - MOST_WORDS)
            ) * len(explaining)
            requests += max(method.repeats for method in explaining)
    return requests


def announce(
    engine: Engine, documents: Sequence[Document], outputs: float, fewest_outputs: float = 0, show: Show = say
) -> None:
    """Show how many requests and tokens the work will take, and check that the server's limit allows it.

    `outputs` is the estimate for the whole work, and `fewest_outputs` are those that give any result. An
    output may take several requests. Raise an error if --max-requests cannot pay for the fewest, or if much
    work would go to a remote server with no limit set.
    """
    backend = cast(ServedBackend, engine.backend)
    requests = max(outputs, fewest_outputs) * backend.server.most_per_output
    needed = fewest_outputs * backend.server.fewest_per_output
    require_limit(backend.server, requests)
    limit = backend.server.options.max_requests
    tokens = requests * fmean(backend.prompt_tokens(document) for document in documents[:_MEASURED])
    rounded_tokens = float(f"{tokens:.2g}")
    amount = (
        f"The work needs up to about {requests:,.0f} requests, with {rounded_tokens:,.0f} "
        f"tokens of input in all, and {backend.output_length}."
    )
    allowed = f" --max-requests (`max_requests`) allows {limit:,}." if limit else ""
    if limit and round(needed) > limit:
        if fewest_outputs == outputs:
            remedy = "or ask for less work"
        else:
            remedy = (
                f"to {fewest_outputs * backend.server.most_per_output:,.0f} for a first look at one method"
            )
        raise InputError(f"{amount}{allowed} Raise it, {remedy}.")
    show(f"{amount}{allowed} Sent so far: {backend.server.sent:,}.")


def require_limit(server: Server, requests: float) -> None:
    """Raise an error if many `requests` would go to a remote server and the user has set no limit.

    Requests may cost money. The message suggests a limit that covers the work, with a margin for retries.
    """
    if server.needs_limit and round(requests) > MOST_WITHOUT_LIMIT:
        enough = 100 * math.ceil((server.sent + requests * _WITH_RETRIES) / 100)
        raise InputError(
            f"The work needs up to about {requests:,.0f} requests to {server.address}, which may cost "
            f"money. Over {MOST_WITHOUT_LIMIT:,} need a limit: give --max-requests {enough} for all of it "
            "(`max_requests` in a study or in Python), or ask for less work."
        )


def say_requests_sent(server: Server) -> None:
    """Print how many requests this run has sent, and the total with earlier runs in the same folder."""
    earlier = server.counter.sent_by_earlier_runs
    line = f"Requests sent to {server.address}: {server.sent - earlier:,}."
    say(f"{line} With earlier runs: {server.sent:,}." if earlier else line)
