"""Gaussians with covariance, on rows with gaps: one Cholesky factor for each pattern of gaps.

A vector's lanes are features. With the values that are present put first, the factor's first
columns give their density, and its other rows each gap's distribution given them.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, types

from convac.engine.cpu import doubles
from convac.engine.cpu.compile_cache import cached_callback
from convac.engine.cpu.doubles import DOUBLES
from convac.engine.cpu.doubles import after_doubles as _after
from convac.engine.cpu.doubles import in_all_lanes as _all
from convac.engine.cpu.doubles import read_doubles as _read
from convac.engine.cpu.doubles import square_roots as _roots
from convac.engine.cpu.doubles import write_doubles as _write

LOGS, GRADIENTS, MOMENTS, REGRESSION = range(4)
_HALF_LOG_TAU = math.log(math.tau) / 2
_FACTORS = 8
"""So many diagonal entries share one logarithm. If each fits a float32, their product fits."""
_step: Callable[[Any], Any] = njit(inline="always", error_model="numpy")


@_step
def _present_first(at: Any, x: Any, row: int, size: int) -> int:
    """List a row's present values in `at`, then its gaps from last to first. Count the former."""
    seen = 0
    for d in range(size):
        present = x[row + d] == x[row + d]
        at[seen if present else size - 1 - d + seen] = d
        seen += present
    return seen


@_step
def _has_same_gaps(x: Any, row: int, other: int, size: int) -> bool:
    differences = 0
    for d in range(size):
        differences += (x[row + d] == x[row + d]) != (x[other + d] == x[other + d])
    return differences == 0


@_step
def _factorise(factor: Any, covariance: Any, at: Any, size: int, seen: int, rows: int) -> None:
    """Write `rows` rows of the first `seen` columns, with the diagonal's reciprocals on it."""
    for j in range(seen):
        inverse = _all(1.0)
        for i in range(j, rows):
            total = _read(covariance, at[i] * size + at[j])
            for k in range(j):
                total -= _read(factor, i * size + k) * _read(factor, j * size + k)
            if i == j:
                inverse = _all(1.0) / _roots(total)
            _write(factor, i * size + j, inverse if i == j else total * inverse)


@_step
def _log_peak(peak: Any, spare: Any, factor: Any, size: int, seen: int) -> None:
    """Write the log-density at the mean to `peak`."""
    for lane in range(DOUBLES):
        peak[lane] = -seen * _HALF_LOG_TAU
    for start in range(0, seen, _FACTORS):
        product = _all(1.0)
        for i in range(start, min(start + _FACTORS, seen)):
            product *= _read(factor, i * size + i)
        _write(spare, 0, product)
        for lane in range(DOUBLES):
            peak[lane] += math.log(spare[lane])


@_step
def _explained(factor: Any, start: int, white: Any, count: int) -> Any:
    """Return the inner product of `count` entries of a row of the factor with `white`."""
    total = _all(0.0)
    for k in range(count):
        total += _read(factor, start + k) * _read(white, k)
    return total


@_step
def _whiten(
    white: Any, x: Any, row: int, mean: Any, factor: Any, at: Any, size: int, seen: int
) -> Any:
    """Write L^-1 (x - mean) to `white`, and return its sum of squares."""
    squares = _all(0.0)
    for i in range(seen):
        offset = _all(x[row + at[i]]) - _read(mean, at[i]) - _explained(factor, i * size, white, i)
        offset *= _read(factor, i * size + i)
        _write(white, i, offset)
        squares += offset * offset
    return squares


@_step
def _gap_moments(
    white: Any, mean: Any, covariance: Any, factor: Any, at: Any, size: int, seen: int, i: int
) -> Any:
    """Return the mean and the variance of gap `at[i]`, given the values that are present."""
    centre, variance = _read(mean, at[i]), _read(covariance, at[i] * size + at[i])
    for k in range(seen):
        link = _read(factor, i * size + k)
        centre += link * _read(white, k)
        variance -= link * link
    return centre, variance


@_step
def _add_pulls(
    by_mean: Any, by_covariance: Any, weight: Any, pulls: Any, at: Any, size: int, seen: int
) -> None:
    """Add `weight` times covariance^-1 (x - mean), the `pulls`, and times their outer product."""
    for i in range(seen):
        pull = weight * _read(pulls, i)
        _write(by_mean, at[i], _read(by_mean, at[i]) + pull)
        for j in range(i + 1):
            cell = at[i] * size + at[j]
            _write(by_covariance, cell, _read(by_covariance, cell) + pull * _read(pulls, j))


