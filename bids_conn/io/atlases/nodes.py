"""Node names, and what they say of a node's hemisphere and network."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, listed
from bids_conn.io.atlases.lookup_tables import read_lookup_table
from bids_conn.io.bids.names import to_label
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header

NODE_COLUMNS = ["name", "x", "y", "z", "hemisphere", "network"]
_NAME_HEADERS = (
    *("name", "names", "regionname", "nodename", "roiname", "labelname"),
    *("label", "labels", "region", "regions", "node", "nodes", "roi"),
)
# A colour such as #ff0000 is not a comment.
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}$)")
_INDEX_HEADERS = ("index", "id", "regionid", "roiid", "labelid", "number")
_BACKGROUND = r"(?i)unknown|background.*|clear label|unlabell?ed|unclassified|none|empty|\W+"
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
    words = set(re.split(r"[^a-z0-9]+", name.lower()))
    # Beside a longer word for the side, a lone letter means something else: l is for lateral.
    words = words & {"lh", "left", "rh", "right"} or words
    left, right = bool(words & {"l", "lh", "left"}), bool(words & {"r", "rh", "right"})
    return np.nan if left == right else "L" if left else "R"


def read_label_table(path: Path) -> pd.DataFrame:
    """Read an atlas's ``index`` and ``name`` columns as a node table, sorted by index.

    Without a header they are the first two columns, unless it is a program's lookup table. The
    background, index 0, is dropped. A column of networks is kept, and so is ``cifti_label``,
    which gives each region's name in a CIFTI file.
    """
    if labelled := read_lookup_table(path):
        return _labelled_nodes(labelled)
    rows = [row for row in read_rows(path) if not _COMMENT.match(row[0])]
    header, rows = _find_header(rows)
    index, name = _column(header, _INDEX_HEADERS), _column(header, _NAME_HEADERS)
    if index is None or name is None:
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


def _labelled_nodes(names: Mapping[int, str]) -> pd.DataFrame:
    indices = sorted(names.keys() - {0})
    return describe_nodes([names[label] for label in indices]).assign(index=indices)


def _find_header(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Split at the row that names a column of names, and return that in plain letters."""

    def plain(row: Row) -> Row:
        return [to_label(cell).lower() for cell in row]

    header, rows = split_at_header(rows, lambda row: not set(plain(row)).isdisjoint(_NAME_HEADERS))
    return plain(header), rows


def _column(header: list[str], spellings: Sequence[str]) -> int | None:
    return next((header.index(word) for word in spellings if word in header), None)


def read_node_names(path: Path) -> pd.DataFrame:
    """Read ``--nodes``: one name a line, a table's ``name`` column, or its only text column.

    The columns ``index``, ``x``, ``y``, ``z`` and ``network`` are kept if the table has them. A
    program's lookup table serves too.
    """
    if labelled := read_lookup_table(path):
        nodes = _in_label_order(describe_nodes([*labelled.values()]), [*labelled])
    else:
        nodes = _read_node_table(path)
    check_distinct(list(nodes["name"]), path)
    return nodes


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


def _read_node_table(path: Path) -> pd.DataFrame:
    rows = _uncommented(read_rows(path, split_on_spaces=False))
    if all(len(row) == 1 and re.match(r"\d+ ", row[0]) for row in rows[1:]):
        rows = _uncommented(read_rows(path))
    if len(rows) == 1:
        rows = [[name] for name in rows[0]]
    header, rows = _find_header(rows)
    column = _column(header, _NAME_HEADERS)
    if column is None or (len(header) > 1 and not _is_text(rows, column)):
        column, rows = _only_text_column(path, rows)
    names = [row[column] if len(row) > column else "" for row in rows]
    if len(names) < 2 or not all(names):
        raise DataError(f"{path} must give a name for every node, one a line. Fill in the gaps.")
    nodes = describe_nodes(names)
    if all(len(row) == len(header) for row in rows):
        table = dict(zip(header, zip(*rows, strict=True), strict=True))
        if all(axis in table and all(map(is_number, table[axis])) for axis in "xyz"):
            nodes = nodes.assign(**{axis: [*map(parse_number, table[axis])] for axis in "xyz"})
        if (network := _column(header, _NETWORK_HEADERS)) is not None:
            nodes["network"] = [np.nan if is_missing(r[network]) else r[network] for r in rows]
    index = _column(header, _INDEX_HEADERS) if header else 0
    cells = [row[index] for row in rows if index is not None and len(row) > index]
    labels = [int(parse_number(cell)) for cell in cells if re.fullmatch(r"\d+(\.0+)?", cell)]
    has_labels = index != column and len(set(labels)) == len(names)
    return _in_label_order(nodes, labels) if has_labels else nodes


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


def _uncommented(rows: list[list[str]]) -> list[list[str]]:
    return [row for row in rows if not row[0].startswith("# ") and row[0] != "#"]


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
