"""A file past a limit is refused before it fills the memory."""

import gzip
import tracemalloc
from contextlib import contextmanager

import openpyxl
import pytest
from openpyxl.styles import PatternFill

from bids_conn.cli.main import main
from bids_conn.errors import DataError
from bids_conn.io.atlases.nodes import read_node_names
from bids_conn.io.files import read_json
from bids_conn.io.tables.numeric import read_number_rows, read_numbers
from bids_conn.io.tables.sheets import read_rows
from bids_conn.runtime import limits

ROWS = [["id", "arm"], ["p1", "left"], ["p2", ""]]


@contextmanager
def taking_under(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def packed(folder, content):
    (folder / "t.gz").write_bytes(gzip.compress(content, 1))
    return folder / "t.gz"


def workbook(folder, coloured=(), filled=()):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    for cell in coloured:
        book.active[cell].fill = PatternFill("solid", fgColor="00FF00")
    for cell in filled:
        book.active[cell] = "note"
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def test_coloured_corners_are_no_part_of_a_table(tmp_path):
    path = workbook(tmp_path, coloured=["XFD1", "XFD2", "A3000"])
    with taking_under(10):
        assert read_rows(path) == ROWS


def test_a_value_in_a_far_corner_is_named(tmp_path):
    with pytest.raises(DataError, match="'note' in column XFD, far from its table"):
        read_rows(workbook(tmp_path, filled=["XFD3000"]))
    assert read_rows(workbook(tmp_path, filled=["A3000"])) == [*ROWS, ["note", ""]]


def test_a_workbook_is_refused_by_its_unpacked_size(tmp_path, monkeypatch):
    path = workbook(tmp_path, coloured=[f"A{row}" for row in range(5, 1000)])
    monkeypatch.setattr(openpyxl, "load_workbook", None)
    with limits.reading_within(1), pytest.raises(DataError, match="within --mem 1"):
        read_rows(path)


@pytest.mark.parametrize("read", [read_rows, read_numbers, read_number_rows, read_json])
@pytest.mark.parametrize("line", [b"10 ", b"10 " * 99 + b"\n"], ids=["one line", "short cells"])
def test_a_table_too_large_for_the_memory_is_never_held(tmp_path, read, line):
    # The first row keeps a table of numbers off the quick way, which needs little memory.
    path = packed(tmp_path, b"1,5 2,5\n" + line * (20_000_000 // len(line)))
    refusal = pytest.raises(DataError, match="too large to read within --mem 20")
    with limits.reading_within(20), taking_under(8), refusal:
        read(path)
    assert limits.memory_for_a_table() == float("inf")


@pytest.mark.parametrize(
    ("limit", "read", "content", "message"),
    [
        ("MAX_LINE_BYTES", read_numbers, b"0.5,", "limit for a line"),
        ("MAX_TABLE_ROWS", read_rows, b"\n", "more than 10,000 rows"),
    ],
)
def test_limits_hold_whatever_the_memory(tmp_path, monkeypatch, limit, read, content, message):
    path = packed(tmp_path, content * 2_000_000)
    monkeypatch.setattr(limits, limit, 10_000)
    with taking_under(1), pytest.raises(DataError, match=message):
        read(path)


@pytest.mark.parametrize("ending", [b"\n", b"\r"])
def test_many_short_lines_are_no_long_one(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100)
    assert read_rows(packed(tmp_path, (b"a,b" + ending) * 9000)) == [["a", "b"]] * 9000


def test_a_list_of_nodes_is_small(tmp_path):
    path = packed(tmp_path, b"name\n" * 4_000_000)
    with taking_under(8), pytest.raises(DataError, match="limit for a list of nodes"):
        read_node_names(path)


def test_the_command_s_memory_bounds_a_plain_table(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    packed(tmp_path / "in", (b"7 " * 999 + b"7\n") * 12_000)
    arguments = [f"{tmp_path}/in", f"{tmp_path}/out", "participant", "-w", f"{tmp_path}/work"]
    assert main([*arguments, "--timeseries", "{subject}.gz", "--mem", "700"]) == 64
    assert "but the limit is 700 MB" in " ".join(capsys.readouterr().err.split())
