"""From fMRIPrep's images to stored connectomes."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.interfaces.fmriprep import load_confounds, load_confounds_strategy
from nilearn.signal import clean

from bids_conn.errors import DataError, UsageError
from bids_conn.io.store.matrices import read_exclusions, read_matrix, read_series
from bids_conn.io.store.node_tables import read_nodes
from bids_conn.simulate import datasets
from bids_conn.workflows.participant.func import bold
from tests.workflows.participant.participant_study import (
    beside,
    edit_confounds,
    paint,
    run,
    snapshot,
)

STEM = "sub-01_task-rest_space-MNI152NLin2009cAsym"


def nilearn_cleans(image, means, strategy):
    if strategy == "global":
        parts = ("motion", "wm_csf", "global_signal")
        confounds, keep = load_confounds(str(image), parts, motion="basic")
    elif strategy == "compcor":
        confounds, keep = load_confounds_strategy(str(image), strategy, n_compcor=10)
    else:
        confounds, keep = load_confounds_strategy(str(image), strategy)
    return clean(means, confounds=confounds, sample_mask=keep, t_r=2, high_pass=0.01, low_pass=0.1)


@pytest.mark.parametrize("strategy", ["global", "simple", "scrubbing"])
def test_painted_series_come_back_as_nilearn_cleans_them(tmp_path, strategy):
    confounds = datasets.simulate_confounds(200, 2.0, np.random.default_rng(1))
    confounds["framewise_displacement"] = confounds["framewise_displacement"].clip(upper=0.3)
    confounds.loc[[30, 33, 90], "framewise_displacement"] = 0.9
    confounds.loc[120, "std_dvars"] = 2
    image, means, _ = paint(tmp_path, confounds=confounds)
    (stored,) = run(tmp_path, denoise=strategy)
    np.testing.assert_allclose(
        read_series(stored), nilearn_cleans(image, means, strategy), atol=1e-6
    )
    assert stored.sidecar["RetainedVolumes"] == (193 if strategy == "scrubbing" else 199)


@pytest.mark.parametrize("strategy", ["global", "compcor"])
def test_real_confounds_of_an_early_fmriprep(tmp_path, real_data, strategy):
    source = real_data / "samples/fmriprep_confounds/ds002790/sub-0001/func"
    (table,) = source.glob("*.tsv")
    stem = "sub-0001_task-restingstate_acq-seq"
    image, means, confounds = paint(tmp_path, stem, confounds=pd.read_csv(table, sep="\t"))
    for path in image.parent.glob("*confounds*"):
        path.unlink()
    for path in source.glob("*confounds*"):
        shutil.copyfile(path, image.with_name(path.name))
    (stored,) = run(tmp_path, denoise=strategy)
    np.testing.assert_allclose(
        read_series(stored), nilearn_cleans(image, means, strategy), atol=1e-6
    )
    displacement = confounds["framewise_displacement"].mean()
    assert stored.sidecar["MeanFramewiseDisplacement"] == pytest.approx(displacement)


def test_expansions_are_computed_where_an_old_table_lacks_them(tmp_path):
    image, _, _ = paint(tmp_path)
    expected = read_series(run(tmp_path, denoise="simple")[0])
    edit_confounds(image, lambda table: table.filter(regex="^(?!.*(derivative|power))"))
    # The table's squares are rounded to ten decimals.
    np.testing.assert_allclose(read_series(run(tmp_path, denoise="simple")[0]), expected, atol=1e-3)


def test_without_denoising_the_means_come_back_and_no_confounds_are_needed(tmp_path):
    image, means, _ = paint(tmp_path)
    beside(image, "*confounds*.tsv").unlink()
    (stored,) = run(tmp_path, denoise="none", atlas=("aal90",))
    np.testing.assert_allclose(read_series(stored), means[:, :90], rtol=1e-8)


def test_scaled_integers_and_flipped_axes_give_the_same_means(tmp_path):
    path, means, _ = paint(tmp_path)
    image = nib.load(path).as_reoriented([[1, -1], [0, 1], [2, -1]])
    nib.Nifti1Image(np.asarray(image.dataobj), image.affine, dtype="int16").to_filename(path)
    assert nib.load(path).dataobj.slope != 1
    (stored,) = run(tmp_path, denoise="none")
    np.testing.assert_allclose(read_series(stored), means[1:], atol=0.05)


def test_only_grey_matter_enters_a_mean(tmp_path, caplog):
    path, means, _ = paint(tmp_path)
    labels, _, affine = datasets.aal_grid(6.0)
    white = (labels == 1) & (np.indices(labels.shape)[2] % 2 == 0)
    data = nib.load(path).get_fdata(dtype=np.float32)
    data[white] = 5000
    datasets.save_image(path, nib.Nifti1Image(data, affine))
    finer = np.where(white, 0.49, 0.5).repeat(3, 0).repeat(3, 1).repeat(3, 2)
    finer_affine = affine @ nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    name = "anat/sub-01_space-MNI152NLin2009cAsym_label-GM_probseg.nii.gz"
    datasets.save_image(path.parents[1] / name, nib.Nifti1Image(finer, finer_affine))
    (stored,) = run(tmp_path, denoise="none")
    np.testing.assert_allclose(read_series(stored), means[1:], rtol=1e-8)
    paint(tmp_path, "sub-02_task-rest")
    run(tmp_path, dry_run=True)
    assert "sub-02 have no grey-matter map" in caplog.text


def test_the_output_tree_and_its_sidecars(tmp_path):
    paint(tmp_path)
    before = snapshot(tmp_path / "in")
    (stored,) = run(tmp_path)
    out, func = tmp_path / "out", f"sub-01/func/{STEM}_atlas-AAL116"
    endings = (
        "pearsoncorrelation_desc-global_relmat",
        "mean_desc-global_timeseries",
        "coverage_bold",
    )
    assert {str(path.relative_to(out)) for path in snapshot(out)} == {
        "logs/quality/sub-01.json",
        *(".bidsignore", "dataset_description.json", "index.html", "sub-01.html"),
        *("atlas-AAL116_description.json", "atlases/atlas-AAL116_dseg.tsv"),
        f"logs/sub-01/{STEM}_atlas-AAL116_desc-global.json",
        *(f"{func}_stat-{ending}.{kind}" for ending in endings for kind in ("tsv", "json")),
        *(
            f"sub-01/figures/{STEM}_atlas-AAL116_desc-global_{figure}"
            for figure in ("overlay.png", "before.png", "motion.svg")
        ),
    }
    assert snapshot(tmp_path / "in") == before
    assert (stored.connectome, stored.kind, stored.atlas) == ("func", "correlation", "AAL116")
    assert stored.sidecar["Simulated"] is True
    assert stored.sidecar["Sources"][0] == f"bids:in:sub-01/func/{STEM}_desc-preproc_bold.nii.gz"
    assert read_nodes(out, stored).loc[0, ["name", "hemisphere"]].tolist() == ["Precentral_L", "L"]


def test_an_image_is_read_once_for_all_atlases_and_strategies(tmp_path, monkeypatch):
    paint(tmp_path)
    parcellate, calls = bold.parcellate, tmp_path / "calls"

    def counting(*arguments):
        with calls.open("a") as log:
            log.write("x")
        return parcellate(*arguments)

    monkeypatch.setattr(bold, "parcellate", counting)
    large, small = run(tmp_path, atlas=("AAL116", "AAL90"))
    assert len(run(tmp_path, denoise="simple")) == 3
    assert calls.read_text() == "x"
    np.testing.assert_allclose(read_matrix(small)[1], read_matrix(large)[1][:90, :90], atol=1e-9)


def test_a_run_that_is_now_excluded_loses_its_matrix_but_not_another_strategys(tmp_path):
    paint(tmp_path)
    run(tmp_path, denoise="simple")
    run(tmp_path)
    with pytest.raises(DataError, match="Every run was left out"):
        run(tmp_path, fd_threshold=0.001)
    func = tmp_path / "out/sub-01/func"
    assert not list(func.glob("*desc-global*"))
    assert len(list(func.glob("*desc-simple*"))) == 4 and len(list(func.glob("*coverage*"))) == 2
    assert len(run(tmp_path)) == 2 and read_exclusions(tmp_path / "out").empty


def test_bad_participants_are_listed_and_the_others_finished(tmp_path):
    images = [paint(tmp_path, f"sub-0{k}_task-rest", seed=k)[0] for k in range(1, 8)]
    images[1].write_bytes(images[1].read_bytes()[:-5000])
    edit_confounds(images[2], lambda table: table[:-1])
    images[3].unlink()
    images[3].symlink_to("../../.git/annex/objects/absent")
    edit_confounds(images[4], lambda table: table.drop(columns="csf"))
    beside(images[5], "*bold.json").write_text('{"RepetitionTime": 2000}')
    beside(images[6], "*mask*").unlink()
    with pytest.raises(DataError, match="1 of 7 participants") as caught:
        run(tmp_path, nprocs=2)
    causes = ["truncated", "129 rows", "datalad get", "no column 'csf'", "seconds", "brain mask"]
    excluded = read_exclusions(tmp_path / "out")
    assert list(excluded["id"]) == [f"sub-0{k}" for k in range(2, 8)]
    for cause, reason in zip(causes, excluded["reason"], strict=True):
        assert cause in reason and reason in str(caught.value)
    assert "truncated" in (tmp_path / "out/sub-02.html").read_text()


def test_cifti_series_with_a_dlabel_atlas(tmp_path):
    path, _, _ = paint(tmp_path)
    axes, rng = nib.cifti2.cifti2_axes, np.random.default_rng(0)
    voxels = axes.BrainModelAxis.from_mask(np.ones((2, 2, 1)), "thalamus_left", np.eye(4))

    def models(vertices):
        return axes.BrainModelAxis.from_surface(vertices, 12, "cortex_left") + voxels

    # The series lack vertices 0 and 1, and vertex 4 has no signal.
    data = rng.standard_normal((130, 14)).astype(np.float32)
    data[:, 2] = 0
    series = nib.Cifti2Image(data, (axes.SeriesAxis(0, 2, 130), models(np.arange(2, 12))))
    series.to_filename(path.with_name("sub-01_task-rest_space-fsLR_den-91k_bold.dtseries.nii"))
    labels = np.array([[7, 7, 7, 3, 3, 3, 3, 0, 0, 9, 9, 9, 20, 20, 20, 20]], dtype=np.float32)
    names = {key: (f"p{key}", (0, 0, 0, 1)) for key in (0, 3, 7, 9, 20)}
    atlas = tmp_path / "parcels.dlabel.nii"
    nib.Cifti2Image(labels, (axes.LabelAxis(["a"], [names]), models(np.arange(12)))).to_filename(
        atlas
    )

    (stored,) = run(tmp_path, atlas=(str(atlas),), denoise="none")
    columns = ([1, 3, 4], None, [7, 8, 9], [10, 11, 12, 13])
    expected = [data[1:, c].mean(axis=1) if c else np.full(129, np.nan) for c in columns]
    assert read_matrix(stored)[0] == ["p3", "p7", "p9", "p20"]
    np.testing.assert_allclose(read_series(stored), np.transpose(expected), atol=1e-6)
    assert run(tmp_path, atlas=(str(atlas),))[0].sidecar["RepetitionTime"] == 2
    with pytest.raises(UsageError, match="dlabel"):
        run(tmp_path, space="fsLR")
