"""The one runner. `explain`, `audit` and a study's jobs all explain through it."""

import inspect
import math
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
    """Some methods on one model and one sequence of texts. Each method has explained a prefix of them.

    `open_engine` is called only once there is work to do. `folders` keep each method's finished pieces
    for a later runner, and must be named by all that moves a score. Sampling methods explain the first
    `reruns` texts twice, which measures their stability.
    """

    def __init__(
        self,
        open_engine: Callable[[], Engine],
        texts: Sequence[Document],
        methods: Mapping[str, Method],
        run: Run,
        design: Design = "natural",
        reruns: int = 0,
        folders: Mapping[str, Path] | None = None,
    ) -> None:
        self._open_engine, self.texts, self.methods = open_engine, texts, methods
        self.run, self.design, self.reruns = run, design, reruns
        self.folders = folders or {}

    @cached_property
    def shards(self) -> dict[str, Shards]:
        return {name: Shards(self.folders.get(name), self.texts) for name in self.methods}

    @cached_property
    def engine(self) -> Engine:
        return self._open_engine()

    def extend(self, counts: Mapping[str, int], progress: Callable[[str, int, int], None]) -> None:
        """Bring each named method up to its count of texts. Those that share a computation go together."""
        counts = {name: min(count, len(self.texts)) for name, count in counts.items()}
        for name, count in counts.items():
            size = self.methods[name].shard
            while (start := self.shards[name].done) < count:
                progress(name, start, count)
                together = [o for o in self.sharers(name) if self.shards[o].done == start < counts.get(o, 0)]
                self._explain(together, start, min(count, (start // size + 1) * size))
            progress(name, count, count)

    def sharers(self, name: str) -> list[str]:
        """The methods that reduce the same computation as this one, itself among them."""
        work = self.methods[name].shared_work()
        return [
            o for o, method in self.methods.items() if o == name or (work and method.shared_work() == work)
        ]

    def _explain(self, names: list[str], start: int, stop: int) -> None:
        methods = {name: self.methods[name] for name in names}
        tables, seconds = explaining.explain_shard(
            self.engine, self.texts[start:stop], methods, self.run.seed, self.reruns - start
        )
        for name, table in tables.items():
            shards = self.shards[name]
            shards.add(table, stop, seconds, shards.record or explaining.describe(self.engine, methods[name]))

    def rows(self, name: str, count: int) -> tuple[pa.Table, dict[str, Any]]:
        """A method's rows for the first `count` texts, and the record to store with them."""
        cell = {**self.run._asdict(), "method": name}
        table, record = self.shards[name].rows(self.texts[:count], **cell, design=self.design)
        method = self.methods[name]
        return table, {**record, "argument": _as_argument(method), "passes": _mean_passes(method, table)}


def _as_argument(method: Method) -> dict[str, Any]:
    """The entry of a `methods` argument that gives this method again."""
    kind, name = type(method), algorithm(method)
    if METHODS.get(name) is not kind:
        file = getattr(inspect.getmodule(kind), "__file__", None)
        name = f"{os.path.relpath(file) if file else kind.__module__}:{kind.__name__}"
    options = method.options(defaults=False)
    if options.get("target") == "predicted":
        del options["target"]
    return {"method": name, **options}


def _mean_passes(method: Method, table: pa.Table) -> float | None:
    """A text's cost in forward passes, if the method declares it."""
    declared = type(method).passes is not Method.passes or method.wrapped_methods()
    if not declared or not len(table):
        return None
    lengths = table.filter(pc.invert(table["special"]))["instance"].value_counts().field("counts")
    # The memory answers a mask that comes twice, and a text has only so many.
    most = (lambda length: 2**length) if isinstance(method, Perturbation) else (lambda _: math.inf)
    return fmean(min(method.passes(length), most(length)) for length in lengths.to_pylist())
