"""Atlases by name and from files."""

import nibabel as nib
import numpy as np
import pytest

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.atlases.loading import atlas_label, load_atlas
from bids_conn.io.atlases.nodes import read_label_table

LABELS = np.array([[[0, 40]], [[7, 7]]], dtype=np.int16)


def write_atlas(stem, table, labels=LABELS):
    nib.Nifti1Image(labels, np.diag([2.0, 2, 2, 1])).to_filename(f"{stem}.nii.gz")
    if table:
        stem.with_suffix(".tsv").write_text(table)
    return f"{stem}.nii.gz"


def test_aal_has_sides_and_lobes():
    nodes = load_atlas("AAL116").nodes.set_index("name")
    assert (nodes.query("hemisphere == 'L'")["x"] < 0).sum() == 54
    assert (nodes.query("hemisphere == 'R'")["x"] > 0).sum() == 54
    lobes = nodes.loc[["Rectus_R", "Cuneus_L", "Heschl_L", "Vermis_10"], "network"]
    assert list(lobes) == ["Frontal", "Occipital", "Temporal", "Cerebellum"]
    assert load_atlas("AAL90").volume()[0].max() == 90


@pytest.mark.parametrize(
    "table",
    [
        "index\tname\n40\tfar\n0\tBackground\n7\tnear\n",
        "Our atlas\nColor;Name;Index\n#ff0000;near;7\n#00ff00;far;40.0\n",
        "# No. Label R G B\n7   near  1 2 3\n\n40  far   4 5 6\n",
    ],
)
def test_names_are_joined_on_the_index(tmp_path, table):
    atlas = load_atlas(write_atlas(tmp_path / "my_parcels_dseg", table))
    assert (atlas.label, atlas.names) == ("myparcels", ["near", "far"])
    assert atlas.volume()[0].tolist() == [[[0, 2]], [[1, 1]]]
    assert atlas.nodes[["x", "y", "z"]].values.tolist() == [[2, 0, 1], [0, 0, 2]]


@pytest.mark.parametrize(
    ("table", "labels", "error", "message"),
    [
        (None, LABELS, MissingInputError, r"Put a_dseg\.tsv beside it"),
        ("7\ta\n8\tb", LABELS, DataError, r"does not list \(40\)"),
        ("7\ta\n40\ta", LABELS, DataError, "same name"),
        ("7\ta\n7\tb", LABELS, DataError, "index 7 twice"),
        ("7\ta\n40\tb", LABELS / 3, DataError, "fractions"),
        ("7\ta\n40\tb", np.ones((2, 2, 2, 2)), DataError, "single 3-D volume"),
    ],
)
def test_bad_atlases_get_their_cause(tmp_path, table, labels, error, message):
    with pytest.raises(error, match=message):
        load_atlas(write_atlas(tmp_path / "a_dseg", table, labels))


def test_real_label_tables(real_data):
    for name in ("desc-aparcaseg_dseg.tsv", "FreeSurferColorLUT.txt"):
        nodes = read_label_table(real_data / "samples/atlases" / name).set_index("index")
        assert nodes.loc[1035, "name"] == "ctx-lh-insula"


def test_labels():
    names = ["schaefer100", "Schaefer2018_400Parcels_17Networks", "x/tpl-A_atlas-B_dseg.nii"]
    assert [*map(atlas_label, names)] == ["Schaefer100", "Schaefer400x17", "B"]
