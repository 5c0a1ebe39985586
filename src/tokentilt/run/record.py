"""What a result says of its making: digests of the model and of the data, the options and the budget."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokentilt.core.documents import Document
from tokentilt.core.notes import Note, ShowNote
from tokentilt.run.model import LoadedModel
from tokentilt.store.files import digest
from tokentilt.store.records import Budget, ModelIdentity, Provenance


class Advised(dict[str, Any]):
    """A `methods` argument that a command took from the audit in `source`, which tested `audited`."""

    def __init__(self, methods: Mapping[str, Any], source: str, audited: ModelIdentity | None) -> None:
        super().__init__(methods)
        self.source = source
        self.audited = audited

    def check(self, model: LoadedModel, note: ShowNote) -> None:
        """Make a note if this is not the model that was audited."""
        if self.audited and (difference := _difference(self.audited, identity_of(model))):
            note(
                Note(
                    "other_model_audited", folder=self.source, model=self.audited.model, differs_in=difference
                )
            )


def _difference(audited: ModelIdentity, current: ModelIdentity) -> str | None:
    """Return what tells two models apart: "weights", "code" or "name". None means that they are the same.

    Weights tell networks apart, whatever their names. Other models show only their code, or a name.
    """
    if audited.weights and current.weights:
        return "weights" if audited.weights != current.weights else None
    if audited.code and current.code:
        return "code" if audited.code != current.code else None
    return "name" if audited.model != current.model else None


def identity_of(model: LoadedModel) -> ModelIdentity:
    """Return a model's name and revision, and the digests of its weights and of its code."""
    return ModelIdentity(
        model=model.title, revision=model.revision, weights=model.weights_digest, code=model.code_digest()
    )


def record_of(model: LoadedModel, texts: Sequence[Document], **budget: Any) -> Provenance:
    """Return what a run is made from. `budget` has those of `minutes` and `instances` that apply to it.

    The digest of the texts does not depend on how they were saved.
    """
    data = digest([(text.segments, text.parts[0].passages, text.fields, text.label) for text in texts])
    if model.server:
        budget["max_requests"] = model.server.options.max_requests
    return Provenance(
        **identity_of(model).model_dump(),
        data=data,
        texts=len(texts),
        seed=model.seed,
        options=model.options,
        budget=Budget(**budget),
    )
