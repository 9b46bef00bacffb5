"""Read an atlas from a label image and its table, and join two atlases."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bids_conn.connectomes.functional import resample_nearest
from bids_conn.errors import DataError, MissingInputError, UsageError, listed
from bids_conn.io.atlases.atlas import Atlas, locate, read_labels
from bids_conn.io.atlases.grayordinates import (
    DLABEL,
    Grayordinates,
    locate_dense,
    read_dlabel,
    share_a_grid,
)
from bids_conn.io.atlases.nodes import check_distinct, describe_nodes, read_label_table
from bids_conn.io.bids.names import parse_entities, space_of
from bids_conn.io.files import first_present, require_file
from bids_conn.io.matching import NODE, match_names
from bids_conn.runtime.limits import check_node_count

IMAGE_ENDING = re.compile(r"(\.dlabel)?\.(nii(\.gz)?|mgz)$", re.IGNORECASE)
_TABLE_ENDINGS = (".tsv", ".csv", ".txt", ".nii.txt", ".xml", ".lut", ".label", "_LUT.txt")
_LIST_ENDINGS = ("_label.txt", "_labels.txt", "_labels.tsv", "_labels.csv")
#: What ends the name of one of several images that share a list, as ``_2009cAsym_1mm`` does.
_GRID = re.compile(r"(?i)(_([\d.]+mm|(fsl)?mni(152[a-z\d]*)?|2009[abc]a?sym))+$")


def read_atlas(path: Path, label: str, table: Path | None = None) -> Atlas:
    """Read an atlas, with this table or else the one beside it."""
    require_file(path)
    table = table or table_beside(path)
    if path.name.lower().endswith(DLABEL):
        return Atlas(label, (path, table) if table else (path,), _cifti_nodes(path, table), ())
    if table is None:
        raise MissingInputError(
            f"{path} has no table of regions. Put {IMAGE_ENDING.sub('', path.name)}.tsv beside "
            "it, with the columns 'index' and 'name'."
        )
    labels, affine = read_labels(path)
    present = np.setdiff1d(labels, [0])
    _check_size(len(present), path)
    nodes = read_label_table(table, present.tolist())
    if len(unnamed := np.setdiff1d(present, nodes["index"])):
        raise DataError(
            f"{path} holds labels that {table.name} does not list ({listed(unnamed)}). "
            "Add them to the table, or set them to 0 in the image."
        )
    nodes = _unless_catalogue(nodes, present)
    check_distinct(list(nodes["name"]), table)
    space = space_of(parse_entities(path.name))
    if not space or space.startswith("MNI"):
        nodes = locate(nodes, labels, affine)
    return Atlas(label, (path, table), nodes, (space,) if space else ())


def table_beside(image: Path) -> Path | None:
    """Find an image's table. One serves every resolution, and often every space."""
    stem = IMAGE_ENDING.sub("", image.name)
    shared = ("res|den", "res|den|space", "res|den|space|tpl|cohort")
    stems = [stem, *(re.sub(rf"(?<![^_])({keys})-[^_]+_", "", stem) for keys in shared)]
    beside = [image.with_name(name + ending) for name in stems for ending in _TABLE_ENDINGS]
    # BIDS keeps each template's images in a folder of their own, under the tables.
    above = [image.parents[1] / f"{stems[-1]}.tsv"] if image.parent.name.startswith("tpl-") else []
    # A CIFTI file has names of its own, so a loosely named list is not needed there.
    loose = [] if image.name.lower().endswith(DLABEL) else [stem, _GRID.sub("", stem)]
    lists = [
        image.with_name(name + end) for name in loose for end in _TABLE_ENDINGS + _LIST_ENDINGS
    ]
    return first_present([*beside, *above, *lists])


def _check_size(count: int, path: Path) -> None:
    check_node_count(count, path)
    if count < 2:
        raise DataError(f"{path} has fewer than two regions. Check that it is an atlas.")


def _unless_catalogue(nodes: pd.DataFrame, present: np.ndarray) -> pd.DataFrame:
    """Keep a region that the image has lost, as a missing node.

    But a lookup table such as FreeSurfer's lists far more than any one image holds.
    """
    if len(nodes) > 2 * len(present):
        return nodes[nodes["index"].isin(present)].reset_index(drop=True)
    return nodes


def _cifti_nodes(path: Path, table: Path | None) -> pd.DataFrame:
    labelled, names = read_dlabel(path)
    _check_size(len(names), path)
    nodes = describe_nodes([*names.values()]).assign(index=[*names])
    if table:
        nodes = _with_table(nodes, read_label_table(table, [*names]), table)
    check_distinct(list(nodes["name"]), table or path)
    return locate_dense(nodes, labelled)


def _with_table(own: pd.DataFrame, stated: pd.DataFrame, table: Path) -> pd.DataFrame:
    """Name a CIFTI file's labels as a table does. That may number them otherwise than the file."""
    keys = dict(zip(own["name"], own["index"], strict=True))
    called = stated.get("cifti_label", stated["name"])
    by_name = called.map(match_names(called.dropna(), keys, NODE, table)).map(keys)
    if (by_name.dropna() == stated["index"][by_name.notna()]).all():
        stated = _unless_catalogue(stated, own["index"].to_numpy())
    elif by_name.notna().sum() == by_name.nunique() == min(len(own), len(stated)):
        stated = stated.assign(index=by_name).dropna(subset="index").astype({"index": int})
    else:
        raise DataError(
            f"{table} names and numbers the parcels otherwise than the CIFTI file beside it. Give "
            "it a column 'cifti_label' with the file's own names, or move it away."
        )
    unlisted = own[~own["index"].isin(stated["index"])]
    return pd.concat([stated[own.columns], unlisted]).sort_values("index", ignore_index=True)


@dataclass(frozen=True, eq=False)
class JoinedAtlas(Atlas):
    """The nodes of its parts, in order. Where parts overlap, the earlier one keeps the place."""

    parts: Sequence[Atlas] = field(default=())

    def volume(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the node numbers on the finest part's grid, grown to hold every region."""
        volumes = [part.volume() for part in self.parts]
        shape, affine = _common_grid(volumes)
        return self._merge([resample_nearest(*volume, shape, affine) for volume in volumes]), affine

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
        return Grayordinates(
            places, self._merge([layer.labels_at(places) for layer in layers]), axes
        )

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
    finest = min((affine for _, affine in volumes), key=lambda grid: abs(np.linalg.det(grid)))
    corners = [
        nib.affines.apply_affine(np.linalg.solve(finest, affine), corner)
        for numbers, affine in volumes
        for corner in itertools.product(*((a.min() - 1, a.max() + 1) for a in np.nonzero(numbers)))
    ]
    low, high = np.floor(np.min(corners, axis=0)), np.ceil(np.max(corners, axis=0))
    return (high - low + 1).astype(int).tolist(), finest @ nib.affines.from_matvec(np.eye(3), low)
