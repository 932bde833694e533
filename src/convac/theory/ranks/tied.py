"""Stars under shared weights: one limit of a level's matrix splits all of its regions at once.

As in `stars`, each region becomes a direct sum of stars, and a window a sum of pieces. Here a star
is a set of channels, each with a row of its own in the star's one column (on side J, the other way
round). All other channels vanish on it. In a piece, the rows and columns of new channel m are then
the monomials in row m of the matrix W, with one variable from each child's star. A skipped channel
k is there if every star has it, as the single entry in the row and the column of the powers of k.

Say that the piece has a distinct rows and b <= a distinct columns. Two limits split it:

1. Scale each channel to be far smaller than the one before it, the new ones first. The weights that
   read it can undo that. The first a channels get a row each, and the rest vanish.
2. Take W[m, k] = t^(m e_k), with e_k growing fast in k, and let t go to 0. A column is then t^(m e)
   for an e of its own. Scaling the columns by powers of t leaves channel m only in the column whose
   line in m is the lowest, and these lines can cut the new channels into any consecutive runs.

Neither limit depends on the piece, so they serve every window of the level. The columns are the new
stars. Those of siblings often read different variables, which gives their products more rows than
`tied_products` counts, and they keep the channels that skip the next convolution.

The first limit hides skipped channels that count. A product of *whole* pieces, those of one column,
is not split, so it can keep all the rows that its channels span for almost all weights. Its skipped
channels are random points of a product of families of polynomials. Families of d and d' dimensions
multiply to at least d + d' - 1, and so many of the points are independent.
"""

import functools
import math
from collections import defaultdict
from typing import NamedTuple, TypeAlias, TypeVar

from convac.theory.ranks.flows import tied_products
from convac.theory.ranks.subtrees import Subtree, Subtrees, reads_all_groups

_MOST_KINDS = 32
"""Beyond these many kinds of stars or pieces, the rarest forget their channels."""
_CHILD_COST = 500
"""The work for each channel of each child."""


class _Star(NamedTuple):
    size: int
    channels: int = 0
    """A bit for each channel, or 0 if they are forgotten.

    The bits of the skipped group only count: taking its first channels leaves the fewest monomials.
    """
    side: int = 0
    is_whole: bool = False

    def forgotten(self) -> "_Star":
        return _Star(self.size, 0, self.side)


_Factors: TypeAlias = tuple[_Star, ...]


class _Piece(NamedTuple):
    rows: _Factors
    """The children's stars on side I, but for those of size 1."""
    columns: _Factors
    held: int = 0
    """A bit for each skipped channel that all of its stars have."""
    spanned: int = 0
    """If all of its stars are whole, the dimensions that the skipped channels span."""

    def forgotten(self) -> "_Piece":
        return _Piece(_forgotten(self.rows), _forgotten(self.columns))


_Kind = TypeVar("_Kind", _Star, _Piece)


def tied_cost(subtrees: Subtrees) -> float:
    """Estimate the work of `tied_rank`; infinite for a network that it does not handle."""
    if not reads_all_groups(subtrees):
        return math.inf
    return _CHILD_COST * sum(
        len(node.edges) * sum(subtrees.channels(node)[:2]) for node in subtrees.nodes
    )


def tied_rank(subtrees: Subtrees) -> int:
    """Return the lower bound: the number of stars at the root."""
    found: list[dict[_Star, int]] = []
    for node in subtrees.nodes:
        if node.level:
            found.append(_window(subtrees, node, found))
        elif node.dimension == subtrees.plan.features:
            found.append({_Star(node.dimension, _run(0, node.dimension), node.side, True): 1})
        else:
            found.append({_Star(node.dimension, 0, node.side): 1})
    return sum(found[-1].values())


