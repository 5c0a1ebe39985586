"""Which datasets are shuffled controls, and which models are order-blind controls or kept checkpoints."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

from tokentilt.core.texts import PROBE, SHUFFLED, STEP, TWIN


@dataclass(frozen=True)
class Roles:
    """The controls of a run. The names of the fields are those that results store."""

    probes: dict[str, str] = field(default_factory=dict)  # each shuffled control, and its source dataset
    twins: dict[str, str] = field(default_factory=dict)  # each order-blind model, and the one that sees order
    steps: dict[str, int] = field(
        default_factory=dict
    )  # each checkpoint kept during a training, and its step

    @classmethod
    def from_names(cls, designs: Mapping[str, str], models: Collection[str]) -> Self:
        """Infer which datasets and models are controls from their names, for data with no stored roles.

        `designs` maps each dataset's name to its design. `x-shuffled` is the shuffled control of dataset `x`
        if its design is a shuffled one. `m-blind` is the order-blind twin of model `m`.
        """
        shuffled = [name for name, design in designs.items() if design in SHUFFLED]
        return cls(
            probes={name + PROBE: name for name in designs if name + PROBE in shuffled},
            twins={name + TWIN: name for name in models if name + TWIN in models},
        )

    def source_of(self, dataset: str) -> str:
        """Return the dataset that a control shuffles. Any other dataset is its own source."""
        return self.probes.get(dataset, dataset)

    def trained_to_end(self, model: str) -> str:
        """Return the model in whose training a checkpoint was kept. Any other model is returned itself."""
        return model.rpartition(STEP)[0] if model in self.steps else model

    def shuffled_control_of(self, dataset: str) -> str | None:
        """Return the dataset that has the same texts in random order, if there is one."""
        return next((control for control, source in self.probes.items() if source == dataset), None)

    def order_blind_control_of(self, model: str) -> str | None:
        """Return the model that was trained alike but cannot see word order, if there is one."""
        return next((control for control, source in self.twins.items() if source == model), None)
