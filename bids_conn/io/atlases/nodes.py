"""Read lists of nodes in any program's form: their names, label values, places and networks."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import to_label
from bids_conn.io.files import read_start, read_text
from bids_conn.io.matching import NODE, plain_name, restore_integer
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header
from bids_conn.io.tables.tsv import unescape_formula
from bids_conn.runtime.limits import MAX_NODE_LIST_BYTES

NODE_COLUMNS = ["name", "x", "y", "z", "hemisphere", "network"]
#: The last ones head names too, and count only where they stand over whole numbers.
_INDEX_HEADERS = (
    *("index", "id", "regionid", "roiid", "labelid", "nodeid", "number", "roinumber", "roilabel"),
    *("labelvalue", "label", "roi", "region", "node"),
)
_BACKGROUND = r"(?i)unknown|background.*|clear label|unlabell?ed|unclassified|none|empty|\W+"
_MEDIAL_WALL = rf"{_BACKGROUND}|.*medial.?wall"
_NETWORK_HEADERS = ("network", "networklabel", "communityyeo", "community", "lobe")
#: Schaefer's names and CONN's hold their network.
_NETWORK_IN_NAME = re.compile(r"(?:(?:.*\.)?(?:\d+Networks_)?[LR]H_|networks\.)([A-Za-z]+)[_.]")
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
_NAME_HEADERS = (
    *("name", "names", "regionname", "nodename", "roiname", "labelname"),
    *("label", "labels", "region", "regions", "node", "nodes", "roi"),
)
# A colour such as #ff0000 is not a comment.
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b)")
#: What BrainNet Viewer's files have in each line, under no header.
_BRAINNET_COLUMNS = ["x", "y", "z", "colour", "size", "name"]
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


def describe_nodes(names: Sequence[str]) -> pd.DataFrame:
    """Return ``index name x y z hemisphere network``, as far as the names tell."""
    networks = [_NETWORK_IN_NAME.match(name) for name in names]
    return pd.DataFrame(
        {
            "index": np.arange(1, len(names) + 1),
            "name": names,
            **dict.fromkeys("xyz", np.nan),
            "hemisphere": [_hemisphere(name) for name in names],
            "network": [match[1] if match else np.nan for match in networks],
        }
    )


def check_distinct(names: Sequence[str], source: Path | str) -> None:
    """Refuse names that repeat: edges and joins are matched by name."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"{source} gives several nodes the same name ({listed(repeated)}). "
            "Give each a name of its own."
        )


def _hemisphere(name: str) -> str | float:
    words = set(re.split(r"[\W_]+", name.lower()))
    # Beside a longer word for the side, a lone letter means something else: l is for lateral.
    words = words & {"lh", "left", "rh", "right"} or words
    left, right = bool(words & {"l", "lh", "left"}), bool(words & {"r", "rh", "right"})
    return np.nan if left == right else "L" if left else "R"


def read_label_table(path: Path, present: Sequence[int] = ()) -> pd.DataFrame:
    """Read an atlas's ``index`` and ``name`` columns as a node table, sorted by index.

    Without a header they are the first two columns, unless it is a program's lookup table. The
    background, index 0, is dropped. A column of networks is kept, and so is ``cifti_label``,
    which gives each region's name in a CIFTI file. A list without label values needs those that
    are ``present`` in the image, in rising order.
    """
    if labelled := _read_lookup_table(path):
        return _labelled_nodes(labelled)
    if len(present) and not _has_numbers(*_read_node_rows(path)):
        return _label_by_position(path, read_node_names(path), list(present))
    rows = [row for row in read_rows(path, split_on_spaces=False) if not _COMMENT.match(row[0])]
    header, rows = _find_header(_split_numbered_lines(rows))
    index, name = _index_column(header, rows), _column(header, _NAME_HEADERS)
    if index is None or name is None or index == name:
        index, name = 0, 1
    labelled = {}
    for row in rows:
        whole = len(row) > max(index, name) and is_number(row[index]) and row[name]
        if not whole or parse_number(row[index]) % 1:
            raise DataError(
                f"{path} needs a whole number under 'index' and a name under 'name' in every "
                f"row, but one reads: {listed(row, 4)}. Mend that row or the header."
            )
        if (label := int(parse_number(row[index]))) in labelled:
            raise DataError(f"{path} lists the index {label} twice. Keep one row for it.")
        labelled[label] = row[name]
    nodes = _labelled_nodes(labelled)
    for key, spellings in {"network": _NETWORK_HEADERS, "cifti_label": ["ciftilabel"]}.items():
        if (column := _column(header, spellings)) is not None:
            stated = {row[name]: row[column] for row in rows if len(row) > column}
            nodes[key] = nodes["name"].map({k: v for k, v in stated.items() if not is_missing(v)})
    return nodes


