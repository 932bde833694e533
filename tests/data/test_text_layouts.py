"""Text whose layout leaves room for doubt is read rightly, or refused with the option to give."""

import logging

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convac import read_table
from convac.data.files.opening import ReadingOptions
from convac.data.files.tables import text
from convac.data.files.training_files import Roles, read_training

TREES = "kind;mass;age\n" + "".join(f"fir;{n},5;{n % 4}\n" for n in range(12))


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_text(content)
        return read_table(tmp_path / "t.csv", **options)

    return read


def test_years_can_be_names(read):
    body = "".join(f"land {n},{n}.5,{n * 90},7,{n}\n" for n in range(30))
    assert list(read("country,1990,2000,2005,2010\n" + body))[1:] == [
        "1990",
        "2000",
        "2005",
        "2010",
    ]
    assert len(read("Ann,1950,2010\nBo,1931,1999\n")) == 2
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("country,2020\nPeru,5.5\nChad,7.5\n")


def test_a_table_of_words_loses_no_row(read):
    content = "ant,black\n" + "".join(f"{name},red\n" for name in ("fox", "hen", "cow", "pig"))
    with pytest.raises(ValueError, match="--header or --no-header"):
        read(content)
    assert len(read(content, header=False)) == 5


@pytest.mark.parametrize(
    "footer",
    ["Source: the survey office;;\n", "________\nProvisional\n", "\n* estimated\n", "Note: a; b\n"],
)
def test_notes_below_the_data_are_skipped_and_reported(read, caplog, footer):
    caplog.set_level(logging.INFO)
    pd.testing.assert_frame_equal(read(TREES + footer), read(TREES))
    assert "--skip-footer" in caplog.text


def test_the_user_can_count_the_rows_below_the_data(read):
    assert len(read(TREES + "Source: the survey office;;\n", skip_footer=0)) == 13
    assert len(read(TREES + "oak;;\n")) == 13
    assert len(read(TREES + "Note: checked;;\noak;1;2\n")) == 14
    with pytest.raises(ValueError, match="--skip-footer"):
        read(TREES + "Ann;Bo\n\nchecked\n")
    assert len(read(TREES + "Ann;Bo\n\nchecked\n", skip_footer=2)) == 12


def test_marks_among_ratings(read):
    content = "who,rating\n" + "".join(f"a,{rating}\n" for rating in "12345.3")
    assert read(content)["rating"].isna().tolist() == [0, 0, 0, 0, 0, 1, 0]
    assert read(content.replace(".", ".a"))["rating"].sum() == 18
    with pytest.raises(ValueError, match=r"(?s)'-' in row 7.*--gap"):
        read(content.replace(".", "-"))


def test_spaces_and_then_a_tab(read):
    content = "".join(
        f'1{n}.0   8   307.0   130.0   3504.   12.0   70  1\t"ford {n}"\n' for n in range(9)
    )
    with pytest.raises(ValueError, match="--separator space"):
        read(content)
    table = read(content, separator=" ")
    assert (table.shape, table.iloc[0, -1]) == ((9, 9), "ford 0")


@pytest.mark.parametrize("rows", ["NA,1\nEU,2\nAPAC,3\n", "NA,1\nEurope,\nAsia,3\n"])
def test_na_may_be_a_region(read, rows):
    with pytest.raises(ValueError, match="--gap NA or --not-gap NA"):
        read("region,sales\n" + rows)
    assert read("region,sales\n" + rows, not_gap=["NA"])["region"][0] == "NA"
    assert read("region,sales\n" + rows, gap=["NA"])["region"].hasnans
    assert read("region,sales\n" + rows + "EU,NA\n")["region"].hasnans


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("patient_id,kind\n3,c\n1,a\n2,b\n", "give both columns one name"),
        ("id,kind\n3,c\n1,a\n1,b\n", "it repeats"),
        ("patient_id,kind\n1,a\n2,b\n3,c\n", None),
        ("id,kind\n3.0,c\n1,a\n2,b\n", None),
    ],
)
def test_labels_in_another_order_are_matched_or_refused(tmp_path, labels, expected):
    (data := tmp_path / "data.csv").write_text("id,x\n1,10\n2,20\n3,30\n")
    (path := tmp_path / "labels.csv").write_text(labels)
    if expected:
        with pytest.raises(ValueError, match=expected):
            read_training(data, Roles("kind", path), ReadingOptions())
    else:
        assert read_training(data, Roles("kind", path), ReadingOptions()).y.tolist() == [*"abc"]


def test_a_long_column_is_judged_by_all_its_cells(read):
    rows = "".join(f"{n},{n},{n % 3}, {'ab'[n % 2]},{n}.5\n" for n in range(3000))
    table = read("id,zip,few,word,real\n" + rows + "3000,007,?, NA,NA\n")
    assert [dtype.kind for dtype in table.dtypes] == [*"iOfOf"]
    assert table.iloc[-2:].astype(object).fillna("gap").to_numpy().tolist() == [
        [2999, "2999", 2, "b", 2999.5],
        [3000, "007", "gap", "gap", "gap"],
    ]


LINES = ["x,1", "x,1", '"y,\n""z",2.5', '5" disk,3', ",", "", " ", "a,b", "x,", "x", '"open,4']


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.sampled_from(LINES)), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 30))
def test_both_parsers_agree_wherever_a_block_ends(tmp_path_factory, lines, end, block):
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes(end.join(["a,b", *["x,1"] * 30, *lines]).encode())

    def outcome(name, value):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("convac.data.files.tables.layout._SAMPLE_ROWS", 0)
            patch.setattr(text, name, value)
            try:
                return read_table(path).to_json()
            except ValueError:
                return "refused"

    assert outcome("_block_size", lambda width: block) == outcome("are_all_data", lambda *_: False)
