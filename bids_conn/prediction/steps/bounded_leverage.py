"""Bound each participant's leverage in a saved model, so that it singles out no one.

A model's slopes, site means and weights are weighted sums of the training connectomes, with weights
that lie about in the span of the confounds and the target. The best combination of them explains a
share of someone's connectome that is their leverage in that span.

No one is left out. Two means that differ by one person give that person away too, and a spline
that has lost its last points extrapolates wildly.
"""

import numpy as np

from bids_conn.data.design import Confounds
from bids_conn.models.common.linear import confound_basis
from bids_conn.runtime.limits import FEWEST_DESCRIBED

#: How far the highest leverage may exceed the next. It is well under the 0.1 that is promised of
#: the explained variance, because a method's weights follow the target only roughly.
_MOST_ABOVE_NEXT = 0.02
#: How far it may exceed that of the ``FEWEST_DESCRIBED``-th, so that a few cannot hide each other.
_MOST_ABOVE_FEW = 1 / FEWEST_DESCRIBED
#: A weight is shrunk by this factor at a time, and is 0 once it is under the least.
_SHRINKAGE, _LEAST_WEIGHT = 0.9, 1e-3
#: The class's part of a leverage counts for nothing in a sparse model, once in a heavily penalised
#: one, and up to so many times in a lightly penalised one, which dwells on the hardest cases.
_MOST_CLASS_WEIGHT = 2.5


def bound_confounds(
    confounds: Confounds, classes: np.ndarray, rows_each: int, keeps_site_means: bool
) -> tuple[Confounds, Confounds]:
    """Find confounds on which a least-squares fit gives no one outstanding leverage.

    The covariates of someone who stands out are shrunk towards those of their class at their site.
    These serve as instruments, as in two-stage least squares: the true covariates are projected on
    them, so that the slopes stay unbiased.

    Parameters
    ----------
    confounds : Confounds
        Any numeric columns. Someone at a rare site has the others' mean for indicators.
    classes : (n,) int array
        All 0 for a score.
    rows_each : int
        The consecutive rows of one participant, which share a weight.
    keeps_site_means : bool
        As ComBat does. The mean of everyone then gives away that of the rare sites, so if these
        have too few people in all, they join the largest site.

    Returns
    -------
    recoded : Confounds
        What to correct everyone for: their own, unless no weight above 0 would hide them.
    bounded : Confounds
        What to fit the correction on.
    """
    sites, instruments = confounds.sites.copy(), confounds.covariates
    at_rare_site = ~(sites == 1).any(axis=1) & (keeps_site_means and bool(sites.size))
    if 0 < at_rare_site.sum() < FEWEST_DESCRIBED:
        sites[at_rare_site] = _commonest(sites[~at_rare_site])
        at_rare_site[:] = False
    indicators, weights = classes[:, None] == np.unique(classes), np.ones(len(classes))
    has_moved = np.zeros(len(classes), dtype=bool)
    while True:
        terms = np.column_stack([instruments, sites, at_rare_site])
        alone, joint = (
            leverage(span)[::rows_each] * rows_each
            for span in (terms, np.hstack([terms, indicators]))
        )
        # The last is the worst case already, so it is scaled down in place of a margin.
        leverages = joint, alone, alone / _MOST_CLASS_WEIGHT + joint - alone
        outstanding = [own.argmax() * rows_each for own in leverages if _stands_out(own)]
        highest = joint.argmax() * rows_each
        if shrinkable := [row for row in outstanding if weights[row]]:
            weights[shrinkable[0] : shrinkable[0] + rows_each] = _shrunk(weights[shrinkable[0]])
        elif sites.size and not has_moved[highest] and _leads(joint)[1] > _MOST_ABOVE_FEW:
            # Theirs is the exception to sites that would otherwise determine the class.
            sites[highest] = _commonest(sites[classes == classes[highest]])
            has_moved[highest] = True
        else:
            break
        instruments = _towards_peers(confounds.covariates, weights, sites, classes)
    covariates = np.where(weights[:, None] > 0, confounds.covariates, instruments)
    recoded = Confounds(covariates, sites)
    if np.array_equal(covariates, instruments):
        return recoded, recoded
    basis = confound_basis(np.hstack([instruments, sites]))
    projected = basis @ (basis.T @ covariates)
    is_constant = np.ptp(covariates, axis=0) == 0  # its rounding would pass for a term
    return recoded, Confounds(np.where(is_constant, covariates, projected), sites)


def bound_scores(scores: np.ndarray, confounds: Confounds) -> np.ndarray:
    """Shrink each of (n,) residual scores that would give its participant outstanding leverage."""
    weights = np.ones(len(scores))
    while True:
        leverages = leverage(np.column_stack([confounds.terms, weights * scores]))
        highest = leverages.argmax()
        if not (_stands_out(leverages) and weights[highest]):
            return weights * scores
        weights[highest] = _shrunk(weights[highest])


def _towards_peers(
    covariates: np.ndarray, weights: np.ndarray, sites: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Weight each row's departure from the mean of the unweighted rows that are most like it."""
    shrunk = covariates.copy()
    for row in np.flatnonzero(weights < 1):
        at_site = (sites == sites[row]).all(axis=1)
        choices = at_site & (classes == classes[row]), at_site, True
        chosen = next(filter(np.any, (rows & (weights == 1) for rows in choices)), at_site)
        peers = covariates[chosen]
        # Exact for a constant column, in which rounding would mark this row.
        mean = peers.mean(axis=0).clip(peers.min(axis=0), peers.max(axis=0))
        shrunk[row] = mean + weights[row] * (covariates[row] - mean)
    return shrunk


def _shrunk(weight: float) -> float:
    return weight * _SHRINKAGE if weight > _LEAST_WEIGHT else 0.0


def _leads(leverages: np.ndarray) -> tuple[float, float]:
    """Return by how much the highest leverage exceeds the next, and the last of the top few."""
    top = np.sort(leverages)[::-1][:FEWEST_DESCRIBED]
    return top[0] - top[1], top[0] - top[-1]


def _stands_out(leverages: np.ndarray) -> bool:
    above_next, above_few = _leads(leverages)
    return above_next > _MOST_ABOVE_NEXT or above_few > _MOST_ABOVE_FEW


def _commonest(rows: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    return distinct[counts.argmax()]


def leverage(confounds: np.ndarray) -> np.ndarray:
    """Return each participant's weight in their own fitted value, for (n, q) confounds."""
    return np.sum(confound_basis(confounds) ** 2, axis=1)
