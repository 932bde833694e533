"""A file that states its types is believed."""

import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from convac import read_table
from convac.data.files.opening import ReadingOptions
from convac.data.files.tables import jsonl
from convac.data.files.training_files import Roles, read_training


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column]


def sheet(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path := path / "t.xlsx")
    return path


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_stored_number_is_never_respelled(tmp_path, decimal):
    path = sheet(tmp_path, ["a", "b", "c"], [1.125, "12,5", 1.125], [2.5, "7,25", "12,5"])
    found = read_table(path, decimal=decimal).to_dict("list")
    assert found == {"a": [1.125, 2.5], "b": ["12,5", "7,25"], "c": [1.125, 12.5]}


def test_a_workbook_keeps_its_types(tmp_path):
    row = [datetime.datetime(2020, 1, 2, 3), datetime.timedelta(hours=30), datetime.time(9), True]
    row += ["1.10", "NA"]
    path = sheet(tmp_path, [*"abcdef"], row, ["N/A", None, None, None, "1.2", "EU"])
    table = read_table(path)
    assert table.iloc[0].tolist() == row
    assert cells(table.iloc[1]) == [None] * 4 + ["1.2", "EU"]
    assert [dtype.kind for dtype in table.dtypes[["a", "b", "d"]]] == ["M", "m", "b"]


def test_a_workbook_that_has_na_among_numbers_means_a_gap_by_it(tmp_path):
    table = read_table(sheet(tmp_path, ["sex", "mass"], ["NA", 1.5], ["male", "NA"]))
    assert (cells(table["sex"]), cells(table["mass"])) == ([None, "male"], [1.5, None])


def test_a_word_among_stored_numbers_is_refused(tmp_path):
    path = sheet(tmp_path, ["a", "b"], *([n, n / 2] for n in range(20)), [20, "#DIV/0!"])
    with pytest.raises(ValueError, match=r"'#DIV/0!' in row 22, column 'b'"):
        read_table(path)
    assert list(read_training(path, Roles(ignore=["b"]), ReadingOptions()).X) == ["a"]
    path = sheet(tmp_path, ["a", "b"], [1, 2.5], [2, "1,234"])
    with pytest.raises(ValueError, match="--decimal"):
        read_table(path)


def test_a_row_whose_only_cell_starts_with_a_hash_is_kept(tmp_path):
    path = sheet(tmp_path, ["order", "sum"], ["#1008", 5], ["#1009"], ["#1010", 7], ["#1011"])
    assert read_table(path)["order"].tolist() == ["#1008", "#1009", "#1010", "#1011"]


@pytest.mark.parametrize("header", [["land", "site", "mass", "age"], ["land", 1990, 2000, 2005]])
def test_wordy_notes_above_a_sheet_are_not_its_header(tmp_path, header):
    notes = ["Survey of trees", "by the office", "draft"], ["Checked by", "Ann Lee"]
    path = sheet(tmp_path, *notes, header, *([f"L{n}", n % 3, n / 2, 7] for n in range(9)))
    table = read_table(path)
    assert (list(table), len(table)) == ([*map(str, header)], 9)


def test_two_rows_that_could_be_the_header_are_refused(tmp_path):
    path = sheet(tmp_path, ["Survey", "Draft"], ["mass", "age"], [1, 2], [3, 4])
    with pytest.raises(ValueError, match="--skip-rows"):
        read_table(path)
    assert list(read_table(path, skip_rows=1)) == ["mass", "age"]


def test_parquet_keeps_its_types(tmp_path):
    columns = {"text": ["NA", "1.10"], "id": [2**60 + 1, None], "price": [Decimal("1.10"), None]}
    stored = {"bytes": ["é".encode(), b"b"], "view": pa.array(["a", "b"], pa.string_view())}
    pq.write_table(pa.table(columns | stored), path := tmp_path / "t.parquet")
    found = {name: cells(column) for name, column in read_table(path).items()}
    assert found == columns | {"bytes": ["é", "b"], "view": ["a", "b"]}
    assert cells(read_table(path, gap=["NA"])["text"]) == [None, "1.10"]
    pq.write_table(pa.table({"blob": [b"\xff"]}), path)
    with pytest.raises(ValueError, match=r"'blob' .* --ignore"):
        read_table(path)


