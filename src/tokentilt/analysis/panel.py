"""All methods' and seeds' scores for one dataset and model, aligned token by token."""

from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.core.units import Unit
from tokentilt.readers.rows import describe, has, unit_of

CONTROL = "random"


@dataclass
class Panel:
    dataset: str
    model: str
    design: str
    seeds: list[int]
    tokens: pd.DataFrame  # one row for each token that counts, in order
    text: np.ndarray  # each token's text, numbered from 0
    scores: dict[str, np.ndarray]  # [seeds, tokens]; NaN throughout a text that is absent or not finite
    reruns: dict[str, np.ndarray]
    references: dict[str, np.ndarray]  # the model's own Shapley values, on each method's texts
    algorithms: dict[str, str]
    classes: np.ndarray | None  # each text's class
    unit_kind: str = "token"  # what a row is. `units`, below, are those of resampling

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.text)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def instances(self) -> np.ndarray:
        return self.tokens["instance"].to_numpy()[self.starts]

    @cached_property
    def units(self) -> np.ndarray:
        """What is resampled as one: a text's group, or else the text and its exact copies."""
        spellings = self.tokens["token"].to_numpy(object)
        keys: list[object] = [tuple(part) for part in np.split(spellings, self.starts[1:])]
        if len(set(keys)) == 1 and not has(self.tokens, "surface"):  # placeholders such as t0, t1, ...
            keys = list(range(len(keys)))
        if has(self.tokens, "prompt_digest"):  # one context with another question is another text
            keys = list(zip(keys, self.tokens["prompt_digest"].iloc[self.starts].fillna(""), strict=True))
        if has(self.tokens, "group"):
            groups = self.tokens["group"].iloc[self.starts]
            keys = [
                key if pd.isna(group) else ("group", group) for key, group in zip(keys, groups, strict=True)
            ]
        numbers: dict[object, int] = {}
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    @property
    def explainers(self) -> list[str]:
        """The methods, without the control."""
        return [method for method in self.scores if self.algorithms[method] != CONTROL]

    def present(self, method: str) -> np.ndarray:
        """[seeds, texts]"""
        return ~np.isnan(self.scores[method][:, self.starts])

    def independent(self) -> dict[tuple[str, str], int]:
        """Count by method and subset the texts that it explained, with copies and related texts as one."""
        return {
            (method, subset): len(set(self.units[texts & self.present(method).any(0)]))
            for method in self.scores
            for subset, texts in self.subsets().items()
        }

    def subsets(self) -> dict[str, np.ndarray]:
        """Masks over the texts: all of them, and each class."""
        subsets = {"all": np.ones(len(self.starts), dtype=bool)}
        for name in (
            sorted({name for name in self.classes if name is not None}) if self.classes is not None else ()
        ):
            subsets["class all" if name == "all" else name] = self.classes == name
        return subsets


