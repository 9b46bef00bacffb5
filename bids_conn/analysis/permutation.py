"""``permutation_test``: the engine for one estimator and plain arrays."""

import dataclasses
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils import assert_all_finite, check_consistent_length, check_scalar, check_X_y

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.data.design import (
    FEWEST_REPEATED,
    FEWEST_SCORE_VALUES,
    MOST_AT_ONE_VALUE,
    Design,
    Term,
    within_people,
)
from bids_conn.data.features import Features
from bids_conn.models.adapter import Adapter, RegressorAdapter
from bids_conn.models.base import EdgeTest, Predictor, in_order_of
from bids_conn.models.bmcp.classifier import BMCP
from bids_conn.models.bmcp.colour_bayes import ColourBayes
from bids_conn.models.description import SCORE
from bids_conn.models.registry import methods_for
from bids_conn.phrases import joined
from bids_conn.prediction.folds import Scheme, given_folds
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.runtime.limits import MAX_GROUPS, MAX_REPEATS


def is_a_score(y: Any, estimator: Any, asked: str | None) -> bool:
    """Tell a score from groups, and refuse an estimator that cannot take it."""
    labels = pd.Series(np.ravel(np.asarray(y, dtype=object))).infer_objects()
    if labels.isna().any():
        raise ValueError(f"y is missing for {labels.isna().sum()} participant(s). Leave them out.")
    if asked not in (None, "groups", "score"):
        raise ValueError(f"target_kind must be 'groups' or 'score', not {asked!r}.")
    count, is_test = labels.nunique(), isinstance(estimator, EdgeTest)
    is_numeric = pd.api.types.is_numeric_dtype(labels) and not isinstance(
        getattr(y, "dtype", None), pd.CategoricalDtype
    )
    regresses = not is_test and is_regressor(estimator)
    if is_test and is_numeric and not asked and 2 < count < FEWEST_SCORE_VALUES:
        raise ValueError(f"y has {count} distinct numbers. Give target_kind 'groups' or 'score'.")
    looks_like = is_numeric and (regresses or count >= FEWEST_SCORE_VALUES)
    is_score = asked == "score" if asked else looks_like
    if is_score and not is_numeric:
        raise ValueError(f"y is to be a score, but holds categories such as '{labels.iloc[0]}'.")
    if is_score != regresses and not is_test:
        what = f"{count} distinct numbers, as a continuous score does" if is_score else "groups"
        able = [each.estimator.partition(":")[2] for each in methods_for(SCORE).values()]
        remedy = (
            f"a regressor of scikit-learn, or one of {', '.join(able)}"
            if is_score
            else "a classifier"
        )
        raise ValueError(
            f"y has {what}, which {type(estimator).__name__} cannot take. Give {remedy}."
        )
    return is_score


def tested_term(y: np.ndarray, is_score: bool) -> Term:
    """Return (n,) values as a term, or refuse one that cannot be tested."""
    if not is_score:
        if not 2 <= (count := len(np.unique(y))) <= MAX_GROUPS:
            raise ValueError(f"y must have from 2 to {MAX_GROUPS} classes, and it has {count}.")
        return Term.factor(y)
    score = Term.score(y)
    value, count = score.mode
    if count > MOST_AT_ONE_VALUE * len(y) or not Design.create(score).is_testable:
        raise ValueError(
            f"y varies too little to be a score: {count} of its {len(y)} values are {value:g}. "
            "Make groups of it, or leave those participants out."
        )
    return score


def order_by_person(people: np.ndarray, term: Term) -> np.ndarray:
    """Return the rows by person and then scan, so that their given order changes no result."""
    if len(term.levels or ()) != 2:
        raise ValueError("With within, y must have two values: which scan each row is.")
    counts = pd.crosstab(people, term.values)
    if pd.isna(people).any() or (counts != 1).any(axis=None):
        odd = joined(map(str, counts.index[(counts != 1).any(axis=1)]), 5) or "a row without a name"
        raise ValueError(
            f"within needs one row of each scan for everyone. Mend or leave out {odd}."
        )
    if len(counts) < FEWEST_REPEATED:
        raise ValueError(f"within needs at least {FEWEST_REPEATED} people, and has {len(counts)}.")
    return np.lexsort((term.values, pd.factorize(people, sort=True)[0]))


