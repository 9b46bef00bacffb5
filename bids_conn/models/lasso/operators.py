"""Exact active-set steps of one lasso problem, and the float32 products that they need.

Rows and vectors are padded with zeros to whole SIMD vectors. ``chosen`` holds valid row numbers,
and outputs have room, up to the next multiple of four past ``count``.

With Gram matrix G and gradient g = Z'r/m, a solution has g = λ·sign(β) on its active columns and
|g| ≤ λ elsewhere. Each step keeps the first condition while it mends a breach of the second, as in
the dual method of Goldfarb and Idnani (1983). A column that depends on the active ones needs no
special case: its step ends when one of them reaches zero and leaves.

The inverse of the active Gram matrix is kept as T'T. The square factor T has the square root of
its condition number, which is what allows float32. All vectors are zero past the active count.

No standardised or adjusted column is ever stored. With x a raw column, s its scale, A the
adjustment for confounds and C the centring on the problem's m members (zero elsewhere), the column
is z = sCAx. So z'v/m = s·x'(A'Cv/m): a vector v is *lifted* once, and then meets raw columns.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import LANES, bits, floats, load, store, store_totals, total

#: Added to the diagonal of the factored matrix, to keep it definite. It damps steps and does not
#: move the solution, which is judged by the true gradient.
DAMPING = np.float32(1e-6)


@inner_kernel
def dot(left: np.ndarray, right: np.ndarray, width: int) -> float:
    """Return the inner product of the first ``width`` entries."""
    sums = floats(0)
    for at in range(0, width, LANES):
        sums += load(left, at) * load(right, at)
    return total(sums)


@inner_kernel
def multiply_rows(
    rows: np.ndarray, chosen: np.ndarray, count: int, width: int, by: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out[i] = rows[chosen[i]] @ by`` for i below ``count``; pad with zeros to four."""
    for i in range(0, count, 4):
        a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
        sum_a = sum_b = sum_c = sum_d = floats(0)
        for at in range(0, width, LANES):
            part = load(by, at)
            sum_a += load(rows, (a, at)) * part
            sum_b += load(rows, (b, at)) * part
            sum_c += load(rows, (c, at)) * part
            sum_d += load(rows, (d, at)) * part
        store_totals(out, i, sum_a, sum_b, sum_c, sum_d)
    store(out, count, 0)


@inner_kernel
def multiply_block(
    rows: np.ndarray, chosen: np.ndarray, count: int, by: np.ndarray, number: int, out: np.ndarray
) -> None:
    """Set ``out[j, i] = rows[chosen[i]] @ by[j]`` for j below ``number``, rounded up to even."""
    for i in range(0, count, 4):
        a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
        for j in range(0, number, 2):
            a0 = b0 = c0 = d0 = a1 = b1 = c1 = d1 = floats(0)
            for at in range(0, by.shape[1], LANES):
                first, second = load(by, (j, at)), load(by, (j + 1, at))
                part = load(rows, (a, at))
                a0, a1 = a0 + part * first, a1 + part * second
                part = load(rows, (b, at))
                b0, b1 = b0 + part * first, b1 + part * second
                part = load(rows, (c, at))
                c0, c1 = c0 + part * first, c1 + part * second
                part = load(rows, (d, at))
                d0, d1 = d0 + part * first, d1 + part * second
            store_totals(out, (j, i), a0, b0, c0, d0)
            store_totals(out, (j + 1, i), a1, b1, c1, d1)


@inner_kernel
def subtract_rows(
    rows: np.ndarray, chosen: np.ndarray, count: int, width: int, by: np.ndarray, out: np.ndarray
) -> None:
    """Subtract ``by[i] * rows[chosen[i]]`` from ``out``. ``by`` is zero from ``count`` on."""
    for i in range(0, count, 4):
        a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
        by_a, by_b, by_c, by_d = by[i], by[i + 1], by[i + 2], by[i + 3]
        for at in range(0, width, LANES):
            first = load(rows, (a, at)) * by_a + load(rows, (b, at)) * by_b
            second = load(rows, (c, at)) * by_c + load(rows, (d, at)) * by_d
            store(out, at, load(out, at) - (first + second))


@inner_kernel
def clear(vector: np.ndarray, width: int) -> None:
    """Set the first ``width`` entries to zero."""
    for at in range(0, width, LANES):
        store(vector, at, 0)


