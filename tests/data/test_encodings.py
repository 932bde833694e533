import datetime
import json

import numpy as np
import pandas as pd
import pytest

from convac import ConvACDensity
from convac.data.described import describe, rebuild
from convac.data.encodings.encoding import Encoding
from convac.data.encodings.infer import infer_encoding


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
    return infer_encoding(pd.DataFrame({"a": cells}), **options).columns[0]


def same(first, second):
    return np.array_equal(first, second, equal_nan=True)


def test_kinds_are_inferred_and_idle_columns_are_not_needed(table):
    encoding = infer_encoding(table)
    assert [each.kind for each in encoding.columns] == [
        *("number", "number", "category", "category", "category", "date", "date", "number"),
        *("category", "identifier", "identifier", "empty"),
    ]
    fitted = ConvACDensity(steps=1, members=1).fit(table).schema_
    assert sorted(fitted.needed) == sorted(table.columns[:8])
    assert same(fitted.encode(table.iloc[:, :8]), fitted.encode(table))
    assert same(fitted.encode(table.assign(site="south")), fitted.encode(table))


def test_decoding_restores_exact_values_and_types(table):
    encoding = infer_encoding(table)
    pairs = zip(encoding.used, np.nan_to_num(encoding.encode(table)).astype(int).T, strict=True)
    decoded = encoding.decode(np.stack([each.values_in(at, None) for each, at in pairs], 1))
    exact = table.columns[1:9]
    pd.testing.assert_frame_equal(decoded[exact], table[exact])
    assert same(
        encoding.encode(decoded[table.columns[:9]].assign(**table.iloc[:, 9:])),
        encoding.encode(table),
    )
    assert encoding.decode(np.full((2, 12), np.nan)).isna().all(axis=None)


def test_order_case_spacing_and_text_do_not_matter(table):
    encoding = infer_encoding(table)
    other = table.drop(columns="waited").astype(str).assign(waited=table["waited"], extra=1)
    other["home town"] = " " + other["home town"].str.upper()
    other["children"] += ".0"
    other = other.iloc[:, ::-1].rename(columns=lambda name: name.upper().replace(" ", "_") + " ")
    assert same(encoding.encode(other), encoding.encode(table))
    assert same(infer_encoding(table.iloc[:, ::-1]).encode(table), encoding.encode(table))


def test_few_rows_are_encoded_as_many_are(table):
    encoding = infer_encoding(table)
    holed = table.mask(np.random.default_rng(1).random(table.shape) < 0.3)
    for data in (holed, holed.convert_dtypes(), holed.to_numpy()):
        assert same(encoding.encode(data[7:8]), encoding.encode(holed)[7:8])
        assert same(encoding.encode(data[:20]), encoding.encode(holed)[:20])
        assert same(encoding.encode(data), encoding.encode(holed))


def test_the_encoding_survives_json(table):
    for samples in (table, np.arange(24, dtype=np.uint8).reshape(2, 3, 4)):
        encoding = infer_encoding(samples)
        assert rebuild(Encoding, json.loads(json.dumps(describe(encoding)))) == encoding


@pytest.mark.parametrize("rows", [3, 100])
def test_new_categories_are_missing_and_reported(table, rows):
    encoding = infer_encoding(table)
    with pytest.warns(UserWarning, match="'home town' holds 'Bern', not seen"):
        codes = encoding.encode(table.assign(**{"home town": "Bern"})[:rows])
    assert np.isnan(codes).all(0).tolist() == [
        name in ("home town", "notes") for name in encoding.needed
    ]


@pytest.mark.parametrize("rows", [3, 100])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.rename(columns=lambda name: name[:2]), "none of the model's columns"),
        (lambda t: t.assign(Weight="heavy"), "'Weight' held numbers .* 'heavy'"),
        (lambda t: t.assign(Weight=np.inf), "'Weight' holds infinity"),
        (lambda t: t.assign(joined="soon"), "'joined' held dates .* 'soon'"),
        (lambda t: pd.concat([t, t["Weight"]], axis=1), "2 columns could be 'Weight'"),
        (lambda t: t.to_numpy()[:, :3], "expecting 12 features"),
    ],
)
def test_bad_input_is_named(table, rows, change, message):
    with pytest.raises(ValueError, match=message):
        infer_encoding(table).encode(change(table)[:rows])


def test_names_that_differ_only_in_case_are_not_mixed_up():
    table = pd.DataFrame({"x": [0, 1], "X": [1, 0]})
    encoding = infer_encoding(table)
    assert same(encoding.encode(table[["X", "x"]]), encoding.encode(table))
    with pytest.warns(UserWarning, match="Not supplied, so integrated out: 'x'"):
        assert same(encoding.encode(table[["X"]]), [[1, np.nan], [0, np.nan]])


def test_spellings_merge_unless_they_are_the_meaning():
    with pytest.warns(UserWarning, match="count as one"):
        assert column(["Male", "male", "Male", "female"]).categories == ("Male", "female")
    assert column(["AA", "Aa", "aa"]).levels == 3
    assert column(["007", "07", "7"]).levels == 3


