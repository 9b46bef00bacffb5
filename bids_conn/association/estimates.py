"""A linear model's coefficients, contrasts and marginal means, with 95% confidence intervals.

Estimates are those of generalised least squares. Their variance is cluster-robust (CR2), with
Satterthwaite's degrees of freedom (Bell and McCaffrey 2002).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, compress, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bids_conn.association.statistics import normal_score
from bids_conn.data.formula import Predictor
from bids_conn.data.linear_model import INTERCEPT, LinearModel
from bids_conn.data.model_matrix import CodedPredictor, interact
from bids_conn.models.common.linear import reciprocal

#: A fitted line or curve is drawn through so many points.
_POINTS = 21
#: An estimate under this share of the largest value is rounding.
_ROUNDING = 1e-11


class Combination(NamedTuple):
    """A weighted sum of the coefficients."""

    #: The columns that name it in a table.
    names: Mapping[str, object]
    weights: np.ndarray


class Point(NamedTuple):
    """A level or value of one predictor, or a difference of two."""

    label: object
    #: Its weights on the predictor's columns.
    code: np.ndarray
    #: 1, or 0 for a difference, from which all that lacks the predictor cancels.
    total: float = 1.0


class LeastSquares:
    """The generalised least squares of one model."""

    def __init__(self, model: LinearModel) -> None:
        self.model = model
        self._basis, triangle = np.linalg.qr(model.whiten(model.matrix))
        #: (columns, n): the coefficients of whitened values.
        self.solver = np.linalg.solve(triangle, self._basis.T)

    def estimates(
        self, whitened: np.ndarray, weights: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Yield the (4, columns) estimate, limits and |z| of each weighted sum of coefficients."""
        clusters, residuals = (
            self.model.clusters,
            whitened - self._basis @ (self._basis.T @ whitened),
        )
        correction = clusters.leverage_correction(self._basis)
        for own in weights:
            of_rows = own @ self.solver[: len(own)]
            estimate, influence = _rounded(of_rows, whitened), (correction @ of_rows)[:, None]
            error = np.linalg.norm(clusters.sums(influence * residuals), axis=0)
            freedom = self._freedom(influence)
            margin = special.stdtrit(freedom, 0.975) * error
            z = normal_score(estimate * reciprocal(error), np.array(freedom))
            yield np.array([estimate, estimate - margin, estimate + margin, z])

    def _freedom(self, influence: np.ndarray) -> float:
        """Return (tr G)² / tr G², for the covariance G of the clusters' sums under the model."""
        sums = self.model.clusters.sums
        own, fitted = sums(influence**2)[:, 0], sums(influence * self._basis)
        lost = np.sum(fitted**2, axis=1)
        squares = own @ own - 2 * own @ lost + np.sum((fitted.T @ fitted) ** 2)
        return max(float(np.sum(own - lost) ** 2 / max(squares, 1e-300)), 1.0)


