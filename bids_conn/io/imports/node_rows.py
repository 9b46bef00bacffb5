"""Which row or column of an imported file is which node.

The names or label values that a file holds are used, or else it is refused. Position serves only
a file that holds none, and whose count or empty rows leave one reading.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache

import numpy as np

from bids_conn.errors import DataError, listed
from bids_conn.io.atlases import known_atlases
from bids_conn.io.atlases.nodes import check_distinct
from bids_conn.io.matching import NODE, match_names, plain_name
from bids_conn.io.tables.numeric import Numbers

_NUMBERED = re.compile(r"(.*?)(\d+)(?:\.0+)?(\D*)")
#: What R, MATLAB and pandas call a column that has no name. They count any index as well.
_PLACEHOLDER = re.compile(r"(?i)(v|var|col(umn)?|unnamed)[\W_]*")
_TIME = re.compile(r"(?i)(t|tp|tr|time[\W_]?(point)?|vol(ume)?|frame)[\W_]*")
_LABEL = re.compile(r"(?i)(?:(?:nz)?mean|x|roi|region|parcel|node|label)?[#_ .-]?(\d+)(?:\.0+)?")
#: The position of a node that a file has no row for.
ABSENT = -1
_WORDS_IN_A_NAME = 6
_COORDINATES = re.compile(r"\s*\((\s*-?[\d.]+\s*,){2}\s*-?[\d.]+\s*\)$")


def counter_stem(names: Sequence[str]) -> str | None:
    """Return the text before the numbers, if the names only count: ``V`` for V1, V2, V3.

    A counter runs in order, from 0 or from 1. For any other names this is None.
    """
    parts = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(parts) < len(names) or len({part.group(1, 3) for part in parts}) != 1:
        return None
    stem, first = parts[0][1], int(parts[0][2])
    is_in_order = all(int(part[2]) == number for number, part in enumerate(parts, first))
    return stem if is_in_order and (first <= 1 or is_placeholder(stem)) else None


def is_counter(names: Sequence[str]) -> bool:
    """Tell whether names only count, as V1 to Vn and 0 to n - 1 do."""
    return counter_stem(names) is not None


def is_placeholder(stem: str) -> bool:
    """Tell whether a counter's text is what a program writes for want of a name."""
    return _PLACEHOLDER.fullmatch(stem) is not None


def counts_time(names: Sequence[str]) -> bool:
    """Tell whether names count volumes, as ``timepoint_0`` and so on do."""
    return _TIME.fullmatch(counter_stem(names) or "") is not None


def are_words(names: Sequence[str]) -> bool:
    """Tell whether names are distinct, and differ in more than their numbers."""
    stems = {re.sub(r"[\d\W_]", "", name) for name in names}
    return len(set(names)) == len(names) and len(stems) > 1


def label_values(names: Sequence[str]) -> list[int]:
    """Return the numbers of names such as ``17``, ``Mean_17`` or ``X17``, if all are so."""
    values = [int(match[1]) for name in names if (match := _LABEL.fullmatch(name))]
    return values if len(set(values)) == len(names) else []


@dataclass(frozen=True)
class Naming:
    """The nodes that imported files must have: the user's, or those of the import's usual file."""

    count: int
    #: Where they come from, for messages alone.
    origin: str = field(compare=False)
    names: tuple[str, ...] = ()
    #: The atlas's label values. Only the user's nodes have them.
    indices: tuple[int, ...] = ()
    #: Other numbers that a file may call the nodes by, as AAL's codes.
    codes: tuple[int, ...] = ()

    def positions(self, own: Sequence[str], source: str) -> list[int]:
        """Return the node that each name stands for, from 0, or ``ABSENT``."""
        try:
            return [*_positions(tuple(own), self.names)]
        except DataError as error:
            raise DataError(f"{source}{error}") from error

    def positions_of_labels(self, own: Sequence[str]) -> list[int]:
        """Return the node of each label value, or none at all unless each is one."""
        labels = label_values(own)
        for values in (self.indices, self.codes):
            place = {value: position for position, value in enumerate(values)}
            if labels and place.keys() >= set(labels):
                return [place[label] for label in labels]
        return []

    def is_spelled_by(self, own: Sequence[str], source: str) -> bool:
        """Tell whether these are all the nodes, each once, by name or by label value."""
        if len(own) != self.count or counter_stem(own) == "":
            return False
        by_label = [] if is_counter(own) else self.positions_of_labels(own)
        return bool(by_label) or _is_whole(self.positions(own, source), self)