def level(column, cell):
    return column.level(column.value(cell))


def test_skew_and_sentinels_keep_their_resolution():
    rng = np.random.default_rng(0)
    gains = column(np.r_[np.zeros(900), rng.lognormal(5, 2, 100)], bins=10)
    assert gains.highs[0] == 0
    assert gains.levels >= 10
    ages = column(np.r_[-99999, rng.integers(18, 90, 500), 1e300], bins=10)
    assert ages.outlying == (True, *[False] * (ages.levels - 2), True)
    assert (level(ages, -99999), level(ages, 18), level(ages, 1e300)) == (0, 1, ages.levels - 1)


@pytest.mark.parametrize("code", [-99999, 99999])
def test_a_code_does_not_widen_the_range_of_what_is_drawn(code):
    doses = column([*range(50)] * 10 + [code] * 40, bins=5)
    levels = np.flatnonzero(doses.fillable).repeat(200)
    assert set(doses.values_in(levels, np.random.default_rng(0))) == set(range(50))
    assert doses.bounds == (0, 49)


def test_an_identifier_is_decoded_as_empty_text():
    names = pd.DataFrame({"name": [f"person {at}" for at in range(50)]})
    drawn = infer_encoding(names).decode(np.zeros((3, 1)))
    assert drawn["name"].dtype == names["name"].dtype
    assert drawn["name"].isna().all()


def test_rare_categories_share_a_level():
    towns = column([f"town {number}" for number in range(40)] * 11 + [f"{n}th" for n in range(99)])
    assert (towns.levels, level(towns, "98th"), level(towns, "town 0")) == (41, 40, 0)


def test_words_among_numbers_are_gaps():
    with pytest.warns(UserWarning, match="'Unknown' in it counts as missing"):
        ages = column([*range(30), *range(30), "Unknown"])
    assert np.isnan(level(ages, "unknown"))
    assert level(ages, "29") == ages.levels - 1


def test_dates_in_text():
    days = column(["31/01/2024", "01/02/2024"])
    assert days.lows[1] - days.lows[0] == 86400
    assert level(days, "2024-02-01") == level(days, datetime.date(2024, 2, 1)) == 1
    assert days.decode(np.array(days.means[1:])).tolist() == ["01/02/2024"]
    with pytest.warns(UserWarning, match="day or the month first"):
        assert column(["03/01/2024", "01/02/2024"]).kind == "category"


def test_types_can_be_declared(table):
    encoding = infer_encoding(
        table, types={"CHILDREN": "category", 0: "ignore", "PatientId": "number"}
    )
    assert [encoding.columns[at].kind for at in (0, 1, 9)] == ["ignore", "category", "number"]
    for types, message in [
        ({"height": "number"}, "names column 'height'"),
        ({"Weight": "float"}, "must be one of"),
        ({"home town": "number"}, "declared 'number'"),
        ({"home town": "date"}, "not all in one layout"),
    ]:
        with pytest.raises(ValueError, match=message):
            infer_encoding(table, types=types)


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (3, 2, 3)])
def test_images_round_trip(shape):
    images = np.random.default_rng(0).integers(0, 256, (50, *shape), dtype=np.uint8)
    encoding = infer_encoding(images)
    values = encoding.encode(images)
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.1)
    assert same(encoding.decode(values * encoding.scale + encoding.offset), images)
    assert same(encoding.encode(images.reshape(50, -1).astype(np.float32)), values)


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
            infer_encoding(trained).encode(given)
    encoding = infer_encoding(images)
    for dark in (images * 0, images // 8, np.where(images < 2, images, np.nan)):
        assert encoding.encode(dark).shape == (20, 6, 6, 1)
    with pytest.raises(ValueError, match="add a batch axis"):
        encoding.encode(images[0])
    with pytest.raises(ValueError, match="infinity"):
        encoding.encode((images + 1) * np.inf)
    with pytest.raises(ValueError, match="channels first"):
        infer_encoding(np.ones((2, 3, 8, 8)))


def test_a_rare_round_value_among_others_has_a_finite_score():
    rng = np.random.default_rng(0)
    for rare in 0.0, 0.5:
        found = column(
            np.r_[rng.normal(-9, 0.01, 50), [rare] * 8, rng.normal(9, 0.01, 50)], bins=12
        )
        assert -1 < found.score(np.array([rare]))[1].item() < 10


@pytest.mark.filterwarnings("ignore:Column")
def test_many_rows_are_read_as_each_is_alone(table):
    encoding, later = infer_encoding(table), table.copy()
    later.loc[:3, "Weight"] = [np.nan, 1e9, -50, encoding.columns[0].cuts[2]]
    later["children"] = later["children"].astype("Int64").mask(later.index == 7)
    alone = [encoding.read(later.iloc[[row]]) for row in range(len(later))]
    for together, parts in zip(encoding.read(later), zip(*alone, strict=True), strict=True):
        np.testing.assert_array_equal(together, np.concatenate(parts))
    with pytest.raises(ValueError, match="Weight"):
        encoding.read(later.assign(Weight=np.inf))
