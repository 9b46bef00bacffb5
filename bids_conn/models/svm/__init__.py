"""A linear support vector machine, behind a filter of edges."""

from bids_conn.models.description import Description, after_filter

METHOD = Description(
    estimator=f"{__name__}.estimator:LinearSvm",
    title="linear SVM",
    sentence=lambda given: after_filter("A linear support vector machine", given),
    colours="joined",
    memory=(1, 2),
)
