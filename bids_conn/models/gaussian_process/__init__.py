"""A Gaussian process classifier with a linear kernel, behind a filter of edges."""

from bids_conn.models.description import Description, after_filter

METHOD = Description(
    estimator=f"{__name__}.estimator:GaussianProcess",
    title="Gaussian process",
    sentence=lambda given: after_filter(
        "A Gaussian process classifier with a linear kernel", given
    ),
    colours="joined",
    memory=(1, 6),
)
