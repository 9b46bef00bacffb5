"""The sets of edges that the report may show, which keep chance rankings out, and their files."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_conn.analysis.findings import CONNECTOME, ENDS, SUBJECT
from bids_conn.models.registry import description_of
from bids_conn.reports.group.findings import WordedFindings


@dataclass(frozen=True)
class EdgeSet:
    """Edges of one connectome that are drawn together, the most important first.

    ``edges`` has the two ends, ``higher_in``, a positive ``weight``, and ``is_finding``.
    """

    kind: str
    label: str
    edges: pd.DataFrame
    nodes: pd.DataFrame

    @property
    def name(self) -> str:
        """The stem of its files."""
        return file_stem(self.kind, self.label)

    @property
    def is_components(self) -> bool:
        """Whether the edges are significant only as a whole. ``kind`` then is their method."""
        return description_of(self.kind).tests == "components"

    @cached_property
    def pairs(self) -> np.ndarray:
        """(edges, 2) rows of ``nodes``."""
        names = pd.Index(self.nodes["name"])
        return np.column_stack([names.get_indexer(self.edges[end]) for end in ENDS])

    @cached_property
    def degrees(self) -> np.ndarray:
        """(nodes,) how many of the edges end in each node."""
        return np.bincount(self.pairs.ravel(), minlength=len(self.nodes))

    @cached_property
    def coordinates(self) -> np.ndarray:
        """(nodes, 3) in millimetres; NaN where the atlas gives none."""
        return np.asarray(self.nodes[["x", "y", "z"]].to_numpy(dtype=float))

    @property
    def is_placed(self) -> bool:
        """Whether every edge can be drawn in a brain."""
        return bool(np.isfinite(self.coordinates[self.pairs]).all())

    def first(self, count: int) -> "EdgeSet":
        """Return the set of the most important edges."""
        return replace(self, edges=self.edges.head(count))


def file_stem(kind: str, label: str) -> str:
    """Return a name for files that any system accepts."""
    return "_".join([kind, *re.findall(r"[\w+-]+", label)])


def significant_sets(findings: WordedFindings) -> list[EdgeSet]:
    """Return each connectome's findings, then its significant components. Weights are effects."""
    sets, by_method = [], findings.component_edges.groupby("method")
    tables = {"edges": findings.edges, **dict(list(by_method))}
    for kind, table in tables.items():
        for _, rows in table.groupby(SUBJECT, sort=False):
            weights = finite_sizes(rows[findings.columns.effect])
            weighted = rows.assign(weight=weights, is_finding=kind == "edges")
            sets.append(build_edge_set(findings, kind, weighted))
    return sets


def sets_of_regions(findings: WordedFindings) -> list[EdgeSet]:
    """Return the strongest edges of each connectome's significant regions."""
    return [
        build_edge_set(findings, "regions", rows.assign(weight=rows["score"], is_finding=False))
        for _, rows in findings.region_edges.groupby(SUBJECT, sort=False)
    ]


@dataclass(frozen=True)
class TopFive:
    """One hemisphere's ranking after Nebli and Rekik, with each edge's effect in every view."""

    ranked: EdgeSet
    #: One row for each edge and view: ``rank view is_finding``, and the effect size.
    views: pd.DataFrame


def top_fives(findings: WordedFindings) -> list[TopFive]:
    """Return each hemisphere's top edges: all if they predict, else only findings."""
    performance, edges = findings.performance, findings.edges
    is_ranking = performance["method"].isin(findings.methods(shows="ranking"))
    predicting = performance[performance["significant"] & is_ranking]
    names = [*CONNECTOME, *ENDS]
    found = set(edges[names].itertuples(index=False, name=None))
    results = []
    for (hemisphere, atlas), rows in findings.tables["ranking"].groupby(["hemisphere", "atlas"]):
        marks = [edge in found for edge in rows[names].itertuples(index=False, name=None)]
        rows = rows.assign(is_finding=marks, view=rows["connectome"].str[3:])
        in_any_view = rows.groupby("rank")["is_finding"].transform("any")
        own = predicting["connectome"].isin(rows["connectome"]) & (predicting["atlas"] == atlas)
        shown = in_any_view | own.any()
        if shown.any():
            top = rows.assign(is_finding=in_any_view, higher_in=None)[shown].drop_duplicates("rank")
            label = findings.hemisphere_label(hemisphere, atlas)
            ranked = replace(build_edge_set(findings, "top-five", rows), label=label, edges=top)
            results.append(TopFive(ranked, rows[shown]))
    return results


def build_edge_set(findings: WordedFindings, kind: str, edges: pd.DataFrame) -> EdgeSet:
    """Return edges of one atlas, with their first connectome's label and the nodes of all."""
    nodes = findings.rows_of("nodes", edges.iloc[0], ["atlas"])
    nodes = nodes[nodes["connectome"].isin(edges["connectome"].unique())]
    nodes = nodes.drop_duplicates("name").reset_index(drop=True)
    return EdgeSet(kind, findings.connectome_label(edges.iloc[0]), edges, nodes)


def finite_sizes(effects: pd.Series) -> pd.Series:
    """Return their sizes. An edge that varies within neither group has no d, and is the largest."""
    sizes = effects.abs()
    known = np.isfinite(sizes)
    return sizes.where(known, sizes[known].max() if known.any() else 1.0)


def brainnet_files(edge_set: EdgeSet, negative: list[str]) -> dict[str, str]:
    """Return both files' text by suffix, for the nodes that have an edge.

    A node's colour is the number of its network and its size the number of its edges. An edge's
    value is its weight, with a minus where ``higher_in`` is one of ``negative``.
    """
    used, pairs = np.unique(edge_set.pairs, return_inverse=True)
    first, second = pairs.reshape(-1, 2).T
    signs = np.where(edge_set.edges["higher_in"].isin(negative), -1, 1)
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
