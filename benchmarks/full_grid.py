"""The analysis and report of Kamp et al.'s artificial grid: 360 simulated files of 1,000 texts."""

import tempfile
import time
from itertools import groupby, product
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt.config.study import Analysis
from tokentilt.reduction import Reduction
from tokentilt.report.page import write_report
from tokentilt.report.record import about
from tokentilt.store import attributions, parquet
from tokentilt.store.metadata import RunMetadata
from tokentilt.store.results import write_tables

VOCABULARIES = {"three": ["table", "the", "."], "two": [".", ","], "twenty": list(".,;:!?-_()[]{}/*#'\"`")}
CELLS: list[dict[str, Any]] = [
    dict(zip(attributions.CELL, cell, strict=True))
    for cell in product(VOCABULARIES, ["a", "b"], range(10), common.SIX_METHODS)
]
TEXTS, LENGTH = 1000, 22


def simulate(folder: Path) -> None:
    """Files with every column that a study stores. Each method leans towards the first position."""
    rng, place = np.random.default_rng(0), np.arange(LENGTH)
    shared = {"position": place, "special": place % (LENGTH - 1) == 0, "truncated": False, "segment": 0}
    shared |= {"word": place, "start": 2 * place, "end": 2 * place + 1, "design": "artificial"}
    for dataset, cells in groupby(CELLS, lambda cell: cell["dataset"]):
        texts = attributions.from_texts(
            [
                {**shared, "instance": index, "class_name": str(index % 2)}
                | dict.fromkeys(("token", "word_text", "surface"), tokens)
                | dict.fromkeys(("label", "predicted", "target"), index % 2)
                for index, tokens in enumerate(rng.choice(VOCABULARIES[dataset], (TEXTS, LENGTH)))
            ]
        )
        for cell in cells:
            scores = (rng.normal(size=(TEXTS, LENGTH)) + rng.random() * (place == 1)).ravel()
            table = attributions.fill(texts, **cell, algorithm=cell["method"], magnitude=10.0)
            table = table.set_column(table.column_names.index("score"), "score", pa.array(scores))
            parquet.write(attributions.path_of(folder, cell), table, {})


def analyse(folder: Path) -> str:
    """As the workflow's last two rules do it."""

    def read(cells: Any) -> pd.DataFrame:
        return attributions.read(attributions.path_of(folder, cell) for cell in cells)

    started = time.perf_counter()
    parts = (read(cells) for _, cells in groupby(CELLS, lambda cell: (cell["dataset"], cell["model"])))
    result = Reduction(Analysis(), RunMetadata.model_validate({"cells": CELLS})).of(parts)
    write_tables(result, about(result.metadata), folder)
    tables = time.perf_counter() - started
    report = common.seconds(write_report, result, folder)
    return (
        f"{len(CELLS)} files of {TEXTS} texts: tables in {tables:.0f} s, report in {report:.0f} s, "
        f"{common.peak_gigabytes():.2f} GB (targets: 180 s, 4 GB). "
        f"The report takes {(folder / 'report.html').stat().st_size / 1e6:.1f} MB."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        common.in_new_process(simulate, Path(scratch))
        print(common.in_new_process(analyse, Path(scratch)), end="\n\n")
