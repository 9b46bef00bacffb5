"""Advance lasso paths as far as one gradient over all columns allows.

The columns whose gradient is at least some floor form the working set. A solution on it is optimal
for all columns if floor + drift ≤ λ. Otherwise the path waits for a new gradient. So one gradient
usually serves twice: it proves the solution for one λ, and leads close to that for the next.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel
from bids_conn.kernels.vectors import LANES, load, store
from bids_conn.models.lasso.active_set import ActiveSet, Entrants, Scratch, admit_all, settle
from bids_conn.models.lasso.operators import (
    Problem,
    Workspace,
    fill_gram_entries,
    measure_shortfall,
    update_residual,
)
from bids_conn.models.lasso.problems import TrainingSets
from bids_conn.models.lasso.rows import copy, distance
from bids_conn.models.lasso.working_set import WorkingSet, choose_working_set, find_entrants

#: How far a gradient may be from its optimal value, for y and columns of unit variance.
TOLERANCE = 2e-6
#: The floor as a share of λ. A lower one costs memory traffic, a higher one more gradients.
_FLOOR = 0.8
#: A path that needs more passes is given up. Real ones take well under a hundred.
MOST_PASSES = 5000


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


@inner_kernel
def _solve(
    problem: Problem, active: ActiveSet, paths: Paths, path: int, size: int, buffers: Buffers
) -> tuple[float, bool]:
    """Solve a path's next step on the working set, and leave the residual up to date.

    Return how far from optimal it may be, and whether any column entered.
    """
    space, working, entrants, scratch = buffers
    count, penalty = paths.counts[path], paths.penalties[path, paths.step[path]]
    last_error, entered = np.inf, False
    while True:
        paths.passes[path] += 1
        update_residual(problem, active, count, space)
        error = measure_shortfall(problem, active, count, penalty, space)
        if paths.tolerance[path] < error < last_error / 2:
            count, last_error = settle(active, count, space.per_slot, scratch), error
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
        count = admit_all(active, count, entrants, waiting, slack, scratch)
        last_error, entered = np.inf, True


@inner_kernel
def _advance_one(
    problem: Problem,
    active: ActiveSet,
    paths: Paths,
    path: int,
    products: np.ndarray,
    buffers: Buffers,
) -> None:
    first, reference, space = paths.step[path], paths.residuals[path], buffers.space
    floor = max(_FLOOR * paths.penalties[path, first], TOLERANCE)
    enough = 2 * paths.counts[path] + len(reference)
    size, floor = choose_working_set(problem, reference, products, floor, enough, buffers.working)
    for step in range(first, paths.stop[path]):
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
    sets: TrainingSets,
    targets: np.ndarray,
    paths: Paths,
    solutions: ActiveSet,
    unfinished: np.ndarray,
    products: np.ndarray,
    buffers: Buffers,
) -> None:
    """Take each unfinished path on, given ``products = paths.residuals[unfinished] @ columns.T``.

    ``targets`` has a row for each training set. Every field of ``solutions`` has one more axis
    in front, for the paths.
    """
    for row in range(len(unfinished)):
        path = unfinished[row]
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
        _advance_one(problem, active, paths, path, products[row], buffers)
