"""The classifier's time and memory from a hundred rows to a million, and its time for one row.

python benchmarks/classifier_scale.py [ROWS ...]
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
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


def main(sizes):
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


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [100, 1000, 10_000, 100_000, 1_000_000])
