"""From a request to a model that is ready to be explained."""

import re
from collections.abc import Sequence

from tokentilt.backends.base import FIRST_TEXTS
from tokentilt.backends.catalogue import open_backend
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.run.model import LoadedModel


def open_model(
    request: ModelRequest, documents: Sequence[Document], explains_prediction: bool = True
) -> LoadedModel:
    """Open the requested model, check it on the first few documents, and return it with its engine.

    `explains_prediction` is False if the user chose the classes to explain, whichever the model predicts. A
    server is sent nothing yet: `resuming` tries it, once it knows how many requests are left.
    """
    backend = open_backend(request, [request.as_asked(document) for document in documents])
    engine = Engine(backend, request)
    first_documents = documents[:FIRST_TEXTS]
    with engine.evaluator.single_replies():
        backend.check(engine.by_token.read(first_documents), engine.backend_outputs, explains_prediction)
    engine.target.check(None)  # check the target's options, such as the foil, with no class chosen yet
    name = re.sub(r"[^\w.+-]+", "-", backend.origin.name).strip(".-") or "model"  # it names files
    return LoadedModel(engine, name, request.seed, first_documents, request.scoring_options())
