"""The one runner. `explain`, `audit` and a study's jobs all explain through it."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokentilt.core.cells import Run
from tokentilt.core.documents import Document
from tokentilt.core.texts import Design
from tokentilt.engine.core import Engine
from tokentilt.methods.base import METHODS, Method, Perturbation, algorithm
from tokentilt.run import explaining
from tokentilt.run.shards import Shards


class Runner:
    """Some methods on one model and one sequence of documents. Each method has explained a prefix of them.

    `open_engine` is called only once there is work to do. `folders` keep each method's finished pieces
    for a later runner, and must be named by all that moves a score. Sampling methods explain the first
    `reruns` texts twice, which measures their stability.
    """

    def __init__(
        self,
        open_engine: Callable[[], Engine],
        documents: Sequence[Document],
        methods: Mapping[str, Method],
        run: Run,
        design: Design = "natural",
        reruns: int = 0,
        folders: Mapping[str, Path] | None = None,
    ) -> None:
        """Prepare to explain `documents` with `methods`. No model is loaded yet.

        `open_engine` is called once there is work to do. Methods that sample explain the first `reruns`
        documents twice. `folders` says where each method saves its scores; without one they stay in memory.
        """
        self._open_engine = open_engine
        self.documents = documents
        self.methods = methods
        self.run = run
        self.design = design
        self.reruns = reruns
        self.folders = folders or {}

    @cached_property
    def shards(self) -> dict[str, Shards]:
        """Each method's finished scores, starting with those that an earlier run saved in its folder."""
        return {name: Shards(self.folders.get(name), self.documents) for name in self.methods}

    @cached_property
    def engine(self) -> Engine:
        """The model's engine. It is opened on first use, so that finished work needs no model."""
        return self._open_engine()

    def extend(self, counts: Mapping[str, int], progress: Callable[[str, int, int], None]) -> None:
        """Explain more documents, a shard at a time, until each method in `counts` has done that many.

        Methods that share a computation, and have come equally far, run together. `progress` is called with a
        method's name, the documents done and the total.
        """
        counts = {name: min(count, len(self.documents)) for name, count in counts.items()}
        for name, count in counts.items():
            size = self.methods[name].shard
            while self.shards[name].done < count:
                start = self.shards[name].done
                progress(name, start, count)
                together = [
                    other
                    for other in self.sharers(name)
                    if self.shards[other].done == start and start < counts.get(other, 0)
                ]
                end_of_shard = (start // size + 1) * size
                self._explain(together, start, min(count, end_of_shard))
            progress(name, count, count)

    def sharers(self, name: str) -> list[str]:
        """Return the methods whose scores come from the same computation as those of `name`, and `name`."""
        work = self.methods[name].shared_work()
        if not work:
            return [name]
        return [
            other for other, method in self.methods.items() if other == name or method.shared_work() == work
        ]

    def _explain(self, names: list[str], start: int, stop: int) -> None:
        """Explain the documents from `start` to `stop` with these methods, and save each one's rows."""
        methods = {name: self.methods[name] for name in names}
        tables, seconds = explaining.explain_shard(
            self.engine, self.documents[start:stop], methods, self.run.seed, self.reruns - start
        )
        for name, table in tables.items():
            shards = self.shards[name]
            record = shards.record or explaining.describe(self.engine, methods[name])
            shards.add(table, stop, seconds, record)

    def rows(self, name: str, count: int) -> tuple[pa.Table, dict[str, Any]]:
        """Return a method's attribution table for the first `count` texts, and its metadata."""
        cell = {**self.run._asdict(), "method": name}
        table, record = self.shards[name].rows(self.documents[:count], **cell, design=self.design)
        method = self.methods[name]
        return table, {**record, "argument": as_argument(method), "passes": _mean_passes(method, table)}


def as_argument(method: Method) -> dict[str, Any]:
    """Return a dict, with the method's name and non-default options, from which it can be rebuilt.

    The dict is valid as an entry of the `methods` argument. A plug-in is named as "file.py:Class".
    """
    kind = type(method)
    name = algorithm(method)
    if METHODS.get(name) is not kind:  # a plug-in
        file = getattr(inspect.getmodule(kind), "__file__", None)
        module = os.path.relpath(file) if file else kind.__module__
        name = f"{module}:{kind.__name__}"
    options = method.options(defaults=False)
    if options.get("target") == "predicted":
        del options["target"]
    return {"method": name, **options}


def _mean_passes(method: Method, table: pa.Table) -> float | None:
    """Return the mean number of forward passes that a method takes for a text of its attribution `table`.

    Return None if the table is empty, or if the method neither overrides `passes` nor wraps other methods.
    """
    if not method.declares_passes or not len(table):
        return None
    explained = table.filter(pc.invert(table["special"]))
    lengths = explained["instance"].value_counts().field("counts").to_pylist()
    if isinstance(method, Perturbation):
        # A text has only 2**length different masks, and a repeated mask is served from the cache.
        return fmean(min(method.passes(length), 2**length) for length in lengths)
    return fmean(method.passes(length) for length in lengths)
