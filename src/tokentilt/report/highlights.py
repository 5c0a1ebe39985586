"""Texts coloured by their scores, for a notebook, a page or a terminal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd

from tokentilt.analysis.caveats import OF_ONE_ANSWER
from tokentilt.analysis.examples import FOCUS, UNREAD, Outcome, is_focus, outcome, surfaces
from tokentilt.core.errors import InputError
from tokentilt.readers.rows import complete, has, unit_of
from tokentilt.report import effects, glossary, templating, terminal
from tokentilt.report.filters import Filters
from tokentilt.report.run_record import RunRecord
from tokentilt.report.shown import (
    Explanation,
    Piece,
    ShownText,
    by_source,
    pieces,
    task_of,
    tells_sign,
    title_of,
)
from tokentilt.report.templating import shorten
from tokentilt.store.files import write_text
from tokentilt.store.records import RowsMetadata

AT_A_GLANCE = 20  # texts in a notebook or a terminal; a page has them all
OWN_SCALE = "within each line; a line stays pale where its effects are small"
_ON_A_PAGE = 50  # texts that a page shows at first
_UNREAD_SHOWN = 5000  # characters
_FIXED_SHOWN = 300


class Highlights:
    """Texts coloured by score. They show themselves in a notebook, and `print` colours a terminal."""

    def __init__(self, rows: pd.DataFrame) -> None:
        """Check attribution rows, and group them by text. Nothing is rendered until it is shown."""
        metadata = RowsMetadata.of(rows)
        recorded = metadata.methods
        self._title = metadata.title
        self._run = RunRecord.of(metadata.invocation, [metadata.record], metadata.notes)
        rows = complete(rows, [])
        self._settings = {method: record.settings for method, record in recorded.items()}
        # The methods that explained a language model's answer, and not a class.
        self._of_answers = {method for method, record in recorded.items() if record.traits.has_answers}
        self._methods = {}  # by method: its description, and whether its scores are signed
        for method, own in rows.groupby("method", sort=False):
            algorithm = own["algorithm"].dropna().iloc[0] if has(own, "algorithm") else method
            signed = tells_sign(algorithm, self._settings.get(method, {}), own["score"])
            self._methods[method] = (glossary.about_method(algorithm, unit_of(own)), signed)
        self._classes: list[str] = next(
            (record.classes for record in recorded.values() if record.classes), []
        )
        # The columns that differ between rows, and so are needed to tell the texts apart.
        self._varied = [name for name in ("dataset", "model", "seed") if rows[name].nunique() > 1]
        keys = [*self._varied, "instance"]
        if (repeated := rows.duplicated([*keys, "method", "position"])).any():
            raise InputError(
                f"Text {rows['instance'][repeated.idxmax()]} has two scores for one token and method. "
                "To show the rows of several calls together, tell them apart by instance, method or model."
            )
        if rows["special"].all():
            raise InputError("These rows hold only fixed tokens. Pass the rows of whole texts.")
        self._output_range = effects.output_range(rows)
        # `scale` is the score that gets the full colour. NaN means the largest score of each line.
        rows = rows[~rows["special"] | is_focus(rows)]
        rows = rows.assign(scale=math.nan, score=rows["score"].mask(rows["special"]))
        self._scale = OWN_SCALE  # how the legend describes that scale
        if "model" in self._varied:  # the models' lines of one text stand together, and share a scale
            rows = rows.sort_values(["dataset", "instance"], kind="stable")
            sizes = rows["score"].abs().replace(math.inf, math.nan)
            rows["scale"] = sizes.groupby([rows[key] for key in ("dataset", "instance", "method")]).transform(
                "max"
            )
            self._scale = "on one scale for all models' lines of a text and method"
        self._texts = rows.groupby(keys, sort=False)

    def __len__(self) -> int:
        """Return the number of texts."""
        return int(self._texts.ngroups)

    def _shown(self, limit: int | None = None) -> list[ShownText]:
        """Return the first `limit` texts, or all if it is None, ready to be shown."""
        return [self._text(key, rows) for key, rows in islice(self._texts, limit)]

    def _text(self, key: Sequence[Any], rows: pd.DataFrame) -> ShownText:
        """Return one text for display, with a coloured line for each method, from its attribution `rows`.

        `key` has the text's values in the columns `self._varied`, such as its model, and then its instance.
        """
        explanations = []
        outcomes = list[Outcome]()
        for method, own in rows.groupby("method", sort=False):
            own = own.sort_values("position")
            outcomes.append(outcome(own.iloc[0], self._classes))
            settings = self._settings.get(method, {})
            explanations.append(
                Explanation(
                    method,
                    *self._methods[method],
                    outcomes[-1].target,
                    outcomes[-1].probability,
                    _with_unread(own),
                    head=settings.get("head", ""),
                    unit=unit_of(own),
                    of_answer=method in self._of_answers,
                    task=task_of(settings),
                    foil=outcomes[-1].foil,
                    intensity=effects.intensity(own, settings, self._output_range),
                    removal=effects.removal_of(own, outcomes[-1], settings),
                )
            )
        where = "".join(f", {name} {value}" for name, value in zip(self._varied, key, strict=False))
        cut = has(rows, "truncated") and bool(rows["truncated"].any())
        share = rows["unread_share"].max() if "unread_share" in rows else math.nan
        first = outcomes[0]
        caveat = OF_ONE_ANSWER.get(rows["caveat"].iloc[0], "") if "caveat" in rows else ""
        title = title_of(key[-1], first.id) + where
        text = ShownText(title, first.predicted, first.label, explanations, cut, share, caveat)
        text = replace(text, probability=first.predicted_probability)
        if has(rows, "fixed_text"):
            text = replace(text, fixed_text=shorten(rows["fixed_text"].dropna().iloc[0], _FIXED_SHOWN))
        if has(rows, "text_instance"):
            text = replace(text, source=(*key[:-1], rows["text_instance"].iloc[0]))
        if len(self._classes) == 2:  # with two classes, the runner-up is obvious
            return text
        return replace(text, runner_up=first.runner_up, runner_up_probability=first.runner_up_probability)

    @property
    def html(self) -> str:
        """A whole page, with every text."""
        texts = self._shown()
        cards = by_source(texts)
        return templating.render(
            "highlights_page.html",
            run=self._run,
            title=self._title,
            texts=texts,
            cards=cards,
            filters=Filters(texts),
            is_paged=len(cards) > AT_A_GLANCE,
            at_once=_ON_A_PAGE,
            scale=self._scale,
        )

    def save(self, path: str | Path) -> Path:
        """Write `html` to a file, and return its path."""
        write_text(Path(path), self.html)
        return Path(path)

    def _repr_html_(self) -> str:
        texts = self._shown(AT_A_GLANCE)
        return templating.render(
            "highlights_cell.html",
            cell=uuid4().hex[:8],
            texts=texts,
            cards=by_source(texts),
            total=len(self),
            scale=self._scale,
        )

    def __repr__(self) -> str:
        return terminal.coloured(self._shown(AT_A_GLANCE), len(self), self._scale)


def _with_unread(rows: pd.DataFrame) -> list[Piece]:
    """Return the coloured pieces of one text, from one method's rows in the order of the tokens.

    Text that the model did not read, because of its length limit, is put in where it belongs, shortened and
    without a score.
    """
    unread = rows.reindex(columns=["unread_before", "unread_after"]).itertuples(index=False)
    parts = []
    places = pd.Series(range(len(rows)), rows.index).mask(rows["special"], FOCUS)
    for place, surface, score, (before, after) in zip(
        places, surfaces(rows), rows["score"], unread, strict=True
    ):
        if isinstance(before, str) and before:
            # Reversed twice, so that the start is cut off and the part next to the token stays.
            parts.append((shorten(before[::-1], _UNREAD_SHOWN)[::-1], math.nan, UNREAD))
            surface = f" {surface}"
        parts.append((surface, score, place))
        if isinstance(after, str) and after:
            parts.append((shorten(after, _UNREAD_SHOWN), math.nan, UNREAD))
    spelled, scores, all_places = zip(*parts, strict=True)
    return pieces(spelled, scores, rows["scale"].iloc[0], all_places)


def show(rows: pd.DataFrame) -> Highlights:
    """Colour each text by its scores, one line for each method.

    Args:
        rows: From `explain`, from `by_word`, or from anywhere with the columns that `analyse` needs.

    Returns:
        An object that shows itself in a notebook or a terminal. `.html` is a page, and `.save` writes it.

    Example:
        tokentilt.show(tokentilt.explain("my-model", ["Lovely soup."], ["occlusion"]))
    """
    return Highlights(rows)
