import datetime
import json

import numpy as np
import pandas as pd
import pytest

from convac.data.schema import infer_schema, schema_from_dict


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Weight": rng.lognormal(size=100),
            "children": rng.integers(0, 4, 100),
            "home town": rng.choice(["Oslo", "Lima", "Pune"], 100),
            "member": rng.random(100) < 0.5,
            "grade": pd.Categorical(rng.choice([1, 2, 3], 100)),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 9, 100), "D"),
            "seen": pd.date_range("2021-01-01", periods=4, freq="h", tz="Asia/Tokyo").repeat(25),
            "waited": pd.to_timedelta(rng.integers(0, 5, 100), "min"),
            "site": "north",
            "PatientId": np.arange(100),
            "name": [f"person {number}" for number in range(100)],
            "notes": np.nan,
        }
    )


def column(cells, **options):
    return infer_schema(pd.DataFrame({"a": cells}), **options).columns[0]


def same(first, second):
    return np.array_equal(first, second, equal_nan=True)


def test_kinds_are_inferred_and_idle_columns_are_not_needed(table):
    schema = infer_schema(table)
    assert [each.kind for each in schema.columns] == [
        *("number", "number", "category", "category", "category", "date", "date", "number"),
        *("category", "identifier", "identifier", "empty"),
    ]
    assert same(schema.encode(table.iloc[:, :8]), schema.encode(table))
    assert same(schema.encode(table.assign(site="south")), schema.encode(table))


def test_decoding_restores_exact_values_and_types(table):
    schema = infer_schema(table)
    decoded = schema.decode(schema.encode(table))
    exact = table.columns[1:9]
    pd.testing.assert_frame_equal(decoded[exact], table[exact], check_categorical=False)
    assert same(schema.encode(decoded), schema.encode(table))
    assert schema.decode(np.full((2, 8), np.nan)).drop(columns="site").isna().all(axis=None)


def test_order_case_spacing_and_text_do_not_matter(table):
    schema = infer_schema(table)
    other = table.drop(columns="waited").astype(str).assign(waited=table["waited"], extra=1)
    other["home town"] = " " + other["home town"].str.upper()
    other["children"] += ".0"
    other = other.iloc[:, ::-1].rename(columns=lambda name: name.upper().replace(" ", "_") + " ")
    assert same(schema.encode(other), schema.encode(table))
    assert same(infer_schema(table.iloc[:, ::-1]).encode(table), schema.encode(table))


def test_few_rows_are_encoded_as_many_are(table):
    schema = infer_schema(table)
    holed = table.mask(np.random.default_rng(1).random(table.shape) < 0.3)
    for data in (holed, holed.convert_dtypes(), holed.to_numpy()):
        assert same(schema.encode(data[7:8]), schema.encode(holed)[7:8])
        assert same(schema.encode(data[:20]), schema.encode(holed)[:20])
        assert same(schema.encode(data), schema.encode(holed))


def test_the_schema_survives_json(table):
    for samples in (table, np.arange(24, dtype=np.uint8).reshape(2, 3, 4)):
        schema = infer_schema(samples)
        assert schema_from_dict(json.loads(json.dumps(schema.to_dict()))) == schema


@pytest.mark.parametrize("rows", [3, 100])
def test_new_categories_are_missing_and_reported(table, rows):
    schema = infer_schema(table)
    with pytest.warns(UserWarning, match="'home town' holds 'Bern', not seen"):
        codes = schema.encode(table.assign(**{"home town": "Bern"})[:rows])
    assert np.isnan(codes).all(0).tolist() == [name == "home town" for name in schema.needed]


@pytest.mark.parametrize("rows", [3, 100])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="Weight"), "lacks 'Weight'"),
        (lambda t: t.assign(Weight="heavy"), "'Weight' held numbers .* 'heavy'"),
        (lambda t: t.assign(Weight=np.inf), "'Weight' holds infinity"),
        (lambda t: t.assign(joined="soon"), "'joined' held dates .* 'soon'"),
        (lambda t: pd.concat([t, t["Weight"]], axis=1), "2 columns could be 'Weight'"),
        (lambda t: t.to_numpy()[:, :3], "12 columns"),
    ],
)
def test_bad_input_is_named(table, rows, change, message):
    with pytest.raises(ValueError, match=message):
        infer_schema(table).encode(change(table)[:rows])


