"""Choose how to run a plan: fused kernels where they apply, and the exact walk elsewhere."""

from typing import Any, final

import torch
from torch import Tensor

from convac.engine.cpu.runner import Runner
from convac.engine.exact import exact_scores
from convac.engine.leaves import Leaves, check_shapes, select_samples
from convac.engine.parameters import Parameters
from convac.structure.plan import Plan


@final
class Engine:
    """Runs one plan, and keeps what it has compiled for it.

    Attributes:
        fused_samples: How many samples the fused kernels have scored.
        exact_samples: How many the exact walk has, because the kernels doubted them or do not apply.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.fused_samples = self.exact_samples = 0
        only_products = all(kind == "product" for level in plan.levels for kind in level.pools)
        fusable = not plan.multiplies or (only_products and plan.activation == "linear")
        self.cpu = Runner(plan) if fusable else None

    def __call__(self, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor]:
        """Return the sign of h and the scores, as `exact_scores` does."""
        batch, runner = len(leaves.patches), self._runner(parameters, leaves)
        if runner is None or not batch:
            self.exact_samples += batch
            return exact_scores(self.plan, parameters, leaves)
        parameters.check_shapes(self.plan)
        check_shapes(leaves, self.plan)
        signs, scores, doubts = runner(parameters, leaves)
        if not self.plan.multiplies:
            signs, scores = signs.float(), scores.float()
        if doubts:
            return self._settle(parameters, leaves, signs, scores)
        self.fused_samples += batch
        return signs, scores

    def _runner(self, parameters: Parameters, leaves: Leaves) -> Runner | None:
        tensors = (parameters.vector, parameters.bias, *leaves[1:])
        floats = [each for each in tensors if each is not None and each.is_floating_point()]
        if all(each.dtype == torch.float32 for each in floats):
            return self.cpu if all(each.is_cpu for each in (leaves.patches, *floats)) else None
        return None

    def _settle(
        self, parameters: Parameters, leaves: Leaves, signs: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Replace the samples that the kernels doubted, which hold NaN, by the exact walk's."""
        doubted = scores.isnan().any(1)
        exact = exact_scores(self.plan, parameters, select_samples(leaves, doubted))
        self.exact_samples += len(exact[0])
        if scores.requires_grad:  # a doubted sample would spoil the gradient sums of its tile
            fused = self(parameters, select_samples(leaves, ~doubted))
        else:
            fused = signs[~doubted], scores[~doubted]
            self.fused_samples += len(fused[0])
        order = doubted.argsort(stable=True).argsort()
        return torch.cat([fused[0], exact[0]])[order], torch.cat([fused[1], exact[1]])[order]

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.plan,)
