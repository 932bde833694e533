"""Every ordinary way of saving a table reads as the clean file does."""

import datetime
import gzip
import io
import logging
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convac import read_table
from convac.data.files.opening import ReadingOptions
from convac.data.files.tables import table as tables

HEADER = ["kind", "site", "length", "mass", "year"]
ROWS = [
    ["fir", "North, upper", "41.1", "3200", "2007"],
    ["oak", "South", "", "3600", "2007"],
    ["fir", "South", "-0.25", "", "2008"],
    ["oak", "North, upper", "39.5", "4250", "2009"],
    ["fir", "", "1.125", "3050", "2009"],
    ["oak", "South", "38", "3700", "2008"],
]
CLEAN = pd.DataFrame(
    {
        "kind": ["fir", "oak"] * 3,
        "site": ["North, upper", "South", "South", "North, upper", None, "South"],
        "length": [41.1, np.nan, -0.25, 39.5, 1.125, 38],
        "mass": [3200, 3600, np.nan, 4250, 3050, 3700],
        "year": [2007, 2007, 2008, 2009, 2009, 2008],
    }
)


def saved(separator=",", end="\n", cell=str, quote_all=False, rows=(HEADER, *ROWS)):
    def quoted(text):
        return f'"{text}"' if quote_all or (separator.strip() or separator) in text else text

    return "".join(separator.join(quoted(cell(text)) for text in row) + end for row in rows)


def with_commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


FORMS = {
    "clean": saved(),
    "semicolons": saved(";"),
    "tabs": saved("\t"),
    "bars": saved("|"),
    "spaces": saved("  ", cell=lambda text: text.replace(", ", ",\0") or "?").replace(
        "North,\0upper", '"North, upper"'
    ),
    "crlf": saved(end="\r\n"),
    "cr": saved(end="\r"),
    "mixed line ends": saved().replace("\n", "\r\n", 3),
    "no last line end": saved().rstrip(),
    "all quoted": saved(quote_all=True),
    "space after separator": saved(", "),
    "padded cells": saved(cell=lambda text: f" {text}\xa0"),
    "byte-order mark": "\ufeff" + saved(quote_all=True),
    "gzipped": gzip.compress(saved().encode()),
    "sep line": "sep=;\n" + saved(";"),
    "title": "Trees, by site\n\n" + saved(),
    "title in cells": "Tree survey,,,,\n,,,,\n" + saved(),
    "export details": "# Exported: 2020-01-02\nSource,Forest 7,,,\n" + saved(),
    "group names": "About,About,Size,Size,When\n" + saved(),
    "commented header": "# " + saved(),
    "code fence": "```csv\n" + saved() + "```\n",
    "blank lines": saved().replace("2007\n", "2007\n\n   \n") + "\n\n",
    "empty rows below": saved() + ",,,,\n,,,,\n",
    "trailing separator": saved(end=",\n"),
    "trailing separator in data only": saved(end=",\n").replace(",\n", "\n", 1),
    "trailing separator in header only": saved().replace("\n", ",\n", 1),
    "empty first column": saved(rows=[["", *row] for row in (HEADER, *ROWS)]),
    "joined files": saved(rows=(HEADER, *ROWS[:3], HEADER, *ROWS[3:])),
    "decimal commas": saved(";", cell=with_commas),
    "decimal commas and thousands": saved(";", cell=with_commas).replace("3200", "3.200"),
    "thousands": saved().replace("3200", '"3,200"').replace("3600", "3 600"),
    "typographic minus": saved().replace("-", "\N{MINUS SIGN}"),
    "currency": saved().replace("3200", "$3200").replace("4250", '"$4,250.00"'),
    "minus as brackets": saved().replace("-0.25", "(0.25)"),
    "row of totals": saved() + "Total,,119.475,17800,\n",
    "per cent": saved().replace("-0.25", "-25%"),
} | {
    f"gap {mark}": saved(cell=lambda text, mark=mark: text or mark)
    for mark in ("NA", "N/A", "?", "NaN", "null", "NULL", "#N/A")
}


