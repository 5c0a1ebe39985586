"""The tables of `cite` as answers to show: each with its verdicts in words, and its coloured pieces."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd

from tokentilt.analysis.caveats import OF_ONE_ANSWER
from tokentilt.citing.tables import Verdict
from tokentilt.citing.words import has_word, words_of
from tokentilt.core.documents import Span
from tokentilt.core.outcomes import TOOL
from tokentilt.report import chats
from tokentilt.report.shown import title_of
from tokentilt.report.templating import listing, shorten

_MOST_TIMES = 1e6
_OF_A_SPAN = 100  # characters that are quoted
_BY_LIKELIHOOD = (
    "The model's own answer differs, so the sources are those that make the words of this one likely."
)
_NO_OUTCOME = "The outcome is not in this answer, so nothing is cited."
_ONLY_THE_NAME = "Only the tool's name is traced. To trace an argument, give an `outcome` that matches it."
_ASKED_AGAIN = "Asked again, the model replies:"
_NOT_IN_A_CHAT = (
    "was not traced to any text, as it stays when all text is removed. It may come from the model, or from "
    "what was not removed: the tools, the earlier calls as such, or the lack of a result."
)


class Piece(NamedTuple):
    """A stretch of an answer or of a source."""

    text: str
    colour: int | None = None  # counts the answer's cited sources. None for text that is not marked
    numbers: Sequence[int] = ()  # of the sources whose span ends with it


class Source(NamedTuple):
    number: int  # from 1
    colour: int | None  # None if it is not cited
    pieces: list[Piece]  # the sentences that mattered are marked
    role: str = ""  # these two, in a conversation
    message: str = ""  # the name of the one that it is in


class Quote(NamedTuple):
    """What one source gives to one statement."""

    number: int
    words: str  # the answer's, with how they relate to the source
    excerpt: str  # the source's sentences that mattered


class Statement(NamedTuple):
    text: str
    verdict: str  # empty if it was not judged
    quotes: list[Quote]


class Change(NamedTuple):
    lead: str  # such as "Without passage 2 it says:"
    reply: str
    rates: str = ""  # of the outcome, with and without the sources, where the replies are sampled


class CitedAnswer(NamedTuple):
    title: str
    fields: Sequence[tuple[str, str]]  # such as the question
    pieces: list[Piece]
    statements: list[Statement]
    change: Change | None
    sources: list[Source]
    unit: str
    caveats: list[str]
    lead: str  # says whose the answer is, where it may be taken for a logged one


def cited_answer(
    answer: str,
    fields: Sequence[tuple[str, str]],
    rows: pd.DataFrame,
    spans: pd.DataFrame,
    changes: pd.DataFrame,
    outcome: str | None,
) -> CitedAnswer:
    """Return one answer to show, from its own `rows` of the citations, its spans and its changes."""
    first = rows.iloc[0]
    by_statement = [own for _, own in rows.groupby("statement")]
    strings = dict(zip(by_statement[0]["position"], by_statement[0]["source_text"], strict=True))
    colours = {position: colour for colour, position in enumerate(sorted(set(spans["position"])))}
    by_position = {row["position"]: row for row in by_statement[0].to_dict("records")}
    sources = [
        Source(position + 1, colours.get(position), _source_pieces(string, spans, position, colours))
        for position, string in strings.items()
    ]
    if chats.has_chats(rows):
        sources = [
            source._replace(role=row["role"], message=chats.message_name(row))
            for source, row in zip(sources, by_position.values(), strict=True)
        ]
    named = partial(_named, by_position)
    subject = "The outcome" if outcome else "It"
    if str(outcome).startswith(TOOL) and not changes.empty and changes["claim"].iloc[0]:
        subject = f"The call of `{changes['claim'].iloc[0]}`"
    statements = []
    for number, own in enumerate(by_statement):
        own_spans = spans[spans["statement"] == number]
        verdict = _verdict(own.iloc[0], own_spans, changes.empty, subject, named)
        statements.append(_statement(own.iloc[0], own_spans, strings, verdict))
    return CitedAnswer(
        title_of(first["instance"], first["id"]),
        fields,
        _answer_pieces(answer, spans, colours),
        statements,
        None
        if changes.empty
        else _change(changes.iloc[0], _removed(changes.iloc[0], by_position, spans), outcome),
        sources,
        first["unit"],
        list(_caveats(rows, outcome, has_change=not changes.empty)),
        _ASKED_AGAIN if outcome and chats.has_chats(rows) else "",
    )


def _caveats(rows: pd.DataFrame, outcome: str | None, has_change: bool) -> Iterator[str]:
    """Yield what a reader must know before the verdicts."""
    first = rows.iloc[0]
    if pd.notna(first["caveat"]):
        yield OF_ONE_ANSWER[first["caveat"]]
    if first["unread_share"]:
        yield f"{first['unread_share']:.0%} of the context is past the model's limit, and unread."
    if outcome == TOOL:
        yield _ONLY_THE_NAME
    if (rows["verdict"] == Verdict.NO_OUTCOME).all():
        yield _NO_OUTCOME
    elif not has_change:
        yield _BY_LIKELIHOOD


def _named(rows: Mapping[int, Any], positions: Sequence[int]) -> str:
    """Return sources in words, as in "passages 2 and 4". `rows` has a citation for each position."""
    first = rows[positions[0]]
    if pd.notna(first["role"]):
        return listing(f"{chats.source_name(rows[position])} [{position + 1}]" for position in positions)
    noun = first["unit"] if len(positions) == 1 else f"{first['unit']}s"
    return f"{noun} {listing(str(position + 1) for position in positions)}"


def _removed(change: Any, rows: Mapping[int, Any], spans: pd.DataFrame) -> str:
    """Return what a row of the changes has removed, to follow the word "without"."""
    first = rows[change["removed"][0]] if change["removed"] else next(iter(rows.values()))
    if spans.empty:
        return "any context" if pd.isna(first["role"]) else "any of the conversation's text"
    if pd.isna(first["role"]):
        return _named(rows, change["removed"])
    if len(change["removed"]) > 1:
        return "these sources"
    if first["role"] == "assistant" and pd.notna(first["tool"]):
        return "this call's arguments"
    kind = {"system": "line", "tool": "tool result"}.get(first["role"], "turn")
    return f"this {kind if first['unit'] == 'passage' else first['unit']}"


def _statement(row: Any, spans: pd.DataFrame, strings: dict[int, str], verdict: str) -> Statement:
    """Return a statement to show, from any of its rows of the citations, and its spans."""
    quotes = [
        Quote(
            int(position) + 1,
            _words(own.drop_duplicates("start")["text"].tolist(), strings[position]),
            _excerpt(strings[position], _sentences(own)),
        )
        for position, own in spans.groupby("position")
    ]
    return Statement(row["statement_text"] or "(an empty answer)", verdict, quotes)


def _words(texts: Sequence[str], source: str) -> str:
    """Return the words that rest on a source. They are said to be from it only if it has them."""
    quoted = ", ".join(f"“{shorten(text, _OF_A_SPAN)}”" for text in texts)
    is_in_source = all(has_word(source, word.string) for text in texts for word in words_of(text))
    return f"{quoted} from" if is_in_source else f"{quoted} because of"


def _verdict(
    row: Any, spans: pd.DataFrame, by_likelihood: bool, subject: str, named: Callable[[list[int]], str]
) -> str:
    """Return a statement's verdict in words."""
    source = row["unit"] if pd.isna(row["role"]) else "source"
    match row["verdict"]:
        case Verdict.CITED:
            positions = sorted(set(spans["position"]))
            verdict = f"{subject} rests on {named(positions)}."
            strongest = spans.loc[spans["drop"].idxmax()]
            if not by_likelihood or strongest["drop"] <= 0:
                return verdict
            words = shorten(strongest["text"], _OF_A_SPAN)
            return (
                f"{verdict} Without {'that' if len(positions) == 1 else 'them'}, the model is "
                f"{_times(strongest['drop'])} times less likely to write “{words}”."
            )
        case Verdict.REPEATS:
            earlier = row["repeats"] + 1
            return f"It repeats words of the answer's sentence {earlier}, and has no source of its own."
        case Verdict.UNCONFIRMED if pd.isna(row["source_drop"]):  # it went by whole replies
            return f"No {source} was confirmed as a cause of the outcome, and none is ruled out."
        case Verdict.UNCONFIRMED:
            return f"{subject} depends on the context, but no {source} was found to give its words."
        case Verdict.SELDOM:
            return "Too few replies have the outcome for it to be traced, so nothing is cited."
        case Verdict.NO_CONTEXT if row["statement"]:
            return f"{subject} has no source in the context. It may follow from the sentences before it."
        case Verdict.NO_CONTEXT if pd.notna(row["role"]):
            return f"{subject} {_NOT_IN_A_CHAT}"
        case Verdict.NO_CONTEXT:
            return f"{subject} was not traced to any {source}, as it stays when all are removed."
    return ""


