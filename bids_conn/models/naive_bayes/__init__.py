"""A naive Bayes classifier, behind a filter of edges."""

from bids_conn.models.description import Description, after_filter

METHOD = Description(
    estimator=f"{__name__}.estimator:NaiveBayes",
    title="naive Bayes",
    sentence=lambda given: after_filter("A naive Bayes classifier", given),
    colours="joined",
    memory=(1, 0),
)
