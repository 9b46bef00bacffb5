import gzip
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from dipy.data import get_fnames
from scipy.io import savemat

from benchmarks.simulations.phantom import BUNDLES, REGIONS, write_phantom
from bids_conn.errors import DataError, MissingInputError, NothingSelectedError, UsageError
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.dwi.placement import map_points
from bids_conn.io.store.matrices import find_matrices, read_exclusions, read_matrix
from bids_conn.settings import ParticipantSettings
from bids_conn.simulate.datasets import write_qsirecon
from bids_conn.workflows.participant.level import run_participant_level

RADIUS = 20
COUNTS = np.add.outer(np.arange(116), np.arange(116)).astype(float)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study").mkdir()
    return tmp_path / "study"


@pytest.fixture
def atlas(study):
    """The atlas of a phantom that is participant 01 of the study."""
    return (str(write_phantom(study / "qsiprep", radius=RADIUS).atlas),)


def run(study, **options):
    out = study.with_name("out")
    run_participant_level(
        ParticipantSettings(bids_dir=study, output_dir=out, work_dir=out / ".work", **options)
    )
    return find_matrices(out)


def assert_bundles_are_strongest(stored):
    names, matrix = read_matrix(stored)
    assert names == list(REGIONS)
    np.testing.assert_array_equal(matrix, matrix.T)
    edges = {(names[a], names[b]): matrix[a, b] for a, b in np.transpose(np.triu_indices(7, 1))}
    weakest = min(edges.pop(bundle) for bundle in BUNDLES)
    assert weakest >= 10 and weakest > 3 * max(edges.values())


def write_mat(study, workflow, participant="sub-01", prefix="atlas_", **arrays):
    path = study / f"qsirecon-{workflow}/{participant}/dwi/{participant}_connectivity.mat"
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {prefix + key: value for key, value in arrays.items()}, long_field_names=True)


def tiny(**measures):
    regions = {"region_ids": [1, 2, 3], "region_labels": np.array(["a", "bb", "c"], dtype=object)}
    arrays = regions | {f"{key}_connectivity": value for key, value in measures.items()}
    return {f"Tiny3_{key}": value for key, value in arrays.items()}


def write_tractogram(study, name, shift=0.0):
    """Join the centres of the first two regions twice, and of the next two once."""
    image = nib.load(next(study.glob("qsiprep/sub-01/dwi/*mask.nii.gz")))
    native = nib.affines.apply_affine(image.affine, np.argwhere(image.get_fdata()))
    template = map_points(next(study.rglob("*.h5")), native)
    a, b, c, d, *_ = (
        native[np.linalg.norm(template - RADIUS * np.array(centre), axis=1).argmin()] + shift
        for centre in REGIONS.values()
    )
    lines = [np.array(ends) for ends in ([a, b], [b, a], [c, d])]
    path, plain = study / name, study / name.removesuffix(".gz")
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.streamlines.save(nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4)), plain)
    if path != plain:
        path.write_bytes(gzip.compress(plain.read_bytes()))
        plain.unlink()
    return path


@pytest.mark.parametrize(
    ("axes", "moved", "assignment", "remove"),
    [
        ("LPS", False, "radial", "bvec"),
        ("LPS", True, "end", "b"),
        ("LAS", True, "pass", "bvec"),
        ("PIR", True, "radial", "bvec"),
        ("RPS", True, "radial", "b"),
    ],
)
def test_known_bundles_are_the_strongest(study, axes, moved, assignment, remove):
    phantom = write_phantom(study, axes=axes, moved=moved, radius=RADIUS)
    next(study.rglob(f"*.{remove}")).unlink()
    (stored,) = run(study, atlas=(str(phantom.atlas),), assignment=assignment, seeds_per_voxel=3)
    assert_bundles_are_strongest(stored)
    assert stored.path.name == "sub-01_atlas-Phantom_stat-streamlines_relmat.tsv"
    assert (stored.connectome, stored.kind) == ("dwi", "counts")
    assert stored.sidecar["Assignment"] == assignment


