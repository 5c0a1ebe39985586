"""Which of an assistant's turns is explained."""

from tokentilt.core.conversations import Outline, before_turn, outline_of, reply_in
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.outcomes import TOOL, Outcome


def at_turn(document: Document, turn: int | None, outcome: Outcome | None) -> Document:
    """Return a conversation up to the turn that is explained. Any other document is returned as it is.

    That is the message numbered `turn`. By default it is the assistant's first that has the outcome, or else
    its last. If the assistant has none, it is the reply that would come next.
    """
    outline = outline_of(document)
    if outline is None or outline.turn is not None:
        return document
    messages = outline.messages
    count = 1 + max((number for message in messages for number in message.numbers), default=-1)
    if turn is not None:
        place = _place_of_turn(document, outline, turn, count)
    else:
        own = [
            place
            for place, message in enumerate(messages)
            if message.role == "assistant" and message.numbers and place > 0  # a greeting rests on nothing
        ]
        chooses = outcome if outcome and outcome.rule != TOOL else None
        readings = [chooses and chooses.read(reply_in(document, messages[place])) for place in own]
        matching = [
            place
            for place, value in zip(own, readings, strict=True)
            if value is not None and value is not False
        ]
        place = matching[0] if matching else own[-1] if own else len(messages)
    cut = before_turn(document, place, messages[place].numbers[0] if place < len(messages) else count)
    if not cut.segments:
        raise InputError(
            f"Text {document.instance} has no text before the turn to explain. Give a later `turn`."
        )
    return cut


def _place_of_turn(document: Document, outline: Outline, turn: int, count: int) -> int:
    """Return the place in the outline of the assistant's message with this number, of `count` in the log."""
    messages = outline.messages
    number = turn + count if turn < 0 else turn
    if number == count and messages[-1].role != "assistant":
        return len(messages)
    own = {
        one: place
        for place, message in enumerate(messages)
        if message.role == "assistant"
        for one in message.numbers
    }
    if number not in own:
        nearest = sorted(sorted(own, key=lambda one: abs(one - number))[:3])
        others = f"The nearest are {', '.join(map(str, nearest))}." if nearest else "It has none."
        raise InputError(
            f"Text {document.instance} has {count} messages, and `turn` {turn} is not one of the "
            f"assistant's. {others} Count from 0, or leave `turn` out."
        )
    return own[number]
