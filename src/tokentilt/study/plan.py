"""The grid of a study: its cells, their files, and the key that says whether a file is current."""

import re
from collections.abc import Hashable, Iterator
from contextvars import copy_context
from difflib import get_close_matches
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlparse

import pydantic

from tokentilt import methods
from tokentilt.config.datasets import Corpus, Table
from tokentilt.config.fields import MAY_BE_MADE, Download
from tokentilt.config.models import BiLSTM, Function, Served, Transformer
from tokentilt.config.reliance import FINDERS
from tokentilt.config.request import KINDS_OF_TARGET, RUNNER_UP, Question
from tokentilt.config.serving import ACCESS
from tokentilt.config.study import Study
from tokentilt.core.cells import Cell, Run
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.roles import Roles
from tokentilt.core.texts import PROBE, TWIN
from tokentilt.methods.base import Method
from tokentilt.methods.reference import reference_method
from tokentilt.models import checkpoints
from tokentilt.readers.phrases import read_phrases
from tokentilt.store import layout
from tokentilt.store.files import content_digest, digest
from tokentilt.store.keys import REVISIONS, scores_key, tests_key
from tokentilt.study import capabilities


class Plan:
    def __init__(
        self, config: Any, file: Path, digests: dict[str, str] | None = None, is_module: bool = False
    ) -> None:
        """In a module, the study's files need not be there yet."""
        self.config, self.file, self.is_module = config, file.absolute(), is_module
        self.digests = digests or {}
        reading = copy_context()
        reading.run(MAY_BE_MADE.set, is_module)
        self.study = study = reading.run(Study.parse, config, context=self.file.parent)
        self.methods = methods.resolve(study.methods, study.explain.target, self.file.parent)
        self.unit = study.explain.chosen_unit
        self.method_keys = {
            name: methods.identity(method, self.unit) for name, method in self.methods.items()
        }
        self.finders = self._finders()
        asked = [model for model in study.models.values() if isinstance(model, Question)]
        self.field_names = {name: option for model in asked for name, option in model.field_names().items()}
        self.only_answers = sum(model.has_answers for model in asked) == len(study.models)
        self._keys: dict[Any, str] = {}
        # Each dataset and model, with the entry of the study file that it comes from.
        self.datasets = _with_variants("datasets", study.datasets, "shuffle", PROBE)
        self.models = _with_variants("models", study.models, "twin", TWIN)
        self._check()

    def to_hand_on(self) -> dict[str, Any]:
        """For the run's jobs. A module's data may be made during the run, so they digest it themselves."""
        data = (
            {str(file) for name in self.datasets for file in self.local_files(name)} if self.is_module else ()
        )
        digests = {path: content for path, content in self.digests.items() if path not in data}
        return {
            "file": str(self.file),
            "config": self.config,
            "digests": digests,
            "is_module": self.is_module,
        }

    @classmethod
    def handed_on(cls, study: dict[str, Any]) -> Self:
        return cls(study["config"], Path(study["file"]), study["digests"], study.get("is_module", False))

    def _finders(self) -> dict[str, Method]:
        """The methods that may find a model's phrases."""
        if self.study.reliance is None:
            return {}
        name = self.study.reliance.method
        if name in self.methods:
            return {name: self.methods[name]}
        if name is not None and name not in methods.METHODS:
            hint = suggest(name, {**self.methods, **methods.METHODS})
            raise InputError(f"reliance.method: unknown method '{name}'; {hint}")
        return methods.resolve(name or FINDERS)

    def _check(self) -> None:
        for name, method in self.methods.items():
            for section in ("datasets", "models"):
                for wanted in set(getattr(method, section) or ()) - set(getattr(self, section)):
                    hint = suggest(wanted, getattr(self, section))
                    raise InputError(f"methods.{name}.{section}: '{wanted}' is not in this study; {hint}")
        self._check_targets()
        if self.study.reliance and self.study.reliance.phrases is not None:
            read_phrases(self.study.reliance.phrases, [])
        if isinstance(memory := self.study.compute.memory_mb, dict):
            for name in memory.keys() - self.study.models.keys():
                raise InputError(
                    f"compute.memory_mb: '{name}' is no model; {suggest(name, self.study.models)}"
                )
        self.study.analysis.check_unit(self.unit)
        training = [name for name, model in self.study.models.items() if model.train]
        for name, dataset in self.study.datasets.items():
            if training and isinstance(dataset, Table) and dataset.train is None:
                raise InputError(
                    f"datasets.{name}.train: model '{training[0]}' needs training texts; add them, or set "
                    f"models.{training[0]}.train to false"
                )
            if self.unit == "passage" and (not isinstance(dataset, Corpus) or dataset.shortcut):
                raise InputError(
                    f"datasets.{name}: `explain.unit: passage` needs a table whose texts are lists, with no "
                    "`shortcut`; choose another unit"
                )
            if self.field_names and (not isinstance(dataset, Corpus) or dataset.shortcut):
                raise InputError(
                    f"datasets.{name}: a model needs the column `{next(iter(self.field_names))}`; give a "
                    "table that has it, with no `shortcut`"
                )
        for name, model in self.study.models.items():
            if isinstance(model, Question) and self.study.reliance and model.explain:
                model.check_for_reliance()
            if isinstance(model, Transformer) and model.has_answers and self.study.explain.windows:
                raise InputError(
                    f"models.{name}: an answer is written from one input; remove `explain.windows`"
                )
            if isinstance(model, Transformer) and model.has_answers and self.study.explain.foil:
                raise InputError(f"models.{name}: an answer has no other class; remove `explain.foil`")
        if not self.cells:
            raise InputError("methods: none applies to a model that is explained; add one that does")

    def _check_targets(self) -> None:
        """A target may name any class, and most are known only later. A slip of the pen shows now."""
        specs = (*self.study.datasets.values(), *self.study.models.values())
        valid = [
            *KINDS_OF_TARGET,
            *(name for spec in specs for name in getattr(spec, "classes", None) or ()),
        ]
        targets = {f"methods.{name}": method.target for name, method in self.methods.items()}
        for key, target in ({"explain": self.study.explain.target} | targets).items():
            if target not in valid and get_close_matches(str(target), KINDS_OF_TARGET, cutoff=0.8):
                raise InputError(
                    f"{key}.target: '{target}' is not valid; {suggest(target, KINDS_OF_TARGET)} "
                    "If it is a class, list it under `classes`."
                )

    def target_classes(self, dataset: str) -> set[str]:
        """The classes that methods explain by name, on models that learn this dataset's classes."""
        trained = (model for model in self.models if self.model(model).train)
        targets = {self.methods[name].target for model in trained for name in self.methods_of(dataset, model)}
        foils = {self.study.explain.foil or RUNNER_UP} - {RUNNER_UP} if targets else set()
        return {str(target) for target in targets} - set(KINDS_OF_TARGET) | foils

    def dataset(self, name: str) -> Any:
        return self.study.datasets[self.datasets[name]]

    def model(self, name: str) -> Transformer | BiLSTM | Function | Served:
        return self.study.models[self.models[name]]

    @property
    def roles(self) -> Roles:
        probes, twins = (
            {name: source for name, source in entries.items() if name != source}
            for entries in (self.datasets, self.models)
        )
        return Roles(probes, twins)

    def trained(self, run: Run) -> Run:
        """A probe is explained with the models of the dataset that it shuffles."""
        return run._replace(dataset=self.datasets[run.dataset])

    @cached_property
    def trainings(self) -> list[Run]:
        grid = product(sorted(self.study.datasets), sorted(self.models), self.study.seeds)
        return [Run(*names) for names in grid]

    @cached_property
    def cells(self) -> list[Cell]:
        return [
            Cell(dataset, model, seed, name)
            for dataset in sorted(self.datasets)
            for model in sorted(self.models)
            for seed in self.study.seeds
            for name in self.methods_of(dataset, model)
        ]

    @cached_property
    def deletions(self) -> list[Run]:
        """The runs whose faithfulness is measured."""
        runs = dict.fromkeys(cell.run for cell in self.cells if cell.dataset in self.study.datasets)
        return list(runs) if self.study.analysis.faithfulness.instances else []

    @cached_property
    def reliances(self) -> list[Run]:
        """The runs whose phrases are searched for."""
        return [run for run in self.trainings if self.study.reliance and self.model(run.model).explain]

    def methods_of(self, dataset: str, model: str) -> list[str]:
        return [
            name
            for name, method in sorted(self.methods.items())
            if self.model(model).explain
            and self._why_not(name, model) is None
            and (method.datasets is None or {dataset, self.datasets[dataset]} & set(method.datasets))
            and (method.models is None or {model, self.models[model]} & set(method.models))
        ]

    def _why_not(self, method: str, model: str) -> str | None:
        return self.methods[method].why_not(lambda need: capabilities.lacks(self.model(model), need))

    def left_out(self) -> list[str]:
        return [
            f"{method} is left out for {model}: {reason}."
            for model in sorted(self.study.models)
            for method in sorted(self.methods)
            if self.model(model).explain and (reason := self._why_not(method, model))
        ]

    def instances(self, cell: Cell) -> int:
        wanted = self.dataset(cell.dataset).instances or self.study.explain.instances
        return int(min(wanted, self.methods[cell.method].instances or wanted))

    def referenced(self, run: Run) -> tuple[Run, int]:
        """Where a run's skews are judged against the model's own lean, and on how many texts."""
        probed = run._replace(dataset=self.roles.probe_of(run.dataset) or run.dataset)
        explained = self.dataset(run.dataset).instances or self.study.explain.instances
        tested, most = self.study.analysis.faithfulness.instances, self.study.analysis.reference
        return probed, min(explained, tested, tested if most is None else most)

    def sharers(self, cell: Cell) -> list[Cell]:
        """The cells that reduce the same computation. The first does the work for all."""
        if not (work := self._shared_work[cell.method]):
            return [cell]
        names = self.methods_of(cell.dataset, cell.model)
        return [cell._replace(method=name) for name in names if self._shared_work[name] == work]

    @cached_property
    def _shared_work(self) -> dict[str, Hashable | None]:
        return {name: method.shared_work() for name, method in self.methods.items()}

    # Files, relative to the results folder

    def downloads(self, spec: pydantic.BaseModel) -> dict[str, Download]:
        return {download_file(part): part for part in _parts(spec) if isinstance(part, Download)}

    def local_files(self, dataset: str) -> list[Path]:
        return list(dict.fromkeys(part for part in _parts(self.dataset(dataset)) if isinstance(part, Path)))

    def locate(self, file: Path | Download) -> Path:
        return self.study.results / download_file(file) if isinstance(file, Download) else file

    def checkpoint_file(self, model: str) -> str | None:
        """The record of where a Hub checkpoint was downloaded to."""
        spec = self.model(model)
        if not isinstance(spec, Transformer) or isinstance(spec.checkpoint, Path):
            return None
        source = digest(spec.checkpoint, spec.revision, spec.allow_pickle, spec.trust_remote_code)
        return f"{layout.CHECKPOINTS}{spec.checkpoint.replace('/', '--')}-{source[:8]}.json"

    # Keys

    def data_key(self, dataset: str) -> str:
        spec = self.dataset(dataset)
        if dataset not in self._keys:
            probe = None if dataset in self.study.datasets else (spec.shuffle, REVISIONS["probe"])
            reading = ["passages" * (self.unit == "passage"), self.field_names, self.only_answers]
            self._keys[dataset] = digest(
                REVISIONS["data"], self.content(spec, "instances", "shuffle"), probe, *filter(None, reading)
            )
        return self._keys[dataset]

    def train_key(self, run: Run) -> str:
        run = self.trained(run)
        if run not in self._keys:
            model = self.content(
                self.model(run.model), "twin", "explain", "allow_pickle", "trust_remote_code", "swap", *ACCESS
            )
            blind = run.model not in self.study.models
            revision = REVISIONS["prompt" if "prompt" in model else "train"]
            self._keys[run] = digest(revision, self.data_key(run.dataset), model, blind, run.seed)
        return self._keys[run]

    @property
    def _reading(self) -> str:
        """How the models read the texts, and any foil. For tokens without one, it is the precision alone."""
        explain = self.study.explain
        reading = (
            explain.precision
            if self.unit == "token"
            else digest(explain.precision, self.unit, explain.windows)
        )
        return digest(reading, explain.foil) if explain.foil else reading

    def scores_key(self, cell: Cell) -> str:
        """What decides each text's scores, however many texts there are."""
        method, explain = self.methods[cell.method], self.study.explain
        return scores_key(
            self.train_key(cell.run),
            self.data_key(cell.dataset),
            self.method_keys[cell.method],
            self._reading,
            method.sampling and explain.stability,
        )

    def attribute_key(self, cell: Cell) -> str:
        return digest(self.scores_key(cell), cell, self.instances(cell))

    def faithfulness_key(self, run: Run) -> str:
        keys = [self.attribute_key(Cell(*run, method)) for method in self.methods_of(run.dataset, run.model)]
        swapped = ["swap"] * self.model(run.model).swap
        return digest(tests_key(self.study.analysis), keys, self.reference_key(run), *swapped)

    def reference_key(self, run: Run) -> str:
        probed, count = self.referenced(run)
        explain, data = self.study.explain, self.data_key(probed.dataset)
        method = methods.identity(reference_method(explain.target, self.unit))
        scores = scores_key(self.train_key(run), data, method, self._reading, 0)
        return digest(REVISIONS["examine"], scores, probed, count)

    def reliance_key(self, run: Run) -> str:
        finders = [methods.identity(method) for method in self.finders.values()]
        scores = scores_key(
            self.train_key(run),
            self.data_key(run.dataset),
            digest(finders),
            self.study.explain.precision,
            False,
        )
        return digest(REVISIONS["reliance"], scores, self.content(self.study.reliance), run)

    def analyse_key(self) -> str:
        return digest(
            REVISIONS["analyse"],
            self.content(self.study.analysis),
            [(run, self.train_key(run)) for run in self.trainings],
            [self.attribute_key(cell) for cell in self.cells],
            tests_key(self.study.analysis),
            [self.reference_key(run) for run in self.deletions],
            self.left_out(),
            *(name for name, model in self.study.models.items() if model.swap),
            *map(self.reliance_key, self.reliances),
        )

    def report_key(self) -> str:
        return digest(REVISIONS["report"], self.analyse_key())

    def content(self, value: Any, *ignored: str) -> Any:
        """Settings without their defaults, so that a release may add options, and files by content."""
        if isinstance(value, Path):
            if str(value) not in self.digests:
                # A checkpoint's subfolders hold exports and training states, which are never loaded.
                is_checkpoint = any(
                    value == getattr(m, "checkpoint", None) for m in self.study.models.values()
                )
                self.digests[str(value)] = content_digest(value, nested=not is_checkpoint)
                if is_checkpoint and (base := checkpoints.local_base(value)):
                    self.digests[str(value)] += content_digest(base, nested=False)
            return self.digests[str(value)]
        if isinstance(value, Download):
            return value.sha256 or value.url
        if isinstance(value, list | tuple):
            return [self.content(part) for part in value]
        if not isinstance(value, pydantic.BaseModel):
            return value
        fields = type(value).model_fields
        return {
            name: self.content(part)
            for name, part in value
            if name not in ignored and part != fields[name].default
        }


def _with_variants(section: str, entries: dict[str, Any], option: str, suffix: str) -> dict[str, str]:
    names = {name: name for name in entries}
    for name, entry in entries.items():
        if getattr(entry, option, None):
            if name + suffix in entries:
                raise InputError(
                    f"{section}.{name}{suffix}: `{option}` on '{name}' takes this name; rename it"
                )
            names[name + suffix] = name
    return names


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, pydantic.BaseModel):
        for _, part in value:
            yield from _parts(part)


def download_file(source: Download) -> str:
    name = re.sub(r"[^\w.-]", "_", Path(urlparse(source.url).path).name) or "file"
    return f"downloads/files/{(source.sha256 or digest(source.url))[:16]}/{name}"
