"""The columns that may enter a solution, and the search among them for those that should.

When the lifted residual moves by d, no gradient moves by more than ``problem.length``·‖d‖
(Cauchy-Schwarz). That *drift* spares the search most columns, and proves that those outside the
working set stay out.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import LANES, bits, larger, load, lowest_bit, prefetch
from bids_conn.models.lasso.active_set import Entrants
from bids_conn.models.lasso.operators import Problem
from bids_conn.models.lasso.rows import copy, distance, multiply_rows


class WorkingSet(NamedTuple):
    """Buffers for the working set of one problem at a time."""

    columns: np.ndarray  #: (p,) uint32
    bounds: np.ndarray  #: (p,) upper bounds on their |g| at ``residual``
    residual: np.ndarray  #: (n,) lifted
    suspects: np.ndarray  #: (p,) uint32 the columns whose bound is above λ
    places: np.ndarray  #: (p,) uint32 where those are in ``columns``
    products: np.ndarray  #: (p,) theirs with the residual


@inner_kernel
def _raise_floor(working: WorkingSet, size: int, floor: float, enough: int) -> tuple[int, float]:
    """Drop the weakest columns, for as long as ``enough`` stay."""
    while size > enough:
        higher, kept = floor * 1.1, 0
        for i in range(size):
            kept += working.bounds[i] >= higher
        if kept < enough:
            break
        kept = 0
        for i in range(size):
            working.columns[kept], working.bounds[kept] = working.columns[i], working.bounds[i]
            kept += working.bounds[i] >= higher
        size, floor = kept, higher
    return size, floor


@inner_kernel
def choose_working_set(
    problem: Problem,
    residual: np.ndarray,
    products: np.ndarray,
    floor: float,
    enough: int,
    working: WorkingSet,
) -> tuple[int, float]:
    """Take the columns with |g| ≥ floor. Return their number and the floor, which may be raised.

    ``products`` holds those of all raw columns with the residual, in whole groups of 64.
    """
    size = 0
    for at in range(0, len(products), 64):
        found = 0
        for shift in range(0, 64, LANES):
            gradient = load(products, at + shift) * load(problem.scales, at + shift)
            found |= bits(larger(gradient, gradient * -1) >= np.float32(floor)) << shift
        while found:
            column = np.uint64(at + lowest_bit(found))
            working.columns[size] = column
            working.bounds[size] = abs(products[column]) * problem.scales[column]
            size += 1
            found &= found - 1
    size, floor = _raise_floor(working, np.int64(size), floor, enough)
    for i in range(size):
        for at in range(0, len(residual), LANES):
            prefetch(problem.columns, (working.columns[i], at))
    copy(residual, working.residual)
    return size, floor


@inner_kernel
def _rank_entrant(entrants: Entrants, place: int, column: int, sign: float, excess: float) -> None:
    """Insert a column into the first ``place`` entrants, which are in descending order."""
    while place > 0 and entrants.excess[place - 1] < excess:
        entrants.excess[place] = entrants.excess[place - 1]
        entrants.columns[place] = entrants.columns[place - 1]
        entrants.signs[place] = entrants.signs[place - 1]
        place -= 1
    entrants.excess[place], entrants.columns[place], entrants.signs[place] = excess, column, sign


@inner_kernel
def find_entrants(
    problem: Problem,
    residual: np.ndarray,
    working: WorkingSet,
    size: int,
    penalty: float,
    slack: float,
    entrants: Entrants,
) -> int:
    """List the columns with |g| > λ + slack, or a block of the worst. Return their number."""
    drift = problem.length * distance(working.residual, residual)
    copy(residual, working.residual)
    found = np.uint64(0)
    for i in range(size):
        working.bounds[i] += drift
        working.places[found], working.suspects[found] = i, working.columns[i]
        found += np.uint64(working.bounds[i] > penalty)
    number, waiting = np.int64(found), 0
    products = working.products
    multiply_rows(problem.columns, working.suspects, number, len(residual), residual, products)
    for i in range(number):
        column = working.suspects[i]
        gradient = abs(products[i]) * problem.scales[column]
        working.bounds[working.places[i]] = gradient
        if gradient - penalty > slack:
            sign = np.copysign(np.float32(1), products[i])
            _rank_entrant(entrants, np.int64(waiting), column, sign, gradient - penalty)
            waiting = min(waiting + 1, len(entrants.with_active))
    return waiting
