"""Each edge's own test, which the engine runs for every analysis."""

from bids_conn.models.description import Description

METHOD = Description(
    estimator=f"{__name__}.estimator:Edgewise",
    title="edgewise t-test",
    sentence="The groups were compared {on} edge by edge, with {edge_test}.",
    tests="edges",
    cost=(0.0005, 0.5, 1),
)
