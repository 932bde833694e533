"""Properties that hold of any table: every dtype, with skew, far groups, rare values and gaps."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import convac
from convac import ConvACClassifier, ConvACDensity
from convac.data.columns.dtypes import dense
from convac.data.encodings.infer import infer_encoding
from convac.estimators.filling import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"members": 1, "steps": 4, "widths": 4, "random_state": 0}
START = pd.Timestamp("2021-03-01")


def words(counts):
    return pd.Series([f"word {count}" for count in counts])


def days(counts):
    return START + pd.to_timedelta(pd.Series(counts), "D")


PORTABLE = {
    **{
        name: lambda n, name=name: pd.Series(n % 128).astype(name)
        for name in ("int8", "Int8", "int8[pyarrow]")
    },
    **{
        name: lambda n, name=name: pd.Series(255 - n % 256).astype(name)
        for name in ("uint8", "UInt8")
    },
    **{
        name: lambda n, name=name: pd.Series(n).astype(name)
        for name in ("int32", "int64", "uint64", "Int64")
    },
    **{
        name: lambda n, name=name: pd.Series(n / 7).astype(name)
        for name in ("float32", "float64", "Float64", "double[pyarrow]")
    },
    **{
        name: lambda n, name=name: pd.Series(n % 2 == 0).astype(name)
        for name in ("bool", "boolean", "bool[pyarrow]")
    },
    **{
        name: lambda n, name=name: words(n).astype(name)
        for name in ("str", "string", "object", "category")
    },
    **{
        f"datetime64[{unit}]": lambda n, unit=unit: days(n).dt.as_unit(unit)
        for unit in ("s", "us", "ns")
    },
    "prices": lambda n: pd.Series(n / 100),
    "codes": lambda n: pd.Series(n % 5 + 10**17),
    "timedelta": lambda n: pd.to_timedelta(pd.Series(n), "min"),
    "date": lambda n: days(n).dt.date,
    "date32": lambda n: days(n).dt.date.astype(pd.ArrowDtype(pa.date32())),
    "time": lambda n: pd.Series([datetime.time(each // 60 % 24, each % 60) for each in n]),
    "Decimal": lambda n: pd.Series([Decimal(int(each)).scaleb(-2) for each in n]),
    "per cent": lambda n: pd.Series([f"{each}%" for each in n]),
    "written date": lambda n: days(n).dt.strftime("%d %b %Y"),
    "ordered": lambda n: pd.Series(pd.Categorical.from_codes(n % 3, ["z", "y", "x"], True)),
}
ONLY_IN_MEMORY = {
    "zoned": lambda n: days(n).dt.tz_localize("America/New_York"),
    "arrow zoned": lambda n: (
        days(n).dt.tz_localize("Asia/Tokyo").astype("timestamp[us, tz=Asia/Tokyo][pyarrow]")
    ),
    "arrow duration": lambda n: pd.to_timedelta(pd.Series(n), "s").astype("duration[s][pyarrow]"),
    "arrow decimal": lambda n: PORTABLE["Decimal"](n).astype(pd.ArrowDtype(pa.decimal128(12, 2))),
    "arrow string": lambda n: words(n).astype(pd.ArrowDtype(pa.string())),
    "float16": lambda n: pd.Series(n % 500 / 4).astype("float16"),
    "period": lambda n: days(n).dt.to_period("W"),
    "interval": lambda n: pd.Series(pd.arrays.IntervalArray.from_arrays(n % 4, n % 4 + 1)),
    "cut": lambda n: pd.Series(pd.cut(n, 4)),
    "sparse": lambda n: pd.Series(pd.arrays.SparseArray(n * 1.0, fill_value=0.0)),
    "objects": lambda n: pd.Series(n, dtype=object),
    "mixed": lambda n: pd.Series([(1, "a", 2.5, (1, 2))[each % 4] for each in n]),
    "integer categorical": lambda n: pd.Series(n % 4).astype("category"),
}
KINDS = PORTABLE | ONLY_IN_MEMORY
SEEDS = range(16)


def counts(random, rows):
    """Return integers from 0 that are even, skewed, in far groups, mostly one value, or rare."""
    return [
        random.integers(random.choice([2, 6, 60]), size=rows),
        random.lognormal(3, 1.5, rows).astype(int).clip(max=20_000),
        random.integers(30, size=rows) + 9000 * (random.random(rows) < 0.15),
        random.integers(500, size=rows) * (random.random(rows) < 0.3),
        np.where(random.random(rows) < 0.6, random.integers(3, size=rows), np.arange(rows)),
    ][random.integers(5)]


def random_table(seed, kinds=KINDS, odd_labels=True):
    """Return a table with gaps. Over the seeds, each kind of column comes at least twice."""
    random, names = np.random.default_rng(seed), list(kinds)
    rows, columns = int(random.choice([12, 70, 150])), {}
    for name in (names[(7 * seed + at) % len(names)] for at in range(7)):
        cells = kinds[name](counts(random, rows))
        has_room = not isinstance(cells.dtype, np.dtype) or cells.dtype.kind not in "biu"
        columns[name] = cells.mask((random.random(rows) < 0.2) & has_room)
    table = pd.DataFrame(columns)
    if odd_labels and seed % 2:
        table.columns = [2020, "=a b", ("x", 1), 1.5, "", "É", START]
    return table.set_axis(random.integers(50, size=rows)) if odd_labels else table


def assert_possible(new, old):
    """New cells are of the old ones' type; categories are old ones; and numbers not far out."""
    new, old = (dense(each).dropna().tolist() for each in (new, old))
    assert {type(cell) for cell in new} <= {type(cell) for cell in old}
    column = infer_encoding(pd.DataFrame({"a": pd.Series(old, dtype=object), "b": 0.5})).columns[0]
    if column.kind == "category":
        assert set(new) <= set(old)
    elif new and column.kind != "identifier":
        assert (column.levels_of(column.values(pd.Series(new, dtype=object))) >= 0).all()
        assert column.kind == "date" or column.values(pd.Series(new, dtype=object)).min() >= 0


