"""Cross-validate a latent pair of edges and scores, for the real scores and for flipped ones.

A resample gives each family's residual scores one random sign. That keeps what goes with the
covariates, the correlations among the scores, and their gaps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bids_conn.data.design import Design
from bids_conn.data.features import Features
from bids_conn.models.common.linear import reciprocal
from bids_conn.prediction import folds
from bids_conn.prediction.crossvalidation import Baseline
from bids_conn.prediction.intervals import correlation_interval
from bids_conn.prediction.steps.base import Step
from bids_conn.prediction.steps.sequence import fit_steps
from bids_conn.resampling.sign_flips import flip_weights

#: So many resamples show how stable the weights are by chance, since the folds share people.
_FOR_STABILITY = 50
#: The scores of a batch of resamples have about so many entries.
_ENTRIES = 2**19


class LatentResult(NamedTuple):
    """What the held-out people show. Arrays over resamples have the real scores first."""

    #: (1 + resamples,) the correlation of the two latent variables, and the real one's interval.
    r: np.ndarray
    interval: tuple[float, float]
    #: (folds, scores) the real weights in each training set, and the (columns,) mean of the edges'.
    score_weights: np.ndarray
    edge_weights: np.ndarray
    #: (1 + a few,) the mean cosine between two training sets' weights.
    score_stability: np.ndarray
    edge_stability: np.ndarray


@dataclass(frozen=True, eq=False)
class LatentValidation:
    """Takes (n, scores) values with NaN for a gap, and (1 + resamples, n) codes of sign flips."""

    design: Design
    scores: np.ndarray
    flips: np.ndarray
    scheme: folds.Scheme
    draws: int
    seed: int

    def run(self, method: Any, features: Features, steps: Sequence[Step]) -> LatentResult:
        """Fit the method in every training set, for every resample."""
        design, few = self.design, min(1 + _FOR_STABILITY, len(self.flips))
        sets = folds.fixed_training_sets(design, self.scheme, self.seed, self.draws)
        latent, first = np.zeros((2, *self.flips.shape)), np.zeros((len(self.flips), self._count))
        of_edges, of_scores = np.zeros((few, features.values.shape[1])), []
        for number, train in enumerate(sets):
            solve = method.bind(
                fit_steps(steps, features, design.confounds, train)[1].values, train
            )
            for rows in self._batches(few):
                pair = solve(self._standardised(rows, train), few * (rows.start == 0))
                if not number:
                    first[rows] = pair.score_weights
                # A pair and its negative are one, so each fold's is turned to agree with the first.
                sign = np.where(np.vecdot(pair.score_weights, first[rows]) < 0, -1, 1)[:, None]
                own = sign * np.array([pair.of_edges, pair.of_scores])
                # A site that training never saw is not adjusted for, so its means must not count.
                own -= own.mean(axis=2, keepdims=True) * (self.scheme == "site")
                latent[:, rows, ~train] += own
                if rows.start == 0:
                    of_edges += sign[:few] * pair.edge_weights
                    of_scores.append((sign * pair.score_weights)[:few])
        latent -= latent.mean(axis=2, keepdims=True)
        latent *= reciprocal(np.linalg.norm(latent, axis=2, keepdims=True))
        r, weights = np.vecdot(*latent), np.array(of_scores)
        given = r[1:], len(sets) // self.draws, design.has_relatives
        mean = weights[:, 0].mean(axis=0)
        turn = np.sign(mean[np.abs(mean).argmax()])
        return LatentResult(
            r,
            correlation_interval(latent[1, 0], latent[0, 0], *given),
            turn * weights[:, 0],
            turn * of_edges[0] / len(sets),
            _mean_cosine(weights.sum(axis=0), len(sets)),
            _mean_cosine(of_edges, len(sets)),
        )

    @property
    def _count(self) -> int:
        return self.scores.shape[1]

    def _batches(self, least: int) -> Iterator[slice]:
        size = max(least, _ENTRIES // self.scores.size)
        return (slice(start, start + size) for start in range(0, len(self.flips), size))

    @cached_property
    def _alike(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each (n,) pattern of known values, with the positions of the scores that have it."""
        patterns, which = np.unique(~np.isnan(self.scores.T), axis=0, return_inverse=True)
        return [(known, np.flatnonzero(which == k)) for k, known in enumerate(patterns)]

    @cached_property
    def _residuals(self) -> np.ndarray:
        """(scores, n) what the covariates leave of each score among everyone."""
        everyone = np.ones(len(self.scores), dtype=bool)
        return self._adjusted(np.nan_to_num(self.scores.T)[None], everyone)[0]

    def _adjusted(self, scores: np.ndarray, train: np.ndarray) -> np.ndarray:
        """Return (L, scores, n) values less their baselines, with zero for a gap."""
        left, confounds = np.zeros_like(scores), self.design.confounds
        for known, positions in (own for own in self._alike if (own[0] & train).any()):
            rows = scores[:, positions].reshape(-1, len(known))
            rows = (rows - Baseline.fit(rows, confounds, train & known).predict(confounds)) * known
            left[:, positions] = rows.reshape(-1, len(positions), len(known))
        return left

    def _standardised(self, rows: slice, train: np.ndarray) -> np.ndarray:
        signs = flip_weights(self.flips[rows], is_skewed=False)[:, None]
        scores = np.nan_to_num(self.scores.T) + (signs - 1) * self._residuals
        left = self._adjusted(scores, train)
        counts = np.maximum(np.sum(~np.isnan(self.scores[train]), axis=0), 1)
        spread = np.sqrt(left**2 @ train.astype(float) / counts)
        # What the covariates determine in a training set is rounding, and must get no weight.
        return left * reciprocal(spread * (spread > 1e-9 * np.nanstd(self.scores, 0)))[..., None]


def _mean_cosine(total: np.ndarray, count: int) -> np.ndarray:
    """Return the mean over all pairs of unit vectors, given their (any, length) sums."""
    return (np.vecdot(total, total) - count) / (count * (count - 1))
