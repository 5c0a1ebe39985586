"""A tokenizer's chat template around one message and any system message."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Any

from tokentilt.core.errors import InputError, first_line
from tokentilt.core.slots import Message, Span
from tokentilt.models.encoding import special_tokens

# Characters for private use, which stand for the user's message and for the system message.
_PLACE = "\ue000"
_SYSTEM_PLACE = "\ue001"
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")
_END_OF_THOUGHT = "\n</think>\n\n"
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def _with_date(template: str, day: date) -> str:
    """Return the template with each call for today's date replaced by that day's."""
    return _TODAY.sub(lambda call: repr(day.strftime(call[2])), template)


class Chat:
    """`replies` says whether the model's own turn is opened after the message."""

    def __init__(self, tokenizer: Any, system: str | None, day: str, replies: bool) -> None:
        self._tokenizer = tokenizer
        self._replies = replies
        self._template = _with_date(tokenizer.get_chat_template(), date.fromisoformat(day))
        self._frame = lru_cache(256)(self._render_frame)
        self._before, after = self._frame(system)
        lead = self._before_reply(system) if replies else ""
        self._opening = lead.rstrip(" ")
        self.ends_with_message = not (after or lead)  # then the reply goes on as from a plain prompt
        self.space_before_reply = lead[len(self._opening) :]

    def _render_frame(self, system: str | None) -> tuple[str, str]:
        """Return what the template writes before the user's message, and what after it."""
        frame = self._render(system, _PLACE)
        if _PLACE not in frame or frame.count(_PLACE) > 1 + (system or "").count(_PLACE):
            raise InputError("The chat template drops or repeats the text. Pass --no-chat-template.")
        if system and system.strip() not in frame:
            raise InputError("The chat template drops the `system` message. Put it at the start of `prompt`.")
        before, _, after = frame.rpartition(_PLACE)
        return before, after

    def _before_reply(self, system: str | None) -> str:
        """Return what the template puts between the prompt and a reply. An open thought is closed."""
        asked = _PLACE.join(self._frame(system))
        if _OPEN_THOUGHT.search(asked):
            return _END_OF_THOUGHT
        with suppress(InputError):  # some templates can only ask
            answered = self._render(system, _PLACE, reply=_PLACE)
            if answered.startswith(asked) and _PLACE in answered[len(asked) :]:
                return answered[len(asked) :].partition(_PLACE)[0]
        return ""

    def _render(self, system: str | None, message: str, reply: str | None = None) -> str:
        """Apply the template to the turns that are given."""
        contents = {"system": system, "user": message, "assistant": reply}
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    [{"role": role, "content": said} for role, said in contents.items() if said is not None],
                    tokenize=False,
                    add_generation_prompt=self._replies and reply is None,
                    enable_thinking=False,
                    chat_template=self._template,
                )
            )
        except Exception as error:  # a template may raise anything
            remedy = (
                "Pass --no-chat-template." if system is None else "Put `system` at the start of `prompt`."
            )
            raise InputError(f"The chat template fails ({first_line(error)}). {remedy}") from error

    def is_applied_to(self, prompt: str) -> bool:
        """Return whether a prompt has been through this template already: it opens with the same token."""
        opening = [token for token in special_tokens(self._tokenizer) if self._before.startswith(token)]
        return any(token and prompt.startswith(token) for token in opening)

    def apply(self, system: Message | None, user: Message) -> Message:
        """Return the whole string that the model gets, and where the values of the slots stand in it."""
        system_string = None if system is None else system.string
        before, after = self._frame(system_string)
        whole = self._render(system_string, user.string)
        kept = whole[len(before) : len(whole) - len(after)] if user.string.strip() else ""
        if user.string.strip() and (not whole.startswith(before) or kept.strip() != user.string.strip()):
            raise InputError(
                f"The chat template changes the message {user.string!r:.60}, so the text cannot be found in "
                "it. Write the template's parts into `prompt`, and pass --no-chat-template."
            )
        spans = _moved(user, kept, len(before))
        if system and system.spans:
            spans = self._spans_of_system(system, whole) + spans
        return Message(whole + self._opening, spans)

    def _spans_of_system(self, system: Message, whole: str) -> list[Span]:
        """Return where the values of the system message's slots stand in the whole string."""
        start = self._frame(_SYSTEM_PLACE)[0].find(_SYSTEM_PLACE)
        for kept in (system.string, system.string.strip()):
            if start >= 0 and whole.startswith(kept, start):
                return _moved(system, kept, start)
        raise InputError("The chat template moves the `system` message. Put it at the start of `prompt`.")


def _moved(message: Message, kept: str, start: int) -> list[Span]:
    """Return a message's spans within the whole string, which has `kept` of it from `start` on.

    A template may trim the white space around a message.
    """
    trimmed = _leading_space(message.string) - _leading_space(kept) if kept else 0
    shift = start - trimmed

    def moved(place: int) -> int:
        return min(max(place + shift, start), start + len(kept))

    return [Span(span.name, moved(span.start), moved(span.end), span.start + shift) for span in message.spans]


def _leading_space(string: str) -> int:
    return len(string) - len(string.lstrip())
