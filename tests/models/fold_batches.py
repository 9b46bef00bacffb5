"""Small studies and batches for the tests of the lasso and the forest."""

import numpy as np

from bids_conn.models.base import Batch
from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds


def planted(negatives, positives, edges, effect=1.2, seed=0):
    """Return normal values whose first three columns are higher in class 1, and the labels."""
    labels = np.repeat(np.int8([0, 1]), [negatives, positives])
    values = np.random.default_rng(seed).standard_normal((len(labels), edges))
    values[:, :3] += effect * labels[:, None]
    return values, labels


def fold_batch(labels, folds=5, seed=0):
    """Return one label vector with its stratified training sets."""
    rng, labels, people = np.random.default_rng(seed), np.int8(labels), np.arange(len(labels))
    outer = deal_folds(np.ones((1, len(labels)), dtype=bool), folds, labels, people, rng)
    train = outer != np.arange(folds)[:, None]
    inner = deal_folds(train, INNER_FOLDS, labels, people, rng)
    seeds = rng.integers(2**63, size=folds, dtype=np.uint64)
    return Batch(labels[None], train[None], inner[None], seeds[None], detailed=True)
