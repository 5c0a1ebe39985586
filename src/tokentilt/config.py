"""The schema of a study file. docs/configuration.md is generated from it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from tokentilt.errors import suggest
from tokentilt.settings import Settings

NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"


def _name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError("a name becomes a file name; use only letters, digits and _ . + -")
    return name


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path()) / path.expanduser()).absolute()


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}; paths are relative to the study file")
    return path


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | range) else [value]


def _kind(default: str | None, *kinds: str) -> BeforeValidator:
    def check(values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError(f"expected keys and values, not {values!r}")
        kind = values.get("kind", default)
        if kind is None:
            stray = next((key for key in values if suggest(key, ["kind"]).startswith("did")), None)
            cause = f"unknown key '{stray}'; did you mean 'kind'?" if stray else "add `kind`, one of:"
            raise PydanticCustomError("kind", f"{cause} {'' if stray else ', '.join(kinds)}".strip())
        if kind not in kinds:
            raise PydanticCustomError("kind", f"kind {kind!r} is not valid; {suggest(kind, kinds)}")
        return {**values, "kind": kind}

    return BeforeValidator(check)


Name = Annotated[str, AfterValidator(_name)]
Share = Annotated[float, Field(gt=0, lt=1)]
LocalFile = Annotated[Path, AfterValidator(_beside_study), AfterValidator(_existing)]
_BY_KIND = Discriminator(lambda value: f"<{value['kind'] if isinstance(value, dict) else value.kind}>")


class Download(Settings):
    """A file by URL, in place of a path."""

    url: Annotated[str, Field(pattern=r"^(https?|file)://")]
    """Where the file is."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)] | None = None
    """Its checksum. Without one, the first download is trusted and its checksum is logged."""


def _source_tag(value: Any) -> str:
    if isinstance(value, dict):
        return "<lines>" if {"text", "label"} & set(value) else "<url>"
    return {Download: "<url>", Lines: "<lines>"}.get(type(value), "<path>")


File = Annotated[
    Annotated[LocalFile, Tag("<path>")] | Annotated[Download, Tag("<url>")],
    Discriminator(lambda value: "<url>" if isinstance(value, dict | Download) else "<path>"),
]


class Lines(Settings):
    """A split kept as line-aligned files, in place of a table."""

    text: File
    """One text on each line."""
    text_pair: File | None = None
    """The second text of each pair."""
    label: File
    """One label on each line."""


Source = Annotated[
    Annotated[LocalFile, Tag("<path>")]
    | Annotated[Download, Tag("<url>")]
    | Annotated[Lines, Tag("<lines>")],
    Discriminator(_source_tag),
]


class Sizes(Settings):
    """How many texts each split has."""

    train: PositiveInt | None = None
    """Training texts."""
    validation: PositiveInt | None = None
    """Texts that choose the best epoch."""
    test: PositiveInt | None = None
    """Texts that measure accuracy, and from which the explained ones are drawn."""


class BaseDataset(Settings):
    """Keys of every dataset."""

    seed: NonNegativeInt = 0
    """Seeds generation, splitting and sampling. All models and model seeds share the texts."""
    sizes: Sizes = Sizes()
    """Generated sets default to 8000 / 1000 / 1000, triples to 5400 / 600 / 600. Others are cut to these."""
    instances: PositiveInt | None = None
    """Overrides `explain.instances` for this dataset."""
    shuffle: Literal["words", "sentences"] | None = None
    """Adds the probe `<name>-shuffled`: the same models, on the test texts in random order."""


class Artificial(BaseDataset):
    """Random sequences with balanced random labels."""

    kind: Literal["artificial"]
    preset: Literal["noun-det-period", "period-comma", "unique-punctuation"] | None = None
    """One of the vocabularies of Kamp et al."""
    vocabulary: Annotated[list[str], Field(min_length=2)] | None = None
    """Your own items, in place of a preset."""
    length: Annotated[int, Field(ge=2)] = 20
    """Items in a text."""
    unique: bool = False
    """Each item occurs at most once in a text. `unique-punctuation` implies it."""

    @model_validator(mode="after")
    def _has_items(self) -> Self:
        if (self.preset is None) == (self.vocabulary is None):
            raise ValueError("give either `preset` or `vocabulary`")
        return self


class Cue(BaseDataset):
    """Filler words and one cue at a random place, which decides the label."""

    kind: Literal["cue"]
    cues: Annotated[list[str], Field(min_length=2)] = ["bad", "good"]
    """One word for each class."""
    vocabulary: Annotated[list[str], Field(min_length=1)] = ["the", "table", "of", "house", "and", "water"]
    """The filler words."""
    length: Annotated[int, Field(ge=2)] = 20
    """Words in a text."""

    @model_validator(mode="after")
    def _cues_are_distinct(self) -> Self:
        if len(set(self.cues)) < len(self.cues) or set(self.cues) & set(self.vocabulary):
            raise ValueError("each of `cues` must occur once, and not in `vocabulary`")
        return self


