"""Advance lasso paths within a working set, as far as one gradient over all columns allows.

When the lifted residual moves by d, no gradient moves by more than ``problem.length``·‖d‖
(Cauchy-Schwarz). That *drift* spares the search most columns, and proves that those outside the
working set stay out.

The columns whose gradient is at least some floor form the working set. A solution on it is optimal
for all columns if floor + drift ≤ λ. Otherwise the path waits for a new gradient. So one gradient
usually serves twice: it proves the solution for one λ, and leads close to that for the next.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel
from bids_conn.kernels.vectors import (
    LANES,
    bits,
    floats,
    load,
    lowest_bit,
    prefetch,
    store,
    total,
    where,
)
from bids_conn.models.lasso.operators import (
    ActiveSet,
    Entrants,
    Problem,
    Scratch,
    Workspace,
    add_entrants,
    copy,
    distance,
    fill_gram_entries,
    measure_shortfall,
    multiply_rows,
    solve_active_set,
    update_residual,
)
from bids_conn.models.lasso.problems import WORD, TrainingSets
from bids_conn.models.lasso.screening import GROUP, Rounded, Screen, add_residual, bound_gradients

#: How far a gradient may be from its optimal value, for y and columns of unit variance.
TOLERANCE = 2e-6
#: The floor as a share of λ. A lower one costs memory traffic, a higher one more gradients.
_FLOOR = 0.8
_RAISE = 1.1
#: A path that needs more passes is given up. Real ones take well under a hundred.
MOST_PASSES = 5000


class WorkingSet(NamedTuple):
    """Buffers for the working set of one problem at a time."""

    columns: np.ndarray  #: (p,) uint32
    bounds: np.ndarray  #: (p,) upper bounds on their |g| at ``residual``
    residual: np.ndarray  #: (n,) lifted
    suspects: np.ndarray  #: (p,) uint32 the columns whose bound is above λ
    places: np.ndarray  #: (p,) uint32 where those are in ``columns``
    products: np.ndarray  #: (p,) theirs with the residual


@inner_kernel
def _raise_floor(bounds: np.ndarray, floor: float, ceiling: float, enough: int) -> float:
    """Drop the weakest columns, for as long as ``enough`` stay."""
    while floor * _RAISE <= ceiling:
        higher, even, odd = np.float32(floor * _RAISE), floats(0), floats(0)
        for at in range(0, len(bounds), 2 * LANES):
            even += where(load(bounds, at) >= higher, 1, floats(0))
            odd += where(load(bounds, at + LANES) >= higher, 1, floats(0))
        if total(even + odd) < enough:
            break
        floor *= _RAISE
    return floor


@inner_kernel
def choose_working_set(
    problem: Problem, residual: np.ndarray, bounds: np.ndarray, floor: float, working: WorkingSet
) -> int:
    """Take the columns whose bound on |g| at a residual reaches the floor. Return their number."""
    size = 0
    for at in range(0, len(bounds), WORD):
        found = 0
        for shift in range(0, WORD, LANES):
            found |= bits(load(bounds, at + shift) >= np.float32(floor)) << shift
        while found:
            column = np.uint64(at + lowest_bit(found))
            working.columns[size], working.bounds[size] = column, bounds[column]
            size += 1
            found &= found - 1
    for i in range(size):
        for at in range(0, len(residual), LANES):
            prefetch(problem.columns, (working.columns[i], at))
    copy(residual, working.residual)
    return size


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


class Paths(NamedTuple):
    """The problems that are solved together, and their progress. One row each."""

    training_set: np.ndarray
    shares: np.ndarray
    penalties: np.ndarray  #: (paths, steps) descending
    stop: np.ndarray  #: how many penalties to solve
    step: np.ndarray  #: how many are solved
    counts: np.ndarray  #: how many columns are active
    passes: np.ndarray  #: how many have been made over working sets
    tolerance: np.ndarray  #: starts at TOLERANCE, and grows if rounding is larger
    error: np.ndarray  #: the largest departure from optimality in a finished step
    residuals: np.ndarray  #: (paths, n) lifted
    scores: np.ndarray  #: (paths, steps, n)


class Buffers(NamedTuple):
    """Memory that all paths use in turn."""

    space: Workspace
    working: WorkingSet
    entrants: Entrants
    scratch: Scratch
    screen: Screen
    group: np.ndarray  #: (GROUP,) the paths that are under way


@inner_kernel
def _solve(
    problem: Problem, active: ActiveSet, paths: Paths, path: int, size: int, buffers: Buffers
) -> tuple[float, bool]:
    """Solve a path's next step on the working set, and leave the residual up to date.

    Return how far from optimal it may be, and whether any column entered.
    """
    space, working, entrants, scratch = buffers[:4]
    count, penalty = paths.counts[path], paths.penalties[path, paths.step[path]]
    last_error, entered = np.inf, False
    while True:
        paths.passes[path] += 1
        update_residual(problem, active, count, space)
        error = measure_shortfall(problem, active, count, penalty, space)
        if paths.tolerance[path] < error < last_error / 2:
            count, last_error = solve_active_set(active, count, space.per_slot, scratch), error
            continue
        # What error is left is rounding. Active columns and their copies lie within it.
        slack = paths.tolerance[path] + error + error
        waiting = find_entrants(problem, space.residual, working, size, penalty, slack, entrants)
        if waiting and count >= len(active.sizes) - LANES:  # no slot is left
            paths.passes[path] = MOST_PASSES + 1
        if waiting == 0 or paths.passes[path] > MOST_PASSES:
            paths.counts[path] = count
            return slack, entered
        # Rounding could make two columns trade places for ever.
        if entrants.excess[0] < 10 * slack:
            paths.tolerance[path] *= 1.05
        fill_gram_entries(problem, active, count, entrants, waiting, space)
        count = add_entrants(active, count, entrants, waiting, slack, scratch)
        last_error, entered = np.inf, True


@inner_kernel
def _advance_one(
    problem: Problem,
    active: ActiveSet,
    paths: Paths,
    path: int,
    bounds: np.ndarray,
    buffers: Buffers,
) -> None:
    first, reference, space = paths.step[path], paths.residuals[path], buffers.space
    penalty, enough = paths.penalties[path, first], 2 * paths.counts[path] + len(reference)
    lowest = max(_FLOOR * penalty, TOLERANCE)
    floor = _raise_floor(bounds, lowest, np.inf, enough)
    size = choose_working_set(problem, reference, bounds, floor, buffers.working)
    for step in range(first, paths.stop[path]):
        error, entered = _solve(problem, active, paths, path, size, buffers)
        if step == first and floor > max(penalty, lowest) and not entered:
            # The bounds were loose, and may have crowded out a column that would enter.
            floor = _raise_floor(bounds, lowest, np.float64(penalty), enough)
            size = choose_working_set(problem, reference, bounds, floor, buffers.working)
            error, entered = _solve(problem, active, paths, path, size, buffers)
        drift = problem.length * distance(reference, space.residual)
        # If the set was chosen for this λ and none of it entered, the gradient itself is proof.
        if floor + drift > paths.penalties[path, step] and (entered or step > first):
            break
        for at in range(0, len(reference), LANES):
            scores = load(problem.targets, at) - load(space.errors, at)
            store(paths.scores, (path, step, at), scores)
        paths.step[path], paths.error[path] = step + 1, max(paths.error[path], error)
    copy(space.residual, reference)


@borrowing_kernel
def advance(
    columns: np.ndarray,
    rounded: Rounded,
    sets: TrainingSets,
    targets: np.ndarray,
    paths: Paths,
    solutions: ActiveSet,
    buffers: Buffers,
) -> None:
    """Solve the paths, a group at a time. Stop at once if one makes too many passes.

    ``targets`` has a row for each training set. Every field of ``solutions`` has one more axis
    in front, for the paths.
    """
    screen, size, waiting = buffers.screen, 0, 0
    while True:
        # A path that is finished leaves its place to the next, so that the group stays full.
        going = 0
        for path in buffers.group[:size]:
            buffers.group[going] = path
            going += paths.step[path] < paths.stop[path]
        size = min(GROUP, going + len(paths.stop) - waiting)
        for place in range(going, size):
            buffers.group[place] = waiting
            waiting += 1
        if not size:
            return
        group = buffers.group[:size]
        screen.sets[:] = 0
        for row, path in enumerate(group):
            add_residual(screen, row, paths.residuals[path], paths.training_set[path])
        bound_gradients(rounded, sets.scales, screen, len(group))
        for row, path in enumerate(group):
            own = paths.training_set[path]
            problem = Problem(
                columns,
                sets.scales[own],
                np.float32(np.sqrt(sets.sizes[own])),
                sets.basis[own],
                sets.extension[own],
                sets.ranks[own],
                paths.shares[path],
                targets[own],
            )
            active = ActiveSet(
                solutions.columns[path],
                solutions.signs[path],
                solutions.sizes[path],
                solutions.factor[path],
            )
            _advance_one(problem, active, paths, path, screen.bounds[row], buffers)
            if paths.passes[path] > MOST_PASSES:
                return
