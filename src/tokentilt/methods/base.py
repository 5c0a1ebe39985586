"""What a method is. Method modules import torch and their libraries only when they run."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import ModelWrapValidatorHandler, PositiveInt, ValidationInfo, model_validator

from tokentilt.backends.base import Need
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.importing import import_named
from tokentilt.core.outputs import Scale
from tokentilt.core.settings import Settings
from tokentilt.core.units import LARGE
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.plug_in import PlugInEngine, PlugInText
from tokentilt.methods.scores import Pooling, Scores, as_scores, pooled

Filler = Literal["mask", "pad", "unk", "delete"]
Layer = Literal["word", "block"]

METHODS: dict[str, type[Method]] = {}  # the built-in methods by name, as listed in methods/__init__.py
_MOST_MASKED = 2e8  # masks times tokens, for one text
_SCOPE = {"instances", "datasets", "models"}  # keys that say where a method runs, and move no score


class Method(Settings):
    """An attribution method. Its fields are its options; subclass it and define `explain`.

    A field of type `Method` holds a method that this one wraps, given as an instance, a name or a mapping.
    """

    target: str | None = None
    """The explained class: `predicted`, `gold`, or a class's name. Default: `explain.target`."""
    instances: PositiveInt | None = None
    """Explain at most this many texts."""
    datasets: list[str] | None = None
    """In a study, run only on these datasets."""
    models: list[str] | None = None
    """In a study, run only on these models."""

    sampling: ClassVar[bool] = True  # whether a second run may differ, so that stability is measured
    needs: ClassVar[Need | None] = None
    shard: ClassVar[int] = 16  # texts between two saves
    revision: ClassVar[int] = 1  # raised by a change that corrects the method's scores
    _library: ClassVar[str] = ""  # a module that takes seconds to import, which are no part of a text's cost

    def explain(self, engine: PlugInEngine, text: PlugInText, rng: np.random.Generator) -> Any:
        """Return one score for each of the text's tokens, boundary tokens included; or None to skip it.

        An array [tokens, dimensions] is summed over its dimensions and checked for cancellation.

        Args:
            engine: Runs the model on masked copies of the text, and gives its gradients and attention.
            text: The tokens or larger units, and the class to explain.
            rng: A generator that is seeded for this text.
        """
        raise NotImplementedError(f"{type(self).__name__} must define explain(self, engine, text, rng)")

    def token_scores(
        self, engine: PlugInEngine, text: PlugInText, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return this method's score for each token, or None if it skips the text. A wrapper calls it."""
        (result,) = self.explain_many(engine._engine, [text._as_features()], [rng])
        return None if result is None else as_scores(result).values

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        """Return the scores of each text. Built-in methods override it, so that texts share batches."""
        if self.needs in ("gradients", "attention"):  # those are of tokens, whatever the unit
            return pooled(self._explain_each, "sum", engine, texts, rngs)
        return self._explain_each(engine, texts, rngs)

    def _explain_each(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        """Call `explain` on each text, with the objects that a plug-in gets."""
        small = PlugInEngine(engine)
        return [self.explain(small, PlugInText._of(text), rng) for text, rng in zip(texts, rngs, strict=True)]

    def passes(self, tokens: int) -> float:
        """About how many forward passes a text of this length costs. It sets budgets and time limits."""
        return sum(inner.passes(tokens) for inner in self.wrapped_methods()) or 200

    def why_too_long(self, tokens: int) -> str | None:
        """Why it refuses a text of this length, if it does."""
        return next(filter(None, (inner.why_too_long(tokens) for inner in self.wrapped_methods())), None)

    def requirements(self) -> list[Need]:
        """What it needs of a task, beyond hiding tokens. A wrapper needs all that its methods need."""
        wrapped = [need for inner in self.wrapped_methods() for need in inner.requirements()]
        if self.needs and self.needs not in get_args(Need):
            raise InputError(
                f'{type(self).__name__} has needs = {self.needs!r}. Set it to "gradients" or "attention"; '
                "a method that uses both may name either."
            )
        return [self.needs, *wrapped] if self.needs else wrapped

    def why_not(self, lacks: Callable[[Need], str | None]) -> str | None:
        """Why it does not apply to a task that `lacks` some things, if it does not."""
        return next(filter(None, map(lacks, self.requirements())), None)

    def shared_work(self) -> Hashable | None:
        """Equal for methods that reduce one computation differently, and so can run as one."""
        return None

    def wrapped_methods(self) -> list[Method]:
        """The methods that its fields hold."""
        return [inner for name in type(self).model_fields for inner in _methods_in(getattr(self, name))]

    def for_unit(self, unit: str) -> Self:
        """This method and those that it wraps, with the defaults that suit this kind of unit."""
        wrapping = {name: value for name, value in self if _methods_in(value)}
        changed = _with_each_method(wrapping, lambda inner: inner.for_unit(unit))
        return self.model_copy(update=changed) if changed and unit in LARGE else self

    def options(self, defaults: bool = True) -> dict[str, Any]:
        """The settings that move a score. A wrapped method is a mapping of its name and its own settings."""
        values = {name: getattr(self, name) for name in type(self).model_fields}
        wrapping = {name: _described(value, defaults) for name, value in values.items() if _methods_in(value)}
        plain = self.model_dump(mode="json", exclude=_SCOPE | set(wrapping), exclude_defaults=not defaults)
        if "method" in wrapping:  # among stored settings, this key is the wrapper's own name
            wrapping["wrapped_method"] = wrapping.pop("method")
        return plain | wrapping

    @model_validator(mode="wrap")
    @classmethod
    def _from_choice(
        cls, choice: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Any:
        """Read a name, a class, `{method: name, option: value}` or `{name: options}` as that method."""
        if isinstance(choice, str | type):
            return cls._named(choice, {}, info.context)
        if not isinstance(choice, Mapping):
            return validate(choice)
        if "method" in choice and "method" not in cls.model_fields:
            options = dict(choice)
            return cls._named(options.pop("method"), options, info.context)
        if cls is Method:
            name, given = next(iter(choice.items()), (None, None))
            if len(choice) != 1 or not isinstance(given or {}, Mapping):
                raise InputError("say which method this is, as in {method: occlusion}")
            return cls.model_validate({"method": name, **(given or {})}, context=info.context)
        # pydantic reads no default, and that of a wrapped method may be a name too.
        defaults = {
            name: field.default
            for name, field in cls.model_fields.items()
            if _holds_methods(field.annotation) and field.default and not field.is_required()
            if not field.default_factory
        }
        return validate({**defaults, **choice})

    @classmethod
    def _named(cls, kind: Any, options: Mapping[str, Any], folder: Path | None) -> Method:
        if isinstance(kind, str):
            if kind not in METHODS and not re.search("[:.]", kind):
                raise InputError(f"unknown method '{kind}'; {suggest(kind, METHODS)}")
            kind = METHODS.get(kind) or import_named(kind, folder)
        if not (isinstance(kind, type) and issubclass(kind, cls)):
            base = "tokentilt.Method" if cls is Method else cls.__name__
            raise InputError(f"{kind!r} must be a subclass of {base}")
        return kind.model_validate(options, context=folder)

    @model_validator(mode="after")
    def _cover_wrapped(self) -> Self:
        """A wrapper samples if any method in it does."""
        if wrapped := self.wrapped_methods():
            if stray := sorted(key for key in _SCOPE for inner in wrapped if getattr(inner, key) is not None):
                raise InputError(f"set `{stray[0]}` on this method, not on the one that it wraps")
            # This shadows the class's value, for this instance alone.
            vars(self).update(sampling=self.sampling or any(inner.sampling for inner in wrapped))
        return self


def algorithm(method: Method) -> str:
    """The method's name in the table, or a plug-in's class name, whatever the user calls it."""
    return next((name for name, kind in METHODS.items() if kind is type(method)), type(method).__name__)


def _holds_methods(annotation: Any) -> bool:
    if parts := get_args(annotation):
        return any(map(_holds_methods, parts))
    return isinstance(annotation, type) and issubclass(annotation, Method)


def _methods_in(value: Any) -> list[Method]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [inner for item in value for inner in _methods_in(item)]
    return [value] if isinstance(value, Method) else []


def import_libraries(method: Method) -> None:
    if method._library:
        import_module(method._library)
    for inner in method.wrapped_methods():
        import_libraries(inner)


def _with_each_method(value: Any, change: Callable[[Method], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_each_method(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_each_method(item, change) for item in value]
    return change(value) if isinstance(value, Method) else value


def _described(value: Any, defaults: bool) -> Any:
    def described(method: Method) -> dict[str, Any]:  # its target is its wrapper's
        options = {key: option for key, option in method.options(defaults).items() if key != "target"}
        return {"method": algorithm(method), **options}

    return _with_each_method(value, described)


class OfTokens(Method):
    """A method that scores the tokens of each of the model's inputs, whatever the unit."""

    pooling: Pooling = "sum"
    """How a unit's tokens make its score. `sum` keeps completeness, and can favour long units."""

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        raise NotImplementedError

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        return pooled(self.explain_tokens, self.pooling, engine, texts, rngs)


class Perturbation(Method):
    """A method that hides tokens and watches the output."""

    output: Scale = "probability"
    """What is explained."""
    filler: Filler = "mask"
    """The token that hides others, or `delete`. Sentences and larger units are deleted unless this is set.
    A tokenizer without that token gives its pad, unknown or end token; under a prompt, `delete` stands in for
    a mask."""

    def for_unit(self, unit: str) -> Self:
        is_open = self.filler == "mask" and "filler" not in self.model_fields_set
        method = super().for_unit(unit)
        return method.model_copy(update={"filler": "delete"}) if is_open and unit in LARGE else method

    def options(self, defaults: bool = True) -> dict[str, Any]:
        """A filler that was asked for is always among them, since the default depends on the unit."""
        return super().options(defaults) | self.model_dump(include={"filler"}, exclude_unset=True)

    def why_too_long(self, tokens: int) -> str | None:
        too_many = self.passes(tokens) * tokens > _MOST_MASKED
        return "its masks would take hours, or many gigabytes" if too_many else None

    def scores(
        self, engine: Engine, text: Features, values: np.ndarray, logits: np.ndarray, change: float = np.nan
    ) -> Scores:
        """Wrap scores that are differences between outputs, whose rounding starts in `logits`."""
        return Scores(values, engine.target.magnitude(text, logits, self.output), change)
