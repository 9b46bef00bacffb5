"""A fitted estimator as plain arrays, so that it is saved without pickle."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone


def fitted_parts(estimator: Any) -> list[Any]:
    """Return its models of each class against the rest, or else the estimator alone."""
    return list(getattr(estimator, "estimators_", [estimator]))


def fitted_arrays(estimator: BaseEstimator) -> dict[str, np.ndarray]:
    """Return an estimator's fitted attributes by name, and those of its parts as ``0.name``."""
    state = {
        name: each for name, each in vars(estimator).items() if re.fullmatch(r"[a-z]\w*_", name)
    }
    for number, part in enumerate(state.pop("estimators_", ())):
        state |= {f"{number}.{name}": each for name, each in fitted_arrays(part).items()}
    return {name: np.asarray(each) for name, each in state.items()}


def restore_fitted(estimator: BaseEstimator, arrays: Mapping[str, np.ndarray]) -> None:
    """Undo :func:`fitted_arrays`."""
    numbers = sorted({int(key.partition(".")[0]) for key in arrays if "." in key})
    owners = {str(number): clone(estimator) for number in numbers}
    if owners:
        estimator.estimators_ = list(owners.values())
    for key, array in arrays.items():
        number, _, name = key.rpartition(".")
        vars(owners.get(number, estimator))[name] = array if array.ndim else array.item()
