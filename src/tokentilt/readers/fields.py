"""The named fields of a text: what fills a prompt's other slots, its answer, and what supports that."""

import re
from typing import Any

from tokentilt.core.documents import Document, Span
from tokentilt.core.units import unit_spans
from tokentilt.readers.cells import NO_KEY, UnreadableRowError, cell_text, is_nested, plain_value
from tokentilt.readers.passages import Passage
from tokentilt.readers.printed import parse_printed


def field_string(cell: Any, name: str, option: str) -> str:
    """Return a cell as the string value of the field `name`, or raise an error if it cannot be one.

    `option` is the option that asks for the field: `answer`, `support` or `prompt`. Only the first two accept
    a list or a dict.
    """
    if cell is NO_KEY:
        raise UnreadableRowError(f"there is no `{name}`, which `{option}` needs. Give every text that key.")
    value = plain_value(cell)
    if option == "answer":
        return _answer(value, name)
    if option != "support" and value is None:
        raise UnreadableRowError(f'`{name}` has no value, which `{option}` needs. Give one, or "" for none.')
    if option != "support" and is_nested(value):
        raise UnreadableRowError(
            f"`{name}` is {cell_text(value):.60}. Give it as one string. If it holds the passages, give "
            f"--text {name}; in Python, call that key and its slot `text`."
        )
    return cell_text(value)


def _answer(value: Any, name: str) -> str:
    """Return the answer in a cell of the field `name`.

    The cell may be a list of accepted answers, as in SQuAD, if they are all the same string. Several
    different answers, or none, raise an error.
    """
    answers = {cell_text(answer).strip() for answer in _listed(value)} - {""}
    if not answers:
        raise UnreadableRowError(f"there is an empty `{name}`. Give its answer, or leave the text out.")
    if len(answers) > 1 or any(map(is_nested, _listed(value))):
        raise UnreadableRowError(f"`{name}` is {cell_text(value):.60}. Give it as one string.")
    return answers.pop()


def _listed(value: Any) -> list[Any]:
    """Return a value as a list, wrapping it if it is a single item.

    SQuAD's forms, {"text": ["a", "b"]} and [{"text": "a"}, {"text": "b"}], both give ["a", "b"].
    """
    if isinstance(value, dict) and "text" in value:
        value = value["text"]
    items = value if isinstance(value, list) else [value]
    return [item["text"] if isinstance(item, dict) and "text" in item else item for item in items]


def support_spans(document: Document, passages: list[Passage], value: Any, name: str) -> list[Span]:
    """Return the character spans of the document's first text that a dataset says support the answer.

    `value` is the row's cell of the field `name`. In it, a string is a quote from the text, a number is a
    passage's index, and [title, number] is a sentence of a passage, as in HotpotQA. `passages` are the
    passages as they were given, including blank ones, which the document omits.
    """
    string = document.segments[0]
    spans_of_filled = iter(unit_spans(document, 0, "passage").tolist())
    passage_spans = [next(spans_of_filled) if passage.string.strip() else None for passage in passages]
    spans = []
    for mark in _marks(value, name, len(passages)):
        if isinstance(mark, str):
            spans += _quoted_spans(mark, string, name)
        elif type(mark) is int and 0 <= mark < len(passages) and passage_spans[mark]:
            spans.append(tuple(passage_spans[mark]))  # type: ignore[arg-type]
        elif isinstance(mark, list) and len(mark) == 2:
            spans.append(_sentence_span(mark, string, passages, passage_spans, name))
        else:
            raise UnreadableRowError(
                f"`{name}` has {mark!r:.60}, and the text has {len(passages)} passages. Count them from 0, "
                'or give quotes, as in ["1902"].'
            )
    return spans


def _marks(value: Any, name: str, passage_count: int) -> list[Any]:
    """Return the list of quotes, passage indices and [title, sentence index] pairs in a `support` cell.

    The cell may hold one such item or a list of them, also saved as a string. HotpotQA's parallel lists
    `title` and `sent_id` become pairs. A flag of 0 or 1 for each of three or more passages becomes the
    indices of the flagged passages. `name` is the field's name, for error messages.
    """
    if isinstance(value, str) and re.fullmatch(r"(?s)\[.*\]|\{.*\}", value.strip()):
        printed = value.strip()
        value = parse_printed(printed)
        if value is None:
            raise UnreadableRowError(f'`{name}` is {printed!r:.60}. Save a list as JSON, such as ["One."].')
    if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("title", "sent_id")):
        return [list(fact) for fact in zip(value["title"], value["sent_id"], strict=False)]
    marks = [mark for mark in _listed(value) if cell_text(mark).strip()]
    if len(marks) == passage_count > 2 and all(mark in (0, 1) for mark in marks):
        return [index for index, flag in enumerate(marks) if flag]
    return marks


def _quoted_spans(quote: str, string: str, name: str) -> list[Span]:
    """Return the span of each occurrence of `quote` in `string`, or raise an error if there is none.

    A match inside a longer number, such as "19" in "1902", does not count. `name` is the field that holds the
    quote.
    """
    quote = quote.strip()
    before = r"(?<!\d)" if quote[0].isdigit() else ""
    after = r"(?!\d)" if quote[-1].isdigit() else ""
    if spans := [match.span() for match in re.finditer(before + re.escape(quote) + after, string)]:
        return spans
    raise UnreadableRowError(f"`{name}` quotes {quote!r:.60}, which the text does not have. Copy it exactly.")


def _sentence_span(
    fact: list[Any], string: str, passages: list[Passage], passage_spans: list[Any], name: str
) -> Span:
    """Return the character span in `string` of the sentence that `fact` names.

    `fact` is a passage's title and a sentence's index within that passage, as in HotpotQA. `string` is the
    joined passages, and `passage_spans` has each passage's span in it, or None for a blank passage. `name` is
    the field that holds the fact, for the error message.
    """
    title, number = fact
    for passage, span in zip(passages, passage_spans, strict=True):
        has_sentence = type(number) is int and 0 <= number < len(passage.sentences)
        if span and has_sentence and passage.title == cell_text(title).strip():
            end = span[0] + len(passage.title)
            # Find the sentences in order, since the same words may also occur earlier in the passage.
            for sentence in passage.sentences[: number + 1]:
                start = string.index(sentence.strip(), end)
                end = start + len(sentence.strip())
            return start, end
    raise UnreadableRowError(f"`{name}` has {fact!r:.60}, and the text has no such sentence. Correct it.")
