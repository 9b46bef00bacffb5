"""The true sizes of selected effects, by empirical Bayes (Stephens 2017).

An effect that passed a threshold is overstated. Its posterior is not, if the prior is right, and
the prior can be estimated from all the features, selected or not.
"""

import numpy as np
from scipy import special

#: The prior is a mixture of centred normals with these variances, in squared standard errors.
_VARIANCES = np.array([0, *2.0 ** np.arange(-2, 7), 256, 4096])
_EM_STEPS = 200
#: Draws for all the selected features together.
_DRAWS = 1000


def draw_noncentralities(
    z: np.ndarray, is_selected: np.ndarray, freedom: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the true χ² of selected features, given the |z| of every feature's test of a term."""
    roots = np.sqrt(special.chdtri(freedom, np.maximum(2 * special.ndtr(-z), 1e-300)))
    prior = _fit_prior(roots[z > 0], freedom)
    observed = rng.choice(roots[is_selected], _DRAWS)
    component = rng.multinomial(1, _posterior(observed, freedom, prior)).argmax(axis=1)
    kept = (_VARIANCES / (1 + _VARIANCES))[component]
    true = np.sqrt(kept)[:, None] * rng.normal(size=(_DRAWS, freedom))
    true[:, 0] += kept * observed
    return np.sum(true**2, axis=1)


def _fit_prior(roots: np.ndarray, freedom: int) -> np.ndarray:
    """Return the mixture's weights. One feature's worth is spread evenly, so that none is zero."""
    values, counts = np.unique(roots.round(2), return_counts=True)
    weights = np.full(len(_VARIANCES), 1 / len(_VARIANCES))
    for _ in range(_EM_STEPS):
        expected = counts @ _posterior(values, freedom, weights) + 1 / len(weights)
        weights = expected / expected.sum()
    return weights


def _posterior(roots: np.ndarray, freedom: int, weights: np.ndarray) -> np.ndarray:
    """Return the (features, components) probabilities, given the roots of their χ²."""
    spread = 1 + _VARIANCES
    log_joint = np.log(weights) - (freedom * np.log(spread) + roots[:, None] ** 2 / spread) / 2
    return special.softmax(log_joint, axis=1)