def test_a_bvec_that_follows_bids_and_sessions_of_an_older_qsiprep(study, atlas):
    next(study.rglob("*.b")).unlink()
    bvec = next(study.rglob("*.bvec"))
    np.savetxt(bvec, np.loadtxt(bvec) * [[-1], [1], [1]])
    for path in list(study.glob("qsiprep/sub-01/*/*")):
        name = str(path.relative_to(study)).replace("ACPC", "T1w")
        moved = study / name.replace("dwi/sub-01", "ses-a/dwi/sub-01_ses-a")
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    (stored,) = run(study, atlas=atlas)
    assert_bundles_are_strongest(stored)
    assert stored.entities["ses"] == "a" and not stored.sidecar["FirstGradientAxisNegated"]


@pytest.mark.parametrize("name", ["small_64D", "small_101D", "small_25"])
def test_real_images_of_dipy(study, name):
    image_file, bval, bvec = get_fnames(name=name)
    image, stem = nib.load(image_file), study / "sub-01/dwi/sub-01_space-ACPC_desc"
    stem.parent.mkdir(parents=True)
    nib.save(image, f"{stem}-preproc_dwi.nii.gz")
    shutil.copy(bval, f"{stem}-preproc_dwi.bval")
    shutil.copy(bvec, f"{stem}-preproc_dwi.bvec")
    nib.save(nib.Nifti1Image(np.ones(image.shape[:3]), image.affine), f"{stem}-brain_mask.nii.gz")
    i, j, _ = np.indices(image.shape[:3], dtype=np.int16)
    quarters = (1 + (2 * i >= i.max()) + 2 * (2 * j >= j.max())).astype(np.int16)
    nib.save(nib.Nifti1Image(quarters, image.affine), study / "quarters.nii")
    (study / "quarters.tsv").write_text("index\tname\n1\ta\n2\tb\n3\tc\n4\td\n")
    (stored,) = run(study, atlas=(str(study / "quarters.nii"),))
    matrix = read_matrix(stored)[1]
    assert np.triu(matrix, 1).sum() > 0
    assert np.triu(matrix).sum() == stored.sidecar["AssignedStreamlines"]


def test_a_region_outside_the_mask_is_missing(study, atlas):
    path = next(study.rglob("*mask.nii.gz"))
    image = nib.load(path)
    voxels = np.indices(image.shape).reshape(3, -1).T
    template = map_points(next(study.rglob("*.h5")), nib.affines.apply_affine(image.affine, voxels))
    cut = np.linalg.norm(template / RADIUS - REGIONS["Alone"], axis=1) < 0.19
    nib.save(nib.Nifti1Image(image.get_fdata() * ~cut.reshape(image.shape), image.affine), path)
    matrix = read_matrix(*run(study, atlas=atlas))[1]
    assert np.isnan(matrix[6]).all() and np.isfinite(matrix[:6, :6]).all()


@pytest.mark.parametrize(
    ("pattern", "spoil", "message"),
    [
        ("*.b", lambda path: np.savetxt(path, np.loadtxt(path)[:-1]), "33 × 4 .* has 34 volumes"),
        ("*.h5", Path.unlink, "from-MNI152NLin2009cAsym_to-ACPC"),
        ("*.h5", lambda path: path.write_text("oops"), "cannot be read as an ANTs"),
        ("*mask.nii.gz", Path.unlink, "has no brain mask"),
    ],
)
def test_one_participants_fault_is_named_and_the_other_finishes(
    study, atlas, pattern, spoil, message
):
    write_phantom(study / "qsiprep", "02", radius=RADIUS)
    spoil(next((study / "qsiprep/sub-02").rglob(pattern)))
    with pytest.raises(DataError, match=f"sub-02.*{message}"):
        run(study, atlas=atlas, seeds_per_voxel=1)
    assert [one.participant for one in find_matrices(study.with_name("out"))] == ["sub-01"]


