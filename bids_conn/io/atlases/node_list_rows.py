"""Split a list of nodes into its header and rows. Names may hold the spaces that part columns."""

import csv
import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import to_label
from bids_conn.io.tables.cells import is_number
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header

NAME_HEADERS = (
    *("name", "names", "regionname", "nodename", "roiname", "labelname"),
    *("label", "labels", "region", "regions", "node", "nodes", "roi"),
)
# A colour such as #ff0000 is not a comment.
COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b)")
#: What BrainNet Viewer's files have in each line, under no header.
BRAINNET_COLUMNS = ["x", "y", "z", "colour", "size", "name"]


def read_node_rows(path: Path) -> tuple[Row, list[Row]]:
    """Return a list's header in plain letters, which may be empty, and its rows."""
    if ".node" in map(str.lower, path.suffixes):
        return BRAINNET_COLUMNS, _brainnet_rows(path)
    rows = split_numbered_lines(uncommented(read_rows(path, split_on_spaces=False)))
    if len(rows) == 1 and not find_header(rows)[0]:
        rows = [[name] for name in rows[0]]
    header, rows = find_header(rows)
    # R gives the column of its rows' names no header.
    if header and rows and all(len(row) == len(header) + 1 for row in rows):
        header = ["", *header]
    return header, rows


def _brainnet_rows(path: Path) -> list[Row]:
    """Read a ``.node`` file, in which a dash stands for no name: such a node gets its number."""
    lines = [row for row in read_rows(path) if not row[0].startswith("#")]
    rows = [[cell for cell in row if cell] for row in lines]
    if odd := [row for row in rows if len(row) != 6 or not all(map(is_number, row[:5]))]:
        raise DataError(
            f"{path} needs x, y, z, colour, size and a name without spaces in every line, but one "
            f"reads: {listed(odd[0])}. Mend it, or start it with # if it is a comment."
        )
    return [[*row[:5], str(k) if row[5] == "-" else row[5]] for k, row in enumerate(rows, 1)]


def split_numbered_lines(rows: list[Row]) -> list[Row]:
    """Split lines at spaces if they have a column of numbers. Otherwise a name may hold spaces."""
    if any(len(row) > 1 for row in rows):
        return rows
    texts = (" ".join(row[0].split()) for row in rows if not COMMENT.match(row[0]))
    lines = [*csv.reader(texts, delimiter=" ")]
    header, body = find_header(lines)
    has_columns = len(header) > 1 and "".join(header) not in NAME_HEADERS
    if has_columns and all(len(words) == len(header) for words in body):
        return lines
    numbers = [(_count_numbers(words), _count_numbers(words[::-1])) for words in lines]
    is_numbered = [
        len(w) > 1 and (a > 0 or b > 2) for w, (a, b) in zip(lines, numbers, strict=True)
    ]
    first = is_numbered.count(False)
    if 2 * first > len(lines) or not lines or not all(is_numbered[first:]):
        return rows
    if len({*map(len, lines[first:])}) == 1:
        return lines
    # As in "7 Frontal Pole 20 60 4", the name is all between the numbers that every line has.
    before, after = np.min(numbers[first:], axis=0)
    for words in lines[first:]:
        name = slice(before, len(words) - after)
        words[name] = [" ".join(words[name])]
    return lines


def _count_numbers(words: Row) -> int:
    """Count the numbers and colours that words start with."""
    return len([*takewhile(lambda word: is_number(word) or word.startswith("#"), words)])


def find_header(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Split at the row that names a column of names, and return that in plain letters."""

    def plain(row: Row) -> Row:
        return [to_label(cell).lower() for cell in row]

    header, rows = split_at_header(rows, lambda row: not set(plain(row)).isdisjoint(NAME_HEADERS))
    return plain(header), rows


def uncommented(rows: list[list[str]]) -> list[list[str]]:
    """Drop the rows that start with ``#`` and a space. A name may start with one too."""
    return [row for row in rows if not row[0].startswith("# ") and row[0] != "#"]
