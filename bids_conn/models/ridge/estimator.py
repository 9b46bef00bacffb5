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
    column_weights,
    haufe_contrast,
    principal_components,
    reciprocal,
)
from bids_conn.models.regressor import FoldSolver, OneFoldRegressor, Standardised, standardise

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

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    def _solver(self, fold: Standardised) -> FoldSolver:
        path = _RidgePath(fold)
        # A pattern is only compared with others, so single precision is enough.
        edges = fold.train.astype(np.float32)

        def solve(scores: np.ndarray, detailed: bool) -> Outcome:
            slopes = path.tune(scores)[0]
            contrast = haufe_contrast(slopes @ path.components.train.T, scores)
            patterns = contrast.astype(np.float32) @ edges
            return Outcome(slopes @ path.components.others.T, np.abs(patterns, out=patterns), {})

        return solve

    def _fit(self, data: Data, score: np.ndarray, rng: np.random.Generator) -> None:
        fold = standardise(data, np.ones(len(score), dtype=bool))
        path = _RidgePath(fold)
        (slopes,), (alpha,) = path.tune(score[None])
        self.coef_ = column_weights(fold.train, path.components, slopes) * reciprocal(fold.spread)
        self.offset_, self.alpha_ = float(-data.values.mean(axis=0) @ self.coef_), float(alpha)


class _RidgePath:
    """The fits of one training set at every penalty."""

    def __init__(self, fold: Standardised) -> None:
        self.basis = basis = fold.basis
        self.components = principal_components(
            fold.train - basis @ (basis.T @ fold.train), fold.others
        )
        energy = self.components.energy
        self.axes = self.components.train / np.sqrt(energy)
        self.alphas = PENALTIES * max(int(np.count_nonzero(fold.spread)), 1)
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
