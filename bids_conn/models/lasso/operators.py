"""Residuals, gradients and Gram entries of one lasso problem, from raw columns.

No standardised or adjusted column is ever stored. With x a raw column, s its scale, A the
adjustment for confounds and C the centring on the problem's m members (zero elsewhere), the column
is z = sCAx. So z'v/m = s·x'(A'Cv/m): a vector v is *lifted* once, and then meets raw columns.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import LANES, load, store
from bids_conn.models.lasso.active_set import ActiveSet, Entrants
from bids_conn.models.lasso.rows import clear, dot, multiply_block, multiply_rows, subtract_rows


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
