"""Learned geometries on Fashion-MNIST with its pixels shuffled and flattened.

python benchmarks/geometry.py FASHION_MNIST_FOLDER

Every geometry gets the same classifier and the same short run. Square pooling sees the pixels in
their places. "Balanced cuts" is the method of Alexander et al. (2023): recursive balanced minimum
cuts of the Pearson correlation graph, found here by spectral bisection and Kernighan-Lin passes.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from images import read

import convac
from convac import Geometry

SETTINGS = {"members": 1, "widths": 32, "bins": 8, "generative": 0.003}


def bisect(weights):
    """Return a mask of half the nodes, with little weight between it and the rest."""
    count = len(weights)
    positive = weights - weights.min()
    fiedler = np.linalg.eigh(np.diag(positive.sum(1)) - positive)[1][:, 1]
    side = np.where(fiedler.argsort().argsort() < count // 2, 1.0, -1.0)
    while True:
        trial, free, total, best = side.copy(), np.ones(count, bool), 0.0, (1e-9, None)
        for _ in range(count // 2):
            relief = -trial * (weights @ trial)
            left, right = (np.flatnonzero(free & (trial == sign)) for sign in (1, -1))
            gains = relief[left, None] + relief[right] - 2 * weights[np.ix_(left, right)]
            i, j = np.unravel_index(gains.argmax(), gains.shape)
            pair, total = [left[i], right[j]], total + gains[i, j]
            trial[pair], free[pair] = -trial[pair], False
            if total > best[0]:
                best = total, trial.copy()
        if best[1] is None:
            return side > 0
        side = best[1]


def balanced_cuts(X):
    correlation = np.nan_to_num(np.corrcoef(X.T))
    np.fill_diagonal(correlation, 0)

    def halves(nodes):
        mask = bisect(correlation[np.ix_(nodes, nodes)])
        return nodes[mask], nodes[~mask]

    def tree(nodes):
        if len(nodes) <= 4:
            return nodes.tolist()
        return [tree(quarter) for half in halves(nodes) for quarter in halves(half)]

    return Geometry.from_tree(tree(np.arange(X.shape[1])))


def many_features():
    X = np.random.default_rng(0).standard_normal((2000, 10_000), np.float32).cumsum(1)
    for method in "balanced", "chow-liu":
        start = time.process_time()
        convac.learn_geometry(X, method=method)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"10,000 features, {method}: {time.process_time() - start:.1f} CPU s, {peak:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the four IDX files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--validation", action="store_true", help="hold out training images")
    options = parser.parse_args()
    if not options.validation:
        many_features()
    (X, y), (X_test, y_test) = (read(options.folder, part) for part in ("train", "t10k"))
    if options.validation:
        X, y, X_test, y_test = X[:-10_000], y[:-10_000], X[-10_000:], y[-10_000:]
    shuffled = np.random.default_rng(0).permutation(784)
    methods = {
        "square, not shuffled": (np.arange(784), lambda X: Geometry.square((28, 28))),
        "learned": (shuffled, lambda X: convac.learn_geometry(X, y)),
        "balanced cuts": (shuffled, balanced_cuts),
        "random": (shuffled, lambda X: Geometry.random(784)),
    }
    results = []
    for name, (order, build) in methods.items():
        train, test = (images.reshape(-1, 784)[:, order] for images in (X, X_test))
        start = time.process_time()
        geometry = build(train)
        result = {"geometry": name, "CPU s to find": time.process_time() - start}
        for seed in range(options.seeds):
            classifier = convac.ConvACClassifier(
                geometry, steps=options.steps, random_state=seed, **SETTINGS
            )
            result[f"accuracy, seed {seed}"] = 100 * classifier.fit(train, y).score(test, y_test)
        results.append(result)
    print(pd.DataFrame(results).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
