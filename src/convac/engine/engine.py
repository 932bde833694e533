"""Choose how to run a plan: fused kernels where they apply, and the exact walk elsewhere."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

import torch
from torch import Tensor

from convac.engine import handles
from convac.engine.cuda.support import takes_kernels
from convac.engine.exact import exact_scores
from convac.engine.leaves import Leaves, check_shapes, select_samples
from convac.engine.parameters import Parameters
from convac.engine.postponing import do_without_kernels
from convac.engine.transforms import is_transformed
from convac.structure.plan import Plan

if TYPE_CHECKING:
    from convac.engine.cpu.evidence import Evidence

_WALK_LEVEL, _WALK_PRODUCT = 1e-3, 1e-9
"""About the seconds that the exact walk takes for each level, and for each multiply-add."""
Kernels = Callable[[Parameters, Leaves], tuple[Tensor, Tensor, bool]]


@final
class Engine:
    """Runs one plan, and keeps what it has compiled for it.

    Attributes:
        fused_samples: How many samples the fused kernels have scored.
        exact_samples: How many the exact walk has, as a fallback, or where no kernel applies.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.fused_samples = self.exact_samples = 0
        only_products = all(kind == "product" for level in plan.levels for kind in level.pools)
        self.is_fusable = not plan.multiplies or (only_products and plan.activation == "linear")
        self.handle = handles.register(self)

    @cached_property
    def cpu(self) -> Kernels | None:
        from convac.engine.cpu.runner import Runner

        return Runner(self.plan) if self.is_fusable else None

    @cached_property
    def cuda(self) -> Kernels | None:
        """Plain floats and overlaps have no kernels on a GPU: their walk is batched products."""
        if not (self.is_fusable and self.plan.multiplies and self.plan.is_decomposable):
            return None
        from convac.engine.cuda.runner import CudaRunner

        return CudaRunner(self.plan)

    def __call__(self, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor]:
        """Return the sign of h and the scores, as `exact_scores` does."""
        if torch.compiler.is_compiling():
            from convac.engine.operators import opaque_scores  # registering them is slow

            return opaque_scores(self.handle, self.plan, parameters, leaves)
        batch, runner = leaves.patches.shape[0], self._runner(parameters, leaves)
        if runner is None or not batch:
            self.exact_samples += batch
            return exact_scores(self.plan, parameters, leaves)
        parameters.check_shapes(self.plan)
        check_shapes(leaves, self.plan)
        signs, scores, needs_fallback = runner(parameters, leaves)
        if not self.plan.multiplies:
            signs, scores = signs.float(), scores.float()
        if needs_fallback:
            return self._with_fallback(parameters, leaves, signs, scores)
        self.fused_samples += batch
        return signs, scores

    def evidence(
        self, parameters: Parameters, leaves: Leaves, draws: bool = False, blanks: int | None = None
    ) -> "Evidence | None":
        """Run a density forward for questions about its gaps; None unless the CPU kernels can.

        With `draws` the pass keeps what sampling needs, rather than what posteriors do. `blanks`
        says that `leaves` is one input of gaps alone, which stands for so many.
        """
        if (runner := self._runner(parameters, leaves)) is None:
            return None
        from convac.engine.cpu.evidence import Evidence
        from convac.engine.cpu.runner import Runner

        if not (isinstance(runner, Runner) and len(leaves.patches)):
            return None
        parameters.check_shapes(self.plan)
        check_shapes(leaves, self.plan)
        evidence = Evidence(runner, parameters, leaves, draws, blanks)
        if evidence.needs_fallback:
            return None
        self.fused_samples += len(evidence.scores)
        return evidence

    def evidence_chunk(self, patch_size: int, draws: bool) -> int:
        """Return how many samples `evidence` should take at once."""
        from convac.engine.cpu.evidence import samples_at_once
        from convac.engine.cpu.runner import Runner

        return samples_at_once(self.cpu, patch_size, draws) if isinstance(self.cpu, Runner) else 1

    def _runner(self, parameters: Parameters, leaves: Leaves) -> Kernels | None:
        device, is_plain = leaves.patches.device, not is_transformed(leaves.patches)
        for each in parameters.vector, parameters.bias, *leaves[1:]:
            if each is None or not (dtype := each.dtype).is_floating_point:
                continue
            if each.device != device:
                raise ValueError(
                    f"the inputs are on {device} and the model is on {each.device}: "
                    "move one to the other with .to()"
                )
            is_plain = is_plain and dtype == torch.float32 and not is_transformed(each)
        if not is_plain:
            return None
        if leaves.patches.is_cuda and takes_kernels(device):
            return self.cuda
        if not leaves.patches.is_cpu or do_without_kernels(lambda: self._seconds(leaves)):
            return None
        return self.cpu

    def _seconds(self, leaves: Leaves) -> float:
        """Estimate how long the exact walk takes."""
        products = len(leaves.patches) * self.plan.multiply_adds
        return _WALK_LEVEL * len(self.plan.levels) + _WALK_PRODUCT * products

    def _with_fallback(
        self, parameters: Parameters, leaves: Leaves, signs: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Score by the exact walk the samples for which the kernels returned NaN."""
        falls_back = scores.isnan().any(1)
        exact = exact_scores(self.plan, parameters, select_samples(leaves, falls_back))
        self.exact_samples += len(exact[0])
        if scores.requires_grad:  # a NaN sample would spoil the gradient sums of its tile
            fused = self(parameters, select_samples(leaves, ~falls_back))
        else:
            fused = signs[~falls_back], scores[~falls_back]
            self.fused_samples += len(fused[0])
        order = falls_back.argsort(stable=True).argsort()
        return torch.cat([fused[0], exact[0]])[order], torch.cat([fused[1], exact[1]])[order]

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.plan,)
