"""Join modalities, choose edges and assign networks: the matrices that methods see."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.study.edge_choice import EdgeChoice
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.quality import sampled_edges
from bids_conn.analysis.study.scans import NoLogarithmError, Scans
from bids_conn.association.networks import NetworkPairs, region_sets
from bids_conn.association.regions import Regions
from bids_conn.data.design import within_people
from bids_conn.data.features import AUTOMATIC, FISHER_Z, LOGARITHM, Features
from bids_conn.errors import DataError, closest, listed
from bids_conn.io.atlases.known_atlases import old_version
from bids_conn.io.atlases.nodes import read_networks
from bids_conn.io.matching import NODE, match_names
from bids_conn.io.store.matrices import StoredMatrix
from bids_conn.phrases import counted, joined
from bids_conn.runtime.limits import MAX_NETWORKS
from bids_conn.runtime.processes import one_thread

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Connectome:
    """One modality, or several on the same nodes, for a fixed list of participants."""

    parts: Sequence[Scans]
    roster: list[str]
    #: ``name x y z hemisphere network`` of the nodes that every part kept.
    nodes: pd.DataFrame
    #: (edges, 2) rows of ``nodes``.
    pairs: np.ndarray
    #: The value of ``--features``; it concerns functional parts only.
    feature_kind: str
    #: The nodes whose edges alone are kept, if any are named.
    edges_of: Sequence[str] = ()
    #: Whether its edges were listed one by one. Then they alone are the hypothesis.
    is_listed: bool = False
    #: The connectome of a longer roster, if this is a part of one.
    whole: "Connectome | None" = None
    #: How many may work out the logarithms.
    threads: int = 1
    _features: dict[bool, Features] = field(default_factory=dict, init=False)

    @property
    def modalities(self) -> list[str]:
        """The parts' names."""
        return [part.modality.name for part in self.parts]

    @property
    def name(self) -> str:
        """What ``--connectome`` calls it."""
        return "+".join(self.modalities)

    @property
    def atlas(self) -> str:
        """The atlas's label."""
        return self.parts[0].modality.atlas

    @property
    def kinds(self) -> list[str]:
        """What each part's matrices hold."""
        return [part.example.kind for part in self.parts]

    @property
    def edge_kind(self) -> str:
        """What a tested edge of a functional part is."""
        return FISHER_Z if self.feature_kind in (AUTOMATIC, LOGARITHM) else self.feature_kind

    @property
    def people(self) -> np.ndarray | None:
        """Whose each row is, if everyone has several."""
        pairing = self.parts[0].pairing
        return (
            np.arange(len(self.roster)).repeat(len(pairing.labels)) if pairing.is_within else None
        )

    @property
    def key(self) -> dict[str, str]:
        """The columns that name it in a table."""
        return {"connectome": self.name, "atlas": self.atlas}

    @cached_property
    def network_pairs(self) -> NetworkPairs | None:
        """The pairs of networks that can be tested, if any."""
        if self.is_listed or self.nodes["network"].nunique() > MAX_NETWORKS:
            return None
        return NetworkPairs.create(region_sets(self.nodes, self.edges_of), self.pairs)

    @cached_property
    def regions(self) -> Regions | None:
        """The regions that can be tested, if any."""
        return None if self.is_listed else Regions.create(self.pairs)

    def describe(self) -> dict[str, Any]:
        """Return what it is made of, for ``settings.json`` and saved models."""
        return {
            "Connectome": self.name,
            "Atlas": self.atlas,
            "Features": self.edge_kind if "correlation" in self.kinds else None,
            "NodeCount": len(self.nodes),
            "AtlasNodeCount": len(self.parts[0].nodes),
            "EdgeCount": len(self.pairs),
            "Modalities": [
                {"Name": part.modality.name, "Atlas": part.modality.atlas, **part.example.recipe}
                for part in self.parts
            ],
        }

    def matrices(self) -> Iterator[StoredMatrix]:
        """Yield every matrix that enters it."""
        for part in self.parts:
            for participant in self.roster:
                yield from (run.stored for run in part.runs[participant])

    @cached_property
    def edges(self) -> pd.DataFrame:
        """``node_a node_b``, one row an edge."""
        ends = (pd.Categorical.from_codes(end, self.nodes["name"]) for end in self.pairs.T)
        return pd.DataFrame(dict(zip(("node_a", "node_b"), ends, strict=True)))

    def named(self, columns: pd.DataFrame) -> pd.DataFrame:
        """Return a table of features with ``connectome`` and ``atlas`` before its own columns."""
        return pd.DataFrame({**self.key, **{name: np.array(own) for name, own in columns.items()}})

    def features(self, *, with_gaps: bool = False) -> Features:
        """Return the matrix. With gaps, an absent connection is NaN."""
        if with_gaps not in self._features:
            features, people = self._read(with_gaps), self.people
            values = within_people(features.values, people)
            self._features[with_gaps] = replace(features, values=values, people=people)
        return self._features[with_gaps]

    def logarithms_for(self, is_preferred: bool) -> Features | None:
        """Return the matrix logarithms, if a model that does or does not prefer them gets them."""
        if "correlation" not in self.kinds:
            return None
        if self.feature_kind == AUTOMATIC:
            return self.logarithms if is_preferred and self._suits_logarithms else None
        return self.logarithms if self.feature_kind == LOGARITHM else None

    @cached_property
    def _suits_logarithms(self) -> bool:
        if self.whole:
            return self.whole._suits_logarithms
        # Each entry of a logarithm rests on all edges, which a hypothesis about some must not see.
        if len(self.pairs) < math.comb(len(self.nodes), 2):
            return False
        try:
            return self.logarithms is not None
        except NoLogarithmError:
            logger.info("%s has matrices without a logarithm, so models get Fisher's z.", self.name)
            return False

    @cached_property
    def logarithms(self) -> Features:
        """The matrix in float32, with the matrix logarithm in place of any correlations."""
        if self.whole:
            return self.whole.logarithms.subset(
                pd.Index(self.whole.roster).get_indexer(self.roster)
            )
        given = self.roster, list(self.nodes["name"]), self.pairs
        with one_thread():
            blocks = [
                part.logarithms(*given, self.threads)
                if kind == "correlation"
                else part.values(*given, FISHER_Z, gaps=False)
                for part, kind in zip(self.parts, self.kinds, strict=True)
            ]
        values = blocks[0] if len(blocks) == 1 else np.hstack(blocks, dtype=np.float32)
        values = within_people(values, self.people).astype(np.float32, copy=False)
        return Features(values, len(blocks), self.pairs, (), self.people, are_logarithms=True)

    def scans(self) -> Features:
        """Return the matrix before each person's mean is taken from their two scans."""
        return self.features() if self.people is None else self._read(False)

    def _read(self, with_gaps: bool) -> Features:
        names, kind = list(self.nodes["name"]), self.edge_kind
        blocks = [
            part.values(self.roster, names, self.pairs, kind, with_gaps) for part in self.parts
        ]
        covariances = tuple(
            part.covariances(self.roster, names)
            if kind == "tangent" and part.example.kind == "correlation"
            else None
            for part in self.parts
        )
        values = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        return Features(values, len(blocks), self.pairs, covariances, columns=self.edges)


