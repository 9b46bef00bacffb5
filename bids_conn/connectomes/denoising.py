"""Remove nuisance signal from regional series.

Every step is linear, so denoising the regions' means equals averaging denoised voxels.
"""

from dataclasses import dataclass

import numpy as np

from bids_conn.connectomes.functional import MIN_DEGREES_OF_FREEDOM, has_signal
from bids_conn.errors import DataError, UnusableRunError

_FILTER_ORDER = 5
_MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
_TISSUE = ("white_matter", "csf")


@dataclass(frozen=True)
class Strategy:
    """Which of fMRIPrep's confounds are regressed out, and which volumes are censored."""

    #: Taken as they are.
    plain: tuple[str, ...] = ()
    #: Taken with their first differences, and the squares of both.
    expanded: tuple[str, ...] = ()
    cosines: bool = False
    #: At most this many anatomical CompCor components of the combined mask.
    components: int = 0
    fd_threshold: float | None = None
    dvars_threshold: float | None = None
    #: Kept stretches of fewer volumes are censored too.
    shortest_stretch: int = 1


STRATEGIES = {
    "global": Strategy(plain=(*_MOTION, *_TISSUE, "global_signal")),
    "simple": Strategy(plain=_TISSUE, expanded=_MOTION, cosines=True),
    "scrubbing": Strategy(
        expanded=_MOTION + _TISSUE,
        cosines=True,
        fd_threshold=0.5,
        dvars_threshold=1.5,
        shortest_stretch=5,
    ),
    "compcor": Strategy(expanded=_MOTION, cosines=True, components=10),
    "none": Strategy(),
}
#: In Hz.
DEFAULT_BAND = (0.01, 0.1)
DEFAULT_STRATEGY = "global"
#: What fMRIPrep appends to a confound's name, in the order of :func:`expand`.
EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")


def expand(confounds: np.ndarray) -> np.ndarray:
    """Add first differences and squares to (volumes, k) confounds, giving 4 k columns."""
    differences = np.diff(confounds, axis=0)
    linear = np.hstack([confounds, np.vstack([differences[:1], differences])])
    return np.hstack([linear, linear**2])


def drop_short_stretches(keep: np.ndarray, shortest: int) -> np.ndarray:
    """Censor every stretch of fewer than ``shortest`` kept volumes."""
    keep = keep.copy()
    for start, stop in np.flatnonzero(np.diff(np.r_[0, keep, 0])).reshape(-1, 2):
        keep[start:stop] = stop - start >= shortest
    return keep


def denoise(
    series: np.ndarray,
    confounds: np.ndarray,
    keep: np.ndarray,
    repetition_time: float,
    band: tuple[float, float] | None,
) -> tuple[np.ndarray, float]:
    """Interpolate, detrend, filter, censor, regress and standardise, in that order.

    Series and confounds pass through the same filter before the regression, so that neither
    step puts back what the other removed (Lindquist et al. 2019).

    Parameters
    ----------
    series
        (volumes, nodes). A column without signal comes back as NaN.
    confounds
        (volumes, regressors).
    keep
        (volumes,) false for censored volumes.
    repetition_time
        In seconds.
    band
        The frequencies to keep, in hertz. With neither a band nor confounds, the kept volumes
        come back unchanged.

    Returns
    -------
    cleaned : (kept volumes, nodes)
    freedom : float
        The kept volumes times the share of the spectrum that is kept, less the regressors.
    """
    nyquist = 0.5 / repetition_time
    low, high = (band[0], min(band[1], nyquist)) if band else (0.0, nyquist)
    if low >= high:
        raise DataError(
            f"With a repetition time of {repetition_time:g} s nothing above {nyquist:.3g} Hz is "
            "measured. Lower --band-pass, or mend RepetitionTime, which is in seconds."
        )
    freedom = keep.sum() * (high - low) / nyquist - confounds.shape[1]
    if freedom < MIN_DEGREES_OF_FREEDOM:
        raise UnusableRunError(
            f"{keep.sum()} of its {len(keep)} volumes are left after censoring. With the filter "
            f"and {confounds.shape[1]} regressors that leaves {max(int(freedom), 0)} degrees of "
            f"freedom, and {MIN_DEGREES_OF_FREEDOM} are needed. A higher --fd-threshold, a wider "
            "--band-pass or a lighter --denoise keeps more."
        )
    if band is None and not confounds.size:
        return series[keep], freedom

    alive = has_signal(series[keep])
    both = np.hstack([series[:, alive], confounds[:, has_signal(confounds[keep])]])
    spread = both[keep].std(axis=0)
    both = _filter_kept(both, keep, low / nyquist, high / nyquist)
    both -= both.mean(axis=0)
    # What is only rounding error by now must not be scaled up into a signal.
    left = both.std(axis=0) > 1e-9 * spread
    both = np.where(left, both / np.where(left, both.std(axis=0), 1), 0)
    signals, regressors = np.hsplit(both, [alive.sum()])
    residuals = signals - regressors @ np.linalg.lstsq(regressors, signals, rcond=1e-12)[0]
    scale = residuals.std(axis=0, ddof=1)
    cleaned = np.full((len(both), len(alive)), np.nan)
    cleaned[:, alive] = residuals / np.where(scale > 1e-8, scale, np.nan)
    return cleaned, freedom


def _filter_kept(values: np.ndarray, keep: np.ndarray, low: float, high: float) -> np.ndarray:
    """Detrend and filter, and return the kept volumes. Edges are shares of the Nyquist rate."""
    from scipy import interpolate, signal

    kept = np.flatnonzero(keep)
    if low == 0 and high == 1:
        return signal.detrend(values[kept], axis=0)
    # Censored volumes at either end are cut off, not extrapolated.
    span = np.arange(kept[0], kept[-1] + 1)
    whole = signal.detrend(interpolate.CubicSpline(kept, values[kept])(span), axis=0)
    kind = "low" if low == 0 else "high" if high == 1 else "band"
    edges = {"low": high, "high": low, "band": (low, high)}[kind]
    sections = signal.butter(_FILTER_ORDER, edges, kind, output="sos")
    # A run shorter than the filter's usual padding gets as much as it can bear.
    padding = None if len(span) > 3 * (2 * len(sections) + 1) else len(span) - 1
    return signal.sosfiltfilt(sections, whole, axis=0, padlen=padding)[kept - kept[0]]
