"""The 95% interval of an edge's adjusted effect size.

Each comes from every participant's influence on the effect, so it assumes neither normal values nor
equal spreads. Relatives' influences are added before they are squared, and residuals are enlarged
for their leverage, as in HC2. No interval allows for an edge having been picked.
"""

import numpy as np
from scipy import sparse, special

from bids_conn.association.statistics import unit_residuals
from bids_conn.models.common.linear import column_blocks, column_space, reciprocal

_LARGEST_R = 1 - 1e-12


def difference_interval(
    d: np.ndarray,
    values: np.ndarray,
    basis: np.ndarray,
    contrast: np.ndarray,
    families: np.ndarray,
) -> np.ndarray:
    """Return the (2, columns) limits of a coefficient over the mean of residual deviations.

    Parameters
    ----------
    d : (columns,) array
    values : (n, columns) array
    basis : (n, rank) array
        Orthonormal, of all that the model holds but the contrast.
    contrast : (n,) array
        The groups as 0 and 1; or all ones, for the mean of changes.
    families : (n,) array of numbers from 0
    """
    g = unit_residuals(contrast[:, None].astype(np.float64), basis)
    weights, enlarge = g * reciprocal(g.T @ contrast), _enlarging(basis, g)
    members = (contrast == np.unique(contrast)[:, None]).astype(np.float64)
    sizes = members.sum(axis=1, keepdims=True)
    variances = []
    for part in column_blocks(values.shape[1], len(values)):
        residuals = unit_residuals(values[:, part], basis)
        errors = (residuals - g @ (g.T @ residuals)) * enlarge
        squares = errors**2
        spreads = np.sqrt(members @ squares / sizes)
        on_spread = (squares - members.T @ spreads**2) * (members.T @ reciprocal(sizes * spreads))
        influence = weights * errors - d[part] * on_spread / (2 * len(members))
        # A small group may have seen none of a rare value, and seem to have no spread. So each gets
        # one more, as in Agresti and Caffo's interval of proportions. Normal values add nothing.
        rare = np.sum(squares**2, axis=0) * reciprocal(squares.sum(axis=0)) - 3 * squares.mean(0)
        unseen = np.sum(members @ weights**2 / sizes) * np.maximum(rare, 0)
        variances.append(
            (_variance(influence, families) + unseen) * reciprocal(spreads.mean(0)) ** 2
        )
    margin = _quantile(g, families, basis) * np.sqrt(np.concatenate(variances))
    return np.array([d - margin, d + margin])


def correlation_limits(
    values: np.ndarray, basis: np.ndarray, terms: np.ndarray, families: np.ndarray
) -> np.ndarray:
    """Return the (2, columns) limits of each column's partial correlation with (n, d) terms.

    With one term it has a sign, and the interval is Fisher's. With more it is the multiple
    correlation, to whose square each further term adds one variance by chance.
    """
    axes, is_signed = unit_residuals(terms.astype(np.float64), basis), terms.shape[1] == 1
    axes = axes if is_signed else column_space(axes)
    enlarge, blocks = _enlarging(basis, axes), []
    for part in column_blocks(values.shape[1], len(values)):
        residuals = unit_residuals(values[:, part], basis)
        along = axes.T @ residuals
        r = along[0] if is_signed else np.linalg.norm(along, axis=0)
        g = axes @ (along * reciprocal(r))
        influence = (g * residuals - r * (g**2 + residuals**2) / 2) * enlarge
        r = r.clip(-_LARGEST_R, _LARGEST_R)
        blocks.append([np.arctanh(r), np.sqrt(_variance(influence, families)) / (1 - r**2)])
    z, error = np.hstack(blocks)
    # Where a few values carry an edge, their influence understates the error.
    error = np.maximum(error, 1 / np.sqrt(max(len(axes) - basis.shape[1] - 2, 1))) * (z != 0)
    limits = z + np.outer([-1, 1], _quantile(axes, families, basis) * error)
    if not is_signed:
        squares = np.maximum(limits, 0) ** 2 - max(axes.shape[1] - 1, 0) * error**2
        limits = np.sqrt(np.maximum(squares, [np.zeros_like(z), z**2]))
    return np.tanh(limits)


def _enlarging(basis: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return (n, 1): 1 / √(1 − leverage)."""
    leverage = np.sum(np.hstack([basis, axes]) ** 2, axis=1, keepdims=True)
    return 1 / np.sqrt(np.maximum(1 - leverage, 1e-8))


def _variance(influence: np.ndarray, families: np.ndarray) -> np.ndarray:
    """Return the variance of the sum of (n, columns) influences."""
    n, count = len(families), len(np.unique(families))
    by_family = sparse.csr_array((np.ones(n), (families, np.arange(n)))) @ influence
    return np.sum(by_family**2, axis=0) * count / max(count - 1, 1) * (n - 1) / n


def _quantile(axes: np.ndarray, families: np.ndarray, basis: np.ndarray) -> float:
    """Return Student's, for as many families as carry the contrast (Satterthwaite)."""
    weights = np.bincount(families, np.sum(axes**2, axis=1))
    carrying = weights.sum() ** 2 / max(np.sum(weights**2), 1e-300)
    freedom = min(carrying - 1, len(families) - basis.shape[1] - axes.shape[1])
    return float(special.stdtrit(max(freedom, 1), 0.975))
