"""What is traced in conversations by default, and what the user is told of their turns."""

from collections.abc import Sequence

from tokentilt.config.request import ModelRequest
from tokentilt.core.conversations import LOGGED_REPLY, is_conversation, outline_of
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.outcomes import TOOL


def with_logged_turns(request: ModelRequest, documents: Sequence[Document]) -> ModelRequest:
    """Return the request of `cite` on conversations, set to trace the logged turns by default.

    Tool calls are traced as outcomes, and texts as given answers. If no turn is logged, the model writes one.
    """
    is_chosen = request.outcome or request.answer
    if is_chosen or not (request.by_statement and all(map(is_conversation, documents))):
        return request
    logged = {
        one.instance: outline.logged for one in documents if (outline := outline_of(request.as_asked(one)))
    }
    tools = {
        instance: sorted({call.name for call in reply.tool_calls})
        for instance, reply in logged.items()
        if reply and reply.tool_calls
    }
    for instance, names in tools.items():
        if len(names) > 1 or len(tools) < len(documents):
            others = "" if len(names) > 1 else ", and that of another text calls no tool"
            raise InputError(
                f"The explained turn of text {instance} calls {' and '.join(names)}{others}. Say what counts "
                f"with --outcome (`outcome` in Python), such as {TOOL}{names[-1]}."
            )
    if tools:
        return request.model_copy(update={"outcome": TOOL})
    if all(reply and reply.text for reply in logged.values()):
        return request.model_copy(update={"generate": False, "answer": LOGGED_REPLY})
    return request


def notes_on_turns(request: ModelRequest, logs: Sequence[Document]) -> list[Note]:
    """Return notes on which turn of each whole log is explained, and on logs that lack the outcome."""
    cut = {log.instance: outline for log in logs if (outline := outline_of(request.as_asked(log)))}
    notes = []
    if not request.by_statement:  # `cite` shows each turn
        notes.append(Note("explained_turns", turns=[[instance, one.turn] for instance, one in cut.items()]))
    if request.turn is None and request.outcome not in (None, TOOL):
        readings = [request.reading.read(one.logged) for one in cut.values() if one.logged]
        if lacking := sum(value is None or value is False for value in readings):
            messages = [
                message for outline in map(outline_of, logs) if outline for message in outline.messages
            ]
            tools = sorted({call.name for message in messages for call in message.calls})
            notes.append(Note("outcome_not_logged", count=lacking, total=len(logs), tools=tools))
    return notes
