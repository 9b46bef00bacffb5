"""What the page's 3-D view draws: a brain's hull, and sets of edges inside it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter, map_coordinates

from bids_conn.phrases import counted
from bids_conn.reports.group.edge_sets import EdgeSet
from bids_conn.reports.group.figures.sheet import group_colours
from bids_conn.reports.wording import method_title

_MOST_EDGES = 500
#: A point in MNI space from which nearly all of the brain's surface can be seen.
_CENTRE = np.array([0, -18, 10])
_PARALLELS, _MERIDIANS = 33, 64


def describe_scene(sets: Sequence[EdgeSet], groups: Sequence[str]) -> dict[str, Any] | None:
    """Return the JSON for ``viewer.js``, in millimetres from the brain's centre."""
    placed = [_describe_set(each, groups) for each in sets if each.is_placed]
    colours = group_colours(len(groups))
    return {"hull": _hull(), "sets": placed, "colours": colours} if placed else None


def _describe_set(edge_set: EdgeSet, groups: Sequence[str]) -> dict[str, Any]:
    drawn = edge_set.first(_MOST_EDGES)
    used, pairs = np.unique(drawn.pairs, return_inverse=True)
    weights = (drawn.edges["weight"] / (drawn.edges["weight"].max() or 1)).round(2)
    kind = f"{method_title(drawn.kind)} components" if drawn.is_components else "findings"
    share = f"{_MOST_EDGES} of " if len(edge_set.edges) > _MOST_EDGES else ""
    return {
        "title": f"{edge_set.label}: {kind}, {share}{counted(len(edge_set.edges), 'edge')}",
        "names": drawn.nodes["name"].iloc[used].tolist(),
        "points": (drawn.coordinates[used] - _CENTRE).round(1).tolist(),
        "degrees": edge_set.degrees[used].tolist(),
        "pairs": pairs.reshape(-1, 2).tolist(),
        "weights": weights.tolist(),
        "sides": pd.Index(groups).get_indexer(drawn.edges["higher_in"]).clip(0).tolist(),
    }


@cache
def _hull() -> list[Any]:
    """Return (parallels, meridians, 3): where rays from the centre leave the MNI152 brain."""
    from nibabel.affines import apply_affine
    from nilearn.datasets import load_mni152_brain_mask

    mask = load_mni152_brain_mask()
    polar, around = np.meshgrid(
        np.linspace(0, np.pi, _PARALLELS),
        np.linspace(0, 2 * np.pi, _MERIDIANS, endpoint=False),
        indexing="ij",
    )
    rays = np.stack(
        [np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar)], axis=-1
    )
    steps = np.arange(120.0)
    voxels = apply_affine(np.linalg.inv(mask.affine), _CENTRE + rays[..., None, :] * steps[:, None])
    inside = map_coordinates(np.asarray(mask.dataobj), np.moveaxis(voxels, -1, 0), order=0)
    radii = gaussian_filter((inside * steps).max(axis=-1), 0.6, mode=("nearest", "wrap"))
    return list((rays * radii[..., None]).round(1).tolist())
