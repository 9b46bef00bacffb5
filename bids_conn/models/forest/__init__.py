"""A random forest with out-of-bag permutation importance."""

from bids_conn.models.description import CLASSES, SCORE, Description
from bids_conn.option_types import Number, Option

_BINNED = (
    " With over 256 training participants, large nodes were split between 32 quantiles, and "
    "candidate edges were drawn in random blocks of 16."
)

METHOD = Description(
    estimator=f"{__name__}.estimator:RandomForest",
    title="random forest",
    sentence="A random forest of {trees:,} trees with class-balanced bootstrap samples "
    "[@breiman2001; @casanova2012] was trained {on}; an edge's score was its out-of-bag "
    f"permutation importance.{_BINNED}",
    targets=(*CLASSES, SCORE),
    by_target={
        SCORE: {
            "estimator": f"{__name__}.estimator:RandomForestRegressor",
            "sentence": "A random forest of {trees:,} regression trees [@breiman2001], in which a "
            "node of five participants or fewer was a leaf, was trained {on}; an edge's score was "
            f"its out-of-bag permutation importance.{_BINNED}",
            "default_for": (),
        }
    },
    options=(Option("--trees", "N", "trees; 500 unless given.", Number(int, 1, 100_000)),),
    default_for=("single",),
    columns={"oob_accuracy": "out-of-bag accuracy"},
    memory=(1, 0),
)
