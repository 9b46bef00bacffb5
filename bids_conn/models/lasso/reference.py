"""Solve the same lasso paths one by one with glmnet, as a check on the native solver."""

import numpy as np

from bids_conn.errors import UsageError
from bids_conn.models.lasso.problems import Fits, Problems, ScaledMatrix, TrainingSets

#: glmnet's default of 1e-7 leaves coefficients wrong in the third decimal.
_CONVERGED = 1e-14


class GlmnetSolver:
    """Paths by ``glmstar``, run to convergence on explicitly adjusted and scaled columns."""

    def __init__(self, matrix: ScaledMatrix) -> None:
        try:
            from glmnet import GaussNet
            from glmnet.paths.fastnet import FastNetControl
        except ImportError as error:
            raise UsageError(
                "--solver glmnet needs the package glmstar. Install it with "
                "pip install '.[glmnet]' in bids-conn's folder, or use --solver native."
            ) from error
        self.matrix = matrix
        self.model = GaussNet
        self.control = FastNetControl(thresh=_CONVERGED, maxit=10**7, fdev=0.0, devmax=1.0)

    def __call__(self, sets: TrainingSets, targets: np.ndarray, problems: Problems) -> Fits:
        """Solve paths for targets of unit variance: (n,), or (S, n) for each training set."""
        scores = np.zeros((*problems.penalties.shape, targets.shape[-1]))
        found = []
        for own in np.unique(problems.training_set):
            values, y = (
                self._standardised(sets, own),
                targets[own] if targets.ndim == 2 else targets,
            )
            for path in np.flatnonzero(problems.training_set == own):
                members, stop = problems.members[path], problems.stop[path]
                centred = values - values[members].mean(axis=0)
                betas = self._path(values[members], y[members], problems.penalties[path, :stop])
                scores[path, :stop] = betas @ centred.T + y[members].mean()
                columns = np.flatnonzero(betas[-1])
                found.append((np.full(len(columns), path), columns, betas[-1, columns]))
        return Fits(scores, *map(np.concatenate, zip(*found, strict=True)))

    def _standardised(self, sets: TrainingSets, own: int) -> np.ndarray:
        n, p = self.matrix.data.values.shape
        values = self.matrix.columns[:p, :n].T.astype(np.float64)
        values -= sets.extension[own, :, :n].T @ (sets.basis[own, :, :n] @ values)
        return values * sets.scales[own, :p]

    def _path(self, values: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return (steps, p) coefficients. glmnet refuses constant targets or columns."""
        betas = np.zeros((len(penalties), values.shape[1]))
        if np.ptp(targets) > 0 and np.ptp(values, axis=0).any():
            model = self.model(lambda_values=penalties, standardize=False, control=self.control)
            betas[:] = model.fit(values, targets).coefs_
        # At λ_max, rounding decides whether the first column enters.
        return np.where(np.abs(betas) > 1e-6, betas, 0.0)
