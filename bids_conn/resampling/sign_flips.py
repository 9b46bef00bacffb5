"""Draw a weight for each cluster: a random sign or, for skewed residuals, one of Mammen's two.

A draw is kept as a code that stands for both, so connectomes that need different weights still
share their resamples.
"""

import numpy as np

from bids_conn.resampling.exchangeability import Purpose, stream

_ROOT = np.sqrt(5)
#: By code: that of the real data, and then those of a uniform number below, between and above the
#: chances of a negative sign and of Mammen's negative weight.
_SIGNS = np.array([1.0, -1.0, 1.0, 1.0])
_MAMMEN = np.array([2, 1 - _ROOT, 1 - _ROOT, 1 + _ROOT]) / 2
_CHANCES = 0.5, (_ROOT + 1) / (2 * _ROOT)


def draw_flips(clusters: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """Return (1 + resamples, n) codes, the real data's first. A cluster's scans share one."""
    rng, codes = stream(seed, Purpose.LABELS), np.zeros((1 + resamples, len(clusters)), np.int8)
    for row in codes[1:]:
        row[:] = 1 + np.searchsorted(_CHANCES, rng.random(clusters.max() + 1))[clusters]
    return codes


def flip_weights(codes: np.ndarray, is_skewed: bool) -> np.ndarray:
    """Return the weights that codes stand for. Mammen's (1993) keep the third moment."""
    return (_MAMMEN if is_skewed else _SIGNS)[codes]
