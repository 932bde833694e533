"""What is known of the CP ranks of all tensors, or almost all, of one shape.

Over the complex numbers almost all have one rank, the *generic* one. Over the reals several may
each hold on an open set, and are called *typical*; the least of them is the generic rank.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from convac.aliases import Array
from convac.theory.algebras import PRIME, modular_rank

_KNOWN_MAXIMA = {(3, 3, 3): 5, (2, 2, 2, 2): 5}
"""Over the reals: by Kruskal, and by Kong and Jiang."""
_MOST_ENTRIES = 1024
"""The largest Jacobian that is worth a fraction of a second has so many columns."""


def _squeezed(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(size for size in shape if size > 1))


def maximal_rank(shape: Iterable[int]) -> int:
    """Bound the rank of every real tensor of this shape.

    >>> maximal_rank((2, 2, 2)), maximal_rank((3, 3, 3)), maximal_rank((4, 4, 2))
    (3, 5, 6)
    """
    sizes = _squeezed(shape)
    return math.prod(sizes[:-4]) * _maximal_rank(sizes[-4:])  # slice by slice


@functools.lru_cache(2**12)
def _maximal_rank(sizes: tuple[int, ...]) -> int:
    bound = math.prod(sizes[:-1])
    if len(sizes) < 3:
        return bound
    if len(sizes) == 3 and sizes[0] == 2:  # Ja'Ja', from Kronecker's form of a pencil
        return min(bound, sizes[1] + sizes[2] // 2)
    for mode, size in enumerate(sizes):
        others = sizes[:mode] + sizes[mode + 1 :]
        bound = min(bound, size * _maximal_rank(others))
        if size > 2:
            pair = _maximal_rank((2, *others))
            bound = min(bound, size // 2 * pair + size % 2 * _maximal_rank(others))
    return min(bound, _KNOWN_MAXIMA.get(sizes, bound))


class Products(NamedTuple):
    """The tensors of rank one and some shape. If `symmetric`, all their factors are the same."""

    shape: tuple[int, ...]
    symmetric: bool = False

    @property
    def span(self) -> int:
        """The dimension of the space that they span."""
        if self.symmetric:
            return math.comb(self.shape[0] + len(self.shape) - 1, len(self.shape))
        return math.prod(self.shape)

    @property
    def freedom(self) -> int:
        """The number of parameters of one of them, apart from its scale."""
        return self.shape[0] - 1 if self.symmetric else sum(size - 1 for size in self.shape)

    def most(self, count: int) -> int:
        """Bound how many products it takes to span any `count` real tensors."""
        if not self.symmetric:
            return maximal_rank((count, *self.shape))
        return min(self.span, count * self.shape[0]) if len(self.shape) == 2 else self.span

    def too_few(self, terms: int, count: int = 1, given: int = 0) -> bool:
        """Return True if so many products are proved not to span `count` generic tensors.

        They may be helped by `given` generic products. The proof counts parameters: of the terms,
        or of a matrix of that rank. For 3 x n x n with n odd, Strassen showed that it needs more.
        """
        needed, shape = count * (self.span - given), (count, *self.shape)
        if terms * (count + self.freedom) < needed or terms < min(count, self.span - given):
            return True
        if self.symmetric:
            size, is_matrix = self.shape[0], count == 1 and len(self.shape) == 2
            return is_matrix and terms < size and math.comb(size - terms + 1, 2) > given
        sizes = _squeezed(shape)
        if not given and len(sizes) == 3 and sizes[0] == 3 and sizes[1] == sizes[2]:
            return 2 * terms < 3 * sizes[1] + sizes[1] % 2
        entries = count * self.span
        return any(
            terms < min(rows, entries // rows)
            and (rows - terms) * (entries // rows - terms) > count * given
            for rows in set(shape)
        )

    def suffice(self, terms: int, count: int, given: int, random: np.random.Generator) -> bool:
        """Return True if so many products, with `given` more, span `count` generic tensors.

        That holds on an open set of real tensors if the Jacobian has full rank at one point.
        """
        if count * math.prod(self.shape) > _MOST_ENTRIES:
            return False
        slots, rows = np.eye(count, dtype=np.int64), []
        for term in range(terms + given):
            factors = [random.integers(0, PRIME, (1, size)) for size in self.shape]
            factors = factors[:1] * len(factors) if self.symmetric else factors
            rows.append(_kronecker(slots, *factors))
            if term < terms:
                scales = random.integers(0, PRIME, (1, count))
                moves = [
                    _kronecker(scales, *factors[:mode], np.eye(size, dtype=np.int64), *after)
                    for mode, size in enumerate(self.shape)
                    for after in [factors[mode + 1 :]]
                ]
                rows += [np.sum(moves, axis=0) % PRIME] if self.symmetric else moves
        return modular_rank(np.concatenate(rows)) == count * self.span

    def typical(self, count: int, given: int = 0) -> int:
        """Bound the real products that span almost any `count` tensors and `given` products.

        A generic space of over `span - freedom` dimensions meets the products in an irreducible
        curve or more, which spans it. If one point of that is real, its real points span it too.
        So add real products until the space is that large, and has one. Rank-one matrices are
        found by linear algebra alone where a row or column can be chosen freely.
        """
        size, enough = count + given, self.span - self.freedom + 1
        bound = min(self.span, max(size + (not given), enough), given + self.most(count))
        if len(self.shape) == 2:
            small, large = sorted(self.shape)
            if not self.symmetric and size > (small - 1) * large:
                bound = min(bound, size)
            if count == 1 and given > large - small:  # the given ones can make it singular
                bound = min(bound, given + max(1, small - 1))
        return bound


def _kronecker(*factors: Array) -> Array:
    return functools.reduce(lambda left, right: np.kron(left, right) % PRIME, factors)


def typical_rank(shape: Iterable[int]) -> int:
    """Bound the rank of almost all real tensors of this shape.

    >>> typical_rank((2, 4, 4)), typical_rank((2, 3, 4))
    (5, 4)
    """
    *others, largest = _squeezed(shape) or (1,)
    return min(maximal_rank((*others, largest)), Products(tuple(others)).typical(largest))


def has_two_typical_ranks(shape: Iterable[int]) -> bool:
    """Whether this is 2 x n x n, whose real rank is n + 1 if an eigenvalue is not real."""
    sizes = _squeezed(shape)
    return len(sizes) == 3 and sizes[0] == 2 and sizes[1] == sizes[2]