@inner_kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy a whole vector."""
    for at in range(0, len(source), LANES):
        store(target, at, load(source, at))


@inner_kernel
def distance(left: np.ndarray, right: np.ndarray) -> float:
    """Return the Euclidean distance between two whole vectors."""
    squares = floats(0)
    for at in range(0, len(left), LANES):
        difference = load(left, at) - load(right, at)
        squares += difference * difference
    return np.sqrt(total(squares))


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
def _newton_direction(factor: np.ndarray, count: int, vector: np.ndarray, scratch: Scratch) -> None:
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
def solve_active_set(active: ActiveSet, count: int, shortfall: np.ndarray, scratch: Scratch) -> int:
    """Bring ``shortfall``, λ − |g| of the active columns, to zero. Return the new count."""
    while True:
        _newton_direction(active.factor, count, shortfall, scratch)
        step, blocker = _move(active.sizes, count, scratch.direction, np.float32(1))
        if blocker < 0:
            return count
        for at in range(0, count, LANES):
            store(shortfall, at, load(shortfall, at) * (1 - step))
        _remove(active, count, blocker, scratch)
        count -= 1
        _fill_gap(shortfall, blocker, count)


@inner_kernel
def _add_entrant(
    active: ActiveSet, count: int, entrants: Entrants, waiting: int, which: int, scratch: Scratch
) -> int:
    """Grow one entrant until its excess is gone, and return the new count.

    Active columns that reach zero on the way leave. The other entrants are kept up to date.
    """
    gram, among, excess = entrants.with_active, entrants.with_entrants, entrants.excess
    direction, change = scratch.direction, scratch.change
    size = np.float32(0)
    while True:
        _newton_direction(active.factor, count, gram[which], scratch)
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
def add_entrants(
    active: ActiveSet, count: int, entrants: Entrants, waiting: int, slack: float, scratch: Scratch
) -> int:
    """Add the worst entrant until none has an excess above ``slack``. Return the new count."""
    while count < len(active.sizes) - LANES:
        which, worst = -1, slack
        for entrant in range(waiting):
            if entrants.excess[entrant] > worst:
                which, worst = entrant, entrants.excess[entrant]
        if which < 0:
            break
        count = _add_entrant(active, count, entrants, waiting, np.int64(which), scratch)
    return count


class Problem(NamedTuple):
    """One lasso problem. Vectors over participants are padded with zeros."""

    columns: np.ndarray  #: (p, n) raw columns
    scales: np.ndarray  #: (p,) s, or 0 for a constant column
    length: np.float32  #: ‖sAx‖ over the training set: the square root of its size
    basis: np.ndarray  #: (q, n) orthonormal confounds, zero outside the training set
    extension: np.ndarray  #: (q, n) the same for everyone: A = I − extension'·basis
    rank: int  #: how many of those rows are in use
    shares: np.ndarray  #: (n,) 1/m for members, else 0
    targets: np.ndarray  #: (n,) ±1, or a score of unit variance


class Workspace(NamedTuple):
    """Buffers that all problems use in turn."""

    errors: np.ndarray  #: (n,) y − ŷ, for everyone
    residual: np.ndarray  #: (n,) the errors, lifted
    lifted: np.ndarray  #: (block, n) the entrants, lifted
    per_slot: np.ndarray  #: (slots,)
    loadings: np.ndarray  #: (q,)
    counting: np.ndarray  #: 0, 1, 2, ... as uint32


@inner_kernel
def _project(problem: Problem, back: np.ndarray, vector: np.ndarray, space: Workspace) -> None:
    """Apply A to a vector if ``back`` is the extension, and A' if it is the basis."""
    multiply_rows(problem.basis, space.counting, problem.rank, len(vector), vector, space.loadings)
    subtract_rows(back, space.counting, problem.rank, len(vector), space.loadings, vector)


@inner_kernel
def _lift(problem: Problem, vector: np.ndarray, lifted: np.ndarray, space: Workspace) -> None:
    """Subtract the members' mean in place, and write A'C·vector/m to ``lifted``."""
    mean = dot(vector, problem.shares, len(vector))
    for at in range(0, len(vector), LANES):
        centred = load(vector, at) - mean
        store(vector, at, centred)
        store(lifted, at, centred * load(problem.shares, at))
    if problem.rank:
        _project(problem, problem.basis, lifted, space)


@inner_kernel
def update_residual(problem: Problem, active: ActiveSet, count: int, space: Workspace) -> None:
    """Compute the errors and the residual afresh, so that rounding never builds up."""
    errors, weights, n = space.errors, space.per_slot, len(space.errors)
    for slot in range(count):
        scale = active.signs[slot] * problem.scales[active.columns[slot]]
        weights[slot] = active.sizes[slot] * scale
    store(weights, count, 0)
    clear(errors, n)
    subtract_rows(problem.columns, active.columns, count, n, weights, errors)
    if problem.rank:
        _project(problem, problem.extension, errors, space)
    for at in range(0, n, LANES):
        store(errors, at, load(errors, at) + load(problem.targets, at))
    _lift(problem, errors, space.residual, space)


@inner_kernel
def measure_shortfall(
    problem: Problem, active: ActiveSet, count: int, penalty: float, space: Workspace
) -> np.float32:
    """Put λ − |g| of the active columns in ``per_slot``, and return the largest in size."""
    shortfall, residual = space.per_slot, space.residual
    multiply_rows(problem.columns, active.columns, count, len(residual), residual, shortfall)
    worst = np.float32(0)
    for slot in range(count):
        scale = active.signs[slot] * problem.scales[active.columns[slot]]
        shortfall[slot] = penalty - shortfall[slot] * scale
        worst = max(worst, abs(shortfall[slot]))
    return worst


@inner_kernel
def fill_gram_entries(
    problem: Problem,
    active: ActiveSet,
    count: int,
    entrants: Entrants,
    waiting: int,
    space: Workspace,
) -> None:
    """Compute the entrants' Gram entries with the active columns and with each other."""
    for entrant in range(waiting):
        column, vector = entrants.columns[entrant], space.lifted[entrant]
        scale = entrants.signs[entrant] * problem.scales[column]
        for at in range(0, len(vector), LANES):
            store(vector, at, load(problem.columns, (column, at)) * scale)
        if problem.rank:
            _project(problem, problem.extension, vector, space)
        _lift(problem, vector, vector, space)
    for columns, signs, number, gram in (
        (active.columns, active.signs, count, entrants.with_active),
        (entrants.columns, entrants.signs, waiting, entrants.with_entrants),
    ):
        multiply_block(problem.columns, columns, number, space.lifted, waiting, gram)
        for i in range(number):
            space.per_slot[i] = signs[i] * problem.scales[columns[i]]
        store(space.per_slot, number, 0)
        for entrant in range(waiting):
            for at in range(0, number, LANES):
                store(gram, (entrant, at), load(gram, (entrant, at)) * load(space.per_slot, at))