class Columns(BaseDataset):
    """Keys of every dataset that is read from a table."""

    text: str | None = None
    """The text column: a name, or a number from 1. Found by itself where only one fits."""
    label: str | None = None
    """The label column. Found by itself where only one fits."""
    classes: Annotated[list[str], Field(min_length=2)] | None = None
    """The labels, in the order of the model's outputs. Default: sorted."""
    unlabelled: list[str] | None = None
    """Labels whose rows are dropped, beside blank ones. Default: `-`, and `-1` unless labels are ±1."""
    header: bool | None = None
    """Whether the table has a header row. Default: detected."""
    separator: str | None = None
    """The character between cells, or `lines` for one text a line. Default: detected."""
    encoding: str | None = None
    """The encoding of a text file. Default: detected."""
    sheet: str | None = None
    """The sheet of a workbook."""


class Triples(Columns):
    """Three sentences of one class, in all six orders."""

    kind: Literal["triples"]
    sentences: File
    """A table of labelled sentences."""
    sentence_bounds: File | None = None
    """JSON: the sentence lengths of each row, where a row of `sentences` holds several."""
    share_sentences: bool = False
    """Draw all splits from one pool, as the published data does. Test accuracy then overstates."""


class Corpus(Columns):
    """Keys of `table` and `hub` datasets."""

    text_pair: str | None = None
    """The column of a pair's second text."""
    rationale: str | None = None
    """A column of marked words of `text`: numbers from 0, counting words between spaces."""
    rationale_pair: str | None = None
    """The same for `text_pair`."""
    max_words: PositiveInt | None = None
    """Drop texts with more words; a pair counts both of its texts."""
    holdout: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    """The share of `train` that makes each missing split."""


class Table(Corpus):
    """Local files, or files by URL."""

    kind: Literal["table"]
    train: Source | None = None
    """The training file. Not needed where no model trains."""
    validation: Source | None = None
    """Default: held out of `train`."""
    test: Source | None = None
    """Default: held out of `train`."""
    sentence_bounds: File | None = None
    """JSON: the sentence lengths of each test text. Default: `<test>_sentence_bounds.json`, if there."""
    artificial: bool | None = None
    """Whether words are in random order and labels random. Default: detected for the three presets."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.train is None and self.test is None:
            raise ValueError("give a `train` file, a `test` file or both")
        if self.sentence_bounds is None and isinstance(self.test, Path):
            beside = self.test.with_name(f"{self.test.stem}_sentence_bounds.json")
            if beside.is_file():
                object.__setattr__(self, "sentence_bounds", beside)
        return self


class HubSplit(Settings):
    """A split of another Hub dataset, in place of a split's name."""

    id: str
    """The dataset."""
    subset: str | None = None
    """Its configuration."""
    split: str
    """The split."""


HubSource = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[HubSplit, Tag("<other>")],
    Discriminator(lambda value: "<other>" if isinstance(value, dict | HubSplit) else "<name>"),
]


def _folder_or_id(value: Any, info: ValidationInfo) -> Path | str:
    path = _beside_study(Path(str(value)), info)
    if path.is_dir():
        return path
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", str(value)):
        raise ValueError(f"there is no folder {path}, and {value!r} is no Hub id")
    return str(value)


FolderOrId = Annotated[Path | str, AfterValidator(_folder_or_id)]


class Hub(Corpus):
    """A dataset of the Hugging Face Hub."""

    kind: Literal["hub"]
    id: FolderOrId
    """Its id, or a local folder in the Hub's layout."""
    subset: str | None = None
    """Its configuration, such as `qqp`."""
    revision: str | None = None
    """A commit or tag to pin."""
    train: HubSource | None = "train"
    """The training split."""
    validation: HubSource | None = "validation"
    """The validation split. Held out of `train` where it is null, or the default is missing."""
    test: HubSource | None = "test"
    """The test split. Held out of `train` where it is null, or the default is missing."""


class Training(Settings):
    """How a model is trained."""

    epochs: PositiveInt = 3
    """Passes over the training texts, at most."""
    learning_rate: PositiveFloat | None = None
    """Default: 2e-5 for a transformer, 1e-3 for the BiLSTM."""
    pair_learning_rate: PositiveFloat | None = None
    """The rate on datasets of pairs. Default: `learning_rate`."""
    batch_size: PositiveInt = 32
    """Texts in a step."""
    optimizer: Literal["adamw", "amsgrad"] | None = None
    """Default: `adamw` for a transformer, `amsgrad` for the BiLSTM."""
    weight_decay: NonNegativeFloat | None = None
    """Default: 0.01 with `adamw` (on matrices only), 1e-5 with `amsgrad`."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the rate rises from zero."""
    schedule: Literal["linear", "constant"] = "linear"
    """Whether the rate then falls to zero."""
    best_by: Literal["loss", "accuracy", "last"] = "loss"
    """Which epoch is kept, judged on the validation split."""
    patience: PositiveInt | None = None
    """Stop after this many epochs without a better one."""


class BaseModel(Settings):
    """Keys of every model."""

    attention: Literal["softmax", "uniform"] = "softmax"
    """`uniform` gives every token the weight 1/length, in training too."""
    max_length: Annotated[int, Field(ge=8)] | None = None
    """Cut texts to this many tokens. Default: the model's own limit."""
    explain: bool = True
    """False trains the model for its accuracy only."""


