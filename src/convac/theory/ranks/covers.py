"""Covers: upper bounds on the ranks of several matrices at once.

Some channels of a region are matrices, I against J. They have the *cover* (x, y) if each is a sum
of a matrix within x fixed rows and one within y fixed columns, where rows are functions of I and
columns of J. Any combination of them then has rank at most x + y. A cut is a cover with x or y
zero. Others help where one part of a region is short of rows and another of columns.

Only the lower convex hull of the covers matters, and it is kept as a list from (0, y) to (x, 0).
"""

import itertools
import math
from collections.abc import Iterable
from typing import TypeAlias

Covers: TypeAlias = list[tuple[int, int]]

_MOST_CORNERS = 12
"""Leaving out a cover is always safe, and more than these seldom tighten a bound."""


def hull(*candidates: Iterable[tuple[int, int]]) -> Covers:
    """Keep the covers that are the cheapest at some prices of rows and columns."""
    corners: Covers = []
    for x, y in sorted(itertools.chain(*candidates)):
        if corners and y >= corners[-1][1]:
            continue
        while len(corners) > 1 and _turn(corners[-2], corners[-1], (x, y)) <= 0:
            corners.pop()
        corners.append((x, y))
    while len(corners) > _MOST_CORNERS:
        del corners[min(range(1, len(corners) - 1), key=lambda i: _turn(*corners[i - 1 : i + 2]))]
    return corners


def _turn(a: tuple[int, int], b: tuple[int, int], c: tuple[int, int]) -> int:
    return (b[0] - a[0]) * (c[1] - b[1]) - (b[1] - a[1]) * (c[0] - b[0])


def of_shape(rows: int, columns: int) -> Covers:
    """Return the covers of matrices of this shape."""
    return [(0, columns), (rows, 0)]


def rank(covers: Covers) -> int:
    """Bound the rank of any one combination."""
    return min(x + y for x, y in covers)


def _parts(covers: Covers) -> list[tuple[int, int]]:
    return [(x - u, v - y) for (u, v), (x, y) in itertools.pairwise(covers)]


def _of_parts(parts: list[tuple[int, int]]) -> Covers:
    """Cover each part by its rows or its columns, those with the fewest rows per column first."""
    x, y = 0, sum(columns for _, columns in parts)
    covers = [(x, y)]
    for rows, columns in sorted(parts, key=lambda part: math.log(part[0]) - math.log(part[1])):
        x, y = x + rows, y - columns
        covers.append((x, y))
    return hull(covers)


def together(first: Covers, second: Covers) -> Covers:
    """Cover two sets of matrices at once: rows and columns add."""
    return _of_parts(_parts(first) + _parts(second))


def product(first: Covers, second: Covers) -> Covers:
    """Cover the Kronecker products of a matrix of one set with one of the other.

    The cheapest covers of a set are nested (its Harder-Narasimhan filtration), so its matrices are
    block triangular, with one part for each edge of the hull. Their products are block triangular
    in the products of parts, and at any prices each of those may take its cheaper side. That total
    is a sum of prices of either factor, so it only grows when bounds replace the true covers.
    """
    return _of_parts([(a * c, b * d) for a, b in _parts(first) for c, d in _parts(second)])


def power(covers: Covers, count: int, same_factors: bool) -> Covers:
    """Cover products of `count` matrices of one set; with `same_factors`, of one with itself.

    Such a power commutes with reordering its factors, so its symmetric part splits off.
    """
    result = covers
    for digit in f"{count:b}"[1:]:
        result = product(result, result)
        result = product(result, covers) if digit == "1" else result
    if not same_factors or count == 1:
        return result
    shape = covers[-1][0], covers[0][1]
    symmetric = [math.comb(size + count - 1, count) for size in shape]
    rest = [size**count - part for size, part in zip(shape, symmetric, strict=True)]
    split = together(of_shape(*symmetric), of_shape(*rest)) if all(rest) else of_shape(*symmetric)
    return hull(result, split)


def few(covers: Covers, count: int) -> Covers:
    """Cover a set of only `count` matrices: within one column, they have at most so many rows."""
    rows, columns = min(x + count * y for x, y in covers), min(y + count * x for x, y in covers)
    return hull(covers, of_shape(rows, columns))


def extended(whole: Covers, part: Covers, count: int) -> Covers:
    """Cover a set that is `part` and `count` further matrices, and has the covers `whole`.

    Take (x, y) of the whole and (u, v) of the part. Beyond those x + u rows, the part lies in v of
    the y columns. In each other column only the further matrices remain, with a row each.
    """
    pairs = list(itertools.product(whole, part))
    by_rows = [(x + u + count * (y - v), v) for (x, y), (u, v) in pairs if v < y]
    by_columns = [(u, y + v + count * (x - u)) for (x, y), (u, v) in pairs if u < x]
    return hull(whole, by_rows, by_columns)