def test_an_atlas_beside_the_brain_is_refused(study, atlas):
    image = nib.load(atlas[0])
    away = nib.affines.from_matvec(np.eye(3), [300, 0, 0]) @ image.affine
    nib.save(nib.Nifti1Image(np.asarray(image.dataobj), away), atlas[0])
    with pytest.raises(DataError, match="does not overlap the brain"):
        run(study, atlas=atlas)


def test_matrices_come_before_a_tractogram_and_that_before_tracking(study, atlas):
    folder = write_qsirecon(study / "qsirecon", {"sub-01": COUNTS}).relative_to(study)
    stem = f"{folder}/sub-01/dwi/sub-01_space-T1w_model"
    write_tractogram(study, f"{stem}-ifod2_streamlines.tck.gz")
    (study / f"{stem}-sift2_streamlineweights.csv").write_text("# tcksift2\n0.5,2,4\n")
    aal, phantom = run(study, atlas=("AAL116", *atlas))
    assert read_matrix(aal)[0] == load_atlas("AAL116").names
    np.testing.assert_array_equal(read_matrix(aal)[1], COUNTS)
    matrix = read_matrix(phantom)[1]
    assert (matrix[0, 1], matrix[2, 3], matrix.sum()) == (2.5, 4, 13)


def test_methods_are_never_mixed_not_even_in_an_array_of_jobs(study, atlas):
    write_qsirecon(study / "qsirecon", {"sub-02": COUNTS})
    with pytest.raises(DataError, match="QSIRecon's result is missing"):
        run(study, participant_label=("01",))
    assert [one.participant for one in run(study)] == ["sub-02"]
    assert list(read_exclusions(study.with_name("out"))["id"]) == ["sub-01"]


def test_named_tractogram_and_weights(study, atlas):
    write_tractogram(study, "tracks/01.trk")
    named = {"atlas": atlas, "tractogram": "tracks/{subject}.trk"}
    assert read_matrix(*run(study, **named))[1][0, 1] == 2
    for weights in ("1 2", "1 2 3 4"):
        (study / "tracks/01.txt").write_text(weights)
        with pytest.raises(DataError, match=r"weights, but .* has 3 streamlines"):
            run(study, **named, streamline_weights="tracks/{subject}.txt")


def test_a_participants_own_atlas_serves_nobody_else(study, atlas):
    write_tractogram(study, "tracks/01.tck")
    own = study / "sub-02_space-ACPC_atlas-own_dseg"
    shutil.copy(atlas[0], f"{own}.nii.gz")
    shutil.copy(atlas[0].replace(".nii.gz", ".tsv"), f"{own}.tsv")
    with pytest.raises(DataError, match="is sub-02's own atlas"):
        run(study, atlas=(f"{own}.nii.gz",), tractogram="tracks/{subject}.tck")


def test_a_tractogram_in_another_space_is_refused(study, atlas):
    write_tractogram(study, "tracks/01.tck", shift=25.0)
    with pytest.raises(DataError, match="does not overlap"):
        run(study, atlas=atlas, tractogram="tracks/{subject}.tck")


def test_a_template_atlas_is_not_laid_on_streamlines_of_unknown_space(study):
    nodes = load_atlas("AAL116").nodes.set_index("name")
    line = nodes.loc[["Thalamus_L", "Putamen_R"], ["x", "y", "z"]].to_numpy()
    ends = [np.linspace(*line, 5)]
    nib.streamlines.save(
        nib.streamlines.Tractogram(ends, affine_to_rasmm=np.eye(4)), study / "1.tck"
    )
    with pytest.raises(DataError, match="--space MNI152NLin2009cAsym"):
        run(study, tractogram="{subject}.tck")
    names, matrix = read_matrix(*run(study, tractogram="{subject}.tck", space="MNI152NLin6Asym"))
    assert matrix[names.index("Thalamus_L"), names.index("Putamen_R")] == 1


