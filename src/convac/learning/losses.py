"""Training losses: functions of the scores, the labels and the samples' weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

from torch import Tensor
from torch.nn import functional

Loss = Callable[[Any, Tensor, Tensor], Tensor]
"""From a model's output, (batch,) labels and weights that average one, to a number."""


@final
@dataclass(frozen=True)
class HybridLoss:
    """The cross-entropy of softmax(scores / temperature), minus `generative` times log p(x | y).

    With one output the cross-entropy is zero, so `generative=1` is maximum likelihood.
    """

    temperature: float = 1.0
    generative: float = 0.0

    def __call__(self, scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        gains = (scores / self.temperature).log_softmax(1)
        if self.generative:
            gains = gains + self.generative * scores
        return (functional.nll_loss(gains, labels, reduction="none") * weights).mean()
