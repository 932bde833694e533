"""What to keep of one bond's channels: some of them, or their leading combinations.

The output is a sum over the channels, each times what the rest of the network makes. Truncation
sees both only through their Gram matrices, `inside` and `outside`.
"""

from abc import ABC, abstractmethod
from typing import final

import numpy as np
from scipy.optimize import nnls

from convac.aliases import Array
from convac.theory.correlation.grams import square_root

_RIDGE = 1e-10
"""A channel of norm 1 with no more than this left of its square is a combination of the others."""
_LEAST_SQUARE = 1e-280
"""A channel of a smaller squared norm counts as zero."""
_NNLS_STEPS = 100
"""For each channel. SciPy raises an error after its default of 3, so this leaves ample room."""


class Basis(ABC):
    """New channels for a bond, the most important first."""

    gains: Array
    """The squared relative error that each new channel saves, given those before it."""

    @abstractmethod
    def narrowing(self, size: int) -> Array:
        """Return the (size, r) matrix that makes the first new channels from the old ones."""

    @abstractmethod
    def widening(self, size: int, inside: Array) -> Array:
        """Return the (r, size) matrix that makes the old ones again, for a reader with `inside`."""


@final
class SingularVectors(Basis):
    """The singular vectors of the matricisation at the bond: one step of the hierarchical SVD.

    Both arguments are (readers, r, r). Several readers, as shared weights have, are pooled.
    """

    def __init__(self, inside: Array, outside: Array) -> None:
        inside, outside, norms = _at_unit_norm(inside.mean(0), outside.sum(0))
        below, above = square_root(inside), square_root(outside)
        left, values, right = np.linalg.svd(above.T @ below, full_matrices=False)
        rank = int((values > values[0] * np.finfo(float).eps).sum())
        self.gains = np.zeros(len(norms))
        self.gains[:rank] = values[:rank] ** 2
        # The new channels are orthonormal; any beyond the rank are zero.
        self.to_new, self.to_old = np.zeros((2, len(norms), len(norms)))
        self.to_new[:rank] = (above @ left[:, :rank] / values[:rank]).T / norms
        self.to_old[:, :rank] = below @ right[:rank].T * norms[:, None]

    def narrowing(self, size: int) -> Array:
        return self.to_new[:size]

    def widening(self, size: int, inside: Array) -> Array:
        return self.to_old[:, :size]


@final
class ChannelSubset(Basis):
    """The old channels themselves, each chosen for what it explains of all: a pivoted Cholesky.

    A dropped channel is replaced by its least-squares fit from the kept ones. Unless `kind` is
    "signed" the fit has no negative coefficient, and if it is "normalized" they sum to one.
    """

    def __init__(self, inside: Array, outside: Array, kind: str) -> None:
        rest, outside, _ = _at_unit_norm(inside, outside)
        weighted, count = outside @ rest, inside.shape[1]
        self.kind, self.order, self.gains = kind, np.zeros(count, np.int64), np.zeros(count)
        for step in range(count):
            squares = np.diagonal(rest, axis1=1, axis2=2)
            inverse = (squares > _RIDGE) / squares.clip(min=_RIDGE)
            gains = (np.einsum("nij,nij->nj", rest, weighted) * inverse).sum(0).clip(min=0)
            gains[self.order[:step]] = -1
            self.order[step] = best = gains.argmax()
            self.gains[step] = gains[best]
            explained = rest[:, None, best] * inverse[:, best, None, None]
            weighted -= weighted[:, :, best, None] * explained
            rest -= rest[:, :, best, None] * explained

    def kept(self, size: int) -> Array:
        """Return the numbers of the channels that stay, in their old order."""
        return np.sort(self.order[:size])

    def narrowing(self, size: int) -> Array:
        return np.eye(len(self.order))[self.kept(size)]

    def widening(self, size: int, inside: Array) -> Array:
        kept, dropped, matrix = self.kept(size), self.order[size:], self.narrowing(size).T
        gram, _, norms = _at_unit_norm(inside, inside)
        root = np.linalg.cholesky(gram[np.ix_(kept, kept)] + _RIDGE * np.eye(size))
        targets = np.linalg.solve(root, gram[np.ix_(kept, dropped)])
        if self.kind == "signed":
            fits = np.linalg.solve(root.T, targets).T
        else:
            steps = _NNLS_STEPS * size
            fits = np.array([nnls(root.T, each, maxiter=steps)[0] for each in targets.T])
        fits = fits * norms[dropped, None] / norms[kept]
        if self.kind == "normalized":
            fits[~fits.any(1)] = 1
            fits /= fits.sum(1, keepdims=True)
        matrix[dropped] = fits
        return matrix


def _at_unit_norm(inside: Array, outside: Array) -> tuple[Array, Array, Array]:
    """Return both Gram matrices with the channels scaled to norm 1, and their former norms."""
    squares = np.diagonal(inside, axis1=-2, axis2=-1)
    alive = squares > _LEAST_SQUARE
    norms = np.sqrt(np.where(alive, squares, 1))
    scales, mask = (each[..., :, None] * each[..., None, :] for each in (norms, alive))
    return inside / scales * mask, outside * scales * mask, norms
