"""The BDeu score of every edge as the next parent of the class, in a bootstrap sample.

The parents' colours divide a sample into cells. With q possible cells and an equivalent sample
size of 1, a cell that holds a and b members of the two classes adds

    R(1/2q, a) + R(1/2q, b) - R(1/q, a + b),   where R(α, m) = ln Γ(α + m) - ln Γ(α),

so an empty cell adds nothing. With K classes each has a term R(1/Kq, ·).
Scores are kept as scaled integers: their sums do not depend on the
order of the terms, and equally good edges tie exactly.

Sixteen edges with the same number of colours go through the current cells together. No edge can
do better in a cell than to part its classes, which bounds what the remaining cells can add.
Cells that hold several classes come first, since they tell edges apart most; the sixteen are given
up once none can reach the best score so far.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import (
    LANES,
    aligned_zeros,
    bits,
    filled,
    load,
    look_up,
    mask_of,
    store,
    where,
)

#: Parents are added only while q stays below this.
MAX_CELLS = 2**40
#: Cells with fewer than this many of each class are scored by one look-up.
SIDE = 72
_SLOTS = 509
_PROBES = 4
#: Lower than any score, and still in range when one is added to it.
BARRED = -(2**30)
_HALF = 16  # bits for each class's count in a large cell


class Tables(NamedTuple):
    """The terms for recently used values of q, in a hash table."""

    #: Integer units in one unit of log probability.
    scale: float
    classes: int
    #: (slots,) the q that each slot holds.
    held: np.ndarray
    #: (slots, size + 1) int32: R(1/Kq, m) and R(1/q, m).
    by_class: np.ndarray
    by_cell: np.ndarray
    #: (slots, side, side) int32: a whole cell's term. The side is 0 unless there are two classes.
    small: np.ndarray


def empty_tables(size: int, classes: int = 2) -> Tables:
    """Allocate tables for samples of up to ``size`` draws."""
    worst = size * (math.log(classes * MAX_CELLS) + 2 * math.log(size + 1))
    side = min(size // 2 + 1, SIDE) if classes == 2 else 0
    return Tables(
        2**30 / worst,
        classes,
        np.zeros(_SLOTS, dtype=np.int64),
        np.empty((_SLOTS, size + 1), dtype=np.int32),
        np.empty((_SLOTS, size + 1), dtype=np.int32),
        np.empty((_SLOTS, side, side), dtype=np.int32),
    )


@inner_kernel
def slot_for(tables: Tables, cells: int) -> int:
    """Return the slot that holds the terms for q = ``cells``, until the next call."""
    scale, classes, held, by_class, by_cell, small = tables
    slot = cells % _SLOTS
    for _ in range(_PROBES):
        if held[slot] != cells and held[slot] != 0:
            slot = (slot + 1) % _SLOTS
    if held[slot] != cells:
        held[slot] = cells
        class_term = cell_term = 0.0
        for m in range(by_class.shape[1]):
            by_class[slot, m], by_cell[slot, m] = round(class_term), round(cell_term)
            class_term += scale * math.log(m + 1 / classes / cells)
            cell_term += scale * math.log(m + 1.0 / cells)
        side = small.shape[1]
        for a in range(side):
            for b in range(side):
                small[slot, a, b] = by_class[slot, a] + by_class[slot, b] - by_cell[slot, a + b]
    return slot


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


class Queue(NamedTuple):
    """The cells of two or more participants in the order of scoring, and the edges' scores."""

    #: (n,) each one's cell, and its end in ``rows``.
    cells: np.ndarray
    ends: np.ndarray
    #: (n,) int32: the participants, and what each adds to a count that packs both classes.
    rows: np.ndarray
    steps: np.ndarray
    #: (n,) int32: each cell's packed count, and the most that the cells after it can add.
    counts: np.ndarray
    bounds: np.ndarray
    #: (columns,) int32: 0 or ``BARRED``, and the score with the column added.
    handicaps: np.ndarray
    scores: np.ndarray
    #: (colours, LANES) int32: room for a cell's draws of each colour.
    by_colour: np.ndarray


def empty_queue(layout: Layout) -> Queue:
    """Allocate the queue for a training set."""
    columns, n = layout.codes.shape
    handicaps, scores = aligned_zeros(2, columns, dtype=np.int32)
    handicaps[layout.edges < 0] = BARRED
    by_colour = aligned_zeros(int(layout.colours.max()), LANES, dtype=np.int32)
    return Queue._make(
        [*np.zeros((2, n), np.int64), *np.zeros((4, n), np.int32), handicaps, scores, by_colour]
    )


@inner_kernel
def _queue_cells(sample: Bootstrap, cells: int, side: int, queue: Queue) -> int:
    """Fill the queue, and return its length. One participant cannot be divided, so is left out."""
    labels, weights, rows, priorities, starts, _, totals, _, _ = sample
    length = 0
    for cell in range(cells):
        size = starts[cell + 1] - starts[cell]
        if size > 1:
            priority = (draws_in(totals, cell)[1] << _HALF) + size
            place = length
            while place > 0 and priorities[place - 1] < priority:
                priorities[place] = priorities[place - 1]
                queue.cells[place] = queue.cells[place - 1]
                place -= 1
            priorities[place], queue.cells[place] = priority, cell
            length += 1
    end = 0
    for place in range(length):
        cell = queue.cells[place]
        unit = side if _is_small(totals, cell, side) else 1 << _HALF
        for member in range(starts[cell], starts[cell + 1]):
            row = queue.rows[end] = rows[member]
            queue.steps[end] = weights[row] * (1 if labels[row] else unit)
            end += 1
        queue.ends[place], queue.counts[place] = end, totals[cell, 0] * unit + totals[cell, 1]
    return length


