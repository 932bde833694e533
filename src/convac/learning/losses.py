"""Training losses: functions of the scores, the labels and the samples' weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

from torch import Tensor

Loss = Callable[[Any, Tensor, Tensor], Tensor]
"""From a model's output, (batch,) labels and weights that average one, to a number."""


@final
@dataclass(frozen=True)
class HybridLoss:
    """The cross-entropy of softmax(scores / temperature), minus `generative` times log p(x | y).

    Scores are (batch, classes), or (batch, members, classes) with a weight for each member. With
    `log_prior`, they stay class-conditional however uneven the classes are. With one output the
    cross-entropy is zero, so `generative=1` is maximum likelihood.
    """

    temperature: float = 1.0
    generative: float = 0.0
    log_prior: Tensor | float = 0.0

    def __call__(self, scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        tempered = scores if self.temperature == 1 else scores / self.temperature
        gains = (tempered + self.log_prior).log_softmax(-1)
        if self.generative:
            gains = gains.add(scores, alpha=self.generative)
        index = labels.view(-1, *[1] * weights.ndim).expand(*weights.shape, 1)
        return -(gains.gather(-1, index) * weights[..., None]).mean()
