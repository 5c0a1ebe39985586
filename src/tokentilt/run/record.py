"""What a result says of its making: digests of the model and of the data, the options and the budget."""

from collections.abc import Sequence
from typing import Any

from tokentilt.core.documents import Document
from tokentilt.run.model import LoadedModel
from tokentilt.store.files import digest
from tokentilt.store.records import Budget, ModelIdentity, Provenance


def identity_of(model: LoadedModel, weights: str | None) -> ModelIdentity:
    """Return a model's name and revision, and the digest of its code, with the given one of its `weights`."""
    return ModelIdentity(
        model=model.title, revision=model.revision, weights=weights, code=model.code_digest()
    )


def record_of_test(
    model: LoadedModel, documents: Sequence[Document], work_folder: object, **budget: Any
) -> Provenance:
    """Return the provenance of a result that may be saved later, such as an audit's.

    The weights may have changed by then. So they are hashed now, unless they are many and nothing is stored.
    """
    return record_of(model, documents, work_folder is not None or not model.origin.is_large, **budget)


def record_of(
    model: LoadedModel, documents: Sequence[Document], is_stored: bool, **budget: Any
) -> Provenance:
    """Return the provenance to store with a result: the model, a digest of the data, seed and options.

    `is_stored` says whether the result is written to files, and so is worth hashing weights for.
    `budget` has the run's `minutes` or `instances`, where it has such limits. The digest of the data depends
    on the documents' content, and not on the file format that they came in.
    """
    data = digest([(one.segments, one.parts[0].passages, one.fields, one.label) for one in documents])
    if model.server:
        budget["max_requests"] = model.server.options.max_requests
    return Provenance(
        **identity_of(model, model.weights_digest(is_stored)).model_dump(),
        data=data,
        texts=len(documents),
        seed=model.seed,
        options=model.options,
        budget=Budget(**budget),
    )
