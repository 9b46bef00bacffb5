"""Small studies and batches for the tests of the linear methods."""

import numpy as np

from bids_conn.models.base import Batch
from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds


def study(n=60, edges=40, seed=0, effect=1.2):
    """Return correlated edges in unequal units, and unequal classes that differ in five."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(n) < 0.4 * n).astype(np.int8)
    values = rng.normal(size=(n, edges)) + 0.5 * rng.normal(size=(n, 1))
    values[:, :5] += effect * labels[:, None]
    return values * rng.uniform(0.5, 3, edges) + rng.normal(size=edges), labels


def coloured(values):
    """Return each edge's tercile."""
    return (values > np.quantile(values, [1 / 3, 2 / 3], axis=0)[:, None]).sum(0).astype(np.int8)


def one_fold(labels, held_out=10, seed=0):
    """Return a batch in which every label vector holds out the last participants."""
    labels = np.atleast_2d(labels).astype(np.int8)
    rows, n = labels.shape
    train = np.arange(n)[None] < n - held_out
    rng = np.random.default_rng(seed)
    inner = deal_folds(train, INNER_FOLDS, np.zeros(n, int), np.arange(n), rng)
    seeds = np.full((rows, 1), seed, dtype=np.uint64)
    return Batch(labels, np.tile(train, (rows, 1, 1)), np.tile(inner, (rows, 1, 1)), seeds, True)
