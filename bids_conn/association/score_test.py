"""The sign-flip score test of a linear model's term (Hemerik et al. 2020).

Each resample is standardised, as by De Santis et al. (2025), with a covariance of the scans that
is pooled over the features. docs/methods/linear-models.md derives it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from scipy import linalg, sparse, special

from bids_conn.data.clusters import matrix_power
from bids_conn.data.linear_model import SIGN_FLIPS, SWAPS, LinearModel, PooledResiduals
from bids_conn.models.common.linear import column_blocks, reciprocal, unit_residuals
from bids_conn.resampling.sign_flips import flip_weights

_MOST_CORRELATION = 0.95
#: Swaps compare people only with themselves, which is the limit of a correlation of 1.
_WITHIN_PEOPLE = 1 - 1e-8
#: The median absolute skewness past which signs would make too light a tail.
_SKEWED = 0.6
#: The products of a batch are formed so many at a time, and so many of its weights are kept.
_ENTRIES, _KEPT_WEIGHTS = 2**21, 2**23
#: The normal score of a sum of squares is read from a table of its root.
_STEPS_A_UNIT, _LARGEST_ROOT = 128, 36


def fit_null_model(model: LinearModel, values: np.ndarray) -> LinearModel:
    """Return a model of one tested term with what it pools over (n, features) values."""
    if model.resampling != SIGN_FLIPS:
        return replace(model, correlation=_WITHIN_PEOPLE * (model.resampling == SWAPS))
    model = replace(model, correlation=_cluster_correlation(model, values), given_attendance=None)
    first, *others = (_with_pooled_residuals(own, values) for own in model.variants)
    return replace(first, given_attendance=next(iter(others), None))


def _with_pooled_residuals(model: LinearModel, values: np.ndarray) -> LinearModel:
    correction = model.clusters.leverage_correction(model.null_basis)
    products, skewness = sparse.csr_array(correction.shape), []
    for residuals in _null_residuals(model, values):
        products += model.clusters.products(residuals)
        skewness.append(np.einsum("ij,ij,ij->j", residuals, residuals, residuals) / len(values))
    count = max(sum(map(len, skewness)), 1)
    covariance = correction @ products @ correction / count
    weights = _row_weights(covariance)
    total = sum((weights @ (correction @ own) ** 2).sum() for own in _null_residuals(model, values))
    is_skewed = total > 0 and np.median(np.abs(np.concatenate(skewness))) > _SKEWED
    return replace(model, residuals=PooledResiduals(covariance, total / count, bool(is_skewed)))


def _cluster_correlation(model: LinearModel, values: np.ndarray) -> float:
    """Return the mean product of two standardised residuals of one cluster."""
    sizes, total, count = model.clusters.sizes, 0.0, 0
    if sizes.max() == 1:
        return 0.0
    for residuals in _null_residuals(replace(model, correlation=0.0), values):
        total += np.sum(model.clusters.sums(residuals) ** 2) - residuals.size
        count += residuals.shape[1] * (sizes @ (sizes - 1))
    return float(np.clip(total / max(count, 1), 0, _MOST_CORRELATION))


def _null_residuals(model: LinearModel, values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield blocks of those that are not zero, each with a mean square of 1."""
    for block in column_blocks(values.shape[1], len(values)):
        residuals = _standardised_residuals(model, values[:, block])
        varies = residuals.any(axis=0)
        yield residuals if varies.all() else np.ascontiguousarray(residuals[:, varies])


def _standardised_residuals(model: LinearModel, values: np.ndarray) -> np.ndarray:
    residuals = unit_residuals(model.whiten(values), model.null_basis)
    residuals *= np.sqrt(len(values))
    return residuals


def _row_weights(covariance: sparse.csr_array) -> np.ndarray:
    """Return (n,) weights for a feature's variance, in which noisy scans count for less."""
    variances = covariance.diagonal()
    return reciprocal(np.maximum(variances, variances.mean() / 2)) / len(variances)


