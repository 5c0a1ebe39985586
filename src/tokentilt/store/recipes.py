"""The recipe of each stage. `keys.py` turns one into its key, and into the reason for a rerun.

A new field needs a default that stands for the old behaviour. Then no key changes, and nothing is recomputed.
"""

from dataclasses import dataclass, field
from typing import Any, Self

from tokentilt.config.study import Analysis
from tokentilt.core.cells import Cell, Run
from tokentilt.core.units import LARGE
from tokentilt.store.files import digest
from tokentilt.store.keys import CORRECTED, Entries, Entry, Kind, Recipe, Section, derived, made_from, setting


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetRecipe(Recipe):
    """The splits of a study's dataset, or its shuffled control."""

    stage = "prepare"

    source: Section
    shuffle: str | None = None  # set only for the shuffled control
    passages: bool = False  # whether the texts are read as lists
    columns: dict[str, str] | None = None  # those that models need beside the text, each with its option
    only_answers: bool = False  # whether no model needs the labels

    def revisions(self) -> list[str]:
        """List the entries of `REVISIONS` that enter the key. "probe" is raised when shuffling changes."""
        return ["data", "probe"] if self.shuffle else ["data"]


@dataclass(frozen=True, kw_only=True, eq=False)
class TextsRecipe(Recipe):
    """The texts of `explain`, `audit` or `reliance`, which stand where a study has a dataset."""

    stage = "texts"

    content: str  # their digest
    seed: int
    design: str = "natural"
    is_sampled: bool = False  # whether a sample of them is explained, which has another order

    def revisions(self) -> list[str]:
        """List the entries of `REVISIONS` that enter the key. "probe" is raised when shuffling changes."""
        return ["probe"]


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingRecipe(Recipe):
    """A study's model on one dataset and seed, whether it is trained or taken as it is."""

    stage = "train"

    dataset: DatasetRecipe = made_from("its dataset changed")
    model: Section
    seed: int
    order_blind: bool = False
    step: int | None = None  # for a checkpoint that is kept during the training

    def revisions(self) -> list[str]:
        """List the entries of `REVISIONS` that enter the key. A prompted model has one of its own."""
        has_prompt = getattr(self.model.settings, "prompt", None) is not None
        return ["prompt"] if has_prompt else ["train"]


@dataclass(frozen=True, kw_only=True, eq=False)
class MethodRecipe(Recipe):
    """An attribution method with its options. `methods.recipe` makes it."""

    stage = "method"

    algorithm: str
    options: dict[str, Any]  # those that were given
    defaults: dict[str, Any]  # of all its options
    revision: int = 1
    sources: list[str] = field(default_factory=list)  # the digests of a plug-in's files
    wrapped: list["MethodRecipe"] = field(default_factory=list)

    def list_entries(self) -> Entries:
        """Yield (name, entry) for each value that decides what this attribution method computes.

        These are the algorithm, each option, the method's revision number, and a digest of code. That digest
        covers a plug-in's source files and the methods that it wraps, and is None if there are neither.
        """
        yield "algorithm", setting("method", self.algorithm)
        for name, value in (self.defaults | self.options).items():
            yield f"options.{name}", setting(name, value, self.defaults.get(name))
        yield "revision", Entry(Kind.REVISION, CORRECTED, self.revision, default=1)
        code = [*self.sources, *(inner.key for inner in self.wrapped)]
        yield "code", Entry(Kind.CODE, "the method's code changed", digest(code) if code else None)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoresRecipe(Recipe):
    """Each text's scores under one method, however many texts there are, in a study or a work folder."""

    stage = "scores"

    texts: DatasetRecipe | TextsRecipe = made_from("its dataset changed")
    # None in a work folder, which belongs to one model with one precision and one kind of windows.
    model: TrainingRecipe | None = made_from("its model changed")
    method: MethodRecipe
    precision: str | None = "float32"  # None if it depends on the size of a checkpoint
    unit: str = "token"
    windows: str | None = None
    foil: str | None = None
    stability: int | None = None  # the texts that are explained twice. None for a method that does not sample
    takes_strings: bool = derived(default=False)  # as a function and a server do
    generates: bool = derived(default=False)  # whether the model writes the answers that are explained

    def revisions(self) -> list[str]:
        """List the entries of `REVISIONS` that enter the key. A release raises one to correct scores.

        "strings" applies only where units are hidden by editing the text as a string, and not its token ids:
        for a function or a server, and for sentences and larger units.
        """
        applies = {
            "attribute": True,
            "strings": self.takes_strings or self.unit in LARGE,
            "generate": self.generates,
        }
        return [name for name, does_apply in applies.items() if does_apply]