class NodeOrder(StrEnum):
    """What told which row is which node."""

    NAMES = "names"
    POSITION = "position"


def place_nodes(
    path: str,
    table: Numbers,
    is_empty: np.ndarray,
    naming: Naming | None,
    starts_unassigned: bool = False,
) -> tuple[list[str], np.ndarray, NodeOrder]:
    """Return the nodes' names, the table's column for each, and what told which is which.

    Parameters
    ----------
    is_empty
        Which columns hold no data.
    starts_unassigned
        Whether its numbers show the first row to be that of MRtrix's ``-keep_unassigned``.
    """
    if header := _deciding_names(path, table, naming):
        return *name_nodes(path, header, len(is_empty), naming), NodeOrder.NAMES
    if naming and naming.names:
        _check_unnamed(path, table.other_text, naming)
        rows = _rows_by_label(path, is_empty, naming, starts_unassigned)
        if rows is not None:
            return list(naming.names), rows, NodeOrder.POSITION
    return *name_nodes(path, None, len(is_empty), naming), NodeOrder.POSITION


def name_nodes(
    path: str, header: list[str] | None, count: int, naming: Naming | None
) -> tuple[list[str], np.ndarray]:
    """Return the names, and the file's column for each: by its header, or else by position."""
    check_distinct(header or (), path)
    if not naming:
        return header or [str(number + 1) for number in range(count)], np.arange(count)
    positions = naming.positions(header, path) if header else list(range(count))
    if _is_whole(positions, naming):
        return list(naming.names), np.argsort(positions)
    by_label = naming.positions_of_labels(header or ())
    if by_label and (naming.indices or count == naming.count):
        columns = dict(zip(by_label, range(count), strict=True))
        # A lookup table such as FreeSurfer's lists far more than any one study uses.
        nodes = sorted(columns) if naming.count > 2 * count else range(naming.count)
        return [naming.names[k] for k in nodes], np.array([columns.get(k, ABSENT) for k in nodes])
    if header and count == naming.count:
        raise unknown_nodes(path, header, positions, naming)
    raise DataError(
        f"{path} has {count} nodes, but {naming.origin} has {naming.count}. All files need the "
        "same nodes: check how this one was made, and give --nodes a name for each of its own."
    )


def unknown_nodes(
    path: str, own: Sequence[str], positions: Sequence[int], naming: Naming
) -> DataError:
    """Return the refusal of a file whose names are not those of the nodes."""
    unknown = [n for n, k in zip(own, positions, strict=True) if k < 0 or positions.count(k) > 1]
    unused = [name for position, name in enumerate(naming.names) if position not in positions]
    return DataError(
        f"{path} names {listed(unknown, 3)}, which {naming.origin} does not have; it has "
        f"{listed(unused or naming.names, 3)}. Give --nodes the names that the files use, or "
        "their label values in a column 'index'."
    )


def _is_whole(positions: Sequence[int], naming: Naming) -> bool:
    return sorted(positions) == list(range(naming.count))


@lru_cache(maxsize=16)
def _positions(own: tuple[str, ...], known: tuple[str, ...]) -> list[int]:
    """Match a header once for all the files that have it. Messages lack the file."""
    spelled = own if known_atlases.old_version(known) else known_atlases.corrected(own)
    best = [ABSENT] * len(own)
    for names, nodes in _with_and_without_extras([*spelled], [*known]):
        place = {node: position for position, node in enumerate(nodes)}
        matches = match_names(names, nodes, NODE, "")
        found = [place[matches[name]] if name in matches else ABSENT for name in names]
        if ABSENT not in found:
            return found
        best = min(best, found, key=lambda rows: rows.count(ABSENT))
    return best


