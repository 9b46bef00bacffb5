"""One file that holds everyone: along which axis they lie, and who is who."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_conn.connectomes.matrices import is_symmetric, is_triangular
from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import Entities, format_entities, parse_entities, to_label, unpadded
from bids_conn.io.imports.node_rows import counter_stem, is_counter
from bids_conn.io.imports.source import Source
from bids_conn.io.imports.variables import Values, as_texts, shape_of, unreadable
from bids_conn.io.matching import PERSON, SCAN_LABELS, match_names, restore_integer
from bids_conn.io.phenotypes.known_columns import Role, find_columns, known_column
from bids_conn.io.phenotypes.participant_ids import find_id_column
from bids_conn.io.tables.cells import is_missing
from bids_conn.io.tables.numeric import Numbers
from bids_conn.io.tables.sheets import Row, read_rows, require_width, split_at_header

#: The name of the list that stands in a table's first column or row.
INDEX = "its index"
_ROLES = {"sub": Role.ID, "ses": Role.SESSION, "task": Role.TASK}
_PEOPLE_SAMPLED = 5
#: The name of an edge from a node to itself.
_LOOP = re.compile(r"(.+)[\W_]+(?:(?:to|x|vs)[\W_]+)?\1")


def read_stack_ids(path: Path) -> list[Entities]:
    """Read ``--stack-ids``: one id a line, or a table with a column of them.

    Where someone has several rows, their session, task or run is in a column or in the id.
    """
    rows = [row for row in read_rows(path, split_on_spaces=False) if not row[0].startswith("#")]
    if len(rows) == 1:
        rows = [[name] for cell in rows[0] for name in cell.split()]
    header, rows = split_at_header(rows, lambda row: bool(_headed_for("sub", row)))
    is_numbered = [any(map(str.isdigit, row[0])) for row in rows]
    has_odd_header = len(rows) > 3 and not is_numbered[0] and all(is_numbered[1:])
    if not rows or (not header and (len(rows[-1]) > 1 or has_odd_header)):
        raise DataError(
            f"{path} must have one id a line, or a column headed participant_id. Mend it."
        )
    require_width(path, rows, len(header) or 1)
    columns = {name: [row[c] for row in rows] for c, name in enumerate(header)}
    column = find_id_column(path, [*map(_known_part, header)], rows) if header else 0
    if header and not _headed_for("sub", [header[column]]):
        raise DataError(f"{path} has no column of ids. Head it participant_id.")
    scans = [_scan_of(row[column]) for row in rows]
    # A participants table may have a column 'visit' or 'condition' that is no scan's label.
    if len({scan["sub"] for scan in scans}) < len(scans):
        scans = _with_further_labels(scans, columns)
    scans = [{key: to_label(text) for key, text in scan.items()} for scan in scans]
    if not all(scan["sub"] for scan in scans):
        raise DataError(f"{path} has a row without an id. Name everyone, in letters or digits.")
    counts = Counter(format_entities(unpadded(scan)) for scan in scans)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise DataError(
            f"{path} lists {listed(repeated)} more than once. Tell a person's scans apart with a "
            "column 'session', 'task' or 'run'."
        )
    return [{key: label for key, label in scan.items() if label} for scan in scans]


def stack_positions(
    stack: Source, lists: Mapping[str, list], scans: Sequence[Entities]
) -> list[int]:
    """Return where each listed scan lies in a stack: by the stack's own ids, if it has any.

    Raises
    ------
    DataError
        If its ids are other people's, or leave the order open.
    """
    as_listed = list(range(len(scans)))
    own = {n: ids for n, ids in lists.items() if len(ids) == len(scans) and isinstance(ids[0], str)}
    named = [name for name in (*_headed_for("sub", [*lists]), INDEX) if name in lists]
    people = len(set(_people(scans)))
    orders = {
        name: _order(stack, _with_further_labels([*map(_scan_of, ids)], own), scans)
        for name, ids in own.items()
        if name in named or len(set(ids)) >= people
    }
    matched = [name for name in named if orders.get(name)]
    for name in (name for name in named if name in own and name not in matched):
        if _contradicts(stack, name, own[name], scans, has_others=bool(matched)):
            raise DataError(
                f"{stack.path} names its people in {name} ({listed(own[name], 4)}), and they do "
                f"not match those of --stack-ids ({listed(_people(scans), 4)}) one to one. List "
                "the file's own ids; if it repeats any, list them in its order, with sessions."
            )
    # A column of 1, 2, 3 may be ids, or may only number the rows.
    certain = [name for name in matched if not _counts_plainly(own[name])]
    order = (orders[certain[0]] if certain else None) or as_listed
    for name in [*matched[:1], *certain] or orders:
        if orders[name] not in (None, order):
            raise DataError(
                f"{stack.path} has its people in another order in {name} ({listed(own[name], 4)}) "
                f"than in {certain[0] if certain else '--stack-ids'}. Save it with one list of "
                "ids, and give --stack-ids in that order."
            )
    if not matched and (unread := [name for name in named if not lists[name]]):
        raise unreadable(stack, unread[0])
    return order


def _contradicts(
    stack: Source, name: str, ids: list[str], scans: Sequence[Entities], *, has_others: bool
) -> bool:
    """Tell whether ids that do not match the listed ones are more than a counter or a synonym."""
    if _counts_plainly(ids) and (name == INDEX or has_others):
        return False
    shared = match_names((_scan_of(i)["sub"] for i in ids), _people(scans), PERSON, stack.path)
    return bool(shared) or not (has_others or is_counter(ids))


def _order(stack: Source, own: list[Entities], scans: Sequence[Entities]) -> list[int] | None:
    """Return each scan's place among a file's own, or None unless they match one to one."""
    keys = [key for key in SCAN_LABELS if all(key in scan for scan in (*own, *scans))]
    matches = {}
    for key in keys:
        theirs, ours = (scan[key] for scan in own), (scan[key] for scan in scans)
        matches[key] = match_names(theirs, ours, SCAN_LABELS[key], stack.path)
    held = [tuple(matches[key].get(scan[key]) for key in keys) for scan in own]
    wanted = [tuple(scan[key] for key in keys) for scan in scans]
    place = {scan: position for position, scan in enumerate(held)}
    if held == wanted:
        return list(range(len(scans)))
    is_one_to_one = len(place) == len(scans) and place.keys() == set(wanted)
    return [place[scan] for scan in wanted] if is_one_to_one else None


def _people(scans: Sequence[Entities]) -> list[str]:
    return [scan["sub"] for scan in scans]


def _headed_for(key: str, headers: Row) -> list[str]:
    """Return the columns or variables that hold an entity's labels, the best known first."""
    parts = [*map(_known_part, headers)]
    if key == "run":
        return [name for name, part in zip(headers, parts, strict=True) if part.casefold() == key]
    return [headers[column] for column in find_columns(parts, _ROLES[key])]


