"""Whether one set of held-out predictions is better than another of the same people."""

import numpy as np
from scipy import special

from bids_conn.prediction.intervals import shared_training
from bids_conn.prediction.targets import Score, Target


def compare(
    target: Target,
    first: np.ndarray,
    second: np.ndarray,
    n_folds: int | None,
    second_target: Target | None = None,
) -> tuple[float, float, float]:
    """Return the first's metric less the second's, and the limits of its 95% interval.

    The variance comes from each family's influence on the difference, so that what both models get
    right or wrong cancels. As for one metric, it is widened for shared training sets, and either
    model may be a little better when it is trained on everyone.

    Parameters
    ----------
    target : Target
    first, second : (n,) arrays
        Scores, as the target takes them.
    n_folds : int or None
        None for models that were fitted on other people.
    second_target : Target, optional
        That on which the second is scored, if not on the same.
    """
    models = (target, first), (second_target or target, second)
    one, other = (float(own.metric(own.values, scores)) for own, scores in models)
    a, b = (np.bincount(target.design.families, own.influence(scores)) for own, scores in models)
    freedom = max(len(a) - 1, 1)
    paired = (a - b) @ (a - b) * len(a) / freedom + target.unseen_variance
    # r changes with each fold's scale of predictions, which two models' tuning does not share.
    trained = max(paired, a @ a + b @ b) if isinstance(target, Score) else paired
    variance = paired + trained * (shared_training(n_folds) ** 2 - 1)
    margin = float(special.stdtrit(freedom, 0.975) * np.sqrt(variance))
    low, high = one - target.at_full_size(other, n_folds), target.at_full_size(one, n_folds) - other
    return one - other, low - margin, high + margin
