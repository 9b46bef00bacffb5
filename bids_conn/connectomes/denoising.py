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
#: In Hz.
DEFAULT_BAND = (0.01, 0.1)
DEFAULT_STRATEGY = "global"
#: What fMRIPrep appends to a confound's name, in the order of :func:`expand`.
EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")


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
    alive, kept = has_signal(series[keep]), np.flatnonzero(keep)
    cleaned = np.full((len(kept), len(alive)), np.nan)
    if not alive.any():
        return cleaned, freedom

    from nilearn.signal import clean
    from scipy.interpolate import CubicSpline

    both, sample_mask = np.hstack([series[:, alive], confounds])[kept], None
    spread = both[:, : alive.sum()].std(axis=0)
    if low > 0 or high < nyquist:
        # nilearn 0.14 leaves a censored volume k as it is if volume n - 1 - k is censored too.
        both = CubicSpline(kept, both)(np.arange(kept[0], kept[-1] + 1))
        sample_mask = kept - kept[0]
    signals, regressors = np.hsplit(both, [alive.sum()])
    regressors = _independent_columns(regressors[:, has_signal(regressors)])
    # A run shorter than the filter's usual padding gets as much as it can bear.
    sections = _FILTER_ORDER if low > 0 and high < nyquist else (_FILTER_ORDER + 1) // 2
    residuals = clean(
        signals,
        standardize=None,
        sample_mask=sample_mask,
        confounds=regressors if regressors.size else None,
        high_pass=low or None,
        low_pass=high if high < nyquist else None,
        t_r=repetition_time,
        butterworth__order=_FILTER_ORDER,
        butterworth__padlen=None if len(both) > 3 * (2 * sections + 1) else len(both) - 1,
        butterworth__copy=True,  # filters all columns at once
    )
    scale = residuals.std(axis=0, ddof=1)
    # What is only rounding error by now must not be scaled up into a signal.
    scale[scale <= 1e-8 * spread] = np.nan
    cleaned[:, alive] = (residuals - residuals.mean(axis=0)) / scale
    return cleaned, freedom


def _independent_columns(confounds: np.ndarray) -> np.ndarray:
    """Drop each confound that a trend and the others determine.

    nilearn would regress out its rounding error, and with it a random part of the signal.
    """
    from scipy.linalg import qr

    trend = np.linalg.qr(np.vander(np.arange(len(confounds)), 2))[0]
    scaled = confounds / confounds.std(axis=0)
    triangle, order = qr(scaled - trend @ (trend.T @ scaled), mode="r", pivoting=True)
    return confounds[:, order[np.abs(triangle.diagonal()) > 1e-8]]
