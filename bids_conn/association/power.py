"""The effect that the edges' own test could have found."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from bids_conn.association.effects import EFFECT_SIZES, effect_sizes
from bids_conn.association.score_test import fit_null_model
from bids_conn.association.statistics import statistic_for
from bids_conn.data.design import Design, within_people
from bids_conn.data.linear_model import LinearModel
from bids_conn.resampling.exchangeability import Purpose, stream
from bids_conn.resampling.pvalues import ALPHA, permutation_p

POWER = 0.8
_PLANTED, _PERMUTATIONS = 1000, 99
#: A |z| this close to the real one ties with it.
_TIE = 1e-6
#: A shortfall of power that is within the noise of so many edges.
_CLOSE = 0.01
#: In standard deviations of an edge. A study that needs more can find nothing.
_LARGEST_SHIFT = 20.0


def detectable_effect(
    design: Design, labels: np.ndarray, largest: np.ndarray, threshold: float
) -> float:
    """Return the effect size at which an edge is a finding in 80% of studies, or NaN if none is.

    An effect is planted in normal noise and given to the test itself, which allows for the groups'
    sizes, the confounds and the degrees of freedom of any design. Where labels move little,
    permutations keep much of the effect, so the edge competes with itself too.

    Parameters
    ----------
    design : Design
    labels : (1 + permutations, n) array
    largest : (permutations,) array
        The largest |z| of the study's own edges.
    threshold : float
        The |z| that those, and the overall test, ask of an edge.
    """
    if np.isnan(threshold):
        return np.nan
    rng = stream(0, Purpose.POWER)
    noise = within_people(rng.normal(size=(labels.shape[1], _PLANTED)), design.people)
    pattern = design.term.columns.reshape(len(noise), -1)[:, -1:].astype(float)
    if isinstance(design, LinearModel):
        pattern = design.matrix[:, design.columns_of(design.tested[0])][:, -1:]
        shared, rho = rng.normal(size=noise.shape)[design.families], min(design.correlation, 0.95)
        noise = np.sqrt(1 - rho) * noise + np.sqrt(rho) * shared
        # Most of a study's edges have no effect, and the weights are those that it needed itself.
        own, design = design.residuals, fit_null_model(design, noise)
        if own and design.residuals:
            design = replace(design, residuals=design.residuals._replace(is_skewed=own.is_skewed))
    pattern = (pattern - pattern.mean()) / pattern.std()

    def z_of(shift: float, vectors: np.ndarray) -> np.ndarray:
        return statistic_for(design, noise + shift * pattern).test(vectors)[1]

    def margin(shift: float) -> float:
        return float(np.quantile(z_of(shift, labels[:1]), 1 - POWER)) - threshold

    def surplus_power(shift: float) -> float:
        z = z_of(shift, labels[: 1 + _PERMUTATIONS])
        is_own = (z[1:] >= z[0] - _TIE) & (largest[: len(z) - 1, None] < z[0])
        p = permutation_p(z[0], largest) + is_own.mean(axis=0)
        return float(np.mean((z[0] >= threshold) & (p <= ALPHA + _TIE))) - POWER

    if not margin(0) < 0 < margin(_LARGEST_SHIFT):
        return np.nan
    # The threshold alone is quick to search, and the edge's own permutations seldom matter.
    shift = brentq(margin, 0, _LARGEST_SHIFT, rtol=1e-3)
    if surplus_power(shift) < -_CLOSE:
        if surplus_power(_LARGEST_SHIFT) <= 0:
            return np.nan
        shift = brentq(surplus_power, shift, _LARGEST_SHIFT, rtol=1e-2)
    effects = effect_sizes(design, noise + shift * pattern)
    return float(effects[EFFECT_SIZES[design.kind].column].median())
