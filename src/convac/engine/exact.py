"""Run a plan by the walk over torch tensors: the reference, on any device."""

import torch
from torch import Tensor

from convac.engine.algebras import PlainAlgebra, ScaledAlgebra, scaled_blocks
from convac.engine.leaves import Leaves, select_samples
from convac.engine.parameters import Parameters
from convac.structure.plan import Plan
from convac.structure.walk import walk

_CHUNK_ELEMENTS = 2**23


def exact_scores(plan: Plan, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor]:
    """Return the sign of h and the scores, both (batch, outputs).

    The scores are log |h| in float64, or h itself if the network pools by max or average.
    """
    if plan.multiplies:
        scaled = ScaledAlgebra(plan, scaled_blocks(plan, parameters))
        chunks = [walk(plan, scaled, part.exact()).slog() for part in _chunks(plan, leaves)]
    else:
        plain, dtype = PlainAlgebra(plan, parameters), parameters.vector.dtype
        outputs = [walk(plan, plain, p.exact().plain().to(dtype)) for p in _chunks(plan, leaves)]
        chunks = [(output.detach().sign(), output) for output in outputs]
    sign, scores = (torch.cat([part[0].T for part in parts]) for parts in zip(*chunks, strict=True))
    return sign, scores


def exact_gradients(
    plan: Plan, parameters: Parameters, leaves: Leaves, incoming: Tensor
) -> list[Tensor | None]:
    """Return differentiable gradients for the weights, the bias and each of the leaves' tensors."""
    tensors = parameters.vector, parameters.bias, *leaves
    wanted = [each for each in tensors if each is not None and each.requires_grad]
    scores = exact_scores(plan, parameters, leaves)[1]
    found = torch.autograd.grad(
        scores, wanted, incoming.to(scores), create_graph=True, allow_unused=True
    )
    by_identity = dict(zip(map(id, wanted), found, strict=True))
    return [by_identity.get(id(each)) for each in tensors]


def _chunks(plan: Plan, leaves: Leaves) -> list[Leaves]:
    """Cut the batch so that inference needs a bounded amount of memory."""
    batch, count, size = leaves.patches.shape
    widest = max(plan.features * size, *(block.rows for block in plan.blocks))
    step = max(1, _CHUNK_ELEMENTS // (count * widest))
    return [select_samples(leaves, slice(at, at + step)) for at in range(0, max(batch, 1), step)]
