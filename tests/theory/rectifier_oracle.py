"""Brute force: a rectifier network on every filling of its patches, in exact arithmetic.

It is written from the network's definition. It reads an architecture's options and its geometry's
windows, and nothing of the plan: even the layout of the weight vector is worked out here.
"""

import functools
import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import flint
import numpy as np

from convac import Architecture, Geometry
from tests.theory.oracle import random_geometry


class Exact(NamedTuple):
    """Python integers over one denominator."""

    top: np.ndarray
    bottom: int = 1


def exact(values):
    fractions = [Fraction(each) for each in np.ravel(values).tolist()]
    bottom = math.lcm(*(each.denominator for each in fractions))
    tops = np.array([int(each * bottom) for each in fractions], dtype=object)
    return Exact(tops.reshape(np.shape(values)), bottom)


def aligned(values):
    bottom = math.lcm(*(each.bottom for each in values))
    return [top if own == bottom else top * (bottom // own) for top, own in values], bottom


def pool(kind, values):
    if kind == "product":
        return Exact(*map(math.prod, zip(*values, strict=True)))
    tops, bottom = aligned(values)
    if kind == "max":
        return Exact(functools.reduce(np.maximum, tops), bottom)
    return Exact(sum(tops), bottom * len(tops))


class Given:
    """Hands out consecutive parts of a weight vector and a bias vector."""

    def __init__(self, weights, biases):
        self.left = {"weights": weights, "biases": biases}

    def __call__(self, name, *shape):
        if self.left[name] is None:
            return np.zeros(shape)
        part, self.left[name] = np.split(self.left[name], [math.prod(shape)])
        return part.reshape(shape)


def outputs(net, take, leaves):
    """The first output. `take(name, *shape)` gives the next weights; a leaf is (M, *batch)."""
    graph, last = net.geometry.regions, net.convolutions
    skips = set(net.skips) | {
        (target - 1 - back, target)
        for target in range(1, last + 1)
        for back in range(1, min(net.growth, target) + 1)
    }
    spread = [1] * (leaves[0].ndim - 1)

    def matrices(count, rows, columns):
        weights, biases = take("weights", count, rows, columns), take("biases", count, rows)
        return [
            (exact(w), exact(b.reshape(-1, *spread))) for w, b in zip(weights, biases, strict=True)
        ]

    def convolve(matrix, groups, rectify=True):
        (weights, bias), (tops, bottom) = matrix, aligned(groups)
        sums = [0] * len(bias.top)
        for column, channel in zip(weights.top.T, itertools.chain(*tops), strict=True):
            for row in np.flatnonzero(column):
                sums[row] = sums[row] + column[row] * channel
        sums = np.broadcast_arrays(
            *(np.array(each, dtype=object, ndmin=len(spread)) for each in sums)
        )
        tops, bottom = aligned([Exact(np.stack(sums), bottom * weights.bottom), bias])
        return Exact(
            np.maximum(sum(tops), 0) if rectify and net.activation == "relu" else sum(tops), bottom
        )

    def merge(weights, values):
        factors, (tops, bottom) = exact(weights), aligned(values)
        terms = (f.reshape(-1, *spread) * top for f, top in zip(factors.top.T, tops, strict=True))
        return Exact(sum(terms), bottom * factors.bottom)

    def arriving(made, target):
        return [made[max(made)]] + [made[s] for s, t in sorted(skips, reverse=True) if t == target]

    def read(made, target):
        return arriving(made, target)[: None if net.skip_merge == "concat" else 1]

    def add(values, owners, target):
        first = arriving(values[0], target)
        if net.skip_merge == "add" and len(first) > 1:
            weights = take("weights", max(owners) + 1, len(first[0].top), len(first))
            for made, owner in zip(values, owners, strict=True):
                made[max(made)] = merge(weights[owner], arriving(made, target))

    def taps(children, level):
        """For each child, the positions among `children` that the kernel covers, or None."""
        if net.kernel == 1 or len(children) == 1:
            return [[at] for at in range(len(children))]
        grid, first = net.geometry.grids[level], min(children)
        reach = [
            range(-min((net.kernel - 1) // 2, side - 1), min(net.kernel // 2, side - 1) + 1)
            for side in grid
        ]
        at = {np.unravel_index(child - first, grid): n for n, child in enumerate(children)}
        offsets = list(itertools.product(*reach))
        return [[at.get(tuple(np.add(here, each))) for each in offsets] for here in at]

    def run_block(level, edges):
        children, places = ([edge[at] for edge in edges] for at in (2, 3))
        by_place = [sorted(set(places)).index(place) for place in places]
        owners = {"none": range(len(edges)), "window": by_place}.get(net.sharing, [0] * len(edges))
        values, covered = [dict(value[child]) for child in children], taps(children, level - 1)
        for step in range((level - 1) * net.block_size, level * net.block_size):
            if step % net.block_size:
                add(values, owners, step)
            inputs = [read(made, step) for made in values]
            columns = len(covered[0]) * sum(len(group.top) for group in inputs[0])
            stack = matrices(max(owners) + 1, net.widths[level - 1], columns)
            for made, owner, near in zip(values, owners, covered, strict=True):
                groups = [
                    Exact(np.zeros((len(group.top), *spread), object))
                    if n is None
                    else inputs[n][g]
                    for n in near
                    for g, group in enumerate(inputs[0])
                ]
                for source in [s for s in made if not any(a == s and t > step for a, t in skips)]:
                    del made[source]
                made[step] = convolve(stack[owner], groups)
        return dict(zip(edges, values, strict=True))

    value = {patch: {-1: Exact(leaf.astype(object))} for patch, leaf in enumerate(leaves)}
    if net.sharing != "none" and not net.geometry.is_layered:  # a chain that shares its weights
        width = net.widths[0]
        (emission,), (transition,) = matrices(1, width, net.features), matrices(1, width, width)
        order = [child for child in graph.child.tolist() if child < len(leaves)]
        state, *others = (convolve(emission, [value[patch][-1]]) for patch in order)
        for other in others:
            state = pool(net.pool, [convolve(transition, [state]), other])
        return convolve(matrices(1, net.outputs, width)[0], [state], rectify=False)

    for level in range(1, net.geometry.depth + 1):
        regions = np.flatnonzero(graph.level == level).tolist()
        splits = {region: graph.splits(region) for region in regions}
        edges = [(r, n, *edge) for r in regions for n, s in enumerate(splits[r]) for edge in s]
        convolved = {}
        for source in sorted({graph.level[edge[2]] for edge in edges}):
            convolved |= run_block(
                level, [edge for edge in edges if graph.level[edge[2]] == source]
            )
        pooled = {region: [] for region in regions}
        for region in regions:
            for n, split in enumerate(splits[region]):
                window = [convolved[region, n, *edge] for edge in split]
                kinds = dict.fromkeys(window[0], net.skip_pool) | {max(window[0]): net.pool}
                pooled[region].append({s: pool(kinds[s], [m[s] for m in window]) for s in kinds})
            value[region] = pooled[region][0]
        # Merges have a row for each region, in order of its number of splits, or its window's size.
        is_blend = any(len(each) > 1 for each in splits.values())
        regions.sort(key=lambda region: len(splits[region] if is_blend else splits[region][0]))
        for count in sorted(set(map(len, splits.values()))):
            group = [region for region in regions if len(splits[region]) == count]
            for source in sorted(value[group[0]], reverse=True) if count > 1 else ():
                stack = take("weights", len(group), len(value[group[0]][source].top), count)
                for region, weights in zip(group, stack, strict=True):
                    value[region][source] = merge(
                        weights, [made[source] for made in pooled[region]]
                    )
        owners = [at * (net.sharing == "none") for at in range(len(regions))]
        add([value[region] for region in regions], owners, level * net.block_size)
    groups = read(value[len(graph) - 1], last)
    (output,) = matrices(1, net.outputs, sum(len(group.top) for group in groups))
    return convolve(output, groups, rectify=False)


def grid(net, take, features=None):
    """The grid tensor. Column m of `features` is template m's; by default they are one-hot."""
    count, size = net.geometry.patch_count, net.features
    features = np.eye(size, dtype=int) if features is None else features
    shapes = ([size if each == patch else 1 for each in range(count)] for patch in range(count))
    top, bottom = outputs(net, take, [features.reshape(size, *shape) for shape in shapes])
    return Exact(np.broadcast_to(top[0], (size,) * count), bottom)


def rank(tensor, side):
    """The rank over the rationals."""
    others = [patch for patch in range(tensor.ndim) if patch not in side]
    matrix = tensor.transpose([*side, *others]).reshape(tensor.shape[0] ** len(side), -1)
    return flint.fmpz_mat(matrix.tolist()).rank()


def witness_grid(witness):
    take = Given(witness.weights, witness.biases)
    found = grid(witness.architecture, take)
    assert all(left is None or not len(left) for left in take.left.values())
    return found


def searched_rank(net, side, seed, steps):
    """The highest rank of a climb from random integer weights and features, a matrix at a time."""
    random, kept, best = np.random.default_rng(seed), {}, 0
    features = random.integers(-9, 10, (net.features, net.features))
    for step in range(steps):
        drawn, is_positive = {}, step % 2  # positive biases keep more ReLUs alive

        def take(name, *shape):
            if (at := len(drawn)) in kept and random.random() < 0.6:  # noqa: B023
                drawn[at] = kept[at]  # noqa: B023
            elif name == "biases":
                drawn[at] = random.integers(-99 * (not is_positive), 500, shape) * net.has_bias  # noqa: B023
            else:
                drawn[at] = random.integers(-30, 50, shape)  # noqa: B023
            return drawn[at]  # noqa: B023

        if (found := rank(grid(net, take, features).top, side)) >= best:
            best, kept = found, drawn
    return best


def random_case(seed, entries=2**9):
    """A rectifier network whose grid tensor has at most so many entries, and one side's patches."""
    rng = np.random.default_rng([19, seed])
    features = int(rng.choice([2, 2, 2, 2, 3, 4]))
    geometry = random_geometry(rng, int(np.log(entries + 1) / np.log(features)))
    count, pool = geometry.patch_count, str(rng.choice(["max", "average"]))
    most = int(rng.choice([2, 4, 6]))
    options = {"widths": rng.integers(1, most + 1, geometry.depth).tolist()}
    options["block_size"] = 2 if rng.random() < 0.15 else 1
    if rng.random() < 0.06:
        geometry = Geometry.chain(count)
        options = {"widths": int(rng.integers(2, 8)), "sharing": "full"}
    elif geometry.is_layered:
        last = geometry.depth * options["block_size"]
        options["sharing"] = str(rng.choice(["none", "full", "window"]))
        options["growth"] = int(rng.choice([0, 0, 0, 1, 2]))
        if rng.random() < 0.15:
            source = int(rng.integers(-1, last - 1))
            options["skips"] = [(source, int(rng.integers(source + 2, last + 1)))]
        if rng.random() < 0.12:
            options |= {"skip_merge": "add", "widths": features}
        options["skip_pool"] = str(rng.choice(["product", "average", "max"]))
        if geometry.rule and rng.random() < 0.25:
            options["kernel"] = int(rng.integers(2, 4))
    if rng.random() < 0.4:
        run = int(rng.integers(2, max(3, count // 2 + 1)))
        side = np.flatnonzero(np.repeat(rng.permutation(-(-count // run)) % 2, run)[:count])
    else:
        side = rng.permutation(count)[: rng.integers(max(1, count // 3), count // 2 + 1)]
    network = Architecture(geometry, features, activation="relu", pool=pool, **options)
    return network, sorted(side.tolist())
