"""From a file to its bytes and its text. No encoding is guessed, since a wrong guess would look right."""

import gzip
import json
import zlib
from pathlib import Path

from tokentilt.core.errors import InputError

MAX_BYTES = 2**30
NAME_THE_ENCODING = (
    "Save it as UTF-8 (Excel's CSV UTF-8), or name its encoding with --encoding (`encoding` in a study). "
    "Windows writes cp1252 for Western European languages, cp1250 for Central European ones and cp1251 for "
    "Cyrillic."
)
SAVE_AS_UTF8 = "Save it as UTF-8."  # for a file that --encoding does not apply to


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Return a file's content, unpacked if its name ends in .gz. Refuse more than `limit` bytes."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} ({cause}). Check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than {limit >> 20} MB. Split it, or give a sample of its rows.")
    return data


def decode(path: Path, data: bytes, encoding: str | None, remedy: str = NAME_THE_ENCODING) -> str:
    """Return the bytes `data` of the file `path` as text, with \\n as the line end.

    If `encoding` is None, the file must be UTF-8, -16 or -32. `remedy` is the advice that ends the error
    message when the bytes cannot be decoded.
    """
    chosen = encoding or json.detect_encoding(data)
    try:
        text = data.decode(chosen)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not {chosen.upper()}. {remedy}") from None
    except (LookupError, ValueError):
        raise InputError(f"'{encoding}' is no encoding. Try utf-8, utf-16 or cp1252.") from None
    text = text.removeprefix("\ufeff").rstrip("\x00\x1a")  # old programs pad a file, or mark its end
    if "\x00" in text:
        raise InputError(f"{path} is not a text file in {chosen.upper()}: it has NUL bytes. {remedy}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, encoding: str | None = None, remedy: str = NAME_THE_ENCODING) -> str:
    """Return a file's text. `remedy` is the advice in the error message if it cannot be decoded."""
    return decode(path, read_bytes(path), encoding, remedy)


def read_lines(path: Path, encoding: str | None = None, remedy: str = NAME_THE_ENCODING) -> list[str]:
    """Return a file's lines. `remedy` is the advice in the error message if it cannot be decoded."""
    return read_text(path, encoding, remedy).rstrip("\n").split("\n")
