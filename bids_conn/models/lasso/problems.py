"""The lasso problems that either solver is given: training sets, their subsamples and scales."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bids_conn.kernels.vectors import aligned_zeros, padded
from bids_conn.models.base import Data
from bids_conn.models.common.linear import column_blocks, extrapolation_weights
from bids_conn.models.common.splitting import INNER_FOLDS, row_ranks

#: BLAS multiplies by a panel of this many columns in the cache, without first copying it.
PANEL = 64
#: A larger matrix is not copied into panels: the memory is worth more than the time.
_MOST_COPIED = 2**25
#: A variance below this share of the mean square has lost digits in float32, and is redone.
_CANCELLED = 0.05
#: Below this share, float32 is too coarse to adjust the column on the fly.
_FRAGILE = 2e-3
#: A variance below this share of the mean square is rounding: the column is constant.
_CONSTANT = 1e-20
#: Confounds are collinear where an eigenvalue of their correlation matrix is below this.
_COLLINEAR = 1e-10


class ScaledMatrix(NamedTuple):
    """The matrix as the solvers use it: each column shifted, and divided by its unit."""

    data: Data
    columns: np.ndarray  #: (p, n) float32, both padded with zeros
    panels: np.ndarray  #: (p / PANEL, n, PANEL) the same again, laid out for matrix products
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
    columns, units = aligned_zeros(p + -p % PANEL, padded(n)), np.empty(p)
    for block in column_blocks(p, n):
        values = np.ascontiguousarray(data.values[:, block].T, dtype=np.float64)
        shifted = values - np.partition(values, n // 2, axis=1)[:, [n // 2]]
        units[block] = np.ldexp(1.0, np.frexp(np.abs(shifted).max(axis=1))[1])
        columns[block, :n] = shifted / units[block, None]
    return ScaledMatrix(data, columns, _panels(columns, n), units)


def _panels(columns: np.ndarray, n: int) -> np.ndarray:
    view = columns.reshape(-1, PANEL, columns.shape[1])[:, :, :n].mT
    if columns.size > _MOST_COPIED:
        return view
    panels = aligned_zeros(*view.shape)
    panels[:] = view
    return panels


def multiply(vectors: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Fill a (P, columns) array with the products of (P, n) float32 vectors and the columns."""
    np.matmul(vectors, panels, out=out.reshape(len(out), -1, PANEL).transpose(1, 0, 2))


