"""The base of the regressors that prepare a training set once, for all permutations."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bids_conn.models.base import Batch, Data, Outcome, Solver
from bids_conn.models.common.linear import confound_basis, reciprocal, training_spread
from bids_conn.models.regressor import LinearRegressor


class Standardised(NamedTuple):
    """A training set of m participants, and the others in its terms."""

    #: (m, edges), with a mean of 0 and a standard deviation of 1; 0 for a constant edge.
    train: np.ndarray
    #: (others, edges).
    others: np.ndarray
    #: (edges,) the training set's standard deviations.
    spread: np.ndarray
    #: (m, rank): an orthonormal basis of the intercept and the confounds that were removed.
    basis: np.ndarray
    #: (m,) family numbers.
    families: np.ndarray


def standardise(data: Data, train: np.ndarray) -> Standardised:
    """Centre and scale everyone by an (n,) training set."""
    known, size = data.values[train], int(train.sum())
    centre, spread = known.mean(axis=0), training_spread(known)
    precision = reciprocal(spread)
    known -= centre
    known *= precision
    return Standardised(
        known,
        (data.values[~train] - centre) * precision,
        spread,
        confound_basis(np.empty((size, 0)) if data.removed is None else data.removed[train]),
        np.arange(size) if data.families is None else data.families[train],
    )


#: From (L, m) training scores, and whether details are wanted, to an outcome whose scores and
#: variants are (L, others).
FoldSolver = Callable[[np.ndarray, bool], Outcome]


class OneFoldRegressor(LinearRegressor):
    """A linear regressor that solves many permutations of one training set at once."""

    batch_size = 200
    needs_fixed_folds = True

    @abstractmethod
    def _solver(self, fold: Standardised) -> FoldSolver:
        """Do the work that the score does not change."""

    def bind(self, data: Data) -> Solver:
        """Return a solver for one outer fold, which it prepares at its first batch.

        Parameters
        ----------
        data : Data
            The (participants, edges) matrix.
        """
        prepared: FoldSolver | None = None

        def solve(batch: Batch) -> Outcome:
            nonlocal prepared
            train = batch.train[0, 0]
            prepared = prepared or self._solver(standardise(data, train))
            found = prepared(batch.labels[:, 0, train], batch.detailed)

            def of_everyone(held_out: np.ndarray) -> np.ndarray:
                scores = np.zeros(batch.train.shape)
                scores[:, 0, ~train] = held_out
                return scores

            variants = {name: of_everyone(each) for name, each in (found.variants or {}).items()}
            return found._replace(scores=of_everyone(found.scores), variants=variants)

        return solve
