"""A model and its options: the one request that Python, the commands and a study file all fill.

A field here is a keyword in Python, a flag, and a key of a study's model. Its docstring is its help.
A backend's opener and the target act on it.
"""

import os
import re
from dataclasses import replace
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from tokentilt.config.serving import ACCESS, Serving, is_served
from tokentilt.core.documents import TEXT, Answer, Document, Part
from tokentilt.core.errors import InputError
from tokentilt.core.outcomes import TOOL, Outcome, checked_rule, rule_name
from tokentilt.core.settings import Settings
from tokentilt.core.slots import other_braces, other_slots
from tokentilt.core.turns import at_turn
from tokentilt.core.units import Unit

Precision = Literal["float32", "tf32", "bfloat16"]
OutcomeRule = Annotated[
    Any,
    AfterValidator(checked_rule),
    PlainSerializer(lambda rule: rule and rule_name(rule)),
    WithJsonSchema({"type": "string"}),
]

USUAL_NEW_TOKENS = 128

# The values of `target` and of `foil` that name no one class.
KINDS_OF_TARGET = ("predicted", "gold")
RUNNER_UP = "runner-up"

_FOR_CLASSES = ("classes", "hypothesis", "multi_label", "score")
_EXCLUSIVE = {  # each option, and those that do not go with it
    "prompt": ("hypothesis",),
    "outcome": ("hypothesis", "multi_label"),
    "generate": ("answer", *_FOR_CLASSES),
    "answer": _FOR_CLASSES,
    "hypothesis": ("score", "fixed"),
    "score": ("multi_label",),
    "task": ("prompt", "generate", "answer", "outcome", *_FOR_CLASSES),
}
_ONLY_FLAGS = {
    "text": "call the column or key of the texts `text`, and write its slot in a prompt as {text}",
    "text_pair": "give pairs, or call the second text's column or key `text_pair`, and its slot {text_pair}",
    "label": "pass `labels`, or give the texts a `label` column",
    "id": "give the texts an `id` column, or an index",
    "like": "pass the audit's `recommended` as `methods`, with the options that it had",
    "fail_on": "run the command, as docs/gates.md shows",
}


def is_sentence_encoder(model: Any) -> bool:
    """Return whether an object is a `SentenceTransformer`, without importing that library."""
    return any(kind.__name__ == "SentenceTransformer" for kind in type(model).__mro__)


