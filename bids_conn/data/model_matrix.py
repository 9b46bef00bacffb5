"""Turn a formula's predictors into the columns of a design matrix.

Every predictor is centred: a number on its mean, and a factor on the unweighted mean of its levels.
So a lower term does not depend on which level is the reference (type III), while a coefficient is
still a slope, or a level minus the first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
from scipy.interpolate import BSpline

from bids_conn.data.design import Term, spline_terms
from bids_conn.data.formula import Call, Predictor

#: What each call took from the data: a mean and a standard deviation, or knots.
CallStates = list[list[float]]


def fit_calls(calls: Sequence[Call], values: np.ndarray) -> CallStates:
    """Return the state of each of the calls on (n,) numbers. Knots are placed as R does."""
    states: CallStates = []
    for position, (function, arguments) in enumerate(calls):
        own = apply_calls(calls[:position], states, values)[:, 0]
        if function in ("bs", "ns"):
            intervals = arguments[0] - (arguments[1] - 1 if function == "bs" else 0)
            knots = np.quantile(own, np.linspace(0, 1, intervals + 1))
            if not np.diff(knots).all():  # many scans share a value, as those of a baseline do
                knots = np.quantile(np.unique(own), np.linspace(0, 1, intervals + 1))
            states.append(knots.tolist())
        else:
            states.append([] if function == "log" else [float(own.mean()), float(own.std(ddof=1))])
    return states


def apply_calls(calls: Sequence[Call], states: CallStates, values: np.ndarray) -> np.ndarray:
    """Return the (n, columns) that the calls make of (n,) numbers."""
    columns = values[:, None].astype(float)
    for (function, arguments), state in zip(calls, states, strict=True):
        if function == "log":
            columns = np.log(columns)
        elif function == "scale":
            columns = (columns - state[0]) / state[1]
        elif function == "poly":
            higher = ((columns - state[0]) / state[1]) ** np.arange(2, arguments[0] + 1)
            columns = np.hstack([columns, higher])
        elif function == "ns":
            columns = np.hstack([columns, spline_terms(columns, [tuple(state)])])
        else:
            knots = np.pad(state, arguments[1], mode="edge")
            basis = BSpline.design_matrix(columns[:, 0], knots, arguments[1], extrapolate=True)
            columns = basis.toarray()[:, 1:]
    return columns


@dataclass(frozen=True, eq=False)
class CodedPredictor:
    """A predictor with its values in one sample."""

    predictor: Predictor
    #: The column's own numbers, or its levels.
    variable: Term
    states: CallStates
    centre: np.ndarray | float = 0.0

    @classmethod
    def create(cls, predictor: Predictor, variable: Term) -> Self:
        """Fit its calls, and centre it."""
        if variable.levels is not None:
            return cls(predictor, variable, [], 1 / len(variable.levels))
        plain = cls(predictor, variable, fit_calls(predictor.calls, variable.values))
        return replace(plain, centre=plain.columns.mean(axis=0))

    def at(self, values: np.ndarray) -> np.ndarray:
        """Return its (len(values), columns) at some numbers, or at some positions of levels."""
        if self.variable.levels is None:
            return apply_calls(self.predictor.calls, self.states, values) - self.centre
        return np.eye(len(self.variable.levels))[values, 1:] - self.centre

    @property
    def columns(self) -> np.ndarray:
        """Its (n, columns) in the sample."""
        return self.at(self.variable.values)

    @property
    def names(self) -> list[str]:
        """Those of its columns."""
        levels, width = self.variable.levels, self.columns.shape[1]
        if levels is None and width == 1:
            return [str(self.predictor)]
        return [f"{self.predictor}[{label}]" for label in (levels or range(width + 1))[1:]]


def interact(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return the products of one column from each of some (n, any) blocks."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), blocks)
