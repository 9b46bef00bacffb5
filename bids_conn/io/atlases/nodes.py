"""Node names, and what they say of a node's hemisphere and network."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, listed
from bids_conn.io.atlases.node_lists import (
    BRAINNET_COLUMNS,
    COMMENT,
    NAME_HEADERS,
    coordinate_headers,
    find_header,
    parse_coordinates,
    read_lookup_table,
    read_node_rows,
    split_numbered_lines,
    split_off_coordinates,
    uncommented,
)
from bids_conn.io.matching import NODE, plain_name, restore_integer
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import Row, read_rows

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
    if labelled := read_lookup_table(path):
        return _labelled_nodes(labelled)
    if len(present) and not _has_numbers(*read_node_rows(path)):
        return _label_by_position(path, read_node_names(path), list(present))
    rows = [row for row in read_rows(path, split_on_spaces=False) if not COMMENT.match(row[0])]
    header, rows = find_header(split_numbered_lines(rows))
    index, name = _index_column(header, rows), _column(header, NAME_HEADERS)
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
    known = {*BRAINNET_COLUMNS[:-1], *coordinate_headers(header), *_NETWORK_HEADERS}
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
    for each in candidates:
        if len(each) == len(present):  # a line for each label that there is
            readings.append(each.assign(index=present))
        elif present[-1] == each["index"].max() and present[0] > 0:  # line i is label i
            readings.append(each)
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
    if labelled := read_lookup_table(path):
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
    header, rows = find_header(uncommented(read_rows(path)))
    name, network = _column(header, NAME_HEADERS), _column(header, (*_NETWORK_HEADERS, "networks"))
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


def _read_node_table(path: Path) -> pd.DataFrame:
    header, rows = read_node_rows(path)
    column = _column(header, NAME_HEADERS)
    is_stated = len(header) == 1 or header is BRAINNET_COLUMNS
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
    if axes := coordinate_headers(header):
        places = parse_coordinates(path, [cells(header.index(axis)) for axis in axes])
    else:
        names, places = split_off_coordinates(names)
    nodes = describe_nodes(names).assign(**dict(zip("xyz", places.T, strict=True)))
    if (network := _column(header, _NETWORK_HEADERS)) is not None:
        nodes["network"] = _networks_in(cells(network))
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


def _networks_in(cells: Row) -> list[str | float]:
    """Return each cell's network as it is first spelled, whatever its letter case, or NaN."""
    spellings = {cell.casefold(): cell for cell in reversed(cells) if not is_missing(cell)}
    return [spellings.get(cell.casefold(), np.nan) for cell in cells]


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
