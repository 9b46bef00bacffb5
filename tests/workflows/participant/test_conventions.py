"""What fMRIPrep, XCP-D, giga_connectome and FSL do that their usual outputs do not show."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_conn import api
from bids_conn.errors import DataError, UsageError
from bids_conn.io.store.matrices import read_exclusions, read_matrix, read_series
from bids_conn.simulate import datasets
from bids_conn.workflows.participant.runner import bookkeeping
from bids_conn.workflows.participant.runner.jobs import Algorithm, Job, Omission
from tests.workflows.participant.participant_study import beside, paint, run

SERIES = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 4)), columns=list("wxyz"))
CENSORED = np.arange(30) % 10 == 0


def write_tables(root, tool, tables, subject="01"):
    func = root / f"in/derivatives/{tool}/sub-{subject}/func"
    func.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(func / f"sub-{subject}_{name}.tsv", sep="\t", index=False)
    return func


def write_xcpd(root, subject="01", tag="", matrix=True, **motion):
    series = SERIES.add_suffix(tag)
    motion = pd.DataFrame(motion or {"framewise_displacement": 0.3}, index=range(30))
    outliers = pd.DataFrame({"framewise_displacement": CENSORED * 1})
    stem = f"task-rest_space-fsLR{tag}_seg-A"
    tables = {
        f"task-rest{tag}_motion": motion.add_suffix(tag),
        f"task-rest{tag}_outliers": outliers.add_suffix(tag),
        f"{stem}_stat-mean_timeseries": series,
    }
    if matrix:
        correlations = series[~CENSORED].corr().rename_axis("Node").reset_index()
        tables[f"{stem}_stat-pearsoncorrelation_relmat"] = correlations
    return write_tables(root, "xcp_d", tables, subject)


@pytest.mark.parametrize("tag", ["", "_hash-0f3a+77b1"])
@pytest.mark.parametrize("matrix", [True, False])
def test_hashes_and_a_missing_matrix_change_nothing(tmp_path, tag, matrix):
    write_xcpd(tmp_path, tag=tag, matrix=matrix)
    (stored,) = run(tmp_path)
    names, values = read_matrix(stored)
    assert (names, stored.sidecar["MeanFramewiseDisplacement"]) == (
        list("wxyz"),
        pytest.approx(0.3),
    )
    np.testing.assert_allclose(values, SERIES[~CENSORED].corr(), atol=1e-9)
    np.testing.assert_allclose(read_series(stored), SERIES[~CENSORED], atol=1e-9)


def test_two_hashes_are_not_pooled_and_either_can_be_chosen(tmp_path):
    for subject, tag in (("01", "aa"), ("01", "bb"), ("02", "bb")):
        write_xcpd(tmp_path, subject, f"_hash-{tag}")
    assert len(run(tmp_path)) == 3
    for denoise in (None, "xcpd"):
        with pytest.raises(UsageError, match="xcpd:aa, xcpd:bb"):
            api.load_connectomes(tmp_path / "out", denoise=denoise)
    assert api.load_connectomes(tmp_path / "out", denoise="xcpd:aa").participants == ["sub-01"]


def test_series_that_do_not_fit_their_outliers_are_refused(tmp_path):
    func = write_xcpd(tmp_path, matrix=False)
    SERIES[:20].to_csv(next(func.glob("*timeseries.tsv")), sep="\t", index=False)
    with pytest.raises(DataError, match="censored ones cannot be told"):
        run(tmp_path)


def test_filtered_motion_is_the_motion(tmp_path):
    write_xcpd(tmp_path, framewise_displacement=0.5, framewise_displacement_filtered=0.125)
    assert run(tmp_path)[0].sidecar["MeanFramewiseDisplacement"] == 0.125


def test_denoised_surface_series_are_no_fmriprep_runs(tmp_path):
    func = write_xcpd(tmp_path)
    for kind in ("denoised", "denoisedSmoothed", "interpolated"):
        (func / f"sub-01_task-rest_space-fsLR_den-91k_desc-{kind}_bold.dtseries.nii").touch()
    paint(tmp_path)
    assert {each.atlas for each in run(tmp_path)} == {"A", "AAL116"}
    assert read_exclusions(tmp_path / "out").empty


def test_a_current_omission_outlives_a_job_of_like_name(tmp_path):
    omission = Omission("sub-01_task-rest", "No atlas fits.")
    job = Job("sub-01_task-rest_run-1", Algorithm("print", print, 1), {}, ())
    bookkeeping.record_omissions(tmp_path, [omission])
    assert not bookkeeping.forget_superseded(tmp_path, [job], [omission])
    assert bookkeeping.forget_superseded(tmp_path, [job], [])


def test_strategies_with_a_dot_are_kept_apart(tmp_path):
    strategies = {"Scrubbing.2": SERIES, "Scrubbing.5": SERIES[5:], "Scrubbing.5+gsr": SERIES[9:]}
    for name, series in strategies.items():
        tables = {f"task-rest_seg-A_desc-denoise{name}_timeseries": series}
        tables[f"task-rest_seg-A_meas-PearsonCorrelation_desc-denoise{name}_relmat"] = series.corr()
        write_tables(tmp_path, "giga_connectome", tables)
    assert len(run(tmp_path)) == 3
    for name, series in strategies.items():
        loaded = api.load_connectomes(tmp_path / "out", denoise=f"giga{name}")
        assert loaded.X[0, 0] == pytest.approx(np.arctanh(series["w"].corr(series["x"])))


@pytest.mark.parametrize("pattern", ["*confounds*.tsv", "*mask*", "*bold.json"])
def test_a_run_finds_its_companions_with_or_without_zeros(tmp_path, pattern):
    image = paint(tmp_path, "sub-01_task-rest_run-01")[0]
    (expected,) = run(tmp_path)
    matrix, companion = read_matrix(expected)[1], beside(image, pattern)
    companion.rename(companion.with_name(companion.name.replace("run-01", "run-1")))
    other = companion.with_name(companion.name.replace("run-01", "run-10"))
    other.write_text("of another run")
    np.testing.assert_array_equal(read_matrix(*run(tmp_path))[1], matrix)


def write_tissue_map(image, white):
    """Call the AAL regions with these numbers white matter, but for one voxel each."""
    labels, _, affine = datasets.aal_grid(6.0)
    grey = np.where(np.isin(labels, white), 0.2, 0.9)
    for label in white:
        grey[tuple(np.argwhere(labels == label)[0])] = 0.9
    subject = image.parents[1]
    name = f"anat/{subject.name}_space-MNI152NLin2009cAsym_label-GM_probseg.nii.gz"
    datasets.save_image(subject / name, nib.Nifti1Image(grey, affine))


@pytest.mark.parametrize(
    ("option", "missing"),
    [("auto", ["Precentral_L"]), ("all", ["Precentral_L", "Thalamus_L"]), ("none", [])],
)
def test_grey_matter_masks_cortex_and_spares_the_nuclei(tmp_path, option, missing):
    write_tissue_map(paint(tmp_path)[0], [1, 77])
    (stored,) = run(tmp_path, grey_matter=option)
    coverage = pd.read_csv(stored.path.with_name(stored.sidecar["Coverage"]), sep="\t")
    assert list(coverage["Node"][coverage["retained"] < 0.1]) == missing
    excluded = api.load_connectomes(tmp_path / "out").excluded
    assert list(excluded["id"]) == missing
    assert all("under a tenth of it is grey matter" in each for each in excluded["reason"])


def test_another_atlas_is_grey_matter_already(tmp_path):
    write_tissue_map(paint(tmp_path)[0], [1])
    labels, _, affine = datasets.aal_grid(6.0)
    nib.save(
        nib.Nifti1Image(np.where(labels < 4, labels, 0).astype("u1"), affine), tmp_path / "a.nii"
    )
    (tmp_path / "a.tsv").write_text("index\tname\n1\tx\n2\ty\n3\tz\n")
    (stored,) = run(tmp_path, atlas=(str(tmp_path / "a.nii"),))
    assert stored.sidecar["GreyMatter"] == "none"
    assert np.isfinite(read_matrix(stored)[1]).all()


def test_runs_with_and_without_a_tissue_map_are_not_pooled(tmp_path):
    write_tissue_map(paint(tmp_path)[0], [])
    paint(tmp_path, "sub-02_task-rest", seed=1)
    run(tmp_path)
    with pytest.raises(DataError, match=r"GreyMatter is cortex .* none .* --grey-matter none"):
        api.load_connectomes(tmp_path / "out")
    run(tmp_path, grey_matter="none")
    assert len(api.load_connectomes(tmp_path / "out").X) == 2
    with pytest.raises(DataError, match="which --grey-matter all needs"):
        run(tmp_path, grey_matter="all")


def test_each_job_of_an_array_knows_that_others_have_a_waytotal(tmp_path):
    for label in "ab":
        (tmp_path / "in" / label).mkdir(parents=True)
        np.savetxt(
            tmp_path / "in" / label / "fdt_network_matrix", [[0, 4, 1], [2, 0, 3], [5, 7, 0]]
        )
    np.savetxt(tmp_path / "in/b/waytotal", [10, 20, 30])
    options = {"matrices": (("net", "{subject}/fdt_network_matrix"),)}
    with pytest.raises(DataError, match="waytotal does not exist, though the study's other"):
        run(tmp_path, participant_label=("a",), **options)
    # One that arrives later is caught when the matrices are pooled.
    (tmp_path / "in/b/waytotal").rename(tmp_path / "late")
    run(tmp_path, participant_label=("a",), **options)
    (tmp_path / "late").rename(tmp_path / "in/b/waytotal")
    run(tmp_path, participant_label=("b",), **options)
    with pytest.raises(DataError, match=r"Normalisation is none .* waytotal"):
        api.load_connectomes(tmp_path / "out", "net")
