"""The user's `outcome`: what counts in a reply. It makes the reply a class, a number, or yes or no."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokentilt.core.documents import Span
from tokentilt.core.errors import ModelError, first_line
from tokentilt.core.replies import Reply, json_objects

Rule = str | Callable[[str], Any]  # as the user gives it
Value = str | float | bool | None  # of one reply. None if it cannot be read

JSON = "json:"
TOOL = "tool:"  # with no name after it, it is any tool. `cite` then traces the logged one
FUNCTION = "the function "  # before the name of a Python function, which is all that is stored of it
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x", re.ASCII: "a"}
_LEADING_FLAGS = r"(?:\(\?[a-z]+\))*"
_WITHIN_A_WORD = re.compile(r"\d\d|[^\W\d_\u0e00-\uffff]{2}")  # later scripts have no spaces between words
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def checked_rule(given: Any) -> Rule:
    """Return an `outcome` as a string or a function. Raise a `ValueError` if it could not read any reply."""
    if callable(given):
        return given  # type: ignore[no-any-return]
    if isinstance(given, re.Pattern):
        flags = "".join(letter for flag, letter in _FLAGS.items() if given.flags & flag)
        given = f"(?{flags}){given.pattern}" if flags else given.pattern
    if type(given) in (int, float):  # as YAML reads `outcome: 24`
        given = re.escape(str(given))
    if not isinstance(given, str):
        raise ValueError(
            f"give a regular expression, {JSON}KEY, {TOOL}NAME or a function, and not {given!r:.60}"
        )
    if given.strip() == JSON:
        raise ValueError(f"name the key, as in {JSON}grade")
    if is_pattern(given):
        _check_pattern(given)
    return given


def _check_pattern(string: str) -> None:
    """Refuse a string that is no regular expression, or that matches any reply."""
    try:
        pattern = re.compile(string)
    except re.error as error:
        raise ValueError(
            f"{string!r} is no regular expression ({error}). Put a backslash before a sign that stands for "
            "itself."
        ) from error
    if pattern.search("") and pattern.search("\0"):
        raise ValueError(f"{string!r} matches any reply. Name what the reply says.")


def is_pattern(rule: Rule | None) -> bool:
    """Return whether an `outcome` is a regular expression."""
    return isinstance(rule, str) and not rule.startswith((JSON, TOOL))


def rule_name(rule: Rule) -> str:
    """Return an `outcome` as it is shown and stored."""
    return rule if isinstance(rule, str) else FUNCTION + getattr(rule, "__name__", type(rule).__name__)


@dataclass(frozen=True)
class Outcome:
    """A rule, and what it must give: one of `classes`, a number, or else yes or no."""

    rule: Rule
    classes: Sequence[str] = ()
    is_score: bool = False
    takes_any_value: bool = False  # whether a value that is neither yes nor no stands for itself
    is_cut_in_use: bool = False  # whether a reply that is cut off would be so in the user's own call too

    @property
    def is_a_match(self) -> bool:
        """Whether the only question is if a regular expression matches."""
        return is_pattern(self.rule) and not (self.classes or self.is_score)

    @property
    def tool(self) -> str | None:
        """The tool whose call is the outcome. It is empty for any tool, and None for another kind of rule."""
        is_tool = isinstance(self.rule, str) and self.rule.startswith(TOOL)
        return str(self.rule).removeprefix(TOOL).strip() if is_tool else None

    def is_stated_in(self, text: str) -> bool:
        """Return whether a source has the outcome's own words, which makes it a likely cause."""
        return self.tool in text if self.tool else self.is_a_match and bool(self._pattern.search(text))

    def read(self, reply: Reply) -> Value:
        """Return a reply's class, its number, or whether it has the outcome. None if it cannot be read."""
        if reply.is_blocked or not reply.shown.strip():
            return None
        if self.tool is not None:
            return self._read_calls(reply)
        if self.is_a_match:
            is_matched = bool(self._pattern.search(reply.shown))
            return is_matched if is_matched or self.is_cut_in_use or not reply.is_cut_off else None
        # The verdict may lie past the cut, unless it is what opens the reply.
        if reply.is_cut_off and not self._reads_the_opening:
            return None
        found = self._extract(reply.shown)
        if found is None:
            return None
        if self.classes:
            return _class_named(found, self.classes)
        if self.is_score:
            return as_number(found)
        return _TRUTHS.get(str(found).strip().casefold(), str(found) if self.takes_any_value else None)

    def _read_calls(self, reply: Reply) -> Value:
        """Return whether the tool is called, or any tool if none is named."""
        names = [call.name for call in reply.tool_calls]
        if self.tool in names or (names and not self.tool):
            return True
        return None if reply.is_cut_off else False

    def span_in(self, text: str) -> Span:
        """Return the part of a reply that is read: the match that counts, or else all of it."""
        if self.tool and (start := text.rfind(self.tool)) >= 0:
            return start, start + len(self.tool)
        matches = self._matches(text) if is_pattern(self.rule) else []
        return matches[0 if self.is_a_match else -1].span() if matches else (0, len(text))

    def why_unread(self, reply: Reply) -> str:
        """Return why a reply cannot be read, and what to change."""
        if reply.is_blocked:
            return "A content filter blocked it. Try other texts, or another model."
        if reply.is_cut_off:
            return (
                "It was cut off before its end. Raise --max-new-tokens (`max_new_tokens` in a study or in "
                "Python)."
            )
        text = reply.shown
        if not text.strip():
            return "It is empty. Check the prompt."
        shown = shortened(text)
        found = self._extract(text)
        if found is None:
            return (
                f"`outcome` finds nothing in {shown!r}. Change it, or ask in the prompt for the form that it "
                "reads."
            )
        if self.classes:
            problem = (
                f"is none of the classes {', '.join(self.classes)}. Spell `classes` as the model does, and "
                "in a regular expression, put round brackets around the class alone."
            )
        elif self.is_score:
            problem = "is no plain number such as 1200.5. Have `outcome` read such a number alone."
        else:
            problem = "is neither true nor false. Give `classes`, or `score` for a number."
        return f"In {shown!r}, `outcome` finds {found!r:.60}, which {problem}"

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(str(self.rule))

    @property
    def _reads_the_opening(self) -> bool:
        """Whether the rule is a regular expression that can match only at a reply's start."""
        if not is_pattern(self.rule) or self._pattern.flags & re.MULTILINE:
            return False
        return bool(re.match(_LEADING_FLAGS + r"(?:\^|\\A)", self._pattern.pattern))

    def _extract(self, text: str) -> Any:
        """Return what the rule finds in a reply, or None."""
        if callable(self.rule):
            try:
                return self.rule(text)
            except Exception as error:  # the user's code may raise anything
                raise ModelError(
                    f"`outcome` raised {first_line(error)} on the reply {text!r:.80}. Have it return None "
                    "for a reply that it cannot read."
                ) from error
        if not is_pattern(self.rule):
            values = [_at(found, self.rule.removeprefix(JSON).strip()) for found in json_objects(text)]
            return next((value for value in reversed(values) if value is not None), None)
        matches = self._matches(text)
        return text[slice(*_span_to_read(matches[-1]))] if matches else None

    def _matches(self, text: str) -> list[re.Match[str]]:
        """Return the matches of the regular expression. The "A" of "Assistant" names no class."""
        matches = self._pattern.finditer(text)
        return [one for one in matches if self.is_a_match or not _cuts_a_word(text, *_span_to_read(one))]


