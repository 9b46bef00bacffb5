"""Each edge's own test, which the engine runs for every analysis."""

from bids_conn.models.description import CLASSES, SCORE, Description

METHOD = Description(
    estimator=f"{__name__}.estimator:Edgewise",
    title="edgewise test",
    sentence="{compared} edge by edge {on}, with {edge_test}.",
    targets=(*CLASSES, SCORE),
    default_for=("single", "morphology", "joined"),
    tests="edges",
    memory=(0, 0),
)
