"""Files are written whole or not at all, and text in them stays text."""

import csv
import datetime
import io
import os
import stat
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from PIL import Image

from convac import read_table
from convac.data.atomic import check_output, replacing
from convac.data.files.array_output import check_array_output, write_arrays
from convac.data.files.table_output import write_table

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-cmd|' /C calc'!A0"]
HARMLESS = ["-5", "-1.5e-3", "+3", "-1,5", "-", "<=50K", "00123", "a\r=1", 'say "a,b"\n']
IMAGES = np.arange(5 * 2 * 3, dtype=np.uint8).reshape(5, 2, 3)


def interrupted(first):
    yield first
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.xlsx", "a.parquet", "a.npy", "a.npz"])
def test_an_interruption_leaves_the_earlier_file_and_no_other(tmp_path, name):
    (path := tmp_path / name).write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_arrays(path, interrupted(IMAGES), 10)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_keeps_links_and_permissions(tmp_path):
    (target := tmp_path / "target").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(target)
    with replacing(link) as scratch:
        scratch.write_text("new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with replacing(pipe) as scratch:
        assert scratch == pipe


def test_bad_output_paths_are_found(tmp_path):
    (source := tmp_path / "source").touch()
    (tmp_path / "alias").hardlink_to(source)
    for name, message in [("alias", "also an input"), (".", "is a folder"), ("no/a", "no folder")]:
        with pytest.raises((ValueError, OSError), match=message):
            check_output(tmp_path / name, [None, source])
    check_output(tmp_path / "fine", [source])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alias", "source"]


def test_formulas_are_escaped_in_csv_and_read_back(tmp_path):
    write_table(path := tmp_path / "a.csv", [pa.table({"=name": FORMULAS + HARMLESS})])
    with path.open(newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == [f"'{text}" for text in ["=name", *FORMULAS]] + HARMLESS
    write_table(path, [pa.table({"=name": FORMULAS[:4], "n": range(4)})])
    assert read_table(path)["=name"].tolist() == FORMULAS[:4]


def test_text_is_a_string_cell_in_xlsx(tmp_path):
    texts = ["=1+1", "#REF!", "00123", "12345678901234567", "2020-13-45"]
    write_table(tmp_path / "a.xlsx", [pa.table({"=a": [*texts, "\x1b", "-38.50", "2020-01-02"]})])
    cells = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "a.xlsx").active.rows]
    assert [cell.data_type for cell in cells] == ["s"] * 7 + ["n", "d"]
    assert [c.value for c in cells] == ["=a", *texts, "\\x1b", -38.5, datetime.datetime(2020, 1, 2)]
    assert cells[-2].number_format == "0.00"


def test_control_characters_are_shown_in_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stdout", terminal := Terminal())
    write_table(None, [pa.table({"a\x07": ["\x1b[2Jé"]})])
    assert terminal.getvalue() == "a\\x07\n\\x1b[2Jé\n"


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.xlsx", "a.parquet"])
def test_tables_read_back(tmp_path, name):
    chunks = [pa.table({"word": ["é", None], "size": [1.5, 2e-20]})] * 2
    write_table(tmp_path / name, chunks)
    assert read_table(tmp_path / name).equals(pa.concat_tables(chunks).to_pandas())


def test_arrays_read_back(tmp_path):
    for name in ("a.npy", "a.npz", "a.csv", "a.png", "folder"):
        check_array_output(tmp_path / name, (2, 3), 5)
        write_arrays(tmp_path / name, [IMAGES[:2], IMAGES[2:]], 5)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), IMAGES)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["X"], IMAGES)
    np.testing.assert_array_equal(read_table(tmp_path / "a.csv"), IMAGES.reshape(5, 6))
    np.testing.assert_array_equal(np.array(Image.open(tmp_path / "a.png"))[3:5, 4:7], IMAGES[4])
    np.testing.assert_array_equal(Image.open(tmp_path / "folder/3.png"), IMAGES[3])
    with pytest.raises(FileExistsError):
        check_array_output(tmp_path / "folder", (2, 3), 5)
    with pytest.raises(ValueError, match="not pictures"):
        check_array_output(Path("a.png"), (6,), 5)
    with pytest.raises(ValueError, match=r"End the name in \.npy"):
        check_array_output(Path("a.json"), (6,), 5)
