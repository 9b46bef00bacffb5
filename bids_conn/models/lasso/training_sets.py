"""What is fitted to each training set without labels: the confound regression and the scales."""

from collections.abc import Iterator

import numpy as np

from bids_conn.kernels.vectors import aligned_zeros
from bids_conn.models.common.linear import column_blocks, extrapolation_weights
from bids_conn.models.lasso.problems import (
    ScaledMatrix,
    TrainingSets,
    replace_columns,
)

#: A variance below this share of the mean square has lost digits in float32, and is redone.
_CANCELLED = 0.05
#: Below this share, float32 is too coarse to adjust the column on the fly.
_FRAGILE = 2e-3
#: A variance below this share of the mean square is rounding: the column is constant.
_CONSTANT = 1e-20
#: Confounds are collinear where an eigenvalue of their correlation matrix is below this.
_COLLINEAR = 1e-10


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
        units = matrix.units[redone] / one.scales[0, redone]
        one.scales[0, redone] = 1
        yield np.array([row]), replace_columns(matrix, redone, values, units), one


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