def _known_part(header: str) -> str:
    """Return ``subject`` for a variable such as ``data.subject_names``."""
    name = header.rpartition(".")[2]
    return next(filter(known_column, (header, name)), re.sub(r"(?i)(_?list|_?names?|s)$", "", name))


def _counts_plainly(cells: list[str]) -> bool:
    return counter_stem(cells) == "" and len(restore_integer(cells[0])) == 1


def _with_further_labels(scans: list[Entities], columns: Mapping[str, list[str]]) -> list[Entities]:
    """Add each scan's session, task and run, where a column has them and its id does not."""
    for key in ("ses", "task", "run"):
        for name in _headed_for(key, [*columns])[:1]:
            labels = [restore_integer(cell.removeprefix(f"{key}-")) for cell in columns[name]]
            scans = [{key: label} | scan for scan, label in zip(scans, labels, strict=True)]
    return scans


def _scan_of(cell: str) -> Entities:
    """Return what an id stands for, as ``sub-01_ses-2`` does for a person and a session."""
    label, *rest = re.split(r"_(?=(?:ses|task|run)-)", re.sub(r"(?i)^sub-", "", cell), maxsplit=1)
    person = "" if is_missing(cell) else restore_integer(label)
    return {**parse_entities("".join(rest)), "sub": person}


