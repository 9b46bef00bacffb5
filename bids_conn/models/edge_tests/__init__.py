"""Each edge's own test, and the network-based statistics, with a threshold and without."""

from bids_conn.models.description import (
    CLASSES,
    FORMULAS,
    JOINT_TERMS,
    SCORE,
    SEVERAL_GROUPS,
    Description,
)
from bids_conn.option_types import POSITIVE, Option

EDGEWISE = Description(
    estimator=f"{__name__}.estimators:Edgewise",
    title="edgewise test",
    sentence="{compared} edge by edge {on}, with {edge_test}.",
    targets=(*CLASSES, SCORE, *FORMULAS),
    default_for=("single", "morphology", "joined"),
    tests="edges",
    memory=(0, 0),
)
NBS = Description(
    estimator=f"{__name__}.estimators:NetworkBasedStatistic",
    title="NBS",
    sentence="The network-based statistic [@zalesky2010] was computed {on}, as the number of edges "
    "in a connected component with {edge_test} beyond {nbs_threshold:g}, each sign apart.",
    targets=(*CLASSES, SCORE, *FORMULAS),
    by_target={
        kind: {
            "sentence": "The network-based statistic [@zalesky2010] was computed {on}, as the "
            "number of edges in a connected component with {edge_test} as improbable as a z "
            "beyond ±{nbs_threshold:g}."
        }
        for kind in (SEVERAL_GROUPS, JOINT_TERMS)
    },
    options=(
        Option("--nbs-threshold", "T", "the t that an edge must pass; 3.1 unless given.", POSITIVE),
    ),
    tests="components",
    memory=(0, 0),
)
TFNBS = Description(
    estimator=f"{__name__}.tfnbs:ThresholdFreeNBS",
    title="TFNBS",
    sentence="Threshold-free network-based statistics [@baggio2018] were computed {on} from "
    "{edge_test}, as z-scores, with E = 0.5, H = 2.25 and steps of 0.1, each sign apart. Edges "
    "with a significant score were reported as connected components.",
    targets=(*CLASSES, SCORE, *FORMULAS),
    tests="components",
    memory=(0, 0),
)
