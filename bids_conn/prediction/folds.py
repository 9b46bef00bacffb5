"""Folds: drawn by a scheme, or given as scikit-learn's splits."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from bids_conn.data.design import Design
from bids_conn.errors import DataError
from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds
from bids_conn.prediction.targets import target_for
from bids_conn.resampling.exchangeability import Purpose, stream


class GivenFolds(NamedTuple):
    """The user's own way to split."""

    n_folds: int
    #: From (n,) strata to (draws, n): each participant's fold.
    deal: Callable[[np.ndarray], np.ndarray]
    uses_labels: bool
    draws: int


#: A number of folds, leave one family out, leave one site out, or the user's own.
Scheme = int | Literal["loo", "site"] | GivenFolds


class Splits(NamedTuple):
    """S training sets for one label vector, ordered by ensemble member and then by fold."""

    train: np.ndarray
    inner: np.ndarray
    seeds: np.ndarray


def count_folds(design: Design, scheme: Scheme) -> int:
    """Return the number of outer folds, or raise if the study cannot be split that way."""
    n_families = int(design.families.max()) + 1
    if n_families < 2:
        raise DataError("Everyone is in one family, so no one can be held out. Check --family.")
    if isinstance(scheme, GivenFolds):
        return scheme.n_folds
    if scheme == "loo":
        return n_families
    if scheme == "site":
        if not design.sites.any():
            raise DataError("Leaving one site out needs two or more sites. Name them with --site.")
        return int(design.sites.max()) + 1
    if not 2 <= scheme <= n_families:
        raise DataError(
            f"{n_families} participants or families cannot be split into {scheme} folds. "
            f"Give --cv a number from 2 to {n_families}, or loo."
        )
    return scheme


def count_draws(scheme: Scheme, repeats: int) -> int:
    """Return how often the folds are drawn. One family or site can be left out in one way only."""
    if isinstance(scheme, GivenFolds):
        return scheme.draws
    return repeats if isinstance(scheme, int) else 1


def training_sets(
    design: Design, scheme: Scheme, strata: np.ndarray, repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (repeats × folds, n) bool: who trains each fold."""
    n, n_folds = len(strata), count_folds(design, scheme)
    if isinstance(scheme, int):
        everyone = np.ones((repeats, n), dtype=bool)
        folds = deal_folds(everyone, n_folds, strata, design.families, rng)
    elif isinstance(scheme, GivenFolds):
        folds = np.resize(scheme.deal(strata), (repeats, n))
    else:
        folds = np.tile(design.families if scheme == "loo" else design.sites, (repeats, 1))
    return (folds[:, None, :] != np.arange(n_folds)[:, None]).reshape(-1, n)


def fixed_training_sets(design: Design, scheme: Scheme, seed: int, draws: int = 1) -> np.ndarray:
    """Return (draws × folds, n) bool, drawn without labels and so valid for every permutation."""
    if isinstance(scheme, GivenFolds) and scheme.uses_labels:
        scheme = scheme.n_folds
    return training_sets(design, scheme, design.sites, draws, stream(seed, Purpose.OUTER_FOLDS))


def balanced_parts(design: Design, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, n) bool: parts of the study, each like the whole in its target and sites."""
    return ~training_sets(design, count, _strata(design, design.term.values), 1, rng)


def stratified_splits(
    design: Design, scheme: Scheme, labels: np.ndarray, members: int, seed: int, permutation: int
) -> Splits:
    """Draw outer and inner folds for one label vector, balanced over class and then site."""
    strata = _strata(design, labels)
    outer_rng = stream(seed, Purpose.OUTER_FOLDS, permutation)
    train = training_sets(design, scheme, strata, members, outer_rng)
    rng = stream(seed, Purpose.INNER_FOLDS, permutation)
    return _with_inner(design, train, strata, rng)


def splits_within(
    design: Design,
    train: np.ndarray,
    labels: np.ndarray,
    members: int,
    seed: int,
    permutation: int,
    fold: int,
) -> Splits:
    """Draw each member's inner folds within one given training set, balanced over class."""
    rng = stream(seed, Purpose.INNER_FOLDS, permutation, fold)
    return _with_inner(design, np.tile(train, (members, 1)), _strata(design, labels), rng)


def label_free_splits(design: Design, train: np.ndarray, seed: int, fold: int) -> Splits:
    """Draw inner folds within one given training set that serve every permutation."""
    rng = stream(seed, Purpose.INNER_FOLDS, fold=fold)
    return _with_inner(design, train[None], design.sites, rng)


def _strata(design: Design, labels: np.ndarray) -> np.ndarray:
    # The step outweighs any family's sum of site numbers, so that class comes first.
    step = (design.sites.max() + 1) * np.bincount(design.families).max()
    return target_for(design).strata(labels) * step + design.sites


def _with_inner(
    design: Design, train: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> Splits:
    inner = deal_folds(train, INNER_FOLDS, strata, design.families, rng)
    return Splits(train, inner, rng.integers(2**63, size=len(train), dtype=np.uint64))


def given_folds(cv: Any, design: Design, seed: int) -> GivenFolds:
    """Return the scheme that a splitter stands for.

    One that needs groups gets the families, or without relatives the sites.
    """
    splitter = copy.copy(check_cv(cv))
    if not isinstance(getattr(splitter, "random_state", 0), int | np.integer):
        splitter.random_state = seed
    groups = design.sites if design.sites.any() and not design.has_relatives else design.families
    deal = partial(_deal, splitter, groups, design.families)
    labels, rng = target_for(design).strata(design.term.values), np.random.default_rng(0)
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
