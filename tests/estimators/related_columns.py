"""Small tables, and quick options for models of them, that the tests of questions share."""

import numpy as np
import pandas as pd

SMALL = {"steps": 40, "members": 1, "random_state": 0, "verbose": False}
DEEP = SMALL | {"geometry": "square", "features": 4, "widths": 4}
COLOURS, COUNTS = ["red", "green", "blue"], [0, 1, 2]
ROWS = 500


def table():
    """Two numbers, a smooth integer, a small one and a category, all of which are related."""
    random = np.random.default_rng(0)
    common, *own = random.normal(size=(6, ROWS))
    return pd.DataFrame(
        {
            "width": common + 0.5 * own[0],
            "colour": np.array(COLOURS)[np.digitize(common + own[1], [-0.5, 1])],
            "age": np.round(40 + 5 * common + 4 * own[2]).astype(int),
            "count": np.digitize(own[3] - common, [-1, 0.5]),
            "height": 10 + common - 0.7 * own[4],
        }
    )


X = table()
Y = X.width + 2 * (X.colour == "red") * X["count"] + np.random.default_rng(1).normal(size=ROWS)
WITH_GAPS = X[:5].mask(np.tri(5, k=-1, dtype=bool)).set_axis(list("edcba"))


def grid(columns=X.columns, **values):
    """Return every combination of some columns' values as rows, with gaps elsewhere."""
    rows = pd.MultiIndex.from_product(values.values(), names=values).to_frame(index=False)
    return rows.reindex(columns=columns)


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def odd_table():
    """Dates, durations, a code for gaps, a constant and an identifier."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(60, size=300), "D"),
            "stay": pd.to_timedelta(random.integers(3, size=300), "D"),
            "dose": np.where(np.arange(300) % 5, random.integers(10, size=300), -99999),
            "version": 2.5,
            "name": [f"person {at}" for at in range(300)],
        }
    )
