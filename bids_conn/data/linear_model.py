"""A design that a formula wrote: its design matrix, its tested terms, and how it is resampled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bids_conn.data.clusters import Clusters
from bids_conn.data.design import Design, Knots
from bids_conn.data.formula import Predictor
from bids_conn.data.model_matrix import CodedPredictor
from bids_conn.models.common.linear import column_space, confound_basis, reciprocal
from bids_conn.models.description import JOINT_TERMS, SINGLE_TERMS
from bids_conn.resampling.sign_flips import draw_flips

INTERCEPT = "intercept"
#: Where a column comes from. An added one is a square, or a product with a covariate.
OF_FORMULA, COVARIATE, SPLINE, ADDED = "formula", "covariate", "spline", "added"
PERMUTATIONS, SWAPS, SIGN_FLIPS = "permutations", "swaps", "sign flips"
_TERM = "term"


class MatrixColumn(NamedTuple):
    """What a column of the design matrix is."""

    name: str
    term: str
    source: str


class PooledResiduals(NamedTuple):
    """What the null model's residuals share over the features."""

    #: (n, n), with a block for each cluster.
    covariance: sparse.csr_array
    #: The mean of the features' variances, each weighted by the inverse of that diagonal.
    mean_variance: float
    is_skewed: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel(Design):
    """Its ``families`` are the clusters, and its ``term`` only describes the sample."""

    #: (n, columns), of full rank. The intercept comes first, and the others are centred.
    matrix: np.ndarray
    columns: tuple[MatrixColumn, ...]
    #: By the name of each tested term and of the terms within it: groups first, numbers last.
    predictors: Mapping[str, tuple[CodedPredictor, ...]]
    tested: tuple[str, ...]
    #: Whether any term of the run has several columns. All of them share one effect size.
    has_joint_test: bool
    #: The knots of each covariate that has a spline.
    splines: Mapping[str, Knots]
    #: Whose each scan is, from 0.
    owners: np.ndarray
    #: The same hypothesis as a design that can be permuted, where there is one.
    permuted: Design | None = None
    #: For a term that changes within people, of whom some missed visits: (n, any) columns that
    #: say which visits each attended, in each group.
    attendance: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The rest is estimated from one connectome, for one tested term.
    correlation: float = 0.0
    residuals: PooledResiduals | None = None
    #: The model with the attendance among its nuisance terms, if the term has any.
    given_attendance: "LinearModel | None" = None

    @property
    def kind(self) -> str:
        return JOINT_TERMS if self.has_joint_test else SINGLE_TERMS

    @property
    def n_people(self) -> int:
        return int(self.owners.max()) + 1

    @property
    def resampling(self) -> str:
        """What the null distribution is made by."""
        if self.permuted is None:
            return SIGN_FLIPS
        return SWAPS if self.permuted.is_within else PERMUTATIONS

    @property
    def shuffled(self) -> Design | None:
        return self.permuted

    def draw_labels(self, permutations: int, seed: int) -> np.ndarray:
        if self.permuted:
            return self.permuted.draw_labels(permutations, seed)
        return draw_flips(self.families, permutations, seed)

    def with_covariate(self, values: np.ndarray) -> Self:
        curve = (values - values.mean())[:, None] ** [1, 2]
        permuted = self.permuted and self.permuted.with_covariate(values)
        return replace(self._with_columns(curve - curve.mean(axis=0)), permuted=permuted)

    def _with_columns(self, further: np.ndarray) -> Self:
        columns = self.columns + (MatrixColumn("", "", ADDED),) * further.shape[1]
        return replace(self, matrix=np.hstack([self.matrix, further]), columns=columns)

    def only(self, term: str) -> Self:
        """Return the test of one term, in which all the others are nuisance terms."""
        return replace(self, tested=(term,))

    @property
    def variants(self) -> "list[LinearModel]":
        """It and, if people missed visits, the model with their attendance as nuisance terms.

        Dropout that depends on the connectome biases the two in opposite ways.
        """
        if (further := self.attendance.get(self.tested[0])) is None:
            return [self]
        return [self, replace(self._with_columns(further), attendance={})]

    def columns_of(self, term: str) -> np.ndarray:
        """Tell which columns of the matrix a term has."""
        return np.array([column.term == term for column in self.columns])

    @cached_property
    def clusters(self) -> Clusters:
        """The families, or else the people."""
        return Clusters(self.families)

    def whiten(self, rows: np.ndarray) -> np.ndarray:
        """Take the clusters' correlation out of (n, columns) values."""
        return self.clusters.whiten(rows, self.correlation)

    @cached_property
    def null_basis(self) -> np.ndarray:
        """(n, rank) orthonormal: the whitened model without the tested term."""
        (term,) = self.tested
        return unit_basis(self.whiten(self.matrix[:, ~self.columns_of(term)]))

    @cached_property
    def axes(self) -> np.ndarray:
        """(n, q) orthonormal: what that leaves of the tested term. One column keeps its sign."""
        (term,) = self.tested
        own = self.whiten(self.matrix[:, self.columns_of(term)])
        axes, triangle = np.linalg.qr(own - self.null_basis @ (self.null_basis.T @ own))
        return axes * np.sign(triangle.diagonal())


def as_linear_model(design: Design) -> LinearModel:
    """Return a design between people as the linear model that the sign-flip score test takes."""
    coded, terms = CodedPredictor.create(Predictor(_TERM), design.term), design.confounds.terms
    basis = confound_basis(terms)
    nuisance = column_space(basis - basis.mean(axis=0)) if basis.shape[1] > 1 else basis[:, :0]
    columns = [MatrixColumn(INTERCEPT, INTERCEPT, OF_FORMULA)]
    columns += [MatrixColumn(name, _TERM, OF_FORMULA) for name in coded.names]
    columns += [MatrixColumn("", "", COVARIATE)] * nuisance.shape[1]
    return LinearModel(
        design.term,
        design.covariates,
        design.sites,
        design.families,
        matrix=np.hstack([np.ones((len(terms), 1)), coded.columns, nuisance]),
        columns=tuple(columns),
        predictors={_TERM: (coded,)},
        tested=(_TERM,),
        has_joint_test=len(coded.names) > 1,
        splines={},
        owners=np.arange(len(terms)),
    )


def unit_basis(columns: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span (n, any) columns in whatever units."""
    return column_space(columns * reciprocal(np.linalg.norm(columns, axis=0)))
