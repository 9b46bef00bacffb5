"""What a few files of an import settle for all: its nodes, and which way its series lie."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.imports import axes
from bids_conn.io.imports.counters import counter_stem
from bids_conn.io.imports.edge_lists import EdgeList
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.io.matching import NODE, plain_name
from bids_conn.io.tables.numeric import Numbers

_FILES_SAMPLED = 5

Sample = Mapping[Source, Numbers]


def spread(sources: Sequence[Source]) -> Iterator[Source]:
    """Yield a few sources from all over a list."""
    return iter(sources[:: max(1, len(sources) // _FILES_SAMPLED)])


def read_sample(sources: Iterator[Source], read: Callable[[Source], Numbers]) -> Sample:
    """Read scans until most have the same nodes. A choice that they leave open is raised."""
    tables: dict[Source, Numbers] = {}
    for source in sources:
        # A bad file's own job reports it.
        with suppress(DataError, MissingInputError):
            tables[source] = read(source)
        if max(Counter(map(_nodes_of, tables.values())).values(), default=0) > _FILES_SAMPLED // 2:
            break
    return tables


def usual_table(sample: Sample) -> Numbers:
    """Return the first table with the nodes that most have, so that an odd file fails alone."""
    usual = Counter(map(_nodes_of, sample.values())).most_common(1)[0][0]
    return next(table for table in sample.values() if _nodes_of(table) == usual)


def own_naming(table: Numbers) -> Naming:
    """Return the nodes of an import's usual table, which count from 1 unless it names them."""
    count, origin = table.values.shape[1], "the usual file of this import"
    if table.columns and (counter_stem(table.columns) != "" or isinstance(table, EdgeList)):
        return Naming(count, origin, tuple(table.columns))
    names = tuple(str(number + 1) for number in range(count))
    return Naming(count, origin, names, codes=tuple(int(float(n)) for n in table.columns or ()))


def lists_every_pair(sample: Sample, kind: str) -> bool:
    """Tell whether an import's edge lists are complete, so that a pair left out is not 0.

    Lists of streamlines may hold every pair by chance, so theirs must also show a zero.
    """
    lists = (table for table in sample.values() if isinstance(table, EdgeList))
    return any(not t.unlisted and (kind == "correlation" or t.lists_unconnected) for t in lists)


def has_time_across(sample: Sample, naming: Naming | None) -> bool:
    """Tell whether most series have a row for each node."""
    return 2 * sum(axes.has_time_across(table, naming) for table in sample.values()) > len(sample)


def check_time_axis(sample: Sample, naming: Naming | None) -> None:
    """Refuse series whose rows may be the nodes, where the count of nodes does not tell."""
    doubtful = [
        source
        for source, table in sample.items()
        if (not naming or len(table.values) == table.values.shape[1] == naming.count)
        and axes.looks_transposed(table)
    ]
    if 2 * len(doubtful) > len(sample):
        rows, columns = sample[doubtful[0]].values.shape
        remedy = (
            "Save the nodes' names in the files" if rows == columns else "Give --nodes or --atlas"
        )
        raise DataError(
            f"{doubtful[0]} has {rows} rows and {columns} columns, and its rows may be the nodes. "
            f"{remedy}, to tell which they are."
        )


def _nodes_of(table: Numbers) -> tuple[int, frozenset[str]]:
    return table.values.shape[1], frozenset(plain_name(name, NODE) for name in table.columns or ())
