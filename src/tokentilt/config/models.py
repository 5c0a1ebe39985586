"""The `models` section of a study file."""

from typing import Annotated, Any, ClassVar, Literal, Self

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
    model_validator,
)

from tokentilt.config.fields import BY_KIND, Checkpoint, File, LocalFile, listed, with_kind
from tokentilt.config.question import Outputs, Question
from tokentilt.config.request import LengthLimit, ModelOptions
from tokentilt.config.serving import PREFIX, Serving, is_served
from tokentilt.core.settings import Settings


def _ascending(steps: list[int]) -> list[int]:
    """Return the steps in ascending order, each once."""
    return sorted(set(steps))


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
    keep_steps: Annotated[list[NonNegativeInt], BeforeValidator(listed), AfterValidator(_ascending)] = []
    """Also keep the weights after these numbers of steps. Each adds a model such as `<name>-step50`."""


class BaseModel(LengthLimit):
    """Keys of every model."""

    attention: Literal["softmax", "uniform"] = "softmax"
    """`uniform` gives every token the weight 1/length, in training too."""
    explain: bool = True
    """False trains the model for its accuracy only."""
    swap: bool = False
    """Test it as a judge: exchanging the texts of a pair should exchange the first two classes."""


class Transformer(ModelOptions, BaseModel):
    """A Hugging Face model."""

    kind: Literal["transformer"] = "transformer"
    checkpoint: Checkpoint
    """A Hub id or a folder. With `{seed}` in it, each seed has a checkpoint of its own."""
    train: Annotated[
        Annotated[Training, Tag("<yes>")] | Annotated[Literal[False], Tag("<no>")],
        Discriminator(lambda value: "<no>" if value is False else "<yes>"),
        BeforeValidator(lambda value: {"true": {}, "false": False}.get(str(value).lower(), value)),
    ] = Training()
    """Training settings, or false to use it as it is. The keys `classes` to `rival` imply false."""
    twin: bool = False
    """Adds the model `<name>-blind`, which is trained the same way and sees no word order."""

    @model_validator(mode="before")
    @classmethod
    def _asked_as_it_is(cls, values: Any) -> Any:
        asked = isinstance(values, dict) and values.keys() & Question.model_fields
        return {"train": False, **values} if asked else values

    @model_validator(mode="after")
    def _not_altered(self) -> Self:
        asked = self.model_dump(include=set(Question.model_fields), exclude_defaults=True)
        if asked and (self.train or self.twin or self.attention == "uniform"):
            raise ValueError(
                f"`{next(iter(asked))}` is for a checkpoint as it is; remove `train`, `twin` and `attention`"
            )
        if self.hypothesis or (
            self.prompt and not (self.has_answers or self.outcome or self.score or self.multi_label)
        ):
            self.asked_classes()
        return self


class Reference(Settings):
    file: LocalFile
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        file, _, name = str(value).rpartition(":")
        if isinstance(value, str) and not (file.endswith(".py") and name.isidentifier()):
            raise ValueError(f"write it as file.py:name, not {value!r}")
        return {"file": file, "name": name} if isinstance(value, str) else value


class Function(Outputs, BaseModel):
    """A function from texts to probabilities or to replies, or an object with `predict_proba`."""

    kind: Literal["function"]
    function: Reference
    """Where it is, as `file.py:name`."""
    files: list[LocalFile] = []
    """Other files that decide its answers, such as its weights. A change to one explains it again."""
    prompt: str | None = None
    """With `outcome`: the prompt, with `{text}`. The function then gets conversations."""
    system: str | None = None
    """With `prompt`: a system message."""

    train: ClassVar[Literal[False]] = False

    @model_validator(mode="after")
    def _has_no_attention(self) -> Self:
        if self.attention == "uniform":
            raise ValueError("a function has no attention to make uniform; remove `attention`")
        return self

    @property
    def question(self) -> Question:
        """What it is asked, which says whether a prompt needs other columns."""
        return Question.parse({"outcome": self.outcome, "prompt": self.prompt, "system": self.system})


class Served(Serving, Question, BaseModel):
    """A model behind a server with OpenAI's chat API.

    Its `checkpoint` is `openai:NAME`, which implies this kind. It needs `prompt`, and one of `classes`,
    `outcome`, `generate` and `answer`, as above.
    """

    kind: Literal["served"] = "served"
    checkpoint: Annotated[str, Field(pattern=f"^{PREFIX}")]
    train: Literal[False] = False

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        own = {"checkpoint", "explain", "swap", *Serving.model_fields}
        self.check_served(self.checkpoint, self.model_dump(exclude=own, exclude_defaults=True))
        return self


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


def _served_by_its_name(values: Any) -> Any:
    is_named = isinstance(values, dict) and is_served(values.get("checkpoint"))
    return {"kind": "served", **values} if is_named else values


Model = Annotated[
    Annotated[Transformer, Tag("<transformer>")]
    | Annotated[BiLSTM, Tag("<bilstm>")]
    | Annotated[Function, Tag("<function>")]
    | Annotated[Served, Tag("<served>")],
    BY_KIND,
    with_kind("transformer", "transformer", "bilstm", "function", "served"),
    BeforeValidator(_served_by_its_name),
]
