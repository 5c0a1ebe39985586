"""A server with OpenAI's chat API, which is asked for the likeliest first tokens of its reply."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from tokentilt.config.serving import KEY_VARIABLE, PREFIX, Serving
from tokentilt.core.errors import InputError, ModelError, OutOfRequestsError
from tokentilt.core.progress import waiting
from tokentilt.store.tally import Event, Tally

Conversation = list[dict[str, str]]

_NOT_RETURNED = -9999  # the log-probability by which OpenAI marks a token outside the likeliest ones
_REMEDIES = {
    400: "If it is the text's length, set `max_length`; if it is the log-probabilities, lower "
    "`top_logprobs`, or choose a model that returns them.",
    401: f"Set {KEY_VARIABLE} to a key that this server accepts.",
    403: f"Set {KEY_VARIABLE} to a key that may use this model.",
    404: "Check the model's name, and `base_url`, which mostly ends in /v1.",
    429: "Lower `concurrency`, or check your quota.",
}


class Reply(NamedTuple):
    tokens: list[tuple[str, float]]  # each with its log-probability
    prompt_tokens: int | None


class Server:
    def __init__(self, model: str, options: Serving) -> None:
        try:
            import openai
        except ImportError:
            raise InputError(f"{model} needs the openai package. Run `pip install openai`.") from None
        self.model, self.name, self.options = model, model.removeprefix(PREFIX), options
        self.address, self.tally = str(options.base_url), Tally()
        self._openai, self._key = openai, os.environ.get(KEY_VARIABLE, "").strip()
        # Texts go to no other address: no redirect is followed, and no proxy gets what it could read.
        connection = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=self.address.startswith("https:"),
            event_hooks={"request": [self._count]},
        )
        self._client = openai.OpenAI(
            base_url=self.address,
            api_key=self._key or "none",
            timeout=options.timeout,
            max_retries=options.max_retries,
            http_client=connection,
        )

    @property
    def sent(self) -> int:
        return self.tally.counts[Event.SENT]

    @property
    def requests_left(self) -> float:
        return (self.options.max_requests or math.inf) - self.sent

    def _count(self, _: Any) -> None:
        """It is called before every try. The client passes its own kind of error on, and tries no more."""
        if not self.tally.add(Event.SENT, self.options.max_requests):
            raise self._openai.OpenAIError("no request is left")

    def replies(self, conversations: Sequence[Conversation]) -> Iterator[tuple[int, Reply]]:
        """Each reply as it arrives, with its index. After a failure, those under way are still given."""
        errors: list[Exception] = []
        has_ended = threading.Event()

        def ask(index: int) -> tuple[int, Reply] | None:
            try:
                return None if errors or has_ended.is_set() else (index, self._reply(conversations[index]))
            except Exception as error:
                errors.append(error)
                return None

        # Unlike an executor's, this pool's threads do not hold up Ctrl-C until their requests have ended.
        with (
            ThreadPool(min(self.options.concurrency, len(conversations))) as pool,
            waiting(f"the server at {self.address}") as heard,
        ):
            try:
                for answered in filter(None, pool.imap_unordered(ask, range(len(conversations)))):
                    heard()
                    yield answered
            finally:
                has_ended.set()
        if errors:
            raise errors[0]

    def _reply(self, conversation: Any) -> Reply:
        """No error of the client's is passed on, since it holds the request with its key."""
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.name,
                messages=conversation,
                max_tokens=1,
                temperature=0,
                logprobs=True,
                top_logprobs=self.options.top_logprobs,
            ).http_response
        except self._openai.OpenAIError as error:
            failure = self._failure(error)
        else:
            return self._read(response, conversation[-1]["content"])
        raise failure

    def _failure(self, error: Any) -> ModelError:
        where = f"The server at {self.address}"
        if isinstance(error, self._openai.APITimeoutError):
            return ModelError(
                f"{where} gave no answer within {self.options.timeout:g} s. Check that it works; if it is "
                "only slow, raise `timeout` or lower `concurrency`."
            )
        if isinstance(error, self._openai.APIConnectionError):
            cause = self._quoted(str(error.__cause__ or error))
            return ModelError(f"{where} cannot be reached, or broke off ({cause}). Check that it runs.")
        if not isinstance(error, self._openai.APIStatusError):
            return OutOfRequestsError(
                f"The {self.options.max_requests:,} requests that `max_requests` allows have been sent to "
                f"{self.address}. Raise it to go on."
            )
        status, said = error.status_code, self._quoted(error.response.text)
        if error.response.is_redirect:
            return ModelError(
                f"{where} sends requests on to another address. If you trust it, give that one."
            )
        return ModelError(f"{where} answered {status} ({said}). {_REMEDIES.get(status, 'Check its log.')}")

    def _read(self, response: Any, message: str) -> Reply:
        try:
            body = response.json()
            choice = body["choices"][0]
        except (ValueError, LookupError, TypeError):
            raise ModelError(
                f"The server at {self.address} sent no whole reply of the chat API, but "
                f"{self._quoted(response.text)}. Check `base_url`, which mostly ends in /v1."
            ) from None
        try:
            listed = choice["logprobs"]["content"][0]["top_logprobs"]
            tokens = [
                (str(one["token"]), float(one["logprob"]))
                for one in listed
                if one["logprob"] is not None and one["logprob"] > _NOT_RETURNED
            ]
        except (LookupError, TypeError):
            tokens = []
        if not tokens:
            raise ModelError(
                f"The server at {self.address} returned no log-probabilities for {message!r:.80}. Many "
                "reasoning models return none. Choose a model and a server that support `top_logprobs`."
            )
        return Reply(tokens, (body.get("usage") or {}).get("prompt_tokens"))

    def _quoted(self, words: str) -> str:
        """A server may repeat the key that it refuses."""
        if self._key:
            words = words.replace(self._key, "[the key]")
        return f"{' '.join(words.split())!r:.240}"
