"""Edges as the ``.node`` and ``.edge`` files of BrainNet Viewer."""

import re

import numpy as np
import pandas as pd

from bids_conn.reports.group.edge_sets import EdgeSet


def brainnet_files(edge_set: EdgeSet, groups: list[str]) -> dict[str, str]:
    """Return both files' text by suffix, for the nodes that have an edge.

    A node's colour is the number of its network and its size the number of its edges. An edge's
    value is its weight, negative if the edge is higher in the first of two groups.
    """
    used, pairs = np.unique(edge_set.pairs, return_inverse=True)
    first, second = pairs.reshape(-1, 2).T
    signs = np.where((edge_set.edges["higher_in"] == groups[1]) | (len(groups) > 2), 1, -1)
    matrix = np.zeros((len(used), len(used)))
    matrix[first, second] = matrix[second, first] = signs * edge_set.edges["weight"]
    colours = 1 + pd.factorize(edge_set.nodes["network"], use_na_sentinel=False)[0]
    # Blanks separate the columns, so a label can hold none.
    labels = [re.sub(r"\s+", "_", name) for name in edge_set.nodes["name"]]
    nodes = [
        [*(f"{mm:g}" for mm in edge_set.coordinates[i]), colours[i], edge_set.degrees[i], labels[i]]
        for i in used
    ]
    edges = [[f"{value:.6g}" for value in row] for row in matrix.tolist()]
    return {
        suffix: "".join("\t".join(map(str, row)) + "\n" for row in rows)
        for suffix, rows in {"node": nodes, "edge": edges}.items()
    }
