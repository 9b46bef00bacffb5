"""Given streamline counts, laid out as QSIRecon writes its outputs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.io import savemat

from bids_conn.io.atlases.loading import load_atlas
from bids_conn.simulate.datasets import describe_as


def write_qsirecon(root: Path, counts: Mapping[str, np.ndarray]) -> Path:
    """Write a QSIRecon dataset on AAL116, and return the workflow's folder within it.

    Parameters
    ----------
    root
        QSIRecon's output folder, as in ``study/derivatives/qsirecon``.
    counts
        For each participant (``sub-01``), a symmetric (116, 116) matrix in the atlas's order.
    """
    folder = root / "derivatives" / "qsirecon-MRtrix3_act-HSVS"
    for dataset in (root, folder):
        describe_as(dataset, "qsirecon")
    names = load_atlas("AAL116").names
    regions = {
        "atlas_AAL116_region_ids": np.arange(1, len(names) + 1),
        "atlas_AAL116_region_labels": np.array(names, dtype=object),
    }
    for participant, matrix in counts.items():
        path = folder / participant / "dwi" / f"{participant}_space-T1w_connectivity.mat"
        path.parent.mkdir(parents=True, exist_ok=True)
        content = {**regions, "atlas_AAL116_radius2_count_connectivity": matrix.astype(float)}
        savemat(path, content, long_field_names=True)
    return folder
