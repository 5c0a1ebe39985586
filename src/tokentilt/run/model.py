"""A model that is ready to be explained: what tells it from others, and where the work on it is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tokentilt import methods
from tokentilt.backends.base import Origin
from tokentilt.core.cells import Run
from tokentilt.core.documents import Document
from tokentilt.core.texts import Design
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.models.functions import source_of
from tokentilt.models.server import Server
from tokentilt.run.clock import Clock
from tokentilt.run.runner import Runner
from tokentilt.store.files import content_digest, digest, file_digest, own_digest
from tokentilt.store.recipes import ScoresRecipe, TextsRecipe

_OF_FILES = "files-"  # begins a digest of the files of weights, and not of the tensors in memory


@dataclass
class LoadedModel:
    engine: Engine
    name: str
    seed: int
    first_documents: Sequence[Document] = ()  # a few of the user's, on which it was tried
    options: dict[str, Any] = field(default_factory=dict)  # those given that move a score
    work_folder: Path | None = None  # `resuming` sets it. Without one, no work is stored

    @property
    def origin(self) -> Origin:
        """Where the model comes from: its files, or the user's code."""
        return self.engine.backend.origin

    def identity(self) -> dict[str, Any]:
        """Return digests of the model's files, code and options, which stored work must match.

        A user's code may depend on more than we can see, so equal digests do not prove equal outputs.
        """
        origin = self.origin
        seed = self.seed if origin.untrained else None  # an untrained head gets its weights from the seed
        reading = self._reading_settings()
        settings = {name: value for name, value in self.engine.settings().items() if name not in reading}
        return {
            "files": [content_digest(file, nested=False) for file in origin.files],
            "code": "" if origin.code is None else digest(self.name, source_of(origin.code)),
            "options": digest(settings, self.engine.backend.output_names, seed),
        }

    def _reading_settings(self) -> dict[str, Any]:
        """Return the settings that outdate stored scores, but not the stored replies behind them."""
        names = self.engine.backend.reading_settings
        return {name: value for name, value in self.engine.settings().items() if name in names}

    def weights_digest(self, is_stored: bool) -> str | None:
        """Return a digest of a network's weights, or None for a model whose weights we cannot see.

        Files from the Hub have their own digests. Any other weights are hashed only if the result
        `is_stored`, since that is slow.
        """
        files = self.origin.weight_files
        if files and all(map(own_digest, files)):
            return self._digest_of_files
        return (self._digest_of_tensors or self._digest_of_files) if is_stored else None

    def weights_digest_like(self, other: str) -> str | None:
        """Return the digest of the weights that can be compared with `other`, or None if there is none."""
        return self._digest_of_files if other.startswith(_OF_FILES) else self._digest_of_tensors

    @cached_property
    def _digest_of_files(self) -> str | None:
        digests = [own_digest(file) or file_digest(file) for file in self.origin.weight_files]
        return _OF_FILES + digest(digests) if digests else None

    @cached_property
    def _digest_of_tensors(self) -> str | None:
        return self.engine.backend.weights_digest()

    def code_digest(self) -> str | None:
        """Return a digest of the user's function and of its file, or None for any other model."""
        if self.origin.code is None:
            return None
        files = [content_digest(file) for file in self.origin.files[:1]]
        return digest(files, self.name, source_of(self.origin.code))

    @property
    def server(self) -> Server | None:
        return self.engine.backend.server

    @property
    def may_change(self) -> bool:
        """Whether the outputs can change while the identity stays the same, as a server's or a function's."""
        return self.engine.backend.may_change

    @property
    def title(self) -> str:
        """The model's name for messages and reports, with its server's address or its function's file."""
        if self.server:
            return f"{self.server.name} at {self.server.address}"
        if self.origin.code is None:
            return self.name
        if self.origin.is_named:  # the function was given as "file.py:name", and not as an object
            return f"{self.origin.files[0].name}:{self.name}"
        return f"your model {self.name}"

    @property
    def revision(self) -> str | None:
        """The commit hash of a model from the Hugging Face Hub, or None for any other model."""
        files = self.origin.files
        if files and files[0].parent.name == "snapshots":  # the Hub's cache keeps it in snapshots/<commit>
            return files[0].name
        return None

    def runner(
        self,
        documents: Sequence[Document],
        chosen: Mapping[str, Method],
        dataset: str = "data",
        design: Design = "natural",
        reruns: int = 0,
        drawn_from: Sequence[Document] | None = None,
    ) -> Runner:
        """Return a `Runner` that explains `documents` with the `chosen` methods on this model.

        If the model has a work folder, each method's scores are saved there under the key of their recipe.
        Methods that sample explain the first `reruns` documents twice.

        If `documents` are a sample, `drawn_from` is the whole collection. The key then depends on that, so a
        later run with a larger sample reuses the saved scores.
        """
        folders = {}
        if self.work_folder:
            reading = self._reading_settings()
            content = digest(documents if drawn_from is None else drawn_from)
            data = TextsRecipe(
                content=content, seed=self.seed, design=design, is_sampled=drawn_from is not None
            )
            for name, method in chosen.items():
                key = self._scores_recipe(data, method, reruns).key
                folders[name] = self.work_folder / name / (digest(key, reading) if reading else key)
        run = Run(dataset, self.name, self.seed)
        return Runner(lambda: self.engine, documents, chosen, run, design, reruns, folders)

    def _scores_recipe(self, texts: TextsRecipe, method: Method, reruns: int) -> ScoresRecipe:
        """Return the recipe of a method's scores: the settings and inputs that they depend on.

        The model is left out, since its identity is already in the name of the work folder.
        """
        return ScoresRecipe(
            texts=texts,
            model=None,
            method=methods.recipe(method, self.engine.unit),
            unit=self.engine.unit,
            foil=self.engine.request.foil,
            stability=reruns if method.sampling else None,
            takes_strings=self.engine.backend.takes_strings,
            generates=self.engine.target.generates,
        )

    def clock(self, minutes: float | None, *plan: Any) -> Clock:
        """Return a `Clock` with a budget of `minutes`, or with no limit if that is None.

        `plan` is any values that decide which steps the run takes, beside the seed and the foil. If the work
        folder has the clock of an earlier run with the same plan, the new clock resumes from it.
        """
        foil = self.engine.request.foil
        key = digest(self.seed, *plan, foil) if foil else digest(self.seed, *plan)
        file = self.work_folder / f"clock-{key}.json" if self.work_folder else None
        return Clock(minutes, file, self.server)
