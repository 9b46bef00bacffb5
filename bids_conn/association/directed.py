"""One-sided tests of findings whose features and directions were fixed in advance.

A finding is the mean of its features, each standardised and turned the way that it was found. All
the findings together are the mean of those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bids_conn.association.effects import EFFECT_SIZES, effect_sizes
from bids_conn.association.sample_size import TestedColumns
from bids_conn.association.score_test import FlippedScores
from bids_conn.association.statistics import statistic_for
from bids_conn.data.design import Design
from bids_conn.data.linear_model import LinearModel
from bids_conn.models.common.linear import reciprocal

_BATCH = 100
#: A partial correlation at which every effect size is still proportional to it.
_SMALL = 1e-6


class DirectedResult(NamedTuple):
    """Positive figures go the way that was expected."""

    #: (findings,) each one's effect size, its z, and its uncorrected p.
    effects: np.ndarray
    z: np.ndarray
    p: np.ndarray
    #: The standard error of the mean of those effects, and its degrees of freedom.
    error: float
    freedom: float
    #: (1 + resamples,) the largest z among the findings, and the z of all together.
    largest: np.ndarray
    together: np.ndarray


@dataclass(frozen=True, eq=False)
class DirectedTest:
    """The findings of one term."""

    #: As it is tested: a linear model has one tested term, and its null model.
    design: Design
    #: (scans, features), and the (features,) number of each one's finding, from 0.
    values: np.ndarray
    finding_of: np.ndarray
    #: (q, features) signs, or the coefficients that a term of several columns had.
    directions: np.ndarray
    #: (scans, q) those columns here. None for an effect size that has a sign.
    columns: np.ndarray | None = None

    def run(self, labels: np.ndarray) -> DirectedResult:
        """Test them under (1 + resamples, scans) label vectors."""
        z_of = self._signed_z() if len(self.directions) == 1 else self._projected_z()
        real, reached, largest, together = z_of(labels[:1])[0], 0, [], []
        for start in range(0, len(labels), _BATCH):
            z = z_of(labels[start : start + _BATCH])
            reached += np.sum(z[:, :-1] >= real[:-1] - 1e-9, axis=0)
            largest.append(z[:, :-1].max(axis=1))
            together.append(z[:, -1])
        p = np.where(len(labels) > 1, reached / len(labels), np.nan)
        effects, error = self._effects()
        maxima = np.concatenate(largest), np.concatenate(together)
        return DirectedResult(effects, real[:-1], p, error, self._freedom, *maxima)

    @property
    def _freedom(self) -> float:
        """Satterthwaite's: a robust variance rests on the clusters that carry the term."""
        weights = np.bincount(self._term.clusters, np.sum(self._term.axes**2, axis=1))
        return max(float(weights.sum() ** 2 / (weights @ weights)) - 1, 1)

    @cached_property
    def _term(self) -> TestedColumns:
        return TestedColumns.create(self.design)

    @cached_property
    def _means(self) -> sparse.csr_array:
        """(features, findings + 1): each finding's mean, and then the mean of all of those."""
        shares, rows = (
            1 / np.bincount(self.finding_of)[self.finding_of],
            range(len(self.finding_of)),
        )
        each = sparse.csr_array((shares, (rows, self.finding_of)))
        return sparse.hstack([each, each.mean(axis=1)[:, None]], format="csr")

    def _unit_directions(self, axes: np.ndarray) -> np.ndarray:
        """Return (q, features) the directions along some axes of the tested term."""
        if self.columns is None:
            return self.directions
        along = axes.T @ self._term.rows(self.columns) @ self.directions
        return along * reciprocal(np.linalg.norm(along, axis=0))

    def _signed_z(self) -> Callable[[np.ndarray], np.ndarray]:
        term = self._term
        spread = np.vecdot(term.residuals(self.values).T, term.rows(self.values).T)
        turned = self.values * (self._unit_directions(term.axes)[0] * reciprocal(spread))
        # One tail alone feels skewness, which two tails would even out.
        statistic = statistic_for(self.design, turned @ self._means, corrects_skew=True)
        return lambda labels: np.copysign(*statistic.test(labels)[::-1])

    def _projected_z(self) -> Callable[[np.ndarray], np.ndarray]:
        assert isinstance(self.design, LinearModel)
        flipped, turned = FlippedScores(self.design), []
        for scores in flipped.models:
            residuals = scores.residuals(self.values)
            own = np.vstack(
                [residuals * a @ self._means for a in self._unit_directions(scores.axes)]
            )
            scale = np.linalg.norm(residuals, axis=0).mean()
            turned.append(own * scale * reciprocal(np.linalg.norm(own, axis=0)))

        def z_of(labels: np.ndarray) -> np.ndarray:
            weights = (own.reshape(len(labels), -1) for own in flipped.weights(labels, slice(None)))
            # With missed visits, the weaker evidence of the two models counts.
            return np.min([*map(np.matmul, weights, turned)], axis=0)

        return z_of

    def _effects(self) -> tuple[np.ndarray, float]:
        term, directions = self._term, self._unit_directions(self._term.axes)
        residuals, unit = term.residuals(self.values), 1.0
        along = term.axes.T @ residuals
        sizes = np.sum(directions * along, axis=0)
        if self.columns is None:
            column, unit = EFFECT_SIZES[self.design.kind].column, term.as_effect(_SMALL) / _SMALL
            own = effect_sizes(self.design, self.values)[column].to_numpy() * directions[0]
            sizes = np.where(np.isnan(own), unit * sizes, own)  # groups without any spread
        errors = residuals - term.axes @ along
        errors *= reciprocal(np.linalg.norm(errors, axis=0))
        shares = self._means[:, [-1]].toarray()
        influence = np.sum(term.axes * (errors @ (directions.T * shares)), axis=1)
        leverage = np.sum(term.basis**2, axis=1) + np.sum(term.axes**2, axis=1)
        influence /= np.sqrt(np.maximum(1 - leverage, 1e-8))
        error = np.linalg.norm(np.bincount(term.clusters, influence))
        return (sizes @ self._means)[:-1], float(unit * error)
