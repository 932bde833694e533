"""Mean test log-likelihood of `ConvACDensity` on the twenty standard binary sets.

python benchmarks/density.py DATA_FOLDER [--preset accurate]

The published figures are quoted, not measured here. Each is the best for its set in the tables of
several papers on tractable models: see docs/benchmarks.md.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import convac

PUBLISHED = {
    "nltcs": -5.99,
    "msnbc": -6.04,
    "kdd": -2.12,
    "plants": -11.99,
    "baudio": -39.02,
    "jester": -51.94,
    "bnetflix": -55.31,
    "accidents": -26.55,
    "tretail": -10.79,
    "pumsb_star": -22.25,
    "dna": -80.55,
    "kosarek": -10.56,
    "msweb": -9.62,
    "book": -33.75,
    "tmovie": -49.23,
    "cwebkb": -147.77,
    "cr52": -81.17,
    "c20ng": -148.17,
    "bbc": -237.42,
    "ad": -13.45,
}


def measure(folder, name, split, **options):
    train, held_out = (
        pd.read_csv(folder / f"{name}.{part}.data.gz", header=None, dtype=np.int8).to_numpy()
        for part in ("train", split)
    )
    start, cpu = time.perf_counter(), time.process_time()
    density = convac.ConvACDensity(verbose=False, **options).fit(train)
    cost = {"seconds": time.perf_counter() - start, "CPU s": time.process_time() - cpu}
    return {
        "convac": density.score(held_out),
        "published (test)": PUBLISHED[name],
        "networks": len(density.models_),
        "weight of trees": 1 - float(density.joint_.shallow.tree_weights[0]),
        **cost,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds nltcs.train.data.gz and the others")
    parser.add_argument("--sets", nargs="+", default=[*PUBLISHED], choices=PUBLISHED)
    parser.add_argument("--split", default="test", choices=["test", "valid"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    start_up = np.random.default_rng(0).random((1000, 8)) < np.linspace(0, 1, 1000)[:, None]
    convac.ConvACDensity(preset="accurate", members=1, steps=10).fit(start_up)  # loads the kernels
    results, given = {}, {"preset": options.preset, "random_state": options.seed}
    for name in options.sets:
        results[name] = found = measure(options.folder, name, options.split, **given)
        print(name, {key: round(each, 3) for key, each in found.items()}, flush=True)
    table = pd.DataFrame(results).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