def test_real_bundles_equal_mrtrix_from_end_to_end(study, real_data):
    samples = real_data / "samples"
    shutil.copy(samples / "structural/mrtrix/bundles.tck", study / "sub-01.tck")
    shutil.copy(next(samples.glob("atlases/*100Parcels*.nii.gz")), study / "atlas.nii.gz")
    shutil.copy(next(samples.glob("atlases/*100Parcels*.tsv")), study / "atlas.tsv")
    (stored,) = run(study, tractogram="sub-{subject}.tck", atlas=(str(study / "atlas.nii.gz"),))
    expected = np.loadtxt(samples / "structural/mrtrix/connectome_default.csv", delimiter=",")
    np.testing.assert_array_equal(np.triu(read_matrix(stored)[1]), expected)


def test_aal_of_an_old_file_is_matched_by_name(study):
    names = [name.replace("Cerebelum", "Cerebellum") for name in load_atlas("AAL116").names]
    arrays = {
        "aal116_region_ids": np.arange(1, 117),
        "aal116_region_labels": np.array(names[::-1]),
        "aal116_count_end_connectivity": COUNTS[::-1, ::-1],
    }
    write_mat(study, "old", prefix="", **arrays)
    whole, cerebrum = run(study, atlas=("AAL116", "aal90"))
    np.testing.assert_array_equal(read_matrix(whole)[1], COUNTS)
    np.testing.assert_array_equal(read_matrix(cerebrum)[1], COUNTS[:90, :90])
    assert whole.sidecar["Assignment"] == "end"


def test_choosing_workflow_and_measure(study):
    base = COUNTS[:3, :3]
    write_mat(study, "MRtrix", **tiny(radius2_count=base, sift_radius2_count=np.triu(2 * base)))
    write_mat(study, "DSIStudio", **tiny(count_end=3 * base, count_pass=4 * base, gfa_end=base / 9))
    with pytest.raises(UsageError, match=r"DSIStudio, MRtrix\. Choose one with --recon"):
        run(study)
    with pytest.raises(UsageError, match="Did you mean 'MRtrix'"):
        run(study, recon="MRtrx")
    with pytest.raises(UsageError, match="Did you mean 'gfa_end'"):
        run(study, dwi_measure="gfa_ends")
    with pytest.raises(MissingInputError, match=r"on AAL116.*Tiny3"):
        run(study, atlas=("AAL116",))
    for options, factor, kind in [
        ({"recon": "mrtrix"}, 2, "counts"),
        ({"dwi_measure": "radius2.count"}, 1, "counts"),
        ({"recon": "DSIStudio"}, 3, "counts"),
        ({"assignment": "pass"}, 4, "counts"),
        ({"dwi_measure": "gfa_end"}, 1 / 9, "weights"),
    ]:
        (stored,) = run(study, **options)
        names, matrix = read_matrix(stored)
        assert (stored.atlas, stored.kind, names) == ("Tiny3", kind, ["a", "bb", "c"])
        np.testing.assert_allclose(matrix, factor * base)


def test_a_last_region_that_mrtrix_never_met_is_missing(study):
    write_mat(study, "MRtrix", **tiny(radius2_count=COUNTS[:2, :2]))
    matrix = read_matrix(*run(study))[1]
    assert matrix[0, 1] == 1 and np.isnan(matrix[2]).all()


def test_a_damaged_file_fails_alone(study):
    write_qsirecon(study, {"sub-01": COUNTS, "sub-02": COUNTS})
    path = next(study.rglob("sub-01*.mat"))
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(DataError, match=r"1 of 2 participants(.|\n)*sub-01_space"):
        run(study)


