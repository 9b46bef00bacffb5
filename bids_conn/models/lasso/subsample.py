"""Draw a subsample inside each training set."""

import numpy as np

from bids_conn.models.common.splitting import INNER_FOLDS


def balanced_subsamples(
    labels: np.ndarray, inner: np.ndarray, seeds: np.ndarray, share: float
) -> np.ndarray:
    """Take equally many of each class, and as far as possible equally many in each inner fold.

    Parameters
    ----------
    labels : (n,) int8
    inner : (S, n) int
        Inner folds; -1 for the held-out.
    seeds : (S,) uint64
    share : float
        The part of the smaller class to take. At least one participant is taken.

    Returns
    -------
    (S, n) bool
    """
    count, n = inner.shape
    noise = np.array([np.random.default_rng(seed).random(n) for seed in seeds])
    cells = np.where(inner >= 0, labels * INNER_FOLDS + inner, 2 * INNER_FOLDS)
    in_cell = cells[:, :, None] == np.arange(2 * INNER_FOLDS + 1)
    sizes = in_cell.sum(axis=1)
    place = _ranks(cells + noise) - np.take_along_axis(sizes.cumsum(axis=1) - sizes, cells, axis=1)
    sizes = sizes[:, :-1].reshape(count, 2, INNER_FOLDS)
    # The k-th members of a fold's two classes form a pair. Both classes take whole pairs first,
    # in the same order, going round the folds.
    unpaired = place >= np.take_along_axis(sizes.min(axis=1), inner, axis=1)
    turn = (unpaired * n + place) * INNER_FOLDS + inner
    quota = np.maximum(np.rint(share * sizes.sum(axis=2).min(axis=1)), 1)[:, None]
    taken = np.zeros(inner.shape, dtype=bool)
    for label in (0, 1):
        taken |= _ranks(np.where((labels == label) & (inner >= 0), turn, np.inf)) < quota
    return taken


def plain_subsamples(inner: np.ndarray, seeds: np.ndarray, share: float) -> np.ndarray:
    """Return (S, n) bool: a share of each training set, and at least one participant."""
    train = inner >= 0
    noise = np.array([np.random.default_rng(seed).random(inner.shape[1]) for seed in seeds])
    quota = np.maximum(np.rint(share * train.sum(axis=1, keepdims=True)), 1)
    return _ranks(np.where(train, noise, np.inf)) < quota


def _ranks(keys: np.ndarray) -> np.ndarray:
    ranks = np.empty(keys.shape, dtype=np.int64)
    np.put_along_axis(ranks, keys.argsort(axis=1), np.arange(keys.shape[1]), axis=1)
    return ranks
