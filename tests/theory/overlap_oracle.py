"""Brute force for kernels wider than 1: the outputs on all templates, modulo a prime.

It is written from the network's definition, presets included, and shares no code with the library.
"""

import functools
import itertools
import math
from typing import NamedTuple

import flint
import numpy as np

from convac import Architecture, Geometry

PRIME = 268_435_399  # below 2^28, so that 128 products add up within int64


class Case(NamedTuple):
    preset: str
    shape: tuple[int, ...]
    window: int
    options: dict
    side: list[int]

    @property
    def architecture(self):
        if self.preset == "sequence":
            return Architecture(Geometry.sequence(self.shape, self.window), **self.options)
        return Architecture(Geometry.named(self.preset, self.shape), **self.options)


def _parents(case, shape):
    """For each position of a grid, its window's position and its place in that window."""
    longest = max(axis for axis, side in enumerate(shape) if side == max(shape))

    def along(axis, at):
        side = shape[axis]
        match case.preset:
            case "mirror":
                return min(at, side - 1 - at), int(at > side - 1 - at)
            case "dilated":
                return divmod(at, (side + 1) // 2)[::-1]
            case "shallow":
                return 0, at
            case "binary" if axis != longest:
                return at, 0
        return divmod(at, case.window)

    return {
        at: tuple(zip(*map(along, range(len(at)), at), strict=True)) for at in np.ndindex(shape)
    }


def _pooled_shape(parents):
    return tuple((np.max([parent for parent, _ in parents.values()], axis=0) + 1).tolist())


def _depth(case):
    shape, depth = case.shape, 0
    while math.prod(shape) > 1:
        shape, depth = _pooled_shape(_parents(case, shape)), depth + 1
    return depth


def true_rank(case, dimensions=None, seed=0):
    """The rank for random weights. Features are generic, or indicators of so many `dimensions`."""
    rng, options, count = np.random.default_rng(seed), case.options, math.prod(case.shape)
    features, kernel, block = options["features"], options["kernel"], options["block_size"]
    last, sharing = len(options["widths"]) * block, options["sharing"]
    skips = set(options["skips"]) | {
        (target - 1 - back, target)
        for target in range(1, last + 1)
        for back in range(1, min(options["growth"], target) + 1)
    }

    @functools.cache
    def weights(name, *shape):
        return rng.integers(0, PRIME, shape)

    def read(made, target, owner):
        """Return the groups that a convolution reads. An added skip changes the newest group."""
        sources = [target - 1, *(source for source, end in sorted(skips) if end == target)]
        if options["skip_merge"] == "add" and len(sources) > 1:
            scales = weights(("add", target, owner), len(sources), len(made[target - 1]), 1)
            made[target - 1] = sum(map(np.multiply, scales, map(made.get, sources))) % PRIME
        return np.concatenate(
            [made[s] for s in sources[: 1 if options["skip_merge"] == "add" else None]]
        )

    sizes = dimensions or [features] * count
    inputs = np.indices(sizes).reshape(count, -1)
    if dimensions:
        tables = [np.eye(size, dtype=int)[np.arange(features) % size] for size in sizes]
    else:
        tables = [weights("features", features, features)] * count
    grid = {at: {-1: tables[p][:, inputs[p]]} for p, at in enumerate(np.ndindex(case.shape))}
    shape, reach = case.shape, range(-((kernel - 1) // 2), kernel // 2 + 1)
    for level, width in enumerate(options["widths"]):
        parents = _parents(case, shape)
        owners = {at: {"none": at, "window": parents[at][1], "full": 0}[sharing] for at in grid}
        for step in range(level * block, (level + 1) * block):
            # A sum after pooling belongs to no place in a window.
            adders = owners if step % block or sharing != "window" else dict.fromkeys(grid, 0)
            stacks = {at: read(grid[at], step, adders[at]) for at in grid}
            for at, made in grid.items():
                made[step] = 0
                for tap in itertools.product(reach, repeat=len(shape)):
                    if (stack := stacks.get(tuple(np.add(at, tap).tolist()))) is not None:
                        matrix = weights((step, owners[at], tap), width, len(stack))
                        made[step] = (made[step] + matrix @ stack) % PRIME
        pooled, shape = {}, _pooled_shape(parents)
        for parent in np.ndindex(shape):
            window = [made for at, made in grid.items() if parents[at][0] == parent]
            pooled[parent] = {}
            for source in window[0]:
                parts = [made[source] for made in window]
                if source < step and options["skip_pool"] == "average":
                    value = sum(parts) % PRIME * pow(len(parts), -1, PRIME) % PRIME
                else:
                    value = functools.reduce(lambda a, b: a * b % PRIME, parts)
                pooled[parent][source] = value
        grid = pooled
    stack = read(grid.popitem()[1], last, 0)
    tensor = (weights("output", len(stack)) @ stack % PRIME).reshape(sizes)
    others = [patch for patch in range(count) if patch not in case.side]
    rows = math.prod(sizes[patch] for patch in case.side)
    matrix = tensor.transpose([*case.side, *others]).reshape(rows, -1)
    return flint.nmod_mat(*matrix.shape, matrix.ravel().tolist(), PRIME).rank()


def random_case(seed, entries=2**12):
    """A network with at most so many inputs. Most are narrow, since wide ones have full rank."""
    rng = np.random.default_rng([3, seed])
    features = int(rng.choice([2, 2, 2, 2, 3, 4]))
    most = int(math.log(entries + 1, features))
    shapes = itertools.product(range(1, most + 1), repeat=int(rng.choice([1, 1, 1, 2, 2, 3])))
    shapes = [shape for shape in shapes if max(3, 0.6 * most) <= math.prod(shape) <= most]
    shapes = [shape for shape in shapes if min(shape) > 1] * 8 + shapes
    shape = shapes[rng.integers(len(shapes))]
    preset = str(rng.choice(["square", "mirror", "dilated", "shallow", "binary", "sequence"]))
    case = Case(preset, shape, int(rng.integers(3, 6)) if preset == "sequence" else 2, {}, [])
    depth, block = _depth(case), 2 if rng.random() < 0.2 else 1
    options = {
        "features": features,
        "kernel": int(rng.choice([2, 2, 2, 3, 3, 4, 5])),
        "widths": rng.integers(1, rng.choice([1, 2, 4]) + 1, depth).tolist(),
        "block_size": block,
        "sharing": str(rng.choice(["none", "full", "window"])),
        "growth": int(rng.choice([0, 0, 0, 1, 2])),
        "skips": [],
        "skip_pool": str(rng.choice(["product", "product", "average"])),
        "skip_merge": "concat",
    }
    if rng.random() < 0.2:
        source = int(rng.integers(-1, depth * block - 1))
        options["skips"] = [(source, int(rng.integers(source + 2, depth * block + 1)))]
    if rng.random() < 0.12:
        options |= {"skip_merge": "add", "widths": [features] * depth}
    count = math.prod(shape)
    size = int(rng.integers(max(1, count // 3), count // 2 + 1))
    if rng.random() < 0.6:  # a run of rows or of columns, which has a short border
        order = np.arange(count).reshape(shape).ravel(rng.choice(["C", "F"]))
        side = np.roll(order, rng.choice([0, rng.integers(count)]))[:size]
    else:
        side = rng.permutation(count)[:size]
    return case._replace(options=options, side=sorted(side.tolist()))
