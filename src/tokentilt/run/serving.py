"""What comes before the work on a served model: the trial, and the count of the requests ahead."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from tokentilt.config.serving import MOST_WITHOUT_LIMIT
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Show, say
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.models.server import Server
from tokentilt.run.lengths import lengths
from tokentilt.tasks.served import Served

_WITH_RETRIES = 1.05  # times the estimate, in the limit that is suggested
_MEASURED = 200  # texts, for the mean length of a request


def try_server(engine: Engine, first_texts: Sequence[Document], note: Show) -> None:
    """The engine's memory keeps the answers."""
    task = engine.task
    assert isinstance(task, Served)
    say(f"Texts go to {task.server.address}, to the model {task.server.name}.")
    inputs = {
        next(iter(task.inputs((tokens.ids[None], tokens.type_ids)))): tokens
        for tokens in (engine.inputs_of(text)[0] for text in engine.encode(first_texts))
    }
    (logits, remarks), seconds = engine.timed(lambda: task.trial(list(inputs.values())))
    engine.memory.keep(inputs, logits, seconds)
    for remark in remarks:
        note(remark)


def requests_to_explain(engine: Engine, texts: Sequence[Document], methods: Mapping[str, Method]) -> float:
    """The methods share their answers, and a text has only so many subsets."""
    requests = 0.0
    for number, length in enumerate(lengths(engine, texts)):
        due = [method for method in methods.values() if number < (method.instances or len(texts))]
        if due:
            requests += min(1 + sum(one.passes(length.units) for one in due), 2.0 ** min(length.units, 30))
    return requests


def announce(
    engine: Engine, texts: Sequence[Document], requests: float, needed: float = 0, show: Show = say
) -> None:
    """Say what the whole work will take. A limit below what is `needed` of it is refused at once.

    So is much work with no limit, beyond loopback.
    """
    task = engine.task
    assert isinstance(task, Served)
    require_limit(task.server, max(requests, needed))
    limit = task.server.options.max_requests
    tokens = requests * fmean(task.prompt_tokens(text) for text in texts[:_MEASURED])
    amount = (
        f"The whole work takes up to about {requests:,.0f} requests, with {float(f'{tokens:.2g}'):,.0f} "
        "tokens of input in all, and one token of output each."
    )
    allowed = f" --max-requests (`max_requests`) allows {limit:,}." if limit else ""
    if limit and round(needed) > limit:
        remedy = (
            "or ask for less work"
            if needed == requests
            else f"to {needed:,.0f} for a first look at one method"
        )
        raise InputError(f"{amount}{allowed} Raise it, {remedy}.")
    show(f"{amount}{allowed} Sent so far: {task.server.sent:,}.")


def require_limit(server: Server, requests: float) -> None:
    """Refuse much work on a server beyond loopback, unless the user has said how much it may take."""
    if server.needs_limit and round(requests) > MOST_WITHOUT_LIMIT:
        enough = 100 * math.ceil((server.sent + requests * _WITH_RETRIES) / 100)
        raise InputError(
            f"The whole work takes up to about {requests:,.0f} requests to {server.address}, which may cost "
            f"money. Over {MOST_WITHOUT_LIMIT:,} need a limit: give --max-requests {enough} for all of it "
            "(`max_requests` in a study or in Python), or ask for less work."
        )


def say_requests_sent(server: Server) -> None:
    """Say what this run has cost, and what the runs before it in the same folder have."""
    earlier = server.tally.sent_by_earlier_runs
    line = f"Requests sent to {server.address}: {server.sent - earlier:,}."
    say(f"{line} With earlier runs: {server.sent:,}." if earlier else line)
