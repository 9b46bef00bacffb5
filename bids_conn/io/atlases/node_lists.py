"""The forms of a list of nodes: programs' lookup tables, plain rows, and coordinates."""

import csv
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import to_label
from bids_conn.io.files import read_start, read_text
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header
from bids_conn.runtime.limits import MAX_NODE_LIST_BYTES

_WORD = r"[^\s,;]*[A-Za-z?][^\s,;]*"
#: One entry of each program's table. Colours are of no use here.
_ENTRIES = {
    "ITK-SNAP": r'(?P<index>\d+)(\s+[\d.]+){6}\s+"(?P<name>.*)"',
    "FSLeyes": r"(?P<index>\d+)( +[\d.]+){3} +(?P<name>[^\d\s].*)",
    "MRtrix": rf"(?P<index>\d+)\s+{_WORD}\s+(?P<name>{_WORD})( +\d+){{4}}",
    "FreeSurfer": rf"(?P<index>\d+)\s+(?P<name>{_WORD})(\s+\d+){{4}}(\s+\S+)?",
    "AAL": rf"[A-Z][A-Za-z\d_]*\t(?P<name>{_WORD})\t(?P<index>\d{{4}})",
}
# Workbench gives a name one line, and its value and colour the next.
_WORKBENCH_VALUES = re.compile(r"(\d+)( +\d+){4}")


def read_lookup_table(path: Path) -> dict[int, str] | None:
    """Return the names by label value, or None if the file is no program's lookup table.

    Of several names for one value, as MRtrix has for the thalamus, the first counts.
    """
    if path.suffix.lower() == ".xlsx":
        return None
    if len(read_start(path, MAX_NODE_LIST_BYTES + 1)) > MAX_NODE_LIST_BYTES:
        raise DataError(
            f"{path} holds more than {MAX_NODE_LIST_BYTES // 2**20} MiB, the limit for a list of "
            "nodes. Check that it is the right file."
        )
    text = read_text(path)
    entries = _xml_entries(path, text) if text.lstrip().startswith("<") else _text_entries(text)
    names: dict[int, str] = {}
    for index, name in entries:
        names.setdefault(index, name.strip())
    return names or None


def _text_entries(text: str) -> list[tuple[int, str]]:
    lines = [bare for line in text.splitlines() if (bare := re.sub(r"(^|\s)#.*", "", line).strip())]
    for entry in _ENTRIES.values():
        matches = [match for line in lines if (match := re.fullmatch(entry, line))]
        if len(matches) == len(lines):
            return [(int(match["index"]), match["name"]) for match in matches]
    values = [match for line in lines[1::2] if (match := _WORKBENCH_VALUES.fullmatch(line))]
    if 2 * len(values) == len(lines):
        return [(int(match[1]), name) for match, name in zip(values, lines[::2], strict=True)]
    return []


def _xml_entries(path: Path, text: str) -> list[tuple[int, str]]:
    """Read FSL's description of an atlas, or SPM's."""
    try:
        atlas = ElementTree.fromstring(text.strip())
        # FSL numbers the volumes of a probabilistic atlas from 0, and its label image from 1.
        first = int(atlas.findtext("header/type", "").strip().lower().startswith("probab"))
        return [
            (
                int(label.get("index") or label.findtext("index", "")) + first,
                label.findtext("name") or label.text or "",
            )
            for label in atlas.iter("label")
        ]
    except (ElementTree.ParseError, ValueError) as error:
        raise DataError(
            f"{path} is not an atlas's list of labels ({error}). Restore it, or give a table with "
            "the columns 'index' and 'name'."
        ) from error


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


#: The headers of x, y and z, in plain letters: as in x, coor.x and MNI_X. Schaefer's are R, A, S.
_AXES = [
    *(
        [form.format(axis) for axis in "xyz"]
        for word in ("mni", "", "coor", "coord", "coordinate", "mnicoord", "centroid", "mm")
        for form in (word + "{}", "{}" + word)
    ),
    ["r", "a", "s"],
]
_NUMBER = r"\s*([-\N{MINUS SIGN}]?\d+(?:\.\d+)?)\s*"
_NAME_AND_PLACE = re.compile(rf"(.*\S)\s*\({_NUMBER},{_NUMBER},{_NUMBER}\)")


def coordinate_headers(header: Sequence[str]) -> list[str]:
    """Return the headers of x, y and z, if a table has them."""
    return next((axes for axes in _AXES if set(axes) <= set(header)), [])


def parse_coordinates(path: Path, columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Return (nodes, 3) coordinates from the columns x, y and z, with NaN where one is missing."""
    for cell in (cell for cells in columns for cell in cells if not is_missing(cell)):
        if not is_number(cell) or np.isinf(parse_number(cell)):
            raise DataError(
                f"{path} has '{cell[:30]}' for a coordinate. Write millimetres as a plain number, "
                "or n/a."
            )
    return np.array([[*map(parse_number, cells)] for cells in columns]).T


def split_off_coordinates(lines: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the names and (nodes, 3) coordinates of lines such as ``MPFC (1,55,-3)``.

    Names that only their coordinates tell apart keep them.
    """
    matches = [_NAME_AND_PLACE.fullmatch(line) for line in lines]
    names = [match[1] if match else line for match, line in zip(matches, lines, strict=True)]
    cells = (match.groups()[1:] if match else [""] * 3 for match in matches)
    places = np.array([[*map(parse_number, place)] for place in cells])
    return names if len(set(names)) == len(set(lines)) else list(lines), places
