"""Deal participants into folds."""

import numpy as np

INNER_FOLDS = 5
_SCORE_STRATA = 5


def score_strata(score: np.ndarray) -> np.ndarray:
    """Return (n,) numbers from 0: each participant's fifth of a score. Ties stay together."""
    return np.searchsorted(np.sort(score), score) * _SCORE_STRATA // len(score)


def deal_folds(
    included: np.ndarray,
    n_folds: int,
    strata: np.ndarray,
    families: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Shuffle families within strata and deal them out like cards, once for each row.

    Parameters
    ----------
    included : (rows, n) bool
        Who takes part in each deal. A family is in or out as a whole.
    n_folds : int
    strata : (n,) non-negative int
        Folds are balanced over these. A family's stratum is its size and its members' sum.
    families : (n,) int
        Numbered from 0 without gaps. Unrelated participants are families of one.

    Returns
    -------
    (rows, n) int16
        Each participant's fold, or -1 if not included.
    """
    sizes = np.bincount(families)
    totals = np.bincount(families, weights=strata)
    order_key = totals - sizes * (totals.max() + 1)  # large families first
    first_member = np.unique(families, return_index=True)[1]
    taking_part = included[:, first_member]
    keys = np.where(taking_part, order_key + rng.random(taking_part.shape), np.inf)
    folds = np.where(taking_part, row_ranks(keys) % n_folds, -1)
    return folds.astype(np.int16).take(families, axis=1)


def row_ranks(keys: np.ndarray) -> np.ndarray:
    """Return each key's place, from 0, in its sorted row."""
    ranks = np.empty(keys.shape, dtype=np.int64)
    np.put_along_axis(ranks, keys.argsort(axis=1), np.arange(keys.shape[1]), axis=1)
    return ranks
