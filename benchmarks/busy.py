"""How much slower a fit is with all threads than with one, beside busy processes.

python benchmarks/busy.py
"""

import argparse
import subprocess
import sys
import timeit

import numpy as np
import torch
from sklearn.datasets import load_digits, make_classification

import convac

OPTIONS = {"random_state": 0, "verbose": False}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, nargs="*", default=[0, 1, 4])
    parser.add_argument("--threads", type=int, nargs="*", default=[torch.get_num_threads(), 8])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    (X, y), digits = make_classification(1500, 24, random_state=0), load_digits()
    jobs = {
        "table": lambda: convac.ConvACClassifier(**OPTIONS).fit(X, y),
        "images": lambda: convac.ConvACClassifier(preset="quick", **OPTIONS).fit(
            digits.images, digits.target
        ),
        "density": lambda: convac.ConvACDensity(**OPTIONS).fit(X),
    }
    jobs["table"]()
    for busy in options.busy:
        others = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(busy)]
        try:
            for name, job in jobs.items():
                seconds = {}
                for threads in 1, *options.threads:
                    torch.set_num_threads(threads)
                    seconds[threads] = np.median(timeit.repeat(job, number=1, repeat=options.runs))
                ratios = ", ".join(
                    f"{seconds[n] / seconds[1]:.2f} with {n}" for n in options.threads
                )
                print(
                    f"{busy} busy, {name}: {seconds[1]:.1f} s on one thread; {ratios}", flush=True
                )
        finally:
            for each in others:
                each.kill()


if __name__ == "__main__":
    main()
