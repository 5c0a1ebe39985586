"""A study that has been read and checked: its grid, its files, and the recipe of each."""

from contextvars import copy_context
from pathlib import Path
from typing import Any, Self

from tokentilt.config.fields import MAY_BE_MADE, Download
from tokentilt.config.study import Study
from tokentilt.study import checks, sources
from tokentilt.study.grid import Grid
from tokentilt.study.recipes import Recipes


class Plan(Grid):
    """The study that `config` holds, whose paths start at the folder of `file`.

    `digests` are those of its files, where the run's main process has read them already. In a module, those
    files need not be there yet.
    """

    def __init__(
        self, config: Any, file: Path, digests: dict[str, str] | None = None, is_module: bool = False
    ) -> None:
        self.config = config
        self.file = file.absolute()
        self.is_module = is_module
        reading = copy_context()
        reading.run(MAY_BE_MADE.set, is_module)
        super().__init__(reading.run(Study.parse, config, context=self.file.parent), self.file.parent)
        checks.check(self)
        self._digests = digests or {}
        self.recipes = Recipes(self, self._digests)

    def to_hand_on(self) -> dict[str, Any]:
        """Return what a job needs to make the same plan, as JSON."""
        digests = dict(self._digests)
        if self.is_module:  # its data may be made during the run, so each job digests that itself
            for settings in self.study.datasets.values():
                for file in sources.local_files(settings):
                    digests.pop(str(file), None)
        return {
            "file": str(self.file),
            "config": self.config,
            "digests": digests,
            "is_module": self.is_module,
        }

    @classmethod
    def handed_on(cls, study: dict[str, Any]) -> Self:
        """Return the plan that `to_hand_on` described."""
        return cls(study["config"], Path(study["file"]), study["digests"], study.get("is_module", False))

    def locate(self, file: Path | Download) -> Path:
        """Return where a file of the study lies, once it is downloaded if it is given by URL."""
        return self.study.results / sources.download_file(file) if isinstance(file, Download) else file

    def checkpoint_file(self, model: str) -> str | None:
        """Return the record of where a model's Hub checkpoint was downloaded to, if it has one."""
        return sources.checkpoint_file(self.model(model))
