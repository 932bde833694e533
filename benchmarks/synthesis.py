"""How well a density's samples stand in for a table's real rows, and whether they copy them.

python benchmarks/synthesis.py DATA_FOLDER

Each CSV file in the folder is a table whose last column is the class; the density is not told so.
LightGBM is trained on the real rows, or on samples, and is tested on real held-out rows. Needs
`pip install lightgbm`.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from ordinary import fit_lightgbm, load_tables, split
from sklearn.neighbors import NearestNeighbors

import convac

MORE, COMPARED = 5, 2000


def accuracy(table, test):
    table = table[table.groupby("class")["class"].transform("size") > 1]  # to stratify by
    model = fit_lightgbm(table.drop(columns="class"), table["class"].to_numpy())
    X = test.drop(columns="class")
    return 100 * np.mean(model.predict(X.set_axis(range(X.shape[1]), axis=1)) == test["class"])


def distance_ratio(train, samples, test):
    """Return the samples' mean distance to the nearest training row, over that of held-out rows."""
    numbers = train.select_dtypes("number")

    def points(table):
        standard = (table[numbers.columns].astype(float) - numbers.mean()) / numbers.std()
        marks = pd.get_dummies(table.drop(columns=numbers.columns))
        return np.hstack([standard.replace([np.inf, -np.inf], 0).fillna(0), marks])

    nearest = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(points(train))
    drawn, held = (nearest.kneighbors(points(each[:COMPARED]))[0] for each in (samples, test))
    return drawn.mean() / held.mean()


def measure(X, y, X_test, y_test):
    classes = pd.CategoricalDtype(np.unique(y))
    train = X.assign(**{"class": pd.Categorical(y, dtype=classes)})
    test = X_test.assign(**{"class": pd.Categorical(y_test, dtype=classes)})
    start = time.process_time()
    density = convac.ConvACDensity(random_state=0, verbose=False).fit(train)
    seconds = time.process_time() - start
    samples = density.sample(max(MORE * len(train), COMPARED))
    samples = samples.astype(train.select_dtypes("category").dtypes.to_dict())
    return {
        "real rows": accuracy(train, test),
        "as many samples": accuracy(samples[: len(train)], test),
        f"{MORE} times as many": accuracy(samples[: MORE * len(train)], test),
        "distance ratio": distance_ratio(train, samples, test),
        "clusters": sum(len(each.shares) for each in density.joint_.shallow.clusters),
        "CPU s": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--validation", type=int, help="a seed: measure on training rows instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results = pd.DataFrame(
        {
            name: measure(*split(X, y, options.validation))
            for name, (X, y) in load_tables(options.folder, options.tables).items()
        }
    )
    print(results.assign(mean=results.mean(axis=1)).T.round(2).to_string())


if __name__ == "__main__":
    main()
