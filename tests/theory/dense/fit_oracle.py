"""Fit a standard network to a dense one's real coefficient tensor, by Levenberg and Marquardt.

Both are written from the definition of a tree with growth, and read nothing of the plan.
"""

import functools

import numpy as np


def tensor(net, matrix):
    """Return (batch, entries). `matrix(owner, rows, columns)` gives (batch, rows, columns)."""
    graph, is_averaged = net.geometry.regions, net.skip_pool == "average"
    basis = np.eye(net.features + is_averaged)[None]  # the constant comes last

    def outer(left, right):
        product = left[..., :, None] * right[..., None, :]
        return product.reshape(*product.shape[:2], -1)

    def convolve(owner, rows, groups):
        batch = max(map(len, groups))
        stacked = np.concatenate([np.broadcast_to(g, (batch, *g.shape[1:])) for g in groups], 1)
        return matrix(owner, rows, stacked.shape[1]) @ stacked

    def value(region):
        """Return a region's groups, and the constant function on its patches."""
        if region < net.geometry.patch_count:
            return [basis[:, : net.features]], basis[:, -1:]
        level, edges, ones = int(graph.level[region]), [], []
        for child, place in graph.splits(region)[0]:
            groups, one = value(child)
            owner = level, {"none": child, "window": place, "full": 0}[net.sharing]
            edges.append([convolve(owner, net.widths[level - 1], groups), *groups[: net.growth]])
            ones.append(one)
        pooled = []
        for group, parts in enumerate(zip(*edges, strict=True)):
            terms = [parts]
            if group and is_averaged:
                terms = [[*ones[:at], part, *ones[at + 1 :]] for at, part in enumerate(parts)]
            pooled.append(sum(functools.reduce(outer, term) for term in terms) / len(terms))
        return pooled, functools.reduce(outer, ones)

    return convolve("output", 1, value(len(graph) - 1)[0])[:, 0]


def random_tensor(net, seed):
    random = np.random.default_rng(seed)
    found = tensor(net, functools.cache(lambda _, *shape: random.normal(size=(1, *shape))))[0]
    return found / np.linalg.norm(found)


def tensors(net, vectors):
    """Return (batch, entries) for (batch, weights)."""
    places = {}

    def matrix(owner, rows, columns):
        start = places.setdefault(
            owner, (sum(size for _, size in places.values()), rows * columns)
        )[0]
        return vectors[:, start : start + rows * columns].reshape(-1, rows, columns)

    return tensor(net, matrix)


def derivatives(net, weights):
    """Return (weights, entries), by a complex step."""
    return tensors(net, weights + 1e-30j * np.eye(len(weights))).imag * 1e30


def dimension(net, any_basis=False):
    """Return the dimension of the network's family of tensors, perhaps in any basis of features."""
    ranks, shape = [], [net.features] * net.geometry.patch_count
    for weights in np.random.default_rng(0).normal(size=(2, net.parameter_count)):
        moves, point = list(derivatives(net, weights)), tensors(net, weights[None]).reshape(shape)
        for patch in range(len(shape) * any_basis):
            for unit in np.eye(net.features**2).reshape(-1, *shape[:2]):
                moves.append(np.moveaxis(np.tensordot(unit, point, (1, patch)), 0, patch).ravel())
        ranks.append(np.linalg.matrix_rank(moves, rtol=1e-12))
    return max(ranks)


def residual(net, target, seed, steps=150):
    """Return the relative error that a fit from one random start reaches."""
    evaluate = functools.partial(tensors, net)
    count = net.parameter_count
    weights, damping = np.random.default_rng(seed).normal(size=count), 1e-2
    while np.linalg.norm(evaluate(weights[None])) > 1:
        weights *= 0.9
    error = evaluate(weights[None])[0] - target
    for _ in range(steps):
        jacobian = derivatives(net, weights)
        normal, gradient = jacobian @ jacobian.T, jacobian @ error
        while damping < 1e6:
            trial = weights - np.linalg.solve(normal + damping * np.eye(count), gradient)
            new = evaluate(trial[None])[0] - target
            if new @ new < error @ error:
                weights, error, damping = trial, new, max(damping / 4, 1e-13)
                break
            damping *= 4
        if damping >= 1e6 or np.linalg.norm(error) < 1e-11:
            break
    return np.linalg.norm(error)


def is_fitted(net, target, starts):
    return any(residual(net, target, seed) < 1e-9 for seed in range(starts))