def test_names_that_differ_only_in_case_are_not_mixed_up():
    table = pd.DataFrame({"x": [0, 1], "X": [1, 0]})
    schema = infer_schema(table)
    assert same(schema.encode(table[["X", "x"]]), schema.encode(table))
    with pytest.raises(ValueError, match="lacks 'x'"):
        schema.encode(table[["X"]])


def test_spellings_merge_unless_they_are_the_meaning():
    with pytest.warns(UserWarning, match="count as one"):
        assert column(["Male", "male", "Male", "female"]).categories == ("Male", "female")
    assert column(["AA", "Aa", "aa"]).levels == 3
    assert column(["007", "07", "7"]).levels == 3


def test_skew_and_sentinels_keep_their_resolution():
    rng = np.random.default_rng(0)
    gains = column(np.r_[np.zeros(900), rng.lognormal(5, 2, 100)], bins=10)
    assert gains.highs[0] == 0
    assert gains.levels >= 10
    ages = column(np.r_[-99999, rng.integers(18, 90, 500), 1e300], bins=10)
    assert ages.outlying == (True, *[False] * (ages.levels - 2), True)
    assert (ages.means[0], ages.lows[1], ages.means[-1]) == (-99999, 18, 1e300)


def test_rare_categories_share_a_level():
    towns = column([f"town {number}" for number in range(40)] * 10 + [f"{n}th" for n in range(99)])
    assert (towns.levels, towns.code("98th"), towns.code("town 0")) == (41, 40, 0)


def test_words_among_numbers_are_gaps():
    with pytest.warns(UserWarning, match="'unknown' in it counts as missing"):
        ages = column([*range(30), "Unknown"])
    assert np.isnan(ages.code("unknown"))
    assert ages.code("29") == ages.levels - 1


def test_dates_in_text():
    days = column(["31/01/2024", "01/02/2024"])
    assert days.lows[1] - days.lows[0] == 86400
    assert days.code("2024-02-01") == days.code(datetime.date(2024, 2, 1)) == 1
    assert days.decode(np.array([1.0])).tolist() == ["01/02/2024"]
    with pytest.warns(UserWarning, match="day or the month first"):
        assert column(["03/01/2024", "01/02/2024"]).kind == "category"


def test_types_can_be_declared(table):
    schema = infer_schema(table, types={"CHILDREN": "category", 0: "ignore", "PatientId": "number"})
    assert [schema.columns[at].kind for at in (0, 1, 9)] == ["ignore", "category", "number"]
    for types, message in [
        ({"height": "number"}, "names column 'height'"),
        ({"Weight": "float"}, "must be one of"),
        ({"home town": "number"}, "declared 'number'"),
        ({"home town": "date"}, "not all in one layout"),
    ]:
        with pytest.raises(ValueError, match=message):
            infer_schema(table, types=types)


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (3, 2, 3)])
def test_images_round_trip(shape):
    images = np.random.default_rng(0).integers(0, 256, (50, *shape), dtype=np.uint8)
    schema = infer_schema(images)
    values = schema.encode(images)
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.1)
    assert same(schema.decode(values), images)
    assert same(schema.encode(images.reshape(50, -1).astype(np.float32)), values)


def test_images_on_another_scale_or_of_another_shape_are_refused():
    images = np.random.default_rng(0).integers(0, 256, (20, 6, 6))
    for trained, given in [
        (images, images / 255),
        (images / 255, images),
        (images * 257, images),
        (images // 16, images / 255),
        (images, np.where(images % 2, images / 255, np.nan)),
    ]:
        with pytest.raises(ValueError, match="Scale them as in training"):
            infer_schema(trained).encode(given)
    schema = infer_schema(images)
    for dark in (images * 0, images // 8, np.where(images < 2, images, np.nan)):
        assert schema.encode(dark).shape == (20, 6, 6, 1)
    with pytest.raises(ValueError, match="add a batch axis"):
        schema.encode(images[0])
    with pytest.raises(ValueError, match="infinity"):
        schema.encode((images + 1) * np.inf)
    with pytest.raises(ValueError, match="channels first"):
        infer_schema(np.ones((2, 3, 8, 8)))
