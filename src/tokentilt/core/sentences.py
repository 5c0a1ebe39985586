"""Where the sentences of a string start.

sentencex does the cutting, in any script. It keeps a quotation whole however long it is, and knows nothing of
lines and lists, so those three are added here.
"""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

import regex

_ENCLOSING_MARK = regex.compile(r"""["“”„«»「」『』()\[\]（）]|(?<!\w)['‘’]|['‘’](?!\w)""")
_POSSIBLE_END = regex.compile(
    r"""(?<!\.)\p{Sentence_Terminal}["”“»'’)\]]*\s+(?=["“„«'‘(\[]*[\p{Lu}\p{Lo}])|[。！？](?=\p{L})"""
)
_SENTENCE_MARK = regex.compile(r"\p{Sentence_Terminal}(?!\w)|[。！？]")
_PARAGRAPH = regex.compile(r"(?:[^\r\n]*\S[^\r\n]*(?:\r\n|\r|\n|$))+")
_LINE = regex.compile(r"[^\r\n]+")
_ITEM = regex.compile(r"\s*(?:[-*+•–>]\s|#+\s|\||```|\**\(?(?:\d{1,3}|\p{L})[.)]\**\s|\[\d)")
_HEADING = regex.compile(r"\s*(?:#+\s|```)")
_SPEAKER = regex.compile(r"\s*\**[\w.-]+(?: [\w.-]+)?\**(?::\**\s|：)")
_NUMBERING = regex.compile(r"[\s#*_>(-]*(?:\d{1,3}(?:\.\d+)*|[a-zA-Z]|[ivxIVX]+)[.)][*_]*[^\S\r\n]*")
_RULE = regex.compile(r"\s*(?:[-*_=~|:][-*_=~|: ]{2,}|```\w*)\s*")
# sentencex takes these words for abbreviations, even before a capital.
_NO_ABBREVIATION = regex.compile(r"\b(?:[Mm]ay|[Nn]o|me|art|arc|ill)(?=\.\s+\p{Lu})")
_WRAP_WIDTHS = range(30, 121)  # characters, at which editors and mail programs break lines
_FULL_LINE = 0.85  # of the longest line


def sentence_starts(string: str) -> list[int]:
    """Return the offset at which each sentence starts, in order.

    The string is cut first at lines that start a sentence, then by the sentencex library, and then within
    quotations. Last, list numbers and horizontal rules are joined to a neighbouring sentence.
    """
    unwrapped = string.replace("\r", " ").replace("\n", " ")
    starts = sorted({0, *_line_starts(string)})
    starts = _cut_further(unwrapped, starts, _library_starts)
    starts = _cut_further(unwrapped, starts, _starts_within_quotes)
    return _without_bare_markers(string, starts)


def _cut_further(string: str, starts: list[int], find_starts: Callable[[str], list[int]]) -> list[int]:
    """Return `starts`, and those that `find_starts` finds within each of the parts between them."""
    found = set(starts)
    for start, end in pairwise([*starts, len(string)]):
        found.update(start + offset for offset in find_starts(string[start:end].rstrip()))
    return sorted(found)


def _library_starts(string: str) -> list[int]:
    """Return where sentencex starts a sentence. The language only sets its list of abbreviations."""
    from sentencex import get_sentence_boundaries

    string = _NO_ABBREVIATION.sub(lambda word: "x" * len(word[0]), string)
    return [sentence["start_index"] for sentence in get_sentence_boundaries("en", string)]


def _starts_within_quotes(sentence: str) -> list[int]:
    """Return the offsets of further sentences inside quotes or brackets, which sentencex keeps whole.

    Each closing mark that looks like a sentence's end is a candidate. It is accepted if sentencex also cuts
    there once quotes, inch marks and brackets are blanked out, and if it does not end a name.
    """
    ends = list(_POSSIBLE_END.finditer(sentence))
    if not ends or not _ENCLOSING_MARK.search(sentence):
        return []
    blanked = _ENCLOSING_MARK.sub(" ", sentence)
    found = [*_library_starts(blanked), len(sentence) + 1]  # the last entry stands for "no further start"
    starts = []
    for end in ends:
        next_start = found[bisect_left(found, end.start() + 1)]
        is_confirmed = next_start <= len(sentence) and not blanked[end.start() + 1 : next_start].strip()
        if is_confirmed and not _ends_a_name(sentence[max(0, end.start() - 40) : end.start() + 1]):
            starts.append(end.end())
    return starts


def _ends_a_name(beginning: str) -> bool:
    """Return whether the punctuation mark that ends this string may belong to a name, not end a sentence.

    That is so after a capitalised word, as in "Oh! Calcutta!" or "(Bros. Ltd)". For a full stop, the word
    must also be short enough to be an abbreviation.
    """
    last_word = beginning.rsplit(None, 1)[-1].lstrip("\"“'‘(")
    may_be_abbreviated = len(last_word) <= 5
    return last_word[:1].isupper() and (may_be_abbreviated or not last_word.endswith("."))


def _line_starts(string: str) -> list[int]:
    """Return the offset of each line that starts a new sentence, rather than continuing a wrapped one.

    These are a paragraph's first line, list items, lines below a heading, speakers' turns in a dialogue, all
    lines of a paragraph that has no sentence punctuation, and other lines that do not look wrapped.
    """
    starts = []
    for paragraph in _PARAGRAPH.finditer(string):
        matches = list(_LINE.finditer(string, *paragraph.span()))
        lines = [match[0].rstrip() for match in matches]
        is_prose = bool(_SENTENCE_MARK.search(paragraph[0]))
        is_dialogue = sum(bool(_SPEAKER.match(line)) for line in lines) > 1
        width = max(map(len, lines))
        starts.append(paragraph.start())
        for match, (above, line) in zip(matches[1:], pairwise(lines), strict=True):
            is_marked = _ITEM.match(line) or _HEADING.match(above) or (is_dialogue and _SPEAKER.match(line))
            if is_marked or not is_prose or not _is_wrapped(above, line, width):
                starts.append(match.start())
    return starts


def _is_wrapped(above: str, line: str, width: int) -> bool:
    """Return whether `line` continues the line `above`, so that the break between them is word wrap.

    It does if it starts in lower case, or follows a comma. It also does if the line above was nearly full,
    and `width`, the length of the paragraph's longest line, is one at which editors wrap text.
    """
    first_word = (line.split() or [""])[0]
    if above.endswith((",", "，", "、")):
        return True
    needed_width = len(above) + min(len(first_word), 15)
    is_running_text = needed_width >= _WRAP_WIDTHS.start or bool(_POSSIBLE_END.search(above))
    if first_word[:1].islower() and is_running_text:
        return True
    is_full = needed_width >= _FULL_LINE * width
    return is_full and width in _WRAP_WIDTHS


def _without_bare_markers(string: str, starts: list[int]) -> list[int]:
    """Return the sentence `starts`, changed so that no sentence is only a list number or a line like `---`.

    Such a marker is joined to the sentence after it, or at the end of the string to the sentence before it.
    The starts of blank parts are dropped too.
    """
    kept = []
    follows_a_marker = False
    for start, end in pairwise([*starts, len(string)]):
        part = string[start:end]
        if not part.strip():
            continue
        if not follows_a_marker:
            kept.append(start)
        is_number = bool(_NUMBERING.fullmatch(part)) and end < len(string)
        follows_a_marker = is_number or bool(_RULE.fullmatch(part))
    if follows_a_marker and len(kept) > 1:
        kept.pop()
    return kept
