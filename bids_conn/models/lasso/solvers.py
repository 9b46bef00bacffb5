"""Solve many lasso paths in step or, as a check, one by one with glmnet."""

import numpy as np

from bids_conn.errors import DataError, UsageError
from bids_conn.kernels.vectors import LANES, aligned_zeros, padded
from bids_conn.models.lasso.operators import ActiveSet, Entrants, Scratch, Workspace
from bids_conn.models.lasso.path import MOST_PASSES, TOLERANCE, Buffers, Paths, WorkingSet, advance
from bids_conn.models.lasso.problems import (
    Fits,
    Problems,
    ScaledMatrix,
    TrainingSets,
    empty_screen,
    null_residuals,
)
from bids_conn.models.lasso.screening import GROUP

#: Enough paths for their groups to be full, and for the time in Python not to count.
_MOST_PATHS = 250
#: Room for so many columns in a solution, which is doubled when one needs more.
_FIRST_SLOTS = 20 * LANES
#: The bytes for the factors of those paths, and for those of a single group if they are large.
_USUAL_BYTES, _MOST_BYTES = 2**25, 2**28
#: A solution that is further from optimal is refused. glmnet's default allows about this much.
_WORST_ERROR = 3e-4
#: glmnet's default of 1e-7 leaves coefficients wrong in the third decimal.
_CONVERGED = 1e-14


class NativeSolver:
    """Buffers for solving paths on one matrix. One thread may use them at a time."""

    def __init__(self, matrix: ScaledMatrix) -> None:
        self.matrix = matrix
        # A solution has at most min(n, p) columns. Vectors are cleared a whole vector further.
        self.most_slots = min(matrix.columns.shape) + 2 * LANES
        self._make_room(_FIRST_SLOTS)

    def _make_room(self, slots: int) -> None:
        self.slots = slots = min(slots, self.most_slots)
        fewest = np.clip(_MOST_BYTES // (4 * slots**2), 1, GROUP)
        self.width = int(np.clip(_USUAL_BYTES // (4 * slots**2), fewest, _MOST_PATHS))
        self.solutions = ActiveSet(
            columns=aligned_zeros(self.width, slots, dtype=np.uint32),
            signs=aligned_zeros(self.width, slots),
            sizes=aligned_zeros(self.width, slots),
            factor=aligned_zeros(self.width, slots, slots),
        )
        self.buffers = _make_buffers(self.matrix, slots)

    def __call__(self, sets: TrainingSets, targets: np.ndarray, problems: Problems) -> Fits:
        """Solve paths for the training sets' (S, n) targets of unit variance."""
        parts, start = [], 0
        while start < len(problems.stop):
            some = Problems(*(field[start : start + self.width] for field in problems))
            if (fits := self._solve_together(sets, targets, some)) is None:
                self._make_room(2 * self.slots)
                continue
            parts.append(fits._replace(path=fits.path + start))
            start += len(some.stop)
        return Fits(*map(np.concatenate, zip(*parts, strict=True)))

    def _solve_together(
        self, sets: TrainingSets, targets: np.ndarray, problems: Problems
    ) -> Fits | None:
        """Return None if a solution outgrows its slots."""
        (_, columns, rounded, _), solutions, buffers = self.matrix, self.solutions, self.buffers
        (count, n), length = problems.members.shape, columns.shape[1]
        paths = Paths(
            training_set=np.ascontiguousarray(problems.training_set),
            shares=aligned_zeros(count, length),
            penalties=problems.penalties.astype(np.float32, order="C"),
            stop=problems.stop,
            step=np.zeros(count, dtype=np.int64),
            counts=np.zeros(count, dtype=np.int64),
            passes=np.zeros(count, dtype=np.int64),
            tolerance=np.full(count, TOLERANCE, dtype=np.float32),
            error=np.zeros(count, dtype=np.float32),
            residuals=null_residuals(sets, targets, problems.training_set, problems.members),
            scores=aligned_zeros(count, problems.penalties.shape[1], length),
        )
        paths.shares[:, :n] = problems.members / problems.members.sum(axis=1, keepdims=True)
        padded_targets = aligned_zeros(len(targets), length)
        padded_targets[:, :n] = targets
        solutions.sizes[:] = 0
        advance(columns, rounded, sets, padded_targets, paths, solutions, buffers)
        if self.slots < self.most_slots and paths.counts.max() >= self.slots - LANES:
            return None
        _check_progress(paths)
        path, slot = np.nonzero(solutions.sizes[:count] > 0)
        value = solutions.signs[path, slot] * solutions.sizes[path, slot]
        return Fits(paths.scores[:, :, :n], path, solutions.columns[path, slot], value)


def _check_progress(paths: Paths) -> None:
    sound = paths.error.max() < _WORST_ERROR and np.isfinite(paths.residuals).all()
    if not sound or paths.passes.max() > MOST_PASSES:
        raise DataError(
            f"The lasso did not converge at penalties down to {paths.penalties.min():.2g}, as can "
            "happen when edges are nearly copies of each other. Give larger --lambdas, or use "
            "--solver glmnet."
        )


def _make_buffers(matrix: ScaledMatrix, slots: int) -> Buffers:
    p, n = matrix.columns.shape

    def numbers(length: int) -> np.ndarray:
        return aligned_zeros(length + 2 * LANES)

    def indices(length: int) -> np.ndarray:
        return aligned_zeros(length + 2 * LANES, dtype=np.uint32)

    block = padded(n // 12)  # entrants at a time
    counting = np.arange(len(indices(n)), dtype=np.uint32)
    return Buffers(
        Workspace(
            errors=aligned_zeros(n),
            residual=aligned_zeros(n),
            lifted=aligned_zeros(block, n),
            per_slot=numbers(n),
            loadings=numbers(n),
            counting=counting,
        ),
        WorkingSet(
            columns=indices(p),
            bounds=numbers(p),
            residual=aligned_zeros(n),
            suspects=indices(p),
            places=indices(p),
            products=numbers(p),
        ),
        Entrants(
            columns=indices(block),
            signs=numbers(block),
            excess=numbers(block),
            with_active=aligned_zeros(block, slots),
            with_entrants=aligned_zeros(block, block),
        ),
        Scratch(counting, halfway=numbers(n), direction=numbers(n), change=numbers(block)),
        empty_screen(matrix),
        np.zeros(GROUP, dtype=np.int64),
    )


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
        """Solve paths for the training sets' (S, n) targets of unit variance."""
        scores = np.zeros((*problems.penalties.shape, targets.shape[-1]))
        found = []
        for own in np.unique(problems.training_set):
            values, y = self._standardised(sets, own), targets[own]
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
