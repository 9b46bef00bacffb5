"""From the arrays that a Python user has to a target and its confounds."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils import assert_all_finite

from bids_conn.inference.targets.base import Target
from bids_conn.inference.targets.kinds import FEWEST_SCORE_VALUES, groups_of
from bids_conn.inference.targets.score import MOST_AT_ONE_VALUE, Score
from bids_conn.inference.targets.two_groups import TwoGroups
from bids_conn.inference.targets.two_scans import FEWEST_PEOPLE, TwoScans
from bids_conn.models.base import EdgeTest
from bids_conn.models.description import SCORE
from bids_conn.models.registry import methods_for
from bids_conn.phrases import joined
from bids_conn.runtime.limits import MAX_GROUPS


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


def target_of(y: np.ndarray, is_score: bool) -> Target:
    """Return the target of (n,) values, or refuse one that cannot be tested."""
    if is_score:
        score = Score(y.astype(np.float64))
        value, count = score.commonest
        if count > MOST_AT_ONE_VALUE * len(y) or not score.is_complete:
            raise ValueError(
                f"y varies too little to be a score: {count} of its {len(y)} values are {value:g}. "
                "Make groups of it, or leave those participants out."
            )
        return score
    names, codes = np.unique(y, return_inverse=True)
    if not 2 <= len(names) <= MAX_GROUPS:
        raise ValueError(f"y must have from 2 to {MAX_GROUPS} classes, and it has {len(names)}.")
    return groups_of(codes, list(names))


def in_pairs(people: np.ndarray, target: Target) -> tuple[np.ndarray, TwoScans]:
    """Return the order of rows that puts each person's scan A before their B, and its target."""
    if not isinstance(target, TwoGroups):
        raise ValueError("With within, y must have two values: which scan each row is.")
    counts = pd.crosstab(people, target.values)
    if pd.isna(people).any() or (counts != 1).any(axis=None):
        odd = joined(map(str, counts.index[(counts != 1).any(axis=1)]), 5) or "a row without a name"
        raise ValueError(
            f"within needs one row of each scan for everyone. Mend or leave out {odd}."
        )
    if len(counts) < FEWEST_PEOPLE:
        raise ValueError(f"within needs at least {FEWEST_PEOPLE} people, and has {len(counts)}.")
    rows = np.lexsort((target.values, pd.factorize(people, sort=True)[0]))
    return rows, TwoScans(target.values[rows], target.names)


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
