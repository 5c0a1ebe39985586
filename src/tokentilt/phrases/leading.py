"""Which of a search's phrases a reader sees first, and which only repeat another."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tokentilt.phrases.word_sequences import key_of

_AS_STRONG = 0.9  # of the strongest spelling's effect
_ADDS = 1.5  # times the effect of its part, from which a longer phrase stands on its own
OUTSIZED = 2  # times the next effect
MOST_LEADS = 3
_NEGLIGIBLE = 0.1  # of a larger effect
_POINT = 0.01


def words_of(phrase: str) -> frozenset[str]:
    """Return a phrase's words without its punctuation, unless it has nothing else."""
    key = key_of(phrase)
    return frozenset([word for word in key if any(map(str.isalnum, word))] or key)


def distinct(rows: pd.DataFrame, size: str = "effect") -> pd.DataFrame:
    """Return the rows of a table of phrases, without those that are variants of another for the same class.

    Of phrases that differ only in punctuation, such as “Reuters” and “Reuters)”, the tidiest of the strongest
    is kept. A longer phrase is dropped if its effect is not much larger than that of a part of it. Bare
    punctuation is dropped if a stronger phrase contains it. `size` is the column with the effects.
    """
    table = pd.DataFrame({"name": rows["class_name"], "phrase": rows["phrase"], "size": rows[size].abs()})
    table["words"] = table["phrase"].map(words_of)
    kept = []
    for (name, words), spellings in table.groupby(["name", "words"], sort=False):
        strongest = spellings["size"].max()
        rivals = table[table["name"] == name]
        adds_little = any(one.words < words and strongest < _ADDS * one.size for one in rivals.itertuples())
        is_its_punctuation = not any(map(str.isalnum, "".join(words))) and any(
            words < set(key_of(one.phrase)) and strongest < one.size for one in rivals.itertuples()
        )
        if not (adds_little or is_its_punctuation):
            as_strong = spellings.loc[spellings["size"] >= _AS_STRONG * strongest, "phrase"]
            kept.append(min(as_strong.index, key=lambda row: _awkwardness(rows["phrase"][row])))
    return rows[rows.index.isin(kept)]


def _awkwardness(phrase: str) -> tuple[bool, int]:
    """Return a sort key that puts spellings with balanced brackets first, and then the shortest."""
    is_unbalanced = sum(map(phrase.count, "([{")) != sum(map(phrase.count, ")]}"))
    return is_unbalanced, len(phrase)


def outsized(confirmed: pd.DataFrame, others: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    """Return the top few `confirmed` phrases whose effects are far above all others, and the next effect.

    `confirmed` is sorted by effect, largest first, and `others` are the phrases that were not confirmed. The
    smallest such set is returned. If there is none, the result is an empty table and NaN.
    """
    sizes = list(confirmed["effect"].abs())
    count, following = next(gaps(sizes, max(others["effect"], default=0)), (0, np.nan))
    return confirmed[:count], following


def gaps(sizes: Sequence[float], of_others: float) -> Iterator[tuple[int, float]]:
    """Yield (n, the next largest effect) for each small n whose top n effects are far above all the rest.

    `sizes` are the effects, largest first. `of_others` is the largest effect of any phrase that is not among
    them, and counts as one of the rest.
    """
    for count in range(1, min(MOST_LEADS, len(sizes)) + 1):
        following = max([*sizes[count : count + 1], of_others, 0])
        if sizes[count - 1] >= OUTSIZED * following:
            yield count, following


def clashes(removed: float, inserted: float) -> bool:
    """Return whether a phrase's effect measured by removal and that by insertion have opposite signs.

    It does not count if one of the two is negligible beside the other.
    """
    smaller, larger = sorted([abs(removed), abs(inserted)])
    return removed * inserted < 0 and smaller >= _NEGLIGIBLE * larger


def telling(examples: pd.DataFrame, effect: float, scores: bool) -> pd.DataFrame:
    """Return those edited texts in `examples` that illustrate a phrase's mean `effect`, the best first.

    Their output changes in the same direction, and by a visible amount. `scores` says that the outputs are
    plain scores; a probability must also change by at least one percentage point.
    """
    # The output with the phrase minus that without it.
    moves = (examples["after"] - examples["before"]) * np.where(examples["edit"] == "removed", -1, 1)
    sizes = (np.sign(effect) * moves).sort_values(ascending=False, kind="stable")
    return examples.loc[sizes.index[sizes >= max(_NEGLIGIBLE * abs(effect), 0 if scores else _POINT)]]
