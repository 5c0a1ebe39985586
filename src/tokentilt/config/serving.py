"""The options of a model behind a server with OpenAI's chat API."""

import json
import re
from ipaddress import ip_address
from itertools import pairwise
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, PositiveFloat, PositiveInt

from tokentilt.core.class_names import read_whole_replies
from tokentilt.core.settings import Settings

PREFIX = "openai:"
# These decide how fast, how long and with which key a server is asked. They move no score.
ACCESS = ("api_key_env", "max_requests", "concurrency", "timeout", "max_retries")
MOST_WITHOUT_LIMIT = 2000  # requests. Beyond loopback, a higher estimate needs `max_requests`
_FOR_LOCAL_MODELS = {
    *("multi_label", "hypothesis", "chat_template", "chat_date", "thinking", "task", "rival"),
    *(
        "revision",
        "base_revision",
        "trust_remote_code",
        "allow_pickle",
        "allow_untrained",
        "tokenizer",
        "device",
        "precision",
        "attention",
    ),
}
# The keys of a request's body that we fill in, each with what to do instead.
_OUR_KEYS = {
    "model": "name it as openai:NAME",
    "messages": "give `prompt` and `system`",
    "max_tokens": "give `max_new_tokens`",
    "max_completion_tokens": "give `max_new_tokens`",
    "top_logprobs": "give the option `top_logprobs`",
    **dict.fromkeys(("logprobs", "stream", "n"), "remove it"),
}


def is_served(model: Any) -> bool:
    """Return whether a model is named as one behind a server: `openai:NAME`."""
    return isinstance(model, str) and model.startswith(PREFIX)


def is_loopback(url: str) -> bool:
    """Return whether the address is this machine's own. No name is looked up."""
    host = urlsplit(url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their own address


def base_of(url: str) -> str:
    """Return a server's URL without any trailing slash or "/chat/completions"."""
    return url.rstrip("/").removesuffix("/chat/completions")


def _checked_address(url: str) -> str:
    """Check that a server's URL is complete and holds no password or query, and return its base.

    The URL will be shown and stored. A refused URL may hold a secret, so the errors do not quote it.
    """
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give the server's whole address, as in http://localhost:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("an address is stored, so remove its password or query; use `api_key_env` instead")
    return base_of(url)


def _checked_variable_name(name: str) -> str:
    """Check that `name` is a valid name for an environment variable, and return it.

    A user may have given the API key itself by mistake, so the error does not quote it.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give the name of the environment variable that holds the key, such as MY_KEY")
    return name


def _checked_request(given: Any) -> Any:
    """Return the further keys of a request's body, which a flag gives as JSON. Refuse those that we set."""
    try:
        keys = json.loads(given) if isinstance(given, str) else given or {}
    except ValueError:
        raise ValueError("""give a JSON object, as in '{"temperature": 0}'""") from None
    for key in _OUR_KEYS.keys() & keys if isinstance(keys, dict) else ():
        raise ValueError(f"`{key}` is set by tokentilt; {_OUR_KEYS[key]}")
    return keys


class Serving(Settings):
    """Where a served model is, and how it is asked."""

    base_url: Annotated[str, AfterValidator(_checked_address)] | None = None
    """The address of the server of `openai:NAME`, such as `http://localhost:8080/v1`."""
    api_key_env: Annotated[str, AfterValidator(_checked_variable_name)] | None = None
    """The environment variable that holds that server's key. Without it, only OpenAI's own gets a key."""
    max_requests: PositiveInt | None = None
    """The most requests, with retries and resumed runs. Beyond loopback, work of over 2,000 needs it."""
    concurrency: PositiveInt = 8
    """Requests that run side by side."""
    timeout: PositiveFloat = 120
    """Seconds after which a request is given up, and sent again."""
    max_retries: NonNegativeInt = 5
    """How often a failed request is sent again."""
    top_logprobs: PositiveInt = 20
    """How many of the likeliest first tokens are asked for. Most servers allow 20, and some only 5."""
    request: Annotated[dict[str, Any], BeforeValidator(_checked_request)] = {}
    """More keys for the body of each request, such as `{"temperature": 0}`. Results store them."""

    def check_served(self, model: str, options: dict[str, Any]) -> None:
        """Check that a served model has a name, an address, a prompt, and something to read in its replies.

        `options` are the request's non-default options, apart from the server's own and those that every
        model takes. Options that need a local network are refused.
        """
        if not model.removeprefix(PREFIX).strip():
            raise ValueError(
                f"`{PREFIX}` needs the name that the server knows the model by, as in {PREFIX}NAME"
            )
        if stray := [key for key in options if key in _FOR_LOCAL_MODELS]:
            raise ValueError(f"`{stray[0]}` is not for a served model; remove it")
        if not self.base_url:
            raise ValueError(
                f"{model} needs the address that its texts may go to. Give --base-url, such as "
                "http://localhost:8080/v1 (`base_url` in a study or in Python)."
            )
        if options.keys() & {"generate", "answer", "outcome"}:
            return
        if "prompt" not in options:
            raise ValueError(
                f"{model} needs a --prompt, with {{text}} in it (`prompt` in a study or in Python)."
            )
        if "score" in options or len(options.get("classes", ())) < 2:
            raise ValueError(
                f"{model} needs two or more answers as --classes, or an --outcome that says what counts in "
                "a reply (`classes` and `outcome` in a study or in Python). A score needs the latter."
            )
        _check_first_words(options["classes"])


def _check_first_words(classes: list[str]) -> None:
    """Check that no two classes have the same first word, which a reply's first token cannot tell apart."""
    words = sorted((name.split()[0].casefold(), name) for name in classes)
    for (word, name), (other_word, other) in pairwise(words):
        if other_word == word:
            raise ValueError(same_beginning_message(name, other, word))


def same_beginning_message(name: str, other: str, beginning: str) -> str:
    """Return the message for two classes that a server's first token cannot tell apart."""
    return (
        f"The classes {name!r} and {other!r} both begin with {beginning!r}, so a reply's first token cannot "
        "tell them apart. Ask for answers that begin differently, such as A and B. "
        + read_whole_replies([name, other])
    )