def _iso_date(value: Any) -> str:
    """Return a date, or its string, in the form 2025-01-31."""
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
    outcome: OutcomeRule | None = None
    """What counts in a whole reply: a regular expression, `json:KEY`, `tool:NAME`, or a Python function."""
    turn: int | None = None
    """Of a conversation: the assistant's message, from 0. Default: the first with `outcome`, or the last."""
    samples: PositiveInt | None = None
    """With `outcome`, the most replies to one input. Default: 10, or 1 if the model does not sample."""

    @model_validator(mode="after")
    def _distinct_classes(self) -> Self:
        """Check that no class is empty or named twice."""
        if self.classes and len({name for name in self.classes if name.strip()}) < len(self.classes):
            raise ValueError("`classes` has an empty or repeated name; list each class once")
        return self

    @model_validator(mode="after")
    def _readable_outcome(self) -> Self:
        """Check that `samples` has an `outcome`, and that this gives a choice of classes or one number."""
        if self.samples and not self.outcome:
            raise ValueError("`samples` counts the replies that an `outcome` reads; give one, or remove it")
        if str(self.outcome).startswith(TOOL) and (self.classes or self.score):
            raise ValueError("a tool is called or it is not; remove `classes` and `score`")
        if self.outcome and self.classes and self.score:
            raise ValueError("an `outcome` gives a class or a number; remove `classes` or `score`")
        if self.outcome and self.classes and len(self.classes) < 2:
            raise ValueError("an `outcome` needs two or more `classes`, or none for yes or no")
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
    max_new_tokens: PositiveInt | None = None
    """The most tokens of a reply. Default: 128, or no limit where `outcome` reads a server's."""
    thinking: bool = True
    """Let a local model think before its reply, if its chat template does by default."""
    answer: str | None = None
    """The column or key that holds each text's answer, to explain that in place of a generated one."""
    support: str | None = None
    """The column or key that marks what supports each answer: quotes, or numbers of passages from 0."""
    hypothesis: str | None = None
    """For an NLI model: the hypothesis, with `{label}`."""
    multi_label: bool = False
    """Judge each class on its own, by a sigmoid."""
    task: Literal["similarity"] | None = None
    """`similarity` explains the cosine of each pair, under a sentence-transformers model."""
    rival: str | None = None
    """For a similarity: the column or key of another passage, whose cosine is subtracted."""

    by_statement: ClassVar[bool] = False  # whether each sentence of an answer is explained on its own

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        """Check that no two options exclude each other, and that `system` and `support` can be used."""
        for key, others in _EXCLUSIVE.items():
            clash = [other for other in others if getattr(self, other)]
            if getattr(self, key) and clash:
                raise ValueError(f"`{key}` and `{clash[0]}` do not go together; remove one")
        if self.outcome and self.has_answers and not self.by_statement:
            raise ValueError(
                "`outcome` explains what a reply says, and `generate` or `answer` its wording; remove one"
            )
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
    def most_new_tokens(self) -> int:
        """The limit on a reply's tokens, with the default filled in."""
        return self.max_new_tokens or USUAL_NEW_TOKENS

    @property
    def reading(self) -> Outcome:
        """How a whole reply is read. It needs `outcome`."""
        assert self.outcome
        return Outcome(
            self.outcome,
            tuple(self.classes or ()),
            self.score,
            takes_any_value=self.by_statement,
            is_cut_in_use=bool(self.max_new_tokens) or not is_served(getattr(self, "model", None)),
        )

    @property
    def asked_prompt(self) -> str | None:
        """The prompt that the model gets. Where its reply is explained, the default is the bare text."""
        return self.prompt or ("{text}" if self.has_answers or self.outcome else None)

    @property
    def may_take_conversations(self) -> bool:
        """Whether the texts may be conversations: a reply is explained, and there is no prompt to fill."""
        return not self.prompt and bool(self.outcome or self.has_answers or self.turn is not None)

    def field_names(self) -> dict[str, str]:
        """Return the extra columns that each text needs, each mapped to the option that names the column.

        They are the columns of `answer`, `rival` and `support`, and one for each slot of the prompt that is
        not a text's. The prompt "{text} {question}" gives {"question": "prompt"}.
        """
        names = {}
        if self.answer:
            names[self.answer] = "answer"
        if self.rival:
            names[self.rival] = "rival"
        if self.support:
            names[self.support] = "support"
        return names | dict.fromkeys(other_slots(self.prompt or "", self.system), "prompt")

    def braced_names(self) -> list[str]:
        """Return what stands in braces in the prompt or the system message without being a slot."""
        return other_braces(self.prompt or "", self.system)

    def check_for_reliance(self) -> None:
        """Check that `reliance` can work with these options.

        It cannot explain an answer, or fill a slot of the prompt other than {text} and {text_pair}.
        """
        if self.has_answers:
            raise InputError(
                "`reliance` tests what turns a class, and takes no answer. Use `cite` or `audit`."
            )
        if self.rival:
            raise InputError("`reliance` edits whole texts, and takes no `rival`. Remove it.")
        if names := self.field_names():
            raise InputError(
                f"`reliance` edits whole texts, and cannot fill {{{next(iter(names))}}} in `prompt`. "
                "Put it into the text. If those braces are plain text, write the text's own slot as {{text}}."
            )

    def asked_classes(self) -> list[str]:
        """Return the classes that a prompt or a hypothesis chooses from. It is an error to have none."""
        if not self.classes:
            message = (
                f"A {'prompt' if self.prompt else 'hypothesis'} needs the classes to choose from. "
                "Give --classes (`classes` in a study or in Python)."
            )
            if self.prompt:
                message += (
                    " To explain the model's own answer, give --generate, or --outcome for what it says."
                )
            raise InputError(message)
        return self.classes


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


def with_audited(given: dict[str, Any], audited: dict[str, Any]) -> dict[str, Any]:
    """Return the options of an earlier audit that a new run takes over, as with `--like`.

    `given` are the user's options for the new run, and `audited` are the audit's. An audit's option is left
    out if the user gave it, or gave one that conflicts with it.

    Some are never taken over: the server's address and access options, so that texts and API keys go only
    where the user says; `revision`, which belongs to one model; and `support` and `turn`, which belong to one
    file.
    """
    clashing = {"base_url", *ACCESS, "revision", "base_revision", "support", "turn", *given}
    for key, others in _EXCLUSIVE.items():
        if given.get(key):
            clashing.update(others)
        elif any(given.get(other) for other in others):
            clashing.add(key)
    if given.get("unit") not in (None, audited.get("unit")):
        clashing.add("windows")  # the audit chose it for another unit
    return {key: value for key, value in audited.items() if key not in clashing}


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
