"""Scores by word, and the types and classes of words."""

import re
import unicodedata

import numpy as np
import pandas as pd

from tokentilt.core.errors import InputError, suggest
from tokentilt.core.units import LARGE
from tokentilt.readers.rows import complete, has
from tokentilt.store.attributions import CELL

WORD_CLASSES = ("punctuation", "function word", "number", "content word", "word piece", "boundary")
_PUNCTUATION, _FUNCTION_WORD, _NUMBER, _CONTENT_WORD, _WORD_PIECE, _BOUNDARY = range(len(WORD_CLASSES))
_POOLED = ("score", "rerun_score", "reference_score", "magnitude")
_POOLINGS = ("sum", "mean", "max")
# English determiners, pronouns, prepositions, conjunctions, auxiliaries, negation and clitics.
_FUNCTION_WORDS = frozenset(
    """a an the this that these those each every either neither some any no all both few many much more most
    other another such i me my mine myself you your yours yourself he him his himself she her hers herself it
    its itself we us our ours ourselves they them their theirs themselves who whom whose which what there
    about above across after against along among around as at before behind below beside between beyond by
    despite down during for from in inside into near of off on onto out outside over per since through
    throughout to toward towards under until up upon via with within without and but or nor so yet because
    although though while whereas if unless than whether when where why how am is are was were be been being
    have has had having do does did will would shall should can could may might must not n't s re ve ll d m
    isn aren wasn weren don doesn didn hasn haven hadn couldn wouldn shouldn""".split()  # noqa: SIM905
)


def by_word(rows: pd.DataFrame, pooling: str = "sum") -> pd.DataFrame:
    """Pool attribution rows by token into rows by word.

    Args:
        rows: From `explain`, or from anywhere with the columns that `analyse` needs.
        pooling: How a word's tokens make its score: "sum", which keeps completeness, "mean" or "max".

    Returns:
        One row for each word. `token` holds the word, `start` and `end` its offsets, and `position` counts
        words. Boundary tokens keep their own rows.
    """
    if pooling not in _POOLINGS:
        raise InputError(f"'{pooling}' is no pooling rule; {suggest(pooling, _POOLINGS)}")
    records = getattr(rows, "attrs", {})  # the run's metadata
    rows = complete(rows, [])
    if "unit" in rows and rows["unit"].isin(LARGE).any():
        raise InputError(
            "These rows are sentences or larger, which hold no scores by word. Use `unit: word`."
        )
    if not has(rows, "word"):
        raise InputError("Scores by word need a `word` column that numbers each token's word. Add one.")
    text = [*CELL, "instance"]
    rows = rows.sort_values([*text, "position"], ignore_index=True)
    word = rows["word"].astype(float).where(~rows["special"])
    # A word starts where the word number or the text changes. NaN makes each boundary token its own word.
    starts = (word != word.shift()) | rows.groupby(text, sort=False).ngroup().diff().ne(0)
    groups = rows.groupby(starts.cumsum())
    words = rows[starts].reset_index(drop=True)
    for name, rule in (dict.fromkeys(_POOLED, pooling) | {"end": "max", "distance": "min"}).items():
        if name in rows:
            words[name] = groups[name].agg(rule, skipna=False).array
    # `sum` joins the tokens' strings.
    words["token"] = groups["token"].sum().array
    if has(rows, "word_text"):
        words["token"] = words["word_text"].where(~words["special"], words["token"])
    if has(rows, "surface"):
        words["surface"] = groups["surface"].sum().array
    if "unread_after" in rows:
        words["unread_after"] = groups["unread_after"].last().array
    words["position"] = words.groupby(text, sort=False).cumcount()
    words["pooling"] = pooling
    words.attrs = records
    return words


def word_types(tokens: pd.DataFrame) -> pd.Series:
    """Return the word that each token is part of, in lower case. Without `word_text`, that is the token."""
    # Drop the marks that tokenizers put before a token: "##" within a word, and "Ġ" or "▁" for a space.
    spelled = tokens["token"].str.replace(r"^(##|[Ġ▁])(?=.)", "", regex=True).str.strip()
    if has(tokens, "word_text"):
        spelled = tokens["word_text"].where(tokens["word_text"].fillna("") != "", spelled)
    return spelled.str.lower()


def word_classes(tokens: pd.DataFrame, text: np.ndarray) -> np.ndarray:
    """Return each token's index into `WORD_CLASSES`. A word piece is any token of a word but its first.

    `text` says which text each token belongs to.
    """
    codes, types = pd.factorize(word_types(tokens))
    classes = np.array([word_class(word) for word in types])[codes]
    # `follows` is false for a text's first token, which cannot continue a word.
    follows = np.append(False, text[1:] == text[:-1])
    if has(tokens, "word"):
        word = tokens["word"].to_numpy(float, na_value=np.nan)
        piece = np.append(False, word[1:] == word[:-1])
    elif (spaced := tokens["token"].str.match("[Ġ▁]").to_numpy()).any():
        # This tokenizer marks the start of a word. An unmarked token continues one, except at punctuation.
        piece = ~spaced & (classes != _PUNCTUATION) & (np.roll(classes, 1) != _PUNCTUATION)
    else:
        # WordPiece marks the tokens that continue a word.
        piece = tokens["token"].str.match("##.").to_numpy()
    return np.where(tokens["special"], _BOUNDARY, np.where(piece & follows, _WORD_PIECE, classes))


def is_content(word: str) -> bool:
    """Return whether a whole word in lower case is a number or a content word."""
    return word_class(word) in (_NUMBER, _CONTENT_WORD)


def word_class(word: str) -> int:
    """Return the index into `WORD_CLASSES` of a whole word in lower case."""
    # Unicode's categories of punctuation, symbols, separators and control characters.
    if all(unicodedata.category(character)[0] in "PSZC" for character in word):
        return _PUNCTUATION
    if re.fullmatch(r"[\d.,]+", word):
        return _NUMBER
    before_apostrophe = re.split("['’]", word.lstrip("'’"))[0]
    is_function_word = word in _FUNCTION_WORDS or before_apostrophe in _FUNCTION_WORDS
    return _FUNCTION_WORD if is_function_word else _CONTENT_WORD
