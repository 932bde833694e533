"""Anomalies, odd cells, and the choice of measurements, beside their peers; and what each costs.

python benchmarks/questions.py DATA anomalies measurements times

DATA/anomaly has ADBench's files, and DATA/classification the tables of ordinary.py. The
measurements need `pip install lightgbm`.
"""

import argparse
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from ordinary import fit_lightgbm, load_tables, split
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import IsolationForest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import convac

OPTIONS = {"random_state": 0, "verbose": False}


def anomalies(data):
    """Fit on half of the normal rows, 5,000 at most, and score the rest with the anomalies."""
    results = {}
    for path in sorted((data / "anomaly").glob("*.npz")):
        random, file = np.random.default_rng(0), np.load(path)
        X, is_odd = file["X"].astype(float), file["y"].ravel() == 1
        train, clean = np.array_split(random.permutation(X[~is_odd]), 2)
        train, test = train[:5000], np.vstack([clean, X[is_odd]])
        density, scaler = convac.ConvACDensity(**OPTIONS).fit(train), StandardScaler().fit(train)
        neighbours = NearestNeighbors(n_neighbors=5).fit(scaler.transform(train))
        scores = {
            "convac": density.anomaly_score(test),
            "neighbours": neighbours.kneighbors(scaler.transform(test))[0][:, -1],
            "isolation forest": -IsolationForest(random_state=0).fit(train).score_samples(test),
        }
        labels, clean = np.arange(len(test)) >= len(clean), clean[:2000]
        results[path.stem] = {name: roc_auc_score(labels, each) for name, each in scores.items()}
        gaps = random.random(clean.shape) < random.uniform(0, 0.6, (len(clean), 1))
        holed = density.anomaly_score(np.where(gaps, np.nan, clean))
        results[path.stem]["correlation with gaps"] = np.corrcoef(holed, gaps.sum(1))[0, 1]
        results[path.stem] |= tenfold_found(density, train, clean[:500], random)
    return pd.DataFrame(results).T


def tenfold_found(density, train, rows, random):
    """Multiply one cell of each row by ten, not a 0. Count how often it is the most surprising."""
    at, columns = np.arange(len(rows)), np.argmax(random.random(rows.shape) * (rows != 0), 1)
    wrong = rows.copy()
    wrong[at, columns] *= 10
    found = density.surprise(wrong).argmax(1) == columns
    leaves = ((wrong < train.min(0)) | (wrong > train.max(0)))[at, columns]
    return {"tenfold found": found.mean(), "if out of range": found[leaves].mean()}


def measurements(data, count=5, most_rows=300):
    """The log-loss after some measurements of empty rows: chosen for each row, or in one order."""
    results = {}
    for name, table in load_tables(data / "classification").items():
        X, y, X_test, y_test = split(*table)
        if X.shape[1] <= count:
            continue
        X_test, y_test = X_test[:most_rows].reset_index(drop=True), y_test[:most_rows]
        classifier = convac.ConvACClassifier(**OPTIONS).fit(X, y)
        importance = fit_lightgbm(X, y).booster_.feature_importance("gain")
        fixed = np.isin(np.arange(X.shape[1]), np.argsort(-importance)[:count])
        chosen = np.zeros(X_test.shape, bool)
        for _ in range(count):
            # Rows that have shown the same so far get the same advice.
            known = X_test.where(chosen)
            keys = np.c_[pd.util.hash_pandas_object(known, index=False), chosen]
            _, first, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            gains = classifier.next_measurement(known.iloc[first]).to_numpy()[same]
            chosen[np.arange(len(chosen)), np.where(chosen, -1, gains).argmax(1)] = True
        results[name] = {
            order: log_loss(
                y_test, classifier.predict_proba(X_test.where(mask)), labels=classifier.classes_
            )
            for order, mask in [("chosen", chosen), ("fixed", np.broadcast_to(fixed, chosen.shape))]
        }
    return pd.DataFrame(results).T


def times(_):
    """Seconds for 1,000 rows of the breast cancer table's 30 columns; the median of three."""
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    rows = X.sample(1000, replace=True, random_state=0)
    holed = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    classifier, density = (
        convac.ConvACClassifier(**OPTIONS).fit(X, y),
        convac.ConvACDensity(**OPTIONS).fit(X),
    )
    regressor = convac.ConvACRegressor(**OPTIONS).fit(X.assign(**{"mean area": y}), X["mean area"])
    as_trained = {"mean area": 1}
    jobs = {
        "explain, classifier": lambda: classifier.explain(rows),
        "explain, regressor": lambda: regressor.explain(rows.assign(**as_trained)),
        "next_measurement, classifier": lambda: classifier.next_measurement(holed),
        "next_measurement, regressor": lambda: regressor.next_measurement(
            holed.assign(**as_trained)
        ),
        "surprise": lambda: density.surprise(rows),
        "anomaly_score": lambda: density.anomaly_score(holed),
    }
    return pd.DataFrame(
        {
            "seconds": {
                name: np.median(timeit.repeat(job, number=1, repeat=3))
                for name, job in jobs.items()
            }
        }
    )


def main():
    parts = {part.__name__: part for part in (anomalies, measurements, times)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        results = parts[name](options.data)
        if name != "times":
            results.loc["mean"] = results.mean()
        print(results.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
