"""What every probabilistic query starts from: densities, their inputs and their posteriors."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, cast, final

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from convac.engine.leaves import Leaves, LogFeatures
from convac.engine.parameters import Parameters
from convac.model.convac import ConvAC
from convac.model.features.discrete import Discrete
from convac.model.features.family import Density
from convac.model.features.mixed import concatenated
from convac.structure.checks import integer

if TYPE_CHECKING:
    from convac.engine.cpu.evidence import Evidence

Models = ConvAC | Sequence[ConvAC]
"""One network, or an ensemble whose densities are averaged."""
Prior = int | Tensor | ArrayLike | None
"""One output's number, or a weight for each output. By default the outputs weigh the same."""

_CHUNK_ELEMENTS = 2**21
_TILE = 64
_LEAST_LOG = -40.0
"""A feature of zero is taken as this small, so that its responsibility still holds its slope."""


def require_density(model: ConvAC) -> Density:
    """Return a density's features. Refuse any other network, and say why it is not one."""
    if not isinstance(model, ConvAC):
        raise TypeError(f"expected a ConvAC, not {type(model).__name__}")
    if model.is_density:
        return cast(Density, model.representation)
    if not model.architecture.is_multilinear:
        need = model.architecture.multilinear_needs
    elif model.weight_kind != "normalized":
        need = f"weights='normalized', not {model.weight_kind!r}"
    else:
        need = f"features that are densities, such as 'gaussian', not {model.representation_name!r}"
    raise ValueError(f"this network is not a probability density: that needs {need}")


