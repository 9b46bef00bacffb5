"""Linear algebra that the linear classifiers share."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import kernel

#: A spread this small beside a column's size is rounding, and the column is constant.
NEGLIGIBLE_SPREAD = 1e-12
#: Components with less than this share of the largest variance are rounding.
_NEGLIGIBLE_VARIANCE = 1e-11
#: A column of which a model leaves less than this share is explained by it.
_EXPLAINED = 1e-10
#: The entries of a block that is worked on whole, so that no copy is made of a large matrix.
BLOCK_ENTRIES = 2**20


class Components(NamedTuple):
    """Points on the principal axes of a training set, about its mean."""

    #: (m, r): the training points. Columns are orthogonal and sum to zero.
    train: np.ndarray
    #: (others, r): further points on the same axes.
    others: np.ndarray
    #: (r,): each column's sum of squares over the training points.
    energy: np.ndarray


def column_blocks(p: int, height: int, entries: int = 2**17) -> list[slice]:
    """Cut p columns of some height into blocks; by default, such that they stay in the cache."""
    width = max(entries // height, 256)
    return [slice(start, min(start + width, p)) for start in range(0, p, width)]


def principal_components(train: np.ndarray, others: np.ndarray) -> Components:
    """Rotate points into the span of a training set, which keeps their products with it.

    A model with an L2 penalty is the same on these r ≤ min(m - 1, d) columns as on the d given.

    Parameters
    ----------
    train : (m, d) array
    others : (others, d) array
    """
    centre = train.mean(axis=0)
    train, others = train - centre, others - centre
    if train.shape[1] > len(train):
        return components_of(train @ train.T, others @ train.T)
    energy, axes = _spectrum(train.T @ train)
    return Components(train @ axes, others @ axes, energy)


def components_of(gram: np.ndarray, with_others: np.ndarray) -> Components:
    """Do the same from centred points' (m, m) and (others, m) products with the training set."""
    energy, axes = _spectrum(gram)
    length = np.sqrt(energy)
    others = (with_others @ axes) / length
    axes *= length
    return Components(axes, others, energy)


def _spectrum(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    energy, axes = np.linalg.eigh(gram)
    kept = energy > _NEGLIGIBLE_VARIANCE * energy.max(initial=0.0)
    return energy[kept], axes[:, kept]


def confound_basis(confounds: np.ndarray) -> np.ndarray:
    """Return (n, rank) orthonormal columns that span the intercept and (n, q) confounds."""
    varying = confounds[:, np.ptp(confounds, axis=0) > 0]
    standard = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    return column_space(np.column_stack([np.ones(len(confounds)), standard]))


def unit_residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Project (n, columns) values off a basis, to unit norm; to zero where nothing is left."""
    residuals = basis @ (basis.T @ values)
    np.subtract(values, residuals, out=residuals)
    norms = _norms(residuals)
    residuals /= np.where(norms > _EXPLAINED * _norms(values), norms, np.inf)
    return residuals


def is_explained(residuals: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell of which (n, columns) values a model has left nothing but rounding."""
    return _norms(residuals) <= _EXPLAINED * _norms(values)


def _norms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", values, values))


def extrapolation_weights(leverages: np.ndarray) -> np.ndarray:
    """Return the share of a fitted correction that rows with these leverages get.

    A training row's leverage is at most 1. Past that, as for a scan far shorter than any other,
    the correction would be noisier than the value that it corrects.
    """
    return 1 / np.maximum(leverages, 1)


def column_space(terms: np.ndarray) -> np.ndarray:
    """Return (n, rank) orthonormal columns that span (n, q) columns of like size."""
    axes, sizes, _ = np.linalg.svd(terms, full_matrices=False)
    return axes[:, sizes > 1e-8 * sizes.max(initial=0)]


def training_spread(train: np.ndarray) -> np.ndarray:
    """Return each column's 1/n standard deviation, exactly 0 if the column is constant."""
    spread = train.std(axis=0)
    return spread * (spread > NEGLIGIBLE_SPREAD * np.abs(train[0]))


def reciprocal(divisor: np.ndarray) -> np.ndarray:
    """Return 1 / divisor, and 0 where the divisor is 0."""
    return np.divide(1.0, divisor, out=np.zeros(np.shape(divisor)), where=divisor != 0)


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Return weights that give each class half of the total m, for (..., m) labels of 0 and 1."""
    size = labels.shape[-1]
    positives = labels.sum(axis=-1, keepdims=True)
    return size / (2 * np.where(labels == 1, positives, size - positives))


def haufe_contrast(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the vector whose product with a standardised column is its Haufe pattern.

    The pattern is the column's covariance with the model's score (Haufe et al. 2014). The size of
    a score depends on the penalty that tuning chose, so the score is first rescaled to be the
    least-squares predictor of the standardised label. The pattern is then
    corr(column, score) × corr(score, label), whatever the penalty.

    Parameters
    ----------
    scores, labels : (..., m) arrays, of the training participants

    Returns
    -------
    (..., m) array that sums to zero
    """
    scores = scores - scores.mean(axis=-1, keepdims=True)
    agreement = (scores * labels).mean(axis=-1) * reciprocal(labels.std(axis=-1))
    return scores * (agreement * reciprocal((scores**2).sum(axis=-1)))[..., None]


@kernel
def dot(left: np.ndarray, right: np.ndarray, start: int, stop: int) -> float:
    """Return the dot product over a range of indices."""
    total = 0.0
    # Unsigned indices need no check for wrapping round, so the loop vectorises.
    for j in range(np.uint64(start), np.uint64(stop)):
        total += left[j] * right[j]
    return total
