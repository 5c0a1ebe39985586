"""Which datasets are shuffle probes, and which models are twins."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tokentilt.core.texts import PROBE, SHUFFLED, TWIN


@dataclass(frozen=True)
class Roles:
    probes: dict[str, str] = field(default_factory=dict)  # each probe, and the dataset that it shuffles
    twins: dict[str, str] = field(default_factory=dict)  # each twin, and the model that sees word order

    @classmethod
    def of(cls, about: Mapping[str, Any]) -> Self:
        """The roles that a result records."""
        return cls(**about.get("roles", {}))

    @classmethod
    def from_names(cls, designs: Mapping[str, str], models: Collection[str]) -> Self:
        """Format version 1 records no roles, and neither do bare rows: there, the names tell."""
        shuffled = [name for name, design in designs.items() if design in SHUFFLED]
        return cls(
            {name + PROBE: name for name in designs if name + PROBE in shuffled},
            {name + TWIN: name for name in models if name + TWIN in models},
        )

    def source_of(self, dataset: str) -> str:
        """The dataset that a probe shuffles; any other dataset is its own source."""
        return self.probes.get(dataset, dataset)

    def probe_of(self, dataset: str) -> str | None:
        return next((probe for probe, source in self.probes.items() if source == dataset), None)

    def twin_of(self, model: str) -> str | None:
        return next((twin for twin, source in self.twins.items() if source == model), None)
