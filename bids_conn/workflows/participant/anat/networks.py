"""Store the network of one view: from its vertices, or from regional values."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.connectomes.morphological import morphological_network, regional_means
from bids_conn.errors import DataError
from bids_conn.io.bids.names import Entities
from bids_conn.io.freesurfer import recon_all
from bids_conn.io.freesurfer.cortical_atlases import HEMISPHERES, region_names
from bids_conn.io.freesurfer.identities import Identity
from bids_conn.io.freesurfer.stats_tables import View
from bids_conn.io.store.matrices import write_matrix


def network_from_vertices(
    output_dir: Path,
    view_file: Path,
    annotation: Path,
    summaries: tuple[Path, ...],
    identity: Identity,
    view: View,
) -> list[Path]:
    """Average one per-vertex file over the regions, and store the network."""
    values, regions = recon_all.read_vertices(view_file, annotation, view.atlas)
    means = regional_means(values, regions, len(region_names(view.atlas)))
    facts = recon_all.read_summaries(summaries)
    return store_network(output_dir, means, (view_file, annotation), facts, identity, view)


def store_network(
    output_dir: Path,
    values: Sequence[float] | np.ndarray,
    sources: tuple[Path, ...],
    facts: Mapping[str, Any],
    identity: Identity,
    view: View,
) -> list[Path]:
    """Store the network of one value a region. The sidecar keeps the values and ``facts``."""
    regional, names = np.asarray(values), region_names(view.atlas)
    if len(np.unique(regional[np.isfinite(regional)])) < 2:
        raise DataError(
            f"{sources[0]} has no two different values of {view.connectome} for "
            f"sub-{identity.entities['sub']}. Check that recon-all finished for this subject."
        )
    stated = [None if np.isnan(value) else float(f"{value:.10g}") for value in regional.tolist()]
    return write_matrix(
        output_dir,
        "anat",
        entities_of(identity, view),
        names,
        morphological_network(regional),
        connectome=view.connectome,
        kind="morphology",
        sources=sources,
        metadata={
            "Upstream": None,  # a dataset around the files did not make them
            **facts,
            "Longitudinal": identity.longitudinal,
            "RegionalValues": dict(zip(names, stated, strict=True)),
        },
    )


def entities_of(identity: Identity, view: View) -> Entities:
    """Return the entities of a stored network."""
    own = {"hemi": HEMISPHERES[view.hemisphere], "atlas": view.atlas, "stat": view.measure}
    return identity.entities | own