def _with_and_without_extras(
    own: list[str], known: list[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield both lists, then with either side rid of what programs add to every name.

    That is the atlas before a name, and CONN's coordinates after it. Were both sides rid of a
    first word, the left hemisphere would pass for the right.
    """

    yield own, known
    yield from ((short, known) for short in _shortened(own))
    yield from ((own, short) for short in _shortened(known))


def _shortened(names: list[str]) -> Iterator[list[str]]:
    unplaced = [_COORDINATES.sub("", name) for name in names]
    parts = [re.split(r"[\W_]+", name, maxsplit=1) for name in names]
    rests = [words[-1] for words in parts]
    is_prefixed = len({words[0] for words in parts}) == 1 and not label_values(rests)
    for short in [unplaced, rests] if is_prefixed else [unplaced]:
        if short != names and len(set(short)) == len(names):
            yield short


def _deciding_names(path: str, table: Numbers, naming: Naming | None) -> list[str] | None:
    """Return which of a file's lists tells its nodes, or None if it holds no names."""
    header = table.columns
    if not naming:
        return None if not header or counter_stem(header) == "" else header
    found = {tuple(naming.positions(own, path)): own for own in (*table.aliases, header) if own}
    whole = [own for positions, own in found.items() if _is_whole(positions, naming)]
    if len(whole) > 1:
        raise DataError(
            f"{path} lists its nodes in two orders: {listed(whole[0], 3)}; and "
            f"{listed(whole[1], 3)}. Keep only the list that follows its numbers."
        )
    if whole:
        return whole[0]
    by_name = naming.positions(header, path) if header else []

    def agrees(positions: Sequence[int]) -> bool:
        return all(one in (ABSENT, other) for one, other in zip(by_name, positions, strict=False))

    labels = table.labels if table.labels and not is_counter(table.labels) else []
    if (by_label := naming.positions_of_labels(labels)) and agrees(by_label):
        return labels
    stem = counter_stem(header) if header else ""
    # ROI_1 is a name after all, if it is that of another node than the first.
    counts = stem is not None and (not stem or is_placeholder(stem) or agrees(range(len(by_name))))
    return (labels or None) if counts else header


def _check_unnamed(path: str, text: str, naming: Naming) -> None:
    """Refuse position where nothing vouches for it, or where names stand that fit no column."""
    if not naming.indices and not is_counter(naming.names):
        raise DataError(
            f"{path} does not name its nodes, but {naming.origin} does. Save it with its names."
        )
    words = re.findall(r"[^\W_]+", text)
    phrases = {
        plain_name(" ".join(words[start : start + length]), NODE)
        for start in range(len(words))
        for length in range(1, _WORDS_IN_A_NAME + 1)
    }
    held = [name for name in naming.names if phrases and plain_name(name, NODE) in phrases]
    if 2 * len(held) > naming.count and not all(map(str.isdecimal, held)):
        raise DataError(
            f"{path} holds the names {listed(held, 3)}, but not one for each column of numbers. "
            "Save it with exactly one name a column; in text, part them with tabs or commas."
        )


def _rows_by_label(
    path: str, is_empty: np.ndarray, naming: Naming, starts_unassigned: bool
) -> np.ndarray | None:
    """Return each node's row if row i is label i, and otherwise None.

    Such a table ends at the largest label in the image, so later nodes are ``ABSENT``. Under
    MRtrix's ``-keep_unassigned`` it starts with label 0. The empty rows of unused labels show both.
    """
    size, labels = len(is_empty), np.array(naming.indices, dtype=int)

    def is_evident(first: int) -> bool:
        unused = np.setdiff1d(np.arange(1, size + first), labels) - first
        return len(unused) > 0 and bool(is_empty[unused].all()) and size + first - 1 in labels

    firsts = [first for first in (1, 0) if is_evident(first)]
    if not firsts and starts_unassigned and size - 1 == labels.max(initial=0):
        firsts = [0]
    # The image may have labels that the list leaves out. One row more could be any.
    if not firsts and naming.count + 1 < size == labels.max(initial=0):
        firsts = [1]
    if not firsts:
        return None
    if len(firsts) > 1 or size == naming.count:
        raise DataError(
            f"The empty rows of {path} fit the labels of {naming.origin} in two ways, so which "
            "row is which node cannot be told. Save it with the nodes' names or label values."
        )
    return np.where(labels < size + firsts[0], labels - firsts[0], ABSENT)
