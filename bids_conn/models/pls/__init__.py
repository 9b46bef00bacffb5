"""Partial least squares: is a battery of scores, as a whole, related to the connectome?"""

from bids_conn.models.description import SEVERAL_SCORES, Description

METHOD = Description(
    estimator=f"{__name__}.estimator:PartialLeastSquares",
    title="partial least squares",
    sentence="Partial least squares correlation [@mcintosh2004] was run {on}. In each training "
    "set, the covariates were regressed out of the edges and the scores, both were standardised, a "
    "missing score was set to its expected value, and the first pair of singular vectors of their "
    "cross-covariance was taken. The tested statistic was the correlation of the two latent "
    "variables in held-out participants, since that in the training set is large by chance "
    "[@helmer2024].",
    targets=(SEVERAL_SCORES,),
    tests="scores",
)
