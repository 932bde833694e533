"""The first compile, a later start, and how many samples leave the kernels in real training."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from images import read
from tables import load_tables

import convac

FIRST_CALL = """
import time, torch
start = time.perf_counter()
from convac import Architecture, ConvAC, Geometry
ConvAC(Architecture(Geometry.square(4)))(torch.zeros(1, 4))
print(f"{time.perf_counter() - start:.2f} s")
"""


def first_calls():
    with tempfile.TemporaryDirectory() as cache:
        for name in "With the first compile", "In a later process":
            print(f"{name}: ", end="", flush=True)
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", FIRST_CALL], env=env, check=True)


def fits(data):
    tables = load_tables(data / "tables")
    for name in "soybean", "mushroom", "adult":
        yield f"classifier, {name}", convac.ConvACClassifier(random_state=0).fit(*tables[name])
    yield "density, soybean", convac.ConvACDensity(random_state=0).fit(tables["soybean"][0])
    images, labels = (part[:10_000] for part in read(data / "mnist", "train"))
    classifier = convac.ConvACClassifier(random_state=0)
    yield "classifier, 10,000 of MNIST", classifier.fit(images, labels)
    density = convac.ConvACDensity(steps=60, random_state=0)
    yield "density, 2,000 of MNIST", density.fit(images[:2000])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the folders tables and mnist")
    data = parser.parse_args().data
    first_calls()
    print("\n| Fit | Fused samples | On the exact walk |\n| --- | --- | --- |")
    for name, estimator in fits(data):
        engines = [model.engine for model in estimator.models_]
        fused = sum(engine.fused_samples for engine in engines)
        print(f"| {name} | {fused:,} | {sum(each.exact_samples for each in engines):,} |")


if __name__ == "__main__":
    main()
