"""Mean test log-likelihood on four binary data sets, with `ConvACDensity`'s defaults.

python benchmarks/density.py DATA_FOLDER

The cirkit figures are quoted, not measured here: a hidden Chow-Liu tree with minibatch EM in
cirkit 0.3.1, tuned for each set, at 30 to 60 s of one core.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import convac

CIRKIT_TUNED = {"nltcs": -6.006, "plants": -13.236, "jester": -52.428, "dna": -80.221}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds nltcs.train.data.gz and the others")
    parser.add_argument("--split", default="test", choices=["test", "valid"])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    convac.ConvACDensity(steps=1).fit(np.eye(3))  # loading the kernels is start-up
    results = []
    for name, quoted in CIRKIT_TUNED.items():
        train, held_out = (
            pd.read_csv(options.folder / f"{name}.{split}.data.gz", header=None).to_numpy()
            for split in ("train", options.split)
        )
        for seed in range(options.seeds):
            start, cpu = time.perf_counter(), time.process_time()
            density = convac.ConvACDensity(random_state=seed).fit(train)
            cost = {"seconds": time.perf_counter() - start, "CPU s": time.process_time() - cpu}
            codes = density.schema_.encode(held_out)
            members = [convac.log_probability(m, codes).mean().item() for m in density.models_]
            scores = {"convac": density.score(held_out), "one member": np.mean(members)}
            results.append({"set": name, **scores, "cirkit, quoted (test)": quoted, **cost})
    print(pd.DataFrame(results).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
