"""L2 logistic regression: the baseline for every other method."""

from bids_conn.models.description import Description

METHOD = Description(
    estimator=f"{__name__}.estimator:Logistic",
    title="logistic regression",
    sentence="L2-penalised logistic regression was trained {on}, with its penalty tuned by five "
    "inner folds; an edge's score was the size of its activation pattern [@haufe2014].",
    default_for=("single", "morphology", "joined"),
    is_baseline=True,
    prefers_logarithms=True,
    memory=(0.1, 4.5),
)
