"""The settings of one training run."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import final

from convac.structure.checks import integer, one_of

MAX_BATCH_SIZE = 2**20
_WARM_UP = 0.02
_USUAL_RATE = 0.03
"""It suits weights that are held as logarithms."""


def in_range(name: str, value: object, least: float = 0, below: float = math.inf) -> None:
    """Refuse a `value` that is not a real number from `least` up to, but not at, `below`."""
    if not isinstance(value, Real) or not least <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below:g}"
        raise ValueError(f"{name} must be a number of at least {least:g}{limit}, not {value!r}")


@final
@dataclass(frozen=True)
class Recipe:
    """The settings of a training run, for `train`, `train_em` or `train_blend`.

    Args:
        steps: The number of minibatches.
        batch_size: The samples in each.
        rate: The highest learning rate. By default 0.03, and for signed networks `signed_rate`.
        betas: Adam's decay rates.
        eps: Adam's epsilon, which keeps it from dividing by zero.
        schedule: How the rate changes: "cosine" rises briefly and then falls smoothly, "step" drops
            to a tenth after 80% of the steps, and "constant" stays.
        weight_decay: Shrinks parameters by this times the rate at each step.
        missing: Teaches the model to cope with gaps. Each sample has a share of its values hidden,
            drawn evenly from 0 up to this.
        checks: How many times to record the loss and validate.
        patience: Stop after this many checks without a better validation loss.
        time_budget: Seconds. The schedule shortens to fit, so the result depends on the machine.
    """

    steps: int = 1000
    batch_size: int = 64
    rate: float | None = None
    betas: tuple[float, float] = (0.9, 0.99)
    eps: float = 1e-8
    schedule: str = "cosine"
    weight_decay: float = 0.0
    missing: float = 0.0
    checks: int = 10
    patience: int | None = None
    time_budget: float | None = None

    def __post_init__(self) -> None:
        integer("steps", self.steps)
        integer("batch_size", self.batch_size, most=MAX_BATCH_SIZE)
        integer("checks", self.checks)
        in_range("rate", self.highest_rate)
        for name in ("eps", "weight_decay"):
            in_range(name, getattr(self, name))
        in_range("missing", self.missing, below=1)
        one_of("schedule", self.schedule, ("cosine", "step", "constant"))
        if self.patience is not None:
            integer("patience", self.patience)
        if self.time_budget is not None:
            in_range("time_budget", self.time_budget)

    @property
    def highest_rate(self) -> float:
        """The learning rate at its peak: `rate`, or 0.03 if that is None."""
        return _USUAL_RATE if self.rate is None else self.rate

    def rate_at(self, done: float) -> float:
        """Return the learning rate when a share `done` of the run lies behind.

        >>> Recipe(rate=1.0, schedule="step").rate_at(0.9)
        0.1
        """
        rate = self.highest_rate
        if self.schedule == "cosine":
            return rate * min(1, 0.1 + done / _WARM_UP) * (1 + math.cos(math.pi * done)) / 2
        return rate * (0.1 if self.schedule == "step" and done >= 0.8 else 1)