class Transformer(BaseModel):
    """A Hugging Face model."""

    kind: Literal["transformer"] = "transformer"
    checkpoint: FolderOrId
    """A Hub id or a folder."""
    revision: str | None = None
    """A commit or tag to pin."""
    train: Annotated[
        Annotated[Training, Tag("<yes>")] | Annotated[Literal[False], Tag("<no>")],
        Discriminator(lambda value: "<no>" if value is False else "<yes>"),
        BeforeValidator(lambda value: {"true": {}, "false": False}.get(str(value).lower(), value)),
    ] = Training()
    """Training settings, or false to use the checkpoint as it is."""
    twin: bool = False
    """Adds the model `<name>-blind`, which is trained the same way and sees no word order."""
    trust_remote_code: bool = False
    """Run code that comes with the checkpoint."""
    allow_pickle: bool = False
    """Load weights from a pickle, where there are no safetensors."""


class BiLSTM(BaseModel):
    """The BiLSTM with additive attention."""

    kind: Literal["bilstm"]
    vectors: File | None = None
    """A fastText `.vec` file, plain, `.gz` or `.zip`. Default: learn the vectors from scratch."""
    embedding_size: PositiveInt = 300
    """Dimensions of a word vector. With `vectors`, the file decides."""
    hidden_size: PositiveInt = 128
    """Units in each direction."""
    min_count: PositiveInt = 1
    """Rarer training words become the unknown token."""
    train: Training = Training()
    """Training settings."""


Precision = Literal["float32", "tf32", "bfloat16"]


class Explain(Settings):
    """What is explained."""

    instances: PositiveInt = 200
    """Test texts to explain: a seeded sample, balanced like the split, in whole groups."""
    target: Literal["predicted", "gold"] = "predicted"
    """The explained class. A method may override it."""
    stability: NonNegativeInt = 12
    """Texts on which each sampling method runs a second time."""
    precision: Precision = "float32"
    """`tf32` (CUDA only) and `bfloat16` are faster, and move scores."""


class Faithfulness(Settings):
    """Sufficiency and comprehensiveness."""

    instances: NonNegativeInt = 200
    """How many of the explained texts are measured. 0 turns the measurement off."""
    cutoffs: list[Share] = [0.01, 0.05, 0.1, 0.2, 0.5]
    """The shares of a text over which AOPC averages."""


class Analysis(Settings):
    """How scores become tables."""

    top_k: Annotated[list[PositiveInt], BeforeValidator(_listed), Field(min_length=1)] = [1]
    """How many top tokens count as picks: a number, or a list. Verdicts use the first."""
    js_base: Annotated[Literal["2", "e"], BeforeValidator(lambda base: str(base).removesuffix(".0"))] = "2"
    """The base of the logarithm in the Jensen-Shannon distance."""
    baseline: Literal["texts", "uniform"] = "texts"
    """What Bias-agg is measured against: random picks from these texts, or equal shares."""
    ranks: list[tuple[PositiveInt, PositiveInt]] = []
    """Further ranges of ranks, such as `[[2, 5]]`. Each adds axes named like `position_ranks_2_5`."""
    bins: Annotated[int, Field(ge=2)] = 10
    """Bins of relative position."""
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

    @model_validator(mode="after")
    def _ranks_ascend(self) -> Self:
        if any(low > high for low, high in self.ranks):
            raise ValueError("write each of `ranks` as [first, last], such as [2, 5]")
        return self


class Compute(Settings):
    """Where jobs run. Changing these recomputes nothing."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` asks for GPUs on a cluster, and locally uses those that are there."""
    allow_cpu: bool = False
    """Let a job that was given a GPU, and cannot use it, go on without."""
    threads: PositiveInt | None = None
    """Threads of a job that trains or explains. Default: 1 for small models, 4 for others."""
    partition: str | None = None
    """The SLURM partition."""
    gpu_partition: str | None = None
    """The partition of jobs that use a GPU. Default: `partition`."""
    account: str | None = None
    """The SLURM account."""
    gpu_type: str | None = None
    """The SLURM GPU type, such as `a100`."""


Dataset = Annotated[
    Annotated[Artificial, Tag("<artificial>")]
    | Annotated[Cue, Tag("<cue>")]
    | Annotated[Triples, Tag("<triples>")]
    | Annotated[Table, Tag("<table>")]
    | Annotated[Hub, Tag("<hub>")],
    _BY_KIND,
    _kind(None, "artificial", "cue", "triples", "table", "hub"),
]
Model = Annotated[
    Annotated[Transformer, Tag("<transformer>")] | Annotated[BiLSTM, Tag("<bilstm>")],
    _BY_KIND,
    _kind("transformer", "transformer", "bilstm"),
]


class Study(Settings):
    """The top level. Paths are relative to the study file."""

    format_version: Literal[1] = 1
    """The version of this schema."""
    results: Annotated[Path, AfterValidator(_beside_study), Field(validate_default=True)] = Path("results")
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
    compute: Compute = Compute()
    """Where jobs run."""

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed occurs twice; list each once")
        return sorted(seeds)
