"""What the training loop does with a batch: measure it, then update the model."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Protocol, final

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from convac.learning.losses import Loss
from convac.learning.recipe import Recipe


class Rule(Protocol):
    """An update rule. Its `repr` tells one run's checkpoint from another's."""

    state: list[Tensor]
    """What it carries from step to step, changed only in place."""

    def measure(self, x: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the loss, and what `update` needs. All are means over the batch."""

    def update(self, measured: list[Tensor], rate: float) -> None:
        """Change the model's parameters in place."""


@final
class Adam:
    """Follows the gradient of a loss. `rate_multipliers` scale some parameters' learning rate."""

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        recipe: Recipe,
        rate_multipliers: Mapping[Tensor, float] | None = None,
    ) -> None:
        self.model, self.loss, self.recipe = model, loss, recipe
        self.parameters: list[Tensor] = [p for p in model.parameters() if p.requires_grad]
        self.means = [torch.zeros_like(each) for each in self.parameters]
        self.squares = [torch.zeros_like(each) for each in self.parameters]
        self.counts = [torch.zeros((), device=each.device) for each in self.parameters]
        self.state = [*self.means, *self.squares, *self.counts]
        self.groups: dict[float, list[int]] = {}
        for number, parameter in enumerate(self.parameters):
            self.groups.setdefault((rate_multipliers or {}).get(parameter, 1.0), []).append(number)

    def measure(self, x: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        loss = self.loss(self.model(x), labels, weights)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return loss.detach(), [gradient.contiguous() for gradient in gradients]

    def update(self, measured: list[Tensor], rate: float) -> None:
        lists = self.parameters, measured, self.means, self.squares, self.counts
        for multiplier, group in self.groups.items():
            parameters, gradients, means, squares, counts = ([at[i] for i in group] for at in lists)
            adam(
                *(parameters, gradients, means, squares, [], counts),
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                beta1=self.recipe.betas[0],
                beta2=self.recipe.betas[1],
                lr=rate * multiplier,
                weight_decay=self.recipe.weight_decay,
                eps=self.recipe.eps,
                maximize=False,
            )

    def __repr__(self) -> str:
        return f"Adam({self.loss if is_dataclass(self.loss) else ''}, {self.groups})"
