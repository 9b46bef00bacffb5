"""The network-based statistic (Zalesky et al. 2010)."""

from bids_conn.models.description import CLASSES, SCORE, SEVERAL_GROUPS, Description
from bids_conn.option_types import POSITIVE, Option

METHOD = Description(
    estimator=f"{__name__}.estimator:NetworkBasedStatistic",
    title="NBS",
    sentence="The network-based statistic [@zalesky2010] was computed {on}, as the number of edges "
    "in a connected component with {edge_test} beyond {nbs_threshold:g}, each sign apart.",
    targets=(*CLASSES, SCORE),
    by_target={
        SEVERAL_GROUPS: {
            "sentence": "The network-based statistic [@zalesky2010] was computed {on}, as the "
            "number of edges in a connected component with {edge_test} as improbable as a z "
            "beyond ±{nbs_threshold:g}."
        }
    },
    options=(
        Option("--nbs-threshold", "T", "the t that an edge must pass; 3.1 unless given.", POSITIVE),
    ),
    tests="components",
    memory=(0, 0),
)
