"""Limits of size. Past the upper ones a run is refused before it starts."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bids_conn.errors import DataError

MAX_PARTICIPANTS = 20_000
MAX_NODES = 2_000
MAX_PERMUTATIONS = 100_000
MAX_GROUPS = 50
MAX_TARGETS = 500
MAX_NETWORKS = 64
MAX_REPEATS = 100
#: Local efficiency takes time as the fourth power of the nodes.
MAX_GRAPH_NODES = 1_200
#: Of a model formula: its characters, its terms, the columns that one interaction joins, and the
#: columns of the design matrix.
MAX_FORMULA_LENGTH, MAX_TERMS, MAX_INTERACTION_ORDER, MAX_MODEL_COLUMNS = 2_000, 100, 4, 1_000
#: The scans of one person or family in a linear model.
MAX_CLUSTER_SIZE = 500
#: For files that are read whole: tables, matrices and regional series, after decompression.
#: Images and tractograms are streamed and have no limit.
MAX_TABLE_BYTES = 512 * 2**20
#: Room for every ordered pair of the most nodes: flattened into one line, or listed one a row.
MAX_LINE_BYTES = 128 * 2**20
MAX_TABLE_ROWS = 5_000_000
MAX_NODE_LIST_BYTES = 2 * 2**20
#: What is shared with others, a report or a saved model, describes no smaller set of people.
FEWEST_DESCRIBED = 5

#: What the program takes before it has read anything.
_PROGRAM_MEGABYTES = 250
# In the environment, it reaches workers however they are started.
_GRANTED = "BIDS_CONN_GRANTED_MEGABYTES"


@contextmanager
def reading_within(megabytes: int) -> Iterator[None]:
    """Have the readers of tables refuse a file that would take more than this memory."""
    os.environ[_GRANTED] = str(megabytes)
    try:
        yield
    finally:
        os.environ.pop(_GRANTED, None)


def memory_for_a_table() -> float:
    """Return how many bytes of memory one table may take."""
    granted = float(os.environ.get(_GRANTED, math.inf))
    return 1e6 * max(granted - _PROGRAM_MEGABYTES, granted / 4)


def check_table_memory(source: Path, size: float) -> None:
    """Refuse a table whose reading takes ``size`` bytes of memory, if the run has fewer."""
    if size > memory_for_a_table():
        raise DataError(
            f"{source} is too large to read within --mem {os.environ[_GRANTED]}. Check that it is "
            "the right file, and remove the rows and columns that are not needed, or give more."
        )


def check_node_count(count: int, source: Path | str) -> None:
    """Refuse more nodes than the limit."""
    if count > MAX_NODES:
        raise DataError(
            f"{source} has {count:,} nodes, and the limit is {MAX_NODES:,}. Use a coarser atlas."
        )
