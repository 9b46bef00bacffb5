"""The nodes of XCP-D's and giga_connectome's matrices get places and networks."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError
from bids_conn.io.store.matrices import read_matrix
from bids_conn.io.store.node_tables import read_nodes
from tests.workflows.participant.participant_study import run


def write_xcpd(root, names, atlas="seg-A"):
    series = pd.DataFrame(np.random.default_rng(0).standard_normal((30, len(names))), columns=names)
    path = root / f"in/sub-1/func/sub-1_task-rest_space-fsLR_{atlas}_stat-mean_timeseries.tsv"
    path.parent.mkdir(parents=True, exist_ok=True)
    series.to_csv(path, sep="\t", index=False)


@pytest.mark.parametrize(
    "stem", ["atlases/atlas-A/atlas-A", "sourcedata/atlases/tpl-fsLR/tpl-fsLR_atlas-A_den-91k"]
)
def test_xcpd_s_copy_of_a_cifti_atlas(tmp_path, real_data, stem):
    (image,), (table,) = (real_data.glob(f"samples/cifti/*Schaefer*.{e}") for e in ("nii", "tsv"))
    table = pd.read_csv(table, sep="\t").assign(label=[f"p{k}" for k in range(100)], community="c")
    write_xcpd(tmp_path, table["label"])
    (tmp_path / "in" / stem).parent.mkdir(parents=True)
    shutil.copy(image, tmp_path / f"in/{stem}_dseg.dlabel.nii")
    table.to_csv(tmp_path / f"in/{stem}_dseg.tsv", sep="\t", index=False)
    nodes = read_nodes(tmp_path / "out", run(tmp_path)[0])
    assert list(nodes["x"] < 0) == list(nodes["hemisphere"] == "L") == [True] * 50 + [False] * 50
    assert set(nodes["network"]) == {"c"}


def test_xcpd_s_copy_of_a_volume_and_one_that_is_not_fetched(tmp_path, caplog):
    write_xcpd(tmp_path, ["a", "b"])
    folder = tmp_path / "in/atlases/atlas-A"
    folder.mkdir(parents=True)
    (folder / "atlas-A_dseg.tsv").write_text("index\tlabel\tnetwork_label\n1\ta\tVis\n2\tb\tn/a")
    image = folder / "atlas-A_space-MNI152NLin6Asym_dseg.nii.gz"
    image.symlink_to("../../.git/annex/objects/absent")
    assert len(run(tmp_path)) == 1 and f"datalad get {image}" in caplog.text
    image.unlink()
    nib.Nifti1Image(np.array([[[2, 0, 1]]], np.int16), np.eye(4)).to_filename(image)
    nodes = read_nodes(tmp_path / "out", run(tmp_path)[0])
    assert list(nodes["z"]) == [2, 0] and list(nodes["network"].fillna("")) == ["Vis", ""]


def test_giga_connectome_s_columns_are_schaefer_s_parcels(tmp_path, real_data):
    shutil.copytree(real_data / "samples/giga_connectome", tmp_path / "in")
    stored = run(tmp_path)[0]
    (names, whole), nodes = read_matrix(stored), read_nodes(tmp_path / "out", stored)
    assert names[0] == "7Networks_LH_Vis_1" and nodes["network"].nunique() == 7
    assert ((nodes["x"] < 0) == (nodes["hemisphere"] == "L")).all()

    # The fourth parcel has no voxel in this participant's mask, and so no column.
    (path,) = (tmp_path / "in").glob("atlases/**/*_dseg.nii.gz")
    image = nib.load(path)
    labels = np.asarray(image.dataobj)
    nib.Nifti1Image(labels * (labels != 4), image.affine).to_filename(path)
    for path in (tmp_path / "in").glob("sub-1/**/*timeseries.tsv"):
        series = pd.read_csv(path, sep="\t").drop(columns="3").set_axis(range(99), axis=1)
        series.to_csv(path, sep="\t", index=False)
    whole[3] = whole[:, 3] = np.nan
    np.testing.assert_allclose(read_matrix(run(tmp_path)[0])[1], whole, atol=1e-8)

    path = next((tmp_path / "in").glob("atlases/**/*_dseg.nii.gz"))
    path.unlink()
    with pytest.raises(DataError, match="99 columns, and its atlas 100 regions"):
        run(tmp_path)


def test_each_scale_is_an_atlas_with_its_own_table(tmp_path):
    (tmp_path / "in/atlases").mkdir(parents=True)
    for size in (3, 4):
        names, atlas = list("abcd")[:size], f"atlas-Deep_scale-{size}"
        write_xcpd(tmp_path, names, atlas)
        table = pd.DataFrame({"index": range(1, size + 1), "label": names, "network": f"n{size}"})
        table.to_csv(tmp_path / f"in/atlases/{atlas}_dseg.tsv", sep="\t", index=False)
    assert [each.atlas for each in run(tmp_path, atlas=("Deep4",))] == ["Deep4"]
    stored = run(tmp_path, atlas=("Deep",))
    networks = {each.atlas: list(read_nodes(tmp_path / "out", each)["network"]) for each in stored}
    assert networks == {"Deep3": ["n3"] * 3, "Deep4": ["n4"] * 4}


def test_coverage_goes_by_name(tmp_path):
    write_xcpd(tmp_path, ["a-1", "b-1"])
    path = tmp_path / "in/sub-1/func/sub-1_task-rest_space-fsLR_seg-A_stat-coverage_bold.tsv"
    path.write_text("Node\tcoverage\nB.1\t0.6\nA.1\t0.9\n")
    (written,) = run(tmp_path)[0].path.parent.glob("*coverage*.tsv")
    assert pd.read_table(written).to_numpy().tolist() == [["a-1", 0.9], ["b-1", 0.6]]
    path.write_text("Node\tcoverage\nc\t0.6\na-1\t0.9\n")
    with pytest.raises(DataError, match="no row for the nodes b-1"):
        run(tmp_path)
