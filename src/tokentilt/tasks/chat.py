"""A tokenizer's chat template around one message."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

from tokentilt.core.errors import InputError, first_line
from tokentilt.models.encoding import special_tokens

_PLACE = "\ue000"  # a character for private use, which stands for a message
_OPEN_THOUGHT, _CLOSING = re.compile(r"<think>\s*\Z"), "\n</think>\n\n"
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def _with_date(template: str, day: date) -> str:
    """A template can be given no function in place of transformers' own, so each call becomes its result."""
    return _TODAY.sub(lambda call: repr(day.strftime(call[2])), template)


class Chat:
    """`replies` says whether the model's own turn is opened after the message."""

    def __init__(self, tokenizer: Any, system: str | None, day: str, replies: bool) -> None:
        self._tokenizer, self._replies = tokenizer, replies
        self._template = _with_date(tokenizer.get_chat_template(), date.fromisoformat(day))
        self._system = [] if system is None else [{"role": "system", "content": system}]
        frame = self._rendered(_PLACE)
        if frame.count(_PLACE) != 1:
            raise InputError("The chat template drops or repeats the text. Pass --no-chat-template.")
        if system and system.strip() not in frame:
            raise InputError("The chat template drops the `system` message. Put it at the start of `prompt`.")
        self._before, self._after = frame.split(_PLACE)
        lead = self._before_reply(frame) if replies else ""
        self._opening = lead.rstrip(" ")
        self.ends_with_message = not (self._after or lead)  # then the reply goes on as from a plain prompt
        self.space_before_reply = lead[len(self._opening) :]

    def _before_reply(self, asked: str) -> str:
        """What the template puts between the prompt and a reply. The answer is read after any thought."""
        if _OPEN_THOUGHT.search(asked):
            return _CLOSING
        with suppress(InputError):  # some templates can only ask
            answered = self._rendered(_PLACE, reply=_PLACE)
            if answered.startswith(asked) and _PLACE in answered[len(asked) :]:
                return answered[len(asked) :].partition(_PLACE)[0]
        return ""

    def _rendered(self, message: str, reply: str | None = None) -> str:
        turns = [*self._system, {"role": "user", "content": message}]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    turns if reply is None else [*turns, {"role": "assistant", "content": reply}],
                    tokenize=False,
                    add_generation_prompt=self._replies and reply is None,
                    enable_thinking=False,
                    chat_template=self._template,
                )
            )
        except Exception as error:  # a template may raise anything
            remedy = "Put `system` at the start of `prompt`." if self._system else "Pass --no-chat-template."
            raise InputError(f"The chat template fails ({first_line(error)}). {remedy}") from error

    def holds(self, prompt: str) -> bool:
        """Whether a prompt has been through this template already: it opens with the same special token."""
        opening = [token for token in special_tokens(self._tokenizer) if self._before.startswith(token)]
        return any(token and prompt.startswith(token) for token in opening)

    def around(self, message: str) -> tuple[str, int, range]:
        """The whole string; where the message would start in it; and the places of what is left of that.

        A template may trim the white space around its message.
        """
        whole, start = self._rendered(message), len(self._before)
        kept = whole[start : len(whole) - len(self._after)]
        if not message.strip():
            return whole + self._opening, start, range(start, start)
        if not whole.startswith(self._before) or kept.strip() != message.strip():
            raise InputError(
                f"The chat template changes the message {message!r:.60}, so the text cannot be found in it. "
                "Write the template's parts into `prompt`, and pass --no-chat-template."
            )
        trimmed = len(message) - len(message.lstrip()) - len(kept) + len(kept.lstrip())
        return whole + self._opening, start - trimmed, range(start, start + len(kept))
