"""Several atlases as one, such as a cortical and a subcortical one."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import nibabel as nib
import numpy as np
import pandas as pd

from bids_conn.connectomes.functional import resample_nearest
from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.atlases.atlas import Atlas
from bids_conn.io.atlases.grayordinates import Grayordinates, share_a_grid
from bids_conn.io.atlases.nodes import check_distinct
from bids_conn.runtime.limits import check_node_count


@dataclass(frozen=True, eq=False)
class JoinedAtlas(Atlas):
    """The nodes of its parts, in order. Where parts overlap, the earlier one keeps the place."""

    parts: Sequence[Atlas] = field(default=())

    def volume(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the node numbers on the finest part's grid, grown to hold every region."""
        volumes = [part.volume() for part in self.parts]
        shape, affine = _common_grid(volumes)
        return self._merge([resample_nearest(*each, shape, affine) for each in volumes]), affine

    def grayordinates(self) -> Grayordinates:
        """Return the node numbers of every grayordinate that any part has."""
        layers = [part.grayordinates() for part in self.parts]
        axes = tuple(axis for layer in layers for axis in layer.axes)
        if not all(itertools.starmap(share_a_grid, itertools.combinations(axes, 2))):
            raise DataError(
                f"{_named(self.parts)} lie on different meshes or grids. Give atlases of one "
                "density."
            )
        places = list(dict.fromkeys(place for layer in layers for place in layer.places))
        return Grayordinates(places, self._merge([each.labels_at(places) for each in layers]), axes)

    def _merge(self, layers: Sequence[np.ndarray]) -> np.ndarray:
        merged, before = np.zeros(layers[0].shape, np.int16), 0
        for part, numbers in zip(self.parts, layers, strict=True):
            free = (numbers > 0) & (merged == 0)
            sizes, kept = (
                np.bincount(numbers[where], minlength=len(part.nodes) + 1)[1:]
                for where in (numbers > 0, free)
            )
            if covered := list(itertools.compress(part.names, 2 * kept < sizes)):
                raise DataError(
                    f"{_named(self.parts)} overlap: most of {listed(covered, 4)} lies in an "
                    "earlier one. Join atlases of different parts of the brain."
                )
            merged[free] = numbers[free] + before
            before += len(part.nodes)
        return merged


def join_atlases(label: str, parts: Sequence[Atlas]) -> Atlas:
    """Return one atlas with the nodes of all, which are numbered anew."""
    if len({part.is_cifti for part in parts}) > 1:
        raise UsageError(
            f"{_named(parts)} cannot be joined: one is a CIFTI file, and one a volume. Give both "
            "in the form that your series have."
        )
    stated = Counter(space for part in parts for space in part.spaces)
    spaces = tuple(s for s, count in stated.items() if count == sum(bool(p.spaces) for p in parts))
    if stated and not spaces:
        raise UsageError(
            f"{_named(parts)} are made for different spaces ({listed(stated)}). Give both in one."
        )
    tables = [part.nodes for part in parts]
    if any(table["network"].notna().any() for table in tables):
        # Or the tests of networks would leave out all of a subcortical atlas.
        tables = [
            table if table["network"].notna().any() else table.assign(network=part.label)
            for part, table in zip(parts, tables, strict=True)
        ]
    nodes = pd.concat(tables, ignore_index=True)
    check_node_count(len(nodes), _named(parts))
    check_distinct(list(nodes["name"]), f"Joining {_named(parts)}")
    nodes["index"] = nodes.index + 1
    is_deep = np.concatenate([part.nodes["index"].isin(part.into_white_matter) for part in parts])
    return JoinedAtlas(
        label,
        tuple(file for part in parts for file in part.files),
        nodes,
        spaces,
        "; ".join(dict.fromkeys(part.licence for part in parts)),
        tuple(nodes["index"][is_deep].tolist()),
        tuple(parts),
    )


def _named(parts: Sequence[Atlas]) -> str:
    return " and ".join(part.files[0].name for part in parts)


def _common_grid(
    volumes: Sequence[tuple[np.ndarray, np.ndarray]],
) -> tuple[list[int], np.ndarray]:
    finest = min((affine for _, affine in volumes), key=lambda each: abs(np.linalg.det(each)))
    corners = [
        nib.affines.apply_affine(np.linalg.solve(finest, affine), corner)
        for numbers, affine in volumes
        for corner in itertools.product(*((a.min() - 1, a.max() + 1) for a in np.nonzero(numbers)))
    ]
    low, high = np.floor(np.min(corners, axis=0)), np.ceil(np.max(corners, axis=0))
    return (high - low + 1).astype(int).tolist(), finest @ nib.affines.from_matvec(np.eye(3), low)
