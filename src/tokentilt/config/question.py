"""The options that say what a model is asked, and how its outputs are read."""

from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from tokentilt.config.serving import is_served
from tokentilt.core.errors import InputError
from tokentilt.core.outcomes import TOOL, Outcome, checked_rule, rule_name
from tokentilt.core.settings import Settings
from tokentilt.core.slots import other_braces, other_slots

OutcomeRule = Annotated[
    Any,
    AfterValidator(checked_rule),
    PlainSerializer(lambda rule: rule and rule_name(rule)),
    WithJsonSchema({"type": "string"}),
]

USUAL_NEW_TOKENS = 128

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


def _iso_date(value: Any) -> str:
    """Return a date, or its string, in the form 2025-01-31."""
    return date.fromisoformat(str(value)).isoformat()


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


def excluded_by(given: dict[str, Any]) -> set[str]:
    """Return the names of the options that do not go with those `given`."""
    excluded: set[str] = set()
    for key, others in _EXCLUSIVE.items():
        if given.get(key):
            excluded.update(others)
        elif any(given.get(other) for other in others):
            excluded.add(key)
    return excluded