def _window(subtrees: Subtrees, node: Subtree, found: list[dict[_Star, int]]) -> dict[_Star, int]:
    """Count a window's stars. Weights of zero drop all skipped groups but the newest."""
    width, skipped = (*subtrees.channels(node), 0)[:2]
    # Windows of two sizes would scale a skipped channel differently, which no weight undoes.
    skipped *= len(subtrees.level(node).windows) == 1
    most = width + skipped
    pieces = {_Piece((), (), _run(0, skipped), min(1, skipped)): 1}
    for child, _ in node.edges:
        grown: dict[_Piece, int] = defaultdict(int)
        for (rows, columns, held, spanned), times in _fewer(pieces).items():
            for star, copies in found[child].items():
                piece = _Piece(
                    rows if star.side else _times(rows, star, most),
                    _times(columns, star, most) if star.side else columns,
                    held & star.channels,
                    min(skipped, spanned + star.size - 1) if spanned and star.is_whole else 0,
                )
                grown[piece] += times * copies
        pieces = grown
    stars: dict[_Star, int] = defaultdict(int)
    for piece, times in pieces.items():
        for star in _split(piece, width, most):
            stars[star] += times
    return _fewer(stars)


def _fewer(counts: dict[_Kind, int]) -> dict[_Kind, int]:
    for rare in sorted(counts, key=counts.__getitem__)[:-_MOST_KINDS]:
        count = counts.pop(rare)
        counts[rare.forgotten()] += count
    return counts


@functools.lru_cache(2**14)
def _forgotten(factors: _Factors) -> _Factors:
    return tuple(_Star(star.size) for star in factors)


@functools.lru_cache(2**16)
def _times(factors: _Factors, star: _Star, most: int) -> _Factors:
    """Add a star to one side of a piece. All sides with `most` monomials are alike."""
    if star.size == 1:
        return factors
    factors = tuple(sorted((*factors, _Star(star.size, star.channels))))
    if _count(factors, most) == most:
        return (_Star(most),)
    return factors if all(each.channels for each in factors) else _forgotten(factors)


@functools.lru_cache(2**16)
def _count(factors: _Factors, most: int) -> int:
    """Count the distinct monomials, up to `most`."""
    least = tied_products([(star.size, 1) for star in factors], most)
    if least == most or not all(star.channels for star in factors):
        return least
    return min(most, len(_monomials(factors)))


def _monomials(factors: _Factors) -> set[int]:
    """Return their exponents e, where e_k = (1 + the number of factors)^k."""
    found, base = {0}, len(factors) + 1
    for star in factors:
        exponents = [base**k for k in _bits(star.channels)]
        found = {total + exponent for total in found for exponent in exponents}
    return found


@functools.lru_cache(2**16)
def _split(piece: _Piece, width: int, most: int) -> list[_Star]:
    """Split a piece into stars whose sizes differ by at most one."""
    rows, columns, others = _count(piece.rows, most), _count(piece.columns, most), piece.columns
    side = int(columns > rows)
    if side:
        rows, columns, others = columns, rows, piece.rows
    new = min(width, rows)
    held = _bits(piece.held)[: rows - new]
    total = new + len(held)
    if columns == 1:
        size = max(total, min(rows, new + piece.spanned))
        return [_Star(size, _run(0, size), side, True)]
    if columns >= total:
        return [_Star(1, 1 << k) for k in range(new)] + [_Star(1)] * len(held)

    # Whether each column, in the order of the exponents, has a skipped channel. Those that read a
    # child's skipped group come last, so it does not matter which of its channels they read.
    powers = {len(others) * (len(others) + 1) ** k for k in held}
    has_skip = [e in powers for e in sorted(_monomials(others))] if held else [False] * columns
    size, spare = divmod(total, columns)
    larger = set(sorted(range(columns), key=lambda column: not has_skip[column])[:spare])
    stars, start = [], 0
    for column, skip in enumerate(has_skip):
        length = size + (column in larger) - skip
        stars.append(_Star(length + skip, _run(start, length) | skip << width, side))
        start += length
    return stars


def _run(start: int, length: int) -> int:
    return ((1 << length) - 1) << start


def _bits(channels: int) -> list[int]:
    return [k for k in range(channels.bit_length()) if channels >> k & 1]
