"""What the report calls a connectome's networks, or the parts that ``--edges-of`` makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bids_conn.association.networks import MOST_NAMED, is_selected, name_selection, region_sets
from bids_conn.phrases import joined
from bids_conn.reports.group.findings import CONNECTOME, Findings, Key
from bids_conn.reports.group.plain_names import are_lobes, network_titles, pair_place, place_name

PAIR = ["network_a", "network_b"]


@dataclass(frozen=True)
class RegionSet:
    """A network, its selected regions, or the rest of it."""

    #: For a table or a figure.
    title: str
    #: For a sentence. A whole network has none, since two of them are named together.
    phrase: str = ""
    #: Those of its regions that ``--edges-of`` names.
    selected: tuple[str, ...] = ()
    #: It holds selected regions and others, so only some of its edges were analysed.
    is_mixed: bool = False


@dataclass(frozen=True)
class RegionSets:
    """All of one connectome's."""

    #: The name of each node's set, or NaN.
    of_node: pd.Series
    #: By their names, in the order to show them: those with selected regions first.
    sets: dict[str, RegionSet]
    #: ``network`` or ``lobe``.
    network_unit: str

    @property
    def titles(self) -> dict[str, str]:
        """Each set's title by its name."""
        return {name: each.title for name, each in self.sets.items()}

    @property
    def unit(self) -> str:
        """What one of them is called."""
        if any(each.is_mixed for each in self.sets.values()):
            return f"{self.network_unit} subset"
        is_split = any(each.phrase for each in self.sets.values())
        return "region set" if is_split else self.network_unit

    def place(self, first: str, second: str) -> str:
        """Say where the edges between two sets lie."""
        ends = [each for name, each in self.sets.items() if name in (first, second)]
        phrases = [each.phrase or place_name(each.title, self.network_unit) for each in ends]
        if not any(each.phrase for each in ends):
            return pair_place(self.sets[first].title, self.sets[second].title, self.network_unit)
        place = f"between {joined(phrases)}" if first != second else f"within {phrases[0]}"
        selected = [name for each in ends for name in each.selected]
        if any(each.is_mixed for each in ends):
            return f"on the subset of edges {place} that touch {joined(selected, MOST_NAMED)}"
        if first == second and len(selected) <= MOST_NAMED:
            return f"{'among' if selected[2:] else 'between'} {joined(selected)}"
        return place

    def explain(self) -> str:
        """Return the sentence of a caption that says what the sets are, unless all are whole."""
        unit = self.network_unit
        if any(each.is_mixed for each in self.sets.values()):
            return (
                f" Of a {unit} marked as a subset, only edges of the regions named by --edges-of "
                "were analysed, so nothing is known of it as a whole."
            )
        if self.unit == unit:
            return ""
        return f" The regions named by --edges-of are set apart from the rest of their {unit}."


def split_sets(findings: Findings, nodes: pd.DataFrame) -> RegionSets:
    """Return the sets of these nodes, with the selected regions apart from their networks."""
    edges_of = findings.edges_of
    return _describe(nodes, region_sets(nodes, edges_of), edges_of)


def tested_sets(findings: Findings, key: Key) -> RegionSets:
    """Return the sets whose pairs a connectome's tests name. Older results did not split any."""
    nodes = findings.rows_of("nodes", key, CONNECTOME)
    split = split_sets(findings, nodes)
    tested = set(findings.rows_of("networks", key, CONNECTOME)[PAIR].to_numpy().ravel())
    if tested <= split.sets.keys():
        return split
    return _describe(nodes, nodes["network"], findings.edges_of)


def _describe(nodes: pd.DataFrame, of_node: pd.Series, edges_of: Sequence[str]) -> RegionSets:
    titles = network_titles(nodes["network"].dropna().unique())
    unit = "lobe" if are_lobes(titles) else "network"
    nodes = nodes.assign(region_set=of_node.to_numpy(), selected=is_selected(nodes, edges_of))
    ranks = {name: rank for rank, name in enumerate(titles)}
    nodes = nodes.sort_values("network", key=lambda names: names.map(ranks), kind="stable")
    sets = {
        str(name): _describe_set(str(name), rows, titles.get(rows["network"].iloc[0]), unit)
        for name, rows in nodes.groupby("region_set", sort=False)
    }
    return RegionSets(of_node, dict(sorted(sets.items(), key=lambda s: not s[1].selected)), unit)


def _describe_set(name: str, nodes: pd.DataFrame, network: str | None, unit: str) -> RegionSet:
    """Describe one set, given the title of the network that it comes from."""
    selected = tuple(nodes["name"][nodes["selected"]])
    whole = place_name(network, unit) if network else f"no {unit}"
    if network and name == nodes["network"].iloc[0]:
        if 0 < len(selected) < len(nodes):
            return RegionSet(f"{network} (subset)", whole, selected, is_mixed=True)
        return RegionSet(network, selected=selected)
    if not selected:
        return RegionSet(f"rest of {network}", f"the rest of {whole}")
    if len(selected) <= MOST_NAMED:
        return RegionSet(name, name, selected)
    title = name_selection(selected, network or f"no {unit}")
    return RegionSet(title, f"the {len(selected)} selected regions of {whole}", selected)
