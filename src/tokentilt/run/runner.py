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
        self._open_engine = open_engine
        self.documents = documents
        self.methods = methods
        self.run = run
        self.design = design
        self.reruns = reruns
        self.folders = folders or {}

    @cached_property
    def shards(self) -> dict[str, Shards]:
        return {name: Shards(self.folders.get(name), self.documents) for name in self.methods}

    @cached_property
    def engine(self) -> Engine:
        return self._open_engine()

    def extend(self, counts: Mapping[str, int], progress: Callable[[str, int, int], None]) -> None:
        """Bring each named method up to its count of texts. Those that share a computation go together."""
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
        """Return the methods that reduce the same computation as this one, itself among them."""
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
        """Return a method's rows for the first `count` texts, and the record to store with them."""
        cell = {**self.run._asdict(), "method": name}
        table, record = self.shards[name].rows(self.documents[:count], **cell, design=self.design)
        method = self.methods[name]
        return table, {**record, "argument": _as_argument(method), "passes": _mean_passes(method, table)}


def _as_argument(method: Method) -> dict[str, Any]:
    """Return the entry of a `methods` argument that gives this method again."""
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
    """Return the mean forward passes for a text of these rows, or None if the method declares none."""
    declares_passes = type(method).passes is not Method.passes or method.wrapped_methods()
    if not declares_passes or not len(table):
        return None
    explained = table.filter(pc.invert(table["special"]))
    lengths = explained["instance"].value_counts().field("counts").to_pylist()
    if isinstance(method, Perturbation):
        # The cache has the output of a mask that comes twice, and a text has only so many masks.
        return fmean(min(method.passes(length), 2**length) for length in lengths)
    return fmean(method.passes(length) for length in lengths)
