"""The engine for one estimator and plain arrays."""

import dataclasses
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, check_consistent_length, check_scalar, check_X_y

from bids_conn.inference.design import Design
from bids_conn.inference.engine import Analysis, Engine
from bids_conn.inference.features import Features
from bids_conn.inference.folds import Scheme
from bids_conn.inference.results import Result
from bids_conn.inference.splitters import given_folds
from bids_conn.inference.steps.sequence import steps_for
from bids_conn.inference.targets.two_groups import TwoGroups
from bids_conn.models.adapter import Adapter
from bids_conn.models.base import EdgeTest, Method
from bids_conn.models.bmcp.classifier import BMCP
from bids_conn.models.bmcp.colour_bayes import ColourBayes
from bids_conn.models.common.alignment import in_order_of


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    confounds: Any = None,
    sites: Any = None,
    families: Any = None,
    cv: Any = None,
    permutations: int = 1000,
    seed: int = 0,
    n_jobs: int = 1,
    pairs: Any = None,
) -> Result:
    """Cross-validate a classifier, and test its accuracy and its edges against permuted labels.

    Parameters
    ----------
    estimator : classifier
        One of this package's, any scikit-learn classifier or pipeline, ``Edgewise()`` or
        ``NetworkBasedStatistic()``.
    X : (participants, edges) array or DataFrame
        Where it has an index of ids, the other arguments that have one are matched to it.
    y : (participants,) array with two distinct values
        The later in sorted order is the positive class.
    confounds : (participants, q) array or DataFrame, optional
        Numbers, or text for categories. They are regressed out within each fold, and labels are
        permuted conditionally on them.
    sites, families : (participants,) arrays of names, optional
        Labels are permuted within sites, and families move whole and share a fold.
    cv : int, "loo", "site", scikit-learn splitter or list of splits, optional
        The default is the method's own. Splits must hold out everyone once. A stratifying splitter
        draws anew for each permutation; where folds must be free of labels (with confounds, sites,
        ``Logistic`` or ``BMCP``), as many random folds take its place.
    permutations : int, default=1000
    seed : int, default=0
    n_jobs : int, default=1
        Processes to use. The result does not depend on it.
    pairs : (edges, 2) int array, optional
        Each column's two nodes. Only the network-based statistic needs them.

    Returns
    -------
    Result
    """
    y = in_order_of(X, y, "y")
    reference = X if isinstance(X, pd.DataFrame) else y
    confounds = in_order_of(reference, confounds, "confounds")
    sites = in_order_of(reference, sites, "sites")
    families = in_order_of(reference, families, "families")
    _check_two_classes(y)
    values, y = check_X_y(
        X, y, dtype=np.float64, order="C", force_writeable=True, ensure_all_finite="allow-nan"
    )
    check_consistent_length(y, confounds, sites, families)
    covariates = None if confounds is None else _terms(confounds)
    design = Design.create(TwoGroups.from_labels(y), covariates, sites, families)
    permutations = int(check_scalar(permutations, "permutations", Integral, min_val=0))
    seed = int(check_scalar(seed, "seed", Integral, min_val=0))
    analysis = _analysis(estimator, values, None if pairs is None else np.asarray(pairs))
    if cv is not None:
        analysis = dataclasses.replace(analysis, scheme=_scheme(cv, design, seed))
    return Engine(design, permutations, seed, int(n_jobs)).evaluate([analysis])[0]


def _check_two_classes(y: Any) -> None:
    labels = pd.Series(np.ravel(np.asarray(y, dtype=object)))
    if labels.isna().any():
        raise ValueError(f"y is missing for {labels.isna().sum()} participant(s). Leave them out.")
    if (count := labels.nunique()) != 2:
        is_score = count >= 10 and pd.api.types.is_numeric_dtype(labels.infer_objects())
        raise ValueError(
            f"y must have two classes, and it has {count}"
            + (" distinct numbers, as a continuous score does." if is_score else ".")
        )


def _terms(confounds: Any) -> np.ndarray:
    """Return numbers as they are, and one indicator for each category."""
    table = pd.DataFrame(confounds)
    terms = [np.empty((len(table), 0))]
    for name, column in table.items():
        if column.isna().any():
            raise ValueError(f"confounds has missing values (NaN) in the column {name}.")
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if numbers.notna().all() and not isinstance(column.dtype, pd.CategoricalDtype):
            terms.append(numbers.to_numpy(dtype=float)[:, None])
        elif column.nunique() > len(table) / 3:
            raise ValueError(
                f"The column {name} of confounds has {column.nunique()} categories, such as "
                f"'{column.iloc[numbers.isna().argmax()]}', too many for {len(table)} "
                "participants. Make it numbers, or merge rare categories."
            )
        else:
            terms.append(pd.get_dummies(column.astype(str)).to_numpy(dtype=float))
    assert_all_finite(np.hstack(terms), input_name="confounds")
    return np.hstack(terms)


def _scheme(cv: Any, design: Design, seed: int) -> Scheme:
    if isinstance(cv, Integral):
        return int(cv)
    if isinstance(cv, str | float):
        if cv not in ("loo", "site"):
            raise ValueError(f"cv must be a whole number, 'loo', 'site' or a splitter, not {cv!r}.")
        return "loo" if cv == "loo" else "site"
    return given_folds(cv, design, seed)


def _analysis(estimator: Any, values: np.ndarray, pairs: np.ndarray | None) -> Analysis:
    if isinstance(estimator, BMCP):
        # The engine colours once a fold, not once a permutation.
        features = Features(estimator.mark_absent(values), estimator.modalities)
        classifier = ColourBayes(estimator.top_edges, estimator.bootstraps)
        return Analysis(
            features, classifier, classifier.default_folds, steps_for(estimator.colouring)
        )
    assert_all_finite(values, input_name="X")
    if isinstance(estimator, EdgeTest):
        return Analysis(Features(values, pairs=pairs), estimator)
    method = estimator if isinstance(estimator, Method) else Adapter(estimator)
    return Analysis(Features(values), method, method.default_folds)
