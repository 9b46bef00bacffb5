"""A parcellation: its nodes, and which of them each voxel or grayordinate belongs to."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from bids_conn.errors import DataError
from bids_conn.io.atlases.grayordinates import DLABEL, Grayordinates, read_dlabel
from bids_conn.io.images import read_volume

_OWN_SPACES = ("ACPC", "T1w", "anat")


@dataclass(frozen=True, eq=False)
class Atlas:
    """A parcellation.

    Attributes
    ----------
    label
        The value of ``atlas-`` in file names.
    files
        The label image, then its table if it has one.
    nodes
        ``index name x y z hemisphere network``, where ``index`` is the value in the image.
        The image may hold other values, which are background.
    spaces
        The spaces that it serves; empty if its name states none.
    into_white_matter
        The ``index`` of each region that is drawn far past its grey matter.
    """

    label: str
    files: tuple[Path, ...]
    nodes: pd.DataFrame
    spaces: tuple[str, ...]
    licence: str = "As the source of the atlas states"
    into_white_matter: tuple[int, ...] = ()

    @cached_property
    def checksum(self) -> str:
        """A digest of the regions, however they are saved; ``individual`` for one person's."""
        is_native = any(file.suffix == ".mgz" for file in self.files)
        is_personal = any(part.startswith("sub-") for file in self.files for part in file.parts)
        if is_native or is_personal or set(self.spaces) & set(_OWN_SPACES):
            return "individual"
        if self.is_cifti:
            numbers, place = self.grayordinates().labels, []
        else:
            numbers, affine = self.volume()
            place = (affine.round(3) + 0.0).tolist()  # the sum turns -0 into 0
        content = repr((self.names, numbers.shape, place)).encode() + numbers.tobytes()
        return hashlib.sha256(content).hexdigest()

    @property
    def image(self) -> dict[str, Any]:
        """What tells this atlas from another with its label."""
        spaces = ["CIFTI"] if self.is_cifti else list(self.spaces)
        return {"Source": self.files[0].as_uri(), "Checksum": self.checksum, "Spaces": spaces}

    @property
    def names(self) -> list[str]:
        """The nodes' names, in the order of the matrices."""
        return list(self.nodes["name"])

    @property
    def is_cifti(self) -> bool:
        """Whether it labels grayordinates instead of voxels."""
        return self.files[0].name.lower().endswith(DLABEL)

    def volume(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the 3-D image of node numbers (row of ``nodes`` + 1, or 0), and its affine."""
        labels, affine = read_labels(self.files[0])
        return self._number(labels), affine

    def grayordinates(self) -> Grayordinates:
        """Return a CIFTI atlas's node numbers."""
        labelled = read_dlabel(self.files[0])[0]
        return labelled._replace(labels=self._number(labelled.labels))

    def _number(self, labels: np.ndarray) -> np.ndarray:
        """Turn an array of the image's values into node numbers from 1, with 0 for the rest."""
        numbers, inside = np.zeros(labels.shape, np.int16), labels != 0
        numbers[inside] = pd.Index(self.nodes["index"]).get_indexer(labels[inside]) + 1
        return numbers


def read_labels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a label image's whole numbers, and its affine."""
    values, affine = read_volume(path)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
        if np.abs(values - np.rint(values)).max() > 1e-3:
            raise DataError(
                f"{path} holds fractions, not region labels. Give a 'dseg' image, and resample "
                "it by nearest neighbour only."
            )
        values = np.rint(values)
    return np.ascontiguousarray(values).astype(np.int32), affine


def locate(nodes: pd.DataFrame, labels: np.ndarray, affine: np.ndarray) -> pd.DataFrame:
    """Add each node's centroid in a label image, in millimetres."""
    voxels = np.nonzero(labels)
    rows = pd.Index(nodes["index"]).get_indexer(labels[voxels]) + 1
    sums = np.column_stack([np.bincount(rows, axis, len(nodes) + 1) for axis in voxels])
    sizes = np.bincount(rows, minlength=len(nodes) + 1)[1:, None]
    centres = sums[1:] / np.where(sizes > 0, sizes, np.nan)
    x, y, z = nib.affines.apply_affine(affine, centres).round(2).T
    return nodes.assign(x=x, y=y, z=z)