@_step
def _solve_back(white: Any, factor: Any, size: int, seen: int) -> None:
    """Turn L^-1 (x - mean) into covariance^-1 (x - mean), in place."""
    for i in range(seen - 1, -1, -1):
        total = _read(white, i)
        for k in range(i + 1, seen):
            total -= _read(factor, k * size + i) * _read(white, k)
        _write(white, i, total * _read(factor, i * size + i))


@_step
def _subtract_precision(
    sums: Any, weight: Any, factor: Any, inverse: Any, at: Any, size: int, seen: int
) -> None:
    """Subtract `weight` times the inverse covariance. `inverse` becomes the transpose of L^-1."""
    for i in range(seen):
        reciprocal = _read(factor, i * size + i)
        _write(inverse, i * size + i, reciprocal)
        for j in range(i):
            total = _all(0.0)
            for k in range(j, i):
                total -= _read(factor, i * size + k) * _read(inverse, j * size + k)
            _write(inverse, j * size + i, total * reciprocal)
    for i in range(seen):
        for j in range(i + 1):
            total = _all(0.0)
            for k in range(i, seen):
                total += _read(inverse, i * size + k) * _read(inverse, j * size + k)
            place = at[i] * size + at[j]
            _write(sums, place, _read(sums, place) - weight * total)


def _run(
    job: int,
    count: int,
    size: int,
    stride: int,
    order: Any,
    x: Any,
    mean: Any,
    covariance: Any,
    by_row: Any,
    first: Any,
    second: Any,
    scratch: Any,
) -> None:
    """Do one job for one vector of features, over rows in an `order` that keeps patterns together.

    `x` is (rows, size), `mean` is size vectors and `covariance` size^2. A row's part of `by_row` is
    `stride` vectors from the last one's. `scratch` has room for 2 (size + 1)^2 vectors.

    - LOGS writes the log-densities to `by_row`.
    - GRADIENTS reads their weights there. It adds the gradient in the mean to `first`, and twice
      the lower half of that in the covariance to `second`.
    - MOMENTS writes each gap's mean to `first` and its variance to `second`, as (rows, size,
      stride) vectors.
    - REGRESSION does as LOGS, and writes the moments of the last gap alone, laid out as `by_row`.
    """
    white = scratch
    peak = _after(white, size)
    spare = _after(peak, 1)
    factor = _after(spare, 1)
    inverse = _after(factor, size * size)
    at = np.empty(size, np.int64)
    gives_logs = job in (LOGS, REGRESSION)
    start = 0
    while start < count:
        leader, end = order[start] * size, start + 1
        while end < count and _has_same_gaps(x, leader, order[end] * size, size):
            end += 1
        seen = _present_first(at, x, leader, size)
        needed = size if job == MOMENTS else min(seen + (job == REGRESSION), size)
        _factorise(factor, covariance, at, size, seen, needed)
        if gives_logs:
            _log_peak(peak, spare, factor, size, seen)
        weights = _all(0.0)
        for place in range(start, end):
            row = order[place]
            squares = _whiten(white, x, row * size, mean, factor, at, size, seen)
            if gives_logs:
                _write(by_row, row * stride, _read(peak, 0) - _all(0.5) * squares)
            if job == GRADIENTS:
                weight = _read(by_row, row * stride)
                weights += weight
                _solve_back(white, factor, size, seen)
                _add_pulls(first, second, weight, white, at, size, seen)
            for i in range(seen, needed):
                centre, variance = _gap_moments(white, mean, covariance, factor, at, size, seen, i)
                cell = row * size + at[i] if job == MOMENTS else row
                _write(first, cell * stride, centre)
                _write(second, cell * stride, variance)
        if job == GRADIENTS:
            _subtract_precision(second, weights, factor, inverse, at, size, seen)
        start = end


@functools.cache
def cholesky_kernel() -> Any:
    """Return `_run`, compiled. It takes the addresses of its arrays, and releases the GIL."""
    floats = [types.CPointer(types.float64)] * 7
    signature = types.void(*[types.int64] * 4, types.CPointer(types.int64), *floats)
    sources = Path(__file__).read_bytes() + Path(doubles.__file__).read_bytes()
    callback = cached_callback(_run, signature, sources)
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4, *[ctypes.c_void_p] * 8)(callback.address)
    call.owner = callback  # type: ignore[attr-defined]
    return call
