"""A training set laid out for the parent search, and a bootstrap sample divided into cells."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import LANES
from bids_conn.models.bmcp.bdeu import Tables, slot_for


class Layout(NamedTuple):
    """A training set's edges of two or more colours, as columns grouped by that number."""

    #: (columns, n) int8: colours renumbered without gaps. Groups are padded to whole vectors.
    codes: np.ndarray
    #: (columns,) each column's edge, or -1 for padding, and its number of colours.
    edges: np.ndarray
    colours: np.ndarray
    #: (groups + 1,) the column at which each group starts.
    groups: np.ndarray
    #: (any, n) uint16: for each 16 columns and each colour but 0, a bit for those that have it.
    masks: np.ndarray


class Bootstrap(NamedTuple):
    """The distinct participants of a bootstrap sample, sorted into cells."""

    #: (n,) by participant: the class, and the number of times drawn.
    labels: np.ndarray
    weights: np.ndarray
    #: (n,) the participants by cell and then by class, and room to reorder them.
    rows: np.ndarray
    spare: np.ndarray
    #: (n + 1,) where each cell starts in ``rows``, and room to refine that.
    starts: np.ndarray
    spare_starts: np.ndarray
    #: (n, classes) each cell's draws from each class.
    totals: np.ndarray
    #: (2n + 1,) and (2n + 1, classes): room for the keys of merged cells, and for their totals.
    keys: np.ndarray
    merged: np.ndarray


def lay_out(colours: np.ndarray) -> Layout:
    """Arrange an (n, edges) matrix of colours for the search."""
    n = len(colours)
    seen = np.array([(colours == colour).any(axis=0) for colour in range(int(colours.max()) + 1)])
    counts, renumbered = seen.sum(axis=0), (seen.cumsum(axis=0) - 1).astype(np.int8)
    edges, codes, masks = [np.arange(0)], [np.empty((0, n), np.int8)], [np.empty((0, n), np.uint16)]
    for count in np.unique(counts[counts > 1]):
        members = np.flatnonzero(counts == count)
        edges.append(np.r_[members, np.full(-len(members) % LANES, -1)])
        group = renumbered[colours[:, edges[-1]], edges[-1]]
        has_colour = group.reshape(n, -1, 1, LANES) == np.arange(1, count, dtype=np.int8)[:, None]
        codes.append(group.T)
        masks.append(np.packbits(has_colour, bitorder="little").view(np.uint16).reshape(n, -1).T)
    columns = np.concatenate(edges)
    return Layout(
        np.ascontiguousarray(np.concatenate(codes)),
        columns,
        counts[columns],
        np.cumsum([len(group) for group in edges]),
        np.ascontiguousarray(np.concatenate(masks)),
    )


def empty_bootstrap(labels: np.ndarray) -> Bootstrap:
    """Allocate room for samples from participants of these classes."""
    n = len(labels)
    vectors = np.zeros((5, n + 1), dtype=np.int64)
    totals, merged = np.zeros((2, 2 * n + 1, max(2, int(labels.max()) + 1)), dtype=np.int64)
    keys = np.zeros(2 * n + 1, dtype=np.int64)
    return Bootstrap._make([labels.astype(np.int64), *vectors, totals, keys, merged])


@inner_kernel
def one_cell(sample: Bootstrap) -> int:
    """Put all who were drawn in one cell, and return the number of cells."""
    labels, weights, rows, _, starts, _, totals, _, _ = sample
    size = 0
    for label in range(totals.shape[1]):
        totals[0, label] = 0
        for row in range(len(labels)):
            drawn = weights[row] * (labels[row] == label)
            rows[size] = row
            size += drawn > 0
            totals[0, label] += drawn
    starts[1] = size
    return 1


@inner_kernel
def split_cells(sample: Bootstrap, cells: int, layout: Layout, column: int) -> int:
    """Divide each cell by a column's colours, and return the new number of cells."""
    labels, weights, rows, spare, starts, spare_starts, totals, _, _ = sample
    codes = layout.codes
    made = size = 0
    for cell in range(cells):
        for colour in range(layout.colours[column]):
            first = size
            for place in range(starts[cell], starts[cell + 1]):
                row = spare[size] = rows[place]
                size += codes[column, row] == colour
            if size > first:
                for label in range(totals.shape[1]):
                    totals[made, label] = 0
                for place in range(first, size):
                    totals[made, labels[spare[place]]] += weights[spare[place]]
                made += 1
                spare_starts[made] = size
    for place in range(size):
        rows[place] = spare[place]
    for cell in range(made + 1):
        starts[cell] = spare_starts[cell]
    return made


@inner_kernel
def score_cells(totals: np.ndarray, cells: int, tables: Tables, possible: int) -> int:
    """Return the scaled BDeu score of some cells' class totals, out of ``possible`` ones."""
    slot = slot_for(tables, possible)
    score = 0
    for cell in range(cells):
        for label in range(totals.shape[1]):
            score += tables.by_class[slot, totals[cell, label]]
        score -= tables.by_cell[slot, draws_in(totals, cell)[0]]
    return score


@inner_kernel
def draws_in(totals: np.ndarray, cell: int) -> tuple[int, int]:
    """Return a cell's draws, and how many of them are outside its commonest class."""
    drawn = most = 0
    for label in range(totals.shape[1]):
        drawn, most = drawn + totals[cell, label], max(most, totals[cell, label])
    return drawn, drawn - most


@inner_kernel
def score_subset(
    sample: Bootstrap, cells: int, layout: Layout, parents: np.ndarray, tables: Tables
) -> int:
    """Return the scaled score given some of the columns that made the cells; -1 is skipped.

    Cells that only the other columns tell apart meet in a hash table.
    """
    keys, merged, size, possible = sample.keys, sample.merged, 2 * cells + 1, 1
    for place in range(size):
        keys[place] = -1
        for label in range(merged.shape[1]):
            merged[place, label] = 0
    for cell in range(cells):
        row, key, possible = sample.rows[sample.starts[cell]], 0, 1
        for column in parents:
            if column >= 0:
                key += possible * layout.codes[column, row]
                possible *= layout.colours[column]
        place = (((key * 0x9E3779B1) & 0xFFFFFFFF) * size) >> 32
        while keys[place] != key and keys[place] >= 0:
            place = place + 1 if place + 1 < size else 0
        keys[place] = key
        for label in range(merged.shape[1]):
            merged[place, label] += sample.totals[cell, label]
    return score_cells(merged, size, tables, possible)
