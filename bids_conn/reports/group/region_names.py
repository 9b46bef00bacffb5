"""What a reader calls a region, a network, or the parts that ``--edges-of`` makes of one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from bids_conn.analysis.findings import CONNECTOME, PAIR, Findings, Key
from bids_conn.association.networks import MOST_NAMED, is_selected, name_selection, region_sets
from bids_conn.io.atlases.known_atlases import aal_regions
from bids_conn.phrases import joined

#: Yeo's networks as Schaefer's parcels name them, in their usual order.
_YEO = {
    **{"Vis": "visual", "SomMot": "somatomotor", "DorsAttn": "dorsal attention"},
    **{"SalVentAttn": "ventral attention", "Limbic": "limbic", "Cont": "frontoparietal"},
    "Default": "default",
}
_ORDER = [*_YEO.values(), "subcortex", "cerebellum"]
_LOBES = {"frontal", "parietal", "temporal", "occipital"}
#: These stand in a sentence without "network" or "lobe".
_PLACES = {"subcortex", "cerebellum", "insula", "thalamus", "brainstem"}
_SIDES = {"L": "left", "R": "right"}
_WORD = re.compile(r"[^\W_]+")
_SAYS_NOTHING = re.compile(r"[lr]h?|left|right|ctx|\d+networks", re.IGNORECASE)
#: FreeSurfer joins these to the next word.
_JOINED = re.compile(
    r"caudal|rostral|anterior|posterior|middle|inferior|superior|lateral|medial|isthmus|^pars"
    r"|transverse|(frontal|temporal)(?=pole)"
)
_SHORT = {**_YEO, "bankssts": "banks of the superior temporal sulcus"}
#: In Destrieux's names, which have one of the first two.
_DESTRIEUX = {
    **{"G": "gyrus", "S": "sulcus"},
    **{"front": "frontal", "temp": "temporal", "oc": "occipital", "pariet": "parietal"},
    **{"sup": "superior", "inf": "inferior", "med": "medial", "lat": "lateral"},
    **{"ant": "anterior", "post": "posterior", "cingul": "cingulate"},
}


def region_title(name: str, hemisphere: object) -> str:
    """Return "left insula" for Insula_L, or nothing where the name says as much."""
    if name in aal_regions().index:
        return str(aal_regions().at[name, "plain_name"])
    words = [word for word in _WORD.findall(name) if not _SAYS_NOTHING.fullmatch(word)]
    short = _SHORT | (_DESTRIEUX if {"G", "S"} & set(words) else {})
    spelled = (short.get(word) or _JOINED.sub(r"\g<0> ", word) for word in words)
    title = " ".join(" ".join([_SIDES.get(str(hemisphere), ""), *spelled]).split())
    return "" if set(title.casefold().split()) <= set(_WORD.findall(name.casefold())) else title


def network_titles(names: Iterable[str]) -> dict[str, str]:
    """Return each network's title by its name, in the order to show them."""
    titles = {name: name for name in names}
    spelled = {name: _YEO.get(name, name) for name in titles}
    # A lobe called Limbic is not Yeo's network, and two networks must not get one title.
    if not are_lobes(titles) and len(set(spelled.values())) == len(titles):
        titles = spelled
    rank = {title: position for position, title in enumerate([] if are_lobes(titles) else _ORDER)}
    return dict(sorted(titles.items(), key=lambda item: rank.get(item[1], len(rank))))


def are_lobes(names: Iterable[str]) -> bool:
    """Tell a grouping by anatomy from one by function."""
    return len(_LOBES & {name.casefold() for name in names}) > len(_LOBES) / 2


def pair_place(first: str, second: str, unit: str) -> str:
    """Write "within the visual network" or "between the frontal and parietal lobes"."""
    if first.isdecimal() and second.isdecimal():
        alone, both = f"{unit} {first}", f"{unit}s {first} and {second}"
    else:
        alone = place_name(first, unit)
        both = f"{alone} and {place_name(second, unit)}"
        if both == f"the {first} {unit} and the {second} {unit}":
            both = f"the {first} and {second} {unit}s"
    return f"within {alone}" if first == second else f"between {both}"


def place_name(title: str, unit: str) -> str:
    """Write "the visual network", "the cerebellum" or "network 3"."""
    if title.isdecimal():
        return f"{unit} {title}"
    stands_alone = title.casefold() in _PLACES or unit in title.casefold()
    return f"the {title}" if stands_alone else f"the {title} {unit}"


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
        return {name: region_set.title for name, region_set in self.sets.items()}

    @property
    def is_mixed(self) -> bool:
        """Whether only some edges of some set were analysed."""
        return any(region_set.is_mixed for region_set in self.sets.values())

    @property
    def is_split(self) -> bool:
        """Whether selected regions are set apart from their networks."""
        return not self.is_mixed and any(region_set.phrase for region_set in self.sets.values())

    @property
    def unit(self) -> str:
        """What one of them is called."""
        if self.is_mixed:
            return f"{self.network_unit} subset"
        return "region set" if self.is_split else self.network_unit

    def place(self, first: str, second: str) -> str:
        """Say where the edges between two sets lie."""
        ends = [end for name, end in self.sets.items() if name in (first, second)]
        phrases = [end.phrase or place_name(end.title, self.network_unit) for end in ends]
        if not any(end.phrase for end in ends):
            return pair_place(self.sets[first].title, self.sets[second].title, self.network_unit)
        place = f"between {joined(phrases)}" if first != second else f"within {phrases[0]}"
        selected = [name for end in ends for name in end.selected]
        if any(end.is_mixed for end in ends):
            return f"on the subset of edges {place} that touch {joined(selected, MOST_NAMED)}"
        if first == second and len(selected) <= MOST_NAMED:
            return f"{'among' if selected[2:] else 'between'} {joined(selected)}"
        return place

    def explain(self) -> str:
        """Return the sentence of a caption that says what the sets are, unless all are whole."""
        unit = self.network_unit
        if self.is_mixed:
            return (
                f" Of a {unit} marked as a subset, only edges of the regions named by --edges-of "
                "were analysed, so nothing is known of it as a whole."
            )
        if not self.is_split:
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
