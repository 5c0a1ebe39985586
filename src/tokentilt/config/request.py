"""A model and its options: the one request that Python, the commands and a study file all fill.

A field here is a keyword in Python, a flag, and a key of a study's model. Its docstring is its help.
A backend's opener and the target act on it.
"""

import os
import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from tokentilt.config.question import Question
from tokentilt.config.serving import ACCESS, Serving, is_served
from tokentilt.core.documents import TEXT, Answer, Document, Part
from tokentilt.core.errors import InputError
from tokentilt.core.settings import Settings
from tokentilt.core.turns import at_turn
from tokentilt.core.units import Unit

Precision = Literal["float32", "tf32", "bfloat16"]
# The values of `target` and of `foil` that name no one class.
KINDS_OF_TARGET = ("predicted", "gold")
RUNNER_UP = "runner-up"

_ONLY_FLAGS = {
    "text": "call the column or key of the texts `text`, and write its slot in a prompt as {text}",
    "text_pair": "give pairs, or call the second text's column or key `text_pair`, and its slot {text_pair}",
    "label": "pass `labels`, or give the texts a `label` column",
    "id": "give the texts an `id` column, or an index",
    "like": "pass the audit's `recommended` as `methods`",
    "fail_on": "run the command, as docs/gates.md shows",
}


def is_sentence_encoder(model: Any) -> bool:
    """Return whether an object is a `SentenceTransformer`, without importing that library."""
    return any(kind.__name__ == "SentenceTransformer" for kind in type(model).__mro__)


class LengthLimit(Settings):
    """What every kind of model takes."""

    max_length: Annotated[int, Field(ge=8)] | None = None
    """Cut texts to this many tokens, with any prompt. Default: the model's own limit."""


class ModelOptions(Question, LengthLimit):
    """All that a study file says of a checkpoint, beside its name and its training."""

    revision: str | None = None
    """A commit, tag or branch of a model on the Hub."""
    base_revision: str | None = None
    """The same for the base model of an adapter. Default: the adapter's own setting."""
    trust_remote_code: bool = False
    """Run code that comes with the checkpoint."""
    allow_pickle: bool = False
    """Load weights from a pickle, which can run code, where there are no safetensors."""


class Cutting(Settings):
    """What a text is explained by, and against which class."""

    unit: Unit | None = None
    """What gets a score. Default: `token`, or `sentence` with `windows`. `passage` is for lists."""
    windows: Literal["mean", "max"] | None = None
    """Read long texts in windows of whole units, and take the mean or the largest of their outputs."""
    foil: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    """Explain the log-odds of the target against this class, or against the `runner-up`."""

    @model_validator(mode="after")
    def _windows_of_units(self) -> Self:
        """Check that `windows` is not combined with `unit: token`."""
        if self.windows and self.unit == "token":
            raise ValueError("`windows` needs a larger `unit` than token; choose word or sentence")
        return self

    @property
    def chosen_unit(self) -> Unit:
        """The unit that gets scores, with the default filled in."""
        return self.unit or ("sentence" if self.windows else "token")


