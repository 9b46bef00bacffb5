"""The lasso problems that either solver is given: training sets, their subsamples and scales."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel
from bids_conn.kernels.vectors import LANES, aligned_zeros, load, padded, store
from bids_conn.models.base import Data
from bids_conn.models.common.linear import column_blocks, confound_basis, extrapolation_weights
from bids_conn.models.common.splitting import INNER_FOLDS, row_ranks
from bids_conn.models.lasso.operators import dot
from bids_conn.models.lasso.scales import DOUBTFUL, column_scales
from bids_conn.models.lasso.screening import (
    GROUP,
    Rounded,
    Screen,
    largest_gradients,
    round_columns,
)

#: Columns are padded to whole groups of this many, each of which has one word of bits.
WORD = 64
#: With a variance under this share of its mean square, float32 cannot adjust a column as it goes.
_FRAGILE = 2e-3
#: A variance below this share of the mean square is rounding: the column is constant.
_CONSTANT = 1e-20
#: Confounds are collinear where an eigenvalue of their correlation matrix is below this.
_COLLINEAR = 1e-10
#: A confound's variance below this share of its mean square is rounding.
_NO_VARIANCE = 1e-12


class ScaledMatrix(NamedTuple):
    """The matrix as the solvers use it: each column shifted, and divided by its unit."""

    data: Data
    columns: np.ndarray  #: (p, n) float32, both padded with zeros
    rounded: Rounded  #: the same again, for screening
    units: np.ndarray  #: (p,)


class TrainingSets(NamedTuple):
    """What is fitted to S training sets without labels. Arrays are padded like the matrix."""

    #: (S, p) float32: one over the adjusted column's standard deviation, or 0 if it is constant.
    scales: np.ndarray
    #: (S, q, n) float32: an orthonormal basis of the centred confounds; 0 for the held-out.
    basis: np.ndarray
    #: (S, q, n) float32: the same combinations for everyone. x − extension'·basis·x is adjusted.
    extension: np.ndarray
    #: (S,) how many rows of the basis are not zero.
    ranks: np.ndarray
    #: (S,) the number of participants.
    sizes: np.ndarray


class Problems(NamedTuple):
    """P paths: minimise Σ(y − b − zβ)²/2m + λ‖β‖₁ over m members, for each λ in turn."""

    training_set: np.ndarray  #: (P,) whose scales and confound fit define z
    members: np.ndarray  #: (P, n) bool, not empty
    penalties: np.ndarray  #: (P, steps) descending
    stop: np.ndarray  #: (P,) how many of the penalties to solve, at least 1


class Fits(NamedTuple):
    """The solutions of P paths."""

    #: (P, steps, n) everyone's b + zβ. Steps past a path's stop hold nothing.
    scores: np.ndarray
    #: The non-zero β at each path's last step, as three lists: path, column and value.
    path: np.ndarray
    column: np.ndarray
    value: np.ndarray


def scale_matrix(data: Data) -> ScaledMatrix:
    """Shift and scale columns so that float32 loses nothing to an offset or a unit.

    Both cancel when a column is standardised, so the held-out have no say in a fit. The shift is
    a median, which an outlier does not move, and which keeps a sparse column's zeros exact.
    """
    n, p = data.values.shape
    columns, units = aligned_zeros(p + -p % WORD, padded(n)), np.empty(p)
    for block in column_blocks(p, n):
        values = np.ascontiguousarray(data.values[:, block].T, dtype=np.float64)
        shifted = values - np.partition(values, n // 2, axis=1)[:, [n // 2]]
        units[block] = np.ldexp(1.0, np.frexp(np.abs(shifted).max(axis=1))[1])
        columns[block, :n] = shifted / units[block, None]
    return ScaledMatrix(data, columns, _rounded(columns, n), units)


def _rounded(columns: np.ndarray, n: int) -> Rounded:
    pairs = aligned_zeros(len(columns) // LANES, (n + 1) // 2, LANES, dtype=np.int32)
    round_columns(columns, rounded := Rounded(pairs, aligned_zeros(len(columns))))
    return rounded


def empty_screen(matrix: ScaledMatrix) -> Screen:
    """Allocate room for a group of residuals, and the bounds on their gradients."""
    pairs = aligned_zeros(GROUP, matrix.rounded.pairs.shape[1], dtype=np.int32)
    bounds = aligned_zeros(GROUP, len(matrix.columns))
    return Screen(Rounded(pairs, aligned_zeros(GROUP)), np.zeros(GROUP, dtype=np.int64), bounds)


def null_residuals(
    sets: TrainingSets, targets: np.ndarray, training_set: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Return (P, n) vectors whose products with scaled raw columns are the gradients at β = 0."""
    shares = members / members.sum(axis=1, keepdims=True)
    own = targets[training_set]
    residuals = aligned_zeros(len(members), sets.basis.shape[2])
    residuals[:, : members.shape[1]] = (own - np.vecdot(shares, own)[:, None]) * shares
    _lift(sets.basis, sets.ranks, np.ascontiguousarray(training_set), residuals)
    return residuals


