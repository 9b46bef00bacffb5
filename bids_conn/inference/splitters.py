"""scikit-learn's splitters, and lists of splits, as cross-validation schemes."""

import copy
import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from bids_conn.inference.design import Design
from bids_conn.inference.folds import GivenFolds


def given_folds(cv: Any, design: Design, seed: int) -> GivenFolds:
    """Return the scheme that a splitter stands for.

    One that needs groups gets the families, or without relatives the sites.
    """
    splitter = copy.copy(check_cv(cv))
    if not isinstance(getattr(splitter, "random_state", 0), int | np.integer):
        splitter.random_state = seed
    groups = design.sites if design.sites.any() and not design.has_relatives else design.families
    deal = partial(_deal, splitter, groups, design.families)
    labels, rng = design.target.strata(design.target.values), np.random.default_rng(0)
    real = deal(labels)
    uses_labels = any((deal(rng.permutation(labels)) != real).any() for _ in range(3))
    return GivenFolds(int(real.max()) + 1, deal, uses_labels, len(real))


def _deal(
    splitter: Any, groups: np.ndarray, families: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    n = len(labels)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        splits = [
            (np.arange(n)[train], np.arange(n)[test])
            for train, test in splitter.split(np.zeros((n, 1)), labels, groups)
        ]
    # A repeated splitter holds out everyone once, and then begins again.
    size = max(1, len(splits) * n // max(sum(len(test) for _, test in splits), n))
    starts = range(0, max(len(splits), 1), size)
    return np.array([_folds(splits[start : start + size], families) for start in starts])


def _folds(splits: list[tuple[np.ndarray, np.ndarray]], families: np.ndarray) -> np.ndarray:
    """Return each participant's fold in one round of splits."""
    n = len(families)
    folds = np.zeros(n, dtype=np.int64)
    for fold, (_, test) in enumerate(splits):
        folds[test] = fold
    if len(splits) < 2 or not all(
        np.array_equal(np.sort(train), np.flatnonzero(folds != fold))
        and len(train) + len(test) == n
        for fold, (train, test) in enumerate(splits)
    ):
        raise ValueError(
            "cv must hold out every participant once and train on all the others, as KFold does. "
            "Give such a splitter, or a number of folds."
        )
    if len(set(zip(families, folds, strict=True))) > families.max() + 1:
        raise ValueError(
            "cv puts relatives, or one person's scans, in different folds, which would inflate the "
            "accuracy. Give GroupKFold, StratifiedGroupKFold or a number of folds."
        )
    return folds
