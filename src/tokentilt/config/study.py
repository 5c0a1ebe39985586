"""The top level of a study file, and its sections of plain settings."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from tokentilt.config.datasets import Dataset
from tokentilt.config.fields import Name, Share, beside_study, listed
from tokentilt.config.models import Model
from tokentilt.config.reliance import Reliance
from tokentilt.config.request import Cutting, Precision
from tokentilt.core.errors import InputError
from tokentilt.core.ranks import RankRange, rank_ranges
from tokentilt.core.settings import Settings
from tokentilt.core.units import LARGE

MOST_JOBS_PER_GPU = 16


class Explain(Cutting):
    """What is explained."""

    instances: PositiveInt = 200
    """Test texts to explain: a seeded sample, balanced like the split, in whole groups."""
    target: Annotated[str, Field(min_length=1)] = "predicted"
    """The explained class: `predicted`, `gold`, or a class's name. A method may override it."""
    stability: NonNegativeInt = 12
    """Texts on which each sampling method runs a second time."""
    precision: Precision | None = None
    """Default: `float32`, but a model over 1B weights with `train: false` keeps its saved precision.
    `tf32` (CUDA only) and `bfloat16` are faster than `float32`, and move scores."""


class Faithfulness(Settings):
    """Sufficiency and comprehensiveness."""

    instances: NonNegativeInt = 200
    """How many of the explained texts are measured. 0 turns the measurement off."""
    cutoffs: list[Share] = [0.01, 0.05, 0.1, 0.2, 0.5]
    """The shares of a text over which AOPC averages."""


def _ranges(given: Any) -> Any:
    """Refuse one range that is written without the list around it."""
    if isinstance(given, list | tuple) and any(isinstance(part, int) for part in given):
        raise ValueError("give a list of ranges, each as [first, last], such as [[2, 5]]")
    return given


class Analysis(Settings):
    """How scores become tables."""

    top_k: Annotated[list[PositiveInt], BeforeValidator(listed), Field(min_length=1)] = [1]
    """How many of each text's top tokens are counted: a number, or a list. Verdicts use the first."""
    js_base: Annotated[Literal["2", "e"], BeforeValidator(lambda base: str(base).removesuffix(".0"))] = "2"
    """The base of the logarithm in the Jensen-Shannon distance."""
    baseline: Literal["texts", "uniform"] = "texts"
    """What Bias-agg is measured against: a random ranking of these texts, or equal shares."""
    ranks: Annotated[list[tuple[PositiveInt, PositiveInt]], BeforeValidator(_ranges)] = []
    """Further ranges of ranks, such as `[[2, 5]]`. Each gets the tables and figures of the top token."""
    bins: Annotated[int, Field(ge=2)] = 10
    """Bins of relative position, where texts differ in length or have over 64 tokens."""
    absolute: bool = False
    """Rank by absolute score."""
    special: bool = False
    """Count boundary tokens."""
    by_word: Literal["sum", "mean", "max"] | None = None
    """Pool the tokens of each word by this rule before bias and agreement are measured."""
    resamples: Annotated[int, Field(ge=100)] = 1000
    """Draws behind each chance level, p-value and interval."""
    faithfulness: Faithfulness = Faithfulness()
    """The deletion tests."""
    reference: NonNegativeInt | None = None
    """The most texts of a study that get the model's Shapley values. Default: `faithfulness.instances`."""
    sanity: NonNegativeInt = 0
    """Texts that are explained again for another class, and with random weights. An audit takes 4."""
    skew_margin: Share = 0.05
    """The smallest position bias that counts against a method or a model, as a share of the top tokens."""

    @model_validator(mode="after")
    def _ranks_ascend(self) -> Self:
        if any(low > high for low, high in self.ranks):
            raise ValueError("write each of `ranks` as [first, last], such as [2, 5]")
        return self

    @property
    def rank_ranges(self) -> list[RankRange]:
        """The ranges of ranks that are counted, from `top_k` and `ranks`."""
        return rank_ranges(self.top_k, self.ranks)

    def check_unit(self, unit: str) -> None:
        if self.by_word and unit in LARGE:
            raise InputError(f"`by_word` pools tokens into words, and the `unit` is {unit}. Remove one.")


def _gpu_type(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]*", name):
        raise ValueError(f"{name!r} is no GPU type; give the name alone, such as a100 for gpu:a100:4")
    return name


def _megabytes(given: Any) -> Any:
    amounts = given.values() if isinstance(given, dict) else [given]
    if given is not None and not all(isinstance(amount, int) and amount > 0 for amount in amounts):
        raise ValueError("give megabytes as a whole number, such as 8000")
    return given


class Compute(Settings):
    """Where jobs run. Changing these recomputes nothing."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` asks for GPUs on a cluster, and locally uses those that are there."""
    allow_cpu: bool = False
    """Let a job that was given a GPU, and cannot use it, go on without."""
    threads: PositiveInt | None = None
    """Threads of a job that trains or explains. Default: 1 for small models, 4 for others."""
    jobs_per_gpu: Annotated[int, Field(ge=1, le=MOST_JOBS_PER_GPU)] = 1
    """Jobs that share a card of this machine, each with one thread by default. Not used on a cluster."""
    memory_mb: Annotated[PositiveInt | dict[Name, PositiveInt] | None, BeforeValidator(_megabytes)] = None
    """What a job on a model first asks of a cluster: one number, or one by model. Default: estimated."""
    partition: str | None = None
    """The SLURM partition."""
    gpu_partition: str | None = None
    """The partition of jobs that use a GPU. Default: `partition`."""
    account: str | None = None
    """The SLURM account."""
    gpu_type: Annotated[str, AfterValidator(_gpu_type)] | None = None
    """The SLURM GPU type, such as `a100`."""
    max_minutes: PositiveInt = 1440
    """The longest time limit that a job asks for, also when a retry doubles it. Set your partition's."""


class Study(Settings):
    """The top level. Paths are relative to the study file."""

    format_version: Literal[1] = 1
    """The version of this schema."""
    results: Annotated[Path, AfterValidator(beside_study), Field(validate_default=True)] = Path("results")
    """The folder of all outputs. Each study file needs its own."""
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)] = [0, 1, 2]
    """Each model is trained and explained once for each seed."""
    datasets: Annotated[dict[Name, Dataset], Field(min_length=1)]
    """Datasets by name."""
    models: Annotated[dict[Name, Model], Field(min_length=1)]
    """Models by name."""
    methods: Any = None
    """Methods by name, each with its options, or a list of names. Default: the six of Kamp et al."""
    explain: Explain = Explain()
    """What is explained."""
    analysis: Analysis = Analysis()
    """How scores become tables."""
    reliance: Reliance | None = None
    """Also find the phrases that each model relies on. `{}` takes the defaults."""
    compute: Compute = Compute()
    """Where jobs run."""

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed occurs twice; list each once")
        return sorted(seeds)
