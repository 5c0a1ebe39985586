"""The command or the call that made a result, as a page shows it. No page reveals a folder of the machine."""

import re
import shlex
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any

_LONGEST_VALUE = 2000  # characters
_KEY_FLAG = "--api-key-env"  # its value is never stored, as it may be the key itself by mistake
_LEFT_OUT = "NAME"
_PREFIX = re.compile("(?:--[\\w-]+=)?(?:changed:)?")  # what may stand before a path in one word


def command_line(words: Sequence[str]) -> str:
    """Return a command for a shell."""
    after_flag = [before == _KEY_FLAG for before in ["", *words]]
    shown = [
        _LEFT_OUT if is_key else re.sub(f"^{_KEY_FLAG}=.*", f"{_KEY_FLAG}={_LEFT_OUT}", word)
        for word, is_key in zip(words, after_flag, strict=False)
    ]
    return shlex.join(_without_folders(shown))


def python_call(function: str, models: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    """Return a call of an entry point. `models` are its model and any second one, which follows the texts."""
    given = [fspath(one) if isinstance(one, str | PathLike) else "" for one in models]
    names = [repr(name) if name else "model" for name in _without_folders(given)]
    arguments = [names[0], "texts", *names[1:]]
    arguments += [f"{name}={_spelled(name, value)}" for name, value in keywords.items() if value is not None]
    return f"tokentilt.{function}({', '.join(arguments)})"


def _spelled(name: str, value: Any) -> str:
    """Return a plain value as Python writes it, and for any other object a variable of its name."""
    is_path = isinstance(value, str) and name in ("tokenizer", "phrases") and PurePath(value).is_absolute()
    is_private = is_path or name == "api_key_env"
    return repr(value) if _is_plain(value) and not is_private and len(repr(value)) <= _LONGEST_VALUE else name


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)


def _without_folders(words: Sequence[str]) -> list[str]:
    """Cut each absolute path down to as few of its last parts as tell it from the others."""
    values = [_PREFIX.sub("", word, count=1) for word in words]
    split = [(word.removesuffix(value), value) for word, value in zip(words, values, strict=True)]
    paths = {
        value: PurePath(value).parts
        for _, value in split
        if PurePath(value).is_absolute() and "{" not in value
    }
    shown = []
    for prefix, value in split:
        if parts := paths.get(value):
            others = [other for other in paths.values() if other != parts]
            count = 1
            while any(other[-count:] == parts[-count:] for other in others):
                count += 1
            value = PurePath("…", *parts[-count:]).as_posix()
        shown.append(prefix + value)
    return shown
