"""Each feature's own test statistic, for many label vectors at once, by matrix products."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import special

from bids_conn.association.score_test import FlippedScores, ScoreTest
from bids_conn.data.design import Design, within_people
from bids_conn.data.linear_model import LinearModel
from bids_conn.models.common.linear import (
    BLOCK_ENTRIES,
    column_blocks,
    column_space,
    confound_basis,
    reciprocal,
    unit_residuals,
)

#: Degrees of freedom at which t is z.
_NORMAL = 1e6
#: Beyond this t, the variance is a difference of terms that single precision cannot tell apart.
_COARSE_T = 20
#: Columns are taken in blocks of about this many entries, which stay in the cache.
_BLOCK_ENTRIES = 2**17
#: Of unit residuals. Groups without any spread get a large, finite F.
_LEAST_VARIANCE = 1e-13


class Statistic(Protocol):
    """A test of each column alone: from (vectors, n) values of the term to (vectors, columns)."""

    def t(self, labels: np.ndarray) -> np.ndarray:
        """Return the signed t or, where a difference has no direction, the z that stands for it."""

    def test(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return t or F, and the |z| that has the same two-sided p."""

    def survey(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return every |z| to four digits or so, and each vector's largest exactly."""


def statistic_for(design: Design, values: np.ndarray, corrects_skew: bool = False) -> Statistic:
    """Prepare the test of a design's term in each of (n, columns) values.

    Values of a term within people must have each person's mean taken out. A linear model must
    have been through :func:`~.score_test.fit_null_model`.
    """
    if isinstance(design, LinearModel):
        if not design.permuted:
            return ScoreTest(values, FlippedScores(design))
        return statistic_for(
            design.permuted, within_people(values, design.permuted.people), corrects_skew
        )
    if design.is_within:
        return PairedT(values, design)
    basis = confound_basis(design.confounds.terms)
    if design.term.columns.ndim > 1:
        return (EachAgainstRest if corrects_skew else WelchF)(values, basis)
    return (SkewCorrectedT if corrects_skew else RobustT)(values, basis)


class InBlocks:
    """A statistic that is prepared for some columns at a time.

    Prepared, a block takes up to three times its own memory. As many are kept as there are bytes to
    spare, and the others are prepared for each batch. The results are the same either way.
    """

    def __init__(self, design: Design, values: np.ndarray, spare_bytes: float) -> None:
        self._values, copies = values, 1.0
        self._prepare: Callable[[np.ndarray], Statistic] = partial(statistic_for, design)
        if isinstance(design, LinearModel) and not design.permuted:
            self._prepare, copies = partial(ScoreTest, flipped=FlippedScores(design)), 3.0
        self._blocks = column_blocks(values.shape[1], len(values), BLOCK_ENTRIES)
        self._room = spare_bytes / (8 * copies * math.prod(values.shape)) * len(self._blocks)
        self._kept: dict[int, Statistic] = {}

    def _parts(self, keep: bool = True) -> Iterator[Statistic]:
        for number, block in enumerate(self._blocks):
            if not (part := keep and self._kept.get(number)):
                part = self._prepare(self._values[:, block])
            if keep and number + 1 <= self._room:
                self._kept[number] = part
            yield part

    def t(self, labels: np.ndarray) -> np.ndarray:
        """See :class:`Statistic`."""
        return np.hstack([part.t(labels) for part in self._parts()])

    def signed_z(self, labels: np.ndarray, roughly: bool) -> np.ndarray:
        """Return z with the statistic's sign; ``roughly``, in single precision where that helps."""
        tests = (
            p.rough_test if roughly and isinstance(p, RobustT) else p.test
            for p in self._parts(keep=roughly)
        )
        return np.hstack([np.copysign(z, t) for t, z in (test(labels) for test in tests)])

    def test(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Statistic`."""
        # Only the real labels come here, and the others need less.
        signed, z = zip(*(part.test(labels) for part in self._parts(keep=False)), strict=True)
        return np.hstack(signed), np.hstack(z)

    def survey(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Statistic`."""
        z, largest = zip(*(part.survey(labels) for part in self._parts()), strict=True)
        return np.hstack(z), np.max(largest, axis=0)


class RobustT:
    """The t of the label in edge ~ label + confounds, with HC2 variance.

    For two groups without confounds it is exactly Welch's t. With g the label and r an edge, both
    projected off the confounds and to unit norm: b = g·r, and var b = Σ g²(r − g b)² / (1 − h) for
    leverages h. Expanding the square leaves products with r and r², which labels do not change.
    """

    def __init__(self, values: np.ndarray, basis: np.ndarray) -> None:
        #: (n, rank): an orthonormal basis of all that the model holds but the label.
        self.basis = basis
        self.values = values

    @cached_property
    def residuals(self) -> np.ndarray:
        """(n, columns) of unit norm."""
        return unit_residuals(self.values, self.basis)

    def __call__(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return t and its Welch-Satterthwaite degrees of freedom.

        Each class has a spread of its own. Real numbers have one, and so one freedom a vector.
        """
        g = unit_residuals(labels.T.astype(np.float64), self.basis).T
        leverage = np.sum(self.basis**2, axis=1) + g**2
        weights = g**2 / np.maximum(1 - leverage, 1e-8)
        g, weights = (each.astype(self.residuals.dtype) for each in (g, weights))
        effect, squares = g @ self.residuals, np.square(self.residuals)
        if labels.dtype.kind == "f":
            variance, freedom = self._variance(weights, g, effect, squares)
        else:
            classes = (weights * (labels == k) for k in np.unique(labels))
            parts = [self._variance(own, g, effect, squares) for own in classes]
            variance = np.add.reduce([share for share, _ in parts])
            freedom = variance**2 / sum(share**2 / own for share, own in parts)
        effect /= np.sqrt(variance, out=variance)
        return effect, freedom

    def _variance(
        self, weights: np.ndarray, g: np.ndarray, effect: np.ndarray, squares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the part of var b that these weights give, and its degrees of freedom."""
        cross = (2 * weights * g) @ self.residuals
        cross -= effect * _row_sums(weights * g**2)
        cross *= effect
        share = weights @ squares
        share -= cross
        effective_n = _row_sums(weights) ** 2 / np.maximum(_row_sums(weights**2), 1e-30)
        # Groups without any spread get a large, finite t.
        return np.maximum(share, 1e-15, out=share), np.maximum(effective_n - 1, 1)

    def t(self, labels: np.ndarray) -> np.ndarray:
        """See :class:`Statistic`."""
        return self(labels)[0]

    def test(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Statistic`."""
        t, freedom = self(labels)
        return t, normal_score(t, freedom)

    def survey(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the edge in single precision, and test it in double, so that ties stay exact."""
        z = self.rough_test(labels)[1]
        best = self._of(self.values[:, z.argmax(axis=1)], np.float64)
        return z, best.test(labels)[1].diagonal().copy()

    def rough_test(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return t and |z| in single precision."""
        t, z = self._coarse.test(labels)
        if (doubtful := np.abs(t).max(axis=1) > _COARSE_T).any():
            t[doubtful], z[doubtful] = self._of(self.values, np.float64).test(labels[doubtful])
        return t, z

    @cached_property
    def _coarse(self) -> Self:
        return self._of(self.values, np.float32)

    def _of(self, values: np.ndarray, precision: type) -> Self:
        changed = copy.copy(self)
        changed.residuals = unit_residuals(values, self.basis).astype(precision, copy=False)
        return changed


class SkewCorrectedT(RobustT):
    """That t after Hall's (1992) transformation, which takes the skewness from its distribution.

    A small group with a large spread often lacks the tail of a skewed measure. Its mean and its
    variance are then both too low, which permutations do not imitate.
    """

    def __call__(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        t, freedom = super().__call__(labels)
        g = unit_residuals(labels.T.astype(np.float64), self.basis).T
        r, kept = self.residuals, np.maximum(1 - np.sum(self.basis**2, axis=1) - g**2, 0.1)
        b, weights = g @ r, (g / kept) ** 3
        third = weights @ (r * r * r) - 3 * b * ((weights * g) @ (r * r))
        third += b * b * (3 * (weights * g**2) @ r - b * _row_sums(weights * g**3))
        skewness = np.clip(third * (t * reciprocal(np.abs(b)) * np.sign(b)) ** 3, -1, 1)
        # The transformation levels off, and would hide a very large effect. So it may only halve.
        bend = skewness * t / 3
        return t * np.maximum(1 + bend + bend * bend / 3, 0.5) + skewness / 6, freedom


class EachAgainstRest(SkewCorrectedT):
    """For several groups: the largest |z| of one against the rest, allowing for their number."""

    def __call__(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        one_against_rest, groups = super().__call__, np.unique(labels)
        z = np.max([normal_score(*one_against_rest(labels == code)) for code in groups], axis=0)
        tail = np.minimum(special.log_ndtr(-z) + np.log(len(groups)), np.log(0.5))
        return np.abs(special.ndtri_exp(tail)), np.array(_NORMAL)


class PairedT(RobustT):
    """The t of the intercept in change ~ 1 + the confounds' changes, with HC2 variance.

    Without confounds it is exactly the paired t. A person's two rows sum to zero, so the later is
    half the change. Swapping them changes the sign of that person's intercept.
    """

    def __init__(self, values: np.ndarray, design: Design) -> None:
        self.later = design.scans[:, 1]
        super().__init__(values[self.later], change_basis(design))

    def __call__(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().__call__(labels[:, self.later] - 0.5)


def change_basis(design: Design) -> np.ndarray:
    """Return an orthonormal basis of each person's change in the confounds: no intercept."""
    changes = design.confounds.terms[design.scans[:, 1]]
    return column_space(changes * reciprocal(np.linalg.norm(changes, axis=0)))


def normal_score(t: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Return the |z| with the tail probability of t, by Wallace's (1959) approximation.

    When the smaller group has the larger spread, the real labels give t fewer degrees of freedom
    than permuted ones do. Their largest |t| would then win too often; their largest |z| does not.
    """
    z = np.asarray(np.square(t) / freedom)
    np.log1p(z, out=z)
    z *= freedom * ((8 * freedom + 1) / (8 * freedom + 3)) ** 2
    return np.sqrt(z, out=z)


class ChiSquare(NamedTuple):
    """Pearson's chi-square of each edge's categories against class, as a normal score.

    Edges have unlike degrees of freedom; Wilson and Hilferty's cube root puts them on one scale.
    """

    #: (n, categories in use), float32 indicators, edge by edge.
    indicators: np.ndarray
    #: Where each edge's columns start.
    starts: np.ndarray
    #: Two scans of one person mirror each other, which doubles the statistic.
    scans_each: int

    @classmethod
    def prepare(cls, categories: np.ndarray, scans_each: int = 1) -> Self:
        """Code (n, edges) categories."""
        used = np.array([(categories == k).any(axis=0) for k in range(categories.max() + 1)])
        edge, category = np.nonzero(used.T)
        starts = np.flatnonzero(np.diff(edge, prepend=-1))
        return cls((categories[:, edge] == category).astype(np.float32), starts, scans_each)

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        """Return (vectors, edges), never negative; zero for an edge of one category."""
        totals = self.indicators.sum(axis=0, dtype=np.float64)
        groups = np.unique(labels)
        cells = np.zeros((len(labels), len(totals)))
        for group in groups:
            member = labels == group
            expected = member.mean(axis=1, keepdims=True) * totals
            cells += (member.astype(np.float32) @ self.indicators - expected) ** 2 / expected
        n_categories = np.diff(self.starts, append=len(totals))
        freedom = np.maximum(n_categories - 1, 1) * (len(groups) - 1)
        root = np.cbrt(np.add.reduceat(cells, self.starts, axis=1) / (freedom * self.scans_each))
        return np.maximum((root - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom), 0)


def _row_sums(rows: np.ndarray) -> np.ndarray:
    return rows.sum(axis=1, keepdims=True)


class GroupModel(NamedTuple):
    """edge ~ group + confounds, for one vector of K groups."""

    #: (K, n) indicators.
    members: np.ndarray
    #: (rank, n): an orthonormal basis of what the confounds leave of them.
    axes: np.ndarray
    #: (K,) each group's residual degrees of freedom: its size, less its members' leverage.
    freedom: np.ndarray

    @classmethod
    def create(cls, labels: np.ndarray, basis: np.ndarray) -> "GroupModel":
        """Take (n,) codes, and an orthonormal basis of the intercept and the confounds."""
        members = (labels == np.unique(labels)[:, None]).astype(np.float64)
        axes = column_space(unit_residuals(members.T, basis)).T
        leverage = np.sum(basis**2, axis=1) + np.sum(axes**2, axis=0)
        return cls(members, axes, np.maximum(members @ (1 - leverage), 1e-8))

    def fit(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (rank, columns) effects along the axes, and the groups' (K, columns) variances."""
        effects = self.axes @ residuals
        errors = residuals - self.axes.T @ effects
        return effects, self.members @ np.square(errors, out=errors) / self.freedom[:, None]


class WelchF:
    """Welch's F of the groups in edge ~ group + confounds.

    Wald's statistic of the groups' coefficients, with a residual variance for each group, is scaled
    and given its degrees of freedom as in Welch's analysis of variance. Without confounds it is
    exactly that.
    """

    def __init__(self, values: np.ndarray, basis: np.ndarray) -> None:
        self.basis = basis
        self.residuals = unit_residuals(values, basis)

    def t(self, labels: np.ndarray) -> np.ndarray:
        """See :class:`Statistic`."""
        return self.test(labels)[1]

    def test(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Statistic`."""
        n, columns = self.residuals.shape
        f, p = np.zeros((len(labels), columns)), np.ones((len(labels), columns))
        for row, own in enumerate(labels):
            model = GroupModel.create(own, self.basis)
            width = max(64, _BLOCK_ENTRIES // max(n, len(model.axes) ** 2))
            for start in range(0, columns if len(model.axes) else 0, width):
                part = slice(start, start + width)
                f[row, part], p[row, part] = self._f_and_p(model, self.residuals[:, part])
        return f, np.abs(special.ndtri(np.maximum(p, 1e-300) / 2))

    def survey(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Statistic`."""
        z = self.test(labels)[1]
        return z, z.max(axis=1)

    def _f_and_p(self, model: GroupModel, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        effects, variances = model.fit(residuals)
        variances, rank = np.maximum(variances, _LEAST_VARIANCE), len(effects)
        by_group = (model.axes * model.members[:, None]) @ model.axes.T
        wald = _wald(effects, np.tensordot(variances, by_group, axes=(0, 0)))
        weights = model.members.sum(axis=1, keepdims=True) / variances
        doubt = 1 / np.maximum(model.freedom, 1) @ (1 - weights / weights.sum(axis=0)) ** 2
        f = wald / (rank + 2 * doubt * (rank - 1) / (rank + 2))
        return f, special.fdtrc(rank, rank * (rank + 2) / (3 * doubt), f)


def _wald(effects: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return Wald's statistic of (rank, columns) effects with (columns, rank, rank) covariances."""
    solved = np.linalg.solve(covariances, effects.T[..., None])[..., 0]
    return np.maximum(np.vecdot(effects.T, solved), 0)