def _times(fall: float) -> str:
    """Return a fall in log-probability as a factor, to two digits."""
    return "over a million" if fall > math.log(_MOST_TIMES) else f"{float(f'{math.exp(fall):.2g}'):,g}"


def _change(row: Any, removed: str, outcome: str | None) -> Change:
    """Return what the model says without the cited sources, or without any if none is cited."""
    reply = row["reply_without"] or "(nothing)"
    reply = f"{reply} …" if row["reply_cut_off"] else reply
    if row["n"] == 1:
        return Change(f"Without {removed} it says:", reply)
    return Change(
        f"A typical reply without {removed}:", reply, _rates(row, removed, str(outcome).startswith(TOOL))
    )


def _rates(row: Any, removed: str, is_a_call: bool) -> str:
    """Return how often the replies have the outcome, with all sources and without the `removed` ones."""
    count = row["n"]

    def rate(column: str, noun: str) -> str:
        interval = f"{row[f'{column}_low']:.0%} to {row[f'{column}_high']:.0%}"
        return f"{round(row[column] * count)} of {count}{noun} ({interval})"

    does = f"says “{shorten(row['claim'], _OF_A_SPAN)}”" if row["claim"] else "has the outcome"
    if is_a_call:
        does = f"calls `{row['claim']}`" if row["claim"] else "calls a tool"
    sentence = (
        f"It {does} in {rate('outcome', ' replies')}, and in {rate('outcome_without', '')} without {removed}."
    )
    if row["unreadable"] or row["unreadable_without"]:
        sentence += (
            f" Unreadable replies prove nothing, and there were {row['unreadable']} with all sources and "
            f"{row['unreadable_without']} without {removed}."
        )
    return sentence


