"""One plan on the Triton kernels, as a PyTorch autograd operator."""

from typing import Any, final

import torch
from torch import Tensor

from convac.engine.cuda.graphs import Graphs, Results
from convac.engine.cuda.passes import Passes
from convac.engine.cuda.program import compile_plan
from convac.engine.exact import exact_gradients
from convac.engine.leaves import Leaves
from convac.engine.parameters import Parameters
from convac.engine.transforms import needs_exact_gradients
from convac.structure.plan import Plan

_CHUNK_VALUES = 2**27
"""Inference takes as many samples at a time as keep the stored values about this few."""
_GRAPHED_MULTIPLY_ADDS = 2**33
"""Below about this much work, launching the kernels should take longer than running them."""


@final
class CudaRunner:
    """Holds what is compiled for a plan that pools by product alone."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.program = compile_plan(plan)
        self.multiply_adds = plan.multiply_adds
        self.by_device: dict[torch.device, Passes] = {}
        self.graphs = Graphs()

    def __call__(self, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor, bool]:
        """Return the signs, the scores, and whether any score is NaN to ask for the exact walk."""
        vector, kind, _ = parameters
        wanted = tuple(torch.is_grad_enabled() and t.requires_grad for t in (vector, *leaves))
        step = len(leaves.patches) if any(wanted) else self._chunk()
        apply: Any = _Operator.apply
        chunks = [
            apply(self, kind, type(leaves), wanted, vector, patches, *leaves[1:])
            for patches in leaves.patches.split(step)
        ]
        signs, scores = (torch.cat(parts) for parts in zip(*chunks, strict=True))
        return signs, scores, bool(scores.isnan().any())

    def passes(self, device: torch.device) -> Passes:
        if device not in self.by_device:
            self.by_device[device] = Passes(self.program, device)
        return self.by_device[device]

    def is_small(self, patches: Tensor) -> bool:
        """Whether to run a batch as a CUDA graph, which holds on to the memory of its pass."""
        quick = len(patches) * self.multiply_adds <= _GRAPHED_MULTIPLY_ADDS
        return patches.is_cuda and quick and len(patches) <= self._chunk() // 4

    def _chunk(self) -> int:
        return max(1, _CHUNK_VALUES // (64 * self.program.stored_rows)) * 64


class _Operator(torch.autograd.Function):
    """The kernels under autograd. A CUDA graph keeps no values, so its backward reruns forward."""

    @staticmethod
    def forward(
        context: Any,
        runner: CudaRunner,
        kind: str,
        family: Any,
        wanted: tuple[bool, ...],
        *tensors: Tensor,
    ) -> tuple[Any, ...]:
        passes = runner.passes(tensors[0].device)
        context.state, context.tape = (runner, passes, kind, family, wanted), None

        def scored(vector: Tensor, *leaves: Tensor) -> Results:
            return passes.forward(vector, kind, family(*leaves), wanted)[:2]

        with torch.cuda.device_of(tensors[0]):
            if runner.is_small(tensors[1]):
                signs, scores = runner.graphs(("forward", kind, family, wanted), scored, *tensors)
            else:
                leaves = family(*tensors[1:])
                signs, scores, context.tape = passes.forward(tensors[0], kind, leaves, wanted)
        context.save_for_backward(*tensors)
        context.mark_non_differentiable(signs)
        return signs, scores

    @staticmethod
    def backward(context: Any, _: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        runner, passes, kind, family, wanted = context.state
        tensors, tape, context.tape = context.saved_tensors, context.tape, None

        def gradients(incoming: Tensor, vector: Tensor, *parts: Tensor) -> Results:
            leaves = family(*parts)
            kept = tape or passes.forward(vector, kind, leaves, wanted)[2]
            found: Results = passes.backward(kept, leaves, wanted, incoming)
            return found

        with torch.cuda.device_of(incoming):
            if needs_exact_gradients(incoming):
                parameters, leaves = Parameters(tensors[0], kind), family(*tensors[1:])
                by_vector, _, *rest = exact_gradients(runner.plan, parameters, leaves, incoming)
                found: Results = [by_vector, *rest]
            elif runner.is_small(tensors[1]):
                key = "backward", kind, family, wanted
                found = runner.graphs(key, gradients, incoming, *tensors)
            else:
                found = gradients(incoming, *tensors)
        return None, None, None, None, *found