class Scores:
    """Standardises the residuals and the scores of one model's tested term."""

    def __init__(self, model: LinearModel) -> None:
        assert model.residuals
        self.model, self.mean_variance = model, model.residuals.mean_variance
        self.basis, self.covariance = model.null_basis, model.residuals.covariance
        self.correction = model.clusters.leverage_correction(self.basis)
        self.axes = model.axes @ matrix_power(self._variance(model.axes[:, None])[0], -0.5)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Return those of (n, features) values, each scaled to the pooled covariance."""
        residuals = _standardised_residuals(self.model, values)
        corrected = self.correction @ residuals
        variances = _row_weights(self.covariance) @ np.square(corrected, out=corrected)
        residuals *= np.sqrt(self.mean_variance * reciprocal(variances))
        return residuals

    def weights(self, flips: np.ndarray) -> np.ndarray:
        """Return (vectors, q, n), whose product with the residuals is z, for (vectors, n) flips."""
        flipped = np.ascontiguousarray(flips.T)[:, :, None] * self.axes[:, None]
        flat = flipped.reshape(len(flipped), -1)
        left = (flat - self.basis @ (self.basis.T @ flat)).reshape(flipped.shape)
        # The nuisance terms take variance from a flipped score, and none from the real one.
        restore = matrix_power(self._variance(flipped), 0.5, scale=1)
        return restore @ matrix_power(self._variance(left), -0.5, scale=1) @ left.transpose(1, 2, 0)

    def _variance(self, weights: np.ndarray) -> np.ndarray:
        """Return the (vectors, q, q) covariance of what (n, vectors, q) weights add up."""
        spread = (self.covariance @ weights.reshape(len(weights), -1)).reshape(weights.shape)
        return weights.transpose(1, 2, 0) @ spread.transpose(1, 0, 2)


class FlippedScores:
    """The weights of each resample, which all the blocks of a connectome's features share."""

    def __init__(self, model: LinearModel) -> None:
        assert model.residuals
        self.models = [Scores(own) for own in (model, model.given_attendance) if own]
        for other in self.models[1:]:  # on like axes, or a reference level would matter
            other.axes = other.axes @ linalg.polar(other.axes.T @ self.models[0].axes)[0]
        self.is_skewed, self.width = model.residuals.is_skewed, model.axes.shape[1]
        self._last: tuple[np.ndarray | None, list[np.ndarray]] = None, []

    def weights(self, labels: np.ndarray, part: slice) -> list[np.ndarray]:
        """Return each model's, for a part of a batch of codes."""
        if labels.size * self.width > _KEPT_WEIGHTS:
            return self._weights(labels[part])
        if (last := self._last)[0] is not labels:
            last = self._last = labels, self._weights(labels)
        return [own[part] for own in last[1]]

    def _weights(self, labels: np.ndarray) -> list[np.ndarray]:
        flips = flip_weights(labels, self.is_skewed)
        return [own.weights(flips) for own in self.models]


class ScoreTest:
    """A :class:`~.statistics.Statistic`, whose label vectors are the codes of sign flips.

    A term of one column has a signed z. Any other has the sum of its q squares, which is
    approximately χ² with q degrees of freedom.
    """

    def __init__(self, values: np.ndarray, flipped: FlippedScores) -> None:
        self.flipped, self.width = flipped, flipped.width
        self.residuals = [own.residuals(values) for own in flipped.models]
        self._at_once = max(1, _ENTRIES // (self.width * max(values.shape)))

    @cached_property
    def coarse(self) -> list[np.ndarray]:
        """The residuals in single precision."""
        return [own.astype(np.float32) for own in self.residuals]

    def t(self, labels: np.ndarray) -> np.ndarray:
        """See :class:`~.statistics.Statistic`."""
        return self.test(labels)[self.width > 1]

    def test(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`~.statistics.Statistic`."""
        parts = [_statistic(*map(_product, own, self.residuals)) for own in self._weights(labels)]
        return (statistic := np.vstack(parts)), self._normal_score(statistic)

    def survey(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the feature in single precision, and test it in double, so that ties stay exact."""
        coarse, largest = [], []
        for weights in self._weights(labels):
            coarse.append(self._normal_score(_statistic(*map(_product, weights, self.coarse))))
            best = coarse[-1].argmax(axis=1)
            exact = map(np.matmul, weights, (own.T[best, :, None] for own in self.residuals))
            largest.append(self._normal_score(_statistic(*exact))[:, 0])
        return np.vstack(coarse), np.concatenate(largest)

    def _weights(self, labels: np.ndarray) -> Iterator[list[np.ndarray]]:
        for start in range(0, len(labels), self._at_once):
            yield self.flipped.weights(labels, slice(start, start + self._at_once))

    def _normal_score(self, statistic: np.ndarray) -> np.ndarray:
        return np.abs(statistic) if self.width == 1 else chi_square_z(statistic, self.width)


def _product(weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    flat = weights.reshape(-1, len(residuals)).astype(residuals.dtype, copy=False)
    return (flat @ residuals).reshape(*weights.shape[:2], -1)


def _statistic(z: np.ndarray, given_attendance: np.ndarray | None = None) -> np.ndarray:
    """Return the statistic of (vectors, q, features) scores.

    Where people leave because of their connectome, the model's own score is biased one way, and
    that given their attendance the other. The point between them that is nearest to zero is taken.
    """
    if given_attendance is not None:
        step = given_attendance - z
        share = -np.einsum("vqc,vqc->vc", z, step)
        share /= np.maximum(np.einsum("vqc,vqc->vc", step, step), 1e-30)
        step *= share.clip(0, 1, out=share)[:, None]
        z = np.add(z, step, out=step)
    return z[:, 0] if z.shape[1] == 1 else np.einsum("vqc,vqc->vc", z, z)


def chi_square_z(chi_square: np.ndarray, freedom: int) -> np.ndarray:
    """Return the |z| with the two-sided p of χ², which puts terms of any size on one scale."""
    table, slopes = _normal_scores(freedom, chi_square.dtype)
    steps = np.sqrt(chi_square) * _STEPS_A_UNIT
    lower = np.minimum(np.floor(steps), len(slopes) - 1)
    positions = lower.astype(np.intp)
    steps -= lower
    return table.take(positions) + steps * slopes.take(positions)


@cache
def _normal_scores(freedom: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    roots = np.arange(_STEPS_A_UNIT * _LARGEST_ROOT) / _STEPS_A_UNIT
    table = np.abs(special.ndtri(special.chdtrc(freedom, roots**2) / 2))
    return table.astype(dtype), np.diff(table).astype(dtype)
