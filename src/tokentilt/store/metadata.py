"""The record of an audit, a study or an analysis. It is stored under `about` in tables/analysis.json."""

from typing import Any

from tokentilt.core.notes import Note
from tokentilt.core.ranks import RankRange, rank_ranges
from tokentilt.core.roles import Roles
from tokentilt.store.judges import JudgeRecord
from tokentilt.store.records import CellRecord, Provenance, Record


class TextCounts(Record):
    given: int = 0  # to an audit, which may explain fewer


class StudyRecord(Record):
    """The parts of a study file that its report lists."""

    seeds: list[int] = []
    datasets: dict[str, dict[str, Any]] = {}
    models: dict[str, dict[str, Any]] = {}
    explain: dict[str, Any] = {}


class AnalysisRecord(Record):
    """The settings of the analysis. The fields are those that a report reads; the others are kept too."""

    top_k: list[int]
    js_base: str
    baseline: str
    by_word: str | None
    ranks: list[tuple[int, int]] = []

    @property
    def rank_ranges(self) -> list[RankRange]:
        """The ranges of ranks that were counted."""
        return rank_ranges(self.top_k, self.ranks)


class Limits(Record):
    """The flags, or the keys of a study, that give more texts to each claim about one model.

    A list is empty where all the texts are used already.
    """

    advice: list[str]
    position: list[str]  # for the test of position bias
    model: list[str] = []  # for every diagnostic that `kinds` does not name
    kinds: dict[str, list[str]] = {}  # by kind of diagnostic

    def of_diagnostic(self, kind: str) -> list[str]:
        """Return the flags or settings that a user must raise to give this kind of diagnostic more texts.

        A kind without a list of its own gets `self.model`, the list for all other diagnostics of the model.
        """
        if kind == "position":
            return self.position
        return self.kinds.get(kind, self.model)


class Caveat(Record):
    """What makes some of the answers poor ones to explain."""

    kind: str  # a value of the attributions' `caveat` column
    count: int  # the answers that it applies to
    total: int


class RunMetadata(Record):
    """What is known of a run before its scores are analysed."""

    command: str | None = None  # "judge" for a result that has a judge's tests alone
    invocation: str = ""  # the command or the call
    title: str = ""
    file: str = ""  # the name of the file that was read
    cells: list[CellRecord] = []
    notes: list[Note] = []
    roles: Roles = Roles()
    study: StudyRecord | None = None  # None for an audit or an analysis
    swapped: list[str] = []  # the models that are tested as judges
    limits: dict[str, dict[str, Limits]] = {}  # by dataset and model
    # By model:
    revisions: dict[str, str | None] = {}  # its commit on the Hub
    titles: dict[str, str] = {}  # what its user calls it
    requests: dict[str, int] = {}  # that were sent to its server

    # Of an audit:
    model: str = ""  # as the user named it; empty for an object
    record: Provenance | None = None
    texts: TextCounts = TextCounts()
    options: list[str] = []  # the names of the model's options that were given
    options_without_values: list[str] = []  # those among them whose values were not stored
    unjudged: list[str] = []  # the methods that got no text at all
    arguments: dict[str, dict[str, Any]] = {}  # for each of those, its entry of a `methods` argument

    # Of an audit that shared out a budget, and was not given `instances`:
    minutes: float | None = None  # None where it was given `passes`
    passes: int | None = None  # its budget of forward passes, as given or as the minutes came to
    ended: str | None = None  # what ended the comparison, in words
    budget: str | None = None  # what a larger budget would add, in words; empty if it would add nothing
    out_of_time: list[str] = []  # the methods that there was no time to judge

    @property
    def is_study(self) -> bool:
        return self.study is not None

    def cells_of(self, dataset: str, model: str, method: str | None = None) -> list[CellRecord]:
        """Return the cell records of one dataset and model, for all seeds. No `method` means all methods."""
        cells = [cell for cell in self.cells if cell.dataset == dataset and cell.model == model]
        return [cell for cell in cells if method is None or cell.method == method]

    def algorithm_of(self, unjudged: str) -> str:
        """Return the algorithm, such as "lime", of a method that got no text and so has no cell."""
        return str(self.arguments.get(unjudged, {}).get("method", unjudged))

    def limits_of(self, dataset: str, model: str) -> Limits | None:
        """Return the settings that cap how many texts this model was tested on, or None if not recorded."""
        return self.limits.get(dataset, {}).get(model)


class Metadata(RunMetadata):
    """The whole record of a result: the run, and what the analysis adds."""

    version: str  # of tokentilt
    date: str
    analysis: AnalysisRecord
    unit: str  # what was scored, such as "token"; or "unit" where the datasets differ
    pair_datasets: list[str] = []  # those whose texts are pairs
    # By dataset:
    designs: dict[str, str]
    units: dict[str, int]  # the independent texts that were explained
    sizes: dict[str, int] = {}  # the tokens, or larger units, of a typical text
    # By dataset and model:
    judges: dict[str, dict[str, JudgeRecord]] = {}  # under the first seed
    caveats: dict[str, dict[str, list[Caveat]]] = {}

    def judge_of(self, dataset: str, model: str) -> JudgeRecord | None:
        """Return what was measured on a model that judges pairs of texts, such as its bias for the first.

        Return None if the model was not tested as such a judge on this dataset.
        """
        return self.judges.get(dataset, {}).get(model)

    def caveats_of(self, dataset: str, model: str) -> list[Caveat]:
        """Return the caveats on a model's answers for a dataset, such as how many answers were cut off."""
        return self.caveats.get(dataset, {}).get(model, [])

    def as_json(self) -> dict[str, Any]:
        """Return the record as plain data, without the fields that are None and so do not apply here."""
        return {key: value for key, value in self.model_dump().items() if value is not None}