def _rounded(weights: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    sums = weights @ whitened
    return sums * (np.abs(sums) > _ROUNDING * (np.abs(weights) @ np.abs(whitened)))


class TermEstimates:
    """The estimates that describe a model's one tested term.

    Its first predictor has the *groups*, which for a number are its low and high values. The others
    have *steps*: a level minus the first, or a unit of a number. A curve has none.
    """

    def __init__(self, model: LinearModel) -> None:
        self.model, self.predictors = model, model.predictors[model.tested[0]]
        self._fit = LeastSquares(model)
        self._solver = self._fit.solver

    def estimate(self, values: np.ndarray, combinations: Sequence[Combination]) -> pd.DataFrame:
        """Return their names and ``estimate ci_low ci_high z``, by the column of the values.

        With missed visits, the interval and z are as cautious as both of the model's variants.
        """
        whitened, weights = self.model.whiten(values), [own.weights for own in combinations]
        fits = self._fit, *map(LeastSquares, self.model.variants[1:])
        columns, tables = ["estimate", "ci_low", "ci_high", "z"], []
        found = (fit.estimates(whitened, weights) for fit in fits)
        for (names, _), *own in zip(combinations, *found, strict=True):
            estimates, lows, highs, z = np.stack(own, axis=1)
            agrees = np.sign(estimates[0]) == np.sign(estimates[-1])
            figures = (
                estimates[0],
                lows.min(axis=0),
                highs.max(axis=0),
                agrees * np.abs(z).min(axis=0),
            )
            tables.append(pd.DataFrame({**names, **dict(zip(columns, figures, strict=True))}))
        return pd.concat(tables or [pd.DataFrame(columns=columns)]).sort_index(kind="stable")

    def adjusted(self, values: np.ndarray) -> np.ndarray:
        """Take the fit of all but the term, and those within it, from (n, columns) values."""
        own = {INTERCEPT, *self._terms_within()}
        others = np.array([column.term not in own for column in self.model.columns])
        varying = self.model.whiten(values - values[0])
        return values - self.model.matrix[:, others] @ (self._solver[others] @ varying)

    def highest_group(self, values: np.ndarray) -> np.ndarray:
        """Name the group with the highest mean, slope or change, where they differ most."""
        lead, *others = self.predictors
        if not _steps(lead) or not (steps := list(product(*map(_steps, others)))):
            return np.full(values.shape[1], None)
        weights = np.array([[self._weights([g, *own]) for g in _groups(lead)] for own in steps])
        effects = _rounded((weights - weights[:, :1]) @ self._solver, self.model.whiten(values))
        widest = effects[np.ptp(effects, axis=1).argmax(axis=0), :, np.arange(values.shape[1])]
        return lead.variable.named(widest.argmax(axis=1))

    def coefficient(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return ``estimate estimate_low estimate_high``, if the term has just one column."""
        own = self.model.columns_of(self.model.tested[0])
        if own.sum() > 1:
            return {}
        found = self.estimate(values, [Combination({}, own.astype(float))])
        names = {"estimate": "estimate", "estimate_low": "ci_low", "estimate_high": "ci_high"}
        return {name: found[column].to_numpy() for name, column in names.items()}

    def coefficients(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the estimate of each of the term's columns, by its name."""
        own = self.model.columns_of(self.model.tested[0])
        # Whitening is symmetric, so the few rows of the solver can take it in place of the values.
        estimates = self.model.whiten(self._solver[own].T).T @ values
        return dict(
            zip((c.name for c in compress(self.model.columns, own)), estimates, strict=True)
        )

    def contrasts(self) -> list[Combination]:
        """Return each pair of the first factor's levels, at each pair of any other's."""
        lead, *others = self.predictors
        if lead.variable.levels is None:
            return []
        found = []
        for (a, b), rest in product(combinations(_groups(lead), 2), product(*map(_pairs, others))):
            names = {"group_a": a.label, "group_b": b.label, "effect": _label(rest) or None}
            found.append(Combination(names, self._weights([_difference(a, b), *rest])))
        return found

    def simple_effects(self) -> list[Combination]:
        """Return the last predictor's steps, in each cell of the others."""
        *others, last = self.predictors
        return [
            Combination(
                {"group": _label(cell) or None, "effect": step.label}, self._weights([*cell, step])
            )
            for cell, step in product(product(*map(_cells, others)), _steps(last))
        ]

    def marginal_means(self) -> list[Combination]:
        """Return the mean at each level or along the range of the last predictor, cell by cell."""
        *others, last = self.predictors
        found = []
        for cell in product(*map(_cells, others)):
            for point in _groups(last) if last.variable.levels else _range_of(last, others, cell):
                at = {"level" if last.variable.levels else "value": point.label}
                weights = self._weights([*cell, point])
                found.append(Combination({"group": _label(cell) or None, **at}, weights))
        return found

    def _terms_within(self) -> list[str]:
        own = {coded.predictor for coded in self.predictors}
        terms = self.model.predictors.items()
        return [name for name, term in terms if own >= {coded.predictor for coded in term}]

    def _weights(self, points: Sequence[Point]) -> np.ndarray:
        """Return the weights of a point for each predictor, with all else at its centre."""
        at: dict[Predictor, Point] = {
            coded.predictor: point for coded, point in zip(self.predictors, points, strict=True)
        }
        weights = np.zeros(len(self.model.columns))
        weights[0] = np.prod([point.total for point in points])
        for name in self._terms_within():
            own = [coded.predictor for coded in self.model.predictors[name]]
            rest = np.prod([point.total for predictor, point in at.items() if predictor not in own])
            weights[self.model.columns_of(name)] = rest * interact(at[p].code[None] for p in own)[0]
        return weights


def _groups(coded: CodedPredictor) -> list[Point]:
    """Return the levels, or a number at a standard deviation below and above its mean."""
    variable = coded.variable
    if variable.levels is not None:
        codes = coded.at(np.arange(len(variable.levels)))
        return [*map(Point, variable.levels, codes)]
    values = variable.values
    ends = (values.mean() + values.std(ddof=1) * np.array([-1, 1])).clip(values.min(), values.max())
    return [*map(Point, ends, coded.at(ends))]


def _cells(coded: CodedPredictor) -> list[Point]:
    """Return the groups, with a number named by its column."""
    if coded.variable.levels is not None:
        return _groups(coded)
    name = coded.predictor.column
    return [point._replace(label=f"{name} = {point.label:.3g}") for point in _groups(coded)]


def _steps(coded: CodedPredictor) -> list[Point]:
    if coded.variable.levels is None:
        return [Point(str(coded.predictor), np.ones(1), 0.0)] if len(coded.names) == 1 else []
    first, *others = _groups(coded)
    return [_difference(first, other) for other in others]


def _pairs(coded: CodedPredictor) -> list[Point]:
    if coded.variable.levels is None:
        return _steps(coded)
    return [_difference(*pair) for pair in combinations(_groups(coded), 2)]


def _difference(first: Point, second: Point) -> Point:
    return Point(f"{second.label} − {first.label}", second.code - first.code, 0.0)


def _label(points: Sequence[Point]) -> str:
    return ", ".join(str(point.label) for point in points)


def _range_of(
    coded: CodedPredictor, others: Sequence[CodedPredictor], cell: Sequence[Point]
) -> list[Point]:
    """Return points over the values that a cell has, since a line beyond them would be a guess."""
    rows = np.ones(len(coded.variable.values), dtype=bool)
    for other, point in zip(others, cell, strict=True):
        if other.variable.levels is not None:
            rows &= other.variable.values == other.variable.levels.index(point.label)
    own = coded.variable.values[rows]
    values = np.linspace(own.min(), own.max(), _POINTS)
    return [*map(Point, values, coded.at(values))]
