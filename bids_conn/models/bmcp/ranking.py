"""Rank edges by how often they are parents of the class in bootstrap samples."""

from typing import NamedTuple

import numpy as np

from bids_conn.models.bmcp.additions import empty_queue
from bids_conn.models.bmcp.bdeu import empty_tables
from bids_conn.models.bmcp.cells import Layout, empty_bootstrap
from bids_conn.models.bmcp.search import MOST_PARENTS, find_parents

_LOTS = 8


class Ranking(NamedTuple):
    """The outcome of the search on one training set."""

    #: (edges,) the share of bootstrap samples in which each edge was a parent.
    frequencies: np.ndarray
    #: The edges of two or more colours, best first.
    order: np.ndarray


def rank_edges(
    layout: Layout,
    edges: int,
    labels: np.ndarray,
    bootstraps: int,
    rng: np.random.Generator,
) -> Ranking:
    """Search in samples that draw equally many from each class.

    Edges of equal frequency are ranked by their BDeu score as the only parent on the whole
    training set, and then by lot.
    """
    columns = np.flatnonzero(layout.edges >= 0)
    if not len(columns):
        return Ranking(np.zeros(edges), columns)
    classes = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    shape = (bootstraps, len(labels) // len(classes))
    draws = np.hstack([rows[rng.integers(len(rows), size=shape)] for rows in classes])
    lots = rng.random((bootstraps, _LOTS))
    queue, parents = empty_queue(layout), np.full((bootstraps, MOST_PARENTS), -1)
    sample, tables = empty_bootstrap(labels), empty_tables(len(labels), len(classes))
    find_parents(sample, layout, tables, queue, draws, lots, parents)
    selections = np.bincount(layout.edges[parents[parents >= 0]], minlength=edges)
    columns = rng.permutation(columns)
    merit = (selections[layout.edges[columns]] << 32) + queue.scores[columns]
    return Ranking(
        selections / bootstraps, layout.edges[columns[np.argsort(-merit, kind="stable")]]
    )
