"""The sources of a conversation in words, and how often each line of its system prompt is cited."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from tokentilt.analysis.rates import Rate
from tokentilt.citing.tables import Verdict
from tokentilt.core.escaping import inert
from tokentilt.report.templating import shorten

_OF_A_LINE = 70  # characters that the summary quotes
_ROLES = {
    "system": "the system prompt",
    "user": "a user's turn",
    "assistant": "an assistant's turn",
    "tool": "a tool result",
}


def has_chats(citations: pd.DataFrame) -> bool:
    return bool(citations["role"].notna().any())


def message_name(row: Any) -> str:
    """Return the message that a row of the citations is in, as in "the user's message 3"."""
    if row["role"] == "system":
        return (
            "the system prompt"
            if pd.isna(row["message"]) or not row["message"]
            else f"the system's message {row['message']}"
        )
    if pd.isna(row["tool"]):
        return f"the {row['role']}'s message {row['message']}"
    kind = "result" if row["role"] == "tool" else "call"
    return f"the {kind} of `{row['tool']}` in message {row['message']}"


def source_name(row: Any) -> str:
    """Return a source of a conversation in words. It is a whole message or call, or a part of one."""
    if row["unit"] == "passage":
        return f"a line of {message_name(row)}" if row["role"] == "system" else message_name(row)
    is_a_call = row["role"] == "assistant" and pd.notna(row["tool"])
    return message_name(row) if is_a_call else f"a {row['unit']} of {message_name(row)}"


def _decided(citations: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the conversations with a verdict on their sources: `cited`, or `no context`."""
    has_verdict = citations["verdict"].isin([Verdict.CITED, Verdict.NO_CONTEXT])
    return citations[has_verdict.groupby(citations["instance"]).transform("any")]


def places(citations: pd.DataFrame) -> pd.DataFrame:
    """Return for each role how many answers had a source with it, and how many rest on one."""
    is_cited = _decided(citations).groupby(["role", "instance"])["cited"].any()
    counts = is_cited.groupby("role").agg(answers="size", cited="sum")
    return (
        counts.reindex([role for role in _ROLES if role in counts.index])
        .rename(_ROLES)
        .reset_index(names="place")
    )


def system_lines(citations: pd.DataFrame) -> pd.DataFrame:
    """Return for each line of a system prompt the share of conversations that rest on it, highest first."""
    lines = _decided(citations).query("role == 'system'").rename(columns={"source_text": "line"})
    is_cited = lines.groupby(["line", "instance"], sort=False)["cited"].any()
    counts = is_cited.groupby("line", sort=False).agg(conversations="size", cited="sum").reset_index()
    rates = [Rate(row.cited, row.conversations) for row in counts.itertuples()]
    shares = pd.DataFrame(
        [(rate.value, *rate.interval) for rate in rates], columns=["share", "ci_low", "ci_high"]
    )
    return counts.join(shares).sort_values("share", ascending=False, kind="stable", ignore_index=True)


def system_summary(citations: pd.DataFrame) -> Iterator[str]:
    """Yield the lines of the summary on a system prompt that several conversations share."""
    lines = system_lines(citations).query("conversations > 1")
    if lines.empty:
        return
    yield "Conversations that rest on each line of the system prompt, with a 95% interval"
    for row in lines.query("cited > 0").itertuples():
        share = f"{row.cited} of {row.conversations} ({row.ci_low:.0%} to {row.ci_high:.0%})"
        yield f"  {share}: “{inert(shorten(row.line, _OF_A_LINE))}”"
    if len(others := lines.query("cited == 0")):
        widest = others.loc[others["ci_high"].idxmax()]
        share = f"0 of {widest['conversations']} (up to {widest['ci_high']:.0%})"
        yield f"  {share}: {'every line' if len(others) == len(lines) else 'each of the other lines'}"
