"""How far the permutations move the labels."""

import numpy as np
from scipy.stats import binom, rankdata

from bids_conn.errors import DataError
from bids_conn.models.common.linear import confound_basis
from bids_conn.resampling.pvalues import ALPHA

_DRAWS_RANKED, _DRAWS_COMPARED = 100, 400
#: Labels that correlate so closely with the real ones, given the covariates, repeat their result.
_SAME = 0.95
#: The chance of refusing a design that could just have given a significant result.
_DOUBT = 1e-3
_ROUNDING = 1e-8


class ImmobileLabelsError(DataError):
    """What is adjusted for leaves nothing to permute."""


def mobility(labels: np.ndarray) -> float:
    """Return how far the draws changed the labels, as a share of what free shuffling changes."""
    if labels.dtype.kind == "f":  # nearly every score moves, but perhaps only to a neighbour
        ranks = rankdata(labels[:_DRAWS_RANKED], axis=1)
        return float(np.mean((ranks[1:] - ranks[0]) ** 2) / (2 * ranks[0].var()))
    shares = np.unique(labels[0], return_counts=True)[1] / labels.shape[1]
    return float(np.mean(labels[1:] != labels[0]) / (1 - np.sum(shares**2)))


def cannot_move(labels: np.ndarray, confounds: np.ndarray) -> bool:
    """Tell whether clearly over 5% of (1 + permutations, n) labels repeat the real ones.

    They are compared given the (n, q) confounds. No effect, however large, could then be
    significant.
    """
    if not len(drawn := labels[1 : 1 + _DRAWS_COMPARED]):
        return False
    basis = confound_basis(confounds)
    levels = np.unique(labels[0])
    has_indicators = labels.dtype.kind != "f" and len(levels) > 2

    def left_by_covariates(values: np.ndarray) -> np.ndarray:
        terms = (values[:, None] == levels if has_indicators else values).astype(float)
        left = np.ravel(terms - basis @ (basis.T @ terms))
        size = np.linalg.norm(left)
        return left / (size if size > _ROUNDING * np.linalg.norm(terms) else np.inf)

    real = left_by_covariates(labels[0])
    repeats = sum(abs(real @ left_by_covariates(each)) > _SAME for each in drawn)
    return not real.any() or binom.sf(repeats - 1, len(drawn), ALPHA) < _DOUBT