@pytest.mark.parametrize("seed", SEEDS)
def test_fills_and_samples_are_possible_and_nothing_else_changes(seed, tmp_path):
    table = random_table(seed)
    model = ConvACDensity(**QUICK) if seed % 4 else ConvACClassifier("learned", **QUICK)
    convac.save(model.fit(table, np.arange(len(table)) % 2), tmp_path / "model")
    model, before = convac.load(tmp_path / "model"), table.copy()
    filled, drawn = model.impute(table, METHODS[seed // 4]), model.sample(40)
    pd.testing.assert_frame_equal(table, before)
    assert filled.dtypes.equals(table.dtypes)
    assert filled.index.equals(table.index)
    for at, column in enumerate(model.schema_.columns):
        old, new, gaps = table.iloc[:, at], filled.iloc[:, at], table.iloc[:, at].isna().to_numpy()
        assert new[~gaps].tolist() == old[~gaps].tolist()
        assert new.hasnans == (gaps.any() and column.kind == "identifier")
        assert_possible(new, old)
        assert_possible(drawn.iloc[:, at], old)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_columns_probabilities_sum_to_at_most_one(seed):
    table = random_table(seed)
    density = ConvACDensity(**QUICK).fit(table)
    for at, column in enumerate(density.schema_.columns):
        if column.kind == "category" or getattr(column, "unit", 0):
            cells = pd.concat([table.iloc[:, [at]], density.sample(300).iloc[:, [at]]])
            values = cells.astype(object).dropna().drop_duplicates()
            assert 0 < np.exp(density.score_samples(values)).sum() <= 1 + 1e-5, column


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_rows_and_columns_changes_nothing(seed):
    table, random = random_table(seed), np.random.default_rng(seed)
    y, rows = random.integers(2, size=len(table)), random.permutation(len(table))
    shuffled = table.iloc[rows, random.permutation(7)]
    for model, ask in (
        (ConvACDensity(**QUICK), "score_samples"),
        (ConvACClassifier("learned", **QUICK), "predict_proba"),
    ):
        expected = getattr(model.fit(table, y), ask)(table)[rows]
        assert getattr(model.fit(shuffled, y[rows]), ask)(shuffled) == pytest.approx(
            expected, abs=1e-5
        )


@pytest.mark.parametrize("seed", range(10))
def test_a_table_has_the_same_kinds_from_any_file(seed, tmp_path):
    table = random_table(seed, PORTABLE, odd_labels=False)
    expected = {each.name: each.kind for each in infer_encoding(table).columns}
    for writer, ending in ("to_csv", "csv"), ("to_excel", "xlsx"), ("to_parquet", "parquet"):
        getattr(table, writer)(path := tmp_path / f"table.{ending}", index=False)
        found = infer_encoding(convac.read_table(path)).columns
        assert {each.name: each.kind for each in found} == expected, ending
