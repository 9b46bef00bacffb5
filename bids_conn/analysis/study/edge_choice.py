"""``--edges-of``, ``--edges`` and ``--edges-within``: the edges that a hypothesis is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_conn.analysis.study.scans import Scans
from bids_conn.association.networks import is_selected
from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.atlases.nodes import read_edge_names
from bids_conn.io.matching import NODE, match_names
from bids_conn.io.phenotypes.participants import header_key
from bids_conn.settings import ConnectomeSettings

#: An edge as each connectome spells its two ends.
Spellings = set[tuple[str, str]]


@dataclass(frozen=True)
class EdgeChoice:
    """An edge is kept if it meets all that is given."""

    #: Nodes, of which it touches one.
    touching: Sequence[str] = ()
    #: Networks, among which both its ends are.
    within: Sequence[str] = ()
    #: The edges of a table, by the name that messages give each.
    listed: dict[str, Spellings] | None = None

    def keeps(self, nodes: pd.DataFrame, pairs: np.ndarray) -> np.ndarray:
        """Tell which of (edges, 2) rows of ``nodes`` are chosen."""
        is_kept = np.ones(len(pairs), dtype=bool)
        if self.touching:
            is_kept &= is_selected(nodes, self.touching).to_numpy()[pairs].any(axis=1)
        if self.within:
            is_kept &= nodes["network"].isin(self.within).to_numpy()[pairs].all(axis=1)
        if self.listed:
            named = np.array([*set().union(*self.listed.values())], dtype=object)
            ends = pd.Index(nodes["name"]).get_indexer(named.ravel()).reshape(-1, 2)
            is_listed = np.zeros((len(nodes), len(nodes)), dtype=bool)
            is_listed[*np.sort(ends[ends.min(axis=1) >= 0], axis=1).T] = True
            is_kept &= is_listed[*pairs.T]
        return is_kept

    def unanalysed(self, edges: Sequence[pd.DataFrame]) -> list[str]:
        """Return the listed edges that are in none of these tables of ``node_a`` and ``node_b``."""
        if not self.listed:
            return []
        kept = {frozenset(ends) for table in edges for ends in table.to_numpy().tolist()}
        return [name for name, own in self.listed.items() if kept.isdisjoint(map(frozenset, own))]


def choose_edges(settings: ConnectomeSettings, scans: Sequence[Scans]) -> EdgeChoice:
    """Spell the options' nodes and networks as the connectomes do, or refuse an unknown one."""
    matches = _match_nodes(settings.edges_of, scans, "--edges-of")
    return EdgeChoice(
        list(dict.fromkeys(node for own in matches for node in own.values())),
        _named_networks(settings.edges_within, scans),
        _listed_edges(settings.edges, scans) if settings.edges else None,
    )


def _match_nodes(
    names: Sequence[str], scans: Sequence[Scans], source: str | Path
) -> list[dict[str, str]]:
    found = []
    for known in (list(each.nodes["name"]) for each in scans):
        # One by one, since a list of edges may spell one node in two ways.
        own = (match_names([name], known, NODE, source) for name in dict.fromkeys(names))
        found.append({name: node for match in own for name, node in match.items()})
    for name in names:
        if not any(name in matches for matches in found):
            every = dict.fromkeys(node for each in scans for node in each.nodes["name"])
            raise UsageError(f"{source}: there is no node '{name}'. {suggest(name, every)}")
    return found


def _named_networks(names: Sequence[str], scans: Sequence[Scans]) -> list[str]:
    known = list(dict.fromkeys(name for own in scans for name in own.nodes["network"].dropna()))
    for name in names:
        if header_key(name) not in map(header_key, known):
            hint = suggest(name, known) if known else "Name the nodes' networks with --networks."
            raise UsageError(f"--edges-within: there is no network '{name}'. {hint}")
    return [name for name in known if header_key(name) in map(header_key, names)]


def _listed_edges(path: Path, scans: Sequence[Scans]) -> dict[str, Spellings]:
    edges = read_edge_names(path)
    matches = _match_nodes([name for ends in edges for name in ends], scans, path)
    found = {
        f"{a} – {b}": {(own[a], own[b]) for own in matches if a in own and b in own}
        for a, b in edges
    }
    if odd := [name for name, own in found.items() if all(a == b for a, b in own)]:
        raise DataError(
            f"{path} lists {listed(odd, 3)}, which no connectome has as an edge. Give each row two "
            "different nodes of one atlas."
        )
    return found
