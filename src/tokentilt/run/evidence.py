"""The one store of evidence: what audits and studies measure on a model, beside a runner's scores."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tokentilt.config.study import Analysis
from tokentilt.core.cells import Cell
from tokentilt.methods.best import BEST
from tokentilt.methods.reference import REFERENCE
from tokentilt.run.deletion import deletion_tests
from tokentilt.run.noise import is_noisy
from tokentilt.run.runner import Runner
from tokentilt.run.sanity import SanityTests
from tokentilt.store import evidence, parquet
from tokentilt.store.files import if_sound

_IS_SANITY = pc.field("metric").isin([evidence.OTHER_CLASS, evidence.RANDOM_WEIGHTS])


class Evidence:
    """Each method's sanity tests, and its deletion tests on some of the runner's texts.

    `files` keep each method's tests for a later run. They must be named by the key of its scores, and by
    that of their `EvidenceRecipe`.
    """

    def __init__(self, runner: Runner, settings: Analysis, files: Mapping[str, Path]) -> None:
        self.runner = runner
        self.settings = settings
        self.files = files
        self._tables: dict[str, pa.Table] = {}

    @cached_property
    def _is_noisy(self) -> bool:
        return is_noisy(self.runner.engine, self.runner.documents)

    def tested(self, name: str) -> set[int]:
        """Return the instances that a method has deletion tests for.

        The first call loads its stored tests, or else runs its sanity tests.
        """
        if name not in self._tables:
            stored = if_sound(parquet.read, self.files.get(name))
            if stored is None:
                self._tables[name] = self._sanity_tests(name)
            else:
                self._tables[name] = stored.replace_schema_metadata()
        return set(self._tables[name].filter(~_IS_SANITY)["instance"].to_pylist())

    def extend(self, name: str, count: int, rows: pd.DataFrame) -> None:
        """Test a method's attribution `rows` on those of the first `count` texts that have finite scores."""
        runner = self.runner
        not_finite = rows.loc[~np.isfinite(rows["score"]), "instance"]
        untested = set(rows["instance"]) - set(not_finite) - self.tested(name)
        documents = [document for document in runner.documents[:count] if document.instance in untested]
        if not documents:
            return
        # A method ranks a noisy model's tokens partly by the noise, so the tests must get other outputs.
        with runner.engine.uncached("tests" if self._is_noisy else ""):
            new = deletion_tests(runner.engine, documents, rows, self.settings, Cell(*runner.run, name))
        self._tables[name] = evidence.joined([self._tables[name], new])
        if file := self.files.get(name):
            parquet.write(file, self._tables[name], {})

    def of(self, name: str, count: int) -> pa.Table:
        """Return a method's tests on the first `count` texts, whatever more an earlier run left."""
        counted = pa.array([document.instance for document in self.runner.documents[:count]], pa.int64())
        return self._tables[name].filter(pc.field("instance").isin(counted) | _IS_SANITY)

    def _sanity_tests(self, name: str) -> pa.Table:
        """Run a method's sanity tests, unless they are turned off or it is the best ranking."""
        if not self.settings.sanity or name == BEST:
            return evidence.table([])
        return self._sanity.of(self.runner.methods[name], Cell(*self.runner.run, name))

    @cached_property
    def _sanity(self) -> SanityTests:
        runner = self.runner
        return SanityTests(runner.engine, runner.documents[: self.settings.sanity], runner.run.seed)


def reference_rows(runner: Runner, count: int) -> Iterator[dict[str, Any]]:
    """Yield the model's own dependence on each token: the runner's scores under the reference method."""
    table, _ = runner.rows(REFERENCE, count)
    for row in table.select(["dataset", "instance", "position", "score"]).to_pylist():
        yield {**row, "metric": evidence.REFERENCE, "value": row["score"]}
