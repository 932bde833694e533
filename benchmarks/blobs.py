"""Check the blob benchmark's targets: train on our generator, and test on the authors' images.

    python benchmarks/blobs.py TEST.npz [generator] [authors] [blend] [classifier]

TEST.npz holds `images`, `closedness` and `symmetry`, as made by Cohen and Shashua's generator.
The exit status is 1 if an accuracy or a statistic misses its target. Times are only reported.
"""

import argparse
import sys
import time

import numpy as np

import convac
from convac.data.blobs import TASKS, Blobs
from convac.experiments.pooling_runs import (
    GEOMETRIES,
    Case,
    accuracy,
    quick_network,
    quick_recipe,
    trained,
)
from convac.learning.training import train

SUITS = {"closedness": "square", "symmetry": "mirror"}
PUBLISHED = {"closedness": [0.734, 0.802, 0.840, 0.901], "symmetry": [0.466, 0.647, 0.741, 0.917]}
BLEND_STEPS = 3000


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def generator(training, test, seed):
    blobs, seconds = timed(convac.make_blobs, 30_000, seed)
    print(f"30,000 images in {seconds:.1f} s; {blobs.images.mean():.3f} of the pixels are on")
    gaps = [blobs.images.mean() - 0.235]
    for task in TASKS:
        quantiles = np.quantile(getattr(blobs, task), [0.1, 0.4, 0.6, 0.9])
        print(f"{task}: quantiles {quantiles.round(3)}, the authors' {PUBLISHED[task]}")
        gaps.extend(quantiles - PUBLISHED[task])
    yield f"statistics within 0.01: {np.abs(gaps).max():.4f}", np.abs(gaps).max() <= 0.01


def authors(training, test, seed):
    for task, better in SUITS.items():
        scores = {}
        for geometry in GEOMETRIES:
            model, seconds = timed(trained, Case("ConvAC", geometry, task), training, seed)
            scores[geometry] = 100 * accuracy(model, *test.task(task))
            print(f"{task}, {geometry}: {scores[geometry]:.2f}% in {seconds:.1f} s")
        best = scores.pop(better)
        lead = best - max(scores.values())
        yield f"{better} reaches 95.5% on {task}", best >= 95.5
        yield f"{better} leads by 8 points: {lead:.1f}", lead >= 8


def blend(training, test, seed):
    """The trees get the blend's own recipe, which does better than the authors' settings."""
    entrants = {
        "square": ("square", train),
        "mirror": ("mirror", train),
        "blend, by train": ("square+mirror", train),
        "blend, by train_blend": ("square+mirror", convac.train_blend),
    }
    for task in TASKS:
        scores = {}
        for name, (geometry, fit) in entrants.items():
            model, recipe = quick_network(geometry, seed=seed), quick_recipe(BLEND_STEPS)
            _, seconds = timed(fit, model, *training.task(task), recipe, seed=seed)
            scores[name] = 100 * accuracy(model, *test.task(task))
            print(f"{task}, {name}: {scores[name]:.2f}% in {seconds:.1f} s")
        lead = scores["blend, by train_blend"] - max(scores[name] for name in GEOMETRIES)
        yield f"the blend is within 1 point on {task}: {lead:+.2f}", lead >= -1


def classifier(training, test, seed):
    for task in TASKS:
        fitted, seconds = timed(
            convac.ConvACClassifier(random_state=seed).fit, *training.task(task)
        )
        score = 100 * fitted.score(*test.task(task))
        print(f"{task}: {score:.2f}% in {seconds:.1f} s, with {fitted.model_.architecture}")
        yield f"the default classifier reaches 95% on {task}", score >= 95


def main():
    parts = {part.__name__: part for part in (generator, authors, blend, classifier)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("test", help="an NPZ file of the authors' test images")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    test, training = Blobs.load(options.test), convac.make_blobs(25_000, options.seed)
    trained(Case("ConvAC", "square", "symmetry", steps=1), training)  # loads the kernels
    missed = False
    for name in options.parts or parts:
        for target, met in parts[name](training, test, options.seed):
            print("  met:" if met else "  MISSED:", target, flush=True)
            missed |= not met
    return missed


if __name__ == "__main__":
    sys.exit(int(main()))
