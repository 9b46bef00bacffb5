"""The effect that the edges' own test could have found."""

import numpy as np
from scipy.optimize import brentq

from bids_conn.inference.design import Design
from bids_conn.inference.pvalues import ALPHA
from bids_conn.inference.streams import Purpose, stream
from bids_conn.inference.targets.two_scans import within_people

POWER = 0.8
_EDGES, _PERMUTATIONS = 1000, 99
#: In |z|: a difference that is only rounding, and one that is too small to search for.
_TIE, _CLOSE = 1e-6, 0.02
#: In standard deviations of an edge. A study that needs more can find nothing.
_LARGEST_SHIFT = 20.0


def detectable_effect(design: Design, labels: np.ndarray, threshold: float) -> float:
    """Return the effect size at which an edge is a finding in 80% of studies, or NaN if none is.

    An effect is planted in normal noise and given to the test itself, which allows for the groups'
    sizes, the confounds and the degrees of freedom of any design. Its |z| must pass the threshold
    that the other edges set, and also its own under the (1 + permutations, n) labels: where those
    move little, they keep much of the effect.
    """
    if np.isnan(threshold):
        return np.nan
    target, confounds = design.target, design.confounds.terms
    noise = stream(0, Purpose.POWER).normal(size=(len(target.values), _EDGES))
    noise = within_people(noise) if target.rows_each > 1 else noise
    pattern = target.terms.reshape(len(noise), -1)[:, -1:].astype(float)
    pattern = (pattern - pattern.mean()) / pattern.std()

    def margin(shift: float, vectors: np.ndarray) -> float:
        z = target.edge_statistic(noise + shift * pattern, confounds).test(vectors)[1]
        needed = np.quantile(z[1:], 1 - ALPHA, axis=0, method="higher") if len(z) > 1 else 0
        return float(np.quantile(z[0] - np.maximum(needed + _TIE, threshold), 1 - POWER))

    shift = 0.0
    # The threshold alone is quick to search, and the permutations seldom raise it.
    for vectors in (labels[:1], labels[: 1 + _PERMUTATIONS]):
        if margin(shift, vectors) < -_CLOSE:
            if margin(_LARGEST_SHIFT, vectors) <= 0:
                return np.nan
            shift = brentq(margin, shift, _LARGEST_SHIFT, (vectors,), rtol=1e-3)
    effects = target.effects(target.adjusted(noise + shift * pattern, confounds), confounds)
    return float(effects[target.words.effect].median())
