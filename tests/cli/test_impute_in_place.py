"""`impute` to a file's own format changes its gaps and nothing else."""

import datetime
import io
import json
import logging
import re
import sys
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from openpyxl.styles import Font
from PIL import Image

import convac
from convac.cli.app import main
from convac.data.files.tables import table as tables

QUICK = ("--steps", 3, "--set", "members=1", "--geometry", "sequence", "--width", 2)
ROWS, SEEDS = 40, (0, 1)
DAY = datetime.datetime(2024, 2, 13)
VALUES = {
    "real": lambda n: n / 7,
    "count": lambda n: n - 3,
    "word": lambda n: ["fir", 'it\'s, "Łódź" <&>', "=oak"][n % 3],
    "version": lambda n: ["1.1", "1.10"][n % 2],
    "flag": lambda n: n % 2 == 0,
    "day": lambda n: DAY + datetime.timedelta(n),
    "span": lambda n: datetime.timedelta(hours=5 * n),
    "clock": lambda n: datetime.time(n, 30),
}


def random_table(seed, names):
    """Columns in a random order, with None for a fifth of the cells, but never a whole row."""
    rng = np.random.default_rng(seed)
    gaps = rng.random((len(names), ROWS)) < 0.2
    gaps[0] &= ~gaps.all(0)
    return {
        name: [None if gap else VALUES[name](int(rng.integers(14))) for gap in row]
        for name, row in zip(rng.permutation(names).tolist(), gaps, strict=True)
    }


@pytest.fixture
def impute(run, monkeypatch):
    def impute(path, *options, fitting=(), output=None):
        model, output = path.with_name("model"), output or path.with_name(f"filled-{path.name}")
        for command in (
            ("fit", path, "-o", model, *QUICK, *fitting),
            ("impute", model, path, "-o", output, *options),
        ):
            assert (result := run(*command)).code == 0, result.err
        return output

    monkeypatch.setattr(tables, "_rows_per_chunk", lambda width: 12)
    return impute


def assert_only_gaps_differ(before, after):
    assert list(before) == list(after)
    for name, column in before.items():
        kinds = {float if type(cell) is int else type(cell) for cell in column}
        for old, new in zip(column, after[name], strict=True):
            assert new is not None
            if old is None:
                assert (float if type(new) is int else type(new)) in kinds
            else:
                assert (type(new), new) == (type(old), old)


