"""Ridge regression: the baseline for every method that predicts a score."""

from bids_conn.models.description import SCORE, Description

METHOD = Description(
    estimator=f"{__name__}.estimator:Ridge",
    title="ridge regression",
    sentence="Ridge regression was trained {on}, on standardised edges, with its penalty tuned by "
    "leaving out one participant or family at a time; an edge's score was the size of its "
    "activation pattern [@haufe2014].",
    targets=(SCORE,),
    default_for=("single", "morphology", "joined"),
    is_baseline=True,
    prefers_logarithms=True,
    memory=(0.1, 7),
)
