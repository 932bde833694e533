"""Sum-product passes over a tree of discrete nodes, for many components side by side.

The components share the tree and its tables. Each has its own *tilts*, a positive factor for each
level of each node, and lies in one lane of the vectors. Only a row's gaps are visited: a node whose
level is known cuts the tree. `model/latent_trees.py` describes the arrays. Here `codes` are the
nodes' levels, with -1 for a gap; `given` is the log of a factor for each level of a gap; and
`beliefs` are (slots, lanes). Loops stand for array expressions, which are slow to compile.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from convac.engine.cpu.compile_cache import cached_callback

Array = Any
_FLAGS = {"reassoc", "contract", "nsz"}
_njit: Any = functools.partial(numba.njit, fastmath=_FLAGS, no_cfunc_wrapper=True)
_step: Callable[[Any], Any] = _njit(error_model="numpy", no_cpython_wrapper=True)
_FLOOR_32, _FLOOR_64 = 1e-18, 1e-280
"""The least belief. Rounding up can only overstate a normaliser, so training cannot exploit it."""
_RANGE, _BETWEEN_CHECKS = 1e140, 4
"""A running product past this goes into its logarithm. So few nodes cannot move it by as much."""


@_step
def _normalise(
    beliefs: Array, start: int, end: int, work: Array, product: Array, floor: Any
) -> None:
    """Move the sum of a node's beliefs into the running product."""
    for k in range(len(work)):
        work[k] = beliefs[start, k]
    for slot in range(start + 1, end):
        for k in range(len(work)):
            work[k] += beliefs[slot, k]
    for k in range(len(work)):
        product[k] *= work[k]
        work[k] = np.float32(1) / work[k]
    for slot in range(start, end):
        for k in range(len(work)):
            beliefs[slot, k] = max(beliefs[slot, k] * work[k], floor)


@_step
def _rescale(product: Array, logs: Array) -> None:
    """Move the running product into its logarithm, if it nears the end of the range."""
    outside = 0
    for k in range(len(product)):
        outside += (product[k] > _RANGE) | (product[k] < 1 / _RANGE)
    for k in range(len(product) if outside else 0):
        logs[k] += math.log(product[k])
        product[k] = 1


@_step
def _message(tables: Array, entry: int, beliefs: Array, start: int, end: int, work: Array) -> None:
    """Put a node's message to one level of its parent in `work`."""
    factor = tables[entry]
    for k in range(len(work)):
        work[k] = factor * beliefs[start, k]
    for slot in range(start + 1, end):
        factor = tables[entry + slot - start]
        for k in range(len(work)):
            work[k] += factor * beliefs[slot, k]


@_step
def _up(
    tree: Any,
    tables: Array,
    codes: Array,
    given: Array,
    tilts: Array,
    beliefs: Array,
    floor: Any,
    logs: Array,
) -> None:
    """Leave each gap's beliefs given its subtree. Add each lane's log sum over them to `logs`."""
    order, parents, starts, entries, sources = tree
    lanes, constant, visited = tilts.shape[1], 0.0, 0
    work, product, evidence = np.empty(lanes, tilts.dtype), np.empty(lanes), np.empty(len(given))
    for k in range(lanes):
        product[k] = 1
    for slot in range(len(given)):
        evidence[slot] = given[slot]
    for place in range(len(order) - 1, -1, -1):
        node = order[place]
        start, end, parent = starts[node], starts[node + 1], parents[node]
        if codes[node] < 0:
            top = evidence[start]
            for slot in range(start + 1, end):
                top = max(top, evidence[slot])
            constant += top
            for slot in range(start, end):
                factor, source = tilts.dtype.type(math.exp(evidence[slot] - top)), sources[slot]
                for k in range(lanes):
                    beliefs[slot, k] = factor * tilts[source, k]
            _normalise(beliefs, start, end, work, product, floor)
            if (visited := visited + 1) % _BETWEEN_CHECKS == 0:
                _rescale(product, logs)
        elif codes[parent] < 0:
            for level in range(starts[parent + 1] - starts[parent]):
                entry = entries[node] + level * (end - start) + codes[node]
                evidence[starts[parent] + level] += math.log(tables[entry])
    for place in range(len(order) - 1, -1, -1):
        node = order[place]
        if codes[node] >= 0:
            continue
        start, end, parent = starts[node], starts[node + 1], parents[node]
        if codes[parent] >= 0:
            _message(
                tables, entries[node] + codes[parent] * (end - start), beliefs, start, end, work
            )
            for k in range(lanes):
                product[k] *= work[k]
        else:
            for slot in range(starts[parent], starts[parent + 1]):
                entry = entries[node] + (slot - starts[parent]) * (end - start)
                _message(tables, entry, beliefs, start, end, work)
                for k in range(lanes):
                    beliefs[slot, k] *= work[k]
            _normalise(beliefs, starts[parent], starts[parent + 1], work, product, floor)
        if (visited := visited + 1) % _BETWEEN_CHECKS == 0:
            _rescale(product, logs)
    for k in range(lanes):
        logs[k] += math.log(product[k]) + constant


