"""Effect sizes, adjusted as the tests are, and their 95% confidence intervals.

An interval comes from every participant's influence on the effect, so it assumes neither normal
values nor equal spreads. Relatives' influences are added before they are squared, and residuals are
enlarged for their leverage, as in HC2. No interval allows for an edge having been picked.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from bids_conn.association.estimates import TermEstimates
from bids_conn.association.statistics import GroupModel, change_basis, normal_score
from bids_conn.data.design import Design
from bids_conn.data.linear_model import LinearModel
from bids_conn.models.common.linear import (
    BLOCK_ENTRIES,
    column_blocks,
    column_space,
    confound_basis,
    is_explained,
    reciprocal,
    unit_residuals,
)
from bids_conn.models.description import (
    JOINT_TERMS,
    SCORE,
    SEVERAL_GROUPS,
    SINGLE_TERMS,
    TWO_GROUPS,
    TWO_SCANS,
)
from bids_conn.runtime.limits import FEWEST_DESCRIBED

_LARGEST_R = 1 - 1e-12
#: A score is shown in bands of so many people.
_PEOPLE_A_BAND, _MOST_BANDS = 15, 5


class EffectSize(NamedTuple):
    """A standardised effect. Its functions take a design and (n, columns) adjusted values."""

    #: Its column in the tables.
    column: str
    #: Gives each column's effect, and the name of where it is highest.
    estimate: Callable[[Design, np.ndarray], tuple[np.ndarray, np.ndarray]]
    #: Takes those effects too, and gives their (2, columns) limits.
    limits: Callable[[Design, np.ndarray, np.ndarray], np.ndarray]


def effect_sizes(design: Design, values: np.ndarray, *, with_limits: bool = False) -> pd.DataFrame:
    """Return ``higher_in`` and the effect size of each of (n, columns) values as they were tested.

    The limits are ``effect_low`` and ``effect_high``. With them, a model's term of one column has
    its ``estimate``.
    """
    effect, parts = EFFECT_SIZES[design.kind], []
    for block in column_blocks(values.shape[1], len(values), BLOCK_ENTRIES):
        own = adjusted(design, values[:, block])
        sizes, highest = effect.estimate(design, own)
        part = {"higher_in": pd.Series(highest, dtype=object).mask(sizes == 0)}
        part[effect.column] = sizes
        if with_limits:
            part["effect_low"], part["effect_high"] = effect.limits(design, own, sizes)
        if with_limits and isinstance(design, LinearModel):
            part |= TermEstimates(design).coefficient(own)
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)


def adjusted(design: Design, values: np.ndarray) -> np.ndarray:
    """Remove the confounds' part of value ~ term + confounds from (n, columns) values.

    The groups' means then differ by the term's coefficient, which is what is tested, and each
    group's spread is that of its residuals. The mean of everyone stays as it was.
    """
    if isinstance(design, LinearModel):
        return TermEstimates(design).adjusted(values)
    if not design.is_adjusted:
        return values
    basis, term = _basis(design), design.term.columns.reshape(len(values), -1).astype(np.float64)
    g = (term - basis @ (basis.T @ term)) * unit_residuals(term, basis).any(axis=0)
    residuals = values - basis @ (basis.T @ values)
    residuals[:, is_explained(residuals, values)] = 0
    slopes = np.vstack([np.linalg.pinv(g, rcond=1e-8) @ residuals, values.mean(axis=0)])
    residuals += np.column_stack([term - term.mean(axis=0) - g, np.ones(len(g))]) @ slopes
    return residuals


def distributions(design: Design, values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the rows whose comparison shows an effect: groups, changes, or bands of a score."""
    term = design.term
    if isinstance(design, LinearModel):
        return _by_cell(design, values)
    if design.is_within:
        return {f"{term.names[-1]} minus {term.names[0]}": design.changes(values)}
    if term.levels is not None:
        return {str(name): values[term.values == code] for code, name in enumerate(term.levels)}
    score, count = term.values, np.clip(len(values) // _PEOPLE_A_BAND, 2, _MOST_BANDS)
    cuts = np.quantile(score, np.arange(1, count) / count)
    # The highest value is above every cut, so that a ceiling leaves two bands at least.
    bands = np.where(score == score.max(), len(cuts), np.searchsorted(cuts, score))
    members = [bands == band for band in np.unique(bands)]
    return {f"{score[own].min():.4g} to {score[own].max():.4g}": values[own] for own in members}


def _by_cell(model: LinearModel, values: np.ndarray) -> dict[str, np.ndarray]:
    """Sort the rows by the tested term's levels, with each number split at its median."""
    predictors, cells = model.predictors[model.tested[0]], {}
    codes = np.column_stack([coded.variable.sets for coded in predictors])
    for cell in np.unique(codes, axis=0):
        names = (
            str(own.variable.names[k]) + ("" if own.variable.levels else f" {own.predictor.column}")
            for own, k in zip(predictors, cell, strict=True)
        )
        if (rows := (codes == cell).all(axis=1)).sum() >= FEWEST_DESCRIBED:
            cells[", ".join(names)] = values[rows]
    return cells


def pairwise_contrasts(design: Design, values: np.ndarray) -> pd.DataFrame:
    """Return each pair of groups' difference, B minus A, indexed by the column of adjusted values.

    Without confounds the interval is that of Welch's t, and ``z`` has the p of that t.
    """
    term, basis, tables = design.term, _basis(design), []
    model, means = GroupModel.create(term.values, basis), _level_means(design, values)
    variances = model.fit(values - basis @ (basis.T @ values))[1]
    coefficients = np.linalg.pinv(model.members.T - basis @ (basis.T @ model.members.T), rcond=1e-8)
    for a, b in combinations(range(len(means)), 2):
        shares = (model.members @ (coefficients[b] - coefficients[a]) ** 2)[:, None] * variances
        total, difference = shares.sum(axis=0), means[b] - means[a]
        freedom = total**2 / np.maximum(1 / model.freedom @ shares**2, 1e-300)
        margin = special.stdtrit(np.maximum(freedom, 1), 0.975) * np.sqrt(total)
        d = cohens_d(values[term.values == a], values[term.values == b], model.freedom[[a, b]])
        named = {"group_a": term.names[a], "group_b": term.names[b], "difference": difference}
        interval = {"ci_low": difference - margin, "ci_high": difference + margin}
        z = normal_score(difference * reciprocal(np.sqrt(total)), np.maximum(freedom, 1))
        higher = pd.Series(term.named(np.where(difference > 0, b, a))).mask(d == 0)
        tables.append(
            pd.DataFrame({**named, **interval, "cohens_d": d, "higher_in": higher, "z": z})
        )
    return pd.concat(tables).sort_index(kind="stable")


def cohens_d(negative: np.ndarray, positive: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Return the difference of two groups' column means over the mean of their standard deviations.

    Each group has its own residual degrees of ``freedom``, of which covariates take some. A
    constant column has 0, and one that varies only between the groups has NaN.
    """
    difference = positive.mean(axis=0) - negative.mean(axis=0)
    spread = (_deviation(negative, freedom[0]) + _deviation(positive, freedom[1])) / 2
    varies_within = (np.ptp(positive, axis=0) > 0) | (np.ptp(negative, axis=0) > 0)
    d = difference / np.where(varies_within, spread, np.nan)
    return np.where(varies_within | (positive[0] != negative[0]), d, 0.0)


def _d(design: Design, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    negative, positive = (values[design.term.values == code] for code in (0, 1))
    freedom = GroupModel.create(design.term.values, _basis(design)).freedom
    highest = design.term.named(positive.mean(axis=0) > negative.mean(axis=0))
    return cohens_d(negative, positive, freedom), highest


def _d_limits(design: Design, values: np.ndarray, d: np.ndarray) -> np.ndarray:
    return difference_interval(d, values, _basis(design), design.term.values, design.families)


def _dz(design: Design, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    changes = design.changes(values)
    freedom = max(len(changes) - change_basis(design).shape[1] - 1, 1)
    spread = np.where(np.ptp(changes, axis=0) > 0, _deviation(changes, freedom), np.nan)
    dz = np.where(changes.any(axis=0), changes.mean(axis=0) / spread, 0.0)
    return dz, design.term.named(changes.mean(axis=0) > 0)


def _dz_limits(design: Design, values: np.ndarray, dz: np.ndarray) -> np.ndarray:
    everyone, families = np.ones(design.n_people), design.families[design.scans[:, 0]]
    return difference_interval(dz, design.changes(values), change_basis(design), everyone, families)


def _partial_r(design: Design, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    basis = _basis(design)
    r = unit_residuals(design.term.values[:, None], basis)[:, 0] @ unit_residuals(values, basis)
    return r, design.term.named(r > 0)


def _r_limits(design: Design, values: np.ndarray, _: np.ndarray) -> np.ndarray:
    term = design.term.columns.reshape(len(values), -1)
    return correlation_limits(values, _basis(design), term, design.families)


def _eta_squared(design: Design, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    basis = _basis(design)
    along = GroupModel.create(design.term.values, basis).axes @ unit_residuals(values, basis)
    return np.sum(along**2, axis=0), design.term.named(_level_means(design, values).argmax(axis=0))


def _term_size(model: Any, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    along = model.axes.T @ unit_residuals(model.whiten(values), model.null_basis)
    sizes = np.sum(along**2, axis=0) if model.has_joint_test else along[0]
    return sizes, TermEstimates(model).highest_group(values)


def _term_limits(model: Any, values: np.ndarray, _: np.ndarray) -> np.ndarray:
    whitened = model.whiten(values)
    limits = np.array(
        [correlation_limits(whitened, m.null_basis, m.axes, m.families) for m in model.variants]
    )
    low, high = limits[:, 0].min(axis=0), limits[:, 1].max(axis=0)
    if not model.has_joint_test:
        return np.array([low, high])
    return np.array([np.clip(0, low, high) ** 2, np.maximum(low**2, high**2)])


#: By the kind of design.
EFFECT_SIZES = {
    TWO_GROUPS: EffectSize("cohens_d", _d, _d_limits),
    TWO_SCANS: EffectSize("cohens_d", _dz, _dz_limits),
    SCORE: EffectSize("partial_r", _partial_r, _r_limits),
    SEVERAL_GROUPS: EffectSize("eta_squared", _eta_squared, lambda *given: _r_limits(*given) ** 2),
    SINGLE_TERMS: EffectSize("partial_r", _term_size, _term_limits),
    JOINT_TERMS: EffectSize("eta_squared", _term_size, _term_limits),
}


def _basis(design: Design) -> np.ndarray:
    return confound_basis(design.confounds.terms)


def _level_means(design: Design, values: np.ndarray) -> np.ndarray:
    return design.term.columns.T @ values / design.term.sizes[:, None]


def _deviation(values: np.ndarray, freedom: float) -> np.ndarray:
    """Return the residual standard deviation of each of (n, columns) adjusted values."""
    return values.std(axis=0) * np.sqrt(len(values) / freedom)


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