def _has_numbers(header: Row, rows: list[Row]) -> bool:
    """Tell whether a list has a column of numbers that may be label values."""
    known = {*_BRAINNET_COLUMNS[:-1], *_coordinate_headers(header), *_NETWORK_HEADERS}
    others = (
        cell for row in rows for k, cell in enumerate(row) if known.isdisjoint(header[k:][:1])
    )
    return any(is_number(cell.partition(" ")[0]) for cell in others)


def _label_by_position(path: Path, nodes: pd.DataFrame, present: list[int]) -> pd.DataFrame:
    """Give a list's names the labels of an image, if their count leaves one way to do so."""
    candidates = [nodes]
    if re.fullmatch(_BACKGROUND, nodes["name"][0]):
        candidates.append(nodes[1:].assign(index=nodes["index"][1:] - 1))
    readings = []
    for candidate in candidates:
        if len(candidate) == len(present):  # a line for each label that there is
            readings.append(candidate.assign(index=present))
        elif present[-1] == candidate["index"].max() and present[0] > 0:  # line i is label i
            readings.append(candidate)
    if len(readings) != 1:
        raise DataError(
            f"{path} lists {len(nodes)} names without their label values, and the image has "
            f"{len(present)} labels, from {present[0]} to {present[-1]}. Which is which cannot be "
            "told. Give a table with the columns 'index' and 'name'."
        )
    return readings[0].reset_index(drop=True)


def _labelled_nodes(names: Mapping[int, str]) -> pd.DataFrame:
    indices = sorted(names.keys() - {0})
    return describe_nodes([names[label] for label in indices]).assign(index=indices)


def _column(header: list[str], spellings: Sequence[str]) -> int | None:
    return next((header.index(word) for word in spellings if word in header), None)


def _index_column(header: Row, rows: list[Row]) -> int | None:
    """Return the column of label values: one that is headed so, and does not hold text."""
    columns = (header.index(word) for word in _INDEX_HEADERS if word in header)
    return next((column for column in columns if not _is_text(rows, column)), None)


def read_node_names(path: Path) -> pd.DataFrame:
    """Read ``--nodes``: one name a line, a table's ``name`` column, or its only text column.

    Label values, coordinates and networks are kept if the file has them. A program's lookup table
    serves too. Without label values, ``index`` counts the lines, from 0 if the first is the
    background.
    """
    if labelled := _read_lookup_table(path):
        nodes = _in_label_order(describe_nodes([*labelled.values()]), [*labelled])
    else:
        nodes = _read_node_table(path)
    nodes = _without_medial_walls(nodes)
    check_distinct(list(nodes["name"]), path)
    return nodes


def _without_medial_walls(nodes: pd.DataFrame) -> pd.DataFrame:
    """Drop what is no cortex from a list of two hemispheres that each name their medial wall.

    The others keep their ``index``. So a matrix with a row for each line is never taken for one
    with a row for each node.
    """
    names, half = nodes["name"], len(nodes) // 2
    is_twin = names.eq(names.shift(half)) | names.eq(names.shift(-half))
    is_wall = is_twin & names.str.fullmatch(_MEDIAL_WALL)
    if is_wall.sum() != 2:
        return nodes
    is_callosum = names.str.contains("corpus.?callosum", case=False)
    return nodes[~is_wall & ~is_callosum].reset_index(drop=True)


def read_networks(path: Path) -> dict[str, str | None]:
    """Read ``--networks``: each node's network by the node's name, or None for one in none."""
    header, rows = _find_header(_uncommented(read_rows(path)))
    name, network = _column(header, _NAME_HEADERS), _column(header, (*_NETWORK_HEADERS, "networks"))
    if name is None or network is None or not rows:
        raise DataError(
            f"{path} needs a row for each node, under the headers 'name' and 'network'. Add them."
        )
    networks: dict[str, str | None] = {}
    spellings: dict[str, str] = {}
    for row in rows:
        cells = row + [""] * (len(header) - len(row))
        if len(cells) > len(header) or not cells[name]:
            raise DataError(
                f"{path} has a row that does not fit its header: {listed(row, 4)}. Give each row a "
                "name, and separate the columns by tabs."
            )
        own = None if is_missing(text := " ".join(cells[network].split())) else text
        own = own and spellings.setdefault(own.casefold(), own)
        if networks.setdefault(cells[name], own) != own:
            raise DataError(f"{path} puts {cells[name]} in two networks. Keep one row for it.")
    return networks


