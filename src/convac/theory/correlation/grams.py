"""A tree network with every channel scaled to norm 1, and its Gram matrices up and down.

This is for diagonal cores. `canonical` makes the same two passes over full ones.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, final

import numpy as np

from convac.aliases import Array
from convac.structure.checks import integer
from convac.structure.plan import Addition, Plan
from convac.structure.walk import add_skips, run_block
from convac.theory.scaled import RealAlgebra, ScaledChannels, stacked
from convac.theory.snapshot import Snapshot
from convac.theory.tensors import output_row

MAX_GRAM_ENTRIES = 2**27
"""A gigabyte in float64."""
SQUARE_NOISE = 1e-13
"""A squared norm below this share of what its terms could add up to is rounding error."""


def leaf_grams(snapshot: Snapshot) -> tuple[Array, Array]:
    """Return the features' Gram matrices at unit norm, and log2 of their norms, as (N, M)."""
    grams = np.asarray(snapshot.gram(), dtype=np.float64)
    squares = np.diagonal(grams, axis1=1, axis2=2)
    if not np.isfinite(grams).all() or (squares < 0).any():
        raise ValueError(
            "the features' Gram matrix must be finite, with no negative diagonal entry"
        )
    norms = np.sqrt(np.where(squares, squares, 1))
    return grams / norms[:, :, None] / norms[:, None, :], np.where(squares, np.log2(norms), -np.inf)


def square_root(gram: Array) -> Array:
    """Return R with R R^T = gram: row k is function k in an orthonormal basis of their span."""
    values, vectors = np.linalg.eigh(gram)
    kept = values >= values[-1] * len(gram) * np.finfo(float).eps
    return np.asarray(vectors[:, kept] * np.sqrt(values[kept]))


def gram_spectrum(first: Array, second: Array) -> Array:
    """Return the squared singular values of sum_k f_k g_k, from the Gram matrices of f and of g."""
    root = square_root(first)
    values = np.maximum(np.linalg.eigvalsh(root.T @ second @ root)[::-1], 0)
    return np.asarray(values / values.sum())


def gram_entries(plan: Plan) -> int:
    """Count the numbers that a `UnitTree` and its pass down hold."""
    widths = plan.pooled_widths()
    entries = 2 * plan.leaves * plan.features**2
    for level, width in zip(plan.levels, widths[1:], strict=True):
        entries += sum(len(link.rows) * width * widths[link.source] for link in level.links)
        entries += 2 * len(level.regions) * width**2
    return entries


def check_gram_size(plan: Plan) -> None:
    """Refuse a plan whose `UnitTree` would not fit in memory."""
    name = "the number of entries in the Gram matrices, which is about N r^2,"
    integer(name, gram_entries(plan), most=MAX_GRAM_ENTRIES)


class _Pooled(NamedTuple):
    """A region's channels as they leave its window, and what is then added to them."""

    region: int
    exponents: Array
    sizes: Sequence[int]
    addition: Addition | None


@final
class UnitTree:
    """One output of a model. A region's channels are those that leave its window, all groups.

    Attributes:
        children: The children of each region, by the geometry's numbers.
        gram: The inner products of each region's channels.
        transfer: For each region, the matrix from its channels to its factors in its parent's
            channels; for the root, to the output.
    """

    def __init__(self, snapshot: Snapshot, output: int) -> None:
        plan, self.algebra = snapshot.plan, RealAlgebra(snapshot.weights)
        last = output_row(snapshot, output)
        grams, exponents = leaf_grams(snapshot)
        self.children: dict[int, list[int]] = {patch: [] for patch in range(plan.leaves)}
        self.gram: dict[int, Array] = dict(enumerate(grams))
        self.transfer: dict[int, Array] = {}
        rows = [[_Pooled(p, each, [plan.features], None) for p, each in enumerate(exponents)]]

        for level in plan.levels:
            edges = [(link, row) for link in level.links for row in range(len(link.rows))]
            rows.append([])
            for row, (window,) in enumerate(level.windows_by_region()):
                region = int(level.regions[row])
                self.children[region], factors = [], []
                for link, edge in (edges[edge] for edge in window):
                    below = rows[link.source][link.rows[edge]]
                    groups = run_block(self.algebra, link.at(edge), self._entering(below))
                    self.children[region].append(below.region)
                    factors.append(self._normalise(below.region, [group for (group,) in groups]))
                self.gram[region] = self.product(self.children[region], len(factors[0]))
                sizes = [len(group.values) for (group,) in groups]
                addition = level.addition_at(row)
                rows[-1].append(_Pooled(region, np.sum(factors, axis=0), sizes, addition))

        (root,) = rows[-1]
        self.root = root.region
        result = self.algebra.convolve(self._entering(root), last)
        if self._normalise(self.root, result)[0] == -np.inf:
            raise ValueError(f"output {output} is zero everywhere, to within rounding error")

    def _entering(self, pooled: _Pooled) -> list[list[ScaledChannels]]:
        """Return a region's groups, as combinations of its channels at unit norm."""
        identity, ends = np.eye(len(pooled.exponents)), np.cumsum(pooled.sizes).tolist()
        runs = (slice(end - size, end) for end, size in zip(ends, pooled.sizes, strict=True))
        groups = [[ScaledChannels(identity[run], pooled.exponents[run])] for run in runs]
        return add_skips(self.algebra, pooled.addition, groups)

    def _normalise(self, region: int, groups: list[ScaledChannels]) -> Array:
        """Record a region's transfer matrix, and return log2 of the norms taken out of its rows."""
        matrix, exponents = stacked(groups)
        squares = ((matrix @ self.gram[region]) * matrix).sum(axis=1)
        alive = squares > SQUARE_NOISE * np.abs(matrix).sum(axis=1) ** 2
        norms = np.sqrt(np.where(alive, squares, 1))
        self.transfer[region] = matrix * (alive / norms)[:, None]
        return np.where(alive, exponents + np.log2(norms), -np.inf)

    def factor(self, region: int) -> Array:
        """Return the Gram matrix of a region's factors in its parent's channels."""
        return np.asarray(self.transfer[region] @ self.gram[region] @ self.transfer[region].T)

    def product(self, regions: Sequence[int], width: int) -> Array:
        """Return the Gram matrix of the product of some siblings' factors."""
        return functools.reduce(np.multiply, map(self.factor, regions), np.ones((width, width)))

    def down(self, region: int, around: Array) -> Array:
        """Return the Gram matrix of what multiplies a region's channels, given its factors'."""
        return np.asarray(self.transfer[region].T @ around @ self.transfer[region])

    def outsides(self) -> Iterator[tuple[int, Array]]:
        """Yield each region with the Gram matrix of what multiplies its channels in the output."""
        pending = [([self.root], np.ones((1, 1)))]
        while pending:
            siblings, around = pending.pop()
            if len(siblings) > 1:  # halving holds few matrices, however wide the window
                halves = siblings[: len(siblings) // 2], siblings[len(siblings) // 2 :]
                for half, other in (halves, halves[::-1]):
                    pending.append((half, around * self.product(other, len(around))))
            elif siblings:
                outside = self.down(siblings[0], around)
                pending.append((self.children[siblings[0]], outside))
                yield siblings[0], outside
