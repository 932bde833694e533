"""The classifier's time and memory from a hundred rows to a million, and its time for one row.

python benchmarks/classifier_scale.py [--rows N ... | --columns N ...]
"""

import argparse
import resource
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from timing import seconds

import convac


def table(rows, seed):
    """Return 12 numeric and 4 text columns with gaps, labels, and the best possible guesses."""
    random = np.random.default_rng(seed)
    numbers, codes = random.normal(size=(12, rows)), random.integers(5, size=(4, rows))
    odds = 3 * numbers[0] * numbers[1] + 2 * numbers[2] + 3 * (codes[0] == codes[1]) - 0.6
    numbers[3:][random.random((9, rows), np.float32) < 0.1] = np.nan
    words = pd.array(["red", "green", "blue", "black", "white"], dtype="str")
    columns = {f"number {at}": np.exp(values) for at, values in enumerate(numbers)}
    columns |= {f"word {at}": words.take(values) for at, values in enumerate(codes)}
    return pd.DataFrame(columns), odds + random.logistic(size=rows) > 0, odds > 0


def by_rows(sizes):
    X_test, y_test, best = table(20_000, seed=1)
    one = X_test[:1]
    print(f"best possible accuracy: {100 * np.mean(best == y_test):.1f}")
    print("rows | fit s | fit CPU s | peak MB | accuracy | one row ms | rows per s")
    for rows in sorted(sizes):
        X, y, _ = table(rows, seed=0)
        start, cpu = time.perf_counter(), time.process_time()
        classifier = convac.ConvACClassifier(random_state=0).fit(X, y)
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        latency = seconds(lambda model=classifier: model.predict_proba(one), budget=0.2)
        batch = seconds(lambda model=classifier: model.predict_proba(X_test), budget=0.2)
        print(
            f"{rows:,} | {wall:.1f} | {cpu:.1f} | {peak:.0f} | "
            f"{100 * classifier.score(X_test, y_test):.1f} | {1000 * latency:.2f} | "
            f"{len(X_test) / batch:,.0f}",
            flush=True,
        )


def by_columns(sizes):
    print("columns, on 1,000 rows | fit s | peak MB | accuracy | one row ms")
    for columns in sorted(sizes):
        X, y = make_classification(
            2000, columns, n_informative=10, n_redundant=columns // 5, random_state=0
        )
        X, start = pd.DataFrame(X).add_prefix("x"), time.perf_counter()
        classifier = convac.ConvACClassifier(random_state=0).fit(X[:1000], y[:1000])
        wall, one = time.perf_counter() - start, X[:1]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        latency = seconds(partial(classifier.predict_proba, one), budget=0.5)
        accuracy = 100 * classifier.score(X[1000:], y[1000:])
        print(
            f"{columns:,} | {wall:.1f} | {peak:.0f} | {accuracy:.1f} | {1000 * latency:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[10**power for power in range(2, 7)])
    parser.add_argument("--columns", type=int, nargs="*", help="vary these instead")
    options = parser.parse_args()
    by_columns(options.columns) if options.columns else by_rows(options.rows)