def terms_of(confounds: Any) -> np.ndarray:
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
    within: Any = None,
    repeats: int = 1,
    target_kind: str | None = None,
    harmonise: str = "regress",
) -> Result:
    """Cross-validate a model, and test its predictions and its edges against permuted labels.

    Parameters
    ----------
    estimator : classifier or regressor
        One of this package's, any of scikit-learn's or a pipeline, ``Edgewise()``,
        ``NetworkBasedStatistic()`` or ``ThresholdFreeNBS()``.
    X : (participants, edges) array or DataFrame
        Where it has an index of ids, the other arguments that have one are matched to it.
    y : (participants,) array
        Two or more groups, or a score. Of two, the later in sorted order is the positive class.
    confounds : (participants, q) array or DataFrame, optional
        Numbers, or text for categories. They are regressed out within each fold, and labels are
        permuted conditionally on them.
    sites, families : (participants,) arrays of names, optional
        Labels are permuted within sites, and families move whole and share a fold.
    cv : int, "loo", "site", scikit-learn splitter or list of splits, optional
        The default is the method's own. Splits must hold out everyone equally often. A stratifying
        splitter draws anew for each permutation; where folds must be free of labels (with
        confounds, sites, ``Logistic`` or ``BMCP``), as many random folds take its place.
    permutations : int, default=1000
    seed : int, default=0
    n_jobs : int, default=1
        Processes to use. The result does not depend on it.
    pairs : (edges, 2) int array, optional
        Each column's two nodes. Only the network-based statistic needs them.
    within : (scans,) array of names, optional
        Whose scan each row is. Everyone then has two rows, one for each value of ``y``, and is
        compared with themselves.
    repeats : int, default=1
        Draws of the folds to average, in the permutations too, where ``cv`` is a number.
    target_kind : {"groups", "score"}, optional
        Unless given, a regressor means a score and a classifier groups. For a test of edges, text
        or two values mean groups, and ten or more distinct numbers a score.
    harmonise : {"regress", "combat"}, default="regress"
        With "combat", the ``sites`` are given one spread too, within each fold.

    Returns
    -------
    Result
    """
    y = in_order_of(X, y, "y")
    reference = X if isinstance(X, pd.DataFrame) else y
    confounds = in_order_of(reference, confounds, "confounds")
    sites = in_order_of(reference, sites, "sites")
    families = in_order_of(reference, families, "families")
    within = in_order_of(reference, within, "within")
    is_score = is_a_score(y, estimator, target_kind)
    values, y = check_X_y(
        X, y, dtype=np.float64, order="C", force_writeable=True, ensure_all_finite="allow-nan"
    )
    check_consistent_length(y, confounds, sites, families, within)
    covariates = None if confounds is None else terms_of(confounds)
    term = tested_term(y, is_score)
    rows = None if within is None else order_by_person(np.asarray(within), term)
    design = Design.create(term, covariates, sites, families, within)
    if rows is not None:
        design = design.subset(rows)
        values = within_people(values[rows], design.people)
    permutations = int(check_scalar(permutations, "permutations", Integral, min_val=0))
    seed = int(check_scalar(seed, "seed", Integral, min_val=0))
    analysis = _analysis(estimator, values, None if pairs is None else np.asarray(pairs))
    repeats = int(check_scalar(repeats, "repeats", Integral, min_val=1, max_val=MAX_REPEATS))
    scheme = analysis.scheme if cv is None else _scheme(cv, design, seed)
    if repeats > 1 and not isinstance(scheme, int):
        raise ValueError("repeats needs cv to be a number of folds. Or give a repeated splitter.")
    if harmonise not in ("regress", "combat"):
        raise ValueError(f"harmonise must be 'regress' or 'combat', not {harmonise!r}.")
    if harmonise == "combat" and not design.confounds.sites.size:
        raise ValueError("ComBat needs two or more sites, and cannot be used with within.")
    steps = steps_for(analysis.colouring, harmonise)
    analysis = dataclasses.replace(analysis, scheme=scheme, repeats=repeats, steps=steps)
    (result,) = Engine(design, permutations, seed, int(n_jobs)).evaluate([analysis])
    if rows is None or result.folds is None:
        return result
    back = np.argsort(rows)
    return dataclasses.replace(result, scores=result.scores[back], folds=result.folds[back])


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
    adapter = RegressorAdapter if is_regressor(estimator) else Adapter
    method = estimator if isinstance(estimator, Predictor) else adapter(estimator)
    return Analysis(Features(values), method, method.default_folds)
