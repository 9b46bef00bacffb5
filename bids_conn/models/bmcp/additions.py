"""Score every edge as the next parent of the class.

Sixteen edges with the same number of colours go through the current cells together. No edge can
do better in a cell than to part its classes, which bounds what the remaining cells can add.
Cells that hold several classes come first, since they tell edges apart most; the sixteen are given
up once none can reach the best score so far.
"""

from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vector_maths import look_up, mask_of
from bids_conn.kernels.vectors import LANES, aligned_zeros, bits, filled, load, store, where
from bids_conn.models.bmcp.bdeu import Tables, slot_for
from bids_conn.models.bmcp.cells import Bootstrap, Layout, draws_in

#: Lower than any score, and still in range when one is added to it.
BARRED = -(2**30)
_HALF = 16  # bits for each class's count in a large cell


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
