"""A model that is ready to be explained: what tells it from others, and where the work on it is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tokentilt import methods
from tokentilt.core.cells import Run
from tokentilt.core.documents import Document
from tokentilt.core.texts import Design
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.models.functions import source_of
from tokentilt.models.server import Server
from tokentilt.run.clock import Clock
from tokentilt.run.runner import Runner
from tokentilt.store.files import content_digest, digest
from tokentilt.store.recipes import ScoresRecipe, TextsRecipe


@dataclass
class LoadedModel:
    engine: Engine
    name: str
    seed: int
    first_texts: Sequence[Document] = ()  # a few of the user's, on which it was tried
    untrained: bool = False  # known to be so, and not only guessed
    sources: list[Path] = field(default_factory=list)  # the files and folders that it was loaded from
    is_named: bool = True  # False for an object in memory, which no later process can recognise
    made_by_code: Any = None  # the user's function, or the network that their file builds
    options: dict[str, Any] = field(default_factory=dict)  # those given that move a score
    looks_untrained: bool = False  # the weights of its head are spread as new ones are
    work_folder: Path | None = None  # `resuming` sets it. Without one, all work stays in memory

    def identity(self) -> dict[str, Any]:
        """All that we can see to decide its answers. The user's code may hide more."""
        task, code = self.engine.task, self.made_by_code
        return {
            "files": [content_digest(source, nested=False) for source in self.sources],
            "code": "" if code is None else digest(self.name, source_of(code)),
            "options": digest(self.engine.settings(), task.classes, self.seed if self.untrained else None),
        }

    @cached_property
    def weights_digest(self) -> str | None:
        """It reads every weight, and both --like and the record need it."""
        return self.engine.task.weights_digest()

    def code_digest(self) -> str | None:
        """Of the user's function, and of the file that it was taken from."""
        if self.made_by_code is None:
            return None
        files = [content_digest(source) for source in self.sources[:1]]
        return digest(files, self.name, source_of(self.made_by_code))

    @property
    def server(self) -> Server | None:
        return self.engine.task.server

    @property
    def may_change(self) -> bool:
        """Whether it can come to answer otherwise, with no change that we can see."""
        return self.made_by_code is not None or self.server is not None

    @property
    def title(self) -> str:
        """For a reader, to whom the name of a function alone says little."""
        if self.server:
            return f"{self.server.name} at {self.server.address}"
        if self.made_by_code is None:
            return self.name
        return f"{self.sources[0].name}:{self.name}" if self.is_named else f"your model {self.name}"

    @property
    def revision(self) -> str | None:
        """The commit of a model from the Hub."""
        return self.sources[0].name if self.sources and self.sources[0].parent.name == "snapshots" else None

    def runner(
        self,
        texts: Sequence[Document],
        chosen: Mapping[str, Method],
        dataset: str = "data",
        design: Design = "natural",
        reruns: int = 0,
        drawn_from: Sequence[Document] | None = None,
    ) -> Runner:
        """Where `texts` are a sample that a later run may extend, `drawn_from` is what stays the same."""
        folders = {}
        if self.work_folder:
            content = digest(texts if drawn_from is None else drawn_from)
            data = TextsRecipe(
                content=content, seed=self.seed, design=design, is_sampled=drawn_from is not None
            )
            for name, method in chosen.items():
                folders[name] = self.work_folder / name / self._scores_recipe(data, method, reruns).key
        run = Run(dataset, self.name, self.seed)
        return Runner(lambda: self.engine, texts, chosen, run, design, reruns, folders)

    def _scores_recipe(self, texts: TextsRecipe, method: Method, reruns: int) -> ScoresRecipe:
        """Return what decides a method's scores, beside the identity that names the work folder."""
        return ScoresRecipe(
            texts=texts,
            model=None,
            method=methods.recipe(method, self.engine.unit),
            unit=self.engine.unit,
            foil=self.engine.foil,
            stability=reruns if method.sampling else None,
            takes_strings=self.engine.task.deletes_from_string,
        )

    def clock(self, minutes: float | None, *plan: Any) -> Clock:
        """`plan` is all else that decides which steps a run takes."""
        key = digest(self.seed, *plan, *filter(None, [self.engine.foil]))
        file = self.work_folder and self.work_folder / f"clock-{key}.json"
        return Clock(minutes, file, self.server)