def build_panel(rows: pd.DataFrame, absolute: bool = False, special: bool = False) -> Panel:
    """`rows` are complete, and of one dataset and model. Refuses duplicated and misaligned rows."""
    rows = rows if special else rows[~rows["special"]]
    if (unit_kind := unit_of(rows)) not in get_args(Unit):
        raise InputError(
            "These rows are of different units, such as tokens and sentences. Analyse each kind by itself, "
            "or tell them apart with a model or dataset column."
        )
    text_of_row = pd.factorize(rows["instance"], sort=True)[0]
    place = text_of_row * (rows["position"].max() + 1) + rows["position"].to_numpy()
    _, first, token_of_row = np.unique(place, return_index=True, return_inverse=True)
    method_of_row, methods = pd.factorize(rows["method"], sort=True)
    seed_of_row, seeds = pd.factorize(rows["seed"], sort=True)
    text = text_of_row[first]
    shape = (len(methods), len(seeds), len(first))
    slot = np.ravel_multi_index((method_of_row, seed_of_row, token_of_row), shape)
    _check_alignment(rows, slot, shape, first[token_of_row], text)

    def aligned(column: str) -> dict[str, np.ndarray]:
        values = np.full(shape, np.nan)
        values.flat[slot] = rows[column].to_numpy(float, na_value=np.nan)
        starts = np.flatnonzero(np.diff(text, prepend=-1))
        values[np.logical_or.reduceat(~np.isfinite(values), starts, axis=-1)[..., text]] = np.nan
        return dict(zip(methods, np.abs(values) if absolute else values, strict=True))

    def where_present(column: str) -> dict[str, np.ndarray]:
        found = aligned(column) if has(rows, column) else {}
        return {method: values for method, values in found.items() if not np.isnan(values).all()}

    algorithms = {method: method for method in methods}
    if has(rows, "algorithm"):
        algorithms |= rows.groupby("method")["algorithm"].first().dropna().to_dict()
    return Panel(
        dataset=rows["dataset"].iloc[0],
        model=rows["model"].iloc[0],
        design=rows["design"].dropna().iloc[0] if has(rows, "design") else "natural",
        seeds=list(seeds),
        tokens=rows.iloc[first].reset_index(drop=True),
        text=text,
        scores=aligned("score"),
        reruns=where_present("rerun_score"),
        references=where_present("reference_score"),
        algorithms=algorithms,
        classes=_classes(rows, text_of_row),
        unit_kind=unit_kind,
    )


def _check_alignment(
    rows: pd.DataFrame, slot: np.ndarray, shape: tuple[int, int, int], reference: np.ndarray, text: np.ndarray
) -> None:
    counts = np.bincount(slot, minlength=np.prod(shape))
    if (repeated := counts[slot] > 1).any():
        raise InputError(
            f"{repeated.sum()} rows are duplicated, first at {describe(rows.iloc[repeated.argmax()])}. "
            "Remove the copies, or tell runs apart with a seed, model or dataset column."
        )
    spelling = pd.factorize(rows["token"])[0]
    if (differs := spelling != spelling[reference]).any():
        row, other = rows.iloc[differs.argmax()], rows.iloc[reference[differs.argmax()]]
        raise InputError(
            f"{differs.sum()} rows are misaligned: {describe(row)} is {row['token']!r}, "
            f"but for {other['method']} it is {other['token']!r}. "
            "Use one tokenisation, or tell them apart with a model or dataset column."
        )
    starts = np.flatnonzero(np.diff(text, prepend=-1))
    found = np.add.reduceat(counts.reshape(shape), starts, axis=-1)[..., text].ravel()[slot]
    expected = np.bincount(text)[text][slot % shape[-1]]
    if (short := found < expected).any():
        index = short.argmax()
        row = rows.iloc[index]
        raise InputError(
            f"Rows are misaligned: method {row['method']} scores {found[index]} of the {expected[index]} "
            f"positions of instance {row['instance']}. Give every method a row for each token."
        )


def _classes(rows: pd.DataFrame, text_of_row: np.ndarray) -> np.ndarray | None:
    """Gold labels where there are any; otherwise the class that most seeds predict."""
    column = next((name for name in ("label", "predicted") if has(rows, name)), None)
    if column is None:
        return None
    codes, values = pd.factorize(rows[column], sort=True)
    known = codes >= 0
    votes = np.bincount(
        text_of_row[known] * len(values) + codes[known], minlength=(text_of_row.max() + 1) * len(values)
    )
    votes = votes.reshape(-1, len(values))
    names = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values
    ]
    if has(rows, "class_name"):
        spelled = rows["class_name"][known].groupby(codes[known]).unique()
        if all(len(found) == 1 for found in spelled) and len({found[0] for found in spelled}) == len(names):
            names = [str(found[0]) for found in spelled]
    return np.array([*names, None], dtype=object)[np.where(votes.any(1), votes.argmax(1), -1)]