def with_lists(table: Numbers, people: int) -> Numbers:
    """Return a table of flattened matrices with its ids and its nodes' names among its lists."""
    values, ids, edges = table.values, table.rows, table.columns
    if people in (values.shape[1], values.shape[1] - 1) and people != len(values):
        values, ids, edges = values.T, edges, ids
    if not ids and not _side(values.shape[1]) and (ids := as_texts(values[:, 0])):
        values, edges = values[:, 1:], edges and edges[1:]
    side = _side(len(edges or ()))
    loops = [_LOOP.fullmatch(edge) for edge in (edges or [])[:: side + 1]] if side else []
    names = [loop[1] for loop in loops if loop]
    lists = ({INDEX: ids} if ids else {}) | ({"names": names} if 0 < side == len(names) else {})
    return replace(table, values=values, columns=None, rows=None, lists=lists)


def may_be_a_stack(values: Values, *, of_matrices: bool) -> int:
    """Rank a variable: 2 for several tables, 1 for rows that could be matrices, and else 0."""
    if isinstance(values, list) or values.ndim == 3:
        return 2
    return int(of_matrices and values.ndim == 2 and any(map(_side, values.shape)))


def split_stack(source: Source, values: Values, *, of_matrices: bool) -> Sequence[np.ndarray]:
    """Return each person's 2-D table, if the number of people and the shape leave one way to."""
    ways = _ways(values, of_matrices)
    fitting = [way for way in ways if len(way) == source.people]
    if len(fitting) > 1 and of_matrices:
        fitting = [way for way in fitting if _is_undirected(way)] or fitting
    # Rows of a triangle, or of anything else, may be as long as those of a whole matrix.
    if isinstance(values, np.ndarray) and values.ndim == 2:
        ways, fitting = (list(filter(_is_undirected, options)) for options in (ways, fitting))
    if len(fitting) == 1:
        return fitting[0]
    file = f"{source.path}{':' * bool(source.variable)}{source.variable} ({shape_of(values)})"
    if fitting:
        raise DataError(
            f"{file} has as many entries as --stack-ids along several axes, so who is who cannot "
            "be told. Save it as a cell array, or as one file for each person."
        )
    if ways:
        counts = " or ".join(map(str, dict.fromkeys(map(len, ways))))
        raise DataError(
            f"{file} holds {counts} people or scans, but --stack-ids lists {source.people}. List "
            "exactly those in the file, in its order, with no header or under participant_id."
        )
    if not of_matrices:
        raise DataError(f"{file} is no stack of series: that has three axes. Check the file.")
    raise DataError(
        f"{file} is neither a stack of square matrices nor rows of whole, symmetric ones. Programs "
        "order the edges of a triangle differently, so save the whole matrices."
    )


def _ways(values: Values, of_matrices: bool) -> list[Sequence[np.ndarray]]:
    if isinstance(values, list):
        return [values]
    if not isinstance(values, np.ndarray):  # one sparse matrix
        return []
    moved = [np.moveaxis(values, axis, 0) for axis in range(values.ndim)]
    if values.ndim == 3:
        return [list(way) for way in moved if not of_matrices or way.shape[1] == way.shape[2]]
    sides = [_side(stack.shape[1]) if values.ndim == 2 and of_matrices else 0 for stack in moved]
    return [list(stack.reshape(-1, n, n)) for stack, n in zip(moved, sides, strict=True) if n]


def _side(cells: int) -> int:
    """Return the side of a square with so many cells, or 0."""
    return side if (side := math.isqrt(cells)) ** 2 == cells and side > 1 else 0


def _is_undirected(way: Sequence[np.ndarray]) -> bool:
    sample = way[:: max(1, len(way) // _PEOPLE_SAMPLED)]
    return all(is_symmetric(matrix.astype(float)) or is_triangular(matrix) for matrix in sample)
