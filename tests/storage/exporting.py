"""Inputs for an exported model, built only from what the export describes."""

import numpy as np
import pandas as pd


def with_gaps(X, share):
    hidden = np.random.default_rng(1).random(X.shape) < share
    return X.mask(hidden) if isinstance(X, pd.DataFrame) else np.where(hidden, np.nan, X)


def as_described(table, description):
    def encoded(column):
        if column["name"] not in table:
            return np.full(len(table), description["input"].get("not_known", np.nan))
        cells = table[column["name"]]
        if column["kind"] == "category":
            codes = dict(zip(column["categories"], column["codes"], strict=True))
            return np.array(
                [np.nan if pd.isna(c) else codes.get(c, column["other"]) for c in cells]
            )
        is_date = column["kind"] == "date"
        return (cells - pd.Timestamp("1970-01-01")).dt.total_seconds() if is_date else cells

    return np.column_stack(
        [encoded(each).astype(float) for each in description["input"]["columns"]]
    )
