"""Which row or column of an imported file is which node."""

import re
from dataclasses import dataclass

import numpy as np

from bids_conn.errors import DataError, listed
from bids_conn.io.atlases import schaefer
from bids_conn.io.atlases.nodes import check_distinct

#: The position of a node that a file has no row for.
ABSENT = -1


@dataclass(frozen=True)
class Naming:
    """The nodes that imported files must have.

    ``names`` and ``indices`` (the atlas's label values) are empty if only the ``count`` is
    known. ``origin`` says where they come from, for messages.
    """

    count: int
    origin: str
    names: tuple[str, ...] = ()
    indices: tuple[int, ...] = ()


def rows_by_label(is_empty: np.ndarray, naming: Naming, *, like_mrtrix: bool) -> np.ndarray | None:
    """Return each node's row if row i is label i, as in MRtrix, and otherwise None.

    Such a matrix ends at the largest label in the image, so later nodes are ``ABSENT``. It starts
    with label 0 under ``-keep_unassigned``. That the rows of unused labels are empty tells it from
    a matrix of as many rows with one for each node.
    """
    size, labels = len(is_empty), np.array(naming.indices)

    def is_evident(first: int) -> bool:
        unused = np.setdiff1d(np.arange(1, size + first), labels) - first
        return len(unused) > 0 and bool(is_empty[unused].all()) and size + first - 1 in labels

    firsts = [first for first in (1, 0) if is_evident(first)]
    if like_mrtrix and size != naming.count:
        firsts += [first for first in (1, 0) if size + first - 1 == labels.max()]
    if firsts:
        return np.where(labels < size + firsts[0], labels - firsts[0], ABSENT)
    return np.arange(1, size) if like_mrtrix and size == naming.count + 1 else None


def name_nodes(
    path: str, header: list[str] | None, count: int, naming: Naming | None
) -> tuple[list[str], np.ndarray]:
    """Return the names, and the file's column for each."""
    if naming and (by_label := _columns_by_label(header or [], naming)):
        return list(by_label), np.array(list(by_label.values()))
    if naming and count != naming.count:
        remedy = (
            f"If it has several atlases side by side, end the template with :1-{naming.count} or "
            "another range."
            if count > naming.count
            else "For edge lists, which leave out nodes without an edge, give --nodes."
        )
        raise DataError(
            f"{path} has {count} nodes, but {naming.origin} has {naming.count}. "
            f"All files need the same nodes; check how this one was made. {remedy}"
        )
    if header:
        check_distinct(header, path)
    if not naming or not naming.names:
        return header or [str(number + 1) for number in range(count)], np.arange(count)
    names = list(naming.names)
    if header and not schaefer.old_version(names):
        header = schaefer.corrected(header)
    columns = {name.casefold(): column for column, name in enumerate(header or ())}
    order = np.array([columns.get(name.casefold(), ABSENT) for name in names])
    if len(set(order) - {ABSENT}) == count:
        return names, order
    if moved := [name for row, name in enumerate(names) if order[row] not in (ABSENT, row)]:
        raise DataError(
            f"The header of {path} puts {listed(moved, 3)} elsewhere than {naming.origin} does, "
            "and its other names differ. Check that they are the same nodes."
        )
    return names, np.arange(count)


def _columns_by_label(header: list[str], naming: Naming) -> dict[str, int]:
    """Return each node's column, if the header holds label values and they are not 1 to N."""
    matches = [re.fullmatch(r"(?:(?:NZ)?Mean_|#)?(\d+)", cell) for cell in header]
    columns = {int(match[1]): column for column, match in enumerate(matches) if match}
    are_labels = 0 < len(columns) == len(header) and columns.keys() <= set(naming.indices)
    only_counts = list(columns) == list(range(1, 1 + len(columns)))
    if not are_labels or only_counts or set(header) <= set(naming.names):
        return {}
    # A lookup table such as FreeSurfer's lists far more than any one study uses.
    is_catalogue = naming.count > 2 * len(columns)
    return {
        name: columns.get(label, ABSENT)
        for name, label in zip(naming.names, naming.indices, strict=True)
        if label in columns or not is_catalogue
    }