@inner_kernel
def _set_bounds(
    sample: Bootstrap, cells: int, length: int, tables: Tables, slot: int, queue: Queue
) -> int:
    """Set the bounds for one table of terms, and return the score of the cells not queued."""
    by_class, by_cell, totals = tables.by_class, tables.by_cell, sample.totals
    bound = fixed = 0
    for place in range(length - 1, -1, -1):
        queue.bounds[place] = bound
        for drawn in totals[queue.cells[place]]:
            bound += by_class[slot, drawn] - by_cell[slot, drawn]
    for cell in range(cells):
        if sample.starts[cell + 1] - sample.starts[cell] == 1:
            drawn = draws_in(totals, cell)[0]
            fixed += by_class[slot, drawn] - by_cell[slot, drawn]
    return fixed


@inner_kernel
def _terms(
    counts: Any, is_small: bool, small: np.ndarray, by_class: np.ndarray, by_cell: np.ndarray
) -> Any:
    if is_small:
        return look_up(small, counts)
    a, b = counts >> _HALF, counts & ((1 << _HALF) - 1)
    return look_up(by_class, a) + look_up(by_class, b) - look_up(by_cell, a + b)


@inner_kernel
def _terms_of_classes(
    sample: Bootstrap,
    cell: int,
    masks: np.ndarray,
    by_class: np.ndarray,
    by_cell: np.ndarray,
    by_colour: np.ndarray,
) -> Any:
    """Return what a cell adds where there are too many classes to pack their counts."""
    labels, weights, rows = sample.labels, sample.weights, sample.rows
    score, last = filled(np.int32(0)), len(masks)
    for colour in range(last + 1):
        store(by_colour, (colour, 0), 0)
    start = stop = sample.starts[cell]
    while start < sample.starts[cell + 1]:
        label = labels[rows[start]]
        while stop < sample.starts[cell + 1] and labels[rows[stop]] == label:
            stop += 1
        rest = filled(np.int32(sample.totals[cell, label]))
        for colour in range(last):
            count = filled(np.int32(0))
            for row in rows[start:stop]:
                count = where(mask_of(masks[colour, np.uint64(row)]), count + weights[row], count)
            score, rest = score + look_up(by_class, count), rest - count
            store(by_colour, (colour, 0), load(by_colour, (colour, 0)) + count)
        score += look_up(by_class, rest)
        store(by_colour, (last, 0), load(by_colour, (last, 0)) + rest)
        start = stop
    for colour in range(last + 1):
        score = score - look_up(by_cell, load(by_colour, (colour, 0)))
    return score


@inner_kernel
def score_additions(
    sample: Bootstrap,
    cells: int,
    possible: int,
    layout: Layout,
    tables: Tables,
    queue: Queue,
    floor: int,
) -> None:
    """Set ``queue.scores``, for a sample in ``cells`` cells out of ``possible``.

    A column that is below ``floor`` or below another may get ``BARRED``, unless the floor is that.
    """
    _, ends, rows, steps, counts, bounds, handicaps, scores, by_colour = queue
    length = _queue_cells(sample, cells, tables.small.shape[1], queue)
    masks, mask_row, best = layout.masks, 0, floor
    for group in range(len(layout.groups) - 1):
        colours = layout.colours[layout.groups[group]]
        slot = slot_for(tables, possible * colours)
        small, by_class, by_cell = tables.small[slot], tables.by_class[slot], tables.by_cell[slot]
        fixed = _set_bounds(sample, cells, length, tables, slot, queue)
        for column in range(layout.groups[group], layout.groups[group + 1], LANES):
            score, start = load(handicaps, column) + fixed, 0
            for place in range(length):
                if tables.classes > 2:
                    own, cell = masks[mask_row : mask_row + colours - 1], queue.cells[place]
                    score += _terms_of_classes(sample, cell, own, by_class, by_cell, by_colour)
                else:
                    rest = filled(counts[place])
                    is_small = _is_small(sample.totals, queue.cells[place], len(small))
                    for colour in range(mask_row, mask_row + colours - 1):
                        count = filled(np.int32(0))
                        for member in range(np.uint64(start), np.uint64(ends[place])):
                            has_colour = mask_of(masks[np.uint64(colour), np.uint32(rows[member])])
                            count = where(has_colour, count + steps[member], count)
                        score += _terms(count, is_small, small, by_class, by_cell)
                        rest = rest - count
                    score += _terms(rest, is_small, small, by_class, by_cell)
                start = ends[place]
                if not bits(score >= best - bounds[place]):
                    score = filled(np.int32(BARRED))
                    break
            store(scores, column, score)
            mask_row += colours - 1
            if floor > BARRED and bits(score > best):
                for lane in range(column, column + LANES):
                    best = max(best, scores[lane])


@inner_kernel
def _is_small(totals: np.ndarray, cell: int, side: int) -> bool:
    return max(totals[cell, 0], totals[cell, 1]) < side
