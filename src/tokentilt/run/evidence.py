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
from tokentilt.engine.replacing import Replacer
from tokentilt.methods.best import BEST
from tokentilt.methods.reference import REFERENCE
from tokentilt.run.deletion import OTHER_TEXTS, deletion_tests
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
        """Prepare to test the methods of `runner`. `files` says where to store each method's results."""
        self.runner = runner
        self.settings = settings
        self.files = files
        self._tables: dict[str, pa.Table] = {}  # each method's test results so far

    @cached_property
    def _is_noisy(self) -> bool:
        """Whether the model gives different outputs when it gets the same text twice."""
        return is_noisy(self.runner.engine, self.runner.documents)

    @cached_property
    def _replacer(self) -> Replacer:
        """What replaces hidden tokens in the held-out test, by those of the first documents."""
        engine = self.runner.engine
        return Replacer(engine, engine.read(self.runner.documents[:OTHER_TEXTS]))

    def tested(self, name: str) -> set[int]:
        """Return the numbers of the documents on which the method `name` has had its deletion tests.

        The first call for a method also loads its stored test results or, if there are none, runs its sanity
        tests.
        """
        if name not in self._tables:
            stored = if_sound(parquet.read, self.files.get(name))
            if stored is None:
                self._tables[name] = self._sanity_tests(name)
            else:
                self._tables[name] = stored.replace_schema_metadata()
        return set(self._tables[name].filter(~_IS_SANITY)["instance"].to_pylist())

    def extend(self, name: str, count: int, rows: pd.DataFrame) -> None:
        """Run and store the deletion tests of the method `name` on the first `count` texts.

        `rows` are its attribution scores. Texts that are already tested, that have no rows, or that have a
        score which is not finite are skipped.
        """
        runner = self.runner
        not_finite = rows.loc[~np.isfinite(rows["score"]), "instance"]
        untested = set(rows["instance"]) - set(not_finite) - self.tested(name)
        documents = [document for document in runner.documents[:count] if document.instance in untested]
        if not documents:
            return
        # On a noisy model, a ranking partly reflects the noise in the cached outputs, and would look too
        # good on them. So the tests get a draw of their own. The draw "" is the ordinary cache.
        with runner.engine.uncached("tests" if self._is_noisy else ""):
            cell = Cell(*runner.run, name)
            new = deletion_tests(runner.engine, documents, rows, self.settings, cell, self._replacer)
        self._tables[name] = evidence.joined([self._tables[name], new])
        if file := self.files.get(name):
            parquet.write(file, self._tables[name], {})

    def of(self, name: str, count: int) -> pa.Table:
        """Return a method's sanity tests, and its deletion tests on the first `count` texts.

        Deletion tests of further texts, which an earlier run may have stored, are left out.
        """
        counted = pa.array([document.instance for document in self.runner.documents[:count]], pa.int64())
        return self._tables[name].filter(pc.field("instance").isin(counted) | _IS_SANITY)

    def _sanity_tests(self, name: str) -> pa.Table:
        """Run the sanity tests of the method `name`, and return their rows.

        The table is empty if those tests are turned off, and for `BEST`, which is no real method but the best
        possible ranking that methods are compared with.
        """
        if not self.settings.sanity or name == BEST:
            return evidence.table([])
        return self._sanity.of(self.runner.methods[name], Cell(*self.runner.run, name))

    @cached_property
    def _sanity(self) -> SanityTests:
        """The sanity tests that all methods share, on the first `settings.sanity` documents."""
        runner = self.runner
        return SanityTests(runner.engine, runner.documents[: self.settings.sanity], runner.run.seed)


def reference_rows(runner: Runner, count: int) -> Iterator[dict[str, Any]]:
    """Yield a row of evidence with the model's own Shapley value for each token of `count` texts.

    The runner must already have computed them, under the method name `REFERENCE`.
    """
    table, _ = runner.rows(REFERENCE, count)
    for row in table.select(["dataset", "instance", "position", "score"]).to_pylist():
        yield {**row, "metric": evidence.REFERENCE, "value": row["score"]}
