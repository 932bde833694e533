"""Are draws fit for inference? Regression coefficients pooled over ten draws by Rubin's rules.

python benchmarks/multiple_imputation.py

Each replicate has 500 rows. About 30% of x1 is missing depending on observed values, and 30% of x2
completely at random. The true coefficients of x1, x2 and x3 are 1, 0.5 and 0.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import convac

ROWS, DRAWS = 500, 10


def simulated(kind, random):
    """Return a table with gaps, the function that gives its terms, and their true coefficients."""
    x1, x2, x3 = random.multivariate_normal(np.zeros(3), 0.6 + 0.4 * np.eye(3), ROWS).T
    truth = {"x1": 1, "x2": 0.5, "x3": 0}
    if kind == "skewed and binary":
        x1, x2 = np.exp(x1 / 2), 1.0 * (x2 > 0)
    if kind == "interaction":
        x3, truth = 1.0 * (x3 > 0), truth | {"x1 x3": 0.5}

    def terms(X):
        return X.assign(**{"x1 x3": X["x1"] * X["x3"]})[list(truth)]

    X = pd.DataFrame({"x1": x1, "x2": x2, "x3": x3})
    X["y"] = y = terms(X) @ list(truth.values()) + random.normal(size=ROWS)
    chance = special.expit(-1 + 0.5 * stats.zscore(y) + 0.5 * stats.zscore(x3))
    X.loc[random.random(ROWS) < chance, "x1"] = np.nan
    X.loc[random.random(ROWS) < 0.3, "x2"] = np.nan
    return X, terms, truth


def pooled(tables, terms):
    """Return the coefficients and the half-widths of their 95% intervals."""
    estimates, variances = [], []
    for X in tables:
        design = np.c_[terms(X), np.ones(len(X))]
        found, (squares,), *_ = np.linalg.lstsq(design, X["y"])
        estimates.append(found)
        variances.append(
            squares / (len(X) - len(found)) * np.diag(np.linalg.inv(design.T @ design))
        )
    within, between = np.mean(variances, 0), (1 + 1 / DRAWS) * np.var(estimates, 0, ddof=1)
    freedom = (DRAWS - 1) * (1 + within / between) ** 2
    return np.mean(estimates, 0), stats.t.ppf(0.975, freedom) * np.sqrt(within + between)


def by_iterative(X, seed):
    imputers = (
        IterativeImputer(sample_posterior=True, random_state=DRAWS * seed + at)
        for at in range(DRAWS)
    )
    return [each.set_output(transform="pandas").fit_transform(X) for each in imputers]


METHODS = {
    "convac": lambda X, seed: convac.ConvACImputer(random_state=seed).fit(X).draws(X, DRAWS),
    "IterativeImputer": by_iterative,
}


def sharpness():
    """Print how well draws and fills keep three plain relations."""
    random = np.random.default_rng(0)
    for rows in 500, 20_000:
        x = random.normal(size=rows)
        X = pd.DataFrame({"x": x, "y": x + random.normal(0, 0.1, rows)})
        (drawn,) = convac.ConvACImputer(random_state=0).fit(X).draws(X.assign(x=np.nan), 1)
        print(
            f"y = x + noise of 0.1, {rows:,} rows: draws scatter by {(drawn.x - drawn.y).std():.3f}"
        )
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(1000, size=2000), "D")
    X = pd.DataFrame(
        {"start": start, "end": start + pd.to_timedelta(random.integers(1, 15, 2000), "D")}
    )
    drawn = convac.ConvACDensity(random_state=0).fit(X).sample(5000)
    print(f"end dates sampled before their start: {(drawn.end < drawn.start).mean():.1%}")
    is_truck = random.random(1000) < 0.4
    X = pd.DataFrame(
        {"truck": is_truck, "kg": np.where(is_truck, 9000, 12) * random.normal(1, 0.15, 1000)}
    )
    filled = convac.ConvACImputer(random_state=0).fit(X).impute({"truck": False})
    print(f"a bike of 12 kg among trucks of 9,000 is filled as {filled.kg.item():.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="*", default=list(METHODS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sharpness()
    results = []
    for kind in "linear", "interaction", "skewed and binary":
        for seed in range(options.seed, options.seed + options.replicates):
            X, terms, truth = simulated(kind, np.random.default_rng(seed))
            for method in options.methods:
                estimates, margins = pooled(METHODS[method](X, seed), terms)
                results += [
                    {"data": kind, "method": method, "term": term, "bias": found - true}
                    | {"covered": 100 * (abs(found - true) <= margin)}
                    for (term, true), found, margin in zip(
                        truth.items(), estimates, margins, strict=False
                    )
                ]
    print(pd.DataFrame(results).groupby(["data", "method", "term"], sort=False).mean().round(3))


if __name__ == "__main__":
    main()
