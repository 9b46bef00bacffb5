"""The pairs of networks that edges join. A network and itself are a pair too."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

#: A larger set of selected regions is called by its size.
MOST_NAMED = 3


@dataclass(frozen=True, eq=False)
class NetworkPairs:
    """The pairs that hold an edge, in the order in which the nodes first name their networks."""

    #: (pairs, 2) names.
    names: np.ndarray
    #: (edges,) rows of ``names``; −1 where an end is in no network.
    of_edge: np.ndarray

    @classmethod
    def create(cls, networks: Any, pairs: np.ndarray) -> Self | None:
        """Take each node's network or NaN, and (edges, 2) nodes. None if no edge is in a pair."""
        codes, names = pd.factorize(np.asarray(networks, dtype=object))
        first, second = np.sort(codes[pairs], axis=1).T
        if not (inside := first >= 0).any():
            return None
        of_edge, keys = np.full(len(pairs), -1), first * len(names) + second
        used, of_edge[inside] = np.unique(keys[inside], return_inverse=True)
        return cls(names[np.column_stack(np.divmod(used, len(names)))], of_edge)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(pairs,) how many edges each has."""
        return np.bincount(self.of_edge[self.of_edge >= 0])

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """Add (any, edges) values up, pair by pair."""
        return np.array([self._members @ row for row in rows])  # all at once would copy them

    def means(self, values: np.ndarray) -> np.ndarray:
        """Turn (n, modalities × edges) values into (n, modalities × pairs) means."""
        sums = (self.sums(row.reshape(-1, len(self.of_edge))) for row in values)
        return np.array([np.ravel(own / self.sizes) for own in sums])

    @cached_property
    def _members(self) -> sparse.csr_array:
        edges = np.flatnonzero(self.of_edge >= 0)
        shape = len(self.names), len(self.of_edge)
        return sparse.csr_array((np.ones(len(edges)), (self.of_edge[edges], edges)), shape)


def is_selected(nodes: pd.DataFrame, edges_of: Sequence[str]) -> pd.Series:
    """Tell which nodes ``--edges-of`` names."""
    return nodes["name"].str.casefold().isin([name.casefold() for name in edges_of])


def region_sets(nodes: pd.DataFrame, edges_of: Sequence[str]) -> pd.Series:
    """Return the name of each node's set, or NaN.

    The selected regions of a network are one set and its other regions another, so every pair of
    sets has all of its edges or none. Selected regions in no network are a set too, provided that
    there are networks to pair it with.
    """
    networks, selected = nodes["network"].astype(object), is_selected(nodes, edges_of).to_numpy()
    sets = networks.copy()
    for network in networks[selected].unique() if networks.notna().any() else ():
        is_known = pd.notna(network)
        members = (networks == network if is_known else networks.isna()).to_numpy()
        if is_known and selected[members].all():
            continue
        name = name_selection(list(nodes["name"][members & selected]), network)
        # Regions and networks may both be numbered.
        is_taken = name in set(networks) or name.isdecimal()
        sets[members & selected] = f"region {name}" if is_taken else name
        if is_known:
            sets[members & ~selected] = f"rest of {network}"
    return sets


def name_selection(regions: Sequence[str], network: str | float) -> str:
    """Return "Thalamus_L + Thalamus_R", or "7 regions of Default" for many."""
    if len(regions) <= MOST_NAMED:
        return " + ".join(regions)
    return f"{len(regions)} regions of {network if pd.notna(network) else 'no network'}"
