"""A file of answers in a few lines: how many rest on no source, and where in the context the others' lie."""

import pandas as pd

from tokentilt.citing.tables import Verdict
from tokentilt.report import chats
from tokentilt.report.templating import counted

_MOST_LISTED = 10  # sources of a context, up to which each place is counted. Longer contexts go by thirds
_THIRDS = ("first third", "middle third", "last third")
# An answer is counted under the first of these that any of its statements has.
_OF_ANSWERS = {
    Verdict.CITED: "rest on sources",
    Verdict.UNCONFIRMED: "may depend on the context, but no source was found",
    Verdict.NO_CONTEXT: "were not traced to any source",
    Verdict.NO_OUTCOME: "do not have the outcome",
    Verdict.SELDOM: "seldom have the outcome when the model is asked again",
}


def places(citations: pd.DataFrame) -> pd.DataFrame:
    """Return for each place of the context how many answers had a source there, and how many rest on one."""
    if chats.has_chats(citations):
        return chats.places(citations)
    sources = citations.groupby(["instance", "position"], as_index=False)["cited"].any()
    if sources["position"].max() < _MOST_LISTED:
        order = sources["position"]
        names = citations["unit"].iloc[0] + " " + (order + 1).astype(str)
    else:
        by_answer = sources.groupby("instance")["position"]
        order = ((by_answer.cumcount() + 0.5) * len(_THIRDS) // by_answer.transform("size")).astype(int)
        names = order.map(dict(enumerate(_THIRDS)))
    is_cited = sources.assign(order=order, place=names).groupby(["order", "place", "instance"])["cited"].any()
    counts = is_cited.groupby(["order", "place"]).agg(answers="size", cited="sum")
    return counts.reset_index("place").reset_index(drop=True)


def summary_lines(citations: pd.DataFrame) -> list[str]:
    """Return the lines of the summary. Those that list a count are indented."""
    verdicts = citations.groupby("instance")["verdict"].agg(set)
    kinds = verdicts.map(lambda own: next(kind for kind in _OF_ANSWERS if kind in own)).tolist()
    lines = [f"Of {counted(len(kinds), 'answer')}, how many"]
    for kind, words in _OF_ANSWERS.items():
        if kind in kinds or kind in (Verdict.CITED, Verdict.NO_CONTEXT):
            lines.append(f"  {words}: {kinds.count(kind):,}")
    if Verdict.CITED in kinds:
        lines.append("How many answers rest on each part of the context")
        lines += [
            f"  {row.place}: {row.cited:,} of {row.answers:,}" for row in places(citations).itertuples()
        ]
    return [*lines, *chats.system_summary(citations)]
