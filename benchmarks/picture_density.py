"""Bits per pixel of `ConvACDensity` on MNIST and Fashion-MNIST, with all 256 values of a pixel.

python benchmarks/picture_density.py FOLDER [FOLDER ...] [--preset accurate]

Each folder holds the four IDX files of one set.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
from images import read

import convac

VALIDATION = 3000


def measure(folder, split, **options):
    train = read(folder, "train")[0]
    held_out = read(folder, "t10k")[0] if split == "test" else train[-VALIDATION:]
    train = train if split == "test" else train[:-VALIDATION]
    start, cpu = time.perf_counter(), time.process_time()
    density = convac.ConvACDensity(verbose=False, **options).fit(train)
    cost = {"seconds": time.perf_counter() - start, "CPU s": time.process_time() - cpu}
    start = time.process_time()
    bits = -density.score(held_out) / held_out[0].size / np.log(2)
    return {
        "bits per pixel": bits,
        **cost,
        "CPU s to score": time.process_time() - start,
        "trees": len(density.models_),
        "million weights": sum(each.weight.numel() for each in density.models_) / 1e6,
        "peak GB so far": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--split", default="test", choices=["test", "valid"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    convac.ConvACDensity(steps=1, shallow_members=False).fit(np.eye(3))  # loads the kernels
    for folder in options.folders:
        found = measure(folder, options.split, preset=options.preset, random_state=options.seed)
        print(
            folder.name,
            *(f"{name} {each:.4g}" for name, each in found.items()),
            sep="; ",
            flush=True,
        )


if __name__ == "__main__":
    main()
