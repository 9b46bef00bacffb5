"""Small FreeSurfer subject folders whose regional means are known."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nibabel.freesurfer import write_annot, write_morph_data

from bids_conn.io.freesurfer.cortical_atlases import ANNOTATIONS, region_names
from bids_conn.io.freesurfer.recon_all import VIEW_FILES

# Each region's vertices deviate from its mean by these amounts, which sum to zero.
_DEVIATIONS = np.array([-0.03, -0.01, 0.0, 0.04])


def write_freesurfer(
    subjects_dir: Path,
    means: Mapping[str, Mapping[str, Mapping[str, np.ndarray]]],
    atlas: str = "aparc",
) -> None:
    """Write the annotations and per-vertex files that the participant level reads.

    Parameters
    ----------
    subjects_dir
        Where the subject folders go.
    means
        ``means["sub-01"]["lh"]["thickness"]`` holds one value for each of
        ``region_names(atlas)``. The views are ``thickness``, ``sulc``, ``curv`` and ``maxcurv``.
    atlas
        ``aparc``, ``DKT`` or ``a2009s``.
    """
    names = ["unknown", *region_names(atlas)]
    colours = np.zeros((len(names), 4), dtype=int)
    colours[:, 0] = np.arange(1, len(names) + 1)
    # The medial wall comes first, partly unlabelled and partly "unknown".
    labels = np.repeat(np.arange(-1, len(names)), len(_DEVIATIONS))
    for subject, hemispheres in means.items():
        label_dir, surf_dir = subjects_dir / subject / "label", subjects_dir / subject / "surf"
        label_dir.mkdir(parents=True, exist_ok=True)
        surf_dir.mkdir(exist_ok=True)
        for hemisphere, views in hemispheres.items():
            annotation = label_dir / f"{hemisphere}.{ANNOTATIONS[atlas][0]}.annot"
            write_annot(annotation, labels, colours, names)
            for view, regional in views.items():
                values = (np.r_[0, 0, regional][:, None] + _DEVIATIONS).ravel()
                write_morph_data(surf_dir / f"{hemisphere}.{VIEW_FILES[view][0]}", values)
