"""Keep the edges that correlate with the score, sum them, and fit the score on the sums."""

import numpy as np
from scipy.special import stdtrit

from bids_conn.errors import UsageError
from bids_conn.kernels.jit import borrowing_kernel
from bids_conn.kernels.vectors import LANES, bits, larger, load, lowest_bit, store
from bids_conn.models.base import Data, Outcome, Seed
from bids_conn.models.common.linear import dot, reciprocal
from bids_conn.models.common.standardised import standardised_blocks
from bids_conn.models.common.views import column_means
from bids_conn.models.regressor import FoldSolver, OneFoldRegressor, TrainingSet, training_set

_SIGNS = ("positive", "negative")
#: Far more than single precision can change a correlation.
_COARSE_ERROR = 1e-3
#: So many edges stay in the cache while every permutation sums them.
_EDGES_AT_ONCE = 32 * LANES


class CPM(OneFoldRegressor):
    """Connectome-based predictive modelling (Shen et al. 2017).

    The edges that correlate with the score are summed, the positive and the negative ones apart,
    and the score is regressed on both sums. If no edge passes, everyone gets the mean.

    An edge is ranked by the share of training sets that keep it. Permuted scores keep some edge in
    all of them too, so what is tested is the size of its correlation where it is kept.

    Parameters
    ----------
    filter_p : float, default=0.01
        An edge is kept if the two-sided p of its correlation is below this.
    random_state : int, RandomState or None
        Unused: nothing in the fit is random.

    Attributes
    ----------
    signs_ : (edges,) array
        1 or −1 for an edge that is kept, and otherwise 0.
    coef_ : (edges,) array
        The weight of the sum that an edge is in.
    intercept_ : float
    """

    bytes_a_value = 4

    def __init__(self, filter_p: float = 0.01, random_state: Seed = None) -> None:
        self.filter_p = filter_p
        self.random_state = random_state

    def _solver(self, fold: TrainingSet) -> FoldSolver:
        networks, size = _Summing(fold, self.filter_p), len(fold.basis)

        def solve(scores: np.ndarray, detailed: bool) -> Outcome:
            kept, sums = networks(scores)

            def predicted(signs: slice) -> np.ndarray:
                weights = _weights(sums[:, signs, :size], scores)
                return np.einsum("ls,lsn->ln", weights, sums[:, signs, size:])

            sizes = np.abs(kept, out=kept)
            if not detailed:
                return Outcome(predicted(slice(2)), sizes, {})
            alone = {name: predicted(slice(k, k + 1)) for k, name in enumerate(_SIGNS)}
            details = {"ranking_score": (sizes > 0).astype(float)}
            return Outcome(predicted(slice(2)), sizes, details, alone)

        return solve

    def _fit(self, data: Data, score: np.ndarray, rng: np.random.Generator) -> None:
        fold = training_set(data, np.ones(len(score), dtype=bool))
        (kept,), sums = _Summing(fold, self.filter_p)(score[None])
        positive, negative = _weights(sums, score[None])[0]
        self.signs_ = np.sign(kept).astype(np.int8)
        self.coef_ = positive * (kept > 0) + negative * (kept < 0)
        self.offset_ = float(-column_means(data.values) @ self.coef_)


class _Summing:
    """Chooses the edges of one training set, and sums them for everyone."""

    def __init__(self, fold: TrainingSet, level: float) -> None:
        if not 0 < level <= 1:
            raise UsageError(f"filter_p is {level}. Give a number above 0 and up to 1.")
        freedom = len(fold.basis) - 1 - fold.basis.shape[1]
        t = stdtrit(freedom, level / 2)
        self.least = float(abs(t) / np.sqrt(freedom + t**2)) if freedom > 0 else np.inf
        #: (edges, everyone) standardised values, the training set first.
        self.edges = np.empty((fold.data.values.shape[1], len(fold.train)), dtype=np.float32)
        self.spread = np.empty(len(self.edges))
        for block, points, spread in standardised_blocks(fold.data.values, fold.train):
            self.edges[block], self.spread[block] = points.T, spread

    def __call__(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (L, edges) correlations, 0 unless kept, and (L, 2, everyone) centred sums."""
        scale = reciprocal(np.linalg.norm(scores, axis=1, keepdims=True) * np.sqrt(scores.shape[1]))
        scaled = np.ascontiguousarray(scores * scale)
        # Sums in single precision find the few edges that may pass. Double precision judges them.
        correlations = scaled.astype(np.float32) @ self.edges[:, : scores.shape[1]].T
        sums = np.zeros((len(scores), len(_SIGNS), self.edges.shape[1]))
        _sum_kept(correlations, scaled, self.least, self.edges, self.spread, sums)
        return correlations, sums


@borrowing_kernel
def _sum_kept(
    correlations: np.ndarray,
    scores: np.ndarray,
    least: float,
    edges: np.ndarray,
    spread: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each edge with |r| above ``least``, in its own units, to the sum of its sign.

    The coarse correlations become the exact ones of those edges, and 0 for the others.
    """
    floor, count = np.float32(least - _COARSE_ERROR), len(edges)
    for start in range(0, count, _EDGES_AT_ONCE):
        for row in range(len(correlations)):
            own = correlations[row]
            for at in range(start, min(start + _EDGES_AT_ONCE, count), LANES):
                if at + LANES <= count:
                    coarse = load(own, at)
                    candidates = bits(larger(coarse, coarse * -1) > floor)
                    store(own, at, 0)
                else:
                    candidates = (1 << (count - at)) - 1
                    for edge in range(at, count):
                        own[edge] = 0
                while candidates:
                    edge = at + lowest_bit(candidates)
                    candidates &= candidates - 1
                    values, unit = edges[edge], spread[edge]
                    r = dot(scores[row], values, 0, scores.shape[1])
                    if abs(r) > least:
                        own[edge], total = r, sums[row, int(r < 0)]
                        for person in range(len(total)):
                            total[person] += unit * values[person]


def _weights(sums: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return (L, k) least-squares weights of (L, k, m) centred sums. An empty sum gets 0."""
    scale = reciprocal(np.linalg.norm(sums, axis=2))
    unit = sums * scale[..., None]
    inverse = np.linalg.pinv(unit @ unit.mT, rcond=1e-12, hermitian=True)
    return (inverse @ (unit @ scores[..., None]))[..., 0] * scale
