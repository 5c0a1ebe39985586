"""What comes before the work on a served model: the trial, and the count of the requests ahead."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from tokentilt.core.errors import InputError
from tokentilt.core.progress import Show, say
from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.run.lengths import lengths
from tokentilt.tasks.served import Served

_MEASURED = 200  # texts, for the mean length of a request


def try_server(engine: Engine, first_texts: Sequence[Text], note: Show) -> None:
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


def requests_to_explain(engine: Engine, texts: Sequence[Text], methods: Mapping[str, Method]) -> float:
    """The methods share their answers, and a text has only so many subsets."""
    requests = 0.0
    for number, length in enumerate(lengths(engine, texts)):
        due = [method for method in methods.values() if number < (method.instances or len(texts))]
        if due:
            requests += min(1 + sum(one.passes(length.units) for one in due), 2.0 ** min(length.units, 30))
    return requests


def announce(
    engine: Engine, texts: Sequence[Text], requests: float, needed: float = 0, show: Show = say
) -> None:
    """Say what the whole work will take. A limit below what is `needed` of it is refused at once."""
    task = engine.task
    assert isinstance(task, Served)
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