@pytest.mark.parametrize("form", FORMS)
def test_form_reads_like_the_clean_file(read, form):
    pd.testing.assert_frame_equal(read(FORMS[form]), CLEAN)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_option(read, encoding):
    content = "name,size\nZoë,1\nBo,2\n".encode(encoding)
    with pytest.raises(ValueError, match=r"not utf-8 text.*--encoding"):
        read(content)
    assert read(content, encoding=encoding)["name"].tolist() == ["Zoë", "Bo"]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        (saved(rows=ROWS), "fir"),
        (saved(";", cell=with_commas, rows=ROWS), "fir"),
        ("Trees\n" + saved(rows=ROWS), "fir"),
        ("yew,,,,\n" + saved(rows=ROWS), "yew"),
        ("yew,East,40,3000,2010\n" + saved(rows=ROWS), "yew"),
        ("1,2,3\n4,5,6\n", 1),
        ("oak,-,small\nfir,2,small\nelm,4,small\n", "oak"),
        ("y,y,n\n", "y"),
        ("red,?,big\nblue,round,small\n", "red"),
        ("0 0 1 \n1 0 1 \n", 0),
        ("5.1,3.5,setosa\n", 5.1),
        ("y,n\nn,n\ny,y\nn,y\ny,n\n", "y"),
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(read, content, first):
    assert read(content)["column_1"][0] == first


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("0,1,2\n" + "0.5,0.1,3\n" * 6, ["0", "1", "2"]),
        ("0,1,2,3,4,label\n" + "0,1,0,1,1,a\n" * 6, ["0", "1", "2", "3", "4", "label"]),
        (
            "land,2019,2020,2021\n" + "Peru,5,6,8\nChad,7,3,1\n" * 3,
            ["land", "2019", "2020", "2021"],
        ),
        ("x,y,z\n" + "y,n,n\nn,y,y\n" * 3, ["x", "y", "z"]),
        (",x\n0,1.5\n1,2.5\n", ["column_1", "x"]),
        ('"x" "y"\n"a" 1 2\n"b" 3 4\n"c" 5 6\n', ["column_1", "x", "y"]),
        ("# x y\n1 2\n3 4\n", ["x", "y"]),
        ("item\nankle boot\nankle boot\nrain coat\n", ["item"]),
    ],
)
def test_odd_headers_are_found(read, content, names):
    assert list(read(content).columns) == names


