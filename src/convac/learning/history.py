"""What happened during training, for training curves."""

from dataclasses import dataclass, field
from typing import final

from convac.structure.drawn import Drawn


@final
@dataclass(repr=False)
class History(Drawn):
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

    def __repr__(self) -> str:
        if not self.step:
            return "History(no steps)"
        latest = {"loss": self.loss, "validation accuracy": self.validation_accuracy}
        figures = "".join(f", {name} {each[-1]:.4g}" for name, each in latest.items() if each)
        return f"History({self.step[-1]:,} steps{figures})"
