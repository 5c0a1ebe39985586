"""The typed records that all kinds of result share: what they were made from, and what each method did."""

from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationError, model_serializer, model_validator

from tokentilt.core.cells import Cell
from tokentilt.core.notes import Note
from tokentilt.core.roles import Roles
from tokentilt.core.traits import Traits
from tokentilt.store import migrations
from tokentilt.store.files import damaged


class Record(BaseModel):
    """A record that is stored as JSON. It keeps keys that it does not know, so a stored one opens whole."""

    model_config = ConfigDict(extra="allow", validate_assignment=True, defer_build=True)

    @classmethod
    def from_file(cls, path: Path, stored: Any) -> Self:
        """Validate `stored`, the JSON data read from `path`, and return it as a record of this class.

        If it is not valid, raise an error that names the file and the first bad field.
        """
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"])
            raise damaged(path, f"{key}: {first['msg']}") from None


class Budget(Record):
    """The limits that a run was given. One that applies to it, and was not set, is None."""

    minutes: float | None = None
    passes: int | None = None
    instances: int | None = None
    max_requests: int | None = None

    @model_serializer
    def _those_that_apply(self) -> dict[str, Any]:
        """Serialise only the limits that were passed in, even as None. The rest do not apply to the run."""
        return {name: value for name, value in self if name in self.model_fields_set}


class ModelIdentity(Record):
    """What tells one model from another."""

    model: str  # its name
    revision: str | None  # the commit of a model from the Hub
    weights: str | None  # a digest of a network's weights
    code: str | None  # a digest of a function and of its file


class Provenance(ModelIdentity):
    """What a result was made from. docs/gates.md describes it as "the record"."""

    data: str  # a digest of the texts and their labels
    texts: int
    seed: int
    options: dict[str, Any]  # those of the model that were given, and that move a score
    budget: Budget


class RouteCheck(Record):
    """How a network was run, and the largest differences in its outputs on a few trial inputs."""

    route: list[str]  # the optimisations that were on
    copy_difference: float | None  # between our plain copy and the caller's model; None if that did not run
    route_difference: float  # between the route and the plain copy
    rounding: float  # between plain copies in half precision that round differently; 0 in float32


class MethodRecord(Record):
    """What is stored beside one method's scores. For scores from elsewhere, most of it is not known."""

    settings: dict[str, Any] = {}  # the method's and the model's, with their defaults filled in
    traits: Traits = Traits()  # what kind of model and target this is
    classes: list[str] = []
    device: str | None = None
    route_check: RouteCheck | None = None
    versions: dict[str, str] = {}  # by library
    texts: int | None = None  # that were explained
    skipped: int = 0  # texts that were empty, or too long for the method
    truncated: int = 0  # texts that were cut to the model's length limit
    seconds_per_text: float | None = None
    argument: dict[str, Any] = {}  # the entry of a `methods` argument that gives this method again
    passes: float | None = None  # forward passes for a text, if the method declares them

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        """Before validation, add the fields that a record from an earlier release lacks.

        This is a validator because such a record can arrive with any file or DataFrame of attributions.
        """
        return migrations.upgrade_cell(stored) if isinstance(stored, dict) else stored


class CellRecord(MethodRecord):
    """The record of one method on one dataset, model and seed."""

    dataset: str
    model: str
    seed: int | str  # other people's runs may have names
    method: str

    @property
    def algorithm(self) -> str:
        """The name of the algorithm, such as "lime". `method` may differ, as a study can give it any name."""
        return str(self.settings.get("method", self.method))

    @property
    def key(self) -> Cell:
        """The dataset, model, seed and method that identify this cell."""
        return Cell(self.dataset, self.model, self.seed, self.method)  # type: ignore[arg-type]


class RowsMetadata(Record):
    """What attribution rows carry in `attrs["tokentilt"]`. Rows from elsewhere carry nothing."""

    title: str = ""
    invocation: str = ""  # the command or the call
    record: Provenance | None = None
    notes: list[Note] = []
    roles: Roles | None = None
    methods: dict[str, MethodRecord] = {}  # by method, on the rows of `explain`
    cells: dict[tuple[Any, ...], MethodRecord] = {}  # by cell, on rows that were read from our own files

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """Return the metadata in the `attrs` of a DataFrame of attributions, or defaults if it has none.

        It is kept in `attrs` as plain data, so that pandas can copy and save it.
        """
        stored = getattr(rows, "attrs", {}).get("tokentilt", {})
        return cls.model_validate(migrations.with_coded_notes(stored))
