"""Small fitted estimators whose class and column names are hostile to a page or a figure."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import convac

CLASSES = ["<img src=x onerror=alert(1)>", "</td><script>alert(2)</script>", "R&D $\\bad{$"]
COLUMNS = ["</text></svg><b>bold</b>", "$\\frac{1$", "_hidden", "体重", "plain", "{{ 7 * 7 }}"]


@pytest.fixture(scope="session")
def table():
    random = np.random.default_rng(0)
    number = random.integers(3, size=400)
    X = pd.DataFrame(number[:, None] + random.normal(size=(400, 6)), columns=COLUMNS)
    X["plain"] = np.where(random.random(400) < 0.9, np.array(list("abc"))[number], "a")
    y = np.array(CLASSES)[number]
    options = {"steps": 30, "members": 1, "random_state": 0}
    return SimpleNamespace(
        X=X[250:],
        y=y[250:],
        classifier=convac.ConvACClassifier(**options).fit(X[:250], y[:250]),
        density=convac.ConvACDensity(**options).fit(X[:250]),
    )


@pytest.fixture(scope="session")
def sales():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(200, 14)), columns=[f"$ of item {n} $" for n in range(14)])
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 400, 200), "D")
    X["kind"] = random.choice(CLASSES, 200)
    y = 1e6 + 1e5 * (X.iloc[:, 0] - X.iloc[:, 1] + random.normal(0, 0.3, 200))
    options = {"steps": 10, "members": 1, "random_state": 0}
    return SimpleNamespace(
        X=X[150:],
        y=y[150:],
        regressor=convac.ConvACRegressor(**options).fit(X[:150], y[:150]),
        density=convac.ConvACDensity(**options).fit(X[:150]),
    )


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    X, options = X.reshape(-1, 8, 8), {"steps": 20, "members": 1, "widths": 8, "random_state": 0}
    return SimpleNamespace(
        X=X[300:350],
        y=y[300:350],
        classifier=convac.ConvACClassifier("square", **options).fit(X[:300], y[:300]),
        density=convac.ConvACDensity("square", **options).fit(X[:300]),
    )
