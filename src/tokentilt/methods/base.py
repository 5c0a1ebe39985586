"""What a method is. Method modules import torch and their libraries only when they run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import ModelWrapValidatorHandler, PositiveInt, ValidationInfo, model_validator

from tokentilt.backends.base import Need
from tokentilt.core.errors import InputError
from tokentilt.core.importing import import_named
from tokentilt.core.method_names import check_name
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
_DEFAULT_PASSES = 200  # for a plug-in that does not state its cost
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
    repeats: ClassVar[int] = 0  # how often it runs each whole text again, where a model may be noisy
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
        """Return this method's score for each token, or None if it skips the text.

        A plug-in that wraps this method calls it from its own `explain`.
        """
        (result,) = self.explain_many(engine._engine, [text._as_features()], [rng])
        return None if result is None else as_scores(result).values

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        """Return the scores of each text. Built-in methods override it, so that texts share batches."""
        # Gradients and attention exist only for tokens, so their scores are summed into any larger unit.
        if self.needs in ("gradients", "attention"):
            return pooled(self._explain_each, "sum", engine, texts, rngs)
        return self._explain_each(engine, texts, rngs)

    def _explain_each(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        """Call `explain` on each text, with the objects that a plug-in gets."""
        plug_in_engine = PlugInEngine(engine)
        return [
            self.explain(plug_in_engine, PlugInText._of(text), rng)
            for text, rng in zip(texts, rngs, strict=True)
        ]

    def passes(self, tokens: int) -> float:
        """Return about how many forward passes a text of this length costs, for budgets and time limits."""
        return sum(inner.passes(tokens) for inner in self.wrapped_methods()) or _DEFAULT_PASSES

    def passes_if_rough(self, tokens: int) -> float:
        """Return `passes` for a model that is noisy or gives only verdicts, where a search needs more."""
        return self.passes(tokens)

    @property
    def declares_passes(self) -> bool:
        """Whether the method states its cost, by overriding `passes` or by wrapping other methods."""
        return type(self).passes is not Method.passes or bool(self.wrapped_methods())

    def why_too_long(self, tokens: int) -> str | None:
        """Return why the method refuses a text of this length, or None if it takes it."""
        for inner in self.wrapped_methods():
            if reason := inner.why_too_long(tokens):
                return reason
        return None

    def requirements(self) -> list[Need]:
        """Return what this method and those that it wraps need of a model, such as gradients or attention.

        The list is empty for a method that only hides tokens. An unknown value of `needs` is an error.
        """
        wrapped = [need for inner in self.wrapped_methods() for need in inner.requirements()]
        if self.needs and self.needs not in get_args(Need):
            raise InputError(
                f'{type(self).__name__} has needs = {self.needs!r}. Set it to "gradients" or "attention"; '
                "a method that uses both may name either."
            )
        return [self.needs, *wrapped] if self.needs else wrapped

    def why_not(self, lacks: Callable[[Need], str | None]) -> str | None:
        """Return why the method cannot run on a model, or None if it can.

        `lacks` takes one need, such as "gradients", and returns why the model cannot meet it, or None if it
        can.
        """
        for need in self.requirements():
            if reason := lacks(need):
                return reason
        return None

    def libraries(self) -> set[str]:
        """Return the modules that this method and those that it wraps take seconds to import."""
        wrapped = (name for inner in self.wrapped_methods() for name in inner.libraries())
        return {self._library, *wrapped} - {""}

    def shared_work(self) -> Hashable | None:
        """Return a key that is equal for methods which can share one computation, or else None."""
        return None

    def wrapped_methods(self) -> list[Method]:
        """Return the methods that this method wraps: those in its fields, also inside lists and mappings."""
        return [inner for name in type(self).model_fields for inner in _methods_in(getattr(self, name))]

    def for_unit(self, unit: str) -> Self:
        """Return this method with the methods that it wraps adapted to the unit, such as "sentence".

        Only sentences and larger units change anything: methods that mask by default then delete instead.
        """
        wrapping_fields = {name: value for name, value in self if _methods_in(value)}
        changed = _with_each_method(wrapping_fields, lambda inner: inner.for_unit(unit))
        return self.model_copy(update=changed) if changed and unit in LARGE else self

    def options(self, defaults: bool = True) -> dict[str, Any]:
        """Return the options that affect scores. If `defaults` is false, only those not at their default.

        A wrapped method appears as a mapping of its name and its own options. Options that only say where a
        method runs, such as `datasets`, are left out.
        """
        wrapped = {}
        for name in type(self).model_fields:
            value = getattr(self, name)
            if _methods_in(value):
                wrapped[name] = _with_each_method(value, lambda inner: _name_and_options(inner, defaults))
        plain = self.model_dump(mode="json", exclude=_SCOPE | set(wrapped), exclude_defaults=not defaults)
        if "method" in wrapped:  # among stored settings, this key is the wrapper's own name
            wrapped["wrapped_method"] = wrapped.pop("method")
        return plain | wrapped

    @model_validator(mode="wrap")
    @classmethod
    def _from_choice(
        cls, choice: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Any:
        """Build a method from any form in which a user may give it. pydantic calls this on all input.

        The forms are a name, a class, `{method: name, option: value}` and `{name: options}`. Anything else,
        such as the options of a known subclass, goes to pydantic's own `validate`. `info.context` is the
        folder in which a plug-in's file is looked for.
        """
        if isinstance(choice, str | type):
            return cls._from_name_or_class(choice, {}, info.context)
        if not isinstance(choice, Mapping):
            return validate(choice)
        if "method" in choice and "method" not in cls.model_fields:
            options = dict(choice)
            return cls._from_name_or_class(options.pop("method"), options, info.context)
        if cls is Method:
            name, given = next(iter(choice.items()), (None, None))
            if len(choice) != 1 or not isinstance(given or {}, Mapping):
                raise InputError("say which method this is, as in {method: occlusion}")
            return cls.model_validate({"method": name, **(given or {})}, context=info.context)
        # A wrapped method's default may be a name. pydantic does not validate defaults, so pass them in.
        return validate({**_defaults_of_wrapped(cls), **choice})

    @classmethod
    def _from_name_or_class(cls, kind: Any, options: Mapping[str, Any], folder: Path | None) -> Method:
        """Return an instance of the method `kind`, with these options.

        `kind` is a built-in method's name, a class, or an import path such as `file.py:Class`, whose file is
        looked for in `folder`.
        """
        if isinstance(kind, str):
            check_name(kind)
            kind = METHODS.get(kind) or import_named(kind, folder)
        if not (isinstance(kind, type) and issubclass(kind, cls)):
            base = "tokentilt.Method" if cls is Method else cls.__name__
            raise InputError(f"{kind!r} must be a subclass of {base}")
        return kind.model_validate(options, context=folder)

    @model_validator(mode="after")
    def _check_wrapped(self) -> Self:
        """Check that no wrapped method sets `instances`, `datasets` or `models`, which only the wrapper may.

        Also mark this method as `sampling` (its scores are random) if any method that it wraps is.
        """
        wrapped = self.wrapped_methods()
        if not wrapped:
            return self
        for key in sorted(_SCOPE):
            if any(getattr(inner, key) is not None for inner in wrapped):
                raise InputError(f"set `{key}` on this method, not on the one that it wraps")
        # This shadows the class's value, for this instance alone.
        vars(self).update(sampling=self.sampling or any(inner.sampling for inner in wrapped))
        return self


def algorithm(method: Method) -> str:
    """Return the method's built-in name, or a plug-in's class name, whatever the user calls it."""
    return next((name for name, kind in METHODS.items() if kind is type(method)), type(method).__name__)


def _defaults_of_wrapped(kind: type[Method]) -> dict[str, Any]:
    """Return the defaults of those fields of a method's class that hold wrapped methods, by field name.

    Fields with no default, an empty one or a default factory are left out.
    """
    defaults = {}
    for name, field in kind.model_fields.items():
        has_plain_default = not field.is_required() and not field.default_factory
        if _holds_methods(field.annotation) and has_plain_default and field.default:
            defaults[name] = field.default
    return defaults


def _holds_methods(annotation: Any) -> bool:
    """Return whether a type is a `Method`, or has one anywhere among its arguments."""
    if parts := get_args(annotation):
        return any(map(_holds_methods, parts))
    return isinstance(annotation, type) and issubclass(annotation, Method)


def _methods_in(value: Any) -> list[Method]:
    """Return the methods in a field's value, which may be one, or lists and mappings of them."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [inner for item in value for inner in _methods_in(item)]
    return [value] if isinstance(value, Method) else []


