"""Ridge regression, with one decomposition for every penalty and permutation of a fold.

Let B be an orthonormal basis of the intercept and the confounds, and U S² U' the Gram matrix of the
edges off B. With the penalty α the fitted values are H y, for H = B B' + U diag(s² / (s² + α)) U'.
Had a family F been left out, its errors would have been (I − H)_FF⁻¹ ((I − H) y)_F.

B belongs in H although the confounds are gone from the data. Their removal makes each participant's
row an exact combination of the others', and the lightest penalty would seem to predict perfectly.
"""

import numpy as np

from bids_conn.models.base import Data, Outcome, Seed
from bids_conn.models.common.linear import (
    Components,
    components_of,
    haufe_contrast,
    principal_components,
    reciprocal,
)
from bids_conn.models.common.standardised import (
    ActivationPatterns,
    standardised_gram,
    standardised_points,
)
from bids_conn.models.common.views import column_means, column_weights
from bids_conn.models.regressor import FoldSolver, OneFoldRegressor, TrainingSet, training_set

#: Candidates for scikit-learn's alpha, as multiples of the number of edges that vary. The heaviest
#: is first, and wins ties.
PENALTIES = np.logspace(3, -3, 13)
#: The confounds fit someone with less than this left of their own weight, such as a site of one.
_FITTED_ALONE = 1e-9


class Ridge(OneFoldRegressor):
    """Ridge regression on standardised edges, with a free intercept.

    The penalty has the least squared error when each participant, or each family, is left out in
    turn. An edge's score is its absolute Haufe pattern.

    Parameters
    ----------
    random_state : int, RandomState or None
        Unused: nothing in the fit is random.

    Attributes
    ----------
    coef_ : (edges,) array
        The score per unit of each edge, as given.
    intercept_ : float
    alpha_ : float
        The chosen penalty, for standardised edges.
    """

    bytes_a_value = 0

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    def _solver(self, fold: TrainingSet) -> FoldSolver:
        path = _RidgePath(fold)
        patterns = ActivationPatterns(fold.data, fold.train, path.spread)

        def solve(scores: np.ndarray, detailed: bool) -> Outcome:
            slopes = path.tune(scores)[0]
            contrast = haufe_contrast(slopes @ path.components.train.T, scores)
            return Outcome(slopes @ path.components.others.T, patterns(contrast), {})

        return solve

    def _fit(self, data: Data, score: np.ndarray, rng: np.random.Generator) -> None:
        path = _RidgePath(training_set(data, np.ones(len(score), dtype=bool)))
        (slopes,), (alpha,) = path.tune(score[None])
        weights = column_weights(data.values, path.components, slopes)
        self.coef_ = weights * reciprocal(path.spread) ** 2
        self.offset_, self.alpha_ = float(-column_means(data.values) @ self.coef_), float(alpha)


def _components(fold: TrainingSet) -> tuple[Components, np.ndarray]:
    """Return those of the standardised edges off the basis, and each edge's spread."""
    values, basis, size = fold.data.values, fold.basis, len(fold.basis)

    def off_basis(rows: np.ndarray) -> np.ndarray:
        return rows - basis @ (basis.T @ rows)

    if values.shape[1] <= size:
        points, spread = standardised_points(values, fold.train)
        return principal_components(off_basis(points[:size]), points[size:]), spread
    gram, spread = standardised_gram(values, fold.train)
    gram = off_basis(gram[:size]).T
    return components_of(off_basis(gram[:size]), gram[size:]), spread


class _RidgePath:
    """The fits of one training set at every penalty."""

    def __init__(self, fold: TrainingSet) -> None:
        self.basis = fold.basis
        self.components, self.spread = _components(fold)
        energy = self.components.energy
        self.axes = self.components.train / np.sqrt(energy)
        self.alphas = PENALTIES * max(int(np.count_nonzero(self.spread)), 1)
        self.shares = energy / (energy + self.alphas[:, None])
        #: For families of each size: (families, size) members, and each penalty's inverses.
        self.blocks = [(rows, self._inverses(rows)) for rows in _by_size(fold.families)]

    def _inverses(self, rows: np.ndarray) -> np.ndarray:
        """Return (penalties, families, size, size): the families' blocks of I − H, inverted."""
        axes, basis = self.axes[rows], self.basis[rows]
        free = np.eye(rows.shape[1]) - basis @ basis.mT
        spectrum, turn = np.linalg.eigh([free - (axes * share) @ axes.mT for share in self.shares])
        inverse = 1 / np.where(spectrum > _FITTED_ALONE, spectrum, np.inf)
        return (turn * inverse[..., None, :]) @ turn.mT

    def tune(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (L, components) slopes and the (L,) penalties, for (L, m) scores."""
        left = scores.T - self.basis @ (self.basis.T @ scores.T)
        loadings, losses = self.axes.T @ left, np.zeros((len(self.alphas), len(scores)))
        for index, shares in enumerate(self.shares):
            residuals = left - self.axes @ (shares[:, None] * loadings)
            for rows, inverses in self.blocks:
                errors = np.einsum("fij,fjl->fil", inverses[index], residuals[rows])
                losses[index] += np.einsum("fil,fil->l", errors, errors)
        best = losses.argmin(axis=0)
        return loadings.T * self.shares[best] / np.sqrt(self.components.energy), self.alphas[best]


def _by_size(families: np.ndarray) -> list[np.ndarray]:
    """Return, for each size of family, (families, size) rows."""
    order = np.argsort(families, kind="stable")
    sizes = np.bincount(families)[families[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