@_step
def _down(
    tree: Any,
    tables: Array,
    codes: Array,
    shares: Array,
    beliefs: Array,
    work: Array,
    counts: Array,
) -> None:
    """Turn what `_up` left into marginals times the lanes' shares, and write the entries' counts.

    `work` has a row for each level of the largest node, and one more.
    """
    order, parents, starts, entries, _ = tree
    lanes, ratios = len(shares), work[-1]
    for node in order:
        if codes[node] >= 0:
            continue
        start, end, parent = starts[node], starts[node + 1], parents[node]
        for own in range(end - start):
            for k in range(lanes):
                work[own, k] = 0
        for level in range(starts[parent + 1] - starts[parent]):
            if codes[parent] >= 0 and codes[parent] != level:
                continue
            entry = entries[node] + level * (end - start)
            _message(tables, entry, beliefs, start, end, ratios)
            above = shares if codes[parent] >= 0 else beliefs[starts[parent] + level]
            for k in range(lanes):
                ratios[k] = above[k] / ratios[k]
            for own in range(end - start):
                factor, count = tables[entry + own], tables.dtype.type(0)
                for k in range(lanes):
                    pair = ratios[k] * factor * beliefs[start + own, k]
                    work[own, k] += pair
                    count += pair
                counts[entry + own] = count
        for own in range(end - start):
            for k in range(lanes):
                beliefs[start + own, k] = work[own, k]


@_step
def _alternatives(
    tree: Any, tables: Array, codes: Array, tilts: Array, beliefs: Array, ratios: Array
) -> None:
    """Write, for each level of each known node, how much likelier each lane is with it.

    `beliefs` holds the gaps' marginals. Given a node, its neighbours are independent.
    """
    order, parents, starts, entries, sources = tree
    lanes = len(ratios)
    for node in order:
        if codes[node] >= 0:
            present = sources[starts[node] + codes[node]]
            for slot in range(starts[node], starts[node + 1]):
                source = sources[slot]
                for k in range(lanes):
                    beliefs[slot, k] = tilts[source, k] / tilts[present, k]
    for child in order:
        parent, levels = parents[child], starts[child + 1] - starts[child]
        for node, other, stride, across in (child, parent, 1, levels), (parent, child, levels, 1):
            if codes[node] < 0 or node == len(order):
                continue
            for level in range(starts[node + 1] - starts[node]):
                if level == codes[node]:
                    continue
                for k in range(lanes):
                    ratios[k] = 0
                for beside in range(starts[other + 1] - starts[other]):
                    entry, slot = entries[child] + beside * across, starts[other] + beside
                    ratio = tables[entry + level * stride] / tables[entry + codes[node] * stride]
                    if codes[other] < 0:
                        for k in range(lanes):
                            ratios[k] += ratio * beliefs[slot, k]
                    elif codes[other] == beside:
                        for k in range(lanes):
                            ratios[k] = ratio
                slot = starts[node] + level
                for k in range(lanes):
                    beliefs[slot, k] = min(beliefs[slot, k] * ratios[k], 1 / _FLOOR_64)


def _normalisers(
    tree: Any, tables: Array, codes: Array, given: Array, tilts: Array, beliefs: Array, logs: Array
) -> None:
    _up(tree, tables, codes, given, tilts, beliefs, np.float32(_FLOOR_32), logs)


def _counts(
    tree: Any,
    tables: Array,
    codes: Array,
    shares: Array,
    beliefs: Array,
    work: Array,
    counts: Array,
) -> None:
    _down(tree, tables, codes, shares, beliefs, work, counts)


