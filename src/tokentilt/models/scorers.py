"""Scoring a given answer on a server. The chat API cannot, but vLLM and llama.cpp have ways of their own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tokentilt.core.errors import ModelError, OutOfRequestsError
from tokentilt.models.chat import ChatClient, Conversation
from tokentilt.models.server import Server

_TRIAL: Conversation = [{"role": "user", "content": "Name three rivers."}]
_TRIAL_TOKENS = 4
_TOLERANCE = 0.15  # of a log-probability. Quantised models round differently in batches of other sizes
_FORCING = 1000  # added to a token's logit, so that it is written
_ALTERNATIVES = (2000, 1_000_000)  # among which a part of a character is looked for, at last all tokens
_PART_OF_A_CHARACTER = "\ufffd"


class AnswerTokens(NamedTuple):
    ids: tuple[int, ...]
    pieces: tuple[str, ...]  # how each is spelled on its own


class Scorer(ABC):
    """Gives the log-probability of each token of an answer, after a conversation."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.tokenize = lru_cache(4096)(self._tokenize)  # an answer is scored under many masks

    @abstractmethod
    def _tokenize(self, answer: str) -> AnswerTokens:
        """Return the tokens of an answer."""

    @abstractmethod
    def score(self, conversation: Conversation, answer: str, tools: Sequence[Any] = ()) -> list[float]:
        """Return the log-probability of each of the answer's tokens."""

    @abstractmethod
    def requests_for(self, tokens: float) -> float:
        """Return how many requests it takes to score an answer of so many tokens."""

    def starts(self, answer: str) -> np.ndarray:
        """Return the character at which each of the answer's tokens starts.

        A token that holds part of a character starts where that character does.
        """
        starts = []
        end = 0  # of the pieces so far
        pieces = self.tokenize(answer).pieces
        for index, piece in enumerate(pieces):
            whole = piece.strip().strip(_PART_OF_A_CHARACTER)
            place = answer.find(whole, end) if whole else -1
            follows_a_part = index and _PART_OF_A_CHARACTER in pieces[index - 1]
            if place >= 0 and follows_a_part:
                end = max(end, len(answer[:place].rstrip()))
            starts.append(min(end, len(answer) - 1))
            if place >= 0:
                end = place + len(whole)
        return np.array(starts)

    def _template_options(self, tools: Sequence[Any]) -> dict[str, Any]:
        """Return the keys of a request that change the prompt: a conversation's tools, and the user's own."""
        request = self.server.options.request | ({"tools": tools} if tools else {})
        return {key: request[key] for key in ("chat_template_kwargs", "tools") if key in request}


class Vllm(Scorer):
    """vLLM returns the log-probabilities of a prompt's own tokens, so the answer goes into the prompt."""

    def _tokenize(self, answer: str) -> AnswerTokens:
        ids = self._ids({"prompt": answer, "add_special_tokens": False})
        # A prompt's first token gets no entry, so any token is put before the answer.
        return AnswerTokens(
            tuple(ids), tuple(entry["decoded_token"] for entry in self._entries(ids[:1], ids))
        )

    def score(self, conversation: Conversation, answer: str, tools: Sequence[Any] = ()) -> list[float]:
        prompt = self._ids(
            {"messages": conversation, "add_generation_prompt": True} | self._template_options(tools)
        )
        return [float(entry["logprob"]) for entry in self._entries(prompt, [*self.tokenize(answer).ids])]

    def requests_for(self, tokens: float) -> float:
        return 2

    def _ids(self, body: dict[str, Any]) -> list[int]:
        """Return the token ids of a prompt or of a conversation."""
        body = {"model": self.server.name, **body}
        return self.server.post("/tokenize", body, itemgetter("tokens"), at_root=True)  # type: ignore[no-any-return]

    def _entries(self, prompt: list[int], answer: list[int]) -> list[dict[str, Any]]:
        """Return what the server says of each token of an answer that follows a prompt."""

        def parse(body: Any) -> list[dict[str, Any]]:
            by_place = body["choices"][0]["prompt_logprobs"][len(prompt) :]
            return [entries[str(token)] for token, entries in zip(answer, by_place, strict=True)]

        body = {"model": self.server.name, "prompt": prompt + answer, "prompt_logprobs": 1, "max_tokens": 1}
        return self.server.post("/completions", body, parse)


