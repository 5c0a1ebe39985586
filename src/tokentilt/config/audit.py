"""What a caller asks of `audit` and of `judge`, beside the model and the methods."""

from pydantic import PositiveFloat, PositiveInt

from tokentilt.config.study import Analysis
from tokentilt.core.settings import Settings

AUDIT_MINUTES = 8.0


class JudgeOptions(Settings):
    instances: PositiveInt


class AuditOptions(Settings):
    instances: PositiveInt | None = None
    minutes: PositiveFloat = AUDIT_MINUTES
    passes: PositiveInt | None = None
    analysis: Analysis = Analysis()
    swap: bool = False
    default_methods: bool = False  # whether the caller named none

    @property
    def limits(self) -> dict[str, float | None]:
        """The limit that applies, beside those that do not, as a result records them."""
        if self.passes and not self.instances:
            return {"minutes": None, "instances": None, "passes": self.passes}
        return {"minutes": None if self.instances else self.minutes, "instances": self.instances}
