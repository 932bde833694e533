"""What happened during training, for training curves."""

from dataclasses import dataclass, field
from typing import final


@final
@dataclass
class History:
    """One entry per check. The validation lists are empty if there was no validation data."""

    step: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    loss: list[float] = field(default_factory=list)
    """The mean training loss since the check before."""
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)

    @property
    def checks_since_best(self) -> int:
        """How many checks ago the validation loss was lowest."""
        losses = self.validation_loss
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0
