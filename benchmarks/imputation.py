"""Imputation error with 30% of cells hidden, beside scikit-learn's imputers and miceforest.

python benchmarks/imputation.py DATA_FOLDER
python benchmarks/imputation.py --ordinary FOLDER_OF_CSV_FILES    # needs `pip install miceforest`

A column's error is its RMSE over its standard deviation, or for categories the share that is
wrong; a table's is the mean over its columns. The peers get standardised numbers and one-hot
categories, and their largest indicator is their answer. IterativeImputer predicts an indicator
from its siblings, which are missing with it, so it also runs on category codes, rounded.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from ordinary import load_tables
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

import convac

TITANIC = ["survived", "pclass", "sex", "age", "sibsp", "parch", "fare", "embarked"]
HORSE_NUMBERS = [4, 5, 6, 16, 19, 20, 22]
HORSE_CATEGORIES = [1, 2, *range(7, 16), 17, 18, 21, 23, 24]


def mixed_tables(folder, rows):
    horse = convac.read_table(folder / "horse-colic.csv")
    horse = horse.astype({f"column_{at}": "category" for at in HORSE_CATEGORIES})
    return {
        "penguins": convac.read_table(folder / "penguins.csv"),
        "titanic": convac.read_table(folder / "titanic.csv")[TITANIC],
        "horse-colic": horse[[f"column_{at}" for at in HORSE_NUMBERS + HORSE_CATEGORIES]],
        "adult": convac.read_table(folder / "adult-train.csv.gz")[:rows],
    }


def numeric_tables():
    loaders = {
        "wine": datasets.load_wine,
        "diabetes": datasets.load_diabetes,
        "breast cancer": datasets.load_breast_cancer,
    }
    return {name: load(as_frame=True).data for name, load in loaders.items()}


def by_peer(imputer, X):
    numbers, blocks = X.select_dtypes("number"), {}
    for name, cells in X.items():
        if name in numbers:
            blocks[name] = ((cells - cells.mean()) / cells.std()).to_frame()
        else:
            blocks[name] = pd.get_dummies(cells, dtype=float).mask(cells.isna(), axis=0)
    wide = pd.concat(blocks, axis=1)
    wide[:] = imputer.set_params(keep_empty_features=True).fit_transform(wide.to_numpy())
    filled = {name: wide[name].idxmax(axis=1) for name in X if name not in numbers}
    for name, cells in numbers.items():
        filled[name] = wide[name][name] * cells.std() + cells.mean()
    return pd.DataFrame(filled)


def on_codes(imputer, X):
    kinds = X.select_dtypes(exclude="number").astype("category")
    kinds = {name: cells.cat.remove_unused_categories().cat for name, cells in kinds.items()}
    codes = X.assign(**{name: each.codes.replace(-1, np.nan) for name, each in kinds.items()})
    filled = by_peer(imputer, codes)
    for name, each in kinds.items():
        filled[name] = each.categories[filled[name].round().clip(0, codes[name].max()).astype(int)]
    return filled


def by_miceforest(X, seed):
    import miceforest

    named = X.set_axis([f"x{at}" for at in range(X.shape[1])], axis=1).reset_index(drop=True)
    kernel = miceforest.ImputationKernel(named, mean_match_candidates=0, random_state=seed)
    kernel.mice(3, n_jobs=1)  # without mean matching, which draws and so has a larger error
    return kernel.complete_data().set_axis(X.columns, axis=1).set_axis(X.index)


def ordinary_tables(folder, rows, seed):
    """Return a sample of each table's rows, without its class and its constant columns."""
    tables = {}
    for name, (X, _) in load_tables(folder).items():
        X = X.sample(min(rows, len(X)), random_state=seed)
        tables[name] = X.loc[:, X.nunique() > 1]
    return tables


METHODS = {
    "convac": lambda X, seed: convac.ConvACImputer(random_state=seed).fit_transform(X),
    "IterativeImputer": lambda X, seed: by_peer(IterativeImputer(random_state=seed), X),
    "IterativeImputer, codes": lambda X, seed: on_codes(IterativeImputer(random_state=seed), X),
    "KNNImputer": lambda X, seed: by_peer(KNNImputer(), X),
    "mean and mode": lambda X, seed: by_peer(SimpleImputer(), X),
}


def measure(impute, table, seed):
    hidden = table.notna() & (np.random.default_rng(seed).random(table.shape) < 0.3)
    start = time.process_time()
    filled = impute(table.mask(hidden), seed)
    seconds = time.process_time() - start
    numbers, categories = [], []
    for name, cells in table.items():
        truth, guess = cells[hidden[name]], filled[name][hidden[name]]
        if cells.dtype.kind in "iuf":
            numbers.append(np.sqrt(((truth - guess) ** 2).mean(skipna=False)) / cells.std())
        else:
            categories.append((truth.astype(object) != guess.astype(object)).mean())
    return {
        "error": np.mean(numbers + categories),
        "numbers": np.mean(numbers or np.nan),
        "categories": np.mean(categories or np.nan),
        "CPU s": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds penguins.csv and the others")
    parser.add_argument("--ordinary", action="store_true", help="use every CSV file in the folder")
    parser.add_argument("--methods", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--masks", type=int, default=3)
    parser.add_argument(
        "--rows", type=int, default=3000, help="of a large table; the peers are slow"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    methods = METHODS | {"miceforest": by_miceforest} if options.ordinary else METHODS
    if options.ordinary:
        sets = [ordinary_tables(options.folder, options.rows, options.seed)]
    else:
        sets = [mixed_tables(options.folder, options.rows), numeric_tables()]
    for tables in sets:
        results = pd.DataFrame(
            {"table": name, "method": method} | measure(methods[method], table, seed)
            for name, table in tables.items()
            for method in options.methods or methods
            for seed in range(options.seed, options.seed + options.masks)
        )
        for groups in ["table", "method"], "method":
            means = results.groupby(groups, sort=False).mean(numeric_only=True)
            print(means.round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
