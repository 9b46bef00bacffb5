"""Natural cubic splines of continuous covariates, so that a curved effect is adjusted for too."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline

#: A study needs more than so many people for each column of covariates.
PEOPLE_A_COLUMN = 3
#: The quantiles of three and of four knots (Harrell 2015), by the people that each nuisance column
#: must then have. In a small study, a fourth knot would cost much power.
_QUANTILES = {PEOPLE_A_COLUMN: (0.1, 0.5, 0.9), 15: (0.05, 0.35, 0.65, 0.95)}

#: One covariate's knots in rising order; none if it stays a straight line.
Knots = tuple[float, ...]


def choose_knots(covariates: np.ndarray, people: int, columns: int) -> tuple[Knots, ...]:
    """Return the knots of each of (n, q) covariates, in a study with so many nuisance columns.

    No label is used. Every covariate gets three knots before any gets four, the first ones first.
    """
    chosen: list[Knots] = [()] * covariates.shape[1]
    for needed, quantiles in _QUANTILES.items():
        for position, values in enumerate(covariates.T):
            if needed * (columns + 1) < people and (knots := _knots(values, quantiles)):
                chosen[position], columns = knots, columns + 1
    return tuple(chosen)


def spline_terms(covariates: np.ndarray, knots: Sequence[Knots]) -> np.ndarray:
    """Return the columns that, beside the (n, q) covariates themselves, span their splines."""
    terms = [np.empty((len(covariates), 0))]
    for values, own in zip(covariates.T, knots, strict=True):
        if own:
            basis = CubicSpline(own, np.eye(len(own))[:, 1:-1], bc_type="natural")
            inside = values.clip(own[0], own[-1])
            # Past its outer knots, a natural spline goes on as a straight line.
            terms.append(basis(inside) + basis(inside, 1) * (values - inside)[:, None])
    return np.hstack(terms)


def _knots(values: np.ndarray, quantiles: Sequence[float]) -> Knots:
    distinct = np.unique(values)
    if len(distinct) < len(quantiles):
        return ()
    knots = np.quantile(values, quantiles)
    # Where many people share a value, as with a scan's full length, knots would coincide.
    return tuple((knots if np.diff(knots).all() else np.quantile(distinct, quantiles)).tolist())
