"""Run a plan by the walk over torch tensors: the reference, on any device."""

from typing import Any

import torch
from torch import Tensor

from convac.engine.algebras import PlainAlgebra, ScaledAlgebra, scaled_blocks
from convac.engine.leaves import Leaves, select_samples
from convac.engine.parameters import Parameters
from convac.engine.scaled import Scaled
from convac.engine.transforms import is_mapped, slice_by_slice
from convac.structure.plan import Plan
from convac.structure.walk import walk

_CHUNK_ELEMENTS = 2**23
"""About the most numbers in one of the walk's tensors: 64 MB in float64."""


def exact_scores(plan: Plan, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor]:
    """Return the sign of h and the scores, both (batch, outputs).

    The scores are log |h| in float64, or h itself if the network pools by max or average.
    """
    tensors = parameters.vector, parameters.bias, *leaves
    if any(each is not None and is_mapped(each) for each in tensors):
        return _mapped_scores(plan, parameters, leaves)
    if plan.multiplies:
        scaled = ScaledAlgebra(plan, scaled_blocks(plan, parameters))
        chunks = [walk(plan, scaled, part.exact()).slog() for part in _chunks(plan, leaves)]
    else:
        plain, dtype = PlainAlgebra(plan, parameters), parameters.vector.dtype
        outputs = [walk(plan, plain, p.exact().plain().to(dtype)) for p in _chunks(plan, leaves)]
        chunks = [(output.detach().sign(), output) for output in outputs]
    sign, scores = (torch.cat([part[0].T for part in parts]) for parts in zip(*chunks, strict=True))
    return sign, scores


def exact_values(plan: Plan, parameters: Parameters, leaves: Leaves) -> Scaled:
    """Return h of a product network, as (batch, outputs). Where it is zero, it has its gradient."""
    scaled = ScaledAlgebra(plan, scaled_blocks(plan, parameters))
    chunks = [walk(plan, scaled, part.exact()) for part in _chunks(plan, leaves)]
    return Scaled(*(part[0].T for part in scaled.join(chunks, 2)))


def exact_gradients(
    plan: Plan, parameters: Parameters, leaves: Leaves, incoming: Tensor
) -> list[Tensor | None]:
    """Return the partial gradients in the weights, the bias and each of the leaves' tensors.

    They can be differentiated in turn, if gradients are enabled.
    """
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # The inputs may depend on the weights. A view of each tensor has no path to the others.
        views: list[Any] = [
            None if each is None else each.view_as(each)
            for each in (parameters.vector, parameters.bias, *leaves)
        ]
        viewed = Parameters(views[0], parameters.kind, views[1])
        scores = exact_scores(plan, viewed, type(leaves)(*views[2:]))[1]
    wanted = [each for each in views if each is not None and each.requires_grad]
    if not scores.requires_grad:  # only categories were asked about
        return [None] * len(views)
    found = torch.autograd.grad(
        scores, wanted, incoming.to(scores.dtype), create_graph=differentiable, allow_unused=True
    )
    by_identity = dict(zip(map(id, wanted), found, strict=True))
    return [by_identity.get(id(each)) for each in views]


def _mapped_scores(plan: Plan, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor]:
    """Run under `torch.vmap` by a loop, since the walk and its checks branch on values."""
    tensors: list[Any] = [parameters.vector, parameters.bias, *leaves]
    floats = [at for at, t in enumerate(tensors) if t is not None and t.is_floating_point()]

    def scored(*given: Tensor) -> tuple[Tensor, Tensor]:
        replaced = dict(zip(floats, given, strict=True))
        vector, bias, *rest = (replaced.get(at, each) for at, each in enumerate(tensors))
        return exact_scores(plan, Parameters(vector, parameters.kind, bias), type(leaves)(*rest))

    sign, scores = slice_by_slice(scored, *(tensors[at] for at in floats))
    return sign.detach(), scores


def _chunks(plan: Plan, leaves: Leaves) -> list[Leaves]:
    """Cut the batch so that inference needs a bounded amount of memory."""
    batch, count, size = leaves.patches.shape
    widest = max(plan.features * size, *(block.rows for block in plan.blocks))
    products = (cores.size for level in plan.levels for cores in level.cores)
    unfolded = (len(index) * block.columns for block, index in (s.weights for s in plan.steps))
    step = max(1, _CHUNK_ELEMENTS // max([count * widest, *products, *unfolded]))
    return [select_samples(leaves, slice(at, at + step)) for at in range(0, max(batch, 1), step)]