def check_joinable(parts: Sequence[Scans]) -> None:
    """Refuse a join of modalities whose nodes differ."""
    first = set(parts[0].nodes["name"])
    for part in parts[1:]:
        if different := sorted(first ^ set(part.nodes["name"])):
            raise DataError(
                f"{parts[0].modality.name} ({len(first)} nodes) and {part.modality.name} "
                f"({len(part.nodes)} nodes) cannot be joined, since their nodes differ: "
                f"{listed(different, 6)}. Build both on one atlas, or name both with --nodes."
            )


def join(
    parts: Sequence[Scans], roster: list[str], feature_kind: str, choice: EdgeChoice | None = None
) -> Connectome:
    """Return the connectome on the nodes that all parts kept; it may be left without edges."""
    shared = set.intersection(*(set(part.nodes["name"][part.kept]) for part in parts))
    nodes = parts[0].nodes[parts[0].nodes["name"].isin(shared)].reset_index(drop=True)
    pairs = np.column_stack(np.triu_indices(len(nodes), 1))
    if not choice:
        return Connectome(parts, roster, nodes, pairs, feature_kind)
    pairs = pairs[choice.keeps(nodes, pairs)]
    return Connectome(
        parts, roster, nodes, pairs, feature_kind, choice.touching, bool(choice.listed)
    )


