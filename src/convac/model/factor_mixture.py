"""The shallow network over a whole picture: Gaussians whose covariance is low-rank plus diagonal.

A component makes a picture as mean + factors @ loadings + noise, from R standard normal factors.
So gaps are integrated out through an R x R precision of the factors (Woodbury's identity), which
is a sum over the values that are present: one matrix product for all rows and components.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import torch
from torch import Tensor

from convac.model.sampler import choose

_CHUNK_ELEMENTS, _MOST_PRODUCTS = 2**23, 2**26
_NEGLIGIBLE = 1e-5
"""A component with less than this share in a row is left out of its moments, to save time."""
_JITTER = 1 + 1e-5
"""On a precision's diagonal, this outweighs the rounding of float32."""


class Factors(NamedTuple):
    """The posterior of the factors of some rows, under each of M components."""

    logs: Tensor
    """(batch, M) log-densities of the values that are present."""
    means: Tensor
    """(batch, M, R)."""
    roots: Tensor
    """(batch, M, R, R) Cholesky factors of the precisions; one for all if rows share their gaps."""
    present: Tensor
    """(batch or 1, 1) how many values each row has."""


@final
@dataclass(frozen=True, eq=False)
class FactorMixture:
    """M factor analysers of rank R over D values, in float32. Inputs are (batch, D); NaN is a gap.

    Pixels are far from Gaussian, so the plain posterior would be too sure of itself. `ridge` and
    `most_evidence` soften it. At 0 and infinity every answer is that of the mixture's density.
    """

    mean: Tensor
    """(M, D)."""
    loadings: Tensor
    """(M, R, D)."""
    noise: Tensor
    """(M, D) variances."""
    log_weights: Tensor
    """(M,)."""
    ridge: Tensor
    """What is added to the noise of the values that are present."""
    most_evidence: Tensor
    """In choosing among the components, n values count as 1 / (1 / n + 1 / most_evidence)."""

    @property
    def chunk(self) -> int:
        """How many rows a query may work on at once, in bounded memory."""
        count, rank, size = self.loadings.shape
        return 1 + _CHUNK_ELEMENTS // (count * (size + rank**2))

    def factors(self, x: Tensor) -> Factors:
        """Condition each component on the rows."""
        (count, rank, _), present = self.loadings.shape, (x == x).to(x)
        pulls = self._pulls
        if (present == present[:1]).all():
            present = present[:1]
            precisions = (pulls * present[:, None, None]) @ self.loadings.mT
        else:
            halves = (present @ self._precision_terms).view(len(x), count, -1)
            precisions = halves.index_select(2, _places(rank)).view(len(x), count, rank, rank)
        precisions.diagonal(0, 2, 3).add_(1).mul_(_JITTER)
        roots, x = torch.linalg.cholesky(precisions), x.nan_to_num()

        sides = x @ pulls.flatten(0, 1).T - present @ self._pulls_of_means.T
        # Rows that share a precision become the columns of one right-hand side.
        sides = sides.view(len(roots), len(x) // max(len(roots), 1), count, rank).movedim(1, 3)
        white = torch.linalg.solve_triangular(roots, sides, upper=False)
        means = torch.linalg.solve_triangular(roots.mT, white, upper=True)
        white, means = (each.movedim(3, 1).flatten(0, 1) for each in (white, means))

        inverse, by_value, constant = self._quadratics
        distances = x.square() @ inverse - x @ by_value + present @ constant
        logs = (white.square().sum(2) - distances) / 2 - roots.diagonal(0, 2, 3).log().sum(2)
        return Factors(logs, means, roots, present.sum(1, keepdim=True))

    def shares(self, factors: Factors) -> Tensor:
        """Return the (batch, M) chances of the components."""
        logs = factors.logs / (1 + factors.present / self.most_evidence) + self.log_weights
        shares = torch.threshold_(logs.softmax(1), _NEGLIGIBLE, 0)
        return shares / shares.sum(1, keepdim=True)

    def means(self, factors: Factors) -> Tensor:
        """Return each gap's mean, as (batch, D). For a value that is present it means nothing."""
        shares = self.shares(factors)
        moves = (factors.means * shares[..., None]).flatten(1) @ self.loadings.flatten(0, 1)
        return moves.addmm_(shares, self.mean)

    def variances(self, factors: Factors) -> Tensor:
        """Return each gap's variance, likewise."""
        shares, means = self.shares(factors), self.means(factors)
        total = shares @ self.noise
        for component in shares.any(0).nonzero()[:, 0].tolist():
            rows, loadings = shares[:, component].nonzero()[:, 0], self.loadings[component]
            roots = factors.roots[rows if len(factors.roots) > 1 else slice(None), component]
            within = (torch.cholesky_inverse(roots) @ loadings).mul_(loadings).sum(1)
            own = torch.addmm(self.mean[component], factors.means[rows, component], loadings)
            own = own.sub_(means[rows]).square_().add_(within)
            total.index_add_(0, rows, own.mul_(shares[rows, component, None]))
        return total

    def draw(self, factors: Factors, grain: float, generator: torch.Generator) -> Tensor:
        """Draw all D values of each row, with the noise's deviation times `grain`."""
        chosen = choose(self.shares(factors), generator).clamp(max=len(self.mean) - 1)
        rows = torch.arange(len(chosen))
        roots, means = factors.roots[rows % len(factors.roots), chosen], factors.means[rows, chosen]
        steps = torch.empty_like(means).normal_(generator=generator)[..., None]
        drawn = means[:, None] + torch.linalg.solve_triangular(roots.mT, steps, upper=True).mT
        smooth: Tensor = self.mean[chosen] + (drawn @ self.loadings[chosen])[:, 0]
        noise = torch.empty_like(smooth).normal_(generator=generator)
        return smooth.addcmul_(noise, self.noise[chosen].sqrt(), value=grain)

    @cached_property
    def _quadratics(self) -> tuple[Tensor, Tensor, Tensor]:
        """The (D, M) coefficients of x^2, -x and 1 in -2 log p under the noise alone."""
        variances = self.noise + self.ridge
        constant = self.mean.square() / variances + (math.tau * variances).log()
        return variances.reciprocal().T, (2 * self.mean / variances).T, constant.T

    @cached_property
    def _pulls(self) -> Tensor:
        return self.loadings / (self.noise + self.ridge)[:, None]

    @cached_property
    def _pulls_of_means(self) -> Tensor:
        return (self._pulls * self.mean[:, None]).flatten(0, 1)

    @cached_property
    def _precision_terms(self) -> Tensor:
        """What each value adds to the precisions' lower halves, as (D, M * R (R + 1) / 2)."""
        rows, columns = torch.tril_indices(rank := self.loadings.shape[1], rank)
        return self._pulls[:, rows].mul_(self.loadings[:, columns]).flatten(0, 1).T


def affordable_rank(values: int) -> int:
    """Return the most factors for M * D values. Gaps need the products of each one's loadings."""
    return max(1, math.isqrt(_MOST_PRODUCTS // values))


def _places(size: int) -> Tensor:
    """Return where each entry of a symmetric matrix lies in its lower half, row by row."""
    rows, columns = torch.meshgrid(torch.arange(size), torch.arange(size), indexing="ij")
    larger, smaller = rows.maximum(columns), rows.minimum(columns)
    return (larger * (larger + 1) // 2 + smaller).flatten()
