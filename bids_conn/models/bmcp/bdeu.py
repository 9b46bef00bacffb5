"""Tables of the BDeu score of the class given its parents.

The parents' colours divide a sample into cells. With q possible cells and an equivalent sample
size of 1, a cell that holds a and b members of the two classes adds

    R(1/2q, a) + R(1/2q, b) - R(1/q, a + b),   where R(α, m) = ln Γ(α + m) - ln Γ(α),

so an empty cell adds nothing. With K classes each has a term R(1/Kq, ·).
Scores are kept as scaled integers: their sums do not depend on the
order of the terms, and equally good edges tie exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel

#: Parents are added only while q stays below this.
MAX_CELLS = 2**40
#: Cells with fewer than this many of each class are scored by one look-up.
SIDE = 72
_SLOTS = 509
_PROBES = 4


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
