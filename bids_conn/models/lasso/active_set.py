"""Exact steps of an active-set method for the lasso.

With Gram matrix G and gradient g = Z'r/m, a solution has g = λ·sign(β) on its active columns and
|g| ≤ λ elsewhere. Each step keeps the first condition while it mends a breach of the second, as in
the dual method of Goldfarb and Idnani (1983). A column that depends on the active ones needs no
special case: its step ends when one of them reaches zero and leaves.

The inverse of the active Gram matrix is kept as T'T. The square factor T has the square root of
its condition number, which is what allows float32. All vectors are zero past the active count.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import LANES, bits, load, store
from bids_conn.models.lasso.rows import clear, dot, multiply_rows, subtract_rows

#: Added to the diagonal of the factored matrix, to keep it definite. It damps steps and does not
#: move the solution, which is judged by the true gradient.
DAMPING = np.float32(1e-6)


class ActiveSet(NamedTuple):
    """The non-zero part of one solution, in slots."""

    columns: np.ndarray  #: (slots,) uint32
    signs: np.ndarray  #: (slots,) ±1
    sizes: np.ndarray  #: (slots,) |β|
    factor: np.ndarray  #: (slots, slots) T, for columns that are multiplied by their signs


class Entrants(NamedTuple):
    """A block of columns that breach |g| ≤ λ, each multiplied by the sign of its gradient."""

    columns: np.ndarray  #: (block,) uint32
    signs: np.ndarray  #: (block,) ±1
    excess: np.ndarray  #: (block,) |g| − λ
    with_active: np.ndarray  #: (block, slots) Gram entries
    with_entrants: np.ndarray  #: (block, block) Gram entries


class Scratch(NamedTuple):
    """Vectors that hold nothing between steps."""

    counting: np.ndarray  #: 0, 1, 2, ... as uint32
    halfway: np.ndarray
    direction: np.ndarray
    change: np.ndarray


@inner_kernel
def _aim(factor: np.ndarray, count: int, vector: np.ndarray, scratch: Scratch) -> None:
    """Set ``halfway`` to T·vector and ``direction`` to −T'T·vector."""
    multiply_rows(factor, scratch.counting, count, count, vector, scratch.halfway)
    clear(scratch.direction, count + 1)
    subtract_rows(factor, scratch.counting, count, count, scratch.halfway, scratch.direction)


@inner_kernel
def _move(
    sizes: np.ndarray, count: int, direction: np.ndarray, step: np.float32
) -> tuple[np.float32, int]:
    """Step along a direction, but not past zero. Return the step and the slot in the way or -1."""
    blocker = -1
    for at in range(0, count, LANES):
        if bits(load(direction, at) * step + load(sizes, at) < 0):
            for slot in range(at, min(at + LANES, count)):
                if sizes[slot] + step * direction[slot] < 0 and direction[slot] < 0:
                    step = max(-sizes[slot] / direction[slot], np.float32(0))
                    blocker = slot
    for at in range(0, count, LANES):
        store(sizes, at, load(direction, at) * step + load(sizes, at))
    return step, blocker


@inner_kernel
def _fill_gap(vector: np.ndarray, slot: int, last: int) -> None:
    vector[slot] = vector[last]
    vector[last] = 0


@inner_kernel
def _remove(active: ActiveSet, count: int, slot: int, scratch: Scratch) -> None:
    """Drop a slot: reflect T so that only its last row involves the slot, and drop that row."""
    factor, normal, image, last = active.factor, scratch.halfway, scratch.direction, count - 1
    for row in range(count):
        normal[row] = factor[row, slot]
    store(normal, count, 0)
    length = np.copysign(np.sqrt(dot(normal, normal, count)), normal[last])
    normal[last] += length
    clear(image, count)
    subtract_rows(factor, scratch.counting, count, count, normal, image)
    scale = np.float32(1) / (length * normal[last])
    for row in range(last):
        weight = normal[row] * scale
        moved = factor[row, last] + weight * image[last]
        for at in range(0, count, LANES):
            store(factor, (row, at), load(image, at) * weight + load(factor, (row, at)))
        factor[row, slot] = moved
        factor[row, last] = 0
    active.columns[slot] = active.columns[last]
    _fill_gap(active.signs, slot, last)
    _fill_gap(active.sizes, slot, last)


@inner_kernel
def _append_row(factor: np.ndarray, count: int, direction: np.ndarray, curvature: float) -> None:
    """Extend T by the new column's part outside the span of the active ones, normalised."""
    if count % LANES == 0:
        for row in range(count):
            store(factor, (row, count), 0)
    scale = np.float32(1) / np.sqrt(curvature)
    for at in range(0, count + 1, LANES):
        store(factor, (count, at), load(direction, at) * scale)
    factor[count, count] = scale


@inner_kernel
def settle(active: ActiveSet, count: int, shortfall: np.ndarray, scratch: Scratch) -> int:
    """Bring ``shortfall``, λ − |g| of the active columns, to zero. Return the new count."""
    while True:
        _aim(active.factor, count, shortfall, scratch)
        step, blocker = _move(active.sizes, count, scratch.direction, np.float32(1))
        if blocker < 0:
            return count
        for at in range(0, count, LANES):
            store(shortfall, at, load(shortfall, at) * (1 - step))
        _remove(active, count, blocker, scratch)
        count -= 1
        _fill_gap(shortfall, blocker, count)


@inner_kernel
def _admit(
    active: ActiveSet, count: int, entrants: Entrants, waiting: int, which: int, scratch: Scratch
) -> int:
    """Grow one entrant until its excess is gone, and return the new count.

    Active columns that reach zero on the way leave. The other entrants are kept up to date.
    """
    gram, among, excess = entrants.with_active, entrants.with_entrants, entrants.excess
    direction, change = scratch.direction, scratch.change
    size = np.float32(0)
    while True:
        _aim(active.factor, count, gram[which], scratch)
        curvature = max(
            among[which, which] + DAMPING - dot(scratch.halfway, scratch.halfway, count),
            DAMPING + DAMPING * dot(direction, direction, count),
        )
        remaining = excess[which]
        step, blocker = _move(active.sizes, count, direction, remaining / curvature)
        size += step
        multiply_rows(gram, scratch.counting, waiting, count, direction, change)
        for at in range(0, waiting, LANES):
            slope = load(change, at) + load(among, (which, at))
            store(excess, at, load(excess, at) - slope * step)
        excess[which] = max(remaining - step * curvature, np.float32(0))
        if blocker < 0:
            break
        _remove(active, count, blocker, scratch)
        count -= 1
        for other in range(waiting):
            gram[other, blocker] = gram[other, count]
    _append_row(active.factor, count, direction, curvature)
    active.columns[count] = entrants.columns[which]
    active.signs[count] = entrants.signs[which]
    active.sizes[count] = size
    for other in range(waiting):
        gram[other, count] = among[which, other]
    excess[which] = -np.inf
    return count + 1


@inner_kernel
def admit_all(
    active: ActiveSet, count: int, entrants: Entrants, waiting: int, slack: float, scratch: Scratch
) -> int:
    """Admit the worst entrant until none has an excess above ``slack``. Return the new count."""
    while count < len(active.sizes) - LANES:
        which, worst = -1, slack
        for entrant in range(waiting):
            if entrants.excess[entrant] > worst:
                which, worst = entrant, entrants.excess[entrant]
        if which < 0:
            break
        count = _admit(active, count, entrants, waiting, np.int64(which), scratch)
    return count
