"""Connectome-based predictive modelling (Shen et al. 2017)."""

from bids_conn.models.description import SCORE, Description

METHOD = Description(
    estimator=f"{__name__}.estimator:CPM",
    title="CPM",
    sentence="Connectome-based predictive modelling [@shen2017] was run {on}: the edges that "
    "correlated with the score at p < {filter_p:g} in a training set were summed, the positive and "
    "the negative ones apart, and the score was regressed on both sums; an edge's tested score was "
    "the size of its correlation where it was kept.",
    targets=(SCORE,),
    default_for=("single", "morphology", "joined"),
    columns={"r_positive": "r of the positive edges alone", "r_negative": "r of the negative ones"},
    memory=(0.6, 0),
)
