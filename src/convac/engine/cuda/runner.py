"""One plan on the Triton kernels, as a PyTorch autograd operator."""

from typing import Any, final

import torch
from torch import Tensor

from convac.engine.cuda.graphs import Replays
from convac.engine.cuda.passes import DevicePass
from convac.engine.cuda.program import compile_plan
from convac.engine.cuda.tiles import BATCH_MULTIPLE, DeviceTables
from convac.engine.exact import exact_gradients
from convac.engine.leaves import Leaves
from convac.engine.parameters import Parameters
from convac.engine.transforms import needs_exact_gradients
from convac.structure.plan import Plan

_CHUNK_VALUES = 2**27
"""Inference takes as many samples at a time as keep the stored values about this few."""
_GRAPHED_MULTIPLY_ADDS = 2**33
"""Below about this much work, launching the kernels takes longer than running them."""
_GRAPHED_VALUES = 2**25


@final
class CudaRunner:
    """Holds what is compiled for a plan that pools by product alone."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.program = compile_plan(plan)
        self.multiply_adds = plan.multiply_adds
        self.tables: dict[tuple[str, torch.device], DeviceTables] = {}
        self.replays = Replays()

    def __call__(self, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor, bool]:
        """Return the signs, the scores, and whether any score is NaN to ask for the exact walk."""
        vector, kind, _ = parameters
        if (kind, vector.device) not in self.tables:
            with torch.inference_mode(False):
                self.tables[kind, vector.device] = DeviceTables(self.program, kind, vector.device)
        wanted = tuple(torch.is_grad_enabled() and t.requires_grad for t in (vector, *leaves))
        apply: Any = _Operator.apply
        call = self, self.tables[kind, vector.device], type(leaves), wanted
        if any(wanted) or len(leaves.patches) <= self._chunk():
            signs, scores, falls_back = apply(call, vector, *leaves)
            return signs, scores, bool(falls_back)
        pieces = leaves.patches.split(self._chunk())
        signs, scores, falls_back = zip(
            *(apply(call, vector, patches, *leaves[1:]) for patches in pieces), strict=True
        )
        return torch.cat(signs), torch.cat(scores), bool(torch.stack(falls_back).any())

    def is_small(self, patches: Tensor) -> bool:
        """Whether to run a batch as a CUDA graph, which holds on to the memory of its pass."""
        batch = max(len(patches), BATCH_MULTIPLE)
        quick = batch * self.multiply_adds <= _GRAPHED_MULTIPLY_ADDS
        return patches.is_cuda and quick and batch * self.program.stored_rows <= _GRAPHED_VALUES

    def _chunk(self) -> int:
        return max(1, _CHUNK_VALUES // (BATCH_MULTIPLE * self.program.stored_rows)) * BATCH_MULTIPLE


class _Operator(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], vector: Tensor, *tensors: Tensor) -> Any:
        runner, tables, family, wanted = context.call = call
        leaves, context.replay = family(*tensors), None
        with torch.cuda.device_of(vector):
            if runner.is_small(leaves.patches):
                context.replay = runner.replays.find(tables, vector, leaves, wanted)
            if context.replay:
                context.token = object()
                results = context.replay.forward(context.token, vector, leaves)
            else:
                context.arrays, results = _scored(tables, vector, leaves, wanted)
        context.save_for_backward(vector, *tensors)
        context.mark_non_differentiable(results[0], results[2])
        context.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(context: Any, _: None, incoming: Tensor | None, __: None) -> Any:
        runner, tables, family, wanted = context.call
        vector, *tensors = context.saved_tensors
        leaves = family(*tensors)
        if incoming is None:
            return (None,) * (2 + len(tensors))
        if needs_exact_gradients(incoming):
            parameters = Parameters(vector, tables.kind)
            by_vector, _bias, *rest = exact_gradients(runner.plan, parameters, leaves, incoming)
            return None, by_vector, *rest
        with torch.cuda.device_of(vector):
            if context.replay:
                return None, *context.replay.backward(context.token, vector, leaves, incoming)
            # The values are let go at once. Only a retained graph comes back for them.
            arrays = context.arrays or _scored(tables, vector, leaves, wanted)[0]
            context.arrays = None
            by_leaves = arrays.send_back(incoming)
            return None, arrays.finish(), *by_leaves


def _scored(
    tables: DeviceTables, vector: Tensor, leaves: Leaves, wanted: tuple[bool, ...]
) -> tuple[DevicePass, tuple[Tensor, ...]]:
    arrays = DevicePass(tables, vector, wanted)
    arrays.prepare(vector)
    return arrays, arrays.score(leaves)