@pytest.mark.parametrize(("seed", "name", "separator"), [(0, "t.csv", ";"), (1, "t.tsv.gz", "\t")])
def test_separated_text(tmp_path, impute, seed, name, separator):
    def read(path):
        frame = pd.read_csv(path, sep=separator, dtype=object).replace("'=oak", "=oak")
        return frame.where(frame.notna(), None).to_dict("list")

    frame = pd.DataFrame(random_table(seed, [*VALUES]), dtype=object)
    frame.to_csv(path := tmp_path / name, sep=separator, index=False)
    assert_only_gaps_differ(read(path), read(impute(path)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_keeps_its_notes_quotes_line_ends_and_encoding(tmp_path, impute, encoding):
    rows = '"fir";1,50; 7\r\n"o\nak";2,50; 8\r\n' * 9
    text = f'Trees;;\r\n\r\n"kind";mass; age\r\n{rows}"fir";<>; 7\r\n\r\nSource: Zoë;;'
    (path := tmp_path / "t.csv").write_bytes(text.replace("<>", "?").encode(encoding))
    options = ("--encoding", encoding) * (encoding == "utf-16")
    filled = impute(path, "--method", "median", *options, fitting=options).read_bytes()
    assert filled in [text.replace("<>", mass).encode(encoding) for mass in ("1,5", "2,5")]


@pytest.mark.parametrize("seed", SEEDS)
def test_parquet(tmp_path, impute, seed):
    frame = pd.DataFrame(random_table(seed, [*VALUES]), [f"r{n}" for n in range(ROWS)])
    order = pd.CategoricalDtype(["unused", "1.10", "1.1"], ordered=True)
    table = pa.table(frame.astype({"count": "Int64", "flag": "boolean", "version": order}))
    for name, column in {
        "view": table["word"].cast(pa.string_view()),
        "bytes": table["word"].cast(pa.binary()),
        "date": table["day"].cast(pa.date32()),
        "zoned": table["day"].cast(pa.timestamp("ms", "Asia/Tokyo")),
        "single": table["real"].cast(pa.float32()),
        "price": pa.array(
            [None if n is None else Decimal(n) / 4 for n in table["count"].to_pylist()]
        ),
    }.items():
        table = table.append_column(name, column)
    pq.write_table(
        table.append_column("list", [[[1]] * ROWS]),
        path := tmp_path / "t.parquet",
        row_group_size=8,
    )
    filled = impute(path, fitting=("--ignore", "list"))
    before, after = pq.read_table(path), pq.read_table(filled)
    assert after.schema.equals(before.schema, check_metadata=True)
    assert_only_gaps_differ(before.to_pydict(), after.to_pydict())
    assert after.to_pandas()["version"].dtype == order
    assert after.to_pandas().index.equals(frame.index)


@pytest.mark.parametrize("seed", SEEDS)
def test_xlsx(tmp_path, impute, seed):
    def columns(path):
        sheet = openpyxl.load_workbook(path)["Trees"]
        assert (sheet["A1"].value, sheet["A1"].font.b) == ("Survey", True)
        return {head.value: cells for head, *cells in sheet.iter_cols(min_row=3)}

    table, book = random_table(seed, [*VALUES]), openpyxl.Workbook()
    book.active.append(["=1+1"])
    sheet = book.create_sheet("Trees")
    for row in (["Survey"], [], [*table], *zip(*table.values(), strict=True)):
        sheet.append(row)
    sheet["A1"].font = Font(bold=True)
    for head, *cells in sheet.iter_cols(min_row=3):
        for cell in (cell for cell in cells if cell.value is not None):
            cell.data_type = "s" if head.value == "word" else cell.data_type
            cell.number_format = "0.0%" if head.value == "real" else cell.number_format
    book.save(path := tmp_path / "t.xlsx")
    before, after = columns(path), columns(filled := impute(path))
    assert_only_gaps_differ(
        *(
            {name: [c.value for c in cells] for name, cells in each.items()}
            for each in (before, after)
        )
    )
    assert {cell.number_format for cell in after["real"]} == {"0.0%"}
    assert {cell.data_type for cell in after["word"]} == {"s"}
    old, new = zipfile.ZipFile(path), zipfile.ZipFile(filled)
    assert [n for n in old.namelist() if old.read(n) != new.read(n)] == ["xl/worksheets/sheet2.xml"]


@pytest.mark.parametrize("seed", SEEDS)
def test_json_lines(tmp_path, impute, seed):
    table = random_table(seed, ["real", "count", "word", "version", "flag"])
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    lines = (json.dumps({k: v for k, v in row.items() if seed or v is not None}) for row in rows)
    (path := tmp_path / "t.jsonl").write_text("\n\n".join(lines))
    filled = [*map(json.loads, impute(path).read_text(encoding="utf-8").split("\n\n"))]
    assert_only_gaps_differ(table, {name: [row[name] for row in filled] for name in table})


@pytest.mark.parametrize("seed", SEEDS)
def test_arff(tmp_path, impute, seed):
    kinds = {"real": "real", "count": "integer", "version": "{1.10,1.1}", "day": "date dd/MM/yyyy"}
    table = random_table(seed, [*kinds, "flag"])
    table["day"] = [day and f"{day:%d/%m/%Y}" for day in table["day"]]
    lines = ["% Trees", *(f"@attribute {n} {kinds.get(n, 'string')}" for n in table), "@data"]
    for row in zip(*table.values(), strict=True):
        cells = ("?" if cell is None else cell for cell in row)
        text = ", ".join(f"{at} " * seed + str(cell) for at, cell in enumerate(cells))
        lines.append(f"{{{text}}}" if seed else f"{text}, {{2}} % seen")
    (path := tmp_path / "t.arff").write_text("\n".join(lines))
    filled = impute(path)
    pairs = zip(path.read_text().split(" "), filled.read_text().split(" "), strict=True)
    assert all("?" in old or old == new for old, new in pairs)
    assert convac.read_table(filled).notna().all(axis=None)


@pytest.mark.parametrize(("seed", "package"), [*enumerate(["dta", "sav", "sas7bdat"])])
def test_statistics_packages(tmp_path, impute, seed, package):
    table = random_table(seed, ["real", "count", "word", "version", "day", "clock", "flag"])
    table["date"] = [day and day.date() for day in table["day"]]
    table["flag"] = [None if flag is None else flag + 1 for flag in table["flag"]]
    table["note"] = [
        9.0 if package == "sav" else "a" if package == "dta" else "A",
        *[1.0] * (ROWS - 1),
    ]
    options = {"file_label": "Trees", "column_labels": {"real": "A length"}}
    options |= {
        "missing_ranges" if package == "sav" else "missing_user_values": {"note": table["note"][:1]}
    }
    options |= (
        {} if package == "sas7bdat" else {"variable_value_labels": {"flag": {1: "no", 2: "yes"}}}
    )
    if package == "dta":
        options["variable_value_labels"]["note"] = {"a": "refused"}
    path = tmp_path / f"t.{package}"
    getattr(pyreadstat, f"write_{package}")(pd.DataFrame(table, dtype=object), path, **options)
    (before, old), (after, new) = (
        getattr(pyreadstat, f"read_{package}")(each, output_format="dict", user_missing=True)
        for each in (path, impute(path, fitting=("--ignore", "note")))
    )
    assert_only_gaps_differ(
        *({k: [None if c == "" else c for c in v] for k, v in t.items()} for t in (before, after))
    )
    for name in (*options, "original_variable_types"):
        assert getattr(new, name) == getattr(old, name)
    if package == "dta":
        as_strings = impute(path, output=tmp_path / "t.csv")
        assert set(convac.read_table(as_strings)["flag"]) == {"no", "yes"}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl", "arff", "dta"])
def test_uncertainty_adds_columns_to_any_format(tmp_path, impute, suffix):
    frame, path = pd.DataFrame(random_table(0, ["real", "count"])), tmp_path / f"t.{suffix}"
    header = "".join(f"@attribute {name} real\n" for name in frame) + "@data\n"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "arff": lambda: path.write_text(
            header + frame.to_csv(None, header=False, index=False, na_rep="?")
        ),
        "dta": lambda: frame.to_stata(path, write_index=False),
    }[suffix]()
    for output in (None, tmp_path / "other.parquet") if suffix in ("xlsx", "dta") else (None,):
        filled = convac.read_table(impute(path, "--uncertainty", output=output))
        np.testing.assert_array_equal(filled.iloc[:, 2:] > 0, frame.isna())


def test_a_float_tiff(tmp_path, run):
    images = np.random.default_rng(0).normal(0, 1e5, (12, 4, 4)).astype(np.float32)
    images[:, 0, 0] = np.where(np.arange(12) % 2, images[:, 0, 0], np.nan)
    (folder := tmp_path / "in").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.tif")
    assert run("fit", folder, "-o", model := tmp_path / "model", "--steps", 3).code == 0
    assert run("impute", model, folder, "-o", tmp_path / "out").code == 0
    assert run("impute", model, folder / "0.tif", "-o", tmp_path / "0.tif").code == 0
    for path in (tmp_path / "0.tif", tmp_path / "out/0.tif"):
        filled = np.array(Image.open(path)).ravel()
        assert np.isfinite(filled[0])
        np.testing.assert_array_equal(filled[1:], images[0].ravel()[1:])
    assert "Write .tif" in run("impute", model, folder / "0.tif", "-o", tmp_path / "0.png").err


def test_a_region_that_the_model_knows_is_no_gap(tmp_path, run):
    frame = pd.DataFrame({"region": ["NA", "EU", "Łódź"] * 9, "sales": [1, 2, None] * 9})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert run("fit", tmp_path / "t.parquet", "-o", tmp_path / "model", *QUICK).code == 0
    assert run("impute", tmp_path / "model", tmp_path / "t.csv").out.count("NA,") == 9


def test_a_model_remembers_its_decimal_mark(tmp_path, run):
    def scores(*rows):
        (tmp_path / "new.csv").write_text("\n".join(["kind;mass", *rows]))
        return run("predict", tmp_path / "model", tmp_path / "new.csv")

    (path := tmp_path / "t.csv").write_text("kind;mass\n" + "fir;8.500\noak;9.100\n" * 9)
    assert run("fit", path, "--decimal", ",", "-o", tmp_path / "model", *QUICK).code == 0
    expected = scores("fir;8500").out
    assert scores("fir;8.500").out == expected
    assert scores("fir;8.500", "oak;9.100,5").out.startswith(expected)
    assert "--decimal" in scores("fir;8.500", "oak;9100.5").err


def test_a_model_of_nothing_is_refused(tmp_path, run):
    (path := tmp_path / "t.csv").write_text("name,one\n" + "".join(f"n{n},1\n" for n in range(40)))
    result = run("fit", path, "-o", tmp_path / "model", *QUICK)
    assert (result.code, "nothing to learn" in result.err) == (1, True)
    assert list(tmp_path.iterdir()) == [path]


def test_redirected_output_is_utf_8_in_any_locale(monkeypatch):
    monkeypatch.setattr("convac.cli.app.app", lambda prog_name: print("Łódź", end="", flush=True))
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    for name in ("signal.signal", "warnings.showwarning"):
        monkeypatch.setattr(name, lambda *_: None)
    monkeypatch.setattr(logging.getLogger("convac"), "handlers", [])
    main()
    assert sys.stdout.buffer.getvalue() == "Łódź".encode()


@pytest.mark.parametrize(
    ("spell", "notation"),
    [
        (lambda n: f"{30 + n}%", r"[34]\d%"),
        (lambda n: str(123_456_789_000 + 7 * n), r"1234567890\d\d"),
        (lambda n: f"2024-03-{10 + n}T09:30:00+02:00", r"2024-03-[12]\dT\d\d:\d\d:00\+02:00"),
    ],
    ids=["per cent", "twelve digits", "time zone"],
)
def test_fills_are_in_the_notation_of_their_column(tmp_path, impute, spell, notation):
    typed = ["" if row % 5 == 0 else spell(row % 14) for row in range(ROWS)]
    lines = ["kind,value", *(f"{'ab'[row % 2]},{cell}" for row, cell in enumerate(typed))]
    (path := tmp_path / "a.csv").write_text("\n".join(lines) + "\n")
    filled = [line.split(",")[1] for line in impute(path).read_text().splitlines()[1:]]
    assert [new if old else "" for old, new in zip(typed, filled, strict=True)] == typed
    assert [cell for cell in filled if not re.fullmatch(notation, cell)] == []
