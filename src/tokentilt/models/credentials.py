"""Which key and which headers a server gets. OpenAI's go to no other server."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from tokentilt.config.serving import Serving, base_of
from tokentilt.core.errors import InputError

_OPENAI_KEY = "OPENAI_API_KEY"
_OPENAI_HOST = re.compile(r"([a-z0-9-]+\.)?api\.openai\.com(:443)?", re.IGNORECASE)  # or that of a region
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")


class Credentials(NamedTuple):
    key: str  # empty if there is none
    variable: str | None  # the one that the key is read from
    withheld_headers: list[str]  # which OpenAI's client would add from the environment

    def remedy(self) -> str:
        """Say what to do when the server refuses the key."""
        if self.variable:
            return f"Set {self.variable} to a key that this server accepts for this model."
        return (
            f"It got no key, as {_OPENAI_KEY} goes only to OpenAI. Put its key in an environment variable, "
            "and give that variable's name as --api-key-env (`api_key_env` in a study or in Python)."
        )


def credentials_for(options: Serving) -> Credentials:
    """Read from the environment what the server at `options.base_url` may get."""
    is_openai = _is_openai(str(options.base_url))
    withheld = [] if is_openai else [*_ACCOUNT_HEADERS, *_custom_headers()]
    if options.api_key_env:
        return Credentials(_named_key(options.api_key_env), options.api_key_env, withheld)
    if is_openai:
        return Credentials(os.environ.get(_OPENAI_KEY, "").strip(), _OPENAI_KEY, withheld)
    return Credentials("", None, withheld)


def _is_openai(address: str) -> bool:
    """Whether this is OpenAI's own https address, or the one that the environment puts in its place."""
    parts = urlsplit(address)
    if parts.scheme == "https" and _OPENAI_HOST.fullmatch(parts.netloc):
        return True
    return address == base_of(os.environ.get("OPENAI_BASE_URL", "").strip())


def _custom_headers() -> list[str]:
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]


def _named_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    # Some keys look like names, and one that was given in place of its variable must not be shown.
    shown = f"the variable {variable}" if variable.isupper() else "a variable"
    if not key:
        raise InputError(
            f"`api_key_env` names {shown}, which is not set or is empty. Set it to the server's key, or "
            "remove `api_key_env` if the server needs none."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"`api_key_env` names {shown}, which holds more than a key. Set it to the key alone."
        )
    return key
