"""A server with OpenAI's chat API, which is asked for the likeliest first tokens of its reply."""

import math
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from typing import Any, NamedTuple

from tokentilt.config.serving import MOST_WITHOUT_LIMIT, PREFIX, Serving, is_loopback
from tokentilt.core.errors import InputError, ModelError, OutOfRequestsError
from tokentilt.core.progress import waiting
from tokentilt.models.credentials import credentials_for
from tokentilt.store.request_counter import Event, RequestCounter

Conversation = list[dict[str, str]]

_NO_KEY = "none"  # the client insists on one
_NOT_RETURNED = -9999  # the log-probability by which OpenAI marks a token outside the likeliest ones
_FAR_BEYOND_ESTIMATE = 2 * MOST_WITHOUT_LIMIT  # requests, at which a run that needed no limit is stopped
_REMEDIES = {
    400: "If it is the text's length, set `max_length`; if it is the log-probabilities, lower "
    "`top_logprobs`, or choose a model that returns them.",
    404: "Check the model's name, and `base_url`, which mostly ends in /v1.",
    429: "Lower `concurrency`, or check your quota.",
}


class Reply(NamedTuple):
    tokens: list[tuple[str, float]]  # each with its log-probability
    prompt_tokens: int | None


class Server:
    def __init__(self, model: str, options: Serving) -> None:
        """Create the OpenAI client for a model named `openai:NAME`, with its key and a request counter."""
        try:
            import openai
        except ImportError:
            raise InputError(f"{model} needs the openai package. Run `pip install openai`.") from None
        self._openai = openai
        self.model = model
        self.name = model.removeprefix(PREFIX)
        self.options = options
        self.address = str(options.base_url)
        self.counter = RequestCounter()
        self._credentials = credentials_for(options)
        # Texts must reach no other address: redirects are not followed, and a proxy from the environment is
        # used only for https, which it cannot read.
        connection = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=self.address.startswith("https:"),
            event_hooks={"request": [self._count_request]},
        )
        self._client = openai.OpenAI(
            base_url=self.address,
            api_key=self._credentials.key or _NO_KEY,
            default_headers=self._headers(),
            timeout=options.timeout,
            max_retries=options.max_retries,
            http_client=connection,
        )

    def _headers(self) -> dict[str, Any]:
        """Return HTTP headers that override those which the OpenAI client would take from the environment.

        This keeps the user's OpenAI account headers from other servers, and sends only the key meant for this
        one.
        """
        withheld = self._credentials.withheld_headers
        headers: dict[str, Any] = {
            name: self._openai.omit for name in withheld if name.lower() != "authorization"
        }
        if withheld or self.options.api_key_env:
            headers["Authorization"] = f"Bearer {self._credentials.key or _NO_KEY}"
        return headers

    @property
    def needs_limit(self) -> bool:
        """Whether requests may cost money (the server is not local) and the user set no `max_requests`."""
        return self.options.max_requests is None and not is_loopback(self.address)

    @property
    def sent(self) -> int:
        """The number of requests sent so far, including retries and those of earlier runs being resumed."""
        return self.counter.counts[Event.SENT]

    @property
    def requests_left(self) -> float:
        """How many more requests `max_requests` allows, or infinity if it is not set."""
        return (self.options.max_requests or math.inf) - self.sent

    def _count_request(self, _: Any) -> None:
        """Count an outgoing request, or raise an error if the limit on requests is reached.

        The HTTP client calls this hook before every attempt, including retries. The error is an
        `OpenAIError`, since the client passes that on without retrying.
        """
        most = self.options.max_requests
        if self.needs_limit:  # cap it anyway, since our estimate of the requests can be too low
            most = self.counter.sent_by_earlier_runs + _FAR_BEYOND_ESTIMATE
        if not self.counter.add(Event.SENT, most):
            raise self._openai.OpenAIError("no request is left")

    def replies(self, conversations: Sequence[Conversation]) -> Iterator[tuple[int, Reply]]:
        """Send the conversations concurrently, and yield (index, reply) in the order of arrival.

        After a failure no new request starts. The replies under way are still yielded, and then the first
        error is raised. A new request starts only after the caller has taken an earlier reply, so a killed
        process loses at most `concurrency` replies.
        """
        arrived: SimpleQueue[tuple[int, Reply] | BaseException] = SimpleQueue()
        errors: list[BaseException] = []

        def ask(index: int) -> tuple[int, Reply]:
            """Send the conversation of this index, and return the index with its reply."""
            return index, self._send(conversations[index])

        at_once = min(self.options.concurrency, len(conversations))
        started = 0
        ended = 0
        # Unlike an executor's, this pool's threads do not hold up Ctrl-C until their requests have ended.
        with ThreadPool(at_once) as pool, waiting(f"the server at {self.address}") as heard:
            while ended < (started if errors else len(conversations)):
                while not errors and started < min(ended + at_once, len(conversations)):
                    pool.apply_async(ask, [started], callback=arrived.put, error_callback=arrived.put)
                    started += 1
                outcome = arrived.get()
                ended += 1
                if isinstance(outcome, BaseException):
                    errors.append(outcome)
                else:
                    heard()  # resets the timer of the "still waiting" message
                    yield outcome
        if errors:
            raise errors[0]

    def _send(self, conversation: Any) -> Reply:
        """Send one conversation, and return the likeliest first tokens of the reply with log-probabilities.

        A client's error contains the request and its API key. So our own error is raised outside the `except`
        block, where it is not chained to the client's.
        """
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
            failure = self._translate_error(error)
        else:
            return self._parse_response(response, conversation[-1]["content"])
        raise failure

    def _translate_error(self, error: Any) -> ModelError:
        """Return a `ModelError` that gives the cause and the remedy for an error of the OpenAI client."""
        where = f"The server at {self.address}"
        if isinstance(error, self._openai.APITimeoutError):
            return ModelError(
                f"{where} gave no answer within {self.options.timeout:g} s. Check that it works; if it is "
                "only slow, raise `timeout` or lower `concurrency`."
            )
        if isinstance(error, self._openai.APIConnectionError):
            cause = self._quoted(str(error.__cause__ or error))
            return ModelError(f"{where} cannot be reached, or broke off ({cause}). Check that it runs.")
        if not isinstance(error, self._openai.APIStatusError):  # from `_count_request`: the limit is reached
            if self.options.max_requests is None:
                return ModelError(
                    f"{_FAR_BEYOND_ESTIMATE:,} requests have been sent to {self.address}, far more than were "
                    "estimated. To go on, give --max-requests (`max_requests` in a study or in Python)."
                )
            return OutOfRequestsError(
                f"The {self.options.max_requests:,} requests that `max_requests` allows have been sent to "
                f"{self.address}. Raise it to go on."
            )
        status = error.status_code
        said = self._quoted(error.response.text)
        if error.response.is_redirect:
            return ModelError(
                f"{where} sends requests on to another address. If you trust it, give that one."
            )
        remedy = (
            self._credentials.remedy() if status in (401, 403) else _REMEDIES.get(status, "Check its log.")
        )
        return ModelError(f"{where} answered {status} ({said}). {remedy}")

    def _parse_response(self, response: Any, message: str) -> Reply:
        """Return the first token's top log-probabilities, and the prompt's token count, from a response.

        Raise a `ModelError` if it is malformed or has none. `message` is the prompt, to quote in that error.
        """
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
        """Return a server's text for an error message: quoted, shortened, and with the API key redacted."""
        if self._credentials.key:
            words = words.replace(self._credentials.key, "[the key]")
        return f"{' '.join(words.split())!r:.240}"