def _span_to_read(match: re.Match[str]) -> Span:
    """Return the span of the first group that took part in a match, or else that of the whole match."""
    groups = (number for number, group in enumerate(match.groups(), 1) if group is not None)
    return match.span(next(groups, 0))


def _cuts_a_word(text: str, start: int, end: int) -> bool:
    """Return whether a span starts or ends within a word or a number."""
    return any(edge and _WITHIN_A_WORD.fullmatch(text, edge - 1, edge + 1) for edge in (start, end))


def shortened(reply: str) -> str:
    """Return a reply to quote: its opening, and its end, where the verdict mostly is."""
    return reply if len(reply) <= 200 else f"{reply[:80]} … {reply[-120:]}"


def as_number(found: Any) -> float | None:
    """Return a value as a finite number, or None if it is none."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(found)):
            return number
    return None


def _class_named(found: Any, classes: Sequence[str]) -> str | None:
    """Return the class that a value names, in any case, or as an equal number."""
    spelled = str(found).strip()
    number = as_number(spelled)
    named = (
        [name for name in classes if name.strip() == spelled]
        or [name for name in classes if name.strip().casefold() == spelled.casefold()]
        or [name for name in classes if number is not None and as_number(name) == number]
    )
    return named[0] if named else None


def _at(found: Any, key: str) -> Any:
    """Return the value of a key, which may name a nested one as "scores.style". None if there is none."""
    if not isinstance(found, dict):
        return None
    if key in found:
        return found[key]
    outer, dot, inner = key.partition(".")
    return _at(found.get(outer), inner) if dot else None
