"""A model and its options: the one request that Python, the commands and a study file all fill.

A field here is a keyword in Python, a flag, and a key of a study's model. Its docstring is its help.
A backend's opener and the target act on it.
"""

import os
import re
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from tokentilt.config.serving import ACCESS, Serving, is_served
from tokentilt.core.documents import Answer, Document
from tokentilt.core.errors import InputError
from tokentilt.core.settings import Settings
from tokentilt.core.slots import other_slots
from tokentilt.core.units import Unit

Precision = Literal["float32", "tf32", "bfloat16"]

KINDS_OF_TARGET, RUNNER_UP = ("predicted", "gold"), "runner-up"  # these name no one class

_FOR_CLASSES = ("classes", "hypothesis", "multi_label", "score")
_EXCLUSIVE = {
    "prompt": ("hypothesis",),
    "generate": ("answer", *_FOR_CLASSES),
    "answer": _FOR_CLASSES,
    "hypothesis": ("score", "fixed"),
    "score": ("multi_label",),
}
_ONLY_FLAGS = {
    "id": "give the texts an `id` column, or an index",
    "like": "pass the audit's `recommended` as `methods`, with the options that it had",
    "fail_on": "run the command, as docs/gates.md shows",
}


def _iso_date(value: Any) -> str:
    return date.fromisoformat(str(value)).isoformat()


class LengthLimit(Settings):
    """What every kind of model takes."""

    max_length: Annotated[int, Field(ge=8)] | None = None
    """Cut texts to this many tokens, with any prompt. Default: the model's own limit."""


class Outputs(Settings):
    """How the outputs of a function or of a network are read."""

    classes: Annotated[list[str], Field(min_length=1)] | None = None
    """Your names for the model's outputs, in order; or the answers to a prompt, or a hypothesis's labels."""
    score: bool = False
    """Explain the output as it is, such as a reranker's, and not as a probability."""
    fixed: Literal["first", "second"] | None = None
    """The text of each pair that is not explained, such as a reranker's query."""

    @model_validator(mode="after")
    def _distinct_classes(self) -> Self:
        if self.classes and len({name for name in self.classes if name.strip()}) < len(self.classes):
            raise ValueError("`classes` has an empty or repeated name; list each class once")
        return self


class Question(Outputs):
    """What a network is asked, where it is no plain classifier."""

    prompt: str | None = None
    """The prompt, with `{text}`, perhaps `{text_pair}`, and any slots that a text's other columns fill."""
    chat_template: bool = True
    """Put the prompt in the tokenizer's chat template, if it has one."""
    system: str | None = None
    """A system message for the chat template."""
    chat_date: Annotated[str, BeforeValidator(_iso_date)] = "2025-01-01"
    """The date that a chat template writes in place of today's, so that scores do not change at midnight."""
    generate: bool = False
    """Explain the model's own greedy answer to the prompt."""
    max_new_tokens: PositiveInt = 128
    """The most tokens of a generated answer."""
    answer: str | None = None
    """The column or key that holds each text's answer, to explain that in place of a generated one."""
    support: str | None = None
    """The column or key that marks what supports each answer: quotes, or numbers of passages from 0."""
    hypothesis: str | None = None
    """For an NLI model: the hypothesis, with `{label}`."""
    multi_label: bool = False
    """Judge each class on its own, by a sigmoid."""

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        for key, others in _EXCLUSIVE.items():
            if getattr(self, key) and (clash := [other for other in others if getattr(self, other)]):
                raise ValueError(f"`{key}` and `{clash[0]}` do not go together; remove one")
        if self.system is not None and not (self.prompt or self.has_answers):
            raise ValueError("`system` needs a `prompt`; give one, or remove it")
        if self.support and self.support == self.answer:
            raise ValueError("`support` and `answer` name the same column; give `support` its own")
        if self.support and not self.has_answers:
            raise ValueError("`support` is for answers; add `generate` or `answer`, or remove it")
        return self

    @property
    def has_answers(self) -> bool:
        """Whether an answer is explained, and not a class or a score."""
        return self.generate or bool(self.answer)

    @property
    def asked_prompt(self) -> str | None:
        return self.prompt or ("{text}" if self.has_answers else None)

    def field_names(self) -> dict[str, str]:
        """The keys or columns that each text needs beside `text`, each with the option that asks for it."""
        named = {name: option for option in ("answer", "support") if (name := getattr(self, option))}
        return named | dict.fromkeys(other_slots(self.prompt or "", self.system), "prompt")

    def check_for_reliance(self) -> None:
        if self.has_answers:
            raise InputError(
                "`reliance` tests what turns a class, and takes no answer. Use `cite` or `audit`."
            )
        if names := self.field_names():
            raise InputError(
                f"`reliance` edits whole texts, and cannot fill {{{next(iter(names))}}} in `prompt`. "
                "Put it into the text. If those braces are plain text, write the text's own slot as {{text}}."
            )

    def asked_classes(self) -> list[str]:
        if not self.classes:
            answers = " To explain the model's own answer, give --generate." * bool(self.prompt)
            raise InputError(
                f"A {'prompt' if self.prompt else 'hypothesis'} needs the classes to choose from. "
                f"Give --classes (`classes` in a study or in Python).{answers}"
            )
        return self.classes