def import_libraries(method: Method) -> None:
    """Import the slow libraries of a method and of those that it wraps, before any text is timed."""
    if method._library:
        import_module(method._library)
    for inner in method.wrapped_methods():
        import_libraries(inner)


def _with_each_method(value: Any, change: Callable[[Method], Any]) -> Any:
    """Return a field's value with `change` applied to each method in it, at any depth."""
    if isinstance(value, Mapping):
        return {key: _with_each_method(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_each_method(item, change) for item in value]
    return change(value) if isinstance(value, Method) else value


def _name_and_options(wrapped: Method, defaults: bool) -> dict[str, Any]:
    """Return a wrapped method's name and settings, without the target, which is its wrapper's."""
    options = {key: option for key, option in wrapped.options(defaults).items() if key != "target"}
    return {"method": algorithm(wrapped), **options}


class OfTokens(Method):
    """A method that scores the tokens of each of the model's inputs, whatever the unit."""

    pooling: Pooling = "sum"
    """How a unit's tokens make its score. `sum` keeps completeness, and can favour long units."""

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        """Return the scores of each text's tokens. Each text is one input of the model."""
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

    # Whether a score is the difference of two outputs, and no average in which their rounding cancels.
    compares_single_outputs: ClassVar[bool] = False

    def for_unit(self, unit: str) -> Self:
        """Return the method for this unit. Sentences and larger units are deleted, unless `filler` is set."""
        method = super().for_unit(unit)
        has_default_filler = self.filler == "mask" and "filler" not in self.model_fields_set
        if has_default_filler and unit in LARGE:
            return method.model_copy(update={"filler": "delete"})
        return method

    def options(self, defaults: bool = True) -> dict[str, Any]:
        """Return the options that affect scores. If `defaults` is false, only those not at their default.

        A `filler` that the user set is always included, even "mask", since the default depends on the unit.
        """
        return super().options(defaults) | self.model_dump(include={"filler"}, exclude_unset=True)

    def why_too_long(self, tokens: int) -> str | None:
        """Return why a text of this many tokens is refused, or None if its masks are few and small enough."""
        too_many = self.passes(tokens) * tokens > _MOST_MASKED
        return "its masks would take hours, or many gigabytes" if too_many else None

    def scores(
        self, engine: Engine, text: Features, values: np.ndarray, logits: np.ndarray, change: float = np.nan
    ) -> Scores:
        """Wrap a text's score `values` as `Scores`, with what the checks need to judge them.

        `logits` are those of the unmasked text; their size tells how large rounding errors may be. `change`
        is what the values should add up to, or NaN if the method promises no such sum.

        If rounding could have made every one of the values, they are all 0, and the text has no ranking.
        """
        if self.compares_single_outputs and 0 < np.abs(values).max() <= engine.rounding(text, self.output):
            engine.evaluator.within_rounding.add(text.document.instance)
            values = np.zeros_like(values)
        return Scores(values, engine.target.magnitude(text, logits, self.output), change)