class LlamaCpp(Scorer):
    """llama.cpp reports a token's log-probability before any bias, so each token is forced in turn.

    A grammar could force the whole answer in one request, but it crashes the server on part of a character.
    """

    def _tokenize(self, answer: str) -> AnswerTokens:
        body = {"content": answer, "add_special": False, "parse_special": False, "with_pieces": True}
        tokens = self._post("/tokenize", body, itemgetter("tokens"))
        # A piece that is no whole text comes as a list of bytes.
        pieces = [one["piece"] for one in tokens]
        spelled = [one if isinstance(one, str) else bytes(one).decode(errors="replace") for one in pieces]
        return AnswerTokens(tuple(one["id"] for one in tokens), tuple(spelled))

    def score(self, conversation: Conversation, answer: str, tools: Sequence[Any] = ()) -> list[float]:
        body = {"messages": conversation} | self._template_options(tools)
        prompt = self._post("/apply-template", body, itemgetter("prompt"))
        ids, pieces = self.tokenize(answer)
        return [
            self._logprob([prompt, *ids[:place]], token, is_whole=_PART_OF_A_CHARACTER not in piece)
            for place, (token, piece) in enumerate(zip(ids, pieces, strict=True))
        ]

    def requests_for(self, tokens: float) -> float:
        return 1 + tokens

    def _logprob(self, prompt: list[str | int], token: int, is_whole: bool) -> float:
        """Return the log-probability of the token after a prompt, which is a string and some token ids.

        The server reports nothing for a written token that is part of a character. So another is written, and
        the token is looked up among the alternatives.
        """
        forced = token if is_whole else self.tokenize("a").ids[0]

        def parse(body: Any) -> dict[int, float]:
            (step,) = body["completion_probabilities"]
            if step["id"] != forced:
                raise ValueError("another token was written")
            return {one["id"]: float(one["logprob"]) for one in [*step["top_logprobs"], step]}

        body = {
            "prompt": prompt if len(prompt) > 1 else prompt[0],  # a list of strings alone is a batch
            "n_predict": 1,
            "temperature": 0,
            "logit_bias": [[forced, _FORCING]],
            "cache_prompt": True,
        }
        for count in (1,) if is_whole else _ALTERNATIVES:
            logprobs: dict[int, float] = self._post("/completion", body | {"n_probs": count}, parse)
            if token in logprobs:
                return logprobs[token]
        raise ModelError(
            f"The server gives no log-probability for the answer's token {token}. Give `outcome`."
        )

    def _post(self, path: str, body: dict[str, Any], parse: Any) -> Any:
        return self.server.post(path, {"model": self.server.name, **body}, parse, at_root=True)


def find_scorer(client: ChatClient) -> Scorer | None:
    """Return the way in which this server scores an answer, or None if it has none that passes the check."""
    server = client.server
    try:
        # Each kind reads its own key, and only vLLM counts the tokens. No text of the user's is sent.
        body = {"model": server.name, "prompt": "a", "content": "a"}
        is_vllm = server.post("/tokenize", body, _counts_tokens, at_root=True, may_retry=False)
        scorer = Vllm(server) if is_vllm else LlamaCpp(server)
        return scorer if _scores_as_it_writes(scorer, client) else None
    except OutOfRequestsError:
        raise
    except ModelError:
        # A server that takes no chat request either has a fault, which this raises.
        with suppress(OutOfRequestsError):
            client.complete(_TRIAL, _TRIAL_TOKENS)
        return None


def _counts_tokens(body: Any) -> bool:
    """Return whether a reply of /tokenize is vLLM's. Raise a `KeyError` if it has no tokens at all."""
    return len(body["tokens"]) == body.get("count")


def _scores_as_it_writes(scorer: Scorer, client: ChatClient) -> bool:
    """Return whether the scorer gives a reply the log-probabilities that the chat API wrote it with.

    A server may ignore a parameter without an error, or apply another template.
    """
    written = client.complete(_TRIAL, _TRIAL_TOKENS, temperature=0, top_logprobs=1).written
    answer = b"".join(token.spelling for token in written).decode(errors="ignore")
    if not answer:
        return False
    scored = zip(written, scorer.tokenize(answer).pieces, scorer.score(_TRIAL, answer), strict=False)
    gaps = []
    for token, piece, logprob in scored:
        if piece.strip().encode() != token.spelling.strip():  # from here on, the text is cut otherwise
            break
        gaps.append(abs(logprob - token.logprob))
    return bool(gaps) and max(gaps) <= _TOLERANCE