def null_residuals(
    sets: TrainingSets, targets: np.ndarray, training_set: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Return (P, n) vectors whose products with scaled raw columns are the gradients at β = 0."""
    shares = members / members.sum(axis=1, keepdims=True)
    own = targets[training_set]
    residuals = ((own - np.vecdot(shares, own)[:, None]) * shares).astype(np.float32)
    basis = sets.basis[training_set, :, : members.shape[1]]
    return residuals - (residuals[:, None] @ basis.mT @ basis)[:, 0]


def largest_penalties(
    matrix: ScaledMatrix, sets: TrainingSets, targets: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Return λ_max, the least penalty that leaves the model empty, for each set's members."""
    residuals = null_residuals(sets, targets, np.arange(len(members)), members)
    gradients = np.empty_like(sets.scales)
    multiply(residuals, matrix.panels, gradients)
    gradients *= sets.scales
    return np.maximum(gradients.max(axis=1), -gradients.min(axis=1))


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
        extension = _orthonormal_confounds(matrix.data.confounds, train[[row]])[0][0]
        values = matrix.data.values[:, redone]
        values = values - values[train[row]].mean(axis=0)
        # Adjusting these columns once more, on the fly, changes nothing.
        values -= extension.T @ ((extension * train[row]) @ values)
        columns, units, n = matrix.columns.copy(), matrix.units.copy(), len(values)
        units[redone] /= one.scales[0, redone]
        columns[redone, :n] = (values / units[redone]).T
        one.scales[0, redone] = 1
        yield np.array([row]), ScaledMatrix(matrix.data, columns, _panels(columns, n), units), one


def _take(sets: TrainingSets, rows: np.ndarray) -> TrainingSets:
    return TrainingSets(*(field[rows] for field in sets))


def _fit_training_sets(matrix: ScaledMatrix, train: np.ndarray) -> tuple[TrainingSets, np.ndarray]:
    count, n = train.shape
    sizes = train.sum(axis=1)
    exact, ranks = _orthonormal_confounds(matrix.data.confounds, train)
    q = exact.shape[1]
    shape = (count, q + -q % 4, matrix.columns.shape[1])
    basis, extension = aligned_zeros(*shape), aligned_zeros(*shape)
    extension[:, :q, :n] = exact
    exact *= train[:, None]
    basis[:, :q, :n] = exact
    with_mean = np.concatenate([(train / np.sqrt(sizes)[:, None])[:, None], exact], axis=1)
    scales, fragile = _column_scales(matrix, train, with_mean, ranks + 1)
    return TrainingSets(scales, basis, extension, ranks, sizes), fragile


def _orthonormal_confounds(
    confounds: np.ndarray | None, train: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (S, q, n) combinations of the confounds, orthonormal on each set, and their count."""
    count, n = train.shape
    if confounds is None or confounds.shape[1] == 0:
        return np.zeros((count, 0, n)), np.zeros(count, dtype=np.int64)
    # Measured from a training participant, a confound that is constant there is exactly zero.
    shifted = confounds - confounds[train.argmax(axis=1), None]
    centred = shifted - (train / train.sum(axis=1, keepdims=True))[:, None] @ shifted
    inside = centred * train[:, :, None]
    gram = inside.mT @ inside
    # Scaled, so that what counts as collinear does not depend on units.
    lengths = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))[:, :, None]
    lengths = np.where(lengths > 0, lengths, 1)
    spectrum, axes = np.linalg.eigh(gram / lengths / lengths.mT)
    kept, axes = spectrum > _COLLINEAR, axes / lengths
    ranks = kept.sum(axis=1)
    # The least-norm slopes ignore whatever the held-out have along axes that training lacks.
    lacking = (np.linalg.qr(axes).Q * ~kept[:, None])[:, :, : (~kept).sum(axis=1).max()]
    centred -= (centred - inside) @ lacking @ lacking.mT
    weights = axes / np.sqrt(np.where(kept, spectrum, np.inf))[:, None]
    basis = weights[:, :, ::-1][:, :, : ranks.max()].mT @ centred.mT
    return basis * extrapolation_weights(np.sum(basis**2, axis=1, keepdims=True)), ranks


def _column_scales(
    matrix: ScaledMatrix, train: np.ndarray, basis: np.ndarray, ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return 1/sd of what each set's orthonormal (S, q, n) basis leaves of each column.

    Also return an (S, p) mask of the columns of which too little is left for float32.
    """
    (count, q, n), p = basis.shape, len(matrix.units)
    flat = basis.reshape(-1, n).astype(np.float32)
    mask, sizes = train.astype(np.float32), train.sum(axis=1, dtype=np.float32)[:, None]
    scales, fragile = aligned_zeros(count, len(matrix.columns)), np.zeros((count, p), dtype=bool)
    for block in column_blocks(p, max(n, count * q)):
        columns = matrix.columns[block, :n].T
        squares = mask @ np.square(columns)
        loadings = (flat @ columns).reshape(count, q, -1)
        left = squares - np.einsum("sqp,sqp->sp", loadings, loadings)
        doubtful = left < _CANCELLED * squares
        for s in np.flatnonzero(doubtful.any(axis=1)):
            redone = block.start + np.flatnonzero(doubtful[s])
            values = matrix.data.values[np.ix_(train[s], redone)] / matrix.units[redone]
            own = basis[s, : ranks[s]][:, train[s]]
            exact = np.square(values - own.T @ (own @ values)).sum(axis=0)
            varies = exact > _CONSTANT * np.square(values).sum(axis=0)
            left[s, doubtful[s]] = exact * varies
            fragile[s, redone] = varies & (exact < _FRAGILE * squares[s, doubtful[s]])
        left[left <= 0] = np.inf
        scales[:, block] = np.sqrt(sizes / left)
    return scales, fragile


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
    noise = np.array([np.random.default_rng(seed).random(n) for seed in seeds])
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
    noise = np.array([np.random.default_rng(seed).random(inner.shape[1]) for seed in seeds])
    quota = np.maximum(np.rint(share * train.sum(axis=1, keepdims=True)), 1)
    return row_ranks(np.where(train, noise, np.inf)) < quota