class ModelRequest(Serving, Cutting, ModelOptions):
    """A study sets the fields below for all its models at once."""

    model: Any
    """An id, which may end in `@revision`; a folder; `file.py:name`; `openai:NAME`; or an object."""
    tokenizer: Any = None
    """A Hub id or a folder, where the model has no tokenizer of its own."""
    seed: NonNegativeInt = 0
    """Seeds the sample of texts, the shuffle and the methods."""
    allow_untrained: bool = False
    """Explain a classifier whose head was never trained. A study always allows that."""
    device: str | None = None
    """`cpu` or `cuda`. Default: a loaded model's own, and otherwise CUDA where there is one."""
    precision: Precision | None = None
    """Default: a loaded language model's own, and that of any model over 1B weights; otherwise `float32`.
    `tf32` (CUDA only) and `bfloat16` are faster than `float32`, and move scores."""
    batch_tokens: PositiveInt | None = None
    """Tokens in a batch. It changes speed and memory, and no score."""

    @model_validator(mode="before")
    @classmethod
    def _no_flags(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Refuse a keyword that exists only as a command-line flag, and say what to do in Python instead."""
        for flag, instead in _ONLY_FLAGS.items():
            if flag in values:
                raise ValueError(f"`{flag}` is only a flag of the commands; in Python, {instead}")
        return values

    @model_validator(mode="before")
    @classmethod
    def _id_with_revision(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Split `id@revision` into `model` and `revision`, unless it is a path or `revision` is given."""
        model = values.get("model")
        if not isinstance(model, str) or os.path.exists(model) or values.get("revision"):
            return values
        match = re.fullmatch(r"([\w./-]+)@([^:]+)", model)
        if not match:
            return values
        return {**values, "model": match[1], "revision": match[2]}

    @model_validator(mode="before")
    @classmethod
    def _task_of_embeddings(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Take the task `similarity` for a loaded sentence-transformers model, which has no other."""
        return {**values, "task": "similarity"} if is_sentence_encoder(values.get("model")) else values

    @model_validator(mode="after")
    def _served_or_not(self) -> Self:
        """Check the options that depend on whether the model is behind a server.

        A served model must pass `check_served`. Any other model must have no server option, such as
        `base_url`. With no model (None), nothing is checked.
        """
        server_options = set(Serving.model_fields)
        if is_served(self.model):
            always_allowed = {"model", "seed", "batch_tokens", *Cutting.model_fields, *server_options}
            always_allowed |= {"precision"} if self.precision == "float32" else set()
            self.check_served(self.model, self.model_dump(exclude=always_allowed, exclude_defaults=True))
        elif self.model is not None:
            stray = list(self.model_dump(include=server_options, exclude_defaults=True))
            if stray:
                raise ValueError(f"`{stray[0]}` is for a served model; name it openai:NAME, or remove that")
        return self

    def as_asked(self, document: Document) -> Document:
        """Return the document with the options `turn`, `rival`, `fixed` and `answer` applied to its parts.

        A conversation ends before the explained turn. A rival becomes the third text.
        `fixed` marks the first or second text of a pair as not to be explained. `answer` names the field
        whose value becomes the document's answer, unless it has an answer already.
        """
        document = at_turn(document, self.turn, self.reading if self.outcome else None)
        if self.rival and len(document.texts) == 2:
            rival = Part(TEXT, dict(document.fields)[self.rival], fixed=self.fixed == "second")
            document = replace(document, parts=(*document.texts, rival, *document.parts[2:]))
        if self.fixed:
            if len(document.texts) < 2:
                raise InputError(
                    f"`fixed` keeps one text of a pair, and text {document.instance} is no pair. Give pairs."
                )
            document = document.with_part(("first", "second").index(self.fixed), fixed=True)
        if self.answer and document.answer is None:
            document = document.with_answer(Answer(string=dict(document.fields)[self.answer]))
        return document

    def for_model(self, model: Any) -> Self:
        """Return a copy of this request for another model.

        The revisions are dropped, as they belong to the old model. So are the server options, unless the new
        model is behind a server too.
        """
        options = {key: value for key, value in self if is_served(model) or key not in Serving.model_fields}
        return self.parse(options | {"model": model, "revision": None, "base_revision": None})

    def special_options(self) -> list[str]:
        """Return the names of the given options that only some backends or targets act on."""
        for_any_model = {
            *Cutting.model_fields,
            *Serving.model_fields,
            "max_length",
            "fixed",
            "support",
            "turn",
        }
        harmless = {
            "revision",
            "base_revision",
            "precision",
            "chat_template",
            "chat_date",
            "max_new_tokens",
            "thinking",
        }
        return [name for name in self.scoring_options() if name not in for_any_model | harmless]

    def scoring_options(self) -> dict[str, Any]:
        """Return the non-default options that a later `explain` must repeat to get the same scores.

        Left out are the model, the tokenizer, the seed, and options that only say how to load, run or reach
        the model.
        """
        others = {"model", "tokenizer", "seed", "device", "batch_tokens"}
        permissions = {"allow_pickle", "allow_untrained", "trust_remote_code"}
        return self.model_dump(exclude={*others, *permissions, *ACCESS}, exclude_defaults=True)


class CitingRequest(ModelRequest):
    """Each sentence of an answer has an output of its own."""

    by_statement: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _own_answer_by_default(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Have the model write the answer, unless one is given or `outcome` reads a class or a number."""
        is_read = values.get("outcome") and (values.get("classes") or values.get("score"))
        return values | {"generate": values.get("generate") or not (values.get("answer") or is_read)}

    @model_validator(mode="after")
    def _samples_by_itself(self) -> Self:
        """Refuse `samples`, and `windows` where replies are read."""
        if self.samples:
            raise ValueError("`cite` asks for as many replies as its tests need; remove `samples`")
        if self.outcome and self.windows:
            raise ValueError("a reply is written from one input; remove `windows`")
        return self

    @property
    def chosen_unit(self) -> Unit:
        """The unit that gets scores: sentences, unless the user chose another."""
        return self.unit or "sentence"
