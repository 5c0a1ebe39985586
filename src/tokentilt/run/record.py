"""What a result says of its making: digests of the model and of the data, the options and the budget."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokentilt.core.documents import Document
from tokentilt.core.progress import Show
from tokentilt.run.model import LoadedModel
from tokentilt.store.files import digest

Record = dict[str, Any]


class Advised(dict[str, Any]):
    """A `methods` argument that a command took from an audit, with the record of that audit's model."""

    def __init__(self, methods: Mapping[str, Any], source: str, record: Record | None) -> None:
        super().__init__(methods)
        self.source, self.record = source, record

    def check(self, model: LoadedModel, note: Show) -> None:
        """Weights tell networks apart, whatever their names. Other models show only their code, or a name."""
        if not (audited := self.record):
            return
        now = of_model(model)
        if audited["weights"] and now["weights"]:
            difference = "other weights" * (audited["weights"] != now["weights"])
        elif audited["code"] and now["code"]:
            difference = "other code" * (audited["code"] != now["code"])
        else:
            difference = "another name" * (audited["model"] != now["model"])
        if difference:
            note(
                f"{self.source} audited another model: {audited['model']}, with {difference}. Its advice may "
                "not hold for this one, so audit this one too."
            )


def of_model(model: LoadedModel) -> Record:
    weights, code = model.weights_digest, model.code_digest()
    return {"model": model.title, "revision": model.revision, "weights": weights, "code": code}


def record_of(model: LoadedModel, texts: Sequence[Document], **budget: Any) -> Record:
    """The data's digest is of the texts, their fields and their labels, however they were saved."""
    data = digest([(text.segments, text.parts[0].passages, text.fields, text.label) for text in texts])
    if model.server:
        budget["max_requests"] = model.server.options.max_requests
    made = {"data": data, "texts": len(texts), "seed": model.seed, "options": model.options, "budget": budget}
    return of_model(model) | made