def _sums(tree: Any, tables: Array, codes: Array, given: Array, tilts: Array) -> Array:
    """Return the (rows, lanes) logs of the sums over each row's gaps."""
    logs, beliefs = (
        np.zeros((len(codes), tilts.shape[1])),
        np.zeros((given.shape[1], tilts.shape[1])),
    )
    for row in range(len(codes)):
        _up(tree, tables, codes[row], given[row], tilts, beliefs, _FLOOR_64, logs[row])
    return logs


def _odds(
    tree: Any,
    tables: Array,
    codes: Array,
    given: Array,
    tilts: Array,
    shares: Array,
    of_present: bool,
) -> Array:
    """Return (rows, slots) means over the lanes: of the gaps' marginals, and of `_alternatives`."""
    order, _, starts, _, _ = tree
    lanes, most = tilts.shape[1], 0
    for node in order:
        most = max(most, starts[node + 1] - starts[node])
    odds, beliefs = np.zeros(given.shape), np.zeros((given.shape[1], lanes))
    work, ones, counts = np.zeros((most + 1, lanes)), np.empty(lanes), np.empty(len(tables))
    for k in range(lanes):
        ones[k] = 1
    for row in range(len(codes)):
        _up(tree, tables, codes[row], given[row], tilts, beliefs, _FLOOR_64, work[0])
        _down(tree, tables, codes[row], ones, beliefs, work, counts)
        if of_present:
            _alternatives(tree, tables, codes[row], tilts, beliefs, work[0])
        for node in order:
            if of_present | (codes[row, node] < 0):
                for slot in range(starts[node], starts[node + 1]):
                    total = 0.0
                    for k in range(lanes):
                        total += beliefs[slot, k] * shares[row, k]
                    odds[row, slot] = total
    return odds


def _draw(
    tree: Any, tables: Array, codes: Array, given: Array, tilts: Array, clocks: Array
) -> None:
    """Fill each row's gaps in place, from its own (sources, 1) tilts, and from the top down.

    A gap takes the level with the most chance over its clock. Exponential clocks make that a draw.
    """
    order, parents, starts, entries, _ = tree
    beliefs, unused = np.zeros((given.shape[1], 1)), np.zeros((1, 1))
    for row in range(len(codes)):
        _up(tree, tables, codes[row], given[row], tilts[row], beliefs, _FLOOR_64, unused[0])
        for node in order:
            if codes[row, node] >= 0:
                continue
            start, levels = starts[node], starts[node + 1] - starts[node]
            entry, best = entries[node] + codes[row, parents[node]] * levels, -1.0
            codes[row, node] = 0
            for level in range(levels):
                speed = (
                    tables[entry + level] * beliefs[start + level, 0] / clocks[row, start + level]
                )
                if speed > best:
                    codes[row, node], best = level, speed


_SINGLE, _DOUBLE, _CODES = numba.float32, numba.float64, numba.int64
_TRAINING = _SINGLE[::1], _CODES[::1]
_QUERY = _DOUBLE[::1], _CODES[:, ::1], _DOUBLE[:, ::1]
_KERNELS: dict[str, tuple[Any, ...]] = {
    "normalisers": (
        _normalisers,
        *_TRAINING,
        _DOUBLE[::1],
        _SINGLE[:, ::1],
        _SINGLE[:, ::1],
        _DOUBLE[::1],
    ),
    "counts": (_counts, *_TRAINING, _SINGLE[::1], _SINGLE[:, ::1], _SINGLE[:, ::1], _SINGLE[::1]),
    "sums": (_sums, *_QUERY, _DOUBLE[:, ::1]),
    "odds": (_odds, *_QUERY, _DOUBLE[:, ::1], _DOUBLE[:, ::1], numba.boolean),
    "draw": (_draw, *_QUERY, _DOUBLE[:, :, ::1], _DOUBLE[:, ::1]),
}


@functools.cache
def kernel(name: str) -> Any:
    """Return one of the `_KERNELS`, compiled or loaded at its first use."""
    function, *arguments = _KERNELS[name]
    signature = numba.types.UniTuple(_CODES[::1], 5), *arguments
    jit = functools.partial(_njit, nogil=True)
    return cached_callback(function, signature, Path(__file__).read_bytes(), jit)
