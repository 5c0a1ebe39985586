"""Sending requests to a server: its key, its limit, retries, and its errors in words."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from typing import Any, TypeVar

from tokentilt.config.serving import MOST_WITHOUT_LIMIT, PREFIX, Serving, is_loopback
from tokentilt.core.errors import InputError, ModelError, OutOfRequestsError
from tokentilt.core.progress import waiting
from tokentilt.models.credentials import credentials_for
from tokentilt.store.request_counter import Event, RequestCounter

T = TypeVar("T")
R = TypeVar("R")

_NO_KEY = "none"  # the client insists on one
_FIRST_WAIT = 0.25  # seconds before a bad reply is asked for again. It doubles each time
_LONGEST_WAIT = 8
_FAR_BEYOND_ESTIMATE = 2 * MOST_WITHOUT_LIMIT  # requests, at which a run that needed no limit is stopped
_REMEDIES = {
    400: "If it is the text's length, set `max_length`; if it is the log-probabilities, lower "
    "`top_logprobs`, or give `outcome`, which needs none.",
    404: "Check the model's name, and `base_url`, which mostly ends in /v1.",
    429: "Lower `concurrency`, or check your quota.",
}


class RefusedError(ModelError):
    """The server answered 400: it does not take this request. `said` is its whole answer."""

    said = ""


class BadReplyError(Exception):
    """A reply with status 200 that is of no use. The message completes "The server at … "."""

    def __init__(self, message: str, is_worth_waiting: bool = True) -> None:
        super().__init__(message)
        self.is_worth_waiting = is_worth_waiting  # before it is asked for again


class Server:
    """One model's server. A backend sets how many requests one output takes, at the least and at most."""

    fewest_per_output = 1.0
    most_per_output = 1.0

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

    @property
    def outputs_allowed(self) -> float | None:
        """How many outputs `max_requests` is sure to pay for, or None if it is not set."""
        return self.options.max_requests and self.options.max_requests / self.most_per_output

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

    def concurrently(self, ask: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[int, R]]:
        """Call `ask` on the items side by side, and yield (index, result) in the order of arrival.

        After a failure no new call starts. The results under way are still yielded, and then the first error
        is raised. A new call starts only after the caller has taken an earlier result, so a killed process
        loses at most `concurrency` of them.
        """
        if not items:
            return
        arrived: SimpleQueue[tuple[int, R] | BaseException] = SimpleQueue()
        errors: list[BaseException] = []

        def numbered(index: int) -> tuple[int, R]:
            return index, ask(items[index])

        at_once = min(self.options.concurrency, len(items))
        started = 0
        ended = 0
        # Unlike an executor's, this pool's threads do not hold up Ctrl-C until their requests have ended.
        with ThreadPool(at_once) as pool, waiting(f"the server at {self.address}") as heard:
            while ended < (started if errors else len(items)):
                while not errors and started < min(ended + at_once, len(items)):
                    pool.apply_async(numbered, [started], callback=arrived.put, error_callback=arrived.put)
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

    def post(
        self,
        path: str,
        body: dict[str, Any],
        parse: Callable[[Any], R],
        at_root: bool = False,
        may_retry: bool = True,
    ) -> R:
        """Send a request, and return what `parse` makes of the response's JSON.

        `path` follows `base_url`, or with `at_root`, that address without its /v1. The client retries a
        request that fails. Routers also report faults with status 200, so a reply that `parse` cannot use is
        asked for again too.
        """
        url = (self.address.removesuffix("/v1") if at_root else self.address) + path
        retries = self.options.max_retries if may_retry else 0
        for attempt in range(retries + 1):
            response = self._send(url, body, retries)
            try:
                return parse(json.loads(response))
            except BadReplyError as error:
                fault = error
            except ModelError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError):
                fault = BadReplyError(
                    f"sent no whole reply of its API, but {self._quoted(response)}. Check its log, and "
                    "`base_url`, which mostly ends in /v1."
                )
            if attempt < retries and fault.is_worth_waiting:
                time.sleep(min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT))
        raise ModelError(f"The server at {self.address} {fault}")

    def _send(self, url: str, body: dict[str, Any], retries: int) -> str:
        """Send one request, and return the text of its response.

        A client's error contains the request and its API key. So our own error is raised outside the `except`
        block, where it is not chained to the client's.
        """
        try:
            return self._client.post(url, cast_to=str, body=body, options={"max_retries": retries})
        except self._openai.OpenAIError as error:
            failure = self._translate_error(error)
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
        message = f"{where} answered {status} ({said}). {remedy}"
        if status != 400:
            return ModelError(message)
        refusal = RefusedError(message)
        refusal.said = error.response.text
        return refusal

    def _quoted(self, words: str) -> str:
        """Return a server's text for an error message: quoted, shortened, and with the API key redacted."""
        if self._credentials.key:
            words = words.replace(self._credentials.key, "[the key]")
        return f"{' '.join(words.split())!r:.240}"