@pytest.mark.parametrize(
    ("content", "message", "options", "value"),
    [
        (
            'a,b\nx,"1,234"\ny,7\n',
            r"'1,234' in row 2, column 'b'.*--decimal",
            {"decimal": "."},
            1234,
        ),
        ("red,round\nyellow,long\ngreen,oval\n", "--no-header", {"header": False}, "round"),
        ("mass\n1,5\n2,25\n", "one column with decimal commas", {"separator": ";"}, 1.5),
        ("a;b\nx;1.234\ny;7\n", r"may mean 1.234 or 1234", {"decimal": ","}, 1234),
        ("a,400,415,470\n" + "1,2,3,4\n" * 5, "--header or --no-header", {"header": True}, 4),
        (
            "a,b\nx,-\n" + "".join(f"x,{n}.5\n" for n in range(20)),
            r"'-' in row 2, column 'b'.*\n.*--gap",
            {"gap": ["-"]},
            np.nan,
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, message, options, value):
    with pytest.raises(ValueError, match=message):
        read(content)
    np.testing.assert_equal(read(content, **options).iloc[0, -1], value)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (saved() + "oak,South,3", "t.csv", "Row 8 .* 3 cells where the table has 5"),
        (saved() + "oak,South,3,5,3000,2007\n", "t.csv", "Row 8 .* 6 cells"),
        ("a\n" + "".join(f"{n}.5 kg\n" for n in range(12)), "t.csv", "'0.5 kg' .* has a unit"),
        ('a,b\n1,"x\n2,y\n', "t.csv", "unclosed"),
        ("a,a\n1,2\n", "t.csv", "2 columns 'a'"),
        ("a,b\n", "t.csv", "no rows"),
        ("\n\n", "t.csv", "no rows"),
        ("", "t.csv", "empty"),
        (gzip.compress(saved().encode())[:-12], "t.csv.gz", "truncated"),
        (saved(), "t.xlsx", "damaged"),
        (b"PAR1 and no more", "t.parquet", "damaged"),
        ("[{}]", "t.json", "not in a format"),
        ("@relation r\n@attribute a real\n", "t.arff", "no @data"),
        ("@attribute a string\n@data\n'open\n", "t.arff", "Line 3"),
    ],
)
def test_a_broken_file_is_refused(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_rows_of_gaps_keep_their_place(read, caplog):
    caplog.set_level(logging.INFO)
    assert read("a,b\n,\n1,2\n,\n3,4\nNA,NA\n")["a"].isna().tolist() == [1, 0, 1, 0, 1]
    assert "rows of gaps: 2" in caplog.text
    assert read(",\n1,2\n")["column_1"].isna().tolist() == [1, 0]
    assert read('a\n1\n\n""\n4\n\n')["a"].isna().tolist() == [0, 1, 1, 0]


def test_total_can_be_a_value(read):
    assert len(read("sex,n\n" + "Male,1\nFemale,2\nTotal,3\n" * 2)) == 6
    assert len(read("brand,pumps\nShell,5\nBP,2\nEsso,3\nAral,9\nTotal,4\n")) == 5
    assert len(read("brand,pumps\nShell,5\nBP,2\nEsso,3\nAral,9\nTotal,19\n")) == 4


def test_codes_stay_text_and_marks_can_be_values(read):
    content = (
        "zip,card,land,hex\n00123,12345678901234567,NA,0x1F\n45000,12345678901234568,ZA,0x20\n"
    )
    table = read(content, not_gap=["NA"])
    assert table.iloc[0].tolist() == ["00123", "12345678901234567", "NA", "0x1F"]
    assert read("a,b\n1,2\n", categorical=["B"])["b"].dtype == "category"


def test_a_chunk_reads_the_same_whatever_rows_it_holds(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("size;code\n1,5;007\n3.200;A1\nNA;12\n2;1,5\n")
    monkeypatch.setattr(tables, "_rows_per_chunk", lambda width: 1)
    table = tables.open_table(tmp_path / "t.csv", ReadingOptions(decimal=","))
    found = [
        (
            table.values(chunk, "size", True)[0].as_py(),
            table.values(chunk, "code", False)[0].as_py(),
        )
        for chunk in table.chunks
    ]
    assert found == [(1.5, "007"), (3200, "A1"), (None, "12"), (2, "1,5")]


def test_parquet(read):
    frame = CLEAN.astype({"kind": "category"}).assign(day=pd.Timestamp("2020-01-02"))
    table = read(frame.set_axis([5, 3, 9, 1, 0, 7]).to_parquet(), "t.parquet")
    pd.testing.assert_frame_equal(table, frame)
    with pytest.raises(ValueError, match=r"'a' .* --ignore"):
        read(pd.DataFrame({"a": [[1], [2]]}).to_parquet(), "t.parquet")


ARFF = """% a comment, with a comma
@RELATION 'r'
@ATTRIBUTE 'the size'\tNUMERIC
@attribute grade{ 1,2 , 3}
@attribute "land" { 'NA', 'it\\'s, far'}

@DATA
1.5, 2, 'it\\'s, far'
% another
?,3,NA
{1 3, 2 "NA"}
{}
"""


def test_arff(read):
    table = read(ARFF, "t.ARFF")
    np.testing.assert_equal(table["the size"].to_numpy(), [1.5, np.nan, 0, 0])
    assert table["grade"].dtype == "category"
    assert table["grade"].tolist() == ["2", "3", "3", "1"]
    assert table["land"].tolist() == ["it's, far", "NA", "NA", "NA"]


def test_arff_comments_and_a_row_that_spells_the_names(read):
    header = "@attribute a string % first\n@attribute b string\n@data\n"
    table = read(header + "a,b\n5%,y % it's odd\n'1 % 2',z\n", "t.arff")
    assert table.to_numpy().tolist() == [["a", "b"], ["5%", "y"], ["1 % 2", "z"]]


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Sheet {number}")
        for row in rows:
            sheet.append(row)
    return book


def content_of(book):
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_workbook(read):
    rows = [[None if pd.isna(v) else v for v in row] for row in CLEAN.itertuples(index=False)]
    book = workbook([["Read me"]], [["Survey"], [], HEADER, *rows[:2], [], *rows[2:]], [["a"], [1]])
    pd.testing.assert_frame_equal(read(content_of(book), "t.xlsx"), CLEAN)
    assert read(content_of(book), "t.xlsx", sheet="sheet 2")["a"].tolist() == [1]
    with pytest.raises(ValueError, match=r"no sheet 'x' .*'Sheet 1'"):
        read(content_of(book), "t.xlsx", sheet="x")


def test_a_merged_cell_holds_for_each_of_its_rows(read):
    rows = [["Survey"], ["site", "Size"], [None, "mass"], ["North", 1], [None, 2], [None, 3]]
    book = workbook([*rows, ["South", 4], [None, 5]])
    for span in ("A1:B1", "A2:A3", "A4:A5", "A7:A9"):
        book.worksheets[0].merge_cells(span)
    table = read(content_of(book), "t.xlsx").fillna("gap")
    sites = ["North", "North", "gap", "South", "South"]
    assert table.to_dict("list") == {"site": sites, "mass": [1, 2, 3, 4, 5]}


def test_workbook_cells_read_as_they_are_shown(read):
    book = workbook([["code", "day", "sum"], [123, datetime.datetime(2020, 1, 2), "=1+2"]])
    book.worksheets[0]["A2"].number_format = "00000"
    with pytest.raises(ValueError, match=r"C2 .* formula without a saved result"):
        read(content_of(book), "t.xlsx")
    source, calculated = zipfile.ZipFile(io.BytesIO(content_of(book))), io.BytesIO()
    with zipfile.ZipFile(calculated, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>3</v>", source.read(name)))
    row = read(calculated.getvalue(), "t.xlsx").iloc[0].tolist()
    assert row == ["00123", pd.Timestamp("2020-01-02"), 3]


PIECES = [*",;\t \n\r\"'#{}%\\?-.e0129xé\0", "1,5", "@data\n", "@attribute a {", "sep=", "NA"]


@settings(max_examples=300)
@given(
    name=st.sampled_from(["t.csv", "t.arff"]),
    start=st.sampled_from(["", "a,b\n", "@attribute a real\n@attribute b {x}\n@data\n"]),
    pieces=st.lists(st.sampled_from(PIECES), max_size=40),
)
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, name, start, pieces):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes((start + "".join(pieces)).encode())
    try:
        table = read_table(path)
    except ValueError as error:
        assert name in str(error)
    else:
        assert len(table) > 0


@settings(max_examples=100)
@given(
    rows=st.lists(
        st.tuples(st.floats(-1e9, 1e9), st.text('ab ,;"\n\t', max_size=6), st.integers(-9, 9999)),
        min_size=1,
        max_size=12,
    ),
    separator=st.sampled_from(",;\t"),
)
def test_what_pandas_writes_reads_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame = pd.DataFrame([(x, f"<{text}>", n) for x, text, n in rows], columns=["x", "text", "n"])
    frame.to_csv(path, sep=separator, index=False)
    pd.testing.assert_frame_equal(read_table(path, decimal="."), frame, check_exact=True)