@dataclass(frozen=True, kw_only=True, eq=False)
class AttributionRecipe(Recipe):
    """The attribution file of one cell of a study."""

    stage = "attribute"

    scores: ScoresRecipe
    cell: Cell  # its rows hold these names
    instances: int


@dataclass(frozen=True, kw_only=True, eq=False)
class EvidenceRecipe(Recipe):
    """The deletion tests and the sanity tests of given scores. Studies and work folders share it."""

    stage = "tests"

    faithfulness: Section
    top_k: int = 1
    absolute: bool = False
    sanity: int = 0

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        """Return the recipe of the deletion and sanity tests that these analysis settings ask for."""
        return cls(
            faithfulness=Section(analysis.faithfulness, digests={}),
            top_k=analysis.top_k[0],
            absolute=analysis.absolute,
            sanity=analysis.sanity,
        )

    def revisions(self) -> list[str]:
        """List the entry of `REVISIONS` that a release raises when it corrects these tests."""
        return ["faithfulness"]


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferenceRecipe(Recipe):
    """The model's own Shapley values, against which a method's position bias is judged."""

    stage = "reference"

    scores: ScoresRecipe = made_from("its attributions changed")
    run: Run
    reference: int  # how many texts get them

    def revisions(self) -> list[str]:
        """List the entry of `REVISIONS` that covers the reference and the diagnostics."""
        return ["examine"]


@dataclass(frozen=True, kw_only=True, eq=False)
class FaithfulnessRecipe(Recipe):
    """All that a study measures on one model beside the scores: tests, diagnostics and the reference."""

    stage = "faithfulness"

    attributions: dict[str, AttributionRecipe] = made_from("its attributions changed")
    evidence: EvidenceRecipe
    reference: ReferenceRecipe
    swap: bool = False
    answered: int | None = None  # for a model of answers: the explained texts, which bound its diagnostics


@dataclass(frozen=True, kw_only=True, eq=False)
class RelianceRecipe(Recipe):
    """The phrases that one model of a study relies on."""

    stage = "reliance"

    model: TrainingRecipe = made_from("its model changed")
    finders: dict[str, ScoresRecipe] = made_from("the scores that find its phrases changed")
    search: Section
    run: Run

    def revisions(self) -> list[str]:
        """List the entry of `REVISIONS` that a release raises when it corrects the phrase search."""
        return ["reliance"]


@dataclass(frozen=True, kw_only=True, eq=False)
class AnalysisRecipe(Recipe):
    """The tables of a study."""

    stage = "analyse"

    models: dict[str, TrainingRecipe] = made_from("its models changed")
    attributions: dict[str, AttributionRecipe] = made_from("its cells changed")
    tests: dict[str, FaithfulnessRecipe] = made_from("its tests changed")
    phrases: dict[str, RelianceRecipe] = made_from("its phrases changed")
    analysis: Section
    left_out: list[str]  # each method that does not apply to a model, with the reason
    judges: list[str]  # the models with `swap`

    def revisions(self) -> list[str]:
        """List the entry of `REVISIONS` that a release raises when it corrects the tables."""
        return ["analyse"]


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportRecipe(Recipe):
    """The page and the summary of a study."""

    stage = "report"

    tables: AnalysisRecipe = made_from("its tables changed")

    def revisions(self) -> list[str]:
        """List the entry of `REVISIONS` that a release raises when it corrects the report."""
        return ["report"]
