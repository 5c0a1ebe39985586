"""An audit's advice as a `methods` argument, which brings along the options that the audit had."""

from collections.abc import Mapping
from typing import Any

from tokentilt.config.question import excluded_by
from tokentilt.config.serving import ACCESS
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note, ShowNote
from tokentilt.core.outcomes import FUNCTION
from tokentilt.run.model import LoadedModel
from tokentilt.run.record import identity_of
from tokentilt.store.metadata import RunMetadata
from tokentilt.store.records import ModelIdentity

_OF_ONE_SERVER = {"base_url", *ACCESS}  # texts and API keys go only where the user says
_OF_ONE_FILE = {"support", "turn"}
_OF_ONE_MODEL = {"revision", "base_revision"}


class Advised(dict[str, Any]):
    """The methods that an audit advised, by name."""

    def __init__(self, methods: Mapping[str, Any], options: dict[str, Any], metadata: RunMetadata) -> None:
        """Hold the advised `methods`, the audit's `options`, and what its `metadata` says of the model."""
        super().__init__(methods)
        self.options = options
        self.model_name = metadata.model.partition("@")[0]
        self.audited = metadata.record
        self.source = "The audit"  # what messages call it

    def options_to_add(self, model: Any, given: dict[str, Any]) -> dict[str, Any]:
        """Return the audit's options that a new run of `model` takes over, beside those `given` by the user.

        An option is left out if the user gave it, or gave one that conflicts with it. So is one that belongs
        to the audit's server or file, or to its model if this is another.
        """
        left_out = {*given, *excluded_by(given), *_OF_ONE_SERVER, *_OF_ONE_FILE}
        if model != self.model_name:
            left_out |= _OF_ONE_MODEL
        if given.get("unit") not in (None, self.options.get("unit")):
            left_out.add("windows")  # the audit chose it for another unit
        added = {key: value for key, value in self.options.items() if key not in left_out}
        if added.get("outcome", "").startswith(FUNCTION):
            raise InputError(
                f"{self.source} read the replies with {added['outcome']}, and holds only its name. "
                "Give the `outcome` yourself."
            )
        return added

    def check(self, model: LoadedModel, show_note: ShowNote) -> None:
        """Show a note if `model` is not the model on which the audit advised these methods."""
        if self.audited is None:
            return
        weights = model.weights_digest_like(self.audited.weights) if self.audited.weights else None
        differs_in = _difference(self.audited, identity_of(model, weights))
        if differs_in:
            audited = self.audited.model
            show_note(Note("other_model_audited", folder=self.source, model=audited, differs_in=differs_in))


def with_audited_options(methods: Any, model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options `given` for a call, with those of the audit added if `methods` is its advice."""
    options = dict(given)
    return methods.options_to_add(model, options) | options if isinstance(methods, Advised) else options


def _difference(audited: ModelIdentity, current: ModelIdentity) -> str | None:
    """Return what differs between two models: "weights", "code" or "name"; or None if nothing does.

    Only the best evidence that both have is compared: their weights, or else their code, or else their names.
    """
    if audited.weights and current.weights:
        return "weights" if audited.weights != current.weights else None
    if audited.code and current.code:
        return "code" if audited.code != current.code else None
    return "name" if audited.model != current.model else None
