"""A tokenizer's chat template around one message and any system message, or a whole conversation."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Any

from tokentilt.core.errors import InputError, first_line
from tokentilt.core.replies import THOUGHT_END, THOUGHT_START
from tokentilt.core.slots import Message, Span
from tokentilt.models.encoding import special_tokens

# Characters for private use, which stand for the user's message and for the system message.
_PLACE = "\ue000"
_SYSTEM_PLACE = "\ue001"
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")
END_OF_THOUGHT = "\n</think>\n\n"
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def _with_date(template: str, day: date) -> str:
    """Return a chat template with each `strftime_now(...)` call replaced by `day`, in that format."""
    return _TODAY.sub(lambda call: repr(day.strftime(call[2])), template)


class Chat:
    """`replies` says whether the model's own turn is opened after the message."""

    def __init__(self, tokenizer: Any, system: str | None, day: str, replies: bool, may_think: bool) -> None:
        """Render the tokenizer's chat template once, to find what it writes around the user's message.

        `system` is the system message, if any. `day` is the ISO date that the template gets as today's.
        `replies` says whether the assistant's turn is opened after the message. Unless the model
        `may_think`, any thought is closed at once.
        """
        self._tokenizer = tokenizer
        self._replies = replies
        self._template = _with_date(tokenizer.get_chat_template(), date.fromisoformat(day))
        has_thoughts = may_think and (THOUGHT_START in self._template or THOUGHT_END in self._template)
        self._switches = {} if has_thoughts else {"enable_thinking": False}
        self._frame = lru_cache(256)(self._render_frame)  # the text before and after the user's message
        self._before, after = self._frame(system)
        self.thinks = has_thoughts and THOUGHT_END not in after  # whether a reply may begin with a thought
        self.opens_thought = bool(_OPEN_THOUGHT.search(after))
        # What precedes the reply's first word. Its trailing spaces are tokenised with the reply, so only the
        # rest (`_opening`) is appended to the prompt.
        lead = self._before_reply(system) if replies and not self.thinks else ""
        self._opening = lead.rstrip(" ")
        self.ends_with_message = not (after or lead)  # true if the template writes nothing after the message
        self.space_before_reply = lead[len(self._opening) :]
        self.end_of_turn = self._end_of_turn(system) if replies else None  # a token's id

    def _render_frame(self, system: str | None) -> tuple[str, str]:
        """Return the text that the chat template writes before the user's message, and the text after it.

        Raise an error if the template drops or repeats the user's message, or drops the `system` message.
        """
        frame = self._render(system, _PLACE)  # a placeholder character stands for the message
        if _PLACE not in frame or frame.count(_PLACE) > 1 + (system or "").count(_PLACE):
            raise InputError("The chat template drops or repeats the text. Pass --no-chat-template.")
        if system and system.strip() not in frame:
            raise InputError("The chat template drops the `system` message. Put it at the start of `prompt`.")
        before, _, after = frame.rpartition(_PLACE)
        return before, after

    def _before_reply(self, system: str | None) -> str:
        """Return the text that must come between the rendered prompt and the first word of a reply.

        It is found by rendering the chat again with a placeholder reply, and is often empty. If the prompt
        ends in an open `<think>` tag, it is the closing tag.
        """
        if self.opens_thought:
            return END_OF_THOUGHT
        asked = _PLACE.join(self._frame(system))  # the prompt, with a placeholder for the message
        with suppress(InputError):  # some templates fail on an assistant's turn
            answered = self._render(system, _PLACE, reply=_PLACE)
            if answered.startswith(asked) and _PLACE in answered[len(asked) :]:
                return answered[len(asked) :].partition(_PLACE)[0]
        return ""

    def _end_of_turn(self, system: str | None) -> int | None:
        """Return the id of the special token that the template writes after a reply, if it writes one."""
        with suppress(InputError):  # some templates fail on an assistant's turn
            _, is_replied, after = self._render(system, "a", reply=_PLACE).rpartition(_PLACE)
            for token in sorted(special_tokens(self._tokenizer), key=len, reverse=True):
                if is_replied and token.strip() and after.lstrip().startswith(token):
                    return int(self._tokenizer.convert_tokens_to_ids(token))
        return None

    def _render(self, system: str | None, message: str, reply: str | None = None) -> str:
        """Return the chat template applied to the system message, user's message and reply, skipping None."""
        contents = {"system": system, "user": message, "assistant": reply}
        messages = [
            {"role": role, "content": content} for role, content in contents.items() if content is not None
        ]
        remedy = "Pass --no-chat-template." if system is None else "Put `system` at the start of `prompt`."
        return self._render_messages(messages, self._replies and reply is None, remedy)

    def _render_messages(self, messages: list[Any], opens_reply: bool, remedy: str, tools: Any = None) -> str:
        """Return the chat template applied to some messages. `remedy` ends the error if that fails."""
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages,
                    tools=tools,
                    tokenize=False,
                    add_generation_prompt=opens_reply,
                    chat_template=self._template,
                    **self._switches,
                )
            )
        except Exception as error:  # a template may raise anything
            raise InputError(f"The chat template fails ({first_line(error)}). {remedy}") from error

    def apply_to_conversation(self, messages: list[Any], tools: list[Any]) -> str:
        """Return a whole conversation as the model reads it, up to the first word of its next reply."""
        remedy = "Choose a model whose template takes this conversation."
        return self._render_messages(messages, True, remedy, tools or None) + self._opening

    def is_applied_to(self, prompt: str) -> bool:
        """Return whether a prompt is already in chat format: it starts with the template's opening token."""
        opening = [token for token in special_tokens(self._tokenizer) if self._before.startswith(token)]
        return any(token and prompt.startswith(token) for token in opening)

    def apply(self, system: Message | None, user: Message) -> Message:
        """Apply the chat template, and return the resulting string with the spans of the slots' values.

        Raise an error if the template changes the user's message by more than trimming white space.
        """
        system_string = None if system is None else system.string
        before, after = self._frame(system_string)
        whole = self._render(system_string, user.string)
        # The user's message as it appears in the result, perhaps trimmed.
        kept = whole[len(before) : len(whole) - len(after)] if user.string.strip() else ""
        if user.string.strip() and (not whole.startswith(before) or kept.strip() != user.string.strip()):
            raise InputError(
                f"The chat template changes the message {user.string!r:.60}, so the text cannot be found in "
                "it. Write the template's parts into `prompt`, and pass --no-chat-template."
            )
        spans = _shifted_spans(user, kept, len(before))
        if system and system.spans:
            spans = self._spans_of_system(system, whole) + spans
        return Message(whole + self._opening, spans)

    def _spans_of_system(self, system: Message, whole: str) -> list[Span]:
        """Return the spans of the system message's slots within `whole`, the fully rendered chat."""
        # Render a placeholder as the system message, to find where the template puts it.
        start = self._frame(_SYSTEM_PLACE)[0].find(_SYSTEM_PLACE)
        for kept in (system.string, system.string.strip()):  # the template may have trimmed it
            if start >= 0 and whole.startswith(kept, start):
                return _shifted_spans(system, kept, start)
        raise InputError("The chat template moves the `system` message. Put it at the start of `prompt`.")


def _shifted_spans(message: Message, kept: str, start: int) -> list[Span]:
    """Convert a message's spans to offsets in the rendered chat, where the message begins at `start`.

    `kept` is the message as it appears there: a template may trim the white space around it. The spans are
    clipped to that part.
    """
    trimmed = _leading_space(message.string) - _leading_space(kept) if kept else 0
    shift = start - trimmed

    def moved(place: int) -> int:
        """Return the offset in the rendered chat for an offset in the message, clipped to `kept`."""
        return min(max(place + shift, start), start + len(kept))

    return [Span(span.name, moved(span.start), moved(span.end), span.start + shift) for span in message.spans]


def _leading_space(string: str) -> int:
    """Return the number of white space characters at the start of a string."""
    return len(string) - len(string.lstrip())