def read_edge_names(path: Path) -> list[tuple[str, str]]:
    """Read ``--edges``: the two ends of each edge. Other columns are ignored."""

    def ends(row: list[str]) -> list[int]:
        keys = [re.sub(r"[\W_]", "", cell).casefold() for cell in row]
        return [keys.index(name) for name in ("nodea", "nodeb") if name in keys]

    rows = _uncommented(read_rows(path))
    start = next((number for number, row in enumerate(rows) if len(ends(row)) == 2), len(rows))
    if not rows[start + 1 :]:
        raise DataError(
            f"{path} needs a row for each edge, under the headers 'node_a' and 'node_b'. Add them."
        )
    header, edges = rows[start], []
    first, second = ends(header)
    for row in rows[start + 1 :]:
        if not (max(first, second) < len(row) <= len(header) and row[first] and row[second]):
            raise DataError(
                f"{path} has a row that does not fit its header: {listed(row, 4)}. Give each row "
                "two nodes, and separate the columns by tabs."
            )
        edges.append((unescape_formula(row[first]), unescape_formula(row[second])))
    return edges


def _read_node_table(path: Path) -> pd.DataFrame:
    header, rows = _read_node_rows(path)
    column = _column(header, _NAME_HEADERS)
    is_stated = len(header) == 1 or header is _BRAINNET_COLUMNS
    if column is None or not (is_stated or _is_text(rows, column)):
        column, rows = _only_text_column(path, rows)
    if odd := [row for row in rows if 0 < len(header) < len(row)]:
        raise DataError(
            f"{path} has a row with more cells than its header: {listed(odd[0])}. Put a name that "
            "holds the separator in quotation marks."
        )

    def cells(position: int) -> Row:
        return [row[position] if len(row) > position else "" for row in rows]

    names = cells(column)
    if len(names) < 2 or not all(names):
        raise DataError(f"{path} must give a name for every node, one a line. Fill in the gaps.")
    if axes := _coordinate_headers(header):
        places = _parse_coordinates(path, [cells(header.index(axis)) for axis in axes])
    else:
        names, places = _split_off_coordinates(names)
    nodes = describe_nodes(names).assign(**dict(zip("xyz", places.T, strict=True)))
    if (network := _column(header, _NETWORK_HEADERS)) is not None:
        # A network is named as it is first spelled, whatever its letter case later.
        stated = cells(network)
        spellings = {cell.casefold(): cell for cell in reversed(stated) if not is_missing(cell)}
        nodes["network"] = [spellings.get(cell.casefold(), np.nan) for cell in stated]
    index = _index_column(header, rows) if header else 0
    if index is not None and index != column and (labels := _distinct_labels(cells(index))):
        return _in_label_order(nodes, labels)
    counts = _distinct_labels(cells(0)) if header and column and header[0] not in axes else []
    if counts != sorted(counts) and max(counts) - min(counts) == len(counts) - 1:
        raise DataError(
            f"The first column of {path} numbers the nodes in another order than its rows. If that "
            "is the order of the matrices, head it 'index'; if the rows' is, remove it."
        )
    first = 0 if plain_name(names[0], NODE) == "background" else 1
    return _in_label_order(nodes, [*range(first, first + len(names))])


def _distinct_labels(cells: Row) -> list[int]:
    """Return a column's whole numbers, if it has another one in each row."""
    labels = [int(cell) for cell in map(restore_integer, cells) if cell.isdecimal()]
    return labels if len(set(labels)) == len(cells) else []


def _in_label_order(nodes: pd.DataFrame, labels: list[int]) -> pd.DataFrame:
    """Add the label values, and drop the background. Labels 1 to N say which row is which."""
    nodes = nodes.assign(index=labels)
    is_background = (nodes["index"] == 0) & nodes["name"].str.fullmatch(_BACKGROUND)
    nodes = nodes[~is_background]
    if nodes["index"].min() == 0:  # these count the rows, as pandas does
        nodes = nodes.assign(index=nodes["index"] + 1)
    if nodes["index"].max() == len(nodes):
        nodes = nodes.sort_values("index")
    return nodes.reset_index(drop=True)


