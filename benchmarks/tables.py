"""Accuracy and log-loss on seven tables as cells go missing, beside gradient boosting.

python benchmarks/tables.py DATA_FOLDER
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import convac
from convac.data.masking import mask

SHARES = (0, 0.25, 0.5, 0.75)
TITANIC = ["pclass", "sex", "age", "sibsp", "parch", "fare", "embarked"]


def load_tables(folder):
    """Return {name: (X, y)}, with text columns as categories."""
    tables = {}
    for name in ("vote.arff", "soybean.arff", "mushroom.arff", "splice.arff", "adult-train.csv.gz"):
        table = convac.read_table(folder / name).drop(columns="Instance_name", errors="ignore")
        tables[name.split(".")[0].split("-")[0]] = table.iloc[:, :-1], table.iloc[:, -1]
    table = convac.read_table(folder / "titanic.csv")
    tables["titanic"] = table[TITANIC], table["survived"]
    table = pd.read_csv(folder / "semeion.data.gz", sep=r"\s+", header=None)
    tables["semeion"] = table.iloc[:, :256], table.iloc[:, 256:].to_numpy().argmax(1)
    return {
        name: (X.astype(dict.fromkeys(X.select_dtypes("str"), "category")), np.asarray(y))
        for name, (X, y) in tables.items()
    }


def fit_convac(X, y, seed):
    return convac.ConvACClassifier(random_state=seed, verbose=False).fit(X, y)


def fit_boosting(X, y, seed):
    return HistGradientBoostingClassifier(random_state=seed).fit(X, y)


def fit_boosting_on_masks(X, y, seed):
    """Add four copies of the data, in which each row hides a share U(0, 0.8) of its cells."""
    random = np.random.default_rng(seed)
    hidden = (random.random(X.shape) < random.uniform(0, 0.8, (len(X), 1)) for _ in range(4))
    return fit_boosting(pd.concat([X, *map(X.mask, hidden)]), np.tile(y, 5), seed)


METHODS = {
    "convac": fit_convac,
    "boosting": fit_boosting,
    "boosting on masks": fit_boosting_on_masks,
}


def measure(fit, X, y, seed):
    """Fit on a stratified 70%, and test on the rest at each share missing."""
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.3, stratify=y, random_state=seed
    )
    start = time.process_time()
    model = fit(X_train, y_train, seed)
    result = {"CPU s": time.process_time() - start}
    for share in SHARES:
        probabilities = model.predict_proba(mask(X_test, share, np.random.default_rng(seed + 100)))
        result[f"accuracy {share}"] = 100 * np.mean(
            model.classes_[probabilities.argmax(1)] == y_test
        )
        result[f"log-loss {share}"] = log_loss(y_test, probabilities, labels=model.classes_)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds vote.arff, titanic.csv and the others")
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*not seen in training")
    results = pd.DataFrame(
        {"method": method, "table": name, **measure(fit, X, y, seed)}
        for name, (X, y) in load_tables(arguments.folder).items()
        for method, fit in METHODS.items()
        for seed in range(arguments.splits)
    )
    for keys in (["table", "method"], ["method"]):
        means = results.groupby(keys, sort=False).mean(numeric_only=True).sort_index(axis=1)
        print(means.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