def test_sessions_and_the_filter_file(study):
    folder = write_qsirecon(study, {"sub-01": COUNTS}) / "sub-01"
    for name in (
        "ses-1/dwi/sub-01_ses-1_run-01",
        "ses-1/dwi/sub-01_ses-1_run-02",
        "ses-2/dwi/sub-01_ses-2",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(next(folder.glob("dwi/*")), folder / f"{name}_space-ACPC_connectivity.mat")
    shutil.rmtree(folder / "dwi")
    with pytest.raises(NothingSelectedError, match="sessions: 1, 2"):
        run(study, session_label=("3",))
    (study / "filter.json").write_text(json.dumps({"dwi": {"session": "1", "run": [2]}}))
    (stored,) = run(study, bids_filter_file=study / "filter.json")
    assert stored.path.name.startswith("sub-01_ses-1_run-02_atlas-AAL116")


def made_by(study, version):
    description = {"GeneratedBy": [{"Name": "qsirecon", "Version": version}]}
    (study / "qsirecon-w/dataset_description.json").write_text(json.dumps(description))


def test_a_short_matrix_holds_the_first_regions_whatever_their_labels(study):
    regions = {"A_region_ids": [2, 3, 4, 9], "A_region_labels": np.array(list("wxyz"), object)}
    write_mat(study, "w", **regions, A_radius2_count_connectivity=COUNTS[:3, :3])
    names, matrix = read_matrix(*run(study))
    assert names == list("wxyz")
    np.testing.assert_array_equal(matrix[:3, :3], COUNTS[:3, :3])
    assert np.isnan(matrix[3]).all()


@pytest.mark.parametrize("version", ["1.2.0", "26.0.0"])
def test_matrices_counted_on_a_misplaced_atlas_are_refused_and_removed(study, version):
    write_mat(study, "w", **tiny(radius2_count=COUNTS[:3, :3], count_end=COUNTS[1:4, 1:4]))
    made_by(study, "1.1.1")
    assert run(study)[0].sidecar["Upstream"] == "qsirecon 1.1.1"
    made_by(study, version)
    with pytest.raises(DataError, match=f"cannot be used: qsirecon {version} counted"):
        run(study)
    assert not find_matrices(study.with_name("out"))
    # DSI Studio's are sound.
    np.testing.assert_array_equal(read_matrix(*run(study, assignment="end"))[1], COUNTS[1:4, 1:4])


def test_the_tractogram_behind_such_a_matrix_is_counted_instead(study, atlas):
    key = load_atlas(*atlas).label
    regions = {f"{key}_region_ids": np.arange(1, 8), f"{key}_region_labels": [*REGIONS]}
    write_mat(study, "w", **regions, **{f"{key}_radius2_count_connectivity": COUNTS[:7, :7]})
    write_tractogram(study, "qsirecon-w/sub-01/dwi/sub-01_space-ACPC_streamlines.tck")
    made_by(study, "26.0.0")
    (stored,) = run(study, atlas=atlas)
    matrix = read_matrix(stored)[1]
    assert (matrix[0, 1], matrix[2, 3], matrix.sum()) == (2, 1, 6)
    assert stored.sidecar["AtlasChecksum"] == load_atlas(*atlas).checksum


def test_the_page_shows_the_registration_and_a_damaged_anatomy_costs_nothing(study, atlas):
    def picture():
        run(study, atlas=atlas)
        assert "streamlines over the anatomy" in (study.parent / "out/sub-01.html").read_text()
        content = next(
            study.parent.glob("out/sub-01/figures/*streamlines_overlay.png")
        ).read_bytes()
        shutil.rmtree(study.parent / "out")
        return content

    write_tractogram(study, "qsirecon-a/sub-01/dwi/sub-01_space-ACPC_streamlines.tck")
    over_the_mask, path = picture(), study / "qsiprep/sub-01/anat/sub-01_desc-preproc_T1w.nii.gz"
    path.write_text("no image")
    assert picture() == over_the_mask
    mask = nib.load(next(study.glob("qsiprep/sub-01/dwi/*mask.nii.gz")))
    nib.save(nib.Nifti1Image(mask.get_fdata() * np.arange(mask.shape[2]), mask.affine), path)
    assert picture() != over_the_mask
