"""Tables as people save them, and those that we write."""

import gzip
import math

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.tables.cells import is_missing, parse_number
from bids_conn.io.tables.numeric import read_numbers
from bids_conn.io.tables.sheets import read_rows
from bids_conn.io.tables.tsv import format_numbers, parse_upper_triangle, read_table, write_table
from bids_conn.runtime import limits

ROWS = [["id", "full name"], ["01", "a, b"], ["02", "c"]]


@pytest.mark.parametrize(
    "text",
    [
        "id\tfull name\n01\ta, b\n02\tc\n",
        '\ufeffid,full name\r\n01,"a, b"\r\n\r\n,\r\n02,c',
        "id;full name;;\r01;a, b;;\r02;c;;\r",
        "sep=|\nid|full name\n01|a, b\n02|c\n",
        '  id   "full name"\n01 "a, b" \n02 c\n',
        'id , full\xa0name\n01, "a, b"\n02 , c\n',
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_spelling_gives_the_same_rows(tmp_path, text, pack):
    (tmp_path / "table").write_bytes(pack(text.encode()))
    assert read_rows(tmp_path / "table") == ROWS


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], *ROWS]:
        book.active.append(row)
    book.save(tmp_path / "table.xlsx")
    assert read_rows(tmp_path / "table.xlsx") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("t.csv", "a,é".encode("latin-1"), DataError, "not UTF-8"),
        ("t.csv", "a,b".encode("utf-16-le"), DataError, "not UTF-8"),
        ("t.csv", b'a,b\n1,"2\n3,4\n', DataError, "never closed"),
        ("t.gz", gzip.compress(b"1 2\n" * 99)[:-9], DataError, "cut short"),
        ("t.gz", gzip.compress(b"1 2\n" * 9999), DataError, "the limit"),
        ("t.xlsx", b"a,b", DataError, "not an Excel workbook"),
        ("t.tsv", b"/annex/objects/MD5E-s1--0.tsv", MissingInputError, "datalad get"),
    ],
    ids=range(7),
)
def test_unreadable_files_get_their_cause(tmp_path, monkeypatch, name, content, error, message):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 1000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=message):
        read_rows(tmp_path / name)


@pytest.mark.parametrize(
    "error", ["#NULL!", "#DIV/0!", "#NAME?", "#N/A", "#WERT!", "#¡VALOR!", "#NV", "#Н/Д", "Err:502"]
)
def test_a_spreadsheet_s_error_is_missing_and_starts_no_comment(tmp_path, error):
    (tmp_path / "t.csv").write_text(f"a,b,c\n1,2,3\n{error},{error},6\n7,8,9\n")
    assert is_missing(error)
    expected = [[1, 2, 3], [np.nan, np.nan, 6], [7, 8, 9]]
    np.testing.assert_array_equal(read_numbers(tmp_path / "t.csv").values, expected)


def test_other_cells_with_a_hash_are_text():
    assert not any(map(is_missing, ["#2001", "#ff0000", "# why?", "#", "#left", "12:30"]))


def test_numbers():
    assert [parse_number(text) for text in ("1,5", " -2e3 ", "−.5")] == [1.5, -2000, -0.5]
    assert all(math.isnan(parse_number(text)) for text in ("", "N/A", "NaN", "#N/A"))
    for text in ("none", "1_000", "1,234.5", "89+"):
        with pytest.raises(ValueError, match="not a number"):
            parse_number(text)


@given(st.lists(st.text("='+-@\t\"01NA ", min_size=1).filter(str.strip), min_size=1))
def test_text_survives_writing_and_never_becomes_a_formula(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("table") / "table.tsv"
    frame = pd.DataFrame({"=label": texts, "value": -0.1, "empty": math.nan})
    write_table(path, frame)
    pd.testing.assert_frame_equal(read_table(path, ["=label"]), frame)
    cells = pd.read_csv(path, sep="\t", header=None, dtype=str, keep_default_na=False)[0]
    for cell in cells[cells.str.match(r"[=+\-@\t]")]:
        assert math.isfinite(float(cell))


NUMBERS = st.floats(-1e300, 1e300) | st.floats(-1, 1) | st.integers(0, 10**9) | st.just(np.nan)


@given(arrays(float, (5, 5), elements=NUMBERS))
def test_a_written_matrix_keeps_ten_digits_for_other_programs_and_for_us(values):
    matrix = np.where(np.tri(5, dtype=bool), values, values.T)
    text = format_numbers(["a", "n/a", "null", "1.0", "e"], matrix, labelled=True)
    cells = [line.split("\t")[1:] for line in text.decode().splitlines()[1:]]
    plain = np.array([[float(cell.replace("n/a", "nan")) for cell in row] for row in cells])
    np.testing.assert_allclose(plain, matrix, rtol=6e-10)
    np.testing.assert_array_equal(parse_upper_triangle(text.splitlines(True)[1:]), plain)


@given(
    arrays(float, 6, elements=st.floats()), st.lists(st.text('ab "\t\n'), min_size=6, max_size=6)
)
def test_a_written_table_is_read_as_one_that_pandas_wrote(tmp_path_factory, numbers, texts):
    with np.errstate(over="ignore"):
        columns = {"double": numbers, "single": numbers.astype(np.float32), "flag": numbers > 0}
    frame = pd.DataFrame(columns).assign(
        text=["x" + text for text in texts],
        count=pd.array([1, None, 3, 4, 5, 2**40], dtype="Int64"),
        mixed=[None, 0.5, "a", 2, np.nan, "b"],
    )
    folder = tmp_path_factory.mktemp("table")
    write_table(folder / "ours.tsv", frame)
    frame.to_csv(folder / "theirs.tsv", sep="\t", index=False, na_rep="n/a")
    # Python's float is exact, where pandas' parser may be a digit off.
    exact = dict.fromkeys(["double", "single"], lambda cell: float(cell.replace("n/a", "nan")))
    ours, theirs = (
        pd.read_csv(folder / f"{name}.tsv", sep="\t", converters=exact)
        for name in ("ours", "theirs")
    )
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