def sampled_values(scans: Scans, roster: list[str]) -> np.ndarray:
    """Return enough of a modality's edges to compare people by. Of two scans, their change."""
    whole = join([scans], roster, FISHER_Z)
    values = replace(whole, pairs=whole.pairs[sampled_edges(len(whole.pairs))]).features().values
    return values if whole.people is None else values[np.diff(whole.people, append=-1) != 0]


def note_untested(connectomes: Sequence[Connectome], ledger: Ledger) -> None:
    """Say what the tests of networks leave out."""
    left_out: dict[str, None] = {}
    for each in (own for own in connectomes if not own.is_listed):
        networks = each.nodes["network"]
        if networks.nunique() > MAX_NETWORKS:
            ledger.note(
                f"The {networks.nunique()} networks of {each.name} are not tested: the limit is "
                f"{MAX_NETWORKS}. Group the nodes more coarsely with --networks."
            )
        elif networks.notna().any():
            sets = region_sets(each.nodes, each.edges_of)
            left_out |= dict.fromkeys(each.nodes["name"][sets.isna()])
    if left_out:
        ledger.note(
            f"The tests of networks leave out {counted(len(left_out), 'node')} without one: "
            f"{joined(left_out, 5)}."
        )


def note_old_names(connectomes: Sequence[Connectome], ledger: Ledger) -> None:
    """Keep a name that its atlas's authors have withdrawn from being published as it is."""
    if any(old_version(part.nodes["name"]) for each in connectomes for part in each.parts):
        ledger.note(
            "Schaefer's parcels have their old names here, from before many were corrected in "
            "September 2019. Report a parcel with its coordinates."
        )


def assign_networks(path: Path, scans: Sequence[Scans], ledger: Ledger) -> None:
    """Give the nodes the file's networks. A connectome of which it names none keeps its own."""
    networks = read_networks(path)
    if (count := len(set(networks.values()) - {None})) > MAX_NETWORKS:
        raise DataError(f"{path} has {count} networks, and the limit is {MAX_NETWORKS}. Join some.")
    every = list(dict.fromkeys(name for each in scans for name in each.nodes["name"]))
    rows: dict[str, str | None] = dict.fromkeys(every)
    # Connectomes may spell a node differently, so each is matched alone.
    for each in scans:
        matches = match_names(networks, each.nodes["name"], NODE, path)
        rows |= {node: name for name, node in matches.items()}
    named = [each for each in scans if any(rows[name] for name in each.nodes["name"])]
    unlisted = [name for each in named for name in each.nodes["name"] if not rows[name]]
    used = set(rows.values())
    unknown = [name for name in networks if name not in used]
    if not named:
        raise DataError(
            f"{path} names no node of this study: it has {listed(unknown, 3)}, where the nodes are "
            f"{listed(every, 3)}. Use the names in the output folder's atlases/."
        )
    if unknown and unlisted:
        raise DataError(
            f"{path} names {listed(unknown, 5)}, which no node is called, and lacks "
            f"{listed(dict.fromkeys(unlisted), 5)}. {closest(unknown[0], unlisted)}Mend the "
            "spelling, or give a node that is in no network a row with n/a."
        )
    if unknown:
        ledger.note(f"{path.name} names nodes that this study lacks: {joined(unknown, 5)}.")
    if others := [each.modality.name for each in scans if not any(each is one for one in named)]:
        ledger.note(f"{path.name} names no node of {joined(others, 5)}, and is not used there.")
    for each in named:
        each.nodes = each.nodes.assign(network=each.nodes["name"].map(rows).map(networks))
