"""The stored tables of nodes. In one output folder, a label stands for one parcellation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from bids_conn.errors import DataError, MissingInputError, UsageError
from bids_conn.io.atlases import known_atlases
from bids_conn.io.atlases.atlas import Atlas
from bids_conn.io.atlases.nodes import NODE_COLUMNS, describe_nodes
from bids_conn.io.files import read_json, write_json
from bids_conn.io.store.description import find_node_table, nodes_path
from bids_conn.io.store.matrices import RUN_AGAIN, StoredMatrix, read_matrix
from bids_conn.io.tables.tsv import read_table, write_table

#: ``Source``, ``Checksum`` and ``Spaces`` of a label image.
_Image = Mapping[str, Any]


def write_atlas(atlas: Atlas, output_dir: Path) -> None:
    """Store an atlas's node table, unless another has its label in the output folder."""
    images = _claim_label(output_dir, atlas.label, atlas.image)
    write_nodes(output_dir, atlas.label, atlas.nodes, licence=atlas.licence, images=images)


def write_nodes(
    output_dir: Path,
    atlas: str,
    nodes: pd.DataFrame,
    *,
    connectome: str | None = None,
    licence: str = "As the source of the atlas states",
    images: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Store an atlas's node table and description.

    ``nodes`` needs ``name``, and may have ``index x y z hemisphere network``. Name a
    ``connectome`` if the table holds for it alone. ``images`` tell what the label stands for.
    """
    table = describe_nodes(list(nodes["name"]))
    for column in table.columns.intersection(nodes.columns):
        table[column] = nodes[column].to_numpy()
    write_table(nodes_path(output_dir, atlas, connectome), table)
    description = atlas_description(output_dir, atlas)
    stated = {"Name": atlas, "AtlasName": atlas, "License": licence}
    write_json(description, stated | ({"Images": list(images)} if images else {}))


def read_nodes(output_dir: Path, stored: StoredMatrix) -> pd.DataFrame:
    """Return ``name x y z hemisphere network`` in the matrix's order, NaN where unknown.

    Coordinates are centroids in MNI millimetres, and a hemisphere is ``L`` or ``R``.
    """
    names = read_matrix(stored)[0]
    if not (path := find_node_table(output_dir, stored.atlas, stored.connectome)):
        return describe_nodes(names)[NODE_COLUMNS]
    table = read_table(path, ("name", "hemisphere", "network"))
    try:
        table = table.astype(dict.fromkeys("xyz", float)).set_index("name")
        # A later run may have renewed the table, and some old names now mean other parcels.
        rows = names if set(names) <= set(table.index) else known_atlases.corrected(names)
        return table.reindex(rows).reset_index(drop=True).assign(name=names)[NODE_COLUMNS]
    except (KeyError, ValueError) as error:
        raise DataError(f"{path} is damaged ({error}). {RUN_AGAIN}") from error


def atlas_description(output_dir: Path, atlas: str) -> Path:
    """Return where an atlas's description is stored."""
    return output_dir / f"atlas-{atlas}_description.json"


def _claim_label(output_dir: Path, label: str, image: _Image) -> list[_Image]:
    """Return the images that a label stands for, this one included.

    Raises
    ------
    UsageError
        If its matrices would replace those of another atlas. A file that was edited is the same
        atlas, and so is one that was moved.
    """
    known: Sequence[_Image] = ()
    with suppress(DataError, MissingInputError):
        known = read_json(atlas_description(output_dir, label)).get("Images", ())
    for other in known:
        differs = all(image[key] != other[key] for key in ("Source", "Checksum"))
        is_rival = differs and not can_coexist(image, other)
        if is_rival and any(output_dir.glob(f"sub-*/**/*_atlas-{label}_*mat.tsv")):
            raise UsageError(
                f"{output_dir} already holds matrices on an atlas labelled {label}, made from "
                f"{other['Source']}, and {image['Source']} is another parcellation. Rename it, as "
                f"in atlas-{label}B_dseg.nii.gz, or choose another output folder."
            )
    kept = [other for other in known if can_coexist(image, other)]
    return sorted([*kept, image], key=lambda entry: entry["Spaces"])


def can_coexist(one: _Image, other: _Image) -> bool:
    """Tell whether two images serve other scans. One that states no space may serve any volume."""
    first, second = set(one["Spaces"]), set(other["Spaces"])
    return not first & second and bool((first and second) or "CIFTI" in first | second)
