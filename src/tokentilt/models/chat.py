"""OpenAI's chat API, with the differences between the servers that have it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tokentilt.core.errors import ModelError
from tokentilt.core.replies import Reply
from tokentilt.models.server import BadReplyError, RefusedError, Server

Conversation = list[dict[str, Any]]

_NOT_RETURNED = -9999  # the log-probability by which OpenAI marks a token outside the likeliest ones
_MOST_PROBABILITY = 1.05  # of all returned tokens together. Half precision rounds some above 1
_FILTERS = ("content_filter", "content_policy_violation", "invalid_prompt")  # codes of errors
_NO_LOG_PROBABILITIES = (
    "returned no log-probabilities. Many models have none. To read whole replies instead, give --outcome "
    "(`outcome` in a study or in Python)."
)


class Token(NamedTuple):
    spelling: bytes  # which may be part of a character
    logprob: float


class Completion(NamedTuple):
    """A server's answer to one request."""

    reply: Reply
    prompt_tokens: int | None = None  # as the server counts them
    written: tuple[Token, ...] = ()  # the reply's tokens, if log-probabilities were asked for
    likeliest_first: tuple[Token, ...] = ()  # the alternatives for the first of them


class ChatClient:
    """Sends conversations to one model. It learns from the server's errors which parameters that takes."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._limit_parameter = "max_tokens"  # the only one that Ollama reads
        self._takes_temperature = True

    def complete(
        self,
        conversation: Conversation,
        most_tokens: int | None,
        temperature: float | None = None,
        top_logprobs: int = 0,
        tools: Sequence[Any] = (),
    ) -> Completion:
        """Return the model's reply. None leaves a parameter to the user's `request`, or to the server."""
        body = {**self.server.options.request, "model": self.server.name, "messages": conversation}
        if tools:
            body["tools"] = tools
        if most_tokens:
            body[self._limit_parameter] = most_tokens
        if temperature is not None and self._takes_temperature:
            body["temperature"] = temperature
        if top_logprobs:
            body |= {"logprobs": True, "top_logprobs": top_logprobs}
        parse: Callable[[Any], Completion] = partial(self._parse, with_logprobs=bool(top_logprobs))
        try:
            return self.server.post("/chat/completions", body, parse)
        except RefusedError as refusal:
            if any(code in refusal.said for code in _FILTERS):
                return Completion(Reply(is_blocked=True))
            if "max_tokens" in body and _asks_for_new_limit_parameter(refusal.said):
                self._limit_parameter = "max_completion_tokens"
            elif "temperature" in refusal.said and body.get("temperature") == temperature is not None:
                if "temperature" in self.server.options.request:
                    raise
                self._takes_temperature = False
            else:
                text = conversation[-1].get("content")
                raise ModelError(f"{refusal} The request ended in {text!r:.80}.") from None
        return self.complete(conversation, most_tokens, temperature, top_logprobs, tools)

    def _parse(self, body: Any, with_logprobs: bool) -> Completion:
        """Return the completion in a response's JSON."""
        choice = body["choices"][0]
        ended_by = choice.get("finish_reason")
        if ended_by == "error":
            raise BadReplyError("broke off its reply with an error. Check its log.")
        if ended_by in ("content_filter", "refusal"):
            return Completion(Reply(is_blocked=True))
        message = choice.get("message") or {} if with_logprobs else choice["message"]
        reply = Reply.of(message, is_cut_off=ended_by == "length")
        completion = Completion(reply, (body.get("usage") or {}).get("prompt_tokens"))
        has_nothing_to_score = message.get("refusal") or (ended_by == "stop" and not reply.text)
        steps = (choice.get("logprobs") or {}).get("content") or []
        likeliest = _tokens(steps[0].get("top_logprobs") or []) if steps else ()
        if with_logprobs and not (likeliest or has_nothing_to_score):
            raise BadReplyError(_NO_LOG_PROBABILITIES, is_worth_waiting=False)
        if not sum(math.exp(min(token.logprob, 1)) for token in likeliest) <= _MOST_PROBABILITY:
            raise ModelError(
                f"The server at {self.server.address} sent log-probabilities that cannot be right, as the "
                f"probabilities add up to more than 1: {[round(one.logprob, 3) for one in likeliest[:5]]}. "
                "Check any proxy in between. To read whole replies instead, give --outcome (`outcome` in a "
                "study or in Python)."
            )
        return completion._replace(written=_tokens(steps), likeliest_first=likeliest)


def _asks_for_new_limit_parameter(said: str) -> bool:
    """Return whether an error says that `max_tokens` is not taken, and not that its value is too large."""
    return "max_completion_tokens" in said and "too large" not in said


def _tokens(listed: list[dict[str, Any]]) -> tuple[Token, ...]:
    """Return the tokens that a server lists, without those that have no log-probability."""
    return tuple(
        Token(bytes(one.get("bytes") or str(one["token"]).encode(errors="replace")), float(one["logprob"]))
        for one in listed
        if one["logprob"] is not None and not one["logprob"] <= _NOT_RETURNED
    )