def _is_text(rows: list[list[str]], column: int) -> bool:
    cells = [row[column] for row in rows[1:] if len(row) > column]
    return any(not is_number(cell) and not is_missing(cell) for cell in cells[-len(cells) // 2 :])


def _only_text_column(path: Path, rows: list[list[str]]) -> tuple[int, list[list[str]]]:
    """Return the column of names, and the rows under the header that its neighbours betray."""
    width = len(rows[-1]) if rows else 1
    if width == 1:
        return 0, [[",".join(row)] for row in rows]
    texts = [column for column in range(width) if _is_text(rows, column)]
    if len(texts) != 1:
        raise DataError(
            f"{path} has {len(texts)} columns of text. Head the one with the nodes' names 'name'."
        )
    start = next((k for k, row in enumerate(rows) if any(map(is_number, row))), 0)
    return texts[0], rows[start:]


def _read_lookup_table(path: Path) -> dict[int, str] | None:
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
        entries = []
        for label in atlas.iter("label"):
            index = int(label.get("index") or label.findtext("index", ""))
            entries.append((index + first, label.findtext("name") or label.text or ""))
        return entries
    except (ElementTree.ParseError, ValueError) as error:
        raise DataError(
            f"{path} is not an atlas's list of labels ({error}). Restore it, or give a table with "
            "the columns 'index' and 'name'."
        ) from error


def _read_node_rows(path: Path) -> tuple[Row, list[Row]]:
    """Return a list's header in plain letters, which may be empty, and its rows."""
    if ".node" in map(str.lower, path.suffixes):
        return _BRAINNET_COLUMNS, _brainnet_rows(path)
    rows = _split_numbered_lines(_uncommented(read_rows(path, split_on_spaces=False)))
    if len(rows) == 1 and not _find_header(rows)[0]:
        rows = [[name] for name in rows[0]]
    header, rows = _find_header(rows)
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


def _split_numbered_lines(rows: list[Row]) -> list[Row]:
    """Split lines at spaces if they have a column of numbers. Otherwise a name may hold spaces."""
    if any(len(row) > 1 for row in rows):
        return rows
    texts = (" ".join(row[0].split()) for row in rows if not _COMMENT.match(row[0]))
    lines = [*csv.reader(texts, delimiter=" ")]
    header, body = _find_header(lines)
    has_columns = len(header) > 1 and "".join(header) not in _NAME_HEADERS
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


def _find_header(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Split at the row that names a column of names, and return that in plain letters."""

    def plain(row: Row) -> Row:
        return [to_label(cell).lower() for cell in row]

    header, rows = split_at_header(rows, lambda row: not set(plain(row)).isdisjoint(_NAME_HEADERS))
    return plain(header), rows


def _uncommented(rows: list[list[str]]) -> list[list[str]]:
    """Drop the rows that start with ``#`` and a space. A name may start with one too."""
    return [row for row in rows if not row[0].startswith("# ") and row[0] != "#"]


def _coordinate_headers(header: Sequence[str]) -> list[str]:
    """Return the headers of x, y and z, if a table has them."""
    return next((axes for axes in _AXES if set(axes) <= set(header)), [])


def _parse_coordinates(path: Path, columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Return (nodes, 3) coordinates from the columns x, y and z, with NaN where one is missing."""
    for cell in (cell for cells in columns for cell in cells if not is_missing(cell)):
        if not is_number(cell) or np.isinf(parse_number(cell)):
            raise DataError(
                f"{path} has '{cell[:30]}' for a coordinate. Write millimetres as a plain number, "
                "or n/a."
            )
    return np.array([[*map(parse_number, cells)] for cells in columns]).T


def _split_off_coordinates(lines: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the names and (nodes, 3) coordinates of lines such as ``MPFC (1,55,-3)``.

    Names that only their coordinates tell apart keep them.
    """
    matches = [_NAME_AND_PLACE.fullmatch(line) for line in lines]
    names = [match[1] if match else line for match, line in zip(matches, lines, strict=True)]
    cells = (match.groups()[1:] if match else [""] * 3 for match in matches)
    places = np.array([[*map(parse_number, place)] for place in cells])
    return names if len(set(names)) == len(set(lines)) else list(lines), places