def _sentences(spans: pd.DataFrame) -> list[Span]:
    """Return the parts of one source that mattered for these spans. Those that overlap are joined."""
    joined: list[Span] = []
    for start, end in sorted(zip(spans["source_start"], spans["source_end"], strict=True)):
        if joined and start <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _excerpt(source: str, sentences: Sequence[Span]) -> str:
    """Return these sentences of a source, with an ellipsis wherever some of it is left out."""
    excerpt = " … ".join(source[start:end] for start, end in sentences)
    before = "… " if sentences[0][0] else ""
    after = " …" if sentences[-1][1] < len(source) else ""
    return before + excerpt + after


def _source_pieces(source: str, spans: pd.DataFrame, position: int, colours: dict[int, int]) -> list[Piece]:
    """Cut a source into the sentences that mattered, which get its colour, and the rest."""
    if position not in colours:
        return [Piece(source)]
    sentences = _sentences(spans[spans["position"] == position])
    bounds = sorted({0, len(source), *(bound for sentence in sentences for bound in sentence)})
    return [
        Piece(source[slice(*span)], colours[position] if span in sentences else None)
        for span in pairwise(bounds)
    ]


def _answer_pieces(answer: str, spans: pd.DataFrame, colours: dict[int, int]) -> list[Piece]:
    """Cut an answer at its spans. Words of several sources get the colour of the one that gives the most."""
    given = sorted(set(zip(spans["start"], spans["end"], spans["position"], strict=True)))
    characters: Counter[int] = Counter()
    for start, end, position in given:
        characters[position] += end - start
    edges = (len(answer) - len(answer.lstrip()), len(answer.rstrip()))
    pieces = []
    for left, right in pairwise(sorted({*edges, *spans["start"], *spans["end"]})):
        covering = [position for start, end, position in given if start <= left and right <= end]
        colour = colours[max(covering, key=characters.__getitem__)] if covering else None
        numbers = sorted(position + 1 for _, end, position in given if end == right)
        pieces.append(Piece(answer[left:right], colour, numbers))
    return pieces
