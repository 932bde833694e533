"""What every probabilistic query starts from: densities, their inputs and their posteriors."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import final

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from convac.engine.leaves import Gaussians, Leaves, LogFeatures, Tables
from convac.engine.parameters import Parameters
from convac.model.convac import ConvAC
from convac.model.emissions import Discrete, Emission, emission_of, logs_of
from convac.structure.checks import integer

Models = ConvAC | Sequence[ConvAC]
"""One network, or an ensemble whose densities are averaged."""
Prior = int | Tensor | ArrayLike | None
"""One output's number, or a weight for each output. By default the outputs weigh the same."""

_CHUNK_ELEMENTS = 2**21
_TILE = 64
_NEAR = 1e3


def require_density(model: ConvAC) -> None:
    """Refuse a network whose outputs are not probability densities, and say why they are not."""
    if not isinstance(model, ConvAC):
        raise TypeError(f"expected a ConvAC, not {type(model).__name__}")
    if model.is_density:
        return
    if not model.architecture.is_multilinear:
        need = "linear activation, and product pooling of both convolutions and skips"
    elif model.weight_kind != "normalized":
        need = f"weights='normalized', not {model.weight_kind!r}"
    else:
        need = f"features that are densities, such as 'gaussian', not {model.representation_name!r}"
    raise ValueError(f"this network is not a probability density: that needs {need}")


@torch.no_grad()
def log_features(leaves: Leaves) -> Tensor:
    """Return (batch, N, M) logs. The gradient of log h in them is the posterior over features."""
    if isinstance(leaves, Tables):
        return _looked_up(leaves).requires_grad_()
    if isinstance(leaves, Gaussians):
        logs = _gaussian_logs(leaves)
        if logs.amax(2).gt(-_NEAR).all():  # farther out, float32 would blur the features
            return logs.requires_grad_()
    return logs_of(leaves.exact()).permute(2, 0, 1).requires_grad_()


def _gaussian_logs(leaves: Gaussians) -> Tensor:
    values, mean, log_scale = leaves
    present = ~values.isnan()[..., None]
    distance = (values[..., None].where(present, 0) - mean).mul_((-log_scale).exp())
    peak = -log_scale - math.log(2 * math.pi) / 2
    logs = distance.square_().mul_(-0.5).add_(peak).mul_(present.to(distance.dtype))
    return logs[:, :, 0] if logs.shape[2] == 1 else logs.sum(2)


def _looked_up(leaves: Tables) -> Tensor:
    codes, table, _ = leaves
    leaves._replace(log_probability=table[..., :1]).exact()  # checks the codes
    count, size, levels, features = table.shape
    rows = functional.pad(table, (0, 0, 0, 1)).view(-1, features)  # a gap reads a row of zeros
    first = torch.arange(count * size, device=table.device).view(count, size) * (levels + 1)
    index = first + codes.nan_to_num(levels).long()
    logs = functional.embedding_bag(index.reshape(-1, size), rows, mode="sum")
    return logs.view(*codes.shape[:2], features).detach()


