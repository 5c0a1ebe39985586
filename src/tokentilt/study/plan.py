"""A study that has been read and checked: its grid, its files, and the recipe of each."""

from contextvars import copy_context
from pathlib import Path
from typing import Any, Self

from tokentilt.config.fields import MAY_BE_MADE, Download
from tokentilt.config.study import Study
from tokentilt.study import checks, sources
from tokentilt.study.grid import Grid
from tokentilt.study.machine import local_gpus
from tokentilt.study.recipes import Recipes


class Plan(Grid):
    """The study that `config` holds, whose paths start at the folder of `file`.

    `digests` are those of its files, where the run's main process has read them already. In a module, those
    files need not be there yet.
    """

    def __init__(
        self, config: Any, file: Path, digests: dict[str, str] | None = None, is_module: bool = False
    ) -> None:
        """Parse and check a study's `config`, whose relative paths start at the folder of its `file`.

        `digests` has the digests of the study's input files by path, if the main process has computed them
        already. `is_module` says that the study is a Snakemake module within a user's own workflow.
        """
        self.config = config
        self.file = file.absolute()
        self.is_module = is_module
        # A module's input files may be missing, since the user's rules may make them later. The context
        # variable tells the validators so, and is set in a copied context so that it does not outlive the
        # parse.
        parse_context = copy_context()
        parse_context.run(MAY_BE_MADE.set, is_module)
        super().__init__(parse_context.run(Study.parse, config, context=self.file.parent), self.file.parent)
        checks.check(self)
        self._digests = digests or {}
        self.recipes = Recipes(self, self._digests)

    def to_hand_on(self) -> dict[str, Any]:
        """Return this plan as JSON data, from which a job in another process rebuilds it with `handed_on`."""
        digests = dict(self._digests)
        # In a Snakemake module, the user's rules may make the data during the run. So the digests of the data
        # files are dropped, and each job computes them again.
        if self.is_module:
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
        """Rebuild a plan from the JSON data that `to_hand_on` returned, usually in another process."""
        return cls(study["config"], Path(study["file"]), study["digests"], study.get("is_module", False))

    def uses_gpus(self, on_cluster: bool) -> bool:
        """Return whether the jobs that load a model run it on a GPU."""
        device = self.study.compute.device
        return device == "cuda" or (device == "auto" and (on_cluster or bool(local_gpus())))

    def locate(self, file: Path | Download) -> Path:
        """Return the local path of an input file. For a URL, that is where the study downloads it to."""
        return self.study.results / sources.download_file(file) if isinstance(file, Download) else file

    def checkpoint_file(self, model: str, seed: int | None = None) -> str | None:
        """Return the relative path of the JSON file that says where a model's Hub checkpoint was downloaded.

        Return None if nothing of the model comes from the Hugging Face Hub. `seed` is as for `model`.
        """
        return sources.checkpoint_file(self.model(model, seed))