def test_a_named_mark_is_a_gap_among_stored_numbers(tmp_path):
    frame = pd.DataFrame({"a": [-999, 1], "b": [-999.0, 0.5], "c": pd.Categorical(["x", "none"])})
    frame.to_parquet(path := tmp_path / "t.parquet")
    table = read_table(path, gap=["-999", "none"])
    assert [cells(table[name]) for name in "abc"] == [[None, 1], [None, 0.5], ["x", None]]


def test_a_partitioned_folder_is_one_table(tmp_path):
    frame = pd.DataFrame({"mass": [1.5, 2.5, 3.5], "site": ["a", "a", "b"]})
    frame.to_parquet(tmp_path / "trees", partition_cols=["site"])
    assert read_table(tmp_path / "trees").to_dict("list") == frame.to_dict("list")


ARFF = """@relation r
@attribute code string
@attribute size numeric
@attribute day date "dd/MM/yyyy"
@attribute kind {Total,'?',fir}
@data
1.10\t1\t01/02/2024\t'?'
NA, 2, ?, ?, {5}
'007' 3 13/02/2024 fir
{0 12, 1 6, 2 14/02/2024}
"""


def test_arff_is_read_as_weka_reads_it(tmp_path):
    (path := tmp_path / "t.arff").write_text(ARFF)
    table = read_table(path)
    assert table["code"].tolist() == ["1.10", "NA", "007", "12"]
    assert (table["size"].dtype, table["size"].tolist()) == (float, [1, 2, 3, 6])
    assert cells(table["day"])[:2] == [pd.Timestamp("2024-02-01"), None]
    assert cells(table["kind"]) == ["?", None, "fir", "Total"]
    assert read_training(path, Roles("kind"), ReadingOptions()).weights.tolist() == [1, 1, 1]
    assert read_training(path, Roles(), ReadingOptions()).weights.tolist() == [1, 5, 1, 1]
    for wrong in ("x,big,?,fir", "x,1,2024-01-02,fir", "x,1,?,oak", "x,1,?"):
        path.write_text(ARFF + wrong)
        with pytest.raises(ValueError, match="Line 11"):
            read_table(path)


def test_json_lines_may_bring_keys_and_types_late(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "_BLOCK", 1)
    lines = '{"a": 1, "b": NaN, "day": "2020-01-02"}\n\n{"a": 1.5, "b": "NA", "c": true}\n\n\n'
    (path := tmp_path / "t.jsonl").write_text(lines)
    found = {name: cells(column) for name, column in read_table(path).items()}
    assert found == {
        "a": [1, 1.5],
        "b": [None, "NA"],
        "day": ["2020-01-02", None],
        "c": [None, True],
    }
    path.write_text(lines + '{"a": "x"}')
    with pytest.raises(ValueError, match="one type for each key"):
        read_table(path)


@pytest.mark.parametrize(
    ("package", "code", "gaps"),
    [
        ("dta", "a", {"missing_user_values": {"sex": ["a"], "age": ["a"]}}),
        ("sav", 9.0, {"missing_ranges": {"sex": [9], "age": [{"lo": 8, "hi": 9}]}}),
        ("sas7bdat", "A", {"missing_user_values": {"sex": ["A"], "age": ["A"]}}),
    ],
)
def test_statistics_packages_give_their_gaps_and_labels(tmp_path, package, code, gaps):
    day = datetime.date(2020, 1, 2)
    frame = pd.DataFrame(
        {"sex": [1.0, 2.0, code], "age": [code, 40.0, 90.0], "land": ["NA", "", "Łódź"], "day": day}
    )
    labels = {"sex": {1: "man", 2: "woman", code: "refused"}, "age": {90: "90 or more"}}
    options = gaps | ({} if package == "sas7bdat" else {"variable_value_labels": labels})
    getattr(pyreadstat, f"write_{package}")(frame, path := tmp_path / f"t.{package}", **options)
    table = read_table(path)
    assert cells(table["sex"]) == (
        [1, 2, None] if package == "sas7bdat" else ["man", "woman", None]
    )
    np.testing.assert_equal(table["age"].to_numpy(), [np.nan, 40, 90])
    assert (cells(table["land"]), table["day"][0]) == (["NA", None, "Łódź"], pd.Timestamp(day))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(ValueError, match="Cannot read"):
        read_table(path)
