"""Measure the bench's cases, and keep their evidence beside this file.

Usage: python -m benchmarks.known_truth.collect [KIND_OF_FORMULA | RESULTS_OF_A_STUDY ...]

Without arguments it measures all the formulas. The cases that are not measured keep their evidence.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

import tokentilt
from tokentilt.analysis.shortcuts import shortcut_rows
from tokentilt.auditing.candidates import AUDIT_METHODS
from tokentilt.config.request import ModelRequest
from tokentilt.config.study import Analysis
from tokentilt.core.progress import Progress
from tokentilt.methods import DEFAULT_METHODS
from tokentilt.reduction import Reduction
from tokentilt.run.evidence import Evidence
from tokentilt.run.preparation import prepare
from tokentilt.store import attributions, evidence
from tokentilt.store.metadata import RunMetadata

from . import formulas
from .replay import METHODS_FILE, TESTS_FILE

SEEDS = {"shaping": [*range(6), *range(12, 18)], "unseen": range(18, 24)}
METHODS = tuple(dict.fromkeys([*AUDIT_METHODS, *DEFAULT_METHODS]))
UNSEEN_STUDY = "shortcuts-news"
_KEPT = [metric for metric in (*evidence.DELETED, *evidence.MASKED, *evidence.REPLACED) if "aopc" in metric]
_KEPT += [evidence.DELETED_SLIP, evidence.MASKED_SLIP]

Measured = tuple[pd.DataFrame, pd.DataFrame]  # a row for each method; and for each method, text and metric


def of_formula(kind: str) -> Iterator[Measured]:
    for half, seeds in SEEDS.items():
        for seed in seeds:
            case, settings = formulas.case(kind, seed), Analysis(sanity=4)
            request = ModelRequest.parse({"model": case.model, "tokenizer": case.tokenizer})
            model, texts, chosen = prepare(request, case.texts, None, METHODS, "predicted", Progress())
            runner = model.runner(texts, chosen, reruns=4)
            runner.extend(dict.fromkeys(chosen, len(texts)), lambda *_: None)
            tests, frames, cells = Evidence(runner, settings, {}), [], []
            for name in chosen:
                table, record = runner.rows(name, len(texts))
                frames.append(attributions.to_frame([table]))
                cells.append({**record, **runner.run._asdict(), "method": name})
                tests.extend(name, len(texts), frames[-1])
            rows = pd.concat(frames, ignore_index=True)
            marked = rows.assign(rationale=rows["token"].isin(case.cues).astype(int), label=rows["predicted"])
            found = pd.DataFrame(shortcut_rows(marked, [{**runner.run._asdict(), "follows": True}], settings))
            tested = evidence.joined(tests.of(name, len(texts)) for name in chosen).to_pandas()
            yield _measured(
                {"half": half, "kind": kind, "case": f"{kind} {seed}"}, rows, cells, tested, found
            )


def of_study(folder: Path) -> Iterator[Measured]:
    result = tokentilt.load(folder)
    half = "unseen" if folder.name == UNSEEN_STUDY else "shaping"
    for (dataset, model), found in result.shortcuts.groupby(["dataset", "model"]):
        rows = result.attributions[
            (result.attributions[["dataset", "model"]] == [dataset, model]).all(axis=1)
        ]
        tests = attributions.read(
            sorted((folder / "deletions" / str(dataset) / str(model)).glob("*.parquet"))
        )
        key = {"half": half, "kind": f"planted {dataset}", "case": f"{folder.name} {dataset} {model}"}
        yield _measured(key, rows, result.about["cells"], tests, found)


def _measured(
    key: dict[str, str], rows: pd.DataFrame, cells: list[Any], tests: pd.DataFrame, found: pd.DataFrame
) -> Measured:
    """The methods as the advice sees them, and beside that their precision, which it never sees."""
    reduction = Reduction(Analysis(), RunMetadata.model_validate({"cells": cells}), None, tests)
    methods = pd.DataFrame(reduction.advice_alone(rows, None)[0].candidates)
    methods = methods.drop(columns="seconds").assign(fault=methods["fault"].fillna("").map(str))
    precision = found.query("metric == 'precision'").set_index("method")["value"]
    methods["precision"] = methods["name"].map(precision).round(4)
    kept = tests[tests["metric"].isin(_KEPT)].groupby(["method", "instance", "metric"])[["value", "chance"]]
    print(key["case"], file=sys.stderr)
    return methods.assign(**key), kept.mean().round(4).astype("float32").reset_index().assign(
        case=key["case"]
    )


def main(sources: Sequence[str]) -> None:
    each = (of_formula(name) if name in formulas.KINDS else of_study(Path(name)) for name in sources)
    measured = list(chain.from_iterable(each))
    methods, tests = (pd.concat(parts) for parts in zip(*measured, strict=True))
    for new, file in ((methods, METHODS_FILE), (tests, TESTS_FILE)):
        old = pd.read_parquet(file) if file.exists() else new[:0]
        pd.concat([old[~old["case"].isin(new["case"])], new]).to_parquet(
            file, index=False, compression="zstd"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or formulas.KINDS)
