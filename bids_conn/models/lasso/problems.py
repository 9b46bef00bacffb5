"""The lasso problems that either solver is given."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.vectors import aligned_zeros, padded
from bids_conn.models.base import Data
from bids_conn.models.common.linear import column_blocks

#: BLAS multiplies by a panel of this many columns in the cache, without first copying it.
PANEL = 64
#: A larger matrix is not copied into panels: the memory is worth more than the time.
_MOST_COPIED = 2**25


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


def replace_columns(
    matrix: ScaledMatrix, which: np.ndarray, values: np.ndarray, units: np.ndarray
) -> ScaledMatrix:
    """Return a copy of a matrix with other (n, k) values, and their units, in k columns."""
    columns, all_units = matrix.columns.copy(), matrix.units.copy()
    columns[which, : len(values)], all_units[which] = (values / units).T, units
    return ScaledMatrix(matrix.data, columns, _panels(columns, len(values)), all_units)


def multiply(vectors: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Fill a (P, columns) array with the products of (P, n) float32 vectors and the columns."""
    np.matmul(vectors, panels, out=out.reshape(len(out), -1, PANEL).transpose(1, 0, 2))


def null_residuals(
    sets: TrainingSets, targets: np.ndarray, training_set: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Return (P, n) vectors whose products with scaled raw columns are the gradients at β = 0."""
    shares = members / members.sum(axis=1, keepdims=True)
    own = targets[training_set] if targets.ndim == 2 else targets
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
