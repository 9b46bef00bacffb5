"""How well a model does on the cohort's other people: what its interval should hold."""

from collections.abc import Callable

import numpy as np

from benchmarks.simulations.scenarios import OWN_PART, SimulatedStudy
from bids_conn.models.base import predicted_codes
from bids_conn.models.description import SCORE, TWO_SCANS


def true_metric(study: SimulatedStudy, scores: Callable[[np.ndarray], np.ndarray]) -> float:
    """Return the metric of a function from (rows, edges) values to a model's scores."""
    others, shift = study.others, study.shift
    if study.kind == SCORE:
        # Everyone is tried at several of the study's own scores.
        rng = np.random.default_rng(0)
        true = rng.choice(study.labels, 10 * len(others))
        predicted = scores(np.tile(others, (10, 1)) + np.outer(true, shift))
        return float(np.corrcoef(true, predicted)[0, 1]) if np.ptp(predicted) else 0.0
    if study.kind == TWO_SCANS:
        half_change = (OWN_PART * (others - np.roll(others, 1, axis=0)) + shift) / 2
        return float(np.mean(np.sign(scores(half_change) - scores(-half_change)) + 1) / 2)
    last = study.labels.max()
    called = [predicted_codes(scores(others + shift * (code == last))) for code in range(last + 1)]
    return float(np.mean([each == code for code, each in enumerate(called)]))
