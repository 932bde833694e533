"""Test log-loss, RMSE and coverage on seven standard regression sets, beside LightGBM.

python benchmarks/regression.py DATA_FOLDER

NAME.test_rows.txt lists the test rows of each standard split (Hernandez-Lobato and Adams 2015).
Needs `pip install lightgbm`.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from ordinary import fit_lightgbm

import convac


def splits(folder, name, count, validation):
    """Yield training and test parts; with `validation`, both from the training rows."""
    table = pd.read_csv(next(folder.glob(f"{name}.csv*")))
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    for line in (folder / f"{name}.test_rows.txt").read_text().splitlines()[:count]:
        test = np.array(line.replace(",", " ").split(), int)
        train = np.random.default_rng(test[0]).permutation(np.setdiff1d(np.arange(len(y)), test))
        if validation:
            test, train = np.split(train, [len(test)])
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def measure(X, y, X_test, y_test, peers):
    copies = max(1, 500 // len(y_test))
    half, y_half = pd.concat([X_test] * copies), np.tile(y_test, copies)
    half = half.mask(np.random.default_rng(0).random(half.shape) < 0.5)
    start = time.process_time()
    model = convac.ConvACRegressor(random_state=0, verbose=False).fit(X, y)
    result = {
        "CPU s": time.process_time() - start,
        "NLL": -model.log_density(X_test, y_test).mean(),
    }
    for suffix, rows, truth in ("", X_test, y_test), (", half", half, y_half):
        low, high = model.predict_quantiles(rows, [0.05, 0.95]).T
        result[f"covered{suffix}"] = 100 * np.mean((low <= truth) & (truth <= high))
        result[f"RMSE{suffix}"] = rmse(model, rows, truth)
        if peers:
            peer = fit_lightgbm(X, y, masks=bool(suffix), classes=False)
            result[f"LightGBM{suffix}"] = rmse(peer, rows, truth)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="*")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    convac.ConvACRegressor(steps=1).fit(np.random.default_rng(0).random((60, 3)), np.arange(60.0))
    names = options.sets or sorted(path.name.split(".")[0] for path in options.folder.glob("*.txt"))
    results = pd.DataFrame(
        {"set": name} | measure(*split, not options.no_peers)
        for name in names
        for split in splits(options.folder, name, options.splits, options.validation)
    )
    print((means := results.groupby("set").mean()).to_string(float_format="{:.4g}".format))
    for suffix in () if options.no_peers else ("", ", half"):
        ratio = np.exp(np.log(means[f"RMSE{suffix}"] / means[f"LightGBM{suffix}"]).mean())
        print(f"RMSE over LightGBM's{suffix}, geometric mean: {ratio:.3f}")


if __name__ == "__main__":
    main()
