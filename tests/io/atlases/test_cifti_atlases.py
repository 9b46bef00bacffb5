"""CIFTI label files, and atlases that are joined."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError, UsageError
from bids_conn.io.atlases.loading import atlas_label, load_atlas
from bids_conn.io.func.fmriprep import BoldRun
from bids_conn.io.func.parcellation import parcellate
from bids_conn.io.images import load_image
from bids_conn.io.store.matrices import read_matrix
from bids_conn.io.store.node_tables import read_nodes
from tests.workflows.participant.participant_study import paint, run

AXES = nib.cifti2.cifti2_axes
LAS = nib.affines.from_matvec(np.diag([-2.0, 2, 2]), [4, -20, 0])
RAS = nib.affines.from_matvec(np.diag([2.0, 2, 2]), [-4, -20, 0])


def voxels(affine):
    return AXES.BrainModelAxis.from_mask(np.ones((5, 1, 1)), "other", affine)


def cortex(size=32492, count=6):
    return AXES.BrainModelAxis.from_surface(np.arange(count), size, "CortexLeft")


def write_dlabel(path, models, labels, names):
    table = {key: (name, (0, 0, 0, 1)) for key, name in {0: "???", **names}.items()}
    axes = AXES.LabelAxis(["map"], [table]), models
    nib.Cifti2Image(np.array([labels], np.float32), axes).to_filename(path)
    return str(path)


@pytest.fixture
def deep(tmp_path):
    """Two nuclei, on a grid whose x runs to the right."""
    names = {1: "HIP-head-l-rh", 2: "HIP-head-l-lh"}
    return write_dlabel(tmp_path / "Tian.dlabel.nii", voxels(RAS), [2, 2, 0, 1, 1], names)


def means(series, atlas):
    return parcellate(BoldRun(series, None, None, None, ()), [load_atlas(str(atlas))], "auto")[
        0
    ].means


def test_parcel_means_equal_workbench_s(real_data):
    series, atlas, expected = (
        next(real_data.glob(f"samples/cifti/Conte69*.{kind}.nii"))
        for kind in ("dtseries", "dlabel", "ptseries")
    )
    assert load_atlas(str(atlas)).names == list(nib.load(expected).header.get_axis(1).name)
    np.testing.assert_allclose(means(series, atlas), nib.load(expected).get_fdata(), rtol=1e-6)


def test_a_real_dlabel_joined_to_nuclei_gives_one_connectome(tmp_path, real_data, deep):
    (schaefer,) = real_data.glob("samples/cifti/tpl-fsLR*.dlabel.nii")
    image, rng = load_image(schaefer), np.random.default_rng(0)
    signals = rng.standard_normal((130, 103)).astype(np.float32)
    columns = np.append(np.asarray(image.dataobj[0], int), [101, 101, 0, 102, 102])
    axes = AXES.SeriesAxis(0, 2, 130), image.header.get_axis(1) + voxels(LAS)
    path = paint(tmp_path)[0].with_name("sub-01_task-rest_space-fsLR_den-91k_bold.dtseries.nii")
    nib.Cifti2Image(signals[:, columns], axes).to_filename(path)
    (stored,) = run(tmp_path, atlas=(f"{schaefer}+{deep}",), denoise="none")
    assert stored.atlas == "Schaefer2018v0143100Parcels17NetworksplusTian"
    np.testing.assert_allclose(read_matrix(stored)[1], np.corrcoef(signals[1:, 1:].T), atol=1e-6)
    nodes = read_nodes(tmp_path / "out", stored)
    assert nodes["network"].nunique() == 18 and list(nodes["network"][-2:]) == ["Tian"] * 2
    assert ((nodes["x"] < 0) == (nodes["hemisphere"] == "L")).all()
    assert nodes.query("network == 'VisCent'")["y"].max() < -60
    assert nodes[nodes["name"].str.contains("PFCm_")]["y"].min() > 30


def test_voxels_match_whichever_way_x_runs(tmp_path, deep):
    values = np.outer([1, 2], [10, 20, 30, 40, 50.0])
    for affine, expected in ((LAS, [15, 45]), (RAS, [45, 15]), (LAS + np.eye(4, k=3), None)):
        path = tmp_path / "bold.dtseries.nii"
        nib.Cifti2Image(values, (AXES.SeriesAxis(0, 1, 2), voxels(affine))).to_filename(path)
        if expected:
            assert means(path, deep)[0].tolist() == expected
        else:
            with pytest.raises(DataError, match="different meshes or grids"):
                means(path, deep)
    nodes = load_atlas(deep).nodes
    assert (list(nodes["hemisphere"]), list(nodes["x"])) == (["R", "L"], [3, -3])


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("index,label,community_yeo\n1,one,x\n2,two,y\n3,three,y", ["one", "two", "three"]),
        ("index,label,cifti_label,community\n1,two,B,y\n2,one,A,x", ["one", "two", "C"]),
        ("index,name,network\n1,b.,y\n2,a.,x\n3,c.,y", ["a.", "b.", "c."]),
        ("index,name,network_label\n7,B,y\n8,A,x\n9,C,y", ["A", "B", "C"]),
        ("index,name,network\n1,A,x\n2,B,y\n3,C,y\n4,lost,y", ["A", "B", "C", "lost"]),
    ],
)
def test_the_table_beside_a_dlabel_names_its_parcels(tmp_path, table, names):
    (tmp_path / "tpl-fsLR").mkdir()
    path = tmp_path / "tpl-fsLR/tpl-fsLR_atlas-My_den-32k_dseg.dlabel.nii"
    write_dlabel(path, cortex(), [1, 1, 2, 2, 3, 0], {1: "A", 2: "B", 3: "C"})
    (tmp_path / "atlas-My_dseg.tsv").write_text(table)
    atlas = load_atlas(str(path))
    assert atlas.names == names and list(atlas.nodes["network"][:2]) == ["x", "y"]
    assert atlas.grayordinates().labels.tolist() == [1, 1, 2, 2, 3, 0]
    assert list(atlas.nodes["hemisphere"][:3]) == ["L"] * 3


def test_a_table_that_contradicts_its_dlabel_is_refused(tmp_path):
    path = write_dlabel(tmp_path / "a.dlabel.nii", cortex(count=2), [1, 2], {1: "A", 2: "B"})
    (tmp_path / "a.tsv").write_text("index\tname\n1\tB\n2\tother")
    with pytest.raises(DataError, match="cifti_label"):
        load_atlas(path)


def test_another_mesh_has_no_coordinates(tmp_path):
    path = write_dlabel(tmp_path / "a.dlabel.nii", cortex(59292, 2), [1, 2], {1: "A", 2: "B"})
    assert load_atlas(path).nodes["x"].isna().all()


def write_volume(path, labels, size, corner, names):
    affine = nib.affines.from_matvec(np.eye(3) * size, corner)
    nib.Nifti1Image(np.array(labels, np.int16), affine).to_filename(f"{path}.nii")
    pd.DataFrame({"index": [1, 2], "name": names}).to_csv(f"{path}.csv", index=False)
    return f"{path}.nii"


def test_volumes_on_different_grids_are_joined(tmp_path):
    folder = tmp_path / "a+b"
    folder.mkdir()
    fine = write_volume(folder / "fine", [[[1, 1, 2]]], 1, [0, 0, 0], ["a", "b"])
    coarse = write_volume(folder / "coarse", [[[2, 1]]], 2, [0.5, 0.5, 2.5], ["c", "d"])
    atlas = load_atlas(f"{fine}+{coarse}")
    assert (atlas.label, atlas.names) == ("finepluscoarse", ["a", "b", "c", "d"])
    numbers, affine = atlas.volume()
    assert np.bincount(numbers.ravel())[1:].tolist() == [2, 1, 8, 7]
    assert nib.affines.apply_affine(affine, np.argwhere(numbers == 2)).tolist() == [[0, 0, 2]]
    assert atlas_label(f"aal90+{fine}") == "AAL90plusfine"


def test_atlases_that_cannot_be_joined(tmp_path, deep):
    def volume(name, names):
        return write_volume(tmp_path / name, [[[1, 2]]], 1, [0, 0, 0], names)

    first, covered = volume("space-A_one", ["a", "b"]), volume("two", ["c", "d"])
    again = shutil.copy(deep, tmp_path / "again.dlabel.nii")
    for name, error, message in [
        (f"{first}+{covered}", DataError, "most of c, d lies in an earlier one"),
        (f"{first}+{volume('space-B_three', ['c', 'd'])}", UsageError, "different spaces"),
        (f"{first}+{deep}", UsageError, "one is a CIFTI file"),
        (f"{deep}+{again}", DataError, "same name"),
    ]:
        with pytest.raises(error, match=message):
            _ = load_atlas(name).checksum
