"""Search greedily for the parents of the class, and rank edges by how often they are chosen."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel
from bids_conn.kernels.vectors import LANES, bits, load, lowest_bit
from bids_conn.models.bmcp.scores import (
    BARRED,
    MAX_CELLS,
    Bootstrap,
    Layout,
    Queue,
    Tables,
    draws_in,
    empty_bootstrap,
    empty_queue,
    empty_tables,
    one_cell,
    score_additions,
    score_cells,
    score_subset,
    split_cells,
)

#: Each parent at least doubles the possible cells.
MOST_PARENTS = MAX_CELLS.bit_length()
_LOTS = 8


@inner_kernel
def _best_column(scores: np.ndarray, lot: float) -> int:
    """Return the column with the top score; ``lot``, from 0 to 1, decides among equals."""
    best, equals, chosen = BARRED, 0, 0
    for start in range(0, len(scores), LANES):
        contenders = bits(load(scores, start) > max(best - 1, BARRED))
        while contenders:
            column = start + lowest_bit(contenders)
            contenders &= contenders - 1
            best, equals = max(best, scores[column]), equals * (scores[column] <= best)
            equals += scores[column] == best
    passed = int(lot * equals)
    while chosen < len(scores) - 1 and (scores[chosen] < best or passed > 0):
        passed -= scores[chosen] == best
        chosen += 1
    return chosen


@inner_kernel
def _any_mixed(sample: Bootstrap, cells: int) -> bool:
    mixed = False
    for cell in range(cells):
        mixed |= draws_in(sample.totals, cell)[1] > 0
    return mixed


@inner_kernel
def _add_parents(
    sample: Bootstrap,
    layout: Layout,
    tables: Tables,
    queue: Queue,
    lots: np.ndarray,
    parents: np.ndarray,
) -> tuple[int, int, int]:
    """Add the best column for as long as the score rises. Returns parents, cells and score."""
    cells, possible, count = one_cell(sample), np.int64(1), 0
    score = score_cells(sample.totals, cells, tables, possible)
    # Once the classes are apart, BDeu would still reward an edge that divides nobody.
    while possible < MAX_CELLS and _any_mixed(sample, cells):
        score_additions(sample, cells, possible, layout, tables, queue, score)
        column = _best_column(queue.scores, lots[count % len(lots)])
        if queue.scores[column] <= score:
            break
        score, parents[count], queue.handicaps[column] = queue.scores[column], column, BARRED
        count += 1
        cells = split_cells(sample, cells, layout, column)
        possible *= layout.colours[column]
    for parent in range(count):
        queue.handicaps[parents[parent]] = 0
    return count, cells, score


@inner_kernel
def _remove_parents(
    sample: Bootstrap, cells: int, layout: Layout, tables: Tables, parents: np.ndarray, score: int
) -> None:
    """Replace by -1 the parent whose removal gains most, for as long as one gains."""
    for _ in range(len(parents) - 2):  # no single edge can beat the first one chosen
        dropped = -1
        for parent in range(len(parents)):
            column, parents[parent] = parents[parent], -1
            if column >= 0:
                without = score_subset(sample, cells, layout, parents, tables)
                if without > score:
                    score, dropped = without, parent
            parents[parent] = column
        if dropped < 0:
            break
        parents[dropped] = -1


@borrowing_kernel
def find_parents(
    sample: Bootstrap,
    layout: Layout,
    tables: Tables,
    queue: Queue,
    draws: np.ndarray,
    lots: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Search in each bootstrap sample, and leave each column's score alone in ``queue.scores``.

    Parameters
    ----------
    draws : (samples, size) int64
        The participants of each bootstrap sample.
    lots : (samples, any) float64
        Uniform numbers that break ties, one a step, used in rotation.
    parents : (samples, MOST_PARENTS) int64
        Filled with -1 beforehand. Receives the columns that were chosen and kept.
    """
    weights = sample.weights
    for number in range(len(draws)):
        for row in range(len(weights)):
            weights[row] = 0
        for draw in range(draws.shape[1]):
            weights[draws[number, draw]] += 1
        count, cells, score = _add_parents(
            sample, layout, tables, queue, lots[number], parents[number]
        )
        _remove_parents(sample, cells, layout, tables, parents[number][:count], score)
    for row in range(len(weights)):
        weights[row] = 1
    score_additions(sample, one_cell(sample), np.int64(1), layout, tables, queue, np.int64(BARRED))


class Ranking(NamedTuple):
    """The outcome of the search on one training set."""

    #: (edges,) the share of bootstrap samples in which each edge was a parent.
    frequencies: np.ndarray
    #: The edges of two or more colours, best first.
    order: np.ndarray


def rank_edges(
    layout: Layout,
    edges: int,
    labels: np.ndarray,
    bootstraps: int,
    rng: np.random.Generator,
) -> Ranking:
    """Search in samples that draw equally many from each class.

    Edges of equal frequency are ranked by their BDeu score as the only parent on the whole
    training set, and then by lot.
    """
    columns = np.flatnonzero(layout.edges >= 0)
    if not len(columns):
        return Ranking(np.zeros(edges), columns)
    classes = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    shape = (bootstraps, len(labels) // len(classes))
    draws = np.hstack([rows[rng.integers(len(rows), size=shape)] for rows in classes])
    lots = rng.random((bootstraps, _LOTS))
    queue, parents = empty_queue(layout), np.full((bootstraps, MOST_PARENTS), -1)
    sample, tables = empty_bootstrap(labels), empty_tables(len(labels), len(classes))
    find_parents(sample, layout, tables, queue, draws, lots, parents)
    selections = np.bincount(layout.edges[parents[parents >= 0]], minlength=edges)
    columns = rng.permutation(columns)
    merit = (selections[layout.edges[columns]] << 32) + queue.scores[columns]
    return Ranking(
        selections / bootstraps, layout.edges[columns[np.argsort(-merit, kind="stable")]]
    )
