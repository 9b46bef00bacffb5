"""Tell, from the numbers alone, which way round a table of regional series was saved."""

import numpy as np


def rows_are_volumes(table: np.ndarray) -> bool:
    """Tell whether a 2-D table can be trusted to have one row a volume.

    The first sign of time that only one axis shows decides. Without one, the longer axis is time.
    """
    values = table[~np.isnan(table).all(axis=1)]
    values = values[:, np.isfinite(values).all(axis=0)]
    if min(values.shape) < 3 or np.ptp(values) == 0:
        return True
    for down, across in zip(_signs_of_time(values), _signs_of_time(values.T), strict=True):
        if down != across:
            return bool(down)
    return len(values) >= values.shape[1] or _smoothness(values) > _smoothness(values.T) + 0.1


def _signs_of_time(values: np.ndarray) -> tuple[bool, ...]:
    """Return whether the columns look like regions' series in each of four ways."""
    # How far the means of the columns, and of the rows, lie apart; 1 is what noise gives.
    noise = max(_residuals(values).std(), 1e-12 * values.std())
    columns, rows = (values.mean(a).std() * np.sqrt(values.shape[a]) / noise for a in (0, 1))
    share_of_columns = values.mean(axis=0).var() / values.var()
    are_centred = columns < 0.2 and rows > 5 * columns
    # Neighbouring regions are alike too, so time must be much the smoother.
    are_smooth = _smoothness(values) > _smoothness(values.T) + 0.3
    have_own_intensities = values.min() >= 0 and share_of_columns > 0.8
    share_a_signal = 0.5 < columns < 1.5 and rows > 3 and values.mean(1).var() < 0.8 * values.var()
    return are_centred, are_smooth, have_own_intensities, share_a_signal


def _smoothness(values: np.ndarray) -> float:
    """Return the correlation of each row with the next."""
    rest = _residuals(values)
    return float(np.sum(rest[1:] * rest[:-1]) / max(np.sum(rest**2), np.finfo(float).tiny))


def _residuals(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    return centred - centred.mean(axis=1, keepdims=True)