@final
class Mixture:
    """The density p(x) = mean over networks of the sum over outputs of prior(y) h_y(x).

    Methods take (batch, N, D) patches, with NaN for a missing value.
    """

    def __init__(self, models: Models, prior: Prior = None) -> None:
        self.models = list(models) if isinstance(models, Sequence) else [models]
        for model in self.models:
            require_density(model)
        if len({_input_and_output(model) for model in self.models}) != 1:
            raise ValueError(
                "an ensemble needs networks with the same inputs, features and outputs"
            )
        self.patches = self.models[0].patches
        self.device = self.models[0].weight.device
        self.outputs = self.models[0].architecture.outputs
        self.log_prior = (_normalized(prior, self.outputs) / len(self.models)).log().to(self.device)
        self.parameters = [Parameters(m.weight.detach(), "normalized") for m in self.models]

    @cached_property
    def emissions(self) -> list[Emission]:
        return [emission_of(model.representation) for model in self.models]

    @cached_property
    def chunk(self) -> int:
        """How many inputs a query may work on at once, in bounded memory."""
        elements = 0
        for model in self.models:
            architecture, layout = model.architecture, model.representation.layout
            levels = layout.levels_by_leaf().max() if model.representation.is_discrete else 1
            convolutions = len(architecture.geometry.regions.child) * architecture.block_size
            elements += convolutions * max(architecture.virtual_widths)
            elements += layout.leaves * layout.size * max(layout.features, int(levels))
        # A large network may take eight times as much, to fill one tile of the fused kernels.
        count = max(1, _CHUNK_ELEMENTS // elements, min(_TILE, 8 * _CHUNK_ELEMENTS // elements))
        return count - count % _TILE if count > _TILE else count

    def chunks(self, count: int) -> Iterator[slice]:
        return (slice(at, min(at + self.chunk, count)) for at in range(0, count, self.chunk))

    def read(self, x: Tensor | ArrayLike) -> Tensor:
        """Return inputs as floats on the networks' device, in the shape that they came in."""
        x = x.detach() if isinstance(x, Tensor) else torch.from_numpy(np.array(x))
        if x.is_complex():
            raise ValueError("inputs must be real numbers, not complex ones")
        return x.to(self.device, None if x.is_floating_point() else self.models[0].weight.dtype)

    def restore(self, cells: Tensor, shape: Sequence[int]) -> Tensor:
        """Lay (batch, N, D, ...) out as inputs of the given shape, which excludes the batch."""
        numbers = torch.arange(math.prod(shape), device=self.device).reshape(1, *shape)
        order = self.patches.cut(numbers).flatten().argsort()
        return torch.unflatten(cells.flatten(1, 2)[:, order], 1, tuple(shape))

    @torch.no_grad()
    def log_joint(self, patches: Tensor) -> Tensor:
        """Return log p(x, network, output), as (batch, networks * outputs)."""
        return self._log_joint([model.representation(patches) for model in self.models])

    def log_probability(self, patches: Tensor) -> Tensor:
        parts = [self.log_joint(part).logsumexp(1) for part in patches.split(self.chunk)]
        return torch.cat(parts)

    @torch.inference_mode(False)
    @torch.no_grad()
    def responsibilities(self, patches: Tensor) -> list[Tensor]:
        """Return, for each network, the probability that it and each feature made each patch.

        Each is (batch, N, M); summed over networks and features they give one.
        """
        logs = [log_features(model.representation(patches)) for model in self.models]
        with torch.enable_grad():
            total = self._log_joint([LogFeatures(part) for part in logs]).logsumexp(1)
            require_possible(total)
            shares = torch.autograd.grad(total.sum(), logs)
        # The fused kernels work in float32, and leave each sum a little off one.
        whole_share = torch.stack([share.sum(2, keepdim=True) for share in shares]).sum(0)
        return [share / whole_share for share in shares]

    def marginals(self, patches: Tensor, tables: Sequence[Tensor] | None = None) -> Tensor:
        """Return the posterior over each missing value's categories, as (batch, N, D, V).

        Or, given each network's (N, D, V, M) densities at V points, the posterior density there.
        """
        tables = tables or [each.table for each in self.emissions if isinstance(each, Discrete)]
        pairs = zip(self.responsibilities(patches), tables, strict=True)
        parts = (torch.einsum("bnm,ndvm->bndv", share, table.to(share)) for share, table in pairs)
        return sum(parts, next(parts))

    def _log_joint(self, leaves: Sequence[Leaves]) -> Tensor:
        networks = zip(self.models, self.parameters, leaves, strict=True)
        return torch.cat([m.engine(p, each)[1] + self.log_prior for m, p, each in networks], 1)


def require_possible(log_probability: Tensor) -> None:
    if (log_probability == -math.inf).any():
        raise ValueError(
            "the observed values of an input have probability zero under this network, so nothing "
            "can be conditioned on them; hide some with NaN, or train with a pseudocount"
        )


def _input_and_output(model: ConvAC) -> tuple[object, ...]:
    features, patches = model.representation, model.patches
    family = features.layout.levels_by_leaf().tobytes() if features.is_discrete else type(features)
    return patches.shape, patches.patch, family, model.architecture.outputs


def _normalized(prior: Prior, outputs: int) -> Tensor:
    weights = torch.ones(outputs, dtype=torch.float64)
    if isinstance(prior, Integral) or (prior is not None and np.ndim(prior) == 0):
        number = prior.item() if isinstance(prior, Tensor) else prior
        weights *= torch.arange(outputs) == integer(
            "prior, an output's number,", number, 0, outputs - 1
        )
    elif prior is not None:
        weights = torch.as_tensor(prior, dtype=torch.float64, device="cpu").detach()
        if weights.shape != (outputs,) or weights.min() < 0 or not 0 < weights.sum() < math.inf:
            raise ValueError(
                f"prior needs an output's number, or {outputs} weights that are not negative and "
                f"not all zero: {prior!r:.80}"
            )
    return weights / weights.sum()
