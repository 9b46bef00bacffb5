"""Refuse imported matrices whose nodes were named by position, if anatomy speaks against that."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from bids_conn.connectomes.node_order import Anatomy, Rival, typical_matrix
from bids_conn.errors import DataError, listed
from bids_conn.workflows.group.study.scans import RunEdges, Scans

logger = logging.getLogger(__name__)

#: The mean of so many matrices shows the anatomy as well as that of all.
_MOST_AVERAGED = 50
#: Matrices that fit less than this share of what the better ones do are checked on their own.
_POOR_FIT = 0.7


def check_node_order(scans: Scans) -> None:
    """Check each import. Its worst-fitting matrices, perhaps from another program, go apart."""
    by_order: dict[bytes, list[RunEdges]] = defaultdict(list)
    for run in (run for runs in scans.runs.values() for run in runs):
        if run.stored.is_named_by_position:
            by_order[run.order.tobytes()].append(run)
    for runs in by_order.values():
        as_in_file = np.argsort(runs[0].order)
        anatomy = Anatomy(scans.nodes.iloc[as_in_file])
        if not anatomy.is_known:
            logger.info(
                "The nodes of %s were named by position. That order is not checked against "
                "anatomy, which takes an atlas or --nodes with coordinates.",
                scans.modality.name,
            )
            continue
        fits = np.array([anatomy.fit(scans.matrix_as_stored(run)) for run in runs])
        is_poor = fits < _POOR_FIT * np.quantile(fits, 0.9)
        poor, others = (list(compress(runs, each)) for each in (is_poor, ~is_poor))
        if others and (rival := anatomy.better_order(_typical_matrix(scans, others))):
            raise _refusal(scans, anatomy, rival, "")
        if poor and (rival := anatomy.better_order(_typical_matrix(scans, poor))):
            people = listed(dict.fromkeys(run.stored.participant for run in poor), 5)
            raise _refusal(scans, anatomy, rival, f" of {people}" if others else "")


def _refusal(scans: Scans, anatomy: Anatomy, rival: Rival, whose: str) -> DataError:
    names = anatomy.nodes["name"].to_numpy()
    row = int(np.flatnonzero(rival.nodes != np.arange(len(names)))[0])
    return DataError(
        f"The nodes of the {scans.modality.name} matrices{whose} seem to be in another order than "
        "their names, which were given by position at the participant level. The edges fit anatomy "
        f"clearly better if the rows are {rival.description}: row {row + 1} is then "
        f"{names[rival.nodes[row]]}, not {names[row]}. Look up the order in the program that wrote "
        "the files, and import them into a new output folder with --nodes in that order. If the "
        "order is right, give --trust-node-order."
    )


def _typical_matrix(scans: Scans, runs: Sequence[RunEdges]) -> np.ndarray:
    sampled = runs[:: math.ceil(len(runs) / _MOST_AVERAGED)]
    return typical_matrix(map(scans.matrix_as_stored, sampled), len(scans.nodes))
