"""Which network each node is in: as ``--networks`` says, or else as its atlas does."""

from collections.abc import Sequence
from pathlib import Path

from bids_conn.errors import DataError, closest, listed
from bids_conn.inference.network_pairs import region_sets
from bids_conn.io.atlases.nodes import read_networks
from bids_conn.io.atlases.schaefer import old_version
from bids_conn.io.matching import NODE, match_names
from bids_conn.phrases import counted, joined
from bids_conn.runtime.limits import MAX_NETWORKS
from bids_conn.workflows.group.study.connectome import Connectome
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.scans import Scans


def note_untested(connectomes: Sequence[Connectome], ledger: Ledger) -> None:
    """Say what the tests of networks leave out."""
    left_out: dict[str, None] = {}
    for each in connectomes:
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