@borrowing_kernel
def _lift(basis: np.ndarray, ranks: np.ndarray, sets: np.ndarray, residuals: np.ndarray) -> None:
    for path, residual in enumerate(residuals):
        for axis in basis[sets[path], : ranks[sets[path]]]:
            loading = dot(axis, residual, len(residual))
            for at in range(0, len(residual), LANES):
                store(residual, at, load(residual, at) - load(axis, at) * loading)


def largest_penalties(
    matrix: ScaledMatrix, sets: TrainingSets, targets: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Return λ_max, the least penalty that leaves the model empty, for each set's members."""
    residuals = null_residuals(sets, targets, np.arange(len(members)), members)
    largest, screen = np.empty(len(members), dtype=np.float32), empty_screen(matrix)
    largest_gradients(matrix.columns, matrix.rounded, sets.scales, residuals, screen, largest)
    return largest


def prepare(
    matrix: ScaledMatrix, train: np.ndarray
) -> Iterator[tuple[np.ndarray, ScaledMatrix, TrainingSets]]:
    """Fit the confound regression and the column scales to each row of an (S, n) mask.

    Yields row numbers, the matrix on which to solve those rows, and their fits. Usually that is
    all rows and the given matrix. Where confounds leave almost nothing of some column, the row
    gets a matrix of its own in which that column was adjusted in float64, to keep its digits.
    """
    sets, fragile = _fit_training_sets(matrix, train)
    sound = ~fragile.max(axis=1)
    if sound.any():
        yield np.flatnonzero(sound), matrix, sets if sound.all() else _take(sets, sound)
    for row in np.flatnonzero(~sound):
        redone, one = np.flatnonzero(fragile[row]), _take(sets, np.array([row]))
        axes = _orthonormal_confounds(matrix.data.confounds, train[[row]])[0][:, 1:]
        extension = (axes * _shares_corrected(axes))[0]
        values = matrix.data.values[:, redone]
        values = values - values[train[row]].mean(axis=0)
        # Adjusting these columns once more, on the fly, changes nothing.
        values -= extension.T @ ((extension * train[row]) @ values)
        columns, units, n = matrix.columns.copy(), matrix.units.copy(), len(values)
        units[redone] /= one.scales[0, redone]
        columns[redone, :n] = (values / units[redone]).T
        one.scales[0, redone] = 1
        yield np.array([row]), ScaledMatrix(matrix.data, columns, _rounded(columns, n), units), one


def _take(sets: TrainingSets, rows: np.ndarray) -> TrainingSets:
    return TrainingSets(*(field[rows] for field in sets))


def _fit_training_sets(matrix: ScaledMatrix, train: np.ndarray) -> tuple[TrainingSets, np.ndarray]:
    axes, ranks = _orthonormal_confounds(matrix.data.confounds, train)
    (count, q, n), of_confounds = axes[:, 1:].shape, axes[:, 1:]
    shape = (count, q + -q % 4, matrix.columns.shape[1])
    basis, extension = aligned_zeros(*shape), aligned_zeros(*shape)
    np.multiply(of_confounds, _shares_corrected(of_confounds), out=extension[:, :q, :n])
    np.multiply(extension[:, :, :n], train[:, None], out=basis[:, :, :n])
    scales, fragile = _column_scales(matrix, train, axes)
    return TrainingSets(scales, basis, extension, ranks, train.sum(axis=1)), fragile


def _shares_corrected(axes: np.ndarray) -> np.ndarray:
    return extrapolation_weights(np.einsum("sqn,sqn->sn", axes, axes))[:, None]


def _orthonormal_confounds(
    confounds: np.ndarray | None, train: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (S, 1 + q, n) axes that are orthonormal on each set, and how many follow the first.

    The first is the intercept's, and the others are combinations of the confounds.
    """
    (count, n), sizes = train.shape, train.sum(axis=1)[:, None, None]
    if confounds is None or confounds.shape[1] == 0:
        return np.ones((count, 1, n)) / np.sqrt(sizes), np.zeros(count, dtype=np.int64)
    # Measured from the median, an offset costs no digits, and an indicator stays exact.
    terms = np.column_stack([np.ones(n), confounds - np.partition(confounds, n // 2, 0)[n // 2]])
    width = terms.shape[1]
    products = (train @ (terms[:, :, None] * terms[:, None]).reshape(n, -1)).reshape(
        -1, width, width
    )
    means, raw = products[:, 1:, :1] / sizes, products[:, 1:, 1:]
    gram = raw - sizes * means * means.mT
    varies = np.diagonal(gram > _NO_VARIANCE * raw, axis1=1, axis2=2)[:, :, None]
    # Scaled, so that what counts as collinear does not depend on units.
    lengths = np.sqrt(np.where(varies, np.diagonal(gram, axis1=1, axis2=2)[:, :, None], 1))
    spectrum, axes = np.linalg.eigh(gram * (varies & varies.mT) / lengths / lengths.mT)
    kept, axes = spectrum > _COLLINEAR, axes / lengths
    ranks = kept.sum(axis=1)
    weights = axes / np.sqrt(np.where(kept, spectrum, np.inf))[:, None]
    weights = weights[:, :, ::-1][:, :, : ranks.max()].mT
    # The least-norm slopes ignore whatever the held-out have along axes that training lacks.
    most = (~kept).sum(axis=1).max()
    lacking = np.linalg.qr(axes[:, :, :most]).Q * ~kept[:, None, :most]
    weights = weights - weights @ lacking @ lacking.mT
    intercept = np.eye(1, width) / np.sqrt(sizes)
    weights = np.hstack([intercept, np.concatenate([-weights @ means, weights], axis=2)])
    return (weights.reshape(-1, width) @ terms.T).reshape(count, -1, n), ranks


def _column_scales(
    matrix: ScaledMatrix, train: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return 1/sd of what each set's (S, q, n) axes, orthonormal on it, leave of each column.

    Also return an (S, p) mask of the columns of which too little is left for float32.
    """
    confounds, (count, n) = matrix.data.confounds, train.shape
    span = confound_basis(np.empty((n, 0)) if confounds is None else confounds)
    scales = column_scales(matrix.columns, train, axes, span)
    fragile = np.zeros((count, len(matrix.units)), dtype=bool)
    for s in np.flatnonzero(scales.min(axis=1) == DOUBTFUL):
        doubtful, own = np.flatnonzero(scales[s] == DOUBTFUL), axes[s][:, train[s]]
        for redone in (doubtful[block] for block in column_blocks(len(doubtful), n)):
            values = matrix.data.values[:, redone][train[s]] / matrix.units[redone]
            left = np.square(values - own.T @ (own @ values)).sum(axis=0)
            varies = left > _CONSTANT * np.square(values).sum(axis=0)
            squares = np.square(matrix.columns[redone, :n], dtype=np.float64) @ train[s]
            fragile[s, redone] = varies & (left < _FRAGILE * squares)
            scales[s, redone] = np.sqrt(len(values) / np.where(varies, left, np.inf))
    return scales, fragile


def _noise(seeds: np.ndarray, n: int) -> np.ndarray:
    return np.array([np.random.default_rng(seed).random(n) for seed in seeds])


def balanced_subsamples(
    labels: np.ndarray, inner: np.ndarray, seeds: np.ndarray, share: float
) -> np.ndarray:
    """Take equally many of each class, and as far as possible equally many in each inner fold.

    Parameters
    ----------
    labels : (n,) int8
    inner : (S, n) int
        Inner folds; -1 for the held-out.
    seeds : (S,) uint64
    share : float
        The part of the smaller class to take. At least one participant is taken.

    Returns
    -------
    (S, n) bool
    """
    count, n = inner.shape
    noise = _noise(seeds, n)
    cells = np.where(inner >= 0, labels * INNER_FOLDS + inner, 2 * INNER_FOLDS)
    in_cell = cells[:, :, None] == np.arange(2 * INNER_FOLDS + 1)
    sizes = in_cell.sum(axis=1)
    starts = sizes.cumsum(axis=1) - sizes
    place = row_ranks(cells + noise) - np.take_along_axis(starts, cells, axis=1)
    sizes = sizes[:, :-1].reshape(count, 2, INNER_FOLDS)
    # The k-th members of a fold's two classes form a pair. Both classes take whole pairs first,
    # in the same order, going round the folds.
    unpaired = place >= np.take_along_axis(sizes.min(axis=1), inner, axis=1)
    turn = (unpaired * n + place) * INNER_FOLDS + inner
    quota = np.maximum(np.rint(share * sizes.sum(axis=2).min(axis=1)), 1)[:, None]
    taken = np.zeros(inner.shape, dtype=bool)
    for label in (0, 1):
        taken |= row_ranks(np.where((labels == label) & (inner >= 0), turn, np.inf)) < quota
    return taken


def plain_subsamples(inner: np.ndarray, seeds: np.ndarray, share: float) -> np.ndarray:
    """Return (S, n) bool: a share of each training set, and at least one participant."""
    train = inner >= 0
    noise = _noise(seeds, inner.shape[1])
    quota = np.maximum(np.rint(share * train.sum(axis=1, keepdims=True)), 1)
    return row_ranks(np.where(train, noise, np.inf)) < quota