@final
class Mixture:
    """The density p(x) = mean over networks of the sum over outputs of prior(y) h_y(x).

    Methods take (batch, N, D) patches, with NaN for a missing value. `levels` is each patch's
    number of categories, (N, 1), or 0 where its values are real numbers.
    """

    def __init__(self, models: Models, prior: Prior = None) -> None:
        self.models = list(models) if isinstance(models, Sequence) else [models]
        self.families = [require_density(model) for model in self.models]
        kinds = {
            (m.patches.shape, m.patches.patch, f.levels_by_patch.tobytes(), m.architecture.outputs)
            for m, f in zip(self.models, self.families, strict=True)
        }
        if len(kinds) != 1:
            raise ValueError("an ensemble needs networks with the same inputs, levels and outputs")
        self.patches, levels = self.models[0].patches, self.families[0].levels_by_patch
        self.device = self.models[0].weight.device
        self.levels = torch.from_numpy(levels).to(self.device)[:, None]
        self.has_reals, self.most_levels = not levels.all(), int(levels.max())
        self.outputs = self.models[0].architecture.outputs
        self.log_prior = (_normalized(prior, self.outputs) / len(self.models)).log().to(self.device)
        self.parameters = [Parameters(m.weight.detach(), "normalized") for m in self.models]
        self._leaves: list[Leaves] = []
        self.is_fused = all(
            family.is_fused and model.weight.is_cpu and model.weight.dtype == torch.float32
            for model, family in zip(self.models, self.families, strict=True)
        )

    @cached_property
    @torch.no_grad()
    def tables(self) -> list[Tensor]:
        """Each network's (V, N, D, M) probabilities of the categories; 0 for a real number."""
        codes = torch.arange(self.most_levels, device=self.device).double()[:, None, None]
        points = codes.where(codes < self.levels, math.inf).expand(-1, -1, self.patches.size)
        return [family.density(points) for family in self.families]

    @cached_property
    def chunk(self) -> int:
        """How many inputs a query may work on at once, in bounded memory."""
        values = math.prod(self.patches.shape)
        return _fitting(sum(map(self._elements, self.models)) + values * self.most_levels)

    def _elements(self, model: ConvAC) -> int:
        """Return about how many numbers a pass through one network makes of one input."""
        built = model.architecture
        convolutions = len(built.geometry.regions.child) * built.block_size
        cores = sum(each.size for level in built.plan.levels for each in level.cores)
        features = math.prod(self.patches.shape) * built.features
        return convolutions * max(built.virtual_widths) + cores + features

    @cached_property
    def _scoring_chunk(self) -> int:
        """The same for scores. Fused networks take turns, and keep nothing of their passes."""
        return _fitting(max(map(self._elements, self.models))) if self.is_fused else self.chunk

    @cached_property
    def fused_chunk(self) -> int:
        """The same for a query whose features need never leave the kernels."""
        return self._kernel_chunk(draws=False)

    @cached_property
    def drawing_chunk(self) -> int:
        """The same for drawing, which stores less."""
        return self._kernel_chunk(draws=True)

    def _kernel_chunk(self, draws: bool) -> int:
        if not self.is_fused:
            return self.chunk
        fused = min(model.engine.evidence_chunk(self.patches.size, draws) for model in self.models)
        return max(fused, self.chunk)

    def chunks(self, count: int, step: int | None = None) -> Iterator[slice]:
        step = step or self.chunk
        return (slice(at, min(at + step, count)) for at in range(0, count, step))

    def read(self, x: Tensor | ArrayLike) -> Tensor:
        """Return inputs as floats on the networks' device, in the shape that they came in."""
        return self.models[0].read(x).detach().to(self.device)

    @torch.no_grad()
    def leaves(self, patches: Tensor) -> list[Leaves]:
        """Describe each network's features. Fused ones are only parameters, so they are kept."""
        if self.is_fused and self._leaves:
            return [each._replace(patches=patches) for each in self._leaves]
        leaves = [family(patches) for family in self.families]
        self._leaves = leaves if self.is_fused else []
        return leaves

    @torch.no_grad()
    def log_joint(self, patches: Tensor) -> Tensor:
        """Return log p(x, network, output), as (batch, networks * outputs)."""
        return self._log_joint(self.leaves(patches))

    def log_probability(self, patches: Tensor) -> Tensor:
        parts = patches.split(self._scoring_chunk)
        return torch.cat([self.log_joint(part).logsumexp(1) for part in parts])

    def responsibilities(self, patches: Tensor) -> list[Tensor]:
        """Return, for each network, the probability that it and each feature made each patch.

        Each is (batch, N, M); summed over networks and features they give one.
        """
        return self._shares([each.log_features(patches) for each in self.families])[0]

    def lower_bound(self, patches: Tensor) -> Callable[[Tensor], Tensor]:
        """Return EM's lower bound on log p that touches it at `patches`, but for a constant."""
        shares = self._leaf_shares([each.log_features(patches) for each in self.families])[0]

        def bound(others: Tensor) -> Tensor:
            terms = [
                (share * family(others).logs()).where(share > 0, 0).sum((1, 2))
                for share, family in zip(shares, self.families, strict=True)
            ]
            return torch.stack(terms).sum(0)

        return bound

    def _shares(self, features: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Return the responsibilities and log p, given each network's log-features."""
        by_leaf, total = self._leaf_shares(features)
        shares = [share[:, each.owners] for share, each in zip(by_leaf, self.families, strict=True)]
        # The fused kernels work in float32, and leave each sum a little off one.
        sums = torch.stack([share.sum(2, keepdim=True) for share in shares]).sum(0)
        return [share / sums for share in shares], total

    @torch.inference_mode(False)
    @torch.no_grad()
    def _leaf_shares(self, features: list[Tensor]) -> tuple[Sequence[Tensor], Tensor]:
        """Return the gradient of log p in each network's log-features, and log p."""
        logs = [
            (each.clone() if each.is_inference() else each.detach()).requires_grad_()
            for each in features
        ]
        with torch.enable_grad():
            total = self._log_joint([LogFeatures(part) for part in logs]).logsumexp(1)
            require_possible(total)
            return torch.autograd.grad(total.sum(), logs), total.detach()

    @torch.no_grad()
    def marginals(self, patches: Tensor) -> Tensor:
        """Return each gap's posterior over its categories as (batch, N, D, V), and 0 elsewhere."""
        found = self.zero_marginals(len(patches))
        if not self.add_fused_marginals(patches, found):
            self.add_marginals(patches, found, self.responsibilities(patches))
        return found

    def zero_marginals(self, batch: int) -> Tensor:
        """Return (batch, N, D, V) zeros in float64."""
        shape = batch, self.patches.count, self.patches.size, self.most_levels
        if self.device.type == "cpu" and all(shape):
            return torch.from_numpy(np.zeros(shape))  # in huge pages, which are quicker to map
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def add_marginals(self, patches: Tensor, found: Tensor, shares: Sequence[Tensor]) -> None:
        """Add the `marginals` to `found`, given the responsibilities."""
        found.add_(average(shares, self.tables) * patches.isnan()[..., None])

    def add_fused_marginals(self, patches: Tensor, found: Tensor) -> bool:
        """Add the `marginals` to `found` if the kernels can tell them, and say if they could."""
        if self.has_reals or (networks := self._evidence(patches)) is None:
            return False
        for (evidence, posterior), emissions in zip(networks, self._emissions, strict=True):
            evidence.add_marginals(posterior, emissions, found)
        return True

    def fused_moments(self, patches: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return the (batch, N, D) mean and variance of real gaps, if the kernels can tell."""
        networks = self._evidence(patches) if self.has_reals else None
        parts = [each.moments(posterior) for each, posterior in networks or []]
        found = [each for each in parts if each is not None]
        if len(found) < len(self.models):
            return None
        if len(found) == 1:
            return found[0][1], found[0][2]
        masses, means, variances = (torch.stack(each).double() for each in zip(*found, strict=True))
        shares = masses / masses.sum(0)
        mean = (shares * means).sum(0)
        return mean, (shares * (variances + (means - mean).square())).sum(0)

    def _evidence(self, patches: Tensor) -> list[tuple["Evidence", Tensor]] | None:
        """Return each network's fused forward pass, with its part of the posterior over outputs."""
        if not self.is_fused:
            return None
        networks = zip(self.models, self.parameters, self.leaves(patches), strict=True)
        tried = [m.engine.evidence(p, leaves) for m, p, leaves in networks]
        passes = [each for each in tried if each is not None]
        if len(passes) < len(tried):
            return None
        posterior = torch.cat([each.scores + self.log_prior for each in passes], 1).softmax(1)
        return list(zip(passes, posterior.split(self.outputs, 1), strict=True))

    @cached_property
    def _emissions(self) -> list[Tensor]:
        from convac.engine.cpu.evidence import emissions_of

        return [emissions_of(cast(Discrete, each).log_probability()) for each in self.families]

    def leave_one_out(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return each patch's (batch, N, D, V) posterior given the others, and their log p.

        The density is linear in a leaf's features, so this is each responsibility over its feature.
        Each patch must be one category, and a leaf of its own.
        """
        logs = [each.log_features(patches).clamp(min=_LEAST_LOG) for each in self.families]
        shares, total = self._shares(logs)
        slopes = [
            share.double() * (-own.double()).exp() for share, own in zip(shares, logs, strict=True)
        ]
        mass = torch.stack([slope.sum(2) for slope in slopes]).sum(0)
        return average(slopes, self.tables) / mass[..., None, None], total[:, None] + mass.log()

    @torch.no_grad()
    def log_expectation(self, weights: Tensor) -> float:
        """Return the log of the expected product of (N, V) weights, one for each category."""
        logs = [
            torch.einsum("nv,vndm->nm", weights.to(each), each)[None].log() for each in self.tables
        ]
        return float(self._log_joint([LogFeatures(each) for each in logs]).logsumexp(1))

    def moments(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `Density.moments` does, for the features of all networks side by side."""
        means, variances = zip(*(each.moments(patches) for each in self.families), strict=True)
        return concatenated(means, 3), concatenated(variances, 3)

    def _log_joint(self, leaves: Sequence[Leaves]) -> Tensor:
        networks = zip(self.models, self.parameters, leaves, strict=True)
        return torch.cat([m.engine(p, each)[1] + self.log_prior for m, p, each in networks], 1)


def _fitting(elements: int) -> int:
    """Return how many inputs of so many elements fit in a chunk."""
    # A large network may take eight times as much, to fill one tile of the fused kernels.
    count = max(1, _CHUNK_ELEMENTS // elements, min(_TILE, 8 * _CHUNK_ELEMENTS // elements))
    return count - count % _TILE if count > _TILE else count


def average(shares: Sequence[Tensor], tables: Sequence[Tensor]) -> Tensor:
    """Weigh each network's (V, N, D, M) table by its responsibilities, to (batch, N, D, V)."""
    pairs = zip(shares, tables, strict=True)
    parts = (torch.einsum("bnm,vndm->bndv", share, table.to(share)) for share, table in pairs)
    return sum(parts, next(parts))


def require_possible(log_probability: Tensor) -> None:
    if (log_probability == -math.inf).any():
        raise ValueError(
            "the observed values of an input have probability zero under this network, so nothing "
            "can be conditioned on them; hide some with NaN, or train with a pseudocount"
        )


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