class ModelOptions(Question, LengthLimit):
    """All that a study file says of a checkpoint, beside its name and its training."""

    revision: str | None = None
    """A commit, tag or branch of a model on the Hub."""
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
        if self.windows and self.unit == "token":
            raise ValueError("`windows` needs a larger `unit` than token; choose word or sentence")
        return self

    @property
    def chosen_unit(self) -> Unit:
        return self.unit or ("sentence" if self.windows else "token")


class ModelRequest(Serving, Cutting, ModelOptions):
    """A study sets the fields below for all its models at once."""

    model: Any
    """An id, which may end in `@revision`; a folder; `file.py:name`; `openai:NAME`; or an object."""
    tokenizer: Any = None
    """A Hub id or a folder, where the model has no tokenizer of its own."""
    seed: NonNegativeInt = 0
    """Seeds the sample of texts, the shuffle and the methods."""
    device: str | None = None
    """`cpu` or `cuda`. Default: a loaded model's own, and otherwise CUDA where there is one."""
    precision: Precision = "float32"
    """`tf32` (CUDA only) and `bfloat16` are faster, and move scores."""
    batch_tokens: PositiveInt | None = None
    """Tokens in a batch. It changes speed and memory, and no score."""

    by_statement: ClassVar[bool] = False  # whether each sentence of an answer is explained on its own

    @model_validator(mode="before")
    @classmethod
    def _no_flags(cls, values: dict[str, Any]) -> dict[str, Any]:
        if flag := next((key for key in _ONLY_FLAGS if key in values), None):
            raise ValueError(f"`{flag}` is only a flag of the commands; in Python, {_ONLY_FLAGS[flag]}")
        return values

    @model_validator(mode="before")
    @classmethod
    def _id_with_revision(cls, values: dict[str, Any]) -> dict[str, Any]:
        model = values.get("model")
        named = (
            isinstance(model, str)
            and not os.path.exists(model)
            and re.fullmatch(r"([\w./-]+)@([^:]+)", model)
        )
        return (
            {**values, "model": named[1], "revision": named[2]}
            if named and not values.get("revision")
            else values
        )

    @model_validator(mode="after")
    def _served_or_not(self) -> Self:
        of_server = set(Serving.model_fields)
        if is_served(self.model):
            others = {"model", "seed", "batch_tokens", *Cutting.model_fields, *of_server}
            self.check_served(self.model, self.model_dump(exclude=others, exclude_defaults=True))
        elif self.model is not None and (stray := self.model_dump(include=of_server, exclude_defaults=True)):
            raise ValueError(
                f"`{next(iter(stray))}` is for a served model; name it openai:NAME, or remove that"
            )
        return self

    def as_asked(self, document: Document) -> Document:
        """Return the document with the options `fixed` and `answer` applied to its parts."""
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
        """The same options for another model, but for the revision, and a server that it does not have."""
        options = {key: value for key, value in self if is_served(model) or key not in Serving.model_fields}
        return self.parse(options | {"model": model, "revision": None})

    def scoring_options(self) -> dict[str, Any]:
        """The options that were given and that `explain` needs too, to give the same scores."""
        others = {"model", "tokenizer", "seed", "device", "batch_tokens", "allow_pickle", "trust_remote_code"}
        return self.model_dump(exclude={*others, *ACCESS}, exclude_defaults=True)


def with_audited(given: dict[str, Any], audited: dict[str, Any]) -> dict[str, Any]:
    """The options of an audit that go with the `given` ones, which stand.

    Texts and keys go only where the user says. A revision is of one model, and `support` of one file.
    """
    clashing = {"base_url", *ACCESS, "revision", "support", *given}
    for key, others in _EXCLUSIVE.items():
        clashing |= set(others) if given.get(key) else {key} if any(map(given.get, others)) else set()
    if given.get("unit") not in (None, audited.get("unit")):
        clashing.add("windows")
    return {key: value for key, value in audited.items() if key not in clashing}


class CitingRequest(ModelRequest):
    """Each sentence of an answer has an output of its own."""

    by_statement: ClassVar[bool] = True

    @property
    def chosen_unit(self) -> Unit:
        return self.unit or "sentence"
